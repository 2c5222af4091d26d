"""Three ways to solve the exact kernel's system, M = sqrt(w) K sqrt(w) + ridge I."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.linalg import (
    add_diagonal,
    cholesky,
    cholesky_solve,
    matmul,
    solve_lower,
    solve_upper,
)
from slem_jax._core.pytree import Scalar, pytree
from slem_jax._core.rows import map_rows, pad_rows
from slem_jax._core.shapes import Array, Float
from slem_jax.kernels.base import Kernel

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


def _place(i: Array, j: Array) -> Array:
    return j * (j + 1) // 2 + i


def _in_blocks(rows: Array, count: int, size: int) -> Array:
    return pad_rows(rows, count * size).reshape(count, size, *rows.shape[1:])
