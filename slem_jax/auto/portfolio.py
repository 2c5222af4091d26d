"""Learners behind one calibration, which turns their held-out scores into a `Joint`.

The fitted portfolio holds the learners' scorers, and what was learned from their scores.
"""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.auto.dependence import fit_dependence
from slem_jax.auto.learner import Bag, Learned, Learner, OwnFeatures, Scorer, Task, swap_relevances
from slem_jax.core.checks import Status, first_failure
from slem_jax.core.fitting.calibrator import CALIBRATION_ROWS, Calibrator, calibrate
from slem_jax.core.fitting.holdout import Holdout, make_holdout
from slem_jax.core.fitting.latent import Latent
from slem_jax.core.fitting.promises import fit_thresholds
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.joint.imposing import Coupling
from slem_jax.core.joint.joint import Joint
from slem_jax.core.joint.parts import Listing, Products
from slem_jax.core.labels.dependence import MAX_COLUMNS
from slem_jax.core.labels.grouping import (
    Grouping,
    finest_grouping,
    freeze_partition,
    is_covered,
    make_grouping,
    partition_of,
)
from slem_jax.core.labels.segments import IMPOSSIBLE, floored_log
from slem_jax.core.labels.space import LabelSpace, one_hot_classes
from slem_jax.core.linalg import matmul, safe_log
from slem_jax.core.programs import Stages, program
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows
from slem_jax.ilf.factors import plan_grouping

MOST_ROWS = 16_384  # to calibrate on, where no learner pays a solve for each
MOST_SCORES = 2**19  # rows times classes, likewise: each step of the calibration reads them all
LONG_ROWS, LONG_CELLS = 4096, 1_000_000  # past either, an eager fit shows its progress


@pytree
class PortfolioModel(Model):
    """A fitted `AutoSLEM`, `Portfolio` or learner.

    Attributes:
        scorers: The fitted learners.
        calibrator: From their scores to each target's probabilities.
        coupling: The dependence within groups of targets.
        listing, list_share: The dependence between them, on the commonest whole combinations.
        latent, latent_share: Likewise as a mixture, and its share of what is not listed.
        relevances: (d,), each feature's share of the variation in the predictions.
            They sum to 1, less the share of any of a table's columns that x lacks.
    """

    scorers: tuple[Scorer, ...]
    calibrator: Calibrator
    coupling: Coupling
    listing: Coupling | None
    list_share: Array | None
    relevances: Array
    latent: Latent | None = None
    latent_share: Array | None = None

    def joint(self, x: Array) -> Joint:
        return self.joint_at(self.calibrator([scorer(x) for scorer in self.scorers]))

    def joint_at(self, marginals: Array) -> Joint:
        """The joint, from the calibrated marginals."""
        logs, layout = safe_log(marginals), self.coupling.layout
        groups, rest, parts = self.coupling(logs), jnp.ones_like(logs[:, 0]), []
        if self.listing is not None and self.list_share is not None:
            extra, rest = self.list_share * self.listing(logs), rest - self.list_share
            gates = jnp.where(self.listing.layout.used[None], floored_log(extra), IMPOSSIBLE)
            parts.append(Listing(self.listing.layout.table, gates, layout.space))
        if self.latent is not None and self.latent_share is not None:
            share = rest[0] * self.latent_share
            parts.append(self.latent(groups if layout.space.rules else marginals, share))
            rest -= share
        return Joint((Products.single(layout, groups, rest), *parts)).normalised()[0]

    @property
    def grouping(self) -> Grouping:
        """The groups of targets that are predicted jointly; see its `groups`."""
        layout = self.coupling.layout
        if isinstance(layout, Grouping):
            return layout
        return make_grouping(self.space, partition_of(layout.owners))

    @property
    def ridge(self) -> Array:
        """The kernel's learned penalty; NaN if no kernel ran, and 0 if its trial dropped it."""
        ridges = (scorer.ridge for scorer in self.scorers if hasattr(scorer, "ridge"))
        return next(ridges, jnp.full(np.shape(self.status), jnp.nan))


@pytree
class Portfolio(OwnFeatures):
    """Learners, weighted for each target and calibrated on rows that they did not train on.

    Attributes:
        learners: Any of `LearnedKernel`, `Networks` and `BoostedTrees`.
        grouping: The targets to predict jointly, as for `make_grouping`. By default, those
            whose held-out errors go together, with a mixture and a list of the commonest whole
            combinations to carry the dependence between groups.
        mixing: Let each target draw on the others' scores, if the first learner is a kernel.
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
    joint = (
        Joint.product(finest_grouping(space), marginals)
        if model is None
        else model.joint_at(marginals)
    )
    return fit_thresholds(joint, rows.y[holdout.rows], holdout.share)
