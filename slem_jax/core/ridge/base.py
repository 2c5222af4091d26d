"""What every ridge regressor offers: factor the rows once, then solve for any targets.

Each minimises sum_i w_i |h(x_i) - t_i|^2 + ridge |W|^2, with an intercept that is not penalised.
"""

import abc
from typing import ClassVar

import jax.numpy as jnp

from slem_jax.core.linalg import matmul, weighted_mean
from slem_jax.core.pytree import Scalar, pytree
from slem_jax.core.ridge.kernels import Kernel
from slem_jax.core.rows import map_rows
from slem_jax.core.shapes import Array, Bool, Float

TOLERANCE = 0.01
"""The largest estimated error of a solve, relative to its targets, that counts as success."""

_WIDEST = 8192  # keeps blocks at 256 rows; under that, reading centres costs more than the product


@pytree
class Basis:
    """The functions of x that a regressor combines: x itself, or a kernel at some centres."""

    origin: Array
    kernel: Kernel | None = None
    centres: Array | None = None

    @property
    def size(self) -> int:
        """The number of functions."""
        return len(self.origin) if self.centres is None else len(self.centres)

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n size"]:
        # Centring first keeps float32 distances accurate for features far from zero.
        x = x - self.origin[None]
        return x if self.kernel is None or self.centres is None else self.kernel(x, self.centres)


@pytree
class Predictor:
    """A fitted h(x) = basis(x) coefficients + intercept."""

    basis: Basis
    coefficients: Array
    intercept: Array

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n outputs"]:
        width = min(self.basis.size, _WIDEST)
        outputs = map_rows(lambda block: matmul(self.basis(block), self.coefficients), x, width)
        return outputs + self.intercept[None]


@pytree
class Solution:
    """One solve: the terms of `Predictor`, h on the training rows, and |W|^2."""

    coefficients: Array
    intercept: Array
    fitted: Array
    penalty: Array


class Solver(abc.ABC):
    """Training rows that are ready for any targets."""

    weights: Array

    @abc.abstractmethod
    def solve(self, targets: Float[Array, "n outputs"]) -> Solution:
        """Fit the targets. Rows of zero weight get arbitrary finite fitted values."""


class Factor(Solver):
    """A regressor's training rows, factored."""

    basis: Basis

    @abc.abstractmethod
    def error(self, targets: Float[Array, "n outputs"], solution: Solution) -> Float[Array, ""]:
        """An estimate of the rounding error in the predictions, as a root mean square."""

    @abc.abstractmethod
    def leave_one_out(
        self, targets: Array, solution: Solution, rows: Array, originals: Array
    ) -> Array:
        """The exact prediction for each of `rows` by the fit that leaves it and its copies out.

        `originals` has each training row's first copy, as which the `rows` are given.
        """

    @abc.abstractmethod
    def recount(self, kept: Bool[Array, "n"]) -> "Factor":
        """The same basis, factored anew for the `kept` rows alone."""

    def predictor(self, solution: Solution) -> Predictor:
        """The function that `solution` stands for."""
        return Predictor(self.basis, solution.coefficients, solution.intercept)

    def is_accurate(self, targets: Array, solution: Solution) -> Array:
        """Whether the solve can be trusted. A failed Cholesky gives NaN, which fails here too."""
        return self.error(targets, solution) <= TOLERANCE * root_mean_square(targets, self.weights)


class Regressor(abc.ABC):
    """The settings of a ridge regressor."""

    uses_key: ClassVar[bool] = False

    @abc.abstractmethod
    def factor(self, key: Array, x: Float[Array, "n d"], weights: Array, ridge: Scalar) -> Factor:
        """Do all the work that does not depend on the targets."""

    @abc.abstractmethod
    def workspace(self, rows: int, features: int) -> int:
        """About how many numbers `factor` holds at once."""

    def check(self) -> Array | bool:
        """Whether the settings are in range; see `Method.check`."""
        return True


def root_mean_square(values: Float[Array, "n outputs"], weights: Float[Array, "n"]) -> Array:
    """The typical length of a row."""
    return jnp.sqrt(weighted_mean(jnp.sum(values**2, axis=1), weights))


def check_regressor(regressor: Regressor) -> Array | bool:
    """Check a method's `regressor` argument."""
    if not isinstance(regressor, Regressor):
        raise TypeError(
            f"regressor must be KernelRidge(), LinearRidge() or NystromRidge(), not {regressor!r}"
        )
    return regressor.check()
