"""A ridge regression as a part of a method: its function, its status and its held-out scores."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from slem_jax._core.rows import Rows
from slem_jax._core.shapes import Array, Float
from slem_jax._core.status import Status, first_failure
from slem_jax.calibration.calibrator import CALIBRATION_ROWS, Calibrator, calibrate
from slem_jax.calibration.holdout import Holdout, make_holdout
from slem_jax.calibration.sets import fit_thresholds
from slem_jax.labels.grouping import Grouping, one_hot_groups
from slem_jax.labels.joint import Joint
from slem_jax.regression.base import Factor, Predictor, Solution

GROUP_FOLDS = 5  # each costs a factorisation; with fewer, each fit would lack more of the rows


class RidgeFit(NamedTuple):
    """Factored rows, solved for some targets."""

    factor: Factor
    targets: Array
    solution: Solution

    @classmethod
    def solve(cls, factor: Factor, targets: Float[Array, "n outputs"]) -> "RidgeFit":
        """Fit the targets."""
        return cls(factor, targets, factor.solve(targets))

    @property
    def predictor(self) -> Predictor:
        """The fitted function."""
        return self.factor.predictor(self.solution)

    def status(self, covered: Array | bool = True) -> Array:
        """The fit's status, given whether the targets could express every row's labels."""
        accurate = self.factor.is_accurate(self.targets, self.solution)
        return first_failure((covered, Status.BAD_LABELS), (accurate, Status.SOLVE_FAILED))

    def held_out(self, holdout: Holdout, x: Float[Array, "n d"]) -> Float[Array, "picked outputs"]:
        """The picked rows' outputs by fits that lack them and their groups; 0 if nothing is left.

        A row and its copies are left out in closed form. Groups take a fit for each of five folds.
        """
        rows = holdout.originals[holdout.rows]
        if holdout.grouped:
            folds = holdout.folds % GROUP_FOLDS

            def without(fold: Array) -> Array:
                refit = self.solve(self.factor.recount(folds != fold), self.targets)
                return refit.predictor(x[rows])

            outputs = lax.map(without, jnp.arange(GROUP_FOLDS))[folds[rows], jnp.arange(len(rows))]
        else:
            outputs = self.factor.leave_one_out(
                self.targets, self.solution, rows, holdout.originals
            )
        return jnp.nan_to_num(outputs, nan=0, posinf=0, neginf=0)

    def calibrate(
        self, rows: Rows, grouping: Grouping, seen: Array, read: Callable[[Array], Array]
    ) -> tuple[Calibrator, Array]:
        """Probabilities for the scores that `read` finds in outputs, and the sets' thresholds."""
        holdout = make_holdout(rows, CALIBRATION_ROWS)
        scores, y = [read(self.held_out(holdout, rows.x))], rows.y[holdout.rows]
        targets = one_hot_groups(grouping, y, rows.x.dtype)
        calibrator = calibrate(scores, targets, holdout.share, grouping.sizes, seen)
        return calibrator, fit_thresholds(Joint.product(grouping, calibrator(scores)), y, holdout.share)
