"""The kernel protocol, and sums, products and multiples of kernels."""

import abc
import dataclasses
from typing import Self

from slem_jax._core.checks import in_range
from slem_jax._core.pytree import Scalar, pytree
from slem_jax._core.shapes import Array, Float


class Kernel(abc.ABC):
    """A positive semi-definite function of two sets of rows: a frozen pytree.

    Only `__call__` is required. A regressor centres the rows on the training mean first.

    >>> kernel = 0.5 * sj.Laplace(2.0) + sj.RBF(1.0) * sj.Linear()
    >>> kernel(x[:5], x[:3]).shape
    (5, 3)
    """

    __array_ufunc__ = None  # so that a NumPy scalar leaves the product to `__rmul__`

    @abc.abstractmethod
    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        """The matrix of kernel values."""

    def adapt(self, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Self:
        """Fill in the settings that were left to the training rows, those of positive weight."""
        return self

    def check(self) -> Array | bool:
        """Whether the settings are in range; see `Method.check`."""
        return True

    @property
    def depends_on_rows(self) -> bool:
        """Whether `adapt` may change anything. If so, folds cannot share one kernel matrix."""
        return type(self).adapt is not Kernel.adapt

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | Scalar") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __rmul__ = __mul__


def check_kernel(kernel: Kernel) -> Array | bool:
    """Check a `kernel` argument."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be one such as RBF(), or an extend.Kernel, not {kernel!r}")
    return kernel.check()


@dataclasses.dataclass(frozen=True)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def adapt(self, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Self:
        return type(self)(self.left.adapt(x, weights), self.right.adapt(x, weights))

    def check(self) -> Array | bool:
        return self.left.check() & self.right.check()

    @property
    def depends_on_rows(self) -> bool:
        return self.left.depends_on_rows or self.right.depends_on_rows


@pytree
class Sum(_Pair):
    """`left + right`."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.left(a, b) + self.right(a, b)


@pytree
class Product(_Pair):
    """`left * right`."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.left(a, b) * self.right(a, b)


@pytree
class Scaled(Kernel):
    """`scale * kernel`."""

    scale: Scalar
    kernel: Kernel

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.scale * self.kernel(a, b)

    def adapt(self, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Self:
        return type(self)(self.scale, self.kernel.adapt(x, weights))

    def check(self) -> Array | bool:
        return in_range("a kernel's scale", self.scale, zero=True) & self.kernel.check()

    @property
    def depends_on_rows(self) -> bool:
        return self.kernel.depends_on_rows
