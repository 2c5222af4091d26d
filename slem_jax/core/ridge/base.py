"""Every ridge regressor factors the training rows once, and can then solve for any targets.

Each minimises sum_i w_i |h(x_i) - t_i|^2 + ridge |W|^2, where h has the weights W and an intercept
that is not penalised. Here the "targets" t_i are real vectors, such as SLEM's codes.
"""

import abc
from typing import ClassVar

import jax.numpy as jnp

from slem_jax.core import Array, Bool, Float
from slem_jax.core.linalg import matmul, weighted_mean
from slem_jax.core.pytree import Scalar, pytree
from slem_jax.core.ridge.kernels import Kernel
from slem_jax.core.rows import map_rows

TOLERANCE = 0.01
"""The largest estimated error of a solve, relative to its targets, that counts as success."""

_WIDEST = 8192  # keeps blocks at 256 rows; under that, reading centres costs more than the product


@pytree
class Basis:
    """A basis holds the functions of x that a regressor combines.

    Attributes:
        origin: (d,), the training mean, which is taken from every row first.
        kernel: The kernel, or None if the functions are the features themselves.
        centres: (size, d), the centred rows at which the kernel is taken, or None.
    """

    origin: Array
    kernel: Kernel | None = None
    centres: Array | None = None

    @property
    def size(self) -> int:
        """Return the number of functions."""
        return len(self.origin) if self.centres is None else len(self.centres)

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n size"]:
        """Evaluate every function at every row."""
        # Centring first keeps float32 distances accurate for features far from zero.
        x = x - self.origin[None]
        return x if self.kernel is None or self.centres is None else self.kernel(x, self.centres)


@pytree
class Predictor:
    """A predictor is a fitted function h(x) = basis(x) coefficients + intercept.

    Attributes:
        basis: The functions that are combined.
        coefficients: (basis.size, outputs).
        intercept: (outputs,).
    """

    basis: Basis
    coefficients: Array
    intercept: Array

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n outputs"]:
        """Evaluate h, a block of rows at a time."""
        width = min(self.basis.size, _WIDEST)
        outputs = map_rows(lambda block: matmul(self.basis(block), self.coefficients), x, width)
        return outputs + self.intercept[None]


@pytree
class Solution:
    """A solution holds the result of one solve.

    Attributes:
        coefficients: (basis.size, outputs), the weight of each basis function in h.
        intercept: (outputs,), the constant term of h.
        fitted: (n, outputs), h at the training rows.
        penalty: The scalar |W|^2.
    """

    coefficients: Array
    intercept: Array
    fitted: Array
    penalty: Array


class Solver(abc.ABC):
    """A solver holds training rows, with their `weights`, that are ready for any targets."""

    weights: Array

    @abc.abstractmethod
    def solve(self, targets: Float[Array, "n outputs"]) -> Solution:
        """Fit the targets. Rows of zero weight get arbitrary finite fitted values."""

    def for_many_solves(self) -> "Solver":
        """Return a solver that takes longer to set up, if that makes each solve quicker."""
        return self


class Factor(Solver):
    """A factor is a solver that can also check its solves, leave rows out and predict."""

    basis: Basis

    @abc.abstractmethod
    def error(self, targets: Float[Array, "n outputs"], solution: Solution) -> Float[Array, ""]:
        """Estimate the rounding error in the predictions, as a root mean square."""

    @abc.abstractmethod
    def leave_one_out(
        self, targets: Array, solution: Solution, rows: Array, originals: Array
    ) -> Array:
        """Predict each of `rows`, exactly, by the fit that leaves it and its copies out.

        `originals` holds the index of each training row's first copy, and `rows` are such indices.
        """

    @abc.abstractmethod
    def recount(self, kept: Bool[Array, "n"]) -> "Factor":
        """Factor the `kept` rows alone, on the same basis."""

    def predictor(self, solution: Solution) -> Predictor:
        """Return the function that a solution stands for."""
        return Predictor(self.basis, solution.coefficients, solution.intercept)

    def is_accurate(self, targets: Array, solution: Solution) -> Array:
        """Tell whether the solve can be trusted. The NaN of a failed factor fails here too."""
        return self.error(targets, solution) <= TOLERANCE * root_mean_square(targets, self.weights)


class Regressor(abc.ABC):
    """A regressor holds the settings of a ridge regression. `uses_key` says if it is random."""

    uses_key: ClassVar[bool] = False

    @abc.abstractmethod
    def factor(self, key: Array, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> Factor:
        """Do all the work that does not depend on the targets."""

    @abc.abstractmethod
    def workspace(self, rows: int, features: int) -> int:
        """Estimate how many numbers `factor` holds at once."""

    def check(self) -> Array | bool:
        """Raise on a readable setting that is wrong, and tell if the traced ones are right."""
        return True


def root_mean_square(values: Float[Array, "n outputs"], weights: Float[Array, "n"]) -> Array:
    """Return the root of the rows' weighted mean squared length."""
    return jnp.sqrt(weighted_mean(jnp.sum(values**2, axis=1), weights))


def check_regressor(regressor: Regressor) -> Array | bool:
    """Check a method's `regressor` argument."""
    if not isinstance(regressor, Regressor):
        raise TypeError(
            f"regressor must be KernelRidge(), LinearRidge() or NystromRidge(), not {regressor!r}"
        )
    return regressor.check()
