"""Which training rows a method holds out from itself, to stop early and to calibrate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from slem_jax.core.clusters import find_originals, number_clusters
from slem_jax.core.hashing import mix
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows, spread_rows, with_mean_one
from slem_jax.core.shapes import Array, Float

FEWEST_FOLDS, MOST_FOLDS = 10, 20  # so a member gives up about a tenth of the rows, or less
FOLD_ROWS = 2048  # with more rows there are more folds, so that fewer are held out
FOLDS = 3  # of the held-out rows themselves, for `cross_fit`


class Held(NamedTuple):
    """Held-out rows: their labels, their weights as counts of rows, and a fold for each."""

    y: Array
    weights: Array
    folds: Array

    def training(self) -> Array:
        """Return (FOLDS + 1, n) weights: those without each fold, and then those of all the rows."""
        return self.weights[None] * (self.folds[None] != jnp.arange(FOLDS + 1)[:, None])

    def of_fold(self, fold: Array) -> tuple[Array, Array]:
        """Return a fold's rows and their weights, which are 0 for padding."""
        weights = self.weights * (self.folds == fold)
        rows, valid = spread_rows(weights, min(len(weights), 2 * len(weights) // 5 + 32))
        return rows, weights[rows] * valid


@pytree
class Holdout:
    """Member m of a bag trains without fold m. The picked rows lie in folds that all bags hold out.

    Attributes:
        folds: (n,), each row's fold. A group, or a row and its copies, lie in one.
        rows: The picked rows.
        share: Their weights, with a mean of about 1; 0 for padding.
        thirds: Their folds among themselves, which also keep groups and copies together.
        originals: (n,), each row's first copy, or itself.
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
        """Return the picked rows as the layer takes them."""
        return Held(rows.y[self.rows], self.share, self.thirds)

    def split(self, rows: Rows, member: Array) -> tuple[Array, Array, Array]:
        """A member's training weights; then the rows that it holds out, and their weights."""
        # With few groups, some folds are empty; with one row, a fold holds everything.
        filled = jnp.max(jnp.where(rows.weights > 0, self.folds, 0)) + 1
        own = (self.folds == member % filled) & (filled > 1)
        held, valid = spread_rows(rows.weights * own, -(-len(own) // self.count))
        return rows.weights * ~own, held, rows.weights[held] * valid

    def assemble(self, scores: Float[Array, "members n classes"]) -> Float[Array, "n classes"]:
        """From every member's scores on the picked rows, each row's by the one that lacked it."""
        members = jnp.minimum(self.folds[self.rows], len(scores) - 1)
        return scores[members, jnp.arange(len(self.rows))]

    def merged(self, weights: Float[Array, "n"]) -> Float[Array, "n"]:
        """Weights with a mean of 1 that move each copy's to its original."""
        return with_mean_one(jnp.zeros_like(weights).at[self.originals].add(weights))


def make_holdout(rows: Rows, most: int, members: int | None = None) -> Holdout:
    """Pick up to `most` rows: from the folds of a bag of `members`, or for None from all."""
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
    """Give each run of `count` clusters one to a fold: the first run in order, the rest rotated."""
    return ((rank + mix(0, rank // count) % count) % count).astype(jnp.int32)


def split_validation(key: Array, rows: Rows, share: float) -> tuple[Rows, Rows]:
    """The rows to train on, and about this share of those with any weight, in whole clusters."""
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
    """Where the user gave groups, those say which rows belong together."""
    return find_originals(rows) if rows.groups is None else jnp.arange(len(rows.x), dtype=jnp.int32)


def _as_counts(weights: Array, rows: Rows, originals: Array) -> Array:
    """Some rows' weights with a mean of 1, or less if the rows have copies: no new evidence."""
    used = rows.weights > 0
    distinct = jnp.sum(used & (originals == jnp.arange(len(used)))) / jnp.sum(used)
    return with_mean_one(weights) * distinct.astype(weights.dtype)
