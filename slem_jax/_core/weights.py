"""Row weights: checking them, and taking their scale out since only their ratios count."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_array
from slem_jax._core.pytree import is_traced
from slem_jax._core.shapes import Array, Float

_MOST_DOUBLINGS = 120  # a power of two past this is no normal float32
_TRIFLE = 1e-12  # changes no float32 sum, and its square does not underflow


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


def with_mean_one(weights: Any) -> Any:
    """Scale weights so that the positive ones have a mean of 1. Equal ones become exactly 1."""
    xp: Any = jnp if is_traced(weights) else np  # NumPy compiles nothing
    weights = near_one(weights)
    weights = weights / xp.maximum(xp.max(weights), 1)
    count = xp.sum(weights > 0, dtype=weights.dtype)
    return weights * (count / xp.maximum(xp.sum(weights), 1))


@jax.custom_jvp
def lift_zeros(weights: Float[Array, "n"]) -> Float[Array, "n"]:
    """Return the weights as they are, but with each 0 a trifle while they are differentiated.

    The ridge solvers work with square roots of the weights, and skip the rows that have none.
    Neither has a usable slope at exactly 0. At a weight too small to change the result, the same
    code gives the true one.
    """
    return jnp.asarray(weights)


@lift_zeros.defjvp
def _lifted(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return primals[0] + _TRIFLE * (primals[0] == 0).astype(primals[0].dtype), tangents[0]
