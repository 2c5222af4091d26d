"""What a portfolio asks of its learners."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from slem_jax._core.checks import check_count
from slem_jax._core.programs import TINY, program
from slem_jax._core.rows import Rows
from slem_jax._core.stages import Stages
from slem_jax._core.status import Status, first_failure
from slem_jax.auto.model import PortfolioModel, Scorer
from slem_jax.calibration.holdout import Holdout
from slem_jax.features.base import Features
from slem_jax.ilf.grouping import ILF
from slem_jax.labels.segments import segment_log_softmax
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import FEW_CLASSES, Method, Support

FLOOR = 1e-5  # a miss costs at most 11.5 nats


class Task(NamedTuple):
    """Unprepared rows whose weights have a mean of 1, their space, and which are held out."""

    rows: Rows
    space: LabelSpace
    holdout: Holdout

    @property
    def work(self) -> str:
        """How the stages of a learner for few rows are to be compiled."""
        light = self.rows.x.shape[0] <= TINY and sum(self.space.classes) <= FEW_CLASSES
        return "light" if light else "intricate"


class Learned(NamedTuple):
    """A fitted learner, its scores on the holdout's rows, its status, and any relevances."""

    scorer: Scorer
    held_out: Array
    status: Array
    relevances: Array | None = None


class OwnFeatures(Method[PortfolioModel]):
    """A method whose learners each prepare the features in their own way."""

    takes_padding = False
    """Whether rows of weight 0 leave the planned method's model the very same."""

    @property
    def supports(self) -> Support:
        tracing, pads = getattr(self, "grouping", None) != ILF, self.takes_padding
        return Support(tracing, missing_labels=True, rules=True, gaps=True, padding=pads, stages=True)

    def features(self, default: Features | None) -> None:
        return None


class Learner(OwnFeatures):
    """A method that scores every class of every dimension. Alone, it is a portfolio of one."""

    members: int | None = None
    """The size of its bag; None if it can leave any row out in closed form."""

    @abc.abstractmethod
    def stage(self, stages: Stages, key: Array, task: Task, bags: list[Learned]) -> Learned:
        """Add its fit to the stages. It may skip work that the portfolio's `bags` make idle."""

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        from slem_jax.auto.portfolio import Portfolio

        return Portfolio((self,)).train(key, rows, space)


class Bag(Learner):
    """A learner whose members each hold out one fold, to stop early and to be calibrated."""

    @abc.abstractmethod
    def prepare(self, key: Array, task: Task) -> Any:
        """All that `learn` needs which is done only once, and so is not worth optimising."""

    @abc.abstractmethod
    def learn(self, prepared: Any, task: Task) -> tuple[Scorer, Array]:
        """The fitted bag, and each member's scores on the holdout's rows."""

    def stage(self, stages: Stages, key: Array, task: Task, bags: list[Learned]) -> Learned:
        assert self.members is not None, "plan first"
        prepared = stages.add(_prepare, self, key, task, work="once")
        return stages.add(_learn, self, prepared, task, work="intricate")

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


@program()
def _prepare(bag: Bag, key: Array, task: Task) -> Any:
    return bag.prepare(key, task)


@program()
def _learn(bag: Bag, prepared: Any, task: Task) -> Learned:
    scorer, scores = bag.learn(prepared, task)
    status = first_failure((jnp.all(jnp.isfinite(scores)), Status.DIVERGED))
    return Learned(scorer, task.holdout.assemble(scores), status)


def floored_logs(logits: Array, classes: tuple[int, ...]) -> Array:
    """Log probabilities with a soft floor, so that one confident miss cannot sway the weights."""
    return jnp.log(jnp.exp(segment_log_softmax(logits, classes)) + FLOOR)
