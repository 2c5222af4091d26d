"""Replacing each feature by its rank among the training rows."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.linalg import column_range
from slem_jax._core.pytree import pytree
from slem_jax._core.rows import spread_rows

SAMPLE = 4096
KNOTS = 256


@pytree
class Ranks:
    """A rising, piecewise linear map of each feature to about zero mean and unit variance.

    It makes units, skew and outliers irrelevant. Past the training range it is flat.
    """

    knots: Array
    values: Array

    def __call__(self, x: Array) -> Array:
        return jax.vmap(jnp.interp, in_axes=(1, 0, 0), out_axes=1)(x, self.knots, self.values)


def fit_ranks(x: Array, weights: Array) -> Ranks:
    """Estimate the ranks from a sample of the rows. Tied values share their middle rank."""
    rows, valid = spread_rows(weights, SAMPLE)
    count = jnp.sum(valid)
    ordered = jnp.sort(jnp.where(valid[None], x[rows].T, jnp.inf), axis=1)
    # The extremes come from all the rows, so that a flag too rare for the sample still counts.
    low, high = column_range(x, weights[:, None] > 0)
    inner = ordered[:, jnp.arange(1, KNOTS - 1) * (count - 1) // (KNOTS - 1)]
    knots = jnp.hstack([low[:, None], inner, high[:, None]])

    def middle_rank(column: Array, points: Array) -> Array:
        below, through = (jnp.searchsorted(column, points, side) for side in ("left", "right"))
        return (below + through - count).astype(x.dtype) / (2 * count).astype(x.dtype)

    return Ranks(knots, math.sqrt(12) * jax.vmap(middle_rank)(ordered, knots))
