"""Rounding a number of rows up to one of a few sizes, so that compiled programs are reused."""

from typing import Any

import jax
import numpy as np

from slem_jax._core.devices import platform

FEWEST, FEW = 32, 128  # between these, rows cost so little that powers of two will do
MOST_ON_CPU = 4096  # past this, an exact kernel's extra rows cost about what compiling does
MOST_PREDICTED = 2**18  # and past this, so do those of cheaper work
CPU_BATCHES, DEVICE_BATCHES = (16, 512), (128, 8192)  # one for a quick answer, one for many rows
SMALL_BATCHES = 4  # take about as long as one large batch


def round_rows(count: int, steps: int) -> int:
    """The next size: powers of two up to `FEW`, then `steps` sizes to each doubling."""
    power_below = 1 << (max(count - 1, 1).bit_length() - 1)
    unit = max(power_below, FEWEST) if count <= FEW else power_below // steps
    return -(-count // unit) * unit


def training_size(count: int) -> int:
    """The rows that an eager fit is given. Its cost grows quickly, so the steps grow finer."""
    if count > MOST_ON_CPU and platform() == "cpu":
        return count
    return round_rows(count, 4 if count <= 1024 else 8)


def predicting_size(count: int) -> int:
    """Likewise for work on labels, whose cost grows only as its rows do."""
    if count == 1 or count > MOST_PREDICTED:
        return count
    return round_rows(count, 1 if count <= 512 else 4)


def batch_size(count: int) -> int:
    """The size of the batches in which a model answers for so many rows."""
    small, large = CPU_BATCHES if platform() == "cpu" else DEVICE_BATCHES
    return small if count <= SMALL_BATCHES * small else large


def repeat_row(rows: Any, size: int) -> Any:
    """On the host, lengthen every leaf to `size` with copies of its first row."""
    index = np.arange(size)
    return jax.tree.map(
        lambda leaf: leaf if len(leaf) == size else np.asarray(leaf)[index * (index < len(leaf))],
        rows,
    )
