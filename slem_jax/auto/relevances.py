"""How far the outputs move when one feature takes another row's value, as shares of 1."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from slem_jax._core.hashing import seed_of, uniform
from slem_jax._core.linalg import matmul
from slem_jax._core.programs import program
from slem_jax._core.rows import Rows, count_below, map_rows
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.auto.model import Scorer
from slem_jax.kernels.relevance import Relevance, manhattan
from slem_jax.regression.base import Predictor

PROBES = 96  # rows at which the kernel is probed; more give steadier shares, and cost time
SWAPS = 4096  # about how many altered rows are scored, where that must be done in full
FEWEST_SWAPS, MOST_SWAPS = 8, 256  # for each feature, which trades noise against time


@program()
def swap_relevances(key: Array, scorers: Sequence[Scorer], rows: Rows) -> Float[Array, "d"]:
    """For any learners that give log probabilities."""
    d = rows.x.shape[1]
    count = min(max(SWAPS // d, FEWEST_SWAPS), MOST_SWAPS)
    x, other = rows.x[_draw(key, rows.weights, (2, count))]

    def swapped(cases: Array) -> Array:
        feature, probe = jnp.divmod(cases, len(x))
        block = jnp.where(feature[:, None] == jnp.arange(d)[None], other[probe], x[probe])
        return sum((jnp.exp(scorer(block)) for scorer in scorers), jnp.zeros((), x.dtype))

    # Feature d does not exist, so the last rows are scored as they are.
    outputs = map_rows(swapped, jnp.arange((d + 1) * len(x)), max(d, 512)).reshape(d + 1, -1)
    return _shares(jnp.sum((outputs[:-1] - outputs[-1:]) ** 2, axis=1))


@program()
def kernel_relevances(key: Array, predictor: Predictor, data: Rows) -> Array:
    """In closed form. The kernel's own weights would mislead: a small one may carry a trend."""
    kernel, centres = predictor.basis.kernel, predictor.basis.centres
    assert isinstance(kernel, Relevance) and centres is not None
    rows, first, second = (
        data.x[picked] - predictor.basis.origin[None]
        for picked in _draw(jax.random.fold_in(key, 2), data.weights, (3, PROBES))
    )
    distances = manhattan(kernel.local, rows, centres)

    def movement(feature: tuple[Array, ...]) -> Array:
        local, linear, own, a, b, at = feature
        rest = distances - local * jnp.abs(own[:, None] - at[None])
        # Both values are foreign to the row, so that leaving its own peak does not count.
        near_a, near_b = (jnp.exp(-rest - local * jnp.abs(v[:, None] - at[None])) for v in (a, b))
        change = near_a - near_b + linear**2 * jnp.outer(a - b, at)
        return jnp.sum(matmul(change, predictor.coefficients) ** 2)

    features = (kernel.local, kernel.linear, rows.T, first.T, second.T, centres.T)
    return _shares(jax.lax.map(movement, features))


def _draw(key: Array, weights: Float[Array, "n"], shape: tuple[int, ...]) -> Int[Array, "..."]:
    """Rows of positive weight, at random."""
    so_far = jnp.cumsum(weights > 0, dtype=jnp.int32)
    ranks = (uniform(seed_of(key), shape) * so_far[-1]).astype(jnp.int32)
    return count_below(so_far, jnp.minimum(ranks + 1, so_far[-1]))


def _shares(moves: Float[Array, "d"]) -> Float[Array, "d"]:
    return moves / jnp.maximum(jnp.sum(moves), jnp.finfo(moves.dtype).tiny)
