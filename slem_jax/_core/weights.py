"""Row weights: checking them, and taking their scale out where only their ratios matter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_array
from slem_jax._core.pytree import is_traced
from slem_jax._core.shapes import Array, Float

_MOST_DOUBLINGS = 120  # a power of two past this is no normal float32


def as_weights(weights: Any, count: int, dtype: Any, relative: bool = False) -> Any:
    """One weight a row; all ones by default. If `relative`, they may come back on another scale."""
    if weights is None:
        return np.ones(count, dtype)
    weights = as_array(weights, "weights")
    if weights.shape != (count,):
        raise ValueError(f"weights must have shape ({count},), one a row, not {weights.shape}")
    if is_traced(weights):
        return (near_one(weights) if relative else weights).astype(dtype)
    given = np.asarray(weights)
    if (bad := ~np.isfinite(given) | (given < 0)).any():
        row = int(bad.argmax())
        raise ValueError(f"weights must be finite and not negative; row {row} has {given[row]}")
    if not given.any():
        raise ValueError("every weight is zero, so there is nothing to learn from")
    given = near_one(given) if relative else given
    limits, largest = np.finfo(dtype), float(given.max())
    if not float(limits.tiny) <= largest <= float(limits.max) / count:
        raise ValueError(
            f"{limits.dtype} cannot carry weights of {largest:.2g}; divide by their mean"
        )
    return given.astype(dtype)


def near_one(weights: Any) -> Any:
    """Scale by a power of two, which rounds nothing, so that sums neither overflow nor vanish."""
    if is_traced(weights):
        weights = weights.astype(jnp.result_type(weights, np.float32))
        doublings = jnp.frexp(jax.lax.stop_gradient(jnp.max(weights, initial=0)))[1] - 1
        doublings = jnp.clip(doublings, -_MOST_DOUBLINGS, _MOST_DOUBLINGS)
        return weights * jnp.ldexp(jnp.ones((), weights.dtype), -doublings)
    weights = np.asarray(weights, np.result_type(weights.dtype, np.float32))
    return np.ldexp(weights, 1 - np.frexp(weights.max(initial=0))[1])


def effective_share(weights: Float[Array, "n q"]) -> Float[Array, "1 q"]:
    """In each column, Kish's effective number of rows, (sum w)^2 / sum w^2, over the actual one."""
    rows = jnp.sum(weights > 0, axis=0, keepdims=True, dtype=weights.dtype)
    total, squares = (jnp.sum(part, axis=0, keepdims=True) for part in (weights, weights**2))
    return total**2 / jnp.where(rows > 0, rows * squares, 1)


def with_mean_one(weights: Float[Array, "n"]) -> Float[Array, "n"]:
    """Scale weights so that the positive ones have a mean of 1."""
    weights = near_one(weights)
    total = jnp.maximum(jnp.sum(weights), jnp.finfo(weights.dtype).tiny)
    return weights * (jnp.sum(weights > 0, dtype=weights.dtype) / total)
