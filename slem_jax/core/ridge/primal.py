"""These regressors fit a fixed number of basis functions, reading the rows block by block.

The functions are the features themselves, or a kernel at some centres (Nystrom's approximation).
The module also chooses between that approximation and the exact kernel.
"""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from slem_jax.core import Array, Bool, Float
from slem_jax.core.checks import check_count
from slem_jax.core.devices import device_memory
from slem_jax.core.linalg import (
    PANEL,
    add_diagonal,
    cholesky,
    cholesky_solve,
    column_means,
    join_strips,
    matmul,
    panels,
    safe_sqrt,
    solve_lower,
    weighted_mean,
)
from slem_jax.core.notices import notify
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.ridge.base import Basis, Factor, Predictor, Regressor, Solution, root_mean_square
from slem_jax.core.ridge.dual import KernelRidge
from slem_jax.core.ridge.kernels import Kernel, Mixture, check_kernel
from slem_jax.core.rows import BLOCK_ELEMENTS, lift_zeros, spread_rows, sum_rows

EXACT_ROWS = 20_000  # factoring this many takes half a minute on two cores
RANK = 2048  # more centres come nearer the exact kernel, in time that grows as their square


@pytree
class LinearRidge(Regressor):
    """This regressor is linear in the d features. For n rows, its time grows as n d^2.

    >>> method = sj.SLEM(regressor=sj.LinearRidge())
    """

    def factor(self, key: Array, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> Factor:
        origin = column_means(x, weights)
        return _factor(Frame(Basis(origin), jnp.zeros_like(origin), None), x, weights, ridge)

    def workspace(self, rows: int, features: int) -> int:
        return 2 * rows * features + 4 * features**2


@pytree
class NystromRidge(Regressor):
    """This regressor fits kernel ridge regression on centres drawn from the training rows.

    For n rows, its time grows as n rank^2. No n x rank matrix is ever held: each pass recomputes
    its blocks.

    Attributes:
        kernel: Any `Kernel`. The default is the SLEM paper's, `Mixture()`.
        rank: The number of centres.

    >>> method = sj.SLEM(regressor=sj.NystromRidge(sj.RBF(), rank=256))
    """

    kernel: Kernel = dataclasses.field(default_factory=Mixture)
    rank: int = static(default=1024)

    uses_key: ClassVar[bool] = True

    def factor(self, key: Array, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> Factor:
        origin = column_means(x, weights)
        centred = x - origin[None]
        kernel = self.kernel.adapt(centred, weights)
        rows, valid = spread_rows(weights, self.rank, key)
        frame = Frame.at_centres(Basis(origin, kernel, x[rows] - origin[None]), valid)
        return _factor(frame, x, weights, ridge)

    def workspace(self, rows: int, features: int) -> int:
        return 3 * rows * features + 8 * min(self.rank, rows) ** 2 + 4 * BLOCK_ELEMENTS

    def check(self) -> Array | bool:
        if isinstance(self.kernel, int):
            raise TypeError(f"give the rank by name: NystromRidge(rank={self.kernel})")
        check_count("rank", self.rank)
        return check_kernel(self.kernel)


@pytree
class Frame:
    """A frame turns rows into the features (basis(x) - shift) whiten, where the ridge is plain.

    Whitening each block before it is squared is what lets Nystrom work in float32.

    Attributes:
        basis: The functions that are combined.
        shift: (size,), a point near their mean.
        whiten: (size, size), the inverse Cholesky factor of the kernel among the centres. It is
            None for linear regression.
    """

    basis: Basis
    shift: Array
    whiten: Array | None

    @classmethod
    def at_centres(cls, basis: Basis, valid: Array) -> "Frame":
        """Build the frame for a kernel's basis, of whose centres only the `valid` ones count."""
        assert basis.kernel is not None and basis.centres is not None
        among = basis.kernel(basis.centres, basis.centres) * (valid[:, None] & valid[None])
        # Equal centres make the matrix singular; the jitter covers Cholesky's rounding.
        jitter = 4 * jnp.finfo(among.dtype).eps * jnp.maximum(jnp.trace(among), 1)
        upper, share = cholesky(add_diagonal(among, jitter)), valid.astype(among.dtype)
        return cls(basis, weighted_mean(among, share), solve_lower(upper, jnp.diag(share)).T)

    def moments(self, values: Float[Array, "n size"], root: Array) -> tuple[Array, list[Array]]:
        """Add up one block of rows, given `values` = basis(x) and `root` = sqrt(w).

        Returns:
            The weighted sum of the shifted values, and the lower triangle of the whitened features'
            scatter matrix, in strips for `join_strips`.
        """
        spans = panels(self.basis.size, 2 * PANEL)
        features = scaled = (values - self.shift[None]) * root[:, None]
        if self.whiten is not None:
            parts = [matmul(scaled[:, :b], self.whiten[:b, a:b]) for a, b in spans]
            features = jnp.concatenate(parts, axis=1)
        return matmul(root, scaled), [matmul(features[:, a:b].T, features[:, :b]) for a, b in spans]


@pytree
class PrimalFactor(Factor):
    """This factor holds the normal matrix of the features (basis(x) - mean) whiten.

    `upper` is that matrix's Cholesky factor. The rows `x` are kept, since each solve reads them.
    """

    basis: Basis
    x: Array
    weights: Array
    mean: Array
    whiten: Array | None
    normal: Array
    upper: Array
    ridge: Scalar

    def solve(self, targets: Float[Array, "n outputs"]) -> Solution:
        centre = weighted_mean(targets, self.weights)

        def moment(block: tuple[Array, Array]) -> Array:
            """Return the product of one block's weighted targets with its centred basis values."""
            x, weighted = block
            return matmul(weighted.T, self.basis(x) - self.mean[None])

        weighted = self.weights[:, None] * (targets - centre[None])
        moments = sum_rows(moment, (self.x, weighted), self.basis.size)
        white = cholesky_solve(self.upper, self._whitened(moments).T)
        coefficients = white if self.whiten is None else matmul(self.whiten, white)
        intercept = centre - matmul(self.mean, coefficients)
        fitted = Predictor(self.basis, coefficients, intercept)(self.x)
        return Solution(coefficients, intercept, fitted, jnp.sum(white**2))

    def recount(self, kept: Bool[Array, "n"]) -> Factor:
        frame = Frame(self.basis, self.mean, self.whiten)
        return _factor(frame, self.x, self.weights * kept, self.ridge)

    def error(self, targets: Float[Array, "n outputs"], solution: Solution) -> Float[Array, ""]:
        # Normal equations have a small residual even when they are wrong. So solve a system whose
        # answer is known, in units of each feature's spread, and see how far off it comes back.
        scale = jnp.sqrt(jnp.diag(self.normal))[:, None]
        known = jnp.cos(jnp.arange(len(scale), dtype=scale.dtype))[:, None] / scale
        miss = cholesky_solve(self.upper, matmul(self.normal, known)) - known
        norm = jnp.linalg.norm
        # Given many more rows than features, new rows vary as the training rows do, and a miss
        # along a direction in which none varies (as with one-hot columns) does no harm.
        relative = jnp.where(
            jnp.sum(self.weights > 0) > 2 * len(scale),
            norm(matmul(self.upper, miss)) / norm(matmul(self.upper, known)),
            norm(scale * miss) / norm(scale * known),
        )
        return relative * root_mean_square(solution.fitted, self.weights)

    def leave_one_out(
        self, targets: Array, solution: Solution, rows: Array, originals: Array
    ) -> Array:
        features = self._whitened(self.basis(self.x[rows]) - self.mean[None])
        spread = jnp.sum(solve_lower(self.upper, features.T) ** 2, axis=0)
        weights = jax.ops.segment_sum(self.weights, originals, len(originals))[rows]
        leverage = weights * (spread + 1 / jnp.sum(self.weights))
        return targets[rows] - (targets - solution.fitted)[rows] / (1 - leverage)[:, None]

    def _whitened(self, values: Array) -> Array:
        """Turn centred basis values into the features in which the system is solved."""
        return values if self.whiten is None else matmul(values, self.whiten)


def _factor(frame: Frame, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> PrimalFactor:
    """Add up the normal matrix in one pass over the rows, and factor it."""
    basis, shift, whiten = frame.basis, frame.shift, frame.whiten
    rows = (x, safe_sqrt(lift_zeros(weights)))
    first, strips = sum_rows(lambda part: frame.moments(basis(part[0]), part[1]), rows, basis.size)
    total = jnp.sum(weights)
    offset = first / total if whiten is None else matmul(first / total, whiten)
    scatter = join_strips(strips) - total * jnp.outer(offset, offset)
    normal = add_diagonal(scatter, ridge)
    mean = shift + first / total
    return PrimalFactor(basis, x, weights, mean, whiten, normal, cholesky(normal), ridge)


def choose_rank(shape: tuple[int, int], who: str) -> int:
    """Return 0 for the exact kernel, or a Nystrom rank if that would be too slow or too large.

    `shape` is that of x. A notice names `who` made the choice.
    """
    fits = 8 * KernelRidge().workspace(*shape) <= device_memory() / 2  # as float64
    if shape[0] <= RANK or (shape[0] <= EXACT_ROWS and fits):
        return 0
    notify(
        f"{who}: the exact kernel on {shape[0]:,} rows would be too {'slow' if fits else 'large'}, "
        f"so using NystromRidge(rank={RANK})"
    )
    return RANK


def kernel_regressor(kernel: Kernel, rank: int) -> Regressor:
    """Return the Nystrom regressor with `rank` centres, or the exact one for rank 0."""
    return NystromRidge(kernel, rank) if rank else KernelRidge(kernel)
