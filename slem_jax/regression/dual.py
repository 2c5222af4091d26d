"""Exact kernel ridge regression."""

import dataclasses

import jax
import jax.numpy as jnp

from slem_jax._core.checks import check_choice
from slem_jax._core.linalg import column_means, matmul, safe_sqrt, weighted_mean
from slem_jax._core.pytree import Scalar, pytree, static
from slem_jax._core.rows import BLOCK_ELEMENTS, spread_rows
from slem_jax._core.shapes import Array, Bool, Float
from slem_jax._core.weights import lift_zeros
from slem_jax.kernels.base import Kernel, check_kernel
from slem_jax.kernels.standard import Mixture
from slem_jax.regression.base import Basis, Factor, Regressor, Solution, root_mean_square
from slem_jax.regression.systems import TILE, Cholesky, Iterative, Tiled

CHECKED_ROWS = 128  # enough to gauge a residual's size, and cheap beside the solve


@pytree
class KernelRidge(Regressor):
    """Kernel ridge regression on all the training rows.

    Attributes:
        kernel: Any `Kernel`.
        solver: "cholesky" takes time as n^3 and memory as n^2. "iterative" holds no n x n matrix,
            and takes time as n^2 for each step of conjugate gradients.

    >>> method = sj.SLEM(regressor=sj.KernelRidge(0.5 * sj.Laplace() + sj.Linear()))
    """

    kernel: Kernel = dataclasses.field(default_factory=Mixture)
    solver: str = static(default="cholesky")

    @property
    def _system(self) -> type[Cholesky | Tiled | Iterative]:
        return Cholesky if self.solver == "cholesky" else Iterative

    def factor(self, key: Array, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> Factor:
        origin = column_means(x, weights)
        centres = x - origin[None]
        kernel = self.kernel.adapt(centres, weights)
        root = safe_sqrt(lift_zeros(weights))
        system = self._system.build(kernel, centres, root, ridge)
        return DualFactor(Basis(origin, kernel, centres), weights, root, jnp.asarray(ridge), system)

    def workspace(self, rows: int, features: int) -> int:
        return 2 * rows * features + (2 * rows**2 if self.solver == "cholesky" else BLOCK_ELEMENTS)

    def check(self) -> Array | bool:
        check_choice("solver", self.solver, ("cholesky", "iterative"))
        return check_kernel(self.kernel)


@pytree
class TiledRidge(KernelRidge):
    """`KernelRidge` in a quarter of the memory, but with no reverse-mode gradient."""

    @property
    def _system(self) -> type[Tiled]:
        return Tiled

    def workspace(self, rows: int, features: int) -> int:
        return 2 * rows * features + rows * (rows + 8 * TILE) // 2


@pytree
class DualFactor(Factor):
    """The rows as the system M = sqrt(w) K sqrt(w) + ridge I.

    The paper's bordered system is not symmetric. Eliminating the intercept, by the condition that
    the coefficients sum to zero, leaves this one.
    """

    basis: Basis
    weights: Array
    root: Array
    ridge: Array
    system: Cholesky | Tiled | Iterative

    def solve(self, targets: Float[Array, "n outputs"]) -> Solution:
        root = self.root[:, None]
        mean = weighted_mean(targets, self.weights)
        both = self.system.solve(jnp.hstack([root, root * (targets - mean[None])]))
        sums = matmul(root.T, both)
        offset = sums[:, 1:] / sums[0, 0]
        intercept, dual = mean + offset[0], both[:, 1:] - both[:, :1] * offset
        coefficients = root * dual
        fitted = targets - self.ridge * dual / jnp.where(root > 0, root, 1)
        penalty = jnp.sum(coefficients * (fitted - intercept[None]))
        return Solution(coefficients, intercept, fitted, penalty)

    def recount(self, kept: Bool[Array, "n"]) -> Factor:
        kernel, centres, root = self.basis.kernel, self.basis.centres, self.root * kept
        assert kernel is not None and centres is not None
        system = self.system.build(kernel, centres, root, self.ridge)
        return DualFactor(self.basis, self.weights * kept, root, self.ridge, system)

    def error(self, targets: Float[Array, "n outputs"], solution: Solution) -> Float[Array, ""]:
        # The fitted values came from an identity, so evaluating h gives the system's residual.
        kernel, centres = self.basis.kernel, self.basis.centres
        assert kernel is not None and centres is not None
        rows, valid = spread_rows(self.weights, CHECKED_ROWS)
        direct = matmul(kernel(centres[rows], centres), solution.coefficients)
        residual = direct + solution.intercept[None] - solution.fitted[rows]
        return root_mean_square(residual, valid.astype(residual.dtype))

    def leave_one_out(
        self, targets: Array, solution: Solution, rows: Array, originals: Array
    ) -> Array:
        # Copies act as one row that has all their weight, and the sum of their coefficients.
        weights, coefficients = (
            jax.ops.segment_sum(part, originals, len(originals))[rows]
            for part in (self.weights, solution.coefficients)
        )
        root = self.root
        merged = (originals[:, None] == rows[None]) * root[:, None]
        merged /= jnp.sqrt(jnp.where(weights > 0, weights, 1))[None]
        ones = self.system.solve(root[:, None])[:, 0]
        diagonal = self.system.norms(merged) - matmul(ones, merged) ** 2 / matmul(ones, root)
        return targets[rows] - coefficients / (weights * diagonal)[:, None]
