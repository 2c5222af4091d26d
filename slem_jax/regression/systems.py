"""Two ways to solve the exact kernel's system, M = sqrt(w) K sqrt(w) + ridge I."""

import jax
import jax.numpy as jnp

from slem_jax._core.linalg import add_diagonal, cholesky, cholesky_solve, matmul, solve_lower
from slem_jax._core.pytree import Scalar, pytree
from slem_jax._core.rows import map_rows
from slem_jax._core.shapes import Array, Float
from slem_jax.kernels.base import Kernel

MOST_STEPS = 1000  # each recomputes the kernel; `Factor.is_accurate` catches a solve cut short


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
