"""Folds that go forward in time."""

import itertools

import numpy as np


def forward_folds(moments: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut sorted rows into `count` + 1 periods; each but the first is predicted from those before.

    Rows of one moment stay together.
    """
    starts = np.unique(np.searchsorted(moments, moments))
    if len(starts) <= count:
        raise ValueError(
            f"{count} folds forward in time need {count + 1} different times, and there are "
            f"{len(starts)}; give fewer --folds"
        )
    wanted = np.searchsorted(starts, len(moments) * np.arange(1, count + 1) // (count + 1))
    # Each period keeps at least one moment, however unevenly the rows fall.
    slack = np.clip(np.maximum.accumulate(wanted - np.arange(count)), 1, len(starts) - count)
    edges = [*starts[slack + np.arange(count)], len(moments)]
    return [(np.arange(start), np.arange(start, stop)) for start, stop in itertools.pairwise(edges)]
