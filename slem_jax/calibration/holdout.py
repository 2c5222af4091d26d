"""Which training rows a method holds out from itself, to stop early and to calibrate."""

import jax
import jax.numpy as jnp

from slem_jax._core.hashing import mix
from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows, first_copies, spread_rows
from slem_jax._core.shapes import Array, Float, Int

FEWEST_FOLDS, MOST_FOLDS = 10, 20  # so a member gives up about a tenth of the rows, or less
FOLD_ROWS = 2048  # with more rows there are more folds, so that fewer are held out
_PAIRS = 1024  # of rows, which give each column's chance of a tie to within a few percent
_FEW_DISTINCT = 32  # so few are a small domain, which pairs of rows cannot measure


@pytree
class Holdout:
    """Member m of a bag trains without fold m. The picked rows lie in folds that all bags hold out.

    Attributes:
        folds: (n,), each row's fold. A group, or a row and its copies, lie in one.
        rows: The picked rows.
        share: Their weights, with a mean of about 1; 0 for padding.
        originals: (n,), each row's first copy, or itself.
        count: The number of folds.
        grouped: Whether the rows came in groups, so that leaving one row out is not enough.
    """

    folds: Array
    rows: Array
    share: Array
    originals: Array
    count: int = static()
    grouped: bool = static()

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


def with_mean_one(weights: Float[Array, "n"]) -> Float[Array, "n"]:
    """Scale weights so that the positive ones have a mean of 1."""
    total = jnp.maximum(jnp.sum(weights), jnp.finfo(weights.dtype).tiny)
    return weights * (jnp.sum(weights > 0, dtype=weights.dtype) / total)


def make_holdout(
    rows: Rows, most: int, members: int | None = None, copies: bool = False
) -> Holdout:
    """Pick up to `most` rows: from the folds of a bag of `members`, or for None from all."""
    weights, used, n = rows.weights, rows.weights > 0, len(rows.x)
    count = min(max(FEWEST_FOLDS, n // FOLD_ROWS), MOST_FOLDS)
    index = jnp.arange(n, dtype=jnp.int32)
    originals = find_originals(rows) if copies and rows.groups is None else index
    leaders = originals if rows.groups is None else first_copies(rows.groups[:, None], used)
    rank = (jnp.cumsum(used & (leaders == index), dtype=jnp.uint32) - 1)[leaders]
    # Each run of `count` gives one to every fold: the first in order, the rest from a random fold.
    folds = ((rank + mix(0, rank // count) % count) % count).astype(jnp.int32)
    if members is not None and members < count:
        weights, most = weights * (folds < members), min(most, -(-n // count) * members)
    picked, valid = spread_rows(weights, most)
    # Copies are no new evidence.
    distinct = jnp.sum(used & (originals == index)) / jnp.sum(used)
    share = with_mean_one(jnp.where(valid, weights[picked], 0)) * distinct.astype(weights.dtype)
    return Holdout(folds, picked, share, originals, count, rows.groups is not None)


def split_validation(key: Array, rows: Rows, share: float) -> tuple[Rows, Rows]:
    """The rows to train on, and about this share of those with any weight, in whole groups."""
    n, used = len(rows.x), rows.weights > 0
    most, order = min(max(round(share * n), 1), n - 1), jax.random.permutation(key, n)
    places = order if rows.groups is None else order[first_copies(rows.groups[:, None], used)]
    places = jnp.where(used, places, n)
    count = jnp.clip(jnp.round(share * jnp.sum(used)).astype(jnp.int32), 1, most)
    held = places <= jnp.minimum(jnp.sort(places)[count - 1], jnp.max(places * used) - 1)
    picked, valid = spread_rows(rows.weights * held, most)
    validation = rows.take(picked)._replace(weights=rows.weights[picked] * valid)
    return rows._replace(weights=rows.weights * ~held), validation


def find_originals(rows: Rows) -> Int[Array, "n"]:
    """Each row's first copy in both features and labels, unless chance alone would repeat rows.

    Among a few flags every row has twins, and so will new rows: those are no copies.
    """
    x, used = rows.x, rows.weights > 0
    picked, valid = spread_rows(rows.weights, _PAIRS)
    partners = (mix(3, jnp.arange(len(picked))) >> 1).astype(jnp.int32) % jnp.sum(valid)
    own, other = x[picked], x[picked[partners]]
    equal = (own == other) | (jnp.isnan(own) & jnp.isnan(other))
    pairs = (valid & ~jnp.all(equal, axis=1))[:, None]
    chances = jnp.sum(equal & pairs, axis=0) / jnp.maximum(jnp.sum(pairs), 1)
    by_chance = (jnp.sum(used) * jnp.prod(chances) > 1) | ~jnp.any(pairs)
    first = first_copies(jnp.hstack([x, rows.y.astype(x.dtype)]), used)
    by_chance |= jnp.sum(used & (first == jnp.arange(len(x)))) < _FEW_DISTINCT
    return jnp.where(by_chance, jnp.arange(len(x), dtype=jnp.int32), first)
