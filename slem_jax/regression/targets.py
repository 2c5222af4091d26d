"""One-hot joint classes as a regression's targets, also where some labels are missing."""

import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg

from slem_jax._core.rows import Rows
from slem_jax._core.shapes import Array, Bool, Float
from slem_jax.labels.grouping import Grouping, compatible, is_covered, one_hot_groups, seen_classes
from slem_jax.labels.segments import repeat_segments, segment_sums
from slem_jax.regression.base import Solver

FILLING_STEPS = 100  # a cap on conjugate gradients, each step of which is a ridge solve
FILLING_TOLERANCE = 1e-3  # loose, since the filled targets are themselves only estimates


def group_targets(
    solver: Solver, grouping: Grouping, rows: Rows
) -> tuple[Float[Array, "n s"], Bool[Array, "s"], Bool[Array, ""]]:
    """The paper's v; the joint classes that training has seen; and whether v fits every row.

    Where labels are missing, v is spread over the joint classes that remain possible, in the way
    that costs the regression least. So each row counts for the labels that it has, and no more.
    """
    sizes, weights, dtype = grouping.sizes, solver.weights[:, None], solver.weights.dtype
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
