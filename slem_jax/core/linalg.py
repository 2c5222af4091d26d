"""These functions do linear algebra at full precision, and safely under vmap, on every device."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from slem_jax.core import Array, Bool, Float, Shaped
from slem_jax.core.devices import platform

PANEL = 64  # triangular and symmetric products go by panels, to skip the idle half
_MOST_PANELS = 8  # more would skip little more, and each adds a product to compile
_LONG = 2**17  # a CPU adds a vector's product up in turn, which drifts in float32; `sum` does not
_TINY = 64  # entries; which left factors `unfused` must guard depends on the CPU, but all are tiny


def unfused(values: Array) -> Array:
    """Return the values, which XLA on a CPU must finish before it starts what reads them.

    jaxlib 0.10.2 fuses a sum of products with its readers, and can get every tile after the first
    wrong. It drops `optimization_barrier` before it fuses, but keeps this rounding to its own type.
    """
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    kind = jnp.finfo(values.dtype)
    return lax.reduce_precision(values, kind.nexp, kind.nmant)


def row_dots(a: Any, b: Any) -> Array:
    """Sum `a * b` over the last axis.

    On a CPU the plain expression can go wrong where `vmap` maps b alone; see `unfused`.
    """
    return unfused(jnp.sum(a * b, axis=-1))


def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    """Return `a @ b` at full precision.

    A plain float32 product would use TF32 on a GPU and bfloat16 on a TPU.

    Args:
        a: The left factor, (..., n, k), or a vector, (k,).
        b: The right factor, (..., k, m), or a vector, (k,).
    """
    if np.ndim(a) == 1 and np.ndim(b) == 2 and isinstance(n := np.shape(a)[0], int) and n > _LONG:
        return jnp.sum(jnp.asarray(a)[:, None] * b, axis=0)
    product = jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    return unfused(product) if isinstance(size := np.size(a), int) and size <= _TINY else product


def panels(size: int, width: int = PANEL) -> list[tuple[int, int]]:
    """Cut `range(size)` into a few even spans, each at least `width` long if there are several."""
    count = min(max(size // width, 1), _MOST_PANELS)
    return list(itertools.pairwise(size * index // count for index in range(count + 1)))


def join_strips(strips: list[Array]) -> Float[Array, "n n"]:
    """Build the symmetric matrix whose lower triangle lies in these strips of rows."""
    size = strips[-1].shape[1]
    lower = jnp.concatenate([jnp.pad(s, ((0, 0), (0, size - s.shape[1]))) for s in strips])
    return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)


def add_diagonal(matrix: Float[Array, "n n"], value: ArrayLike) -> Float[Array, "n n"]:
    """Return `matrix + diag(value)`, in a form that fuses with whatever builds the matrix."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + value, matrix)


def one_at_a_time(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` of a function a loop on a CPU. The result needs derivatives of its own.

    jaxlib spreads a batched LAPACK call over its thread pool and waits on a thread of that pool, so
    as many concurrent calls as there are cores wait for ever (seen in 0.10.2 with two cores).
    """
    wrapped = jax.custom_batching.custom_vmap(fn)

    @wrapped.def_vmap
    def rule(size: int, batched: list[bool], *args: Array) -> tuple[Any, Any]:
        """Map the function over a batch: in turn on a CPU, and all at once elsewhere."""
        if platform() == "cpu":

            def member(index: Array) -> Any:
                """Call the function on one member of the batch."""
                own = jax.tree.map(lambda a, b: a[index] if b else a, list(args), batched)
                return wrapped(*own)

            out = lax.map(member, jnp.arange(size))
        else:
            axes = jax.tree.map(lambda b: 0 if b else None, tuple(batched))
            out = jax.vmap(fn, in_axes=axes)(*args)
        return out, jax.tree.map(lambda _: True, out)

    return functools.wraps(fn)(lambda *args: wrapped(*args))


@one_at_a_time
def eigh(matrix: Float[Array, "n n"]) -> tuple[Float[Array, "n"], Float[Array, "n n"]]:
    """Return a symmetric matrix's eigenvalues, ascending, and its eigenvectors as rows."""
    vectors, values = lax.linalg.eigh(matrix.T, symmetrize_input=False)
    return values, vectors.T


@one_at_a_time
def svd(matrix: Float[Array, "n m"]) -> tuple[Array, ...]:
    """Return the thin singular value decomposition, as U, the singular values and V'."""
    return tuple(jnp.linalg.svd(matrix, full_matrices=False))


@one_at_a_time
def orthonormalise(matrix: Float[Array, "n m"]) -> Float[Array, "n _"]:
    """Return an orthonormal basis of a tall matrix's columns."""
    return jnp.linalg.qr(matrix)[0]


@jax.custom_jvp
@one_at_a_time
def cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Factor a symmetric matrix as U'U, and return U. It is NaN unless that is possible."""
    # LAPACK is column-major, so both transposes are free and spare it two n x n copies.
    upper = lax.linalg.cholesky(matrix.T, symmetrize_input=False).T
    # Flattening pins that layout. Left to itself, XLA transposes the factor there and back.
    return lax.optimization_barrier(upper.ravel()).reshape(upper.shape)


@cholesky.defjvp
def _cholesky_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Differentiate the factor by two triangular solves."""
    upper = cholesky(*primals)
    inner = solve_lower(upper, solve_lower(upper, tangents[0]).T)
    return upper, matmul(jnp.triu(inner) - jnp.diag(jnp.diag(inner)) / 2, upper)


def _triangular(upper: Array, rhs: Array, transposed: bool) -> Array:
    """Solve with U, or with U' if `transposed`, in a way that can be differentiated."""

    def solver(flip: bool) -> Callable[[Any, Array], Array]:
        """Make the LAPACK solve with U', if `flip`, or else with U."""
        form = {"left_side": True, "lower": True, "transpose_a": not flip}
        solve = one_at_a_time(lambda u, b: lax.linalg.triangular_solve(u.T, b, **form))
        return lambda _, b: solve(upper, b)

    def times(x: Array) -> Array:
        """Multiply by the triangular matrix."""
        return matmul(jnp.triu(upper).T if transposed else jnp.triu(upper), x)

    return lax.custom_linear_solve(times, rhs, solver(transposed), solver(not transposed))


def solve_lower(upper: Float[Array, "n n"], rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """Solve U' x = rhs, for the upper triangular U."""
    return _triangular(upper, rhs, True)


def solve_upper(upper: Float[Array, "n n"], rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """Solve U x = rhs, for the upper triangular U."""
    return _triangular(upper, rhs, False)


def cholesky_solve(upper: Float[Array, "n n"], rhs: Float[Array, "n m"]) -> Float[Array, "n m"]:
    """Solve U'U x = rhs, for the factor U that `cholesky` gives."""
    return solve_upper(upper, solve_lower(upper, rhs))


@one_at_a_time
def scaled_gram(rows: Float[Array, "n m"], scales: Float[Array, "m"]) -> Float[Array, "n n"]:
    """Return `rows diag(scales) rows'`. A batch goes in turn, to stay in a CPU's cache."""
    return join_strips([matmul(rows[a:b] * scales[None], rows[:b].T) for a, b in panels(len(rows))])


def safe_sqrt(values: Array) -> Array:
    """Take the square root, with a gradient of 0, not NaN, at 0."""
    return jnp.where(values == 0, 0, jnp.sqrt(jnp.where(values == 0, 1, values)))


def safe_log(p: Array) -> Array:
    """Take ln p, with a gradient of 0, not NaN, where p is 0."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1, p)))


def weighted_mean(values: Shaped[Array, "n ..."], weights: Float[Array, "n"]) -> Array:
    """Average the values over their first axis, with a weight for each row."""
    return matmul(weights / jnp.sum(weights), values)


def column_range(x: Float[Array, "n d"], known: Bool[Array, "n #d"]) -> tuple[Array, Array]:
    """Return each column's lowest and highest value among the `known` entries."""
    return jnp.min(jnp.where(known, x, jnp.inf), 0), jnp.max(jnp.where(known, x, -jnp.inf), 0)


def column_means(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Float[Array, "d"]:
    """Return the columns' weighted means. A constant column's is exact, however large it is."""
    anchor = x[jnp.argmax(weights > 0)]
    return anchor + weighted_mean(x - anchor[None], weights)
