"""The projection decoder recovers each group's distribution of joint classes from a code.

A regressor trained on z = A v estimates A p, where p holds the groups' class probabilities.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax.core import Array, Float
from slem_jax.core.labels.segments import (
    project_on_simplices,
    repeat_segments,
    segment_sums,
    segment_totals,
)
from slem_jax.core.linalg import matmul, svd
from slem_jax.core.pytree import once, pytree
from slem_jax.core.rows import map_rows
from slem_jax.slem.codebook import Codebook

SIMPLEX_STEPS = 200  # a fixed number, so that reverse mode works
_ROUNDING = 32  # units in the last place of the largest singular value, under which one is 0


@pytree
class Recovery:
    """A recovery holds the part of decoding that does not depend on the codes.

    Attributes:
        codebook: The codebook to invert.
        uniform: (1, s), the uniform distribution over each group's allowed classes.
        inverse: (s', s), the pseudo-inverse of A on the changes that keep each group's sum.
        curvature: The largest squared singular value of A on those changes.
        exact: Whether A is one-to-one on them, so that a linear solve recovers p.
    """

    codebook: Codebook
    uniform: Array
    inverse: Array
    curvature: Array
    exact: Array


def recovery_of(codebook: Codebook) -> Recovery:
    """Return the codebook's recovery, which is computed only once unless A is traced."""
    return once(codebook, prepare_recovery)


@jax.jit
def prepare_recovery(codebook: Codebook) -> Recovery:
    """Invert the codebook, once for any number of codes."""
    sizes, dtype = codebook.grouping.sizes, codebook.matrix.dtype
    seen = codebook.seen[None].astype(dtype)
    uniform = seen / segment_totals(seen, sizes)
    group_means = segment_totals(codebook.matrix * uniform, sizes)
    matrix = (codebook.matrix - group_means) * seen
    left, singular, right = svd(lax.stop_gradient(matrix))
    freedom = jnp.sum(codebook.seen) - len(sizes)
    kept = singular > _ROUNDING * jnp.finfo(dtype).eps * singular[0]
    kept &= jnp.arange(len(singular)) < freedom
    inverse = matmul(left * jnp.where(kept, 1 / singular, 0)[None], right)
    inverse = _as_inverse(matrix, inverse) * seen
    largest = matmul(left[:, 0], matmul(matrix, right[0]))
    curvature = jnp.maximum(largest**2, jnp.finfo(dtype).eps)
    return Recovery(codebook, uniform, inverse, curvature, jnp.sum(kept) == freedom)


@jax.custom_jvp
def _as_inverse(matrix: Array, inverse: Array) -> Array:
    """Return the given transposed pseudo-inverse of `matrix`, with a derivative attached.

    The SVD's own derivative is NaN where two singular values are equal.
    """
    return inverse


@_as_inverse.defjvp
def _inverse_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    """Differentiate the pseudo-inverse at a constant rank (Golub and Pereyra, 1973)."""
    a, change, inverse = primals[0], tangents[0], _as_inverse(*primals)
    outside_columns = change - matmul(a, matmul(inverse.T, change))
    outside_rows = change - matmul(matmul(change, inverse.T), a)
    return inverse, (
        matmul(outside_columns, matmul(inverse.T, inverse))
        + matmul(matmul(inverse, inverse.T), outside_rows)
        - matmul(inverse, matmul(change.T, inverse))
    )


def recover(recovery: Recovery, codes: Float[Array, "n code"]) -> Float[Array, "n s"]:
    """Return scores whose projection on the groups' simplices is the recovered distribution p.

    Where [A; E] p = [z; 1] fixes p (E sums each group), they are that p, which may be negative.
    Otherwise they come from minimising |A p - z|^2 over the simplices. Scores keep a gradient
    for every class, which the projected distribution does not.
    """
    solve = functools.partial(recover_linearly, recovery)

    def iterate(codes: Array) -> Array:
        """Recover the scores of short codes, a block of rows at a time."""
        width = codes.shape[1] + recovery.uniform.size
        return map_rows(lambda block: _least_squares(recovery, block), codes, 8 * width)

    grouping = recovery.codebook.grouping
    if recovery.codebook.code_size >= grouping.size - len(grouping.sizes):
        # A random matrix this tall is one-to-one but for a fluke, such as equal Bernoulli
        # columns; then the solve gives the fit nearest to uniform.
        return solve(codes)
    return lax.cond(recovery.exact, solve, iterate, codes)


def recover_linearly(recovery: Recovery, codes: Float[Array, "n code"]) -> Float[Array, "n s"]:
    """Return the p nearest to uniform that fits the codes best and sums to 1 in each group."""
    offset = codes - matmul(recovery.uniform, recovery.codebook.matrix.T)
    return recovery.uniform + matmul(offset, recovery.inverse)


def fill_in(recovery: Recovery, outputs: Array, possible: Array) -> Array:
    """Estimate v, (n, s), for rows with missing labels, from the regressor's `outputs`, (n, s').

    It is the vector nearest to the recovered scores that sums to 1 over each group's `possible`
    joint classes, (n, s), and is 0 elsewhere.
    """
    sizes = recovery.codebook.grouping.sizes
    scores = possible * recover_linearly(recovery, outputs)
    shortfall = (1 - segment_sums(scores, sizes)) / segment_sums(possible, sizes)
    return scores + possible * repeat_segments(shortfall, sizes)


def _least_squares(recovery: Recovery, codes: Array) -> Array:
    """Minimise |A p - z|^2 over the simplices, by accelerated projected gradient with restarts."""
    matrix, seen = recovery.codebook.matrix, recovery.codebook.seen
    sizes = recovery.codebook.grouping.sizes

    def descend(point: Array) -> Array:
        """Take one gradient step, without projecting."""
        return point - matmul(matmul(point, matrix.T) - codes, matrix) / recovery.curvature

    @jax.checkpoint
    def step(state: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        """Take a projected step, and drop the momentum of any row that it carries uphill."""
        current, ahead, age = state
        new = project_on_simplices(descend(ahead), sizes, seen)
        uphill = jnp.sum((ahead - new) * (new - current), axis=1, keepdims=True) > 0
        age = jnp.where(uphill, 0, age + 1)
        return (new, new + age / (age + 3) * (new - current), age), None

    start = recovery.uniform + jnp.zeros_like(codes[:, :1])
    (best, _, _), _ = lax.scan(step, (start, start, 0 * start[:, :1]), length=SIMPLEX_STEPS)
    return descend(best)
