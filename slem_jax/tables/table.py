"""This module wraps the DataFrame that a reader gives with what its file says about it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from slem_jax.core.checks import suggest
from slem_jax.core.notices import notify
from slem_jax.tables.cells import as_pandas, tidy, unmarked
from slem_jax.tables.limits import check_size

if TYPE_CHECKING:
    import pandas as pd

HEAD_ROWS = 200  # the header is among these, since titles and notes above it are seldom longer


@dataclasses.dataclass
class Table:
    """A table holds all the rows of a source, or one piece of a long file.

    Attributes:
        frame: The cells, as the source has them. Its index says where each row is in the user's
            terms, such as the lines of a file, and is named after that unit.
        separator: The separator of a delimited file.
        labels: The targets, where the file itself names them.
        weights: The rows' weights, where the file gives any.
        parents: Each node's parents, where the file declares a hierarchy.
        faults: For each column that cannot be used, the message with which it is refused.
    """

    frame: pd.DataFrame
    separator: str | None = None
    labels: tuple[str, ...] = ()
    weights: np.ndarray | None = None
    parents: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    faults: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, frame: Any) -> Table:
        """Wrap a user's pandas, polars or Arrow table, which is left unchanged."""
        frame = as_pandas(frame)
        return cls(frame.set_axis([column_name(name) for name in frame.columns], axis=1))

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.frame)

    def __contains__(self, name: str) -> bool:
        """Tell whether a column has this name."""
        return column_name(name) in self._columns

    def __getitem__(self, name: str) -> pd.Series:
        """Return a column's cells, and refuse a name that is not that of one usable column."""
        self.require([name], "a column to read")
        return self._columns[column_name(name)]

    @functools.cached_property
    def _columns(self) -> dict[str, pd.Series]:
        """This keeps the columns by name, since pandas would build each anew on every request."""
        return dict(self.frame.items())

    @property
    def names(self) -> list[str]:
        """These are the names of the columns, in order."""
        return self.frame.columns.tolist()

    def require(self, names: Iterable[str], role: str) -> None:
        """Refuse a name that is not that of exactly one usable column. `role` says who wants it."""
        for name in map(column_name, names):
            if name not in self._columns:
                indexed = name in map(str, self.frame.index.names)
                hint = "it is the frame's index, which .reset_index() makes a column"
                hint = hint if indexed else suggest(name, self.names)
                raise ValueError(f"there is no column {name!r} ({role}); {hint}")
            if len(self._columns) < self.frame.shape[1] and (count := self.names.count(name)) > 1:
                raise ValueError(f"{count} columns are named {name!r}; rename all but one")
            if name in self.faults:
                raise ValueError(self.faults[name])

    def split(self, size: int) -> Iterator[Table]:
        """Yield the table in pieces of at most `size` rows. An empty table is one piece."""
        for start in range(0, len(self) or 1, size):
            rows = slice(start, start + size)
            weights = None if self.weights is None else self.weights[rows]
            yield dataclasses.replace(self, frame=self.frame.iloc[rows], weights=weights)


def column_name(label: Any) -> str:
    """Return a column's name as text, without padding or the apostrophe that guards a formula."""
    return unmarked(tidy(str(label)))


def column_names(given: Any) -> tuple[str, ...]:
    """Return the names in an option that takes one name, several or None."""
    one_or_more = [given] if isinstance(given, str) else () if given is None else given
    return tuple(map(column_name, one_or_more))


def place(cells: pd.Series | pd.DataFrame, row: Any) -> str:
    """Say where a row is, as "line 7"; for a column, say which column too."""
    where = f"{cells.index.name or 'row'} {cells.index[int(row)]}"
    return f"column {cells.name!r}, {where}" if cells.ndim == 1 else where


def reachable(nodes: Iterable[Any], links: Mapping[Any, list]) -> set:
    """Return some nodes and all that `links` lead to from them, such as their ancestors."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += links.get(node, ())
    return found


def find_header(rows: list[list[str]], wanted: Collection[str]) -> int:
    """Return the first row with most of the wanted names, among those that are over half full."""
    filled, names = [sum(map(bool, row)) for row in rows], set(wanted)
    wide = [index for index, count in enumerate(filled) if 2 * count > max(filled)]
    return max(wide, key=lambda index: (len(names.intersection(rows[index])), -index))


def header_names(rows: list[list[str]], header: int, source: str, unit: str) -> list[str]:
    """Return the columns' names, up to the last column that has one."""
    check_size(1, len(rows[header]), source)
    if skipped := sum(map(any, rows[:header])):
        notify(f"{source}: the header is on {unit} {header + 1}; skipping {skipped} above it")
    last = max(index for index, name in enumerate(rows[header]) if name)
    return [name or f"column {index + 1}" for index, name in enumerate(rows[header][: last + 1])]
