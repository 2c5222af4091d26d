"""Replacing each feature by its rank among the training rows."""

import math

import jax
import jax.numpy as jnp

from slem_jax._core.linalg import column_range
from slem_jax._core.pytree import pytree
from slem_jax._core.rows import Rows, count_below, spread_rows
from slem_jax._core.shapes import Array, Float
from slem_jax.features.base import Features
from slem_jax.labels.space import LabelSpace

SAMPLE = 4096  # rows that are sorted, which give a rank to about 1%
KNOTS = 256  # for each feature: finer than that error, and small enough to save


@pytree
class Rank(Features):
    """Replace each feature by its rank, which makes units, skew and outliers irrelevant.

    A missing value stands at the mean rank.
    """

    def fit(self, rows: Rows, space: LabelSpace) -> "Ranks":
        return fit_ranks(rows.x, rows.weights)


@pytree
class Ranks:
    """A rising, piecewise linear map of each feature to about zero mean and unit variance.

    Past the training range it is flat.
    """

    knots: Array
    values: Array

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        missing = jnp.isnan(x)
        interpolate = jax.vmap(jnp.interp, in_axes=(1, 0, 0), out_axes=1)
        ranked = interpolate(jnp.where(missing, 0, x), self.knots, self.values)
        return jnp.where(missing, 0, ranked)


def fit_ranks(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Ranks:
    """Estimate the ranks from a sample of the rows. Tied values share their middle rank."""
    rows, valid = spread_rows(weights, SAMPLE)
    # The extremes come from all the rows, so that a flag too rare for the sample still counts.
    lows, highs = column_range(x, (weights[:, None] > 0) & ~jnp.isnan(x))

    def one_column(sample: Array, low: Array, high: Array) -> Ranks:
        known = valid & ~jnp.isnan(sample)
        ordered, count = jnp.sort(jnp.where(known, sample, jnp.inf)), jnp.sum(known)
        inner = jnp.minimum(ordered[jnp.arange(1, KNOTS - 1) * (count - 1) // (KNOTS - 1)], high)
        knots = jnp.where(low <= high, jnp.hstack([low, inner, high]), 0)
        below, through = (count_below(ordered, knots, side) for side in ("left", "right"))
        middle = (below + through - count).astype(x.dtype)
        middle /= jnp.maximum(2 * count, 1).astype(x.dtype)
        return Ranks(knots, math.sqrt(12) * middle)  # a uniform rank has a variance of 1 / 12

    return jax.vmap(one_column)(x[rows].T, lows, highs)
