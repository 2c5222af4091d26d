"""Sparse recovery by accelerated proximal gradient: Algorithm 1 of Jia and Zhang (2021)."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.linalg import eigh, matmul
from slem_jax._core.pytree import Scalar
from slem_jax._core.shapes import Array, Float

MAX_STEPS, TOLERANCE = 1000, 1e-4  # as in the authors' code


class _State(NamedTuple):
    current: Array
    ahead: Array
    momentum: Array
    moved: Array
    steps: Array


def lipschitz(matrix: Float[Array, "code s"]) -> Float[Array, ""]:
    """2 |A|_2^2. The paper's Frobenius bound is valid too, but takes many times the steps."""
    small = lax.stop_gradient(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T)
    return 2 * eigh(matmul(small, small.T))[0][-1]


def recovery_cost(
    matrix: Float[Array, "code s"],
    residual: Float[Array, "n code"],
    shift: Float[Array, "n s"],
    gamma2: Scalar,
) -> Float[Array, " n"]:
    """Each row's |h - A v^|^2 + gamma2 |v^ - v|_1, from residual = h - A v and shift = v^ - v."""
    misfit = residual - matmul(shift, matrix.T)
    return jnp.sum(misfit**2, axis=1) + gamma2 * jnp.sum(jnp.abs(shift), axis=1)


def soft_threshold(values: Array, threshold: Scalar) -> Array:
    """The proximal map of the l1 norm."""
    return values - jnp.clip(values, -threshold, threshold)


def apg(
    matrix: Float[Array, "code s"],
    residual: Float[Array, "n code"],
    gamma2: Scalar,
    start: Float[Array, "n s"],
    bound: Array,
    max_steps: int = MAX_STEPS,
    tolerance: float = TOLERANCE,
) -> tuple[Array, Array]:
    """Minimise `recovery_cost` for all rows at once. Returns the shifts and the steps taken.

    In terms of the shift v^ - v, the paper's threshold centred on v is the usual one at 0.
    `bound` is `lipschitz(matrix)`. The loop stops once no entry moves by `tolerance`.
    Its derivative is that of the minimum, not of the loop.
    """
    gamma2 = jnp.asarray(gamma2, start.dtype)
    return _apg(max_steps, tolerance, matrix, residual, gamma2, start, bound)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _apg(
    max_steps: int,
    tolerance: float,
    matrix: Array,
    residual: Array,
    gamma2: Array,
    start: Array,
    bound: Array,
) -> tuple[Array, Array]:
    rate = 2 / bound
    pull = rate * matmul(residual, matrix)
    keep = jnp.eye(matrix.shape[1], dtype=matrix.dtype) - rate * matmul(matrix.T, matrix)

    def step(state: _State) -> _State:
        new = soft_threshold(matmul(state.ahead, keep) + pull, gamma2 / bound)
        change = new - state.current
        # A row whose momentum carries it uphill starts afresh (O'Donoghue and Candes, 2015).
        uphill = jnp.sum((state.ahead - new) * change, axis=1, keepdims=True) > 0
        previous = jnp.where(uphill, 1, state.momentum)
        momentum = (1 + jnp.sqrt(1 + 4 * previous**2)) / 2
        ahead = new + (previous - 1) / momentum * change
        return _State(new, ahead, momentum, jnp.max(jnp.abs(change)), state.steps + 1)

    infinity = jnp.array(jnp.inf, start.dtype)
    final = lax.while_loop(
        lambda state: (state.moved >= tolerance) & (state.steps < max_steps),
        step,
        _State(start, start, jnp.ones_like(start[:, :1]), infinity, jnp.int32(0)),
    )
    return final.current, final.steps


@_apg.defjvp
def _tangent(max_steps: int, tolerance: float, primals: tuple, tangents: tuple) -> tuple:
    """Where the shift is not zero its slope is, and stays so: one linear system for each row."""
    shift, steps = _apg(max_steps, tolerance, *primals)
    matrix, support = primals[0], shift != 0

    def slope(matrix: Array, residual: Array, gamma2: Array) -> Array:
        pull = matmul(residual - matmul(shift, matrix.T), matrix) - gamma2 / 2 * jnp.sign(shift)
        return support * pull

    def curvature(change: Array) -> Array:
        return jnp.where(support, matmul(matmul(support * change, matrix.T), matrix), change)

    def solve(times: Callable[[Array], Array], push: Array) -> Array:
        precision = float(jnp.finfo(push.dtype).eps) ** 0.75
        return jax.scipy.sparse.linalg.cg(times, push, tol=precision, maxiter=MAX_STEPS)[0]

    push = jax.jvp(slope, primals[:3], tangents[:3])[1]
    change = lax.custom_linear_solve(curvature, push, solve, symmetric=True)
    return (shift, steps), (change, np.zeros((), jax.dtypes.float0))
