"""Learners behind one calibration, which turns their held-out scores into a `Joint`."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.checks import check_count
from slem_jax._core.linalg import matmul
from slem_jax._core.progress import quiet_unless
from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows
from slem_jax._core.status import Status, first_failure
from slem_jax._core.weights import with_mean_one
from slem_jax.auto.dependence import fit_dependence
from slem_jax.auto.model import PortfolioModel, Scorer
from slem_jax.auto.relevances import swap_relevances
from slem_jax.calibration.calibrator import CALIBRATION_ROWS, calibrate
from slem_jax.calibration.holdout import Holdout, make_holdout
from slem_jax.calibration.sets import fit_thresholds
from slem_jax.features.base import Features
from slem_jax.ilf.grouping import ILF, plan_grouping
from slem_jax.labels.dependence import MAX_COLUMNS
from slem_jax.labels.grouping import (
    finest_grouping,
    freeze_partition,
    is_covered,
)
from slem_jax.labels.joint import Joint
from slem_jax.labels.segments import segment_log_softmax
from slem_jax.labels.space import LabelSpace, one_hot_classes
from slem_jax.learning.extras import Pads
from slem_jax.learning.protocol import Method, Support

MOST_ROWS = 16_384  # to calibrate on, where no learner pays a solve for each
MOST_SCORES = 2**19  # rows times classes, likewise: each step of the calibration reads them all
FLOOR = 1e-5  # a miss costs at most 11.5 nats
LONG_ROWS, LONG_CELLS = 4096, 1_000_000  # past either, an eager fit shows its progress


class Learned(NamedTuple):
    """A fitted learner, its scores on the holdout's rows, its status, and any relevances."""

    scorer: Scorer
    held_out: Array
    status: Array
    relevances: Array | None = None


class OwnFeatures(Method[PortfolioModel]):
    """A method whose learners each prepare the features in their own way."""

    scale_free: ClassVar[bool] = True
    obeys_rules: ClassVar[bool] = True

    @property
    def supports(self) -> Support:
        return Support(tracing=getattr(self, "grouping", None) != ILF, missing_labels=True)

    def features(self, default: Features | None) -> None:
        return None


class Learner(OwnFeatures):
    """A method that scores every class of every dimension. Alone, it is a portfolio of one."""

    members: int | None = None
    """The size of its bag; None if it can leave any row out in closed form."""

    @abc.abstractmethod
    def learn(self, key: Array, rows: Rows, space: LabelSpace, holdout: Holdout) -> Learned:
        """Fit to unprepared rows whose weights have a mean of 1."""

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        return Portfolio((self,)).train(key, rows, space)


class Bag(Learner):
    """A learner whose members each hold out one fold, to stop early and to be calibrated."""

    @abc.abstractmethod
    def usual_sizes(self, rows: int, effort: float) -> dict[str, Any]:
        """The settings that follow the number of rows."""

    def sized(self, rows: int, effort: float = 1.0) -> Self:
        """A copy with those settings filled in where they are None."""
        sizes = self.usual_sizes(rows, effort).items()
        unset = {name: size for name, size in sizes if getattr(self, name) is None}
        return dataclasses.replace(self, **unset)  # type: ignore[type-var]

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        return self.sized(shape[0])

    def check(self) -> Array | bool:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            if field.metadata.get("static") and getattr(self, field.name) is not None:
                check_count(field.name, getattr(self, field.name))
        return True


def floored_logs(logits: Array, classes: tuple[int, ...]) -> Array:
    """Log probabilities with a soft floor, so that one confident miss cannot sway the weights."""
    return jnp.log(jnp.exp(segment_log_softmax(logits, classes)) + FLOOR)


@pytree
class Portfolio(OwnFeatures):
    """Learners, weighted for each target and calibrated on rows that they did not train on.

    Attributes:
        learners: Any of `LearnedKernel`, `Networks` and `BoostedTrees`.
        grouping: The dimensions to predict jointly, as for `make_grouping`. By default, those
            whose held-out errors go together, with a mixture and a list of the commonest whole
            combinations to carry the dependence between groups.
        mixing: Let each dimension draw on a lone kernel's scores for the others.

    >>> method = sj.Portfolio([sj.LearnedKernel(), sj.BoostedTrees(depth=3)], grouping="singletons")
    """

    learners: tuple[Learner, ...]
    _: dataclasses.KW_ONLY
    grouping: Any = static(default=None)
    mixing: bool = static(default=True)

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
        return all(isinstance(own, Pads) and own.takes_padding for own in self.learners)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        own = 4 * min(shape[0], self._most_rows(space)) * (MAX_COLUMNS + sum(space.classes))
        return own + sum(learner.workspace(space, shape) for learner in self.learners)

    def _most_rows(self, space: LabelSpace) -> int:
        if any(learner.members is None for learner in self.learners):
            return CALIBRATION_ROWS
        return min(MOST_ROWS, max(CALIBRATION_ROWS, MOST_SCORES // sum(space.classes)))

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        n, d = rows.x.shape
        with quiet_unless(n > LONG_ROWS or n * (d + sum(space.classes)) > LONG_CELLS):
            return self._train(key, rows, space)

    def _train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        # Every penalty is learned or counted in rows, so only the weights' ratios matter.
        rows = rows._replace(weights=with_mean_one(rows.weights))
        bags = [learner.members for learner in self.learners if learner.members is not None]
        holdout = make_holdout(rows, self._most_rows(space), min(bags, default=None))
        fits = [
            learner.learn(jax.random.fold_in(key, index) if index else key, rows, space, holdout)
            for index, learner in enumerate(self.learners)
        ]
        scorers, scores = tuple(fit.scorer for fit in fits), [fit.held_out for fit in fits]
        y, share, dtype = rows.y[holdout.rows], holdout.share, rows.x.dtype
        seen = matmul(rows.weights, one_hot_classes(space, rows.y, dtype)) > 0
        calibrator = calibrate(
            scores, one_hot_classes(space, y, dtype), share, space.classes, seen,
            in_logs=tuple(scorer.in_logs for scorer in scorers), mix=self.mixing,
        )  # fmt: skip
        marginals = calibrator(scores)
        relevances = next((fit.relevances for fit in fits if fit.relevances is not None), None)
        status = first_failure(
            (self.grouping is None or is_covered(self.grouping, y, share), Status.BAD_LABELS),
            *((fit.status == Status.OK, fit.status) for fit in fits),
        )
        model = PortfolioModel(
            scorers,
            calibrator,
            relevances=swap_relevances(key, scorers, rows) if relevances is None else relevances,
            status=status,
            **fit_dependence(self.grouping, rows, space, holdout, marginals, seen),
        )
        # Without rules the dependence leaves the marginals as they are.
        joint = (
            model.joint_at(marginals) if space.rules else Joint(finest_grouping(space), marginals)
        )
        return dataclasses.replace(model, thresholds=fit_thresholds(joint, y, share))
