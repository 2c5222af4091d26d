"""This module solves kernel ridge regression exactly, with a coefficient for each training row.

With the kernel matrix K and the rows' weights w, the system is M = sqrt(w) K sqrt(w) + ridge I.
`Cholesky`, `Panels`, `Tiled` and `Iterative` solve it with different needs of time and memory, and
`DualFactor` turns any of them into a regression.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool, Float
from slem_jax.core.checks import check_choice
from slem_jax.core.devices import platform
from slem_jax.core.linalg import (
    add_diagonal,
    cholesky,
    cholesky_solve,
    column_means,
    matmul,
    panels,
    safe_sqrt,
    solve_lower,
    solve_upper,
    weighted_mean,
)
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.ridge.base import Basis, Factor, Regressor, Solution, Solver, root_mean_square
from slem_jax.core.ridge.kernels import Kernel, Mixture, check_kernel
from slem_jax.core.rows import BLOCK_ELEMENTS, lift_zeros, map_rows, pad_rows, spread_rows

CHECKED_ROWS = 128  # enough to gauge a residual's size, and cheap beside the solve
MOST_STEPS = 1000  # each recomputes the kernel; `Factor.is_accurate` catches a solve cut short
TILE = 1024  # rows; a product of two such tiles takes far longer than fetching them
PANEL_ROWS = 2048  # with fewer rows, `Panels` would take longer to compile than it saves


@pytree
class Cholesky:
    """This system holds M = U'U as the one matrix U, which LAPACK computes and solves with."""

    upper: Array

    @classmethod
    def build(cls, kernel: Kernel, centres: Array, root: Array, ridge: Scalar) -> "Cholesky":
        """Factor M for the centred rows `centres`, where `root` is sqrt(w)."""
        # Scaled by the outer product, the matrix stays symmetric to the last bit.
        scaled = kernel(centres, centres) * (root[:, None] * root[None])
        return cls(cholesky(add_diagonal(scaled, ridge)))

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """Return M^-1 rhs."""
        return cholesky_solve(self.upper, rhs)

    def norms(self, columns: Float[Array, "n m"]) -> Float[Array, "m"]:
        """Return c' M^-1 c for each column c."""
        return jnp.sum(solve_lower(self.upper, columns) ** 2, axis=0)


@pytree
class Panels:
    """This system holds U in panels of columns, so that a solve is only matrix products.

    On a CPU, LAPACK's triangular solve of a few dozen columns is slower than those products. Only
    the diagonal blocks are inverted, so the solve is about as accurate as substitution.

    Attributes:
        parts: For each panel, the part of U above its diagonal block, and that block's inverse.
    """

    parts: tuple[tuple[Array, Array], ...]

    @classmethod
    def cut(cls, upper: Float[Array, "n n"]) -> "Panels":
        """Cut the factor into panels, and invert their diagonal blocks."""
        parts = []
        for a, b in panels(len(upper)):
            inverse = solve_upper(upper[a:b, a:b], jnp.eye(b - a, dtype=upper.dtype))
            parts.append((upper[:a, a:b], inverse))
        return cls(tuple(parts))

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """Return M^-1 rhs. The work is done on rhs transposed, which makes the products quicker."""
        half, solved = rhs.T[:, :0], list[Array]()
        for above, inverse in self.parts:
            own = rhs[len(above) : len(above) + len(inverse)].T - matmul(half, above)
            half = jnp.hstack([half, matmul(own, inverse)])
        for above, inverse in reversed(self.parts):
            solved.insert(0, matmul(half[:, len(above) :], inverse.T))
            half = half[:, : len(above)] - matmul(solved[0], above.T)
        return jnp.hstack(solved).T


@pytree
class Tiled:
    """This system holds M = U'U as the square tiles of U that lie on or above its diagonal.

    It holds n^2 / 2 numbers, where `Cholesky` holds 2 n^2 and more while it builds the kernel.

    Attributes:
        tiles: Tile (i, j) of U has the place j (j + 1) / 2 + i.
    """

    tiles: Array

    @classmethod
    def build(cls, kernel: Kernel, centres: Array, root: Array, ridge: Scalar) -> "Tiled":
        """Factor M tile by tile. `root` is sqrt(w), and rows of no weight fill the last tile."""
        count = -(-len(centres) // TILE)
        size = -(-len(centres) // count)
        centres, root = (_in_blocks(part, count, size) for part in (centres, root))

        def add_tile(tiles: Array, at: Array) -> tuple[Array, None]:
            """Compute tile (i, j) of U from the kernel and from the tiles before it."""
            j, i = at

            def eliminate(k: Array, tile: Array) -> Array:
                """Take off the part of the tile that row k of U's tiles accounts for."""
                return tile - matmul(tiles[_place(k, i)].T, tiles[_place(k, j)])

            tile = kernel(centres[i], centres[j]) * (root[i][:, None] * root[j][None])
            tile = lax.fori_loop(0, i, eliminate, add_diagonal(tile, ridge * (i == j)))
            pivot = tiles[_place(i, i)]
            tile = lax.cond(i == j, cholesky, lambda own: solve_lower(pivot, own), tile)
            return tiles.at[_place(i, j)].set(tile), None

        blank = jnp.zeros((count * (count + 1) // 2, size, size), centres.dtype)
        return cls(lax.scan(add_tile, blank, jnp.column_stack(np.tril_indices(count)))[0])

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """Return M^-1 rhs."""
        return self._substitute(self._substitute(rhs, forward=True), forward=False)[: len(rhs)]

    def norms(self, columns: Float[Array, "n m"]) -> Float[Array, "m"]:
        """Return c' M^-1 c for each column c."""
        return jnp.sum(self._substitute(columns, forward=True) ** 2, axis=0)

    def _substitute(self, rhs: Float[Array, "n m"], forward: bool) -> Float[Array, "padded m"]:
        """Solve U' x = rhs if `forward`, and else U x = rhs. The result keeps the padding rows."""
        count, solve = math.isqrt(2 * len(self.tiles)), solve_lower if forward else solve_upper

        def solve_block(done: Array, blocks: Array) -> Array:
            """Solve for the next block of rows, given those that are done."""
            i = done if forward else count - 1 - done

            def eliminate(j: Array, block: Array) -> Array:
                """Take off the part that the solved block j accounts for."""
                tile = self.tiles[_place(j, i)].T if forward else self.tiles[_place(i, j)]
                return block - matmul(tile, blocks[j])

            start, stop = (0, i) if forward else (i + 1, count)
            block = lax.fori_loop(start, stop, eliminate, blocks[i])
            return blocks.at[i].set(solve(self.tiles[_place(i, i)], block))

        blocks = _in_blocks(rhs, count, self.tiles.shape[1])
        return lax.fori_loop(0, count, solve_block, blocks).reshape(-1, rhs.shape[1])


@pytree
class Iterative:
    """This system never holds M: each step of conjugate gradients computes it again."""

    kernel: Kernel
    centres: Array
    root: Array
    ridge: Scalar

    @classmethod
    def build(cls, kernel: Kernel, centres: Array, root: Array, ridge: Scalar) -> "Iterative":
        """Keep what M is computed from. `root` is sqrt(w)."""
        return cls(kernel, centres, root, ridge)

    def solve(self, rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
        """Return M^-1 rhs."""
        root, centres = self.root[:, None], self.centres

        def times(v: Array) -> Array:
            """Multiply by M, computing the kernel a block of rows at a time."""
            product = map_rows(lambda x: matmul(self.kernel(x, centres), root * v), centres, len(v))
            return root * product + self.ridge * v

        tolerance = float(jnp.finfo(rhs.dtype).eps) ** 0.75  # rounding keeps it from reaching eps
        return jax.scipy.sparse.linalg.cg(times, rhs, tol=tolerance, maxiter=MOST_STEPS)[0]

    def norms(self, columns: Float[Array, "n m"]) -> Float[Array, "m"]:
        """Return c' M^-1 c for each column c."""
        return jnp.sum(columns * self.solve(columns), axis=0)


# Only `LearnedKernel` asks for tiles. Users are not offered them, as they have no reverse mode.
_SYSTEMS: dict[str, Any] = {"cholesky": Cholesky, "tiled": Tiled, "iterative": Iterative}


@pytree
class KernelRidge(Regressor):
    """This regressor fits kernel ridge regression exactly, on all n training rows.

    Attributes:
        kernel: Any `Kernel`. The default is the SLEM paper's, `Mixture()`.
        solver: "cholesky" takes time as n^3 and memory as n^2. "iterative" holds no n x n matrix,
            and takes time as n^2 for each step of conjugate gradients.

    >>> method = sj.SLEM(regressor=sj.KernelRidge(0.5 * sj.Laplace() + sj.Linear()))
    """

    kernel: Kernel = dataclasses.field(default_factory=Mixture)
    solver: str = static(default="cholesky")

    def factor(self, key: Array, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> Factor:
        origin = column_means(x, weights)
        centres = x - origin[None]
        kernel = self.kernel.adapt(centres, weights)
        root = safe_sqrt(lift_zeros(weights))
        system = _SYSTEMS[self.solver].build(kernel, centres, root, ridge)
        return DualFactor(Basis(origin, kernel, centres), weights, root, jnp.asarray(ridge), system)

    def workspace(self, rows: int, features: int) -> int:
        held = {"cholesky": 2 * rows**2, "tiled": rows * (rows + 8 * TILE) // 2}
        return 2 * rows * features + held.get(self.solver, BLOCK_ELEMENTS)

    def check(self) -> Array | bool:
        check_choice("solver", self.solver, ("cholesky", "iterative"))
        return check_kernel(self.kernel)


@pytree
class DualFactor(Factor):
    """This factor holds the training rows as the system M = sqrt(w) K sqrt(w) + ridge I.

    The SLEM paper's bordered system is not symmetric. Eliminating the intercept, by the condition
    that the coefficients sum to zero, leaves this one. `root` is sqrt(w), and `system` solves with
    M.
    """

    basis: Basis
    weights: Array
    root: Array
    ridge: Array
    system: Any

    def for_many_solves(self) -> Solver:
        panels_pay = platform() == "cpu" and len(self.root) >= PANEL_ROWS
        if panels_pay and isinstance(self.system, Cholesky):
            return dataclasses.replace(self, system=Panels.cut(self.system.upper))
        return self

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
        weights = jax.ops.segment_sum(self.weights, originals, len(originals))[rows]
        coefficients = jax.ops.segment_sum(solution.coefficients, originals, len(originals))[rows]
        root = self.root
        merged = (originals[:, None] == rows[None]) * root[:, None]
        merged /= jnp.sqrt(jnp.where(weights > 0, weights, 1))[None]
        ones = self.system.solve(root[:, None])[:, 0]
        diagonal = self.system.norms(merged) - matmul(ones, merged) ** 2 / matmul(ones, root)
        return targets[rows] - coefficients / (weights * diagonal)[:, None]


def _place(i: Array, j: Array) -> Array:
    """Return the index at which `Tiled` keeps tile (i, j), for i <= j."""
    return j * (j + 1) // 2 + i


def _in_blocks(rows: Array, count: int, size: int) -> Array:
    """Pad the rows with zeros, and stack them as `count` blocks of `size` rows."""
    return pad_rows(rows, count * size).reshape(count, size, *rows.shape[1:])
