"""A head's components, as a mixture of products that is fitted to the training labels alone."""

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax._core.linalg import matmul
from slem_jax._core.rows import spread_rows
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.grouping import Grouping, one_hot_groups
from slem_jax.labels.products import options
from slem_jax.labels.segments import segment_argmax, segment_totals

ROWS = 16_384  # enough for a few dozen components, at a bounded cost
STEPS = 40  # of EM; the network corrects whatever they leave
PRIOR_ROWS = 4.0  # of the overall shares in each table, so that no component rules a class out


def fit_tables(
    key: Array, layout: Grouping, y: Int[Array, "n q"], weights: Float[Array, "n"], count: int
) -> tuple[Float[Array, "count s"], Float[Array, "count"]]:
    """Each component's tables, and its share of the rows, by expectation maximisation."""
    picked, valid = spread_rows(weights, ROWS)
    weights, sizes = weights[picked] * valid, layout.sizes
    picks = _free_choices(layout, y[picked], weights.dtype)
    counts = matmul(weights, picks)[None] + 0.5
    overall = counts / segment_totals(counts, sizes)

    def maximise(memberships: Array) -> tuple[Array, Array]:
        memberships *= weights[:, None]
        counts = matmul(memberships.T, picks) + PRIOR_ROWS * overall
        shares = jnp.sum(memberships, axis=0) + 1
        return counts / segment_totals(counts, sizes), shares / jnp.sum(shares)

    def step(_: int, mixture: tuple[Array, Array]) -> tuple[Array, Array]:
        tables, shares = mixture
        return maximise(jax.nn.softmax(matmul(picks, jnp.log(tables).T) + jnp.log(shares)[None]))

    nearest = _spread_seeds(key, picks, weights, count)
    return lax.fori_loop(
        0, STEPS, step, maximise(jax.nn.one_hot(nearest, count, dtype=weights.dtype))
    )


def _free_choices(layout: Grouping, y: Array, dtype: jnp.dtype) -> Float[Array, "n s"]:
    """One-hot joint classes, but none where a label is missing or a parent leaves no choice."""
    picks = one_hot_groups(layout, y, dtype)
    choices = options(layout, segment_argmax(picks, layout.sizes)).astype(dtype)
    return picks * choices * (segment_totals(choices, layout.sizes) > 1)


def _spread_seeds(key: Array, picks: Array, weights: Array, count: int) -> Int[Array, "n"]:
    """Each row's nearest of `count` seed rows, drawn far from each other as in k-means++."""

    def add(distances: Array, key: Array) -> tuple[Array, Array]:
        seed = jax.random.categorical(
            key, jnp.log(weights * (distances + 1e-6)).astype(jnp.float32)
        )
        own = jnp.sum(jnp.abs(picks - picks[seed][None]), axis=1)
        return jnp.minimum(distances, own), own

    start = jnp.full_like(weights, picks.shape[1])
    return jnp.argmin(lax.scan(add, start, jax.random.split(key, count))[1], axis=0)
