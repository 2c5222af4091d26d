"""Learners behind one calibration, which turns their held-out scores into a `Joint`."""

import dataclasses
import functools
from typing import Any, Self

import jax
from jax import Array

from slem_jax._core.linalg import matmul
from slem_jax._core.programs import program
from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows
from slem_jax._core.stages import Stages
from slem_jax._core.status import Status, first_failure
from slem_jax.auto.dependence import fit_dependence
from slem_jax.auto.learner import Bag, Learned, Learner, OwnFeatures, Task
from slem_jax.auto.model import PortfolioModel
from slem_jax.auto.relevances import swap_relevances
from slem_jax.calibration.calibrator import CALIBRATION_ROWS, Calibrator, calibrate
from slem_jax.calibration.holdout import Holdout, make_holdout
from slem_jax.calibration.sets import fit_thresholds
from slem_jax.ilf.grouping import plan_grouping
from slem_jax.labels.dependence import MAX_COLUMNS
from slem_jax.labels.grouping import (
    finest_grouping,
    freeze_partition,
    is_covered,
)
from slem_jax.labels.joint import Joint
from slem_jax.labels.space import LabelSpace, one_hot_classes

MOST_ROWS = 16_384  # to calibrate on, where no learner pays a solve for each
MOST_SCORES = 2**19  # rows times classes, likewise: each step of the calibration reads them all
LONG_ROWS, LONG_CELLS = 4096, 1_000_000  # past either, an eager fit shows its progress


@pytree
class Portfolio(OwnFeatures):
    """Learners, weighted for each target and calibrated on rows that they did not train on.

    Attributes:
        learners: Any of `LearnedKernel`, `Networks` and `BoostedTrees`.
        grouping: The dimensions to predict jointly, as for `make_grouping`. By default, those
            whose held-out errors go together, with a mixture and a list of the commonest whole
            combinations to carry the dependence between groups.
        mixing: Let each dimension draw on the others' scores, if the first learner is a kernel.
        across_groups: With False, learned groups stand alone, as given ones do. That is quicker.

    >>> method = sj.Portfolio([sj.LearnedKernel(), sj.BoostedTrees(depth=3)], grouping="singletons")
    """

    learners: tuple[Learner, ...]
    _: dataclasses.KW_ONLY
    grouping: Any = static(default=None)
    mixing: bool = static(default=True)
    across_groups: bool = static(default=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))
        if isinstance(self.learners, list):
            object.__setattr__(self, "learners", tuple(self.learners))

    def check(self) -> Array | bool:
        given = self.learners if isinstance(self.learners, tuple) else ()
        if not given or not all(isinstance(learner, Learner) for learner in given):
            raise TypeError(
                "learners must be a list of LearnedKernel(), Networks() or BoostedTrees(), "
                f"not {self.learners!r}"
            )
        valid: Any = True
        for learner in given:
            valid &= learner.check()
        return valid

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        grouping = self.grouping
        if grouping is not None:
            grouping = plan_grouping(space, grouping, rows)
        learners = tuple(learner.plan(key, space, shape, rows) for learner in self.learners)
        return dataclasses.replace(self, learners=learners, grouping=grouping)

    @property
    def takes_padding(self) -> bool:
        return all(getattr(own, "takes_padding", False) for own in self.learners)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        own = 4 * min(shape[0], self._most_rows(space)) * (MAX_COLUMNS + sum(space.classes))
        return own + sum(learner.workspace(space, shape) for learner in self.learners)

    def _most_rows(self, space: LabelSpace) -> int:
        if any(learner.members is None for learner in self.learners):
            return CALIBRATION_ROWS
        return min(MOST_ROWS, max(CALIBRATION_ROWS, MOST_SCORES // sum(space.classes)))

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        n, d = rows.x.shape
        is_long = n > LONG_ROWS or n * (d + sum(space.classes)) > LONG_CELLS
        stages = Stages("fitting" if is_long else None)
        keys, holdout = stages.add(_hold_out, self, key, rows, space, work="brief")
        task = Task(rows, space, holdout)

        # The bags go first, since the others may need their results.
        learners, bags = list(enumerate(self.learners)), {}
        for i, learner in learners:
            if isinstance(learner, Bag):
                bags[i] = learner.stage(stages, keys[i], task, [])
        fits = [
            bags[i] if i in bags else learner.stage(stages, keys[i], task, list(bags.values()))
            for i, learner in learners
        ]

        brief = functools.partial(stages.add, work="brief")
        calibrator, marginals, seen, status = brief(_calibrate, self, fits, task)
        dependence = brief(fit_dependence, self, task, marginals, seen)
        relevances = next((fit.relevances for fit in fits if fit.relevances is not None), None)
        if relevances is None:
            of_bags = [fit.scorer for fit in bags.values()]
            relevances = stages.add(swap_relevances, key, of_bags, task.rows, work="intricate")
        model = PortfolioModel(
            tuple(fit.scorer for fit in fits), calibrator, relevances=relevances, status=status,
            **dependence,
        )  # fmt: skip
        thresholds = brief(_thresholds, model if space.rules else None, marginals, task)
        return stages.finish(dataclasses.replace(model, thresholds=thresholds))


@program()
def _hold_out(
    portfolio: Portfolio, key: Array, rows: Rows, space: LabelSpace
) -> tuple[list[Array], Holdout]:
    """Draw a key for each learner, and pick the rows to hold out."""
    keys = [key, *(jax.random.fold_in(key, i) for i in range(1, len(portfolio.learners)))]
    bags = [learner.members for learner in portfolio.learners if learner.members is not None]
    holdout = make_holdout(rows, portfolio._most_rows(space), min(bags, default=None))
    return keys, holdout


@program()
def _calibrate(
    portfolio: Portfolio, fits: list[Learned], task: Task
) -> tuple[Calibrator, Array, Array, Array]:
    """The calibrator, the held-out rows' marginals, the classes that occur, and the status."""
    (rows, space, holdout), grouping = task, portfolio.grouping
    y, share, dtype = rows.y[holdout.rows], holdout.share, rows.x.dtype
    scores = [fit.held_out for fit in fits]
    seen = matmul(rows.weights, one_hot_classes(space, rows.y, dtype)) > 0
    calibrator = calibrate(
        scores, one_hot_classes(space, y, dtype), share, space.classes, seen,
        in_logs=tuple(fit.scorer.in_logs for fit in fits), mix=portfolio.mixing,
    )  # fmt: skip
    status = first_failure(
        (grouping is None or is_covered(grouping, y, share), Status.BAD_LABELS),
        *((fit.status == Status.OK, fit.status) for fit in fits),
    )
    return calibrator, calibrator(scores), seen, status


@program()
def _thresholds(model: PortfolioModel | None, marginals: Array, task: Task) -> Array:
    """Without rules the dependence leaves the marginals as they are, so no model is needed."""
    rows, space, holdout = task
    joint = Joint.product(finest_grouping(space), marginals) if model is None else model.joint_at(marginals)
    return fit_thresholds(joint, rows.y[holdout.rows], holdout.share)
