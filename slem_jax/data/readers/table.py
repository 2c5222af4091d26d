"""What a reader gives: columns of cells that nothing has interpreted yet."""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from slem_jax._core.checks import suggest
from slem_jax._core.values import tidy, unmarked

_PLAIN = re.compile(r"[-+0-9.eE ]*")


@dataclasses.dataclass(frozen=True)
class Places:
    """Where the rows are, in the user's terms; and those that had fewer cells than the header."""

    index: Any
    unit: str = "row"
    short: frozenset[int] = frozenset()

    def of_row(self, row: int) -> str:
        """Where one row is."""
        return f"{self.unit} {self.index[row]}"


@dataclasses.dataclass(frozen=True, eq=False)
class Raw:
    """One column.

    Attributes:
        values: Its distinct values; or, without `codes`, an array with a number for each row.
        codes: Each row's place among the values, or -1 for a null.
        kind: What its source declares it to be. A "list" is flat; a record is "nested".
    """

    name: str
    values: Any
    codes: np.ndarray | None
    places: Places
    kind: Literal["number", "category", "list", "nested", "any"] = "any"

    def __len__(self) -> int:
        return len(self.places.index)

    @functools.cached_property
    def distinct(self) -> tuple[np.ndarray, list]:
        """Each row's place among the distinct values, or -1; and those values, tidied."""
        if self.codes is not None:
            return self.codes, [tidy(value) for value in self.values]
        values, codes = np.unique(self.values, return_inverse=True)
        return np.where(self.values == self.values, codes, -1), values[values == values].tolist()

    @functools.cached_property
    def plain(self) -> np.ndarray | None:
        """The distinct values as floats, if each is blank or is written as 12 or -1.5e3 are."""
        try:
            if self.kind == "any" and _PLAIN.fullmatch("".join(self.values)):
                return np.array([value or "nan" for value in self.values], np.float64)
        except (TypeError, ValueError):
            pass
        return None

    @functools.cached_property
    def counts(self) -> list[int]:
        """How many rows have each distinct value."""
        codes, values = self.distinct
        return np.bincount(codes[codes >= 0], minlength=len(values)).tolist()

    def spread(self, each: Sequence[Any], null: Any, dtype: Any = None) -> np.ndarray:
        """From something for each distinct value, that for each row."""
        return np.array([*each, null], dtype)[self.distinct[0]]

    def cells(self) -> list:
        """Each row's value as it was given."""
        if self.codes is None:
            return [value if value == value else None for value in self.values.tolist()]
        return list(map([*self.values, None].__getitem__, self.codes.tolist()))

    def take(self, rows: np.ndarray, places: Places | None = None) -> "Raw":
        """Some rows. Values that none of them has are dropped, unless they were declared."""
        if rows.dtype == bool and rows.all():
            return self
        places = places or dataclasses.replace(self.places, index=self.places.index[rows])
        if self.codes is None:
            return Raw(self.name, self.values[rows], None, places, self.kind)
        codes, values = self.codes[rows], self.values
        if self.kind != "category":
            used = np.bincount(codes[codes >= 0], minlength=len(values)) > 0
            values = [values[index] for index in np.flatnonzero(used).tolist()]
            codes = np.append(np.cumsum(used, dtype=np.int32) - 1, np.int32(-1))[codes]
        return Raw(self.name, values, codes, places, self.kind)

    def place(self, row: int) -> str:
        """Where a cell is."""
        where = self.places.index[row]
        short = " (which has too few cells; is one left out?)" if where in self.places.short else ""
        return f"column {self.name!r}, {self.places.unit} {where}{short}"

    def place_of(self, value: int) -> str:
        """Where a distinct value first occurs."""
        return self.place(int(np.argmax(self.distinct[0] == value)))


@dataclasses.dataclass
class Table:
    """A table's columns, and what is known of how they were written.

    Attributes:
        decimal: The decimal mark, once the user has given it or some cell has proved it.
        separator: A delimited file's.
        labels, weights: The labels and the rows' weights, where the file itself marks them.
        source: The Arrow table that it was made from, if any.
        parents: Each node's parent, or "", where the file declares a hierarchy.
        date_orders: In a piece of a file, the order that the file shows for each column of dates.
    """

    columns: list[Raw]
    places: Places
    decimal: str | None = None
    separator: str | None = None
    labels: tuple[str, ...] = ()
    weights: np.ndarray | None = None
    source: Any = None
    parents: dict[str, str] = dataclasses.field(default_factory=dict)
    date_orders: dict[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.names = collections.Counter(column.name for column in self.columns)
        self._by_name = {unmarked(c.name): c for c in self.columns}
        self._by_name |= {c.name: c for c in self.columns}

    def __len__(self) -> int:
        return len(self.places.index)

    def __contains__(self, name: str) -> bool:
        return unmarked(name) in self._by_name

    def __getitem__(self, name: str) -> Raw:
        return self._by_name[name if name in self._by_name else unmarked(name)]

    def original(self, name: str) -> Any:
        """A column as its file has it, for copying: an Arrow array, or a list of cells."""
        for stored in () if self.source is None else self.source.column_names:
            if tidy(stored) == name:
                return self.source.column(stored)
        cells = self[name].cells()
        return [None if cell == "" else cell for cell in cells] if self.separator is None else cells

    def require(self, names: Iterable[str], role: str) -> None:
        """Refuse a name that is not exactly one column's."""
        for name in names:
            if name not in self:
                raise ValueError(f"there is no column {name!r} ({role}); {self.hint(name)}")
            if (count := self.names[name]) > 1:
                raise ValueError(f"{count} columns are named {name!r}; rename all but one")

    def hint(self, name: str) -> str:
        """Where a column that is absent may have gone."""
        if name in map(str, getattr(self.places.index, "names", ())):
            return "it is the frame's index, which .reset_index() makes a column"
        return suggest(name, self.names)

    def take(self, rows: np.ndarray) -> "Table":
        """Some rows."""
        places = dataclasses.replace(self.places, index=self.places.index[rows])
        columns = [column.take(rows, places) for column in self.columns]
        weights = None if self.weights is None else self.weights[rows]
        return dataclasses.replace(
            self, columns=columns, places=places, weights=weights, source=None
        )


def join_tables(tables: Sequence[Table]) -> Table:
    """Tables with the same columns, end to end. The first says how they were written."""
    index = np.concatenate([table.places.index for table in tables])
    short = frozenset().union(*(table.places.short for table in tables))
    places = Places(index, tables[0].places.unit, short)
    columns = [_join(parts, places) for parts in zip(*(table.columns for table in tables))]
    return dataclasses.replace(tables[0], columns=columns, places=places, weights=None, source=None)


def _join(parts: tuple[Raw, ...], places: Places) -> Raw:
    # A null makes a piece's whole numbers "any", as it does those of a file that is read whole.
    order = ("number", "any", "category", "list", "nested")
    kind = max((part.kind for part in parts), key=order.index)
    if all(part.codes is None for part in parts):
        return Raw(parts[0].name, np.concatenate([p.values for p in parts]), None, places, kind)
    known: dict[Any, int] = {}
    codes = []
    for part in parts:
        values = part.distinct[1] if part.codes is None else part.values
        codes.append(part.spread([known.setdefault(v, len(known)) for v in values], -1, np.int32))
    return Raw(parts[0].name, list(known), np.concatenate(codes), places, kind)
