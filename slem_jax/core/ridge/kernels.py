"""This module defines the kernels.

It holds the `Kernel` protocol, with sums, products and multiples; the standard kernels and the SLEM
paper's; and `Relevance`, which has a weight for each feature, with the l1 distances it needs.
"""

import abc
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax.core import Array, Float
from slem_jax.core.checks import in_range
from slem_jax.core.linalg import matmul, row_dots, safe_sqrt
from slem_jax.core.pytree import Scalar, pytree
from slem_jax.core.rows import spread_rows

# The authors take the first 2,000 of their shuffled rows. An even spread also suits sorted rows.
BANDWIDTH_ROWS = 2000
_LEAST_SPREAD = 1e-3  # of the mean distance; among equidistant rows the spread is rounding noise
_UNROLLED = 16  # features in one pass over the matrix; more take longer to compile
_WIDE = 64  # with more features, looking for flags repays its compiling


class Kernel(abc.ABC):
    """A kernel is a positive semi-definite function of two rows, held in a frozen pytree.

    Only `__call__` is required. A regressor centres the rows on the training mean first.

    >>> kernel = 0.5 * sj.Laplace(2.0) + sj.RBF(1.0) * sj.Linear()
    >>> kernel(x[:5], x[:3]).shape
    (5, 3)
    """

    __array_ufunc__ = None  # so that a NumPy scalar leaves the product to `__rmul__`

    @abc.abstractmethod
    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        """Return the kernel's value for each pair of rows.

        Args:
            a: Rows, (n, d).
            b: Rows, (m, d).

        Returns:
            The kernel matrix, (n, m).
        """

    def adapt(self, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Self:
        """Return a copy with the settings filled in that were left to the training rows.

        Args:
            x: The centred training rows, (n, d).
            weights: Their weights, (n,). A row of weight 0 must change nothing.
        """
        return self

    def check(self) -> Array | bool:
        """Raise on a readable setting that is wrong, and tell if the traced ones are right."""
        return True

    @property
    def depends_on_rows(self) -> bool:
        """Tell whether `adapt` may change anything. If so, folds cannot share a kernel matrix."""
        return type(self).adapt is not Kernel.adapt

    def __add__(self, other: "Kernel") -> "Kernel":
        """Return the sum of two kernels."""
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | Scalar") -> "Kernel":
        """Return the product with another kernel, or with a number."""
        return Product(self, other) if isinstance(other, Kernel) else Scaled(other, self)

    __rmul__ = __mul__


def check_kernel(kernel: Kernel) -> Array | bool:
    """Check a `kernel` argument."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be one such as RBF(), or an extend.Kernel, not {kernel!r}")
    return kernel.check()


@dataclasses.dataclass(frozen=True)
class _Pair(Kernel):
    """This kernel is made of two others, which it adapts and checks."""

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
    """This kernel is `left + right`."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.left(a, b) + self.right(a, b)


@pytree
class Product(_Pair):
    """This kernel is `left * right`."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.left(a, b) * self.right(a, b)


@pytree
class Scaled(Kernel):
    """This kernel is `scale * kernel`, for a scale that is not negative."""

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


@pytree
class Linear(Kernel):
    """This kernel is the inner product <a, b>."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return matmul(a, b.T)


@pytree
class _Radial(Kernel):
    """This kernel has a bandwidth, which by default comes from the distances between rows."""

    bandwidth: Scalar | None = None

    def adapt(self, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Self:
        if self.bandwidth is not None:
            return self
        rows, valid = spread_rows(weights, BANDWIDTH_ROWS)
        distances = safe_sqrt(squared_distances(x[rows], x[rows]))
        # Products add up the pairs quicker than a masked sum. A row's distance to itself is 0.
        used = valid.astype(x.dtype)
        count = jnp.sum(used)
        pairs = jnp.maximum(count * (count - 1), 1)
        mean = row_dots(used, matmul(distances, used)) / pairs
        squares = row_dots(used, matmul((distances - mean) ** 2, used))
        variance = jnp.maximum(squares - count * mean**2, 0) / pairs
        width = self._default_width(mean, safe_sqrt(variance))
        return dataclasses.replace(self, bandwidth=jnp.where(width > 0, width, 1))

    def _default_width(self, mean: Array, spread: Array) -> Array:
        """Choose the bandwidth from the mean and the standard deviation of those distances."""
        return mean

    def check(self) -> Array | bool:
        return self.bandwidth is None or in_range("bandwidth", self.bandwidth)

    @property
    def depends_on_rows(self) -> bool:
        return self.bandwidth is None

    def _scaled_squares(self, a: Array, b: Array) -> Array:
        """Return |a - b|^2 / bandwidth^2 for each pair of rows."""
        assert self.bandwidth is not None, "adapt the kernel first"
        return squared_distances(a, b) * (1 / self.bandwidth**2)


@pytree
class RBF(_Radial):
    """This kernel is exp(-|a - b|^2 / (2 bandwidth^2)).

    Attributes:
        bandwidth: A positive number. By default it is the mean distance between training rows.
    """

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return jnp.exp(-self._scaled_squares(a, b) / 2)


@pytree
class Laplace(_Radial):
    """This kernel is exp(-|a - b| / bandwidth), where |a - b| is the Euclidean distance.

    Attributes:
        bandwidth: A positive number. By default it is the mean distance between training rows.
    """

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return jnp.exp(-safe_sqrt(self._scaled_squares(a, b)))


@pytree
class Mixture(_Radial):
    """This is the SLEM paper's kernel, (linear + RBF) / 2.

    Attributes:
        bandwidth: The RBF term's, a positive number. By default it is the standard deviation of the
            distances between training rows.
    """

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return (matmul(a, b.T) + jnp.exp(-self._scaled_squares(a, b) / 2)) / 2

    def _default_width(self, mean: Array, spread: Array) -> Array:
        return jnp.where(spread > _LEAST_SPREAD * mean, spread, mean)


def squared_distances(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    """Return the squared Euclidean distance of each pair of rows, by one matrix product."""
    # Shrinking the norms by their rounding error puts equal rows at exactly 0, where a square
    # root would blow that error up.
    shrink = 1 - 2 * jnp.finfo(a.dtype).eps
    norms_a, norms_b = shrink * jnp.sum(a * a, axis=1), shrink * jnp.sum(b * b, axis=1)
    return jnp.maximum(norms_a[:, None] + norms_b[None] - 2 * matmul(a, b.T), 0)


@pytree
class Relevance(Kernel):
    """This kernel is exp(-sum_j local_j |a_j - b_j|) + sum_j linear_j^2 a_j b_j.

    The first term is what an ensemble of random axis-aligned splits tends to. The second carries
    the trends that such splits approximate badly.

    Attributes:
        local: (d,), each feature's weight in the distance.
        linear: (d,), each feature's weight in the inner product.
    """

    local: Array
    linear: Array

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.at_distances(manhattan(self.local, a, b), a, b)

    def at_distances(self, distances: Array, a: Array, b: Array) -> Array:
        """Return the kernel matrix, given the distances `manhattan(self.local, a, b)`."""
        return jnp.exp(-distances) + matmul(a * self.linear[None], (b * self.linear[None]).T)


@jax.custom_jvp
def manhattan(weights: Float[Array, "d"], a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Array:
    """Return sum_j |weights_j (a_j - b_j)| for each pair of rows, (n, m).

    Where b has two values, |a - b| is linear in which of them it is, so one product serves all
    such features: words and one-hot categories.
    """
    if len(weights) <= _WIDE:
        return _pairwise(weights, a, b)
    flags, is_high, to_low, rise = _two_valued(a, b)
    shares = jnp.where(flags, jnp.abs(weights), 0)
    total = matmul(to_low, shares)[:, None] + matmul(rise * shares[None], is_high.T)
    order = jnp.argsort(flags)
    left, right = (_chunks((x * jnp.where(flags, 0, weights)[None])[:, order]) for x in (a, b))
    count = -(-jnp.sum(~flags) // _UNROLLED)
    return lax.fori_loop(0, count, lambda i, total: _add(total, (left[i], right[i]))[0], total)


@manhattan.defjvp
def _tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """Differentiate the plain sum, since the loop over features has no reverse mode."""
    return jax.jvp(_pairwise, primals, tangents)


def _two_valued(a: Array, b: Array) -> tuple[Array, ...]:
    """Describe the features in which b has only two values, a low one and a high one.

    Returns:
        Which features those are, (d,); where b is high, (m, d); a's distance to the low value, (n,
        d); and how much farther a is from the high one, (n, d).
    """
    low, high = jnp.min(b, axis=0, keepdims=True), jnp.max(b, axis=0, keepdims=True)
    flags, to_low = jnp.all((b == low) | (b == high), axis=0), jnp.abs(a - low)
    return flags, (b == high).astype(b.dtype), to_low, jnp.abs(a - high) - to_low


def _chunks(x: Float[Array, "n d"]) -> Float[Array, "chunks size n"]:
    """Turn the columns into rows, and stack them in chunks, with zeros to fill the last."""
    size = min(_UNROLLED, x.shape[1])
    padded = jnp.pad(x.T, ((0, -x.shape[1] % size), (0, 0)))
    return padded.reshape(len(padded) // size, size, x.shape[0])


def _add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
    """Add the distances in one chunk of features to the total."""
    # Written out, several features fuse into one vectorised pass over the matrix.
    return total + sum(_abs(u[:, None] - v[None]) for u, v in zip(*pair)), None


@jax.jit
def _pairwise(weights: Float[Array, "d"], a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Array:
    """Compute `manhattan` feature by feature, with no shortcut for two-valued ones."""
    # Without the checkpoint, reverse mode would keep a matrix for every feature.
    parts = (_chunks(a * weights[None]), _chunks(b * weights[None]))
    return lax.scan(jax.checkpoint(_add), jnp.zeros((a.shape[0], b.shape[0]), a.dtype), parts)[0]


# Ties are common among ranks. There JAX's own rule takes the slope on the right; we take neither.
_abs = jax.custom_jvp(lambda value: jnp.abs(value))
_abs.defjvps(lambda tangent, _, value: tangent * jnp.sign(value))


@jax.custom_vjp
def quick_manhattan(weights: Array, a: Array, b: Array) -> Array:
    """Compute `manhattan`, with a quicker gradient in the weights and no forward mode."""
    return manhattan(weights, a, b)


def _forward(*given: Any) -> tuple[Array, tuple]:
    """Compute the distances, and note whether a gradient in the rows is wanted."""
    weights, a, b = (part.value for part in given)
    # A residual's structure is static, so the rows' gradient is not even traced unless it is asked.
    rows_asked = () if given[1].perturbed or given[2].perturbed else None
    return manhattan(weights, a, b), (weights, a, b, rows_asked)


def _backward(saved: tuple, cotangent: Array) -> tuple:
    """Return the gradients in the weights, which must not be negative, and in the rows."""
    weights, a, b = map(jnp.asarray, saved[:3])

    def along(u: Array, v: Array) -> Array:
        """Return the gradient in one feature's weight, from its values in a and in b."""
        return matmul(jnp.abs(u[:, None] - v[None]).ravel(), cotangent.ravel())

    to_rows = (None, None)
    if saved[3] is not None:
        to_rows = jax.vjp(lambda a, b: _pairwise(weights, a, b), a, b)[1](cotangent)
    if len(weights) <= _WIDE:
        return lax.map(lambda pair: along(*pair), (a.T, b.T)), *to_rows
    flags, is_high, to_low, rise = _two_valued(a, b)
    sums = jnp.sum(cotangent, axis=1, keepdims=True)
    of_flags = jnp.sum(to_low * sums + rise * matmul(cotangent, is_high), axis=0)
    order = jnp.argsort(flags)

    def fill(i: Array, slopes: Array) -> Array:
        """Fill in the gradient for the next feature that has more than two values."""
        return slopes.at[order[i]].set(along(a[:, order[i]], b[:, order[i]]))

    return lax.fori_loop(0, jnp.sum(~flags), fill, of_flags), *to_rows


quick_manhattan.defvjp(_forward, _backward, symbolic_zeros=True)
