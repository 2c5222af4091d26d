"""Choosing each feature's type: one for the plain array `x`, and one for a model."""

import collections
import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from slem_jax._core.notices import listing, notify
from slem_jax.data import limits
from slem_jax.data.advice import option
from slem_jax.data.columns import kinds
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.category import (
    CaseError,
    Category,
    Codes,
    as_values,
    read_categories,
    report_missing_words,
)
from slem_jax.data.columns.date import Date, learn_date
from slem_jax.data.columns.number import Number, read_numbers
from slem_jax.data.columns.tokens import Tags, Text
from slem_jax.data.readers.table import Raw

_WIDE, _LARGE = 256, 2**25  # a category with more levels and more one-hot cells becomes `Codes`


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the user said of the columns."""

    labels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    text: Collection[str] = ()
    tags: Mapping[str, str] = dataclasses.field(default_factory=dict)


class Typed(NamedTuple):
    """A column's type, and its cells as that type reads them."""

    column: Column
    values: np.ndarray


def choose_types(
    columns: list[Raw], rows: np.ndarray, numeric: Collection[str], roles: Roles, reading: Reading
) -> tuple[list[Typed], list[Typed]]:
    """The columns of `x` and a model's inputs, as learned from the chosen rows."""
    plain: list[Typed] = []
    inputs, empty, every = [], [], rows.all()
    for raw in columns:
        if raw.name in numeric:
            pair = _number(raw, rows, roles, reading)
        else:
            pair = _other(raw if every else raw.take(rows), roles, reading)
        if pair[1] is not None and np.isnan(pair[1].values).all():
            empty.append(repr(raw.name))
        elif pair[1] is not None:
            plain += [pair[0]] if pair[0] else []
            inputs.append(pair[1])
    if empty:
        notify(f"ignoring columns with no values: {listing(empty)}")
    if not inputs:
        raise ValueError("no feature column is left to predict from")
    return plain, _within_limits(inputs)


def _number(
    raw: Raw, rows: np.ndarray, roles: Roles, reading: Reading
) -> tuple[Typed | None, Typed | None]:
    values = read_numbers(raw, reading)
    if raw.name not in roles.numeric and kinds.is_serial_number(raw.name, values):
        return _ignore(raw, "numeric")
    column, values = Number(raw.name), values[rows]
    return Typed(column, values), Typed(column.centred(values), values)


def _other(raw: Raw, roles: Roles, reading: Reading) -> tuple[Typed | None, Typed | None]:
    """Text and dates stand in `x` as categories if they are few, and not at all if all differ."""
    name, rich = raw.name, _rich_type(raw, roles, reading)
    if isinstance(rich, Tags) and (name in roles.text or not isinstance(rich, Text)):
        typed = Typed(rich, rich.read(raw, reading))
        return None if rich.slots else typed, typed
    try:
        codes, levels = read_categories(raw, reading.spelling)
    except CaseError:
        if rich is None:
            raise
        return None, Typed(rich, rich.read(raw, reading))
    is_id = name not in roles.categorical and kinds.is_identifier(codes)
    category = Typed(Category(name, levels), as_values(codes))
    if rich is None:
        report_missing_words(raw, reading.spelling)
        return _ignore(raw, "categorical") if is_id else (category, category)
    many = len(levels) > limits.MAX_LEVELS
    if isinstance(rich, Date) and many and not is_id:
        rich = dataclasses.replace(rich, strict=True)
        return (typed := Typed(rich, rich.read(raw, reading))), typed
    return None if is_id or many else category, Typed(rich, rich.read(raw, reading))


def _rich_type(raw: Raw, roles: Roles, reading: Reading) -> Column | None:
    name = raw.name
    if name in roles.tags or (raw.kind == "list" and name not in roles.categorical):
        return Tags(name, separator=roles.tags.get(name, ";")).learn(raw, reading)
    if name in roles.text:
        return Text(name).learn(raw, reading)
    if name in roles.categorical or raw.kind != "any":
        return None
    if date := learn_date(raw, reading):
        return date
    text = Text(name).learn(raw, reading) if kinds.is_prose(raw) else None
    return text if text and text.levels else None


def _ignore(raw: Raw, role: str) -> tuple[None, None]:
    keep = option(role, raw.name)
    notify(f"ignoring column {raw.name!r}, which looks like an identifier; to use it: {keep}")
    return None, None


def _within_limits(inputs: list[Typed]) -> list[Typed]:
    """Give up one-hot coding for large categories, and for more if the table would not fit."""
    rows, width = len(inputs[0].values), sum(len(typed.column.coded_names) for typed in inputs)
    room = min(limits.MAX_COLUMNS, limits.MAX_CELLS // max(rows, 1))
    sizes = {i: len(c.levels) for i, (c, _) in enumerate(inputs) if isinstance(c, Category)}
    for index, size in sorted(sizes.items(), key=lambda item: -item[1]):
        large = size > limits.MAX_LEVELS or (size > _WIDE and size * rows > _LARGE)
        if large or (width > room and size > 2):
            column, values = inputs[index]
            inputs[index] = Typed(Codes(column.name, column.levels or ()), values)
            width -= size - 1
    limits.check_size(rows, width, "the table, once it is coded,")
    return inputs


def report_types(inputs: list[Typed]) -> None:
    """Say how each column was read."""
    groups = collections.defaultdict(list)
    for column, _ in inputs:
        title = {
            Number: "numbers",
            Date: "dates and times",
            Text: "free text, with the numbers of words and pairs",
            Tags: "tags, with their numbers",
        }.get(type(column), "categorical features, with their numbers of categories")
        size = "" if column.levels is None else f" ({len(column.levels):,})"
        groups[title].append(f"{column.name!r}{size}")
    for title, names in groups.items() if list(groups) != ["numbers"] else ():
        notify(f"{title}: {listing(names, 24)}")
