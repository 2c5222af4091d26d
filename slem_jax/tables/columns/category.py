"""This module reads columns of categories, which include the targets."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slem_jax.core.notices import listing, notify
from slem_jax.tables.cells import (
    MISSING_IF_NUMERIC,
    Reading,
    Spelling,
    answer,
    caseless,
    distinct,
    identity,
    missing_test,
    option,
    spelled,
    spread,
    to_number,
)
from slem_jax.tables.columns import Column
from slem_jax.tables.encoding import Items

if TYPE_CHECKING:
    import pandas as pd

FLAGS = 32  # the commonest categories get a column each; the rest count only by their effects
_CODE = re.compile("[A-Z]{2,4}")  # such as EU or APAC, among which NA may be North America


class Levelled(Column):
    """A levelled column looks its cells up among its `levels`."""

    levels: tuple[Any, ...]

    @functools.cached_property
    def _places(self) -> dict[Callable, dict[Any, int]]:
        """This keeps the levels' places under each key tried so far, for the next request."""
        return {}

    def places(self, key: Callable[[Any], Any]) -> dict[Any, int]:
        """Map what `key` makes of each level to the place of the first level that gives it."""
        if key not in self._places:
            numbered = reversed(list(enumerate(self.levels)))
            self._places[key] = {key(level): place for place, level in numbered}
        return self._places[key]

    def find(self, values: list, spelling: Spelling) -> np.ndarray:
        """Return each value's place among the levels, or -1. Ever looser readings are tried."""
        exact, is_missing = self.places(str), missing_test(spelling)
        found = [exact.get(str(value), -1) for value in values]
        for key in (spelled, identity, caseless)[: 2 if spelling.case == "keep" else 3]:
            for index, value in enumerate(values):
                if found[index] < 0 and (key is spelled or not is_missing(value)):
                    found[index] = self.places(key).get(key(value), -1)
        return np.array(found, int)


@dataclasses.dataclass(frozen=True)
class Category(Levelled):
    """A categorical column is one-hot coded. Two categories need only one column of x.

    Attributes:
        levels: The categories, in the user's own values. A cell's value is its place among them.
    """

    name: str
    levels: tuple[Any, ...]
    title: ClassVar[str] = "categorical features, with their numbers of categories"

    @classmethod
    def learn(cls, name: str, counts: Mapping, spelling: Spelling, declared: bool) -> Category:
        """Find the categories from how many rows have each distinct cell.

        Those that the source `declared` stay as they are. Of yes and no, yes is always the second.
        """
        levels = list(counts)
        if not declared:
            _check_missing_words(name, levels, spelling)
            levels = merge_spellings(name, counts, spelling)
        if list(map(answer, levels)) == [True, False]:
            levels.reverse()
        return cls(name, tuple(levels))

    @property
    def coded_names(self) -> tuple[str, ...]:
        """Each category gives the name "column=category". Of two, only the second does."""
        if self.levels == ("0", "1"):
            return (self.name,)
        shown = self.levels[1:] if len(self.levels) == 2 else self.levels
        return tuple(f"{self.name}={level}" for level in shown)

    def match(self, cells: pd.Series, reading: Reading, notice: str) -> np.ndarray:
        """Return each cell's place among the levels: -1 if it is missing, and K if it is new.

        New values are counted under the `notice`.
        """
        codes, values = distinct(cells)
        found = self.find(values, reading.spelling)
        # Categories that a source declares are never missing, unless the model's table said so.
        is_missing, size = missing_test(reading.spelling), len(self.levels)
        if new := [i for i, place in enumerate(found) if place < 0 and not is_missing(values[i])]:
            found[new], rows = size, np.bincount(codes[codes >= 0], minlength=len(values))
            reading.tally(notice, {repr(values[index]): rows[index] for index in new})
        return spread(found, codes, -1, np.int32)

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return each cell's place among the levels, with NaN for a missing or a new one."""
        notice = f"column {self.name!r}: not seen in training, so imputed:"
        places = self.match(cells, reading, notice)
        known = (places >= 0) & (places < len(self.levels))
        return np.where(known, places.astype(np.float32), np.float32(np.nan))

    def code(self, values: np.ndarray) -> np.ndarray:
        """Turn places into one-hot rows. A gap becomes a row of NaN."""
        hot = values[:, None] == ([1] if len(self.levels) == 2 else np.arange(len(self.levels)))
        return np.where(np.isnan(values)[:, None], np.float32(np.nan), hot)

    def spell(self, values: np.ndarray) -> Any:
        """Turn places back into a pandas categorical."""
        import pandas as pd

        places = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Categorical.from_codes(places, pd.Index(self.levels, object, tupleize_cols=False))


@dataclasses.dataclass(frozen=True)
class Codes(Category):
    """This column has too many categories to one-hot code, so a fit gets each one's number."""

    title: ClassVar[str] = "large categories, which a model uses and data.x leaves out"

    @property
    def coded_names(self) -> tuple[str, ...]:
        """The one column of numbers has this column's own name."""
        return (self.name,)

    @property
    def items(self) -> Items:
        """Each row has one item, which is its category."""
        return Items(1, len(self.levels), FLAGS)

    def code(self, values: np.ndarray) -> np.ndarray:
        """Return the categories' numbers as one column."""
        return values[:, None]


def merge_spellings(name: str, counts: Mapping[Any, int], spelling: Spelling) -> list:
    """Return the distinct values in order, less those that are missing or are spellings of another.

    Values that differ only in case are refused unless `spelling.case` says what to do. When they
    are folded, the commonest stands for all.
    """
    is_missing = missing_test(spelling)
    families: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for value in sorted(counts, key=lambda value: -counts[value]):
        if not is_missing(value):
            apart = spelling.case == "keep" or not isinstance(value, str)
            family = families[spelled(value) if apart else caseless(value)]
            family.setdefault(spelled(value).replace("\xa0", " "), value)  # they look the same
    merged = [list(family.values()) for family in families.values() if len(family) > 1]
    if merged and spelling.case is None:
        raise ValueError(
            f"column {name!r}: {merged[0][1]!r} differs from {merged[0][0]!r} only in how it is "
            f"typed; merge them with {option('case', 'fold')}, or keep both with "
            f"{option('case', 'keep')}"
        )
    if pairs := [f"{other!r} as {first!r}" for first, *others in merged for other in others]:
        notify(f"column {name!r}: reading {listing(pairs)}")
    return sorted((next(iter(family.values())) for family in families.values()), key=_order)


def _order(value: Any) -> tuple[bool, float, str]:
    """Sort numbers by size, and then the rest by their text."""
    number = to_number(value)
    return number is None, number or 0, str(value)


def _check_missing_words(name: str, values: Iterable[Any], spelling: Spelling) -> None:
    """Say which words count as missing and which might be meant so. Refuse an NA in doubt."""
    is_missing, words = missing_test(spelling), {v for v in values if isinstance(v, str) and v}
    settled = {word.casefold() for word in (*spelling.keep, *spelling.missing)}
    others = [word for word in words if not is_missing(word)]
    codes = [word for word in others if _CODE.fullmatch(word) and answer(word) is None]
    if "NA" in words and "na" not in settled and 2 * len(codes) > len(others):
        raise ValueError(
            f"column {name!r}: 'NA' may mean missing, or be a code as {min(codes)!r} is; say which "
            f"with {option('missing', 'NA')} or {option('keep', 'NA')}"
        )
    for word in sorted(filter(is_missing, words)):
        notify(f"column {name!r}: {word!r} means missing, unless you use {option('keep', word)}")
    for word in sorted(w for w in others if w.casefold() in MISSING_IF_NUMERIC - settled):
        notify(f"column {name!r}: {word!r} is a class, unless you use {option('missing', word)}")
