"""Columns of equally long lists of numbers, such as embeddings."""

import dataclasses
from typing import Any

import numpy as np

from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.cells import missing_numbers, missing_test
from slem_jax.data.limits import check_size
from slem_jax.data.readers.table import Raw


@dataclasses.dataclass(frozen=True)
class Vector(Column):
    """A numeric feature for each place in the lists. An empty list is missing."""

    name: str
    width: int
    levels = None

    @property
    def coded_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}[{place}]" for place in range(self.width))

    def read(self, raw: Raw, reading: Reading) -> np.ndarray:
        check_size(len(raw), self.width, f"column {self.name!r}, coded,")
        values, is_missing = raw.distinct[1], missing_test(reading.spelling, numeric=True)
        each = np.full((len(values) + 1, self.width), np.nan)
        for index, value in enumerate(values):
            try:
                if value != () and not is_missing(value):
                    each[index] = np.array(value, np.float64).reshape(self.width)
            except (TypeError, ValueError):
                raise ValueError(
                    f"{raw.place_of(index)}: expected a list of {self.width:,} numbers, as in the "
                    "other rows; make the lists equally long, or leave the column out"
                ) from None
        each[np.isinf(each) | np.isin(each, list(missing_numbers(reading.spelling)))] = np.nan
        return each[raw.distinct[0]]

    def uncode(self, coded: np.ndarray) -> np.ndarray:
        return coded

    def spell(self, values: np.ndarray) -> Any:
        return list(values)


def vector_of(raw: Raw, declared: bool = False) -> Vector | None:
    """The type for lists of floats, unless they are whole and uneven, as numbered tags are."""
    lists = [v for v in raw.values if isinstance(v, tuple) and v] if raw.kind == "list" else []
    floats = [
        items for items in lists if isinstance(items[0], float) and any(n == n for n in items)
    ]
    even = len(set(map(len, lists))) == 1
    if (declared and lists) or (floats and even) or any(n % 1 > 0 for v in floats for n in v):
        return Vector(raw.name, len(lists[0]))
    return None
