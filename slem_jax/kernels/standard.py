"""The standard kernels, and the paper's."""

import dataclasses
from typing import Self

import jax.numpy as jnp

from slem_jax._core.checks import in_range
from slem_jax._core.linalg import matmul, safe_sqrt
from slem_jax._core.pytree import Scalar, pytree
from slem_jax._core.rows import spread_rows
from slem_jax._core.shapes import Array, Float
from slem_jax.kernels.base import Kernel

# The authors take the first 2,000 of their shuffled rows. An even spread also suits sorted rows.
BANDWIDTH_ROWS = 2000
_LEAST_SPREAD = 1e-3  # of the mean distance; among equidistant rows the spread is rounding noise


@pytree
class Linear(Kernel):
    """The inner product <a, b>."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return matmul(a, b.T)


@pytree
class _Radial(Kernel):
    bandwidth: Scalar | None = None

    def adapt(self, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Self:
        if self.bandwidth is not None:
            return self
        rows, valid = spread_rows(weights, BANDWIDTH_ROWS)
        distances = safe_sqrt(squared_distances(x[rows], x[rows]))
        pairs = valid[:, None] & valid[None] & ~jnp.eye(len(rows), dtype=bool)
        count = jnp.maximum(jnp.sum(pairs, dtype=x.dtype), 1)
        mean = jnp.sum(jnp.where(pairs, distances, 0)) / count
        variance = jnp.sum(jnp.where(pairs, (distances - mean) ** 2, 0)) / count
        width = self._default_width(mean, safe_sqrt(variance))
        return dataclasses.replace(self, bandwidth=jnp.where(width > 0, width, 1))

    def _default_width(self, mean: Array, spread: Array) -> Array:
        return mean

    def check(self) -> Array | bool:
        return self.bandwidth is None or in_range("bandwidth", self.bandwidth)

    @property
    def depends_on_rows(self) -> bool:
        return self.bandwidth is None

    def _scaled_squares(self, a: Array, b: Array) -> Array:
        assert self.bandwidth is not None, "adapt the kernel first"
        return squared_distances(a, b) * (1 / self.bandwidth**2)


@pytree
class RBF(_Radial):
    """exp(-|a - b|^2 / (2 bandwidth^2)). The default bandwidth is the mean distance of rows."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return jnp.exp(-self._scaled_squares(a, b) / 2)


@pytree
class Laplace(_Radial):
    """exp(-|a - b| / bandwidth), on Euclidean distance. The default bandwidth is as for `RBF`."""

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return jnp.exp(-safe_sqrt(self._scaled_squares(a, b)))


@pytree
class Mixture(_Radial):
    """The paper's kernel, (linear + RBF) / 2.

    The default bandwidth is the standard deviation of the distances between rows.
    """

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return (matmul(a, b.T) + jnp.exp(-self._scaled_squares(a, b) / 2)) / 2

    def _default_width(self, mean: Array, spread: Array) -> Array:
        return jnp.where(spread > _LEAST_SPREAD * mean, spread, mean)


def squared_distances(a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
    """Squared Euclidean distances, by one matrix product."""
    # Shrinking the norms by their rounding error puts equal rows at exactly 0, where a square
    # root would blow that error up.
    shrink = 1 - 2 * jnp.finfo(a.dtype).eps
    norms_a, norms_b = shrink * jnp.sum(a * a, axis=1), shrink * jnp.sum(b * b, axis=1)
    return jnp.maximum(norms_a[:, None] + norms_b[None] - 2 * matmul(a, b.T), 0)
