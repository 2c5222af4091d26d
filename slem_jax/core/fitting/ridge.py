"""This module holds what the methods that are built on a ridge regression share.

`group_targets` turns labels into the one-hot vectors v that are encoded or regressed on. `RidgeFit`
holds the solved regression, and gives its function, its status and its held-out scores.
`nearest_distributions` turns estimates of v back into probabilities.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import cg

from slem_jax.core import Array, Bool, Float
from slem_jax.core.checks import Status, first_failure
from slem_jax.core.fitting.calibrator import CALIBRATION_ROWS, Calibrator, Link, calibrate
from slem_jax.core.fitting.holdout import Holdout, make_holdout
from slem_jax.core.fitting.promises import Thresholds, check_rows, fit_thresholds
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import (
    Grouping,
    compatible,
    is_covered,
    one_hot_groups,
    seen_classes,
)
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    project_on_simplices,
    segment_log_softmax,
    segment_totals,
)
from slem_jax.core.ridge.base import Factor, Predictor, Solution, Solver
from slem_jax.core.rows import Rows, lift_zeros

GROUP_FOLDS = 5  # each costs a factorisation; with fewer, each fit would lack more of the rows
FILLING_STEPS = 100  # a cap on conjugate gradients, each step of which is a ridge solve
FILLING_TOLERANCE = 1e-3  # loose, since the filled targets are themselves only estimates
_TRACE = 1e-10  # of probability, far under what any score or decision can see
_SHARPNESS = 10.0  # in sharing that trace out, a score that is higher by 0.1 gets e times as much


class RidgeFit(NamedTuple):
    """A ridge fit holds a factored regression and its solution for one right-hand side.

    Attributes:
        factor: The factored linear system of the training rows.
        targets: The real values that were regressed on, (n, outputs), and not the columns of y.
        solution: The system's solution for those values.
    """

    factor: Factor
    targets: Array
    solution: Solution

    @classmethod
    def solve(cls, factor: Factor, targets: Float[Array, "n outputs"]) -> "RidgeFit":
        """Regress on `targets` with the factored system, and return the fit."""
        return cls(factor, targets, factor.solve(targets))

    @property
    def predictor(self) -> Predictor:
        """Return the fitted function, from prepared features to outputs."""
        return self.factor.predictor(self.solution)

    def status(self, covered: Array | bool = True) -> Array:
        """Return the fit's `Status`, which tells whether the solve was accurate.

        `covered` says whether v could express every row's labels. If not, they are `BAD_LABELS`.
        """
        accurate = self.factor.is_accurate(self.targets, self.solution)
        return first_failure((covered, Status.BAD_LABELS), (accurate, Status.SOLVE_FAILED))

    def held_out(self, holdout: Holdout, x: Float[Array, "n d"]) -> Float[Array, "picked outputs"]:
        """Predict each of the holdout's picked rows by a fit that lacks it and its cluster.

        A row and its copies are left out in closed form. The user's groups take a fit for each of
        five folds. The output is 0 where no row is left to learn from.
        """
        rows = holdout.originals[holdout.rows]
        if holdout.grouped:
            folds = holdout.folds % GROUP_FOLDS

            def without(fold: Array) -> Array:
                """Fit again without one fold, and predict all the picked rows."""
                refit = self.solve(self.factor.recount(folds != fold), self.targets)
                return refit.predictor(x[rows])

            outputs = lax.map(without, jnp.arange(GROUP_FOLDS))[folds[rows], jnp.arange(len(rows))]
        else:
            copies = holdout.originals
            outputs = self.factor.leave_one_out(self.targets, self.solution, rows, copies)
        return jnp.nan_to_num(outputs, nan=0, posinf=0, neginf=0)

    def calibrate(
        self, rows: Rows, grouping: Grouping, seen: Array, read: Callable[[Array], Array]
    ) -> tuple[Calibrator, Thresholds]:
        """Fit a calibrator, and the promises' thresholds, to held-out outputs of the regression.

        `read` turns outputs into a score for each joint class, which the calibrator turns into a
        probability. `seen` marks the joint classes that the training rows have.
        """
        holdout = make_holdout(rows, CALIBRATION_ROWS)
        scores, held = [read(self.held_out(holdout, rows.x))], holdout.held(rows)
        calibrator, p = calibrate(Link(seen, grouping), scores, held)
        joint = Joint.product(grouping, p[held.folds, jnp.arange(len(held.y))])
        return calibrator, fit_thresholds(grouping.space, check_rows(joint, held.y), held.weights)


def group_targets(
    solver: Solver, grouping: Grouping, rows: Rows
) -> tuple[Float[Array, "n s"], Bool[Array, "s"], Bool[Array, ""]]:
    """Convert each row's labels to the paper's v: a one-hot vector for each group, side by side.

    Where labels are missing, v is spread over the joint classes that remain possible, in the way
    that costs the regression least. So each row counts for the labels that it has, and no more.

    Returns:
        The vectors v; a mask of the joint classes that training has seen; and whether v can express
        every row's labels.
    """
    sizes, dtype = grouping.sizes, solver.weights.dtype
    weights = lift_zeros(solver.weights)[:, None]
    seen = seen_classes(grouping, rows.y, rows.observed, solver.weights)
    covered = is_covered(grouping, rows.y, solver.weights)
    if rows.observed is None:
        return one_hot_groups(grouping, rows.y, dtype), seen, covered

    possible = compatible(grouping, rows.y, rows.observed, dtype) * seen[None]
    possible = jnp.where(segment_totals(possible, sizes) == 0, seen[None], possible) * (weights > 0)
    even = possible / jnp.maximum(segment_totals(possible, sizes), 1)

    def pull(targets: Array) -> Array:
        """Return the cost's gradient, along the changes that keep each group's total."""
        gradient = possible * weights * (targets - solver.solve(targets).fitted)
        return gradient - even * segment_totals(gradient, sizes)

    change, _ = cg(pull, -pull(even), tol=FILLING_TOLERANCE, maxiter=FILLING_STEPS)
    return even + change, seen, covered


def nearest_distributions(
    scores: Float[Array, "n s"], sizes: tuple[int, ...], seen: Bool[Array, "s"]
) -> Float[Array, "n s"]:
    """Project estimates of the one-hot vectors v onto a distribution for each group.

    The nearest distributions give many joint classes exactly 0. If a user then knows one of those
    to be true, conditioning has nothing to go on. So every joint class that training has `seen`
    keeps a trace of probability, in the order of its score.
    """
    logits = jnp.where(seen[None], _SHARPNESS * jnp.tanh(scores), IMPOSSIBLE)
    trace = _TRACE * jnp.exp(segment_log_softmax(logits, sizes))
    return project_on_simplices(scores, sizes, seen) + trace
