"""Local orthogonal matching pursuit: Algorithm 2 of Jia and Zhang (2021)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from slem_jax._core.linalg import matmul
from slem_jax._core.rows import map_rows
from slem_jax.labels.codebook import Codebook


def lomp(codebook: Codebook, codes: Array) -> Array:
    """Pick one joint class a group for each code: (n, s') to (n, k).

    The residual itself is never formed. Each step orthogonalises the chosen column against the
    earlier ones and updates the residual's correlation with every column, at a cost of k s.
    """
    sizes = codebook.grouping.sizes
    matrix, n_groups = codebook.matrix, len(sizes)
    gram = matmul(matrix.T, matrix)
    group_of = jnp.asarray(np.repeat(np.arange(n_groups, dtype=np.int32), sizes))
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    dependent = 64 * jnp.finfo(matrix.dtype).eps

    def step(state: Any, index: Array) -> tuple[Any, Array]:
        correlation, directions, is_open = state
        column = jnp.argmax(jnp.where(is_open, jnp.abs(correlation), -1))
        overlap = directions[:, column]
        direction = gram[column] - jnp.sum(overlap[:, None] * directions, axis=0)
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
        directions = jnp.zeros((n_groups, len(gram)), gram.dtype)
        _, columns = lax.scan(
            step, (correlation, directions, is_open), jnp.arange(n_groups), unroll=4
        )
        return (
            jnp.zeros(n_groups, jnp.int32).at[group_of[columns]].set(columns.astype(jnp.int32))
            - starts
        )

    return map_rows(
        lambda block: jax.vmap(pursue)(matmul(block, matrix)), codes, n_groups * len(gram)
    )
