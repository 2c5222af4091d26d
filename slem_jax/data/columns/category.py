"""Columns of categories."""

import collections
import dataclasses
from typing import Any

import numpy as np

from slem_jax._core.notices import listing, notify
from slem_jax._core.values import caseless, identity, spelled
from slem_jax.data.advice import option
from slem_jax.data.columns import cells
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.readers.table import Raw
from slem_jax.features.encoding import Items

FLAGS = 32  # the commonest categories get a column each; the rest count only by their effects


class CaseError(ValueError):
    """Two categories differ only in how they are typed."""


@dataclasses.dataclass(frozen=True)
class Category(Column):
    """A categorical column, one-hot coded. Two categories need only one column of x."""

    name: str
    levels: tuple[Any, ...]

    @property
    def coded_names(self) -> tuple[str, ...]:
        if self.levels == ("0", "1"):
            return (self.name,)
        shown = self.levels[1:] if len(self.levels) == 2 else self.levels
        return tuple(f"{self.name}={level}" for level in shown)

    def read(self, raw: Raw, reading: Reading) -> np.ndarray:
        codes, unseen = match_categories(raw, self.levels, reading.spelling)
        reading.tally.add(f"column {self.name!r}: not seen in training, so imputed:", unseen)
        return as_values(codes)

    def code(self, values: np.ndarray) -> np.ndarray:
        hot = values[:, None] == ([1] if len(self.levels) == 2 else np.arange(len(self.levels)))
        return np.where(np.isnan(values)[:, None], np.float32(np.nan), hot)

    def uncode(self, coded: Any) -> Any:
        """A row that is not exactly one category's, as an imputed one is not, is missing."""
        xp = coded.__array_namespace__()
        hot = xp.hstack([coded == 0, coded == 1]) if len(self.levels) == 2 else coded == 1
        return xp.where(hot.any(axis=1), hot.argmax(axis=1), np.nan)

    def spell(self, values: np.ndarray) -> Any:
        import pandas as pd

        codes = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Categorical.from_codes(codes, pd.Index(self.levels, object))


@dataclasses.dataclass(frozen=True)
class Codes(Category):
    """Too many categories to one-hot code: a fit is given each one's number."""

    @property
    def coded_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def in_x(self) -> Column:
        return Category(self.name, self.levels)

    @property
    def items(self) -> Items:
        return Items(1, len(self.levels), FLAGS)

    def code(self, values: np.ndarray) -> np.ndarray:
        return values[:, None]


def as_values(codes: np.ndarray) -> np.ndarray:
    """Category numbers as floats, with NaN for -1."""
    return np.where(codes < 0, np.float32(np.nan), codes.astype(np.float32))


def missing_cells(raw: Raw, spelling: Spelling) -> np.ndarray:
    """Which cells of a categorical column are missing."""
    if raw.kind == "category":
        return raw.distinct[0] < 0
    return raw.spread([*map(cells.missing_test(spelling, numeric=False), raw.distinct[1])], True)


def report_missing_words(raw: Raw, spelling: Spelling) -> None:
    """Say which words were taken for missing values, and which might have been meant so."""
    if raw.kind != "any":
        return
    is_missing = cells.missing_test(spelling, numeric=False)
    doubtful = cells.MISSING_IF_NUMERIC - {word.casefold() for word in spelling.keep}
    for word in sorted({value for value in raw.distinct[1] if isinstance(value, str) and value}):
        if is_missing(word):
            notify(
                f"column {raw.name!r}: {word!r} means missing; to keep it as a class, "
                f"use {option('keep', word)}"
            )
        elif word.casefold() in doubtful:
            notify(
                f"column {raw.name!r}: {word!r} is a class; if it means missing, "
                f"use {option('missing', word)}"
            )


def read_categories(raw: Raw, spelling: Spelling) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each cell's category number (-1 if missing), and the categories in order."""
    if raw.kind == "category":
        return raw.distinct[0], tuple(raw.values)
    is_missing = cells.missing_test(spelling, numeric=False)
    first: dict[str, Any] = {}
    values = [first.setdefault(spelled(value), value) for value in raw.distinct[1]]
    if spelling.case != "keep":
        values = _fold_case(raw, values, spelling)
    levels = tuple(sorted({value for value in values if not is_missing(value)}, key=_order))
    numbers = {level: number for number, level in enumerate(levels)}
    _report_equal_numbers(raw, levels)
    return raw.spread([numbers.get(value, -1) for value in values], -1, np.int32), levels


def match_categories(
    raw: Raw, levels: tuple[Any, ...], spelling: Spelling
) -> tuple[np.ndarray, dict[str, int]]:
    """Each cell's place among known `levels` (-1 if none), and the rows of each new value."""
    values = raw.distinct[1]
    is_missing, found = cells.missing_test(spelling, numeric=False), [-1] * len(values)
    if raw.kind == "category":  # declared categories may differ by their padding alone
        exact = {level: n for n, level in enumerate(levels) if isinstance(level, str)}
        found = [exact.get(value, -1) for value in raw.values]
    new = [index for index, number in enumerate(found) if number < 0]
    for key in (spelled, identity) if spelling.case == "keep" else (spelled, identity, caseless):
        numbers = {key(level): n for n, level in reversed(list(enumerate(levels)))} if new else {}
        for index in new:
            found[index] = numbers.get(key(values[index]), -1)
        new = [index for index in new if found[index] < 0 and not is_missing(values[index])]
    return raw.spread(found, -1), {repr(values[i]): raw.counts[i] for i in new if raw.counts[i]}


def _order(value: Any) -> tuple[bool, float, str]:
    number = cells.to_number(value, ".")
    return number is None, number or 0, str(value)


def _fold_case(raw: Raw, values: list, spelling: Spelling) -> list:
    """Replace each spelling by the commonest of those that differ from it only in case."""
    is_missing = cells.missing_test(spelling, numeric=False)
    families: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for value, count in zip(values, raw.counts):
        if isinstance(value, str) and not is_missing(value):
            family = families[caseless(value)]
            family[value] = family.get(value, 0) + count
    renamed: dict[str, str] = {}
    for family in (family for family in families.values() if len(family) > 1):
        commonest, *others = sorted(family, key=lambda value: -family[value])
        if spelling.case is None:
            raise CaseError(
                f"{raw.place_of(values.index(others[0]))}: {others[0]!r} differs from "
                f"{commonest!r} only in how it is typed; merge them with {option('case', 'fold')}, "
                f"or keep both with {option('case', 'keep')}"
            )
        renamed |= dict.fromkeys(others, commonest)
    if pairs := [f"{other!r} as {commonest!r}" for other, commonest in renamed.items()]:
        notify(f"column {raw.name!r}: reading {listing(pairs)}")
    return [renamed.get(value, value) for value in values]


def _report_equal_numbers(raw: Raw, levels: tuple[Any, ...]) -> None:
    first: dict[Any, Any] = {}
    numeric = (level for level in levels if cells.is_number(level))
    pairs = [(first.setdefault(identity(level), level), level) for level in numeric]
    if twins := [f"{a!r} and {b!r}" for a, b in pairs if a is not b]:
        notify(f"column {raw.name!r}: {listing(twins)} are separate classes")
