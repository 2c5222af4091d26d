"""A kernel with a weight for each feature."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import pytree
from slem_jax._core.shapes import Array, Float
from slem_jax.kernels.base import Kernel

_UNROLLED = 16  # features in one pass over the matrix; more take longer to compile
_WIDE = 64  # with more features, looking for flags repays its compiling


@pytree
class Relevance(Kernel):
    """exp(-sum_j local_j |a_j - b_j|) + sum_j linear_j^2 a_j b_j.

    The first term is what an ensemble of random axis-aligned splits tends to; the second carries
    the trends that such splits approximate badly.
    """

    local: Array
    linear: Array

    def __call__(self, a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Float[Array, "n m"]:
        return self.at_distances(manhattan(self.local, a, b), a, b)

    def at_distances(self, distances: Array, a: Array, b: Array) -> Array:
        """The kernel, given `manhattan(self.local, a, b)`."""
        return jnp.exp(-distances) + matmul(a * self.linear[None], (b * self.linear[None]).T)


@jax.custom_jvp
def manhattan(weights: Float[Array, "d"], a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Array:
    """Weighted l1 distances.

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
    return jax.jvp(_pairwise, primals, tangents)


def _two_valued(a: Array, b: Array) -> tuple[Array, ...]:
    """Which features of b are; where b is high; a's distance to low; and high's excess over it."""
    low, high = jnp.min(b, axis=0, keepdims=True), jnp.max(b, axis=0, keepdims=True)
    flags, to_low = jnp.all((b == low) | (b == high), axis=0), jnp.abs(a - low)
    return flags, (b == high).astype(b.dtype), to_low, jnp.abs(a - high) - to_low


def _chunks(x: Float[Array, "n d"]) -> Float[Array, "chunks size n"]:
    size = min(_UNROLLED, x.shape[1])
    padded = jnp.pad(x.T, ((0, -x.shape[1] % size), (0, 0)))
    return padded.reshape(len(padded) // size, size, x.shape[0])


def _add(total: Array, pair: tuple[Array, Array]) -> tuple[Array, None]:
    # Written out, several features fuse into one vectorised pass over the matrix.
    return total + sum(_abs(u[:, None] - v[None]) for u, v in zip(*pair)), None


@jax.jit
def _pairwise(weights: Float[Array, "d"], a: Float[Array, "n d"], b: Float[Array, "m d"]) -> Array:
    # Without the checkpoint, reverse mode would keep a matrix for every feature.
    parts = (_chunks(a * weights[None]), _chunks(b * weights[None]))
    return lax.scan(jax.checkpoint(_add), jnp.zeros((a.shape[0], b.shape[0]), a.dtype), parts)[0]


# Ties are common among ranks. There JAX's own rule takes the slope on the right; we take neither.
_abs = jax.custom_jvp(lambda value: jnp.abs(value))
_abs.defjvps(lambda tangent, _, value: tangent * jnp.sign(value))


@jax.custom_vjp
def quick_manhattan(weights: Array, a: Array, b: Array) -> Array:
    """`manhattan`, with a quicker gradient in the weights, and no forward mode."""
    return manhattan(weights, a, b)


def _forward(*given: Any) -> tuple[Array, tuple]:
    weights, a, b = (part.value for part in given)
    # A residual's structure is static, so the rows' gradient is not even traced unless it is asked.
    rows_asked = () if given[1].perturbed or given[2].perturbed else None
    return manhattan(weights, a, b), (weights, a, b, rows_asked)


def _backward(saved: tuple, cotangent: Array) -> tuple:
    weights, a, b = map(jnp.asarray, saved[:3])

    def along(u: Array, v: Array) -> Array:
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
        return slopes.at[order[i]].set(along(a[:, order[i]], b[:, order[i]]))

    return lax.fori_loop(0, jnp.sum(~flags), fill, of_flags), *to_rows


quick_manhattan.defvjp(_forward, _backward, symbolic_zeros=True)
