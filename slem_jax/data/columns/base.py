"""What every type of column offers."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from slem_jax.data.advice import Tally
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.readers.table import Raw
from slem_jax.features.encoding import Items

Reread = Callable[[str], Iterator[tuple[Raw, np.ndarray]]]
"""Reads a named column of a file in pieces, each with which of its rows have every label."""


@dataclasses.dataclass
class Reading:
    """How one table's cells are to be read, and what there is to report of them.

    Attributes:
        decimal, separator, date_orders: The table's own.
        reread: If the table is a sample of a file, the way to the rest.
    """

    spelling: Spelling
    decimal: str | None = None
    separator: str | None = None
    date_orders: Mapping[str, str] = dataclasses.field(default_factory=dict)
    reread: Reread | None = None
    tally: Tally = dataclasses.field(default_factory=Tally)


class Column(abc.ABC):
    """A column's type, as learned from the training rows: a frozen dataclass.

    Attributes:
        levels: Its categories in the user's own values, if it has any.
    """

    name: str
    levels: tuple[Any, ...] | None

    @property
    @abc.abstractmethod
    def coded_names(self) -> tuple[str, ...]:
        """The columns of numbers that stand for it."""

    @property
    def in_x(self) -> "Column | None":
        """The column as the array `data.x` shows it, or None if x leaves it out."""
        return self

    @abc.abstractmethod
    def read(self, raw: Raw, reading: Reading) -> np.ndarray:
        """Its cells in compact form, a line for each, which starts with NaN if it is missing."""

    def code(self, values: np.ndarray) -> np.ndarray:
        """Those values as its columns of numbers."""
        return values if values.ndim == 2 else values[:, None]

    def spell(self, values: np.ndarray) -> Any:
        """The cells that those values stand for."""
        return values

    def uncode(self, coded: np.ndarray) -> np.ndarray:
        """The inverse of `code`."""
        return coded[:, 0]

    @property
    def items(self) -> Items | None:
        """If its columns hold the numbers of words or categories: what a fit makes of them."""
        return None
