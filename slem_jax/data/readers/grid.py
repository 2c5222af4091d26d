"""From rows of cells, as text files and sheets have them, to a `Table`."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from slem_jax._core.notices import notify
from slem_jax._core.values import tidy, unmarked
from slem_jax.data.limits import check_size
from slem_jax.data.readers.table import Places, Raw, Table

HEAD_ROWS = 200  # the header is among these, since titles and notes above it are seldom longer


def texts(row: Sequence[Any]) -> list[str]:
    """A row as the names that it would give."""
    return [unmarked(tidy(str(cell))) for cell in row]


def find_header(rows: list[list[str]], wanted: Collection[str]) -> int:
    """Of the rows that are over half full: the first with most of the wanted names."""
    filled, names = [sum(map(bool, row)) for row in rows], set(wanted)
    wide = [index for index, count in enumerate(filled) if 2 * count > max(filled)]
    return max(wide, key=lambda index: (len(names.intersection(rows[index])), -index))


def header_names(rows: list[list[str]], header: int, source: str, unit: str) -> list[str]:
    """The columns' names, up to the last one that has any."""
    check_size(1, len(rows[header]), source)
    if skipped := sum(map(any, rows[:header])):
        notify(f"{source}: the header is on {unit} {header + 1}; skipping {skipped} above it")
    last = max(index for index, name in enumerate(rows[header]) if name)
    return [name or f"column {index + 1}" for index, name in enumerate(rows[header][: last + 1])]


@dataclasses.dataclass
class Grid:
    """Collects rows, and keeps each column's distinct values once."""

    names: list[str]
    unit: str
    marked: bool = False  # whether an apostrophe may stand before a formula

    def __post_init__(self) -> None:
        self.known: list[dict] = [
            collections.defaultdict(itertools.count().__next__) for _ in self.names
        ]
        self.blocks, self.lines = [np.zeros((len(self.names), 0), np.int32)], [np.zeros(0, int)]
        self.short: list[int] = []
        self.count = 0

    def add(self, cells: list, lines: list[int]) -> None:
        """Add whole rows, given end to end, and where each starts."""
        width = len(self.names)
        self.add_columns(((slice(None), cells[index::width]) for index in range(width)), lines)

    def add_columns(self, columns: Iterable[tuple[Any, list]], lines: Any) -> None:
        """Add rows, given for each column as places among some values, and those values."""
        block = np.empty((len(self.names), len(lines)), np.int32)
        for codes, known, (places, values) in zip(block, self.known, columns):
            codes[:] = np.fromiter(map(known.__getitem__, values), np.int32)[places]
        self.blocks.append(block)
        self.lines.append(np.array(lines, int))
        self.count += len(lines)

    def table(self, keep_empty: bool) -> Table:
        """The rows so far. Those whose cells are all empty are dropped, unless `keep_empty`."""
        places = Places(np.concatenate(self.lines), self.unit, frozenset(self.short))
        columns, self.blocks = [], [np.hstack(self.blocks)]
        empty = np.full(self.count, not keep_empty)
        for name, known, codes in zip(self.names, self.known, self.blocks[0]):
            values = list(known)
            if self.marked and "'" in "".join(values):
                values = list(map(unmarked, values))
            columns.append(Raw(name, values, codes, places))
            if empty.any():
                empty &= np.array([tidy(value) == "" for value in values])[codes]
        table = Table(columns, places)
        return table.take(~empty) if empty.any() else table
