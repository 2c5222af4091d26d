"""A `Portfolio` puts learners behind one calibration, which turns their scores into a `Joint`.

The fitted portfolio holds the learners' scorers, and what was learned from their held-out scores.
"""

import contextlib
import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.auto.learner import Bag, Learned, Learner, OwnFeatures, Scorer, Task, swap_relevances
from slem_jax.core.checks import Status, first_failure
from slem_jax.core.fitting.calibrator import CALIBRATION_ROWS, Link
from slem_jax.core.fitting.holdout import Held, Holdout, make_holdout
from slem_jax.core.fitting.layer import LayerModel, fit_layer
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import (
    freeze_partition,
    is_covered,
    make_grouping,
)
from slem_jax.core.labels.space import LabelSpace, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import Stages, program
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows
from slem_jax.ilf.factors import plan_grouping

MOST_ROWS = 16_384  # to calibrate on, where no learner pays a solve for each
MOST_SCORES = 2**19  # rows times classes to calibrate on, since each step reads them all
LONG_ROWS, LONG_CELLS = 4096, 1_000_000  # past either, an eager fit shows its progress


@pytree
class PortfolioModel(LayerModel):
    """`fit` gives this model for an `AutoSLEM`, a `Portfolio` or a single learner.

    Attributes:
        scorers: The fitted learners.
        relevances: Each feature's share of the variation in the predictions, (d,).
            They sum to 1, less the share of any of a table's columns that x lacks.
    """

    scorers: tuple[Scorer, ...]
    relevances: Array

    def joint(self, x: Array) -> Joint:
        return self.coupling(self.calibrator([scorer(x) for scorer in self.scorers]))

    @property
    def ridge(self) -> Array:
        """This is the kernel's learned penalty: NaN if none ran, and 0 if its trial dropped it."""
        ridges = (scorer.ridge for scorer in self.scorers if hasattr(scorer, "ridge"))
        return next(ridges, jnp.full(np.shape(self.status), jnp.nan))


@pytree
class Portfolio(OwnFeatures):
    """Weight some learners for each target, and calibrate them on rows they did not train on.

    Attributes:
        learners: Any of `LearnedKernel`, `Networks` and `BoostedTrees`.
        grouping: Groups of targets that have one table each and are independent of each other, as
            for `Calibrated`. By default it learns how all the targets go together.
        mixing: Let each target draw on the others' scores, if the first learner is a kernel.

    >>> method = sj.Portfolio([sj.LearnedKernel(), sj.BoostedTrees(depth=3)], grouping="singletons")
    """

    learners: tuple[Learner, ...]
    _: dataclasses.KW_ONLY
    grouping: Any = static(default=None)
    mixing: bool = static(default=True)

    def __post_init__(self) -> None:
        """Make the grouping hashable, and turn a list of learners into a tuple."""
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
        own = 4 * min(shape[0], self._most_rows(space)) * (256 + 4 * sum(space.classes))
        return own + sum(learner.workspace(space, shape) for learner in self.learners)

    def _most_rows(self, space: LabelSpace) -> int:
        """Return the most rows to calibrate on. It can be more if every learner is a bag."""
        if any(learner.members is None for learner in self.learners):
            return CALIBRATION_ROWS
        return min(MOST_ROWS, max(CALIBRATION_ROWS, MOST_SCORES // sum(space.classes)))

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        n, d = rows.x.shape
        is_long = n > LONG_ROWS or n * (d + sum(space.classes)) > LONG_CELLS
        with contextlib.closing(Stages("fitting" if is_long else None)) as stages:
            return stages.finish(self._stage(stages, key, rows, space))

    def _stage(self, stages: Stages, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        """Add every part of the fit to the stages, and return the model that they will fill."""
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

        link, held, status = stages.add(_gather, self, fits, task, work="brief")
        layer = fit_layer(stages, link, [fit.held_out for fit in fits], held, space, self.grouping)
        relevances = next((fit.relevances for fit in fits if fit.relevances is not None), None)
        if relevances is None:
            of_bags = [fit.scorer for fit in bags.values()]
            relevances = stages.add(swap_relevances, key, of_bags, task.rows, work="intricate")
        scorers = tuple(fit.scorer for fit in fits)
        return PortfolioModel(scorers, relevances, status=status, **layer)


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
def _gather(portfolio: Portfolio, fits: list[Learned], task: Task) -> tuple[Link, Held, Array]:
    """Return how the layer is to read the learners' scores, the held-out rows, and the status."""
    (rows, space, holdout), grouping = task, portfolio.grouping
    held, plain = holdout.held(rows), make_grouping(space.without_rules, "singletons")
    seen = matmul(rows.weights, one_hot_classes(space, rows.y, rows.x.dtype)) > 0
    status = first_failure(
        (grouping is None or is_covered(grouping, held.y, held.weights), Status.BAD_LABELS),
        *((fit.status == Status.OK, fit.status) for fit in fits),
    )
    in_logs = tuple(fit.scorer.in_logs for fit in fits)
    return Link(seen, plain, in_logs, portfolio.mixing), held, status
