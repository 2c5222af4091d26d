"""Exact kernel ridge regression."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.linalg import (
    add_diagonal,
    cholesky,
    cholesky_solve,
    column_means,
    matmul,
    solve_lower,
    weighted_mean,
)
from slem_jax._core.pytree import Scalar, pytree
from slem_jax._core.rows import spread_rows
from slem_jax.regression.base import Basis, Factor, Regressor, Solution, root_mean_square
from slem_jax.regression.kernels import Kernel, Mixture

CHECKED_ROWS = 128


@pytree
class KernelRidge(Regressor):
    """Kernel ridge regression, solved exactly. Time grows as n^3 and memory as n^2."""

    kernel: Kernel = dataclasses.field(default_factory=Mixture)

    def factor(self, key: Array, x: Array, weights: Array, ridge: Scalar) -> Factor:
        origin = column_means(x, weights)
        centres = x - origin[None]
        kernel = self.kernel.adapt(centres, weights)
        root = jnp.sqrt(weights)
        # Scaled by the outer product, the matrix stays symmetric to the last bit.
        upper = cholesky(
            add_diagonal(kernel(centres, centres) * (root[:, None] * root[None]), ridge)
        )
        return DualFactor(Basis(origin, kernel, centres), weights, jnp.asarray(ridge), upper)

    def workspace(self, rows: int, features: int) -> int:
        return 2 * rows * (rows + features)

    def check(self) -> Array | bool:
        return check_kernel(self.kernel)


def check_kernel(kernel: Kernel) -> Array | bool:
    """Check a regressor's `kernel` argument."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be Linear(), RBF(), Laplace() or Mixture(), not {kernel!r}")
    return kernel.check()


@pytree
class DualFactor(Factor):
    """The Cholesky factor of M = sqrt(w) K sqrt(w) + ridge I.

    The paper's bordered system is not symmetric. Eliminating the intercept, by the condition that
    the coefficients sum to zero, leaves this one.
    """

    basis: Basis
    weights: Array
    ridge: Array
    upper: Array

    def solve(self, targets: Array) -> Solution:
        root = jnp.sqrt(self.weights)[:, None]
        mean = weighted_mean(targets, self.weights)
        both = cholesky_solve(self.upper, jnp.hstack([root, root * (targets - mean[None])]))
        sums = matmul(root.T, both)
        offset = sums[:, 1:] / sums[0, 0]
        intercept, dual = mean + offset[0], both[:, 1:] - both[:, :1] * offset
        coefficients = root * dual
        fitted = targets - self.ridge * dual / jnp.where(root > 0, root, 1)
        penalty = jnp.sum(coefficients * (fitted - intercept[None]))
        return Solution(coefficients, intercept, fitted, penalty)

    def error(self, targets: Array, solution: Solution) -> Array:
        # The fitted values came from an identity, so evaluating h gives the system's residual.
        kernel, centres = self.basis.kernel, self.basis.centres
        assert kernel is not None and centres is not None
        rows, valid = spread_rows(self.weights, CHECKED_ROWS)
        direct = matmul(kernel(centres[rows], centres), solution.coefficients)
        residual = direct + solution.intercept[None] - solution.fitted[rows]
        return root_mean_square(residual, valid.astype(residual.dtype))

    def leave_one_out(self, targets: Array, solution: Solution, rows: Array) -> Array:
        root = jnp.sqrt(self.weights)
        half = solve_lower(self.upper, jax.nn.one_hot(rows, len(root), dtype=root.dtype).T)
        ones = cholesky_solve(self.upper, root[:, None])[:, 0]
        diagonal = jnp.sum(half**2, axis=0) - ones[rows] ** 2 / matmul(ones, root)
        return (
            targets[rows] - solution.coefficients[rows] / (self.weights[rows] * diagonal)[:, None]
        )
