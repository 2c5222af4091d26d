"""This module picks the rows that a method holds out from itself, to stop early or calibrate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from slem_jax.core import Array, Float
from slem_jax.core.clusters import find_originals, number_clusters
from slem_jax.core.hashing import mix
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows, spread_rows, with_mean_one

FEWEST_FOLDS, MOST_FOLDS = 10, 20  # so a member gives up about a tenth of the rows, or less
FOLD_ROWS = 2048  # with more rows there are more folds, so that fewer are held out
FOLDS = 3  # of the held-out rows themselves, for `cross_fit`


class Held(NamedTuple):
    """This tuple holds what calibration needs to know of m held-out rows.

    Attributes:
        y: Their labels, (m, q).
        weights: Their weights as counts of rows, (m,).
        folds: Each row's fold, (m,), in `range(FOLDS)`.
    """

    y: Array
    weights: Array
    folds: Array

    def training(self) -> Array:
        """Return (FOLDS + 1, m) weights: those without each fold, and then those of all rows."""
        return self.weights[None] * (self.folds[None] != jnp.arange(FOLDS + 1)[:, None])

    def of_fold(self, fold: Array) -> tuple[Array, Array]:
        """Return a fold's rows and their weights, which are 0 for padding."""
        weights = self.weights * (self.folds == fold)
        rows, valid = spread_rows(weights, min(len(weights), 2 * len(weights) // 5 + 32))
        return rows, weights[rows] * valid


@pytree
class Holdout:
    """A holdout deals the training rows into folds, and picks some rows to calibrate on.

    A bag is a set of learners, whose member i trains without fold i. The picked rows lie in folds
    that all bags hold out.

    Attributes:
        folds: Each row's fold, (n,). A user's group, or a row and its copies, lie in one.
        rows: The indices of the m picked rows, (m,).
        share: Their weights, (m,), which have a mean of about 1 and are 0 for padding.
        thirds: Their folds among themselves, (m,), which also keep groups and copies together.
        originals: The index of each row's first copy, or else its own, (n,).
        count: The number of folds.
        grouped: Whether the rows came in groups, so that leaving one row out is not enough.
    """

    folds: Array
    rows: Array
    share: Array
    thirds: Array
    originals: Array
    count: int = static()
    grouped: bool = static()

    def held(self, rows: Rows) -> Held:
        """Return the picked rows' labels, weights and folds, in the form that calibration takes."""
        return Held(rows.y[self.rows], self.share, self.thirds)

    def split(self, rows: Rows, member: Array) -> tuple[Array, Array, Array]:
        """Return a member's training weights, and the indices and weights of its held-out rows."""
        # With few groups, some folds are empty; with one row, a fold holds everything.
        filled = jnp.max(jnp.where(rows.weights > 0, self.folds, 0)) + 1
        own = (self.folds == member % filled) & (filled > 1)
        held, valid = spread_rows(rows.weights * own, -(-len(own) // self.count))
        return rows.weights * ~own, held, rows.weights[held] * valid

    def assemble(self, scores: Float[Array, "members n classes"]) -> Float[Array, "n classes"]:
        """Take each picked row's scores from the member that did not train on that row."""
        members = jnp.minimum(self.folds[self.rows], len(scores) - 1)
        return scores[members, jnp.arange(len(self.rows))]

    def merged(self, weights: Float[Array, "n"]) -> Float[Array, "n"]:
        """Move each copy's weight to its original, and scale the result to a mean of 1."""
        return with_mean_one(jnp.zeros_like(weights).at[self.originals].add(weights))


def make_holdout(rows: Rows, most: int, members: int | None = None) -> Holdout:
    """Deal the rows into folds by whole clusters, and pick up to `most` of them.

    They are picked from the folds that a bag of so many `members` holds out, or for None from all.
    """
    weights, n = rows.weights, len(rows.x)
    count = min(max(FEWEST_FOLDS, n // FOLD_ROWS), MOST_FOLDS)
    originals = _originals(rows)
    rank = number_clusters(rows, originals).astype(jnp.uint32)
    folds = _deal(rank, count)
    if members is not None and members < count:
        weights, most = weights * (folds < members), min(most, -(-n // count) * members)
    picked, valid = spread_rows(weights, most)
    share = _as_counts(weights[picked] * valid, rows, originals)
    thirds = _deal(rank[picked], FOLDS)
    return Holdout(folds, picked, share, thirds, originals, count, rows.groups is not None)


def _deal(rank: Array, count: int) -> Array:
    """Return the fold, among `count`, of each cluster whose number is in `rank`.

    Each run of `count` clusters gives one to every fold: the first run in order, the rest rotated.
    """
    return ((rank + mix(0, rank // count) % count) % count).astype(jnp.int32)


def split_validation(key: Array, rows: Rows, share: float) -> tuple[Rows, Rows]:
    """Hold out about a `share` of the rows that have weight, in whole clusters.

    Returns:
        The rows to train on, in which the held-out ones have weight 0, and the held-out rows.
    """
    n, used, originals = len(rows.x), rows.weights > 0, _originals(rows)
    clusters = originals if rows.groups is None else number_clusters(rows)
    most, places = min(max(round(share * n), 1), n - 1), jax.random.permutation(key, n)[clusters]
    # A cluster with most of the rows comes last, and the last always trains.
    sizes = jax.ops.segment_sum(used.astype(jnp.int32), clusters, n)[clusters]
    places = jnp.where(used, jnp.where(2 * sizes > jnp.sum(used), n, places), n + 1)
    count = jnp.clip(jnp.round(share * jnp.sum(used)).astype(jnp.int32), 1, most)
    held = places <= jnp.minimum(jnp.sort(places)[count - 1], jnp.max(places * used) - 1)
    picked, valid = spread_rows(rows.weights * held, most)
    counts = _as_counts(rows.weights[picked] * valid, rows, originals)
    return rows._replace(weights=rows.weights * ~held), rows.take(picked)._replace(weights=counts)


def _originals(rows: Rows) -> Array:
    """Return each row's original: itself if the user gave groups, which then link the rows."""
    return find_originals(rows) if rows.groups is None else jnp.arange(len(rows.x), dtype=jnp.int32)


def _as_counts(weights: Array, rows: Rows, originals: Array) -> Array:
    """Scale some rows' weights so that they count as numbers of rows.

    Their mean is 1, or less if the rows have copies, since a copy is no new evidence.
    """
    used = rows.weights > 0
    distinct = jnp.sum(used & (originals == jnp.arange(len(used)))) / jnp.sum(used)
    return with_mean_one(weights) * distinct.astype(weights.dtype)
