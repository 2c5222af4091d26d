"""This module reads columns with several items in a cell: tags, and free text."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from slem_jax.tables.cells import Reading, Spelling, as_list, distinct, missing_test, spelled
from slem_jax.tables.columns.category import Levelled, merge_spellings
from slem_jax.tables.encoding import Items
from slem_jax.tables.limits import MAX_LEVELS, check_size

if TYPE_CHECKING:
    import pandas as pd

MOST_WORDS = 50_000  # in a vocabulary, which is saved with the model
MOST_SLOTS = 256  # items of one cell, since each takes a column of every row
MOST_READ = 4 * MOST_SLOTS  # words of one cell, which fill its slots although many repeat
SPARE = 2  # times the slots of the longest training cell, since a new one may be longer
FEWEST_SLOTS, SLOT_CELLS = 32, 2**25  # a long table gets fewer slots, to fit 128 MiB of float32
FLAGS = 128  # the commonest items get a column each; the rest count only by their effects
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts in which each character is a word
_WORD = re.compile(
    # A flag is two regional letters. Any other pictograph is a word by itself, even within a word.
    "[\U0001f1e6-\U0001f1ff]{2}|[\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
    # Other words may hold marks, such as Devanagari's.
    rf"|[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+"
)


def words_of(cell: Any) -> list[str]:
    """Return a text's words, without case."""
    text = spelled(cell) if isinstance(cell, float) else str(cell)  # a gap turns 5 into 5.0
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


@dataclasses.dataclass(frozen=True)
class Tags(Levelled):
    """This column holds a set of tags in each cell. A blank cell is the empty set.

    Attributes:
        levels: The tags that the training rows have.
        slots: With 0, a cell's value is a 0/1 flag for each tag. Otherwise there are too many tags
            for that, and its value lists the numbers of up to so many tags, padded with NaN.
        separator: What stands between the tags in a cell that is no list.
    """

    name: str
    levels: tuple[str, ...] = ()
    slots: int = 0
    separator: str = ";"
    title: ClassVar[str] = "tags, with their numbers"

    def learn(self, counts: Mapping[Any, int], spelling: Spelling) -> Self:
        """Find the tags from how many rows have each distinct cell."""
        rows, longest = self._count(counts, spelling)
        # Within a set, a word such as NA is a tag like any other.
        literal = dataclasses.replace(spelling, keep=tuple(filter(missing_test(spelling), rows)))
        levels = sorted(merge_spellings(self.name, rows, literal))
        slots = min(SPARE * longest, MOST_SLOTS) if len(levels) > MAX_LEVELS else 0
        return dataclasses.replace(self, levels=tuple(levels), slots=slots)

    def _count(self, counts: Mapping[Any, int], spelling: Spelling) -> tuple[Any, int]:
        """Count the rows that have each item, and the most items that one row has."""
        rows: collections.Counter = collections.Counter()
        longest = 0
        for cell in itertools.filterfalse(missing_test(spelling), counts):
            items = self.split(cell)
            rows.update(items if counts[cell] == 1 else dict.fromkeys(items, counts[cell]))
            longest = max(longest, len(items))
        return rows, longest

    @property
    def coded_names(self) -> tuple[str, ...]:
        """Each tag gives the name "column=tag", or else each slot gives one by its number."""
        return tuple(f"{self.name}={item}" for item in range(self.slots) or self.levels)

    @property
    def items(self) -> Items | None:
        """The tags are items if they are too many for a flag each."""
        return Items(self.slots, len(self.levels), FLAGS) if self.slots else None

    def split(self, cell: Any) -> list[str]:
        """Return a cell's distinct items. A text that looks like a list is read as one."""
        items: Any = str(cell).split(self.separator)
        if (listed := as_list(cell)) is not None and spelled(items[0]) not in self.levels:
            items = listed
        tags = (spelled(item) for item in items if item is not None and item == item)
        return list(dict.fromkeys(filter(None, tags)))

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return each cell's flags, or the numbers of its items. Unknown tags are left out."""
        width, is_missing = self.slots or len(self.levels), missing_test(reading.spelling)
        check_size(len(cells), width, f"column {self.name!r}, coded,")
        codes, values = distinct(cells)
        sets = [None if cell != "" and is_missing(cell) else self.split(cell) for cell in values]
        seen = list(set().union(*filter(None, sets)))
        numbers = dict(zip(seen, self.find(seen, reading.spelling).tolist()))
        each = np.full((len(sets) + 1, width), np.nan if self.slots else 0, np.float32)
        for line, items, rows in zip(each, sets, np.bincount(codes[codes >= 0])):
            known = [numbers[item] for item in items or () if numbers[item] >= 0]
            if self.slots:
                line[: len(known)] = known[:width]
            elif items is None:
                line[:] = np.nan
            else:
                line[known] = 1
                notice = f"column {self.name!r}: tags not seen in training, so left out:"
                reading.tally(notice, {repr(i): rows for i in items if numbers[i] < 0})
        return each[codes]

    def spell(self, values: np.ndarray) -> Any:
        """Join each row's tags with the separator."""
        rows = (r[r >= 0].astype(int) if self.slots else np.flatnonzero(r > 0) for r in values)
        return [self.separator.join(self.levels[item] for item in row) for row in rows]


@dataclasses.dataclass(frozen=True)
class Text(Tags):
    """This column holds free text, whose items are its words and its pairs of neighbouring words.

    Attributes:
        garbled: Whether the words were learned from the escapes with which Python spells bytes, or
            a workbook its control characters. Cells that hold those are refused, since their real
            words would not match.
    """

    garbled: bool = False
    title: ClassVar[str] = "free text, which data.x leaves out, with its numbers of words and pairs"

    def learn(self, counts: Mapping[Any, int], spelling: Spelling) -> Self:
        """Keep the commonest of the items that two rows or more have."""
        rows, longest = self._count(counts, spelling)
        levels = sorted(word for word, count in rows.most_common(MOST_WORDS) if count > 1)
        room = max(SLOT_CELLS // max(sum(counts.values()), 1), FEWEST_SLOTS)
        slots = min(SPARE * longest, len(levels), MOST_SLOTS, room)
        return dataclasses.replace(self, levels=tuple(levels), slots=slots)

    def split(self, cell: Any) -> list[str]:
        """Return a text's distinct words, and then its distinct pairs of words."""
        words = words_of(cell)[:MOST_READ]
        return list(dict.fromkeys([*words, *map(" ".join, itertools.pairwise(words))]))

    def find(self, values: list, spelling: Spelling) -> np.ndarray:
        """Return each word's or pair's exact place in the vocabulary, or -1."""
        places = self.places(str)
        return np.array([places.get(value, -1) for value in values], int)

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return the numbers of each cell's items, unless a `garbled` model would misread it."""
        if self.garbled and any(isinstance(c, bytes) or "\r" in str(c) for c in cells.tolist()):
            raise ValueError(
                f"column {self.name!r} holds bytes or carriage returns, and this model learned its "
                "words from their escapes, such as b'...' or _x000D_; fit the model again"
            )
        return super().read(cells, reading)
