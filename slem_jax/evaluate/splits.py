"""Which rows each fold trains on and is scored on."""

import dataclasses
import functools
import numbers
import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from slem_jax.core.checks import as_codes, check_count
from slem_jax.core.clusters import originals_on_host
from slem_jax.core.rows import Rows


@dataclasses.dataclass(frozen=True)
class Splits:
    """The rows that each fold trains on and holds out, as two masks of shape (folds, n).

    A row may be in neither, as one from the future is.
    """

    train: np.ndarray
    held: np.ndarray

    @functools.cached_property
    def repeats(self) -> np.ndarray:
        """Number each fold's repeat. A new repeat starts when a row is held out again."""
        repeats, taken = np.zeros(len(self.held), int), np.zeros_like(self.held[0])
        for fold, held in enumerate(self.held):
            again = (taken & held).any()
            repeats[fold:] += again
            taken = held if again else taken | held
        return repeats

    def by_row(self, values: Any, blank: Any) -> np.ndarray:
        """Rearrange values, (folds, held rows, ...), as (n, ...) or as (repeats, n, ...)."""
        shape = (self.repeats[-1] + 1, self.held.shape[1], *values.shape[2:])
        out = np.full(shape, blank, values.dtype)
        for repeat, held, value in zip(self.repeats, self.held, values):
            out[repeat, held] = value[: held.sum()]
        return out[0] if len(out) == 1 else out

    @property
    def numbers(self) -> np.ndarray:
        """Give each row's fold within its repeat, or -1, in the form that `folds=` takes."""
        within = np.arange(len(self.held)) - np.searchsorted(self.repeats, self.repeats)
        return self.by_row(np.broadcast_to(within[:, None], self.held.shape), -1)

    def omitted(self) -> np.ndarray:
        """List each fold's padded held-out rows, and then any others that it does not train on."""
        return np.hstack([row_numbers(self.held), row_numbers(~self.train & ~self.held)])


def make_splits(key: Array, rows: Rows, partial: np.ndarray, folds: Any, repeats: int) -> Splits:
    """Split the scored rows as `folds` asks, and let partly labelled rows train where it is safe.

    Those come last in `rows`, and `partial` holds their places among the scored ones. Each trains
    unless its group is held out. Without groups it always trains if the folds are a shuffle, and
    otherwise if the rows on both sides of it do.
    """
    scored = rows.take(slice(len(rows.x) - len(partial)))
    if len(scored.x) == 0:
        raise ValueError("no row has every label, so none can be scored")
    splits, groups = _scored_splits(key, scored, folds, repeats), rows.groups
    joins = np.ones((len(splits.held), len(partial)), bool)
    if groups is not None:
        own, theirs = np.split(np.asarray(groups), [len(scored.x)])
        joins = np.array([~np.isin(theirs, own[~train]) for train in splits.train])
    elif not isinstance(folds, numbers.Number):
        before, after = np.clip([partial - 1, partial], 0, len(scored.x) - 1)
        joins = splits.train[:, before] & splits.train[:, after]
    return Splits(np.hstack([splits.train, joins]), np.hstack([splits.held, np.zeros_like(joins)]))


def _scored_splits(key: Array, rows: Rows, folds: Any, repeats: int) -> Splits:
    """Split rows that have every label by a count, a splitter, pairs or fold numbers."""
    count = len(rows.x)
    check_count("repeats", repeats)
    if isinstance(folds, numbers.Number):
        check_count("folds", folds, 2)
        # A copy of a held-out row among the training rows would give its labels away.
        groups = originals_on_host(rows) if rows.groups is None else rows.groups
        units = np.unique(groups, return_inverse=True)[1]
        size = units.max() + 1
        kind, most = ("rows", count) if rows.groups is None else ("groups", size)
        if int(folds) > most:  # type: ignore[call-overload]
            raise ValueError(f"{folds} folds need at least as many {kind}, and there are {most}")
        keys = jax.random.split(jax.random.fold_in(key, 2), repeats)
        shuffles = np.array([jax.random.permutation(k, size) for k in keys])
        return _from_numbers(shuffles[:, units] % folds)
    if repeats != 1:
        raise ValueError("repeats needs a number of folds; fixed folds would repeat themselves")
    if hasattr(folds, "get_n_splits"):
        # Stratified splitters take one class a row, so each combination of labels is one.
        whole = np.unique(rows.y, axis=0, return_inverse=True)[1].ravel()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")  # `fit` heeds them
            return _from_pairs(list(folds.split(rows.x, whole, rows.groups)), count)
    first = folds[0] if isinstance(folds, list | tuple) and folds else None
    if isinstance(first, list | tuple) and np.ndim(first[0]):
        return _from_pairs(folds, count)
    given = np.atleast_2d(np.asarray(as_codes(folds, "folds")))
    if given.ndim != 2 or given.shape[1] != count:
        raise ValueError(
            f"folds must be a count, or one fold number for each of the {count} rows, "
            f"not an array of shape {np.shape(folds)}"
        )
    if given.min() < 0:
        raise ValueError("fold numbers cannot be negative: every row is held out once")
    if (np.ptp(given, axis=1) == 0).any():
        raise ValueError("all rows have one fold number, which leaves none to train on")
    return _from_numbers(given)


def _from_pairs(pairs: Any, count: int) -> Splits:
    """Check (train, test) pairs that select among `count` rows, and turn them into masks."""
    masks = np.zeros((2, len(pairs), count), bool)
    for fold, pair in enumerate(pairs):
        if len(pair) != 2:
            raise ValueError(f"fold {fold} is not a pair of training rows and test rows")
        for mask, rows in zip(masks[:, fold], map(np.asarray, pair)):
            rows = np.flatnonzero(rows) if rows.dtype == bool and len(rows) == count else rows
            is_list = rows.ndim == 1 and rows.dtype.kind in "iu" and len(rows) > 0
            if not is_list or rows.min() < 0 or rows.max() >= count:
                raise ValueError(
                    f"each side of fold {fold} must list some rows from 0 to {count - 1}"
                )
            mask[rows] = True
            if mask.sum() < len(rows):
                raise ValueError(f"fold {fold} lists a row twice; use weights= to repeat rows")
        if (both := masks[0, fold] & masks[1, fold]).any():
            raise ValueError(f"fold {fold} both trains on row {both.argmax()} and is scored on it")
    return Splits(*masks)


def _from_numbers(lines: np.ndarray) -> Splits:
    """Turn each row's fold number, (repeats, n), into masks."""
    held = np.vstack([np.unique(line)[:, None] == line for line in lines])
    return Splits(~held, held)


def row_numbers(masks: np.ndarray) -> np.ndarray:
    """List the rows that each mask selects, padded with -1 to one length."""
    out = np.full((len(masks), masks.sum(axis=1).max()), -1, np.int32)
    for line, mask in zip(out, masks):
        line[: mask.sum()] = np.flatnonzero(mask)
    return out
