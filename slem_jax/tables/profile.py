"""This module keeps what one pass over a table must know of each column to find its type."""

from __future__ import annotations

import collections
import functools
import itertools
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from slem_jax.tables.cells import (
    LISTS,
    Spelling,
    as_list,
    cast,
    distinct,
    missing_test,
    numbers_among,
    spelled,
    to_number,
)
from slem_jax.tables.columns.date import ISO
from slem_jax.tables.limits import FEW, MAX_ROWS

if TYPE_CHECKING:
    import pandas as pd

SAMPLE = 256  # distinct cells, which show what a column holds and are quick to parse one by one
_HEAD, _GLANCE = 512, 64  # the rows that are always counted; and those of each later piece if not
_MOST_WHOLE = 30_000  # distinct whole numbers; among so many, a code such as 007 will have shown
_MOST_HELD = 2**17  # rows; if no value repeats in so many, the column is an identifier
_MOST_DISTINCT = MAX_ROWS // 4  # a stream counts no more, which bounds its memory
_NEARLY_ALL = 0.9  # of the rows have a value of their own in an identifier; some may be duplicates
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|index|key|no|nr)\.?|column 1|unnamed: 0)|.*[a-z]I[Dd]")
_TOKEN = re.compile(r"[\w@.-]+")  # as an identifier is written, and no prose or list


class Profile:
    """A profile holds what a pass has seen of one column, in the rows that have a label.

    Attributes:
        counts: How many rows have each distinct cell, in the order in which they first occur. For
            measurements and identifiers, it has only some of the cells.
        declared: Whether the source declares the column's categories.
        typed: Whether the source declares it to hold numbers.
        nested: Whether it holds records, or lists within lists.
    """

    def __init__(self, name: str, count_all: bool) -> None:
        """Start an empty profile. With `count_all`, it counts even cells that look measured."""
        self.name, self._count_all = name, count_all
        self.declared = self.typed = self.nested = False
        self.counts: collections.Counter = collections.Counter()
        self._kind = "counted"
        self._held: list[pd.Series] = []  # cells that need no counting if they all differ
        self._numbering, self._next = True, 0  # whether the cells number the rows, and how far

    def add(self, cells: pd.Series, used: np.ndarray) -> None:
        """Take in the next piece of the column, of which only the `used` rows are to be counted."""
        kind = cells.dtype
        self.declared |= kind.name == "category"
        self.typed |= kind.kind in "biuf"
        if kind.kind in "OV" and kind.type is not str and not self.declared:
            self.nested |= any(map(_is_nested, cells.iloc[:_HEAD].tolist()))
        self._numbering = self._numbering and self._numbers_rows(cells)
        cells = cells if used.all() else cells[used]
        # Ever longer runs of rows are counted, until the cells show that the rest need not be.
        while self._kind == "counted" and len(cells) > (size := _HEAD + self.counts.total()):
            self._count(cells.iloc[:size])
            cells, self._kind = cells.iloc[size:], self._find_kind()
        if self._kind == "counted":
            self._count(cells)
            self._kind = self._find_kind()
        elif self._kind == "unique":
            self._hold(cells)
        else:
            self._count(cells.iloc[:: max(len(cells) // _GLANCE, 1)])

    def _numbers_rows(self, cells: pd.Series) -> bool:
        """Tell whether these cells go on numbering the rows, from 0 or from 1."""
        if not len(cells):
            return True
        first = spelled(cells.array[0])
        start = self._next or int(first == "1")
        self._next = start + len(cells)
        if first != str(start) or spelled(cells.array[-1]) != str(self._next - 1):
            return False
        numbers: Any = cast(cells.astype(str), "float64")
        return np.array_equal(numbers, np.arange(start, self._next))

    def _count(self, cells: pd.Series) -> None:
        """Add the rows of each distinct cell to the counts."""
        codes, values = distinct(cells)
        rows = np.bincount(codes.astype(int) + 1, minlength=len(values) + 1)
        for value, count in zip(values, rows[1:].tolist()):
            self.counts[value] = self.counts.get(value, 0) + count

    def _hold(self, cells: pd.Series) -> None:
        """Keep cells uncounted while no value repeats, which pandas tells much more quickly."""
        import pandas as pd

        if sum(map(len, self._held)) < _MOST_HELD:
            self._held.append(cells)
            held = pd.concat(self._held, ignore_index=True)
            first = held.iloc[:_MOST_HELD]
            if not first.is_unique or first.isin(list(self.counts)).any():
                self._count(held)
                self._kind = "counted"

    def _find_kind(self) -> str:
        """Tell from the cells so far how the later ones are to be treated.

        Each must be "counted" if it may be a category, tags or a text. Some will do if they are
        "measured", as quantities and dates are. Cells that look "unique" are held uncounted.
        """
        if self.declared or len(self.counts) <= SAMPLE:
            return "counted"
        if self._count_all or len(self.counts) >= _MOST_DISTINCT:
            return "counted" if len(self.counts) < _MOST_DISTINCT else "measured"
        values = list(itertools.islice(self.counts, SAMPLE))
        if 2 * sum(bool(re.match(ISO, str(v))) for v in values) > SAMPLE or vector_width(values):
            return "measured"
        if 2 * len(numbers := numbers_among(values)) > SAMPLE:
            if np.modf(numbers)[0].any():
                return "measured"
            if not _ID_NAME.fullmatch(self.name):
                are_no_codes = self.typed or self._numbering or len(self.counts) > _MOST_WHOLE
                return "measured" if are_no_codes else "counted"
        all_differ = len(self.counts) == self.counts.total()
        are_tokens = all(_TOKEN.fullmatch(str(value)) for value in values)
        return "unique" if all_differ and are_tokens else "counted"

    @functools.cached_property
    def sample(self) -> dict[Any, int]:
        """This holds the `counts` of the first few distinct cells, and of some later ones."""
        values = list(self.counts)
        picked = values[:SAMPLE] + values[SAMPLE :: max(len(values) // SAMPLE, 1)]
        return {value: self.counts[value] for value in picked}

    def nearly_all_differ(self, spelling: Spelling) -> bool:
        """Tell whether nearly every cell that is not missing has a value of its own."""
        gaps = [rows for value, rows in self.sample.items() if missing_test(spelling)(value)]
        values = sum(map(bool, self.counts.values())) - len(gaps)
        return values > max(FEW, _NEARLY_ALL * (self.counts.total() - sum(gaps)))

    def is_serial_number(self) -> bool:
        """Tell whether numbers only tell the rows apart: they count them, or are named as an ID."""
        unique = _ID_NAME.fullmatch(self.name) and len(self.counts) == self.counts.total()
        whole = unique and all((to_number(value) or 0) % 1 == 0 for value in self.sample)
        return len(self.counts) > FEW and bool(self._numbering or whole)


def _is_nested(cell: Any) -> bool:
    """Tell whether a cell is a record, or a list that holds lists or records."""
    items = cell if isinstance(cell, LISTS) and np.iterable(cell) else ()
    return isinstance(cell, dict) or any(isinstance(item, LISTS | dict) for item in items)


def vector_width(values: list) -> int:
    """Return the length of lists of fractions, or of equally long lists of floats; else 0."""
    lists = [items for items in map(as_list, values) if items]
    items = [item for own in lists[:FEW] for item in own if item is not None and item == item]
    if not items or any(isinstance(item, str) or to_number(item) is None for item in items):
        return 0
    floats = len(set(map(len, lists))) == 1 and not all(isinstance(item, int) for item in items)
    return len(lists[0]) if floats or any(item % 1 for item in items) else 0
