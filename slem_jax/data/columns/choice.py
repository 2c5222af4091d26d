"""Choosing each feature's type."""

import collections
import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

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
from slem_jax.data.columns.vector import Vector, vector_of
from slem_jax.data.readers.table import Raw

# A category with more levels and more one-hot cells (256 MiB of float64) becomes `Codes`.
_WIDE, _LARGE = 256, 2**25


@dataclasses.dataclass(frozen=True)
class Roles:
    """What the user said of the columns."""

    labels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    text: Collection[str] = ()
    tags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    rules: Any = ()


class Typed(NamedTuple):
    """A column's type, its cells as that type reads them, and their places in any `categories`."""

    column: Column
    values: np.ndarray
    categories: np.ndarray | None = None


def choose_types(
    columns: list[Raw], rows: np.ndarray, numeric: Collection[str], roles: Roles, reading: Reading
) -> list[Typed]:
    """The types of the columns that are of use, as learned from the chosen rows."""
    kept, empty = [], []
    for raw in columns:
        if raw.name in numeric and raw.kind != "list":
            typed = _number(raw, rows, roles, reading)
        else:
            typed = _other(raw.take(rows), roles, reading)
        if typed and np.isnan(typed.values).all():
            empty.append(repr(raw.name))
        elif typed:
            kept.append(typed)
    if empty:
        notify(f"ignoring columns with no values: {listing(empty)}")
    if not kept:
        raise ValueError("no feature column is left to predict from")
    return _within_limits(kept)


def _number(raw: Raw, rows: np.ndarray, roles: Roles, reading: Reading) -> Typed | None:
    values = read_numbers(raw, reading)
    if raw.name not in roles.numeric and kinds.is_serial_number(raw.name, values, reading):
        _report_identifier(raw, "numeric")
        return None
    return Typed(Number(raw.name).centred(values[rows]), values[rows])


def _other(raw: Raw, roles: Roles, reading: Reading) -> Typed | None:
    name = raw.name
    if name not in (*roles.categorical, *roles.text, *roles.tags):
        if raw.kind == "nested":
            notify(
                f"ignoring column {name!r}, which holds records or nested lists; flatten it first"
            )
            return None
        if vector := vector_of(raw, name in roles.numeric):
            return Typed(vector, vector.read(raw, reading))
    if name in roles.tags or (raw.kind == "list" and name not in (*roles.categorical, *roles.text)):
        tags = Tags(name, separator=roles.tags.get(name, ";")).learn(raw, reading)
        return Typed(tags, tags.read(raw, reading))
    if name in roles.text:
        text = Text(name, emoji=True).learn(raw, reading)
        return Typed(text, text.read(raw, reading))
    if name not in roles.categorical and raw.kind == "any":
        if date := learn_date(raw, reading):
            return _date_or_text(date, raw, reading)
        if kinds.is_prose(raw) and (text := Text(name, emoji=True).learn(raw, reading)).levels:
            return _date_or_text(text, raw, reading)
    codes, levels = read_categories(raw, reading.spelling)
    report_missing_words(raw, reading.spelling)
    if name not in roles.categorical and kinds.is_identifier(name, codes, reading):
        _report_identifier(raw, "categorical")
        return None
    return Typed(Category(name, levels), as_values(codes))


def _date_or_text(column: Date | Text, raw: Raw, reading: Reading) -> Typed:
    """These stand in `data.x` as categories if they are few, and not at all if all differ."""
    try:
        codes, levels = read_categories(raw, reading.spelling)
    except CaseError:
        return Typed(column, column.read(raw, reading))
    categories = None
    if not kinds.is_identifier(raw.name, codes, reading):
        if len(levels) <= limits.MAX_LEVELS:
            column, categories = dataclasses.replace(column, categories=levels), as_values(codes)
        elif isinstance(column, Date):
            column = dataclasses.replace(column, strict=True)
    return Typed(column, column.read(raw, reading), categories)


def _report_identifier(raw: Raw, role: str) -> None:
    keep = option(role, raw.name)
    notify(f"ignoring column {raw.name!r}, which looks like an identifier; to use it: {keep}")


def _within_limits(kept: list[Typed]) -> list[Typed]:
    """Give up one-hot coding for large categories, and for more if the table would not fit."""
    rows, width = len(kept[0].values), sum(len(typed.column.coded_names) for typed in kept)
    room = min(limits.MAX_COLUMNS, limits.MAX_CELLS // max(rows, 1))
    sizes = {i: len(c.levels) for i, (c, *_) in enumerate(kept) if isinstance(c, Category)}
    for index, size in sorted(sizes.items(), key=lambda item: -item[1]):
        large = size > limits.MAX_LEVELS or (size > _WIDE and size * rows > _LARGE)
        if large or (width > room and size > 2):
            column, values, _ = kept[index]
            kept[index] = Typed(Codes(column.name, column.levels or ()), values)
            width -= size - 1
    limits.check_size(rows, width, "the table, once it is coded,")
    return kept


def report_types(columns: tuple[Column, ...]) -> None:
    """Say how each column was read."""
    groups = collections.defaultdict(list)
    for column in columns:
        title = {
            Number: "numbers",
            Vector: "lists of numbers",
            Date: "dates and times",
            Text: "free text, with the numbers of words and pairs",
            Tags: "tags, with their numbers",
        }.get(type(column), "categorical features, with their numbers of categories")
        size = "" if column.levels is None else f" ({len(column.levels):,})"
        groups[title].append(f"{column.name!r}{size}")
    if list(groups) != ["numbers"]:
        for title, names in groups.items():
            notify(f"{title}: {listing(names, 24)}")
