"""Columns with several items in a cell: tags, and free text."""

import collections
import dataclasses
import itertools
import re
import unicodedata
from typing import Any, Self

import numpy as np

from slem_jax._core.values import spelled, split_tags
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.category import Category
from slem_jax.data.columns.cells import missing_test
from slem_jax.data.limits import MAX_LEVELS, check_size
from slem_jax.data.readers.table import Raw
from slem_jax.features.encoding import Items

MOST_WORDS = 50_000  # in a vocabulary, which is saved with the model
MOST_SLOTS = 256  # items of one cell, since each takes a column of every row
MOST_READ = 4 * MOST_SLOTS  # words of one cell, which fill its slots although many repeat
SPARE = 2  # times the slots of the longest training cell, since a new one may be longer
FEWEST_SLOTS, SLOT_CELLS = 32, 2**25  # a long table gets fewer slots, to fit 128 MiB of float32
FLAGS = 128  # the commonest items get a column each; the rest count only by their effects
# A word may hold marks such as Devanagari's. In scripts without spaces, each character is one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\w\u0300-\u036f\u0900-\u0963\u0980-\u0dff])+"
)
# A flag is two regional letters. Any other pictograph is a word by itself, even within a word.
_EMOJI = "[\U0001f1e6-\U0001f1ff]{2}|[\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\U0001f000-\U0001faff]"
_WORD_OR_EMOJI = re.compile(f"{_EMOJI}|{_WORD.pattern}")


def words_of(cell: Any, emoji: bool = True) -> list[str]:
    """A text's words, without case."""
    text = spelled(cell) if isinstance(cell, float) else str(cell)  # a gap turns 5 into 5.0
    return (_WORD_OR_EMOJI if emoji else _WORD).findall(
        unicodedata.normalize("NFKC", text).casefold()
    )


@dataclasses.dataclass(frozen=True)
class Tags(Column):
    """Sets of tags. A blank cell is the empty set.

    Attributes:
        slots: With 0, a flag for each tag. Else the numbers of a cell's first so many known tags.
    """

    name: str
    levels: tuple[str, ...] = ()
    slots: int = 0
    separator: str = ";"

    @property
    def coded_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}={item}" for item in range(self.slots) or self.levels)

    @property
    def in_x(self) -> Column | None:
        return None if self.slots else self

    @property
    def items(self) -> Items | None:
        return Items(self.slots, len(self.levels), FLAGS) if self.slots else None

    def split(self, cell: Any) -> list[str]:
        """A cell's distinct items."""
        return split_tags(cell, self.separator)

    def sets(self, raw: Raw, reading: Reading) -> list[list[str] | None]:
        """The items of each distinct value; None for a word that means "missing"."""
        is_missing = missing_test(reading.spelling, numeric=False)
        return [None if v != "" and is_missing(v) else self.split(v) for v in raw.distinct[1]]

    def count(self, raw: Raw, reading: Reading) -> tuple[collections.Counter, int]:
        """How many rows have each item, and the most that one row has."""
        counts: collections.Counter = collections.Counter()
        sets = self.sets(raw, reading)
        for items, rows in zip(sets, raw.counts):
            counts.update(items if rows == 1 else dict.fromkeys(items or (), rows))
        return counts, max((len(items or ()) for items in sets), default=0)

    def learn(self, raw: Raw, reading: Reading) -> Self:
        """With the column's own tags: as flags, unless they are too many."""
        counts, longest = self.count(raw, reading)
        slots = min(SPARE * longest, MOST_SLOTS) if len(counts) > MAX_LEVELS else 0
        return dataclasses.replace(self, levels=tuple(sorted(counts)), slots=slots)

    def read(self, raw: Raw, reading: Reading) -> np.ndarray:
        numbers, sets = {tag: i for i, tag in enumerate(self.levels)}, self.sets(raw, reading)
        width = self.slots or len(numbers)
        check_size(len(raw), width, f"column {self.name!r}, coded,")
        each = np.full((len(sets) + 1, width), np.nan if self.slots else 0, np.float32)
        new: collections.Counter = collections.Counter()
        for line, items, rows in zip(each, sets, raw.counts):
            known = [numbers[item] for item in items or () if item in numbers]
            if self.slots:
                line[: len(known)] = known[:width]
            elif items is None:
                line[:] = np.nan
            else:
                line[known] = 1
                new.update({repr(item): rows for item in items if item not in numbers})
        reading.tally.add(f"column {self.name!r}: tags not seen in training, so left out:", new)
        return each[raw.distinct[0]]

    def uncode(self, coded: np.ndarray) -> np.ndarray:
        return coded

    def spell(self, values: np.ndarray) -> Any:
        rows = (
            row[row >= 0].astype(int) if self.slots else np.flatnonzero(row > 0) for row in values
        )
        return [self.separator.join(self.levels[item] for item in row) for row in rows]


@dataclasses.dataclass(frozen=True)
class Text(Tags):
    """Free text, as the set of its words and of its pairs of neighbouring words.

    Attributes:
        categories: The whole texts, if they are few enough for `data.x` to one-hot code them.
        emoji: Whether an emoji is a word. It is not in older files.
    """

    categories: tuple[Any, ...] = ()
    emoji: bool = False

    @property
    def in_x(self) -> Column | None:
        return Category(self.name, self.categories) if self.categories else None

    def split(self, cell: Any) -> list[str]:
        words = words_of(cell, self.emoji)[:MOST_READ]
        return list(dict.fromkeys([*words, *map(" ".join, itertools.pairwise(words))]))

    def learn(self, raw: Raw, reading: Reading) -> Self:
        """With the commonest of the items that two rows or more have."""
        counts, longest = self.count(raw, reading)
        levels = sorted(word for word, count in counts.most_common(MOST_WORDS) if count > 1)
        room = max(SLOT_CELLS // len(raw), FEWEST_SLOTS)
        slots = min(SPARE * longest, len(levels), MOST_SLOTS, room)
        return dataclasses.replace(self, levels=tuple(levels), slots=slots)
