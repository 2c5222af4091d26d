"""Local orthogonal matching pursuit: Algorithm 2 of Jia and Zhang (2021)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.linalg import matmul
from slem_jax._core.rows import map_rows
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.slem.codebook import Codebook

_ROUNDING = 64  # units in the last place, under which a column's remaining length is 0
_PANEL = 8  # with many groups, a step reads only those panels of directions that hold any yet


def lomp(codebook: Codebook, codes: Float[Array, "n code"]) -> Int[Array, "n k"]:
    """Pick one joint class a group for each code.

    The residual itself is never formed. Each step orthogonalises the chosen column against the
    earlier ones and updates the residual's correlation with every column, at a cost of k s.
    """
    sizes = codebook.grouping.sizes
    matrix, n_groups = codebook.matrix, len(sizes)
    gram = matmul(matrix.T, matrix)
    group_of = jnp.asarray(np.repeat(np.arange(n_groups, dtype=np.int32), sizes))
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    dependent = _ROUNDING * jnp.finfo(matrix.dtype).eps
    few = n_groups <= 2 * _PANEL
    depth = n_groups if few else -(-n_groups // _PANEL) * _PANEL

    def orthogonal(rest: Array, overlap: Array, directions: Array, filled: Array) -> Array:
        if few:
            return rest - jnp.sum(overlap[:, None] * directions, axis=0)

        def subtract(panel: Array, rest: Array) -> Array:
            for i in range(_PANEL):
                rest -= overlap[panel * _PANEL + i] * directions[panel * _PANEL + i]
            return rest

        return lax.fori_loop(0, -(-filled // _PANEL), subtract, rest)

    def step(state: Any, index: Array) -> tuple[Any, Array]:
        correlation, directions, is_open = state
        column = jnp.argmax(jnp.where(is_open, jnp.abs(correlation), -1))
        overlap = directions[:, column]
        direction = orthogonal(gram[column], overlap, directions, index)
        length = gram[column, column] - jnp.sum(overlap**2)
        # A column in the span of the earlier ones leaves the residual as it is.
        scale = jnp.where(length > dependent, lax.rsqrt(jnp.maximum(length, dependent)), 0)
        direction = direction * scale
        correlation = correlation - correlation[column] * scale * direction
        is_open = is_open & (group_of != group_of[column])
        return (correlation, directions.at[index].set(direction), is_open), column

    def pursue(correlation: Array) -> Array:
        # Inside shard_map a loop's carry must derive from the mapped input.
        is_open = jnp.ones_like(correlation, bool) & codebook.seen
        start = (correlation, jnp.zeros((depth, len(gram)), gram.dtype), is_open)
        _, columns = lax.scan(step, start, jnp.arange(n_groups), unroll=4 if few else 1)
        by_group = jnp.zeros(n_groups, jnp.int32).at[group_of[columns]]
        return by_group.set(columns.astype(jnp.int32)) - starts

    width = n_groups * len(gram)
    return map_rows(lambda block: jax.vmap(pursue)(matmul(block, matrix)), codes, width)
