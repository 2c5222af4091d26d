"""This package has the types of column. Each is learned from cells, and codes them as numbers."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slem_jax.tables.cells import Reading
from slem_jax.tables.encoding import Items

if TYPE_CHECKING:
    import pandas as pd


class Column(abc.ABC):
    """A column is a frozen dataclass that holds the type which the training rows showed.

    Cells become a model's input in two steps. `read` turns them into compact *values*, which a
    `Dataset` holds, and `code` turns those into columns of numbers in the table's own units.

    Attributes:
        origin: What a model takes off the first of those columns before it narrows them to
            float32. It is 0 unless the values lie close together and far from zero.
        coarse: Whether float32 would round the values' spread away if the origin were left in.
    """

    name: str
    title: ClassVar[str]
    """A notice calls the columns of this type by this title."""
    origin = 0.0
    coarse = False

    @property
    def coded_names(self) -> tuple[str, ...]:
        """These name the columns of numbers that stand for this one. By default it is its own."""
        return (self.name,)

    @property
    def items(self) -> Items | None:
        """This is what a fit must encode with the labels' help, if the numbers only name items.

        Such a column is no part of `data.x`.
        """
        return None

    @abc.abstractmethod
    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return the values of some cells, (n,) or (n, k). That of a missing cell is NaN."""

    def code(self, values: np.ndarray) -> np.ndarray:
        """Turn values into the columns that `coded_names` names."""
        return values if values.ndim == 2 else values[:, None]

    def spell(self, values: np.ndarray) -> Any:
        """Turn values back into cells, which `read` reads as the same values."""
        return values
