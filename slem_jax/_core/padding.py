"""Rounding a number of rows up to one of a few sizes, so that compiled programs are reused."""

from typing import Any

import jax
import numpy as np

FEWEST = 32
MOST_ON_CPU = 4096  # past this, an exact kernel's extra rows cost about what compiling does


def round_rows(count: int, steps: int) -> int:
    """The next size: powers of two up to 128, then `steps` sizes to each doubling."""
    unit = max(1 << (max(count - 1, 1).bit_length() - 1), FEWEST)
    unit = unit if count <= 128 else unit // steps
    return -(-count // unit) * unit


def training_size(count: int) -> int:
    """The rows that an eager fit of `count` rows is given."""
    if count > MOST_ON_CPU and jax.default_backend() == "cpu":
        return count
    return round_rows(count, 4 if count <= 1024 else 8)


def predicting_size(count: int) -> int:
    """Likewise for a prediction, whose cost grows only as its rows do."""
    return count if count == 1 or count > 2**18 else round_rows(count, 1 if count <= 512 else 4)


def repeat_row(rows: Any, size: int, row: int = 0) -> Any:
    """On the host, lengthen every leaf to `size` with copies of one row."""

    def pad(leaf: Any) -> Any:
        if len(leaf) == size:
            return leaf
        leaf = np.asarray(leaf)
        return np.concatenate([leaf, np.repeat(leaf[row : row + 1], size - len(leaf), axis=0)])

    return jax.tree.map(pad, rows)
