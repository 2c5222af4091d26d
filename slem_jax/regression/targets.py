"""From labels to a regression's one-hot targets, and from its outputs back to probabilities."""

import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from slem_jax._core.rows import Rows
from slem_jax._core.shapes import Array, Bool, Float
from slem_jax._core.weights import lift_zeros
from slem_jax.labels.grouping import Grouping, compatible, is_covered, one_hot_groups, seen_classes
from slem_jax.labels.segments import (
    IMPOSSIBLE,
    project_on_simplices,
    repeat_segments,
    segment_log_softmax,
    segment_sums,
)
from slem_jax.regression.base import Solver

FILLING_STEPS = 100  # a cap on conjugate gradients, each step of which is a ridge solve
FILLING_TOLERANCE = 1e-3  # loose, since the filled targets are themselves only estimates
_TRACE = 1e-10  # of probability, far under what any score or decision can see
_SHARPNESS = 10.0  # in sharing that trace out, a score that is higher by 0.1 gets e times as much


def group_targets(
    solver: Solver, grouping: Grouping, rows: Rows
) -> tuple[Float[Array, "n s"], Bool[Array, "s"], Bool[Array, ""]]:
    """The paper's v; the joint classes that training has seen; and whether v fits every row.

    Where labels are missing, v is spread over the joint classes that remain possible, in the way
    that costs the regression least. So each row counts for the labels that it has, and no more.
    """
    sizes, weights, dtype = (
        grouping.sizes,
        lift_zeros(solver.weights)[:, None],
        solver.weights.dtype,
    )
    seen = seen_classes(grouping, rows.y, rows.observed, solver.weights)
    covered = is_covered(grouping, rows.y, solver.weights)
    if rows.observed is None:
        return one_hot_groups(grouping, rows.y, dtype), seen, covered

    def totals(values: Array) -> Array:
        return repeat_segments(segment_sums(values, sizes), sizes)

    possible = compatible(grouping, rows.y, rows.observed, dtype) * seen[None]
    possible = jnp.where(totals(possible) == 0, seen[None], possible) * (weights > 0)
    even = possible / jnp.maximum(totals(possible), 1)

    def pull(targets: Array) -> Array:
        """The cost's gradient, along the changes that keep each group's total."""
        gradient = possible * weights * (targets - solver.solve(targets).fitted)
        return gradient - even * totals(gradient)

    change, _ = cg(pull, -pull(even), tol=FILLING_TOLERANCE, maxiter=FILLING_STEPS)
    return even + change, seen, covered


def nearest_distributions(
    scores: Float[Array, "n s"], sizes: tuple[int, ...], seen: Bool[Array, "s"]
) -> Float[Array, "n s"]:
    """Turn estimates of the one-hot targets into a distribution for each group.

    The nearest distributions give many joint classes exactly 0. If a user then knows one of those
    to be true, conditioning has nothing to go on. So every joint class that training has `seen`
    keeps a trace of probability, in the order of its score.
    """
    logits = jnp.where(seen[None], _SHARPNESS * jnp.tanh(scores), IMPOSSIBLE)
    trace = _TRACE * jnp.exp(segment_log_softmax(logits, sizes))
    return project_on_simplices(scores, sizes, seen) + trace
