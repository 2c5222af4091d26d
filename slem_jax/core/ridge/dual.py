"""Exact kernel ridge regression.

Three ways to solve the exact kernel's system, M = sqrt(w) K sqrt(w) + ridge I.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core.checks import check_choice
from slem_jax.core.linalg import (
    add_diagonal,
    cholesky,
    cholesky_solve,
    column_means,
    matmul,
    safe_sqrt,
    solve_lower,
    solve_upper,
    weighted_mean,
)
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.ridge.base import Basis, Factor, Regressor, Solution, root_mean_square
from slem_jax.core.ridge.kernels import Kernel, Mixture, check_kernel
from slem_jax.core.rows import BLOCK_ELEMENTS, lift_zeros, map_rows, pad_rows, spread_rows
from slem_jax.core.shapes import Array, Bool, Float

CHECKED_ROWS = 128  # enough to gauge a residual's size, and cheap beside the solve
MOST_STEPS = 1000  # each recomputes the kernel; `Factor.is_accurate` catches a solve cut short
TILE = 1024  # rows; a product of two such tiles takes far longer than fetching them


@pytree
class Cholesky:
    """M, factored."""

    upper: Array

    @classmethod
    def build(cls, kernel: Kernel, centres: Array, root: Array, ridge: Scalar) -> "Cholesky":
        """`root` is sqrt(w)."""
        # Scaled by the outer product, the matrix stays symmetric to the last bit.
        scaled = kernel(centres, centres) * (root[:, None] * root[None])
        return cls(cholesky(add_diagonal(scaled, ridge)))

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """M^-1 rhs."""
        return cholesky_solve(self.upper, rhs)

    def norms(self, columns: Float[Array, "n m"]) -> Float[Array, "m"]:
        """c' M^-1 c for each column c."""
        return jnp.sum(solve_lower(self.upper, columns) ** 2, axis=0)


@pytree
class Tiled:
    """M = U'U, with only the square tiles of U that lie on or above its diagonal.

    It holds n^2 / 2 numbers, where `Cholesky` holds 2 n^2 and more while it builds the kernel.

    Attributes:
        tiles: Tile (i, j) of U has the place j (j + 1) / 2 + i.
    """

    tiles: Array

    @classmethod
    def build(cls, kernel: Kernel, centres: Array, root: Array, ridge: Scalar) -> "Tiled":
        """As for `Cholesky`. The rows that fill the last tile have no weight."""
        count = -(-len(centres) // TILE)
        size = -(-len(centres) // count)
        centres, root = (_in_blocks(part, count, size) for part in (centres, root))

        def add_tile(tiles: Array, at: Array) -> tuple[Array, None]:
            j, i = at

            def eliminate(k: Array, tile: Array) -> Array:
                return tile - matmul(tiles[_place(k, i)].T, tiles[_place(k, j)])

            tile = kernel(centres[i], centres[j]) * (root[i][:, None] * root[j][None])
            tile = lax.fori_loop(0, i, eliminate, add_diagonal(tile, ridge * (i == j)))
            tile = lax.cond(
                i == j,
                lambda own, _: cholesky(own),
                lambda own, pivot: solve_lower(pivot, own),
                tile,
                tiles[_place(i, i)],
            )
            return tiles.at[_place(i, j)].set(tile), None

        blank = jnp.zeros((count * (count + 1) // 2, size, size), centres.dtype)
        return cls(lax.scan(add_tile, blank, jnp.column_stack(np.tril_indices(count)))[0])

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """M^-1 rhs."""
        blocks = self._solve_lower(rhs)

        def substitute(done: Array, blocks: Array) -> Array:
            i = len(blocks) - 1 - done

            def eliminate(j: Array, block: Array) -> Array:
                return block - matmul(self.tiles[_place(i, j)], blocks[j])

            block = lax.fori_loop(i + 1, len(blocks), eliminate, blocks[i])
            return blocks.at[i].set(solve_upper(self.tiles[_place(i, i)], block))

        return jnp.concatenate(lax.fori_loop(0, len(blocks), substitute, blocks))[: len(rhs)]

    def norms(self, columns: Float[Array, "n m"]) -> Float[Array, "m"]:
        """c' M^-1 c for each column c."""
        return jnp.sum(self._solve_lower(columns) ** 2, axis=(0, 1))

    def _solve_lower(self, rhs: Float[Array, "n m"]) -> Float[Array, "count size m"]:
        def substitute(j: Array, blocks: Array) -> Array:
            def eliminate(i: Array, block: Array) -> Array:
                return block - matmul(self.tiles[_place(i, j)].T, blocks[i])

            block = lax.fori_loop(0, j, eliminate, blocks[j])
            return blocks.at[j].set(solve_lower(self.tiles[_place(j, j)], block))

        count = math.isqrt(2 * len(self.tiles))
        return lax.fori_loop(0, count, substitute, _in_blocks(rhs, count, self.tiles.shape[1]))


@pytree
class Iterative:
    """M, never held: each step of conjugate gradients computes it again, block by block."""

    kernel: Kernel
    centres: Array
    root: Array
    ridge: Scalar

    @classmethod
    def build(cls, kernel: Kernel, centres: Array, root: Array, ridge: Scalar) -> "Iterative":
        """As for `Cholesky`."""
        return cls(kernel, centres, root, ridge)

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """M^-1 rhs."""
        root, centres = self.root[:, None], self.centres

        def times(v: Array) -> Array:
            product = map_rows(lambda x: matmul(self.kernel(x, centres), root * v), centres, len(v))
            return root * product + self.ridge * v

        tolerance = float(jnp.finfo(rhs.dtype).eps) ** 0.75  # rounding keeps it from reaching eps
        return jax.scipy.sparse.linalg.cg(times, rhs, tol=tolerance, maxiter=MOST_STEPS)[0]

    def norms(self, columns: Float[Array, "n m"]) -> Float[Array, "m"]:
        """c' M^-1 c for each column c."""
        return jnp.sum(columns * self.solve(columns), axis=0)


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


def _place(i: Array, j: Array) -> Array:
    return j * (j + 1) // 2 + i


def _in_blocks(rows: Array, count: int, size: int) -> Array:
    return pad_rows(rows, count * size).reshape(count, size, *rows.shape[1:])
