"""Which rows each fold trains on and is scored on."""

import dataclasses
import numbers
from typing import Any

import jax
import numpy as np
from jax import Array

from slem_jax._core.checks import as_codes, check_count


@dataclasses.dataclass(frozen=True)
class Folds:
    """Each row's fold number in each repeat, (repeats, n), numbered from 0 within a repeat."""

    numbers: np.ndarray

    @property
    def as_given(self) -> np.ndarray:
        """The numbers in the form that `folds=` takes: (n,) for a single repeat."""
        return self.numbers[0] if len(self.numbers) == 1 else self.numbers

    @property
    def held_out(self) -> list[tuple[int, np.ndarray]]:
        """For each fold of each repeat, the repeat and the rows that it holds out."""
        return [
            (repeat, np.flatnonzero(numbers == fold))
            for repeat, numbers in enumerate(self.numbers)
            for fold in range(numbers.max() + 1)
        ]

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """Training rows and held-out rows, one line a fold, padded with -1 to equal lengths."""
        held = [rows for _, rows in self.held_out]
        everything = np.arange(self.numbers.shape[1])
        return _pad([np.delete(everything, rows) for rows in held]), _pad(held)


def make_folds(key: Array, count: int, folds: Any, repeats: int = 1) -> Folds:
    """Shuffle `count` rows into folds of equal size, or check the user's own fold numbers."""
    check_count("repeats", repeats)
    if folds is None or isinstance(folds, numbers.Number):
        check_count("folds", folds, 2)
        if folds > count:  # type: ignore[operator]
            raise ValueError(f"{folds} folds need at least as many rows, and there are {count}")
        keys = jax.random.split(jax.random.fold_in(key, 2), repeats)
        orders = np.array([jax.random.permutation(k, count) for k in keys])
        return Folds(orders % folds)
    if repeats != 1:
        raise ValueError("repeats needs a number of folds; fixed folds would repeat themselves")
    given = np.atleast_2d(np.asarray(as_codes(folds, "folds")))
    if given.ndim != 2 or given.shape[1] != count:
        raise ValueError(
            f"folds must be a count, or one fold number for each of the {count} rows, "
            f"not an array of shape {np.shape(folds)}"
        )
    if given.min() < 0:
        raise ValueError("fold numbers cannot be negative: every row is held out once")
    numbered = np.array([np.unique(line, return_inverse=True)[1] for line in given])
    if (numbered.max(axis=1) == 0).any():
        raise ValueError("all rows have one fold number, which leaves none to train on")
    return Folds(numbered)


def _pad(lines: list[np.ndarray]) -> np.ndarray:
    width = max(map(len, lines))
    padded = [np.pad(line, (0, width - len(line)), constant_values=-1) for line in lines]
    return np.array(padded, np.int32)
