"""This module defines what a portfolio asks of its learners, and measures the features' relevance.

A feature's relevance is its share of how far the outputs move when one feature at a time takes
another row's value.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from slem_jax.core import Array, Float, Int
from slem_jax.core.checks import Status, check_count, first_failure
from slem_jax.core.fitting.holdout import Holdout
from slem_jax.core.fitting.protocol import FEW_CLASSES, Method, Model, Support
from slem_jax.core.hashing import seed_of, uniform
from slem_jax.core.labels.segments import segment_log_softmax
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import TINY, Stages, program
from slem_jax.core.ridge.base import Predictor
from slem_jax.core.ridge.kernels import Relevance, manhattan
from slem_jax.core.rows import Rows, count_below, map_rows
from slem_jax.features import Features
from slem_jax.ilf.factors import ILF

FLOOR = 1e-5  # a miss costs at most 11.5 nats
PROBES = 96  # rows at which the kernel is probed; more give steadier shares, and cost time
SWAPS = 4096  # about how many altered rows are scored, where that must be done in full
FEWEST_SWAPS, MOST_SWAPS = 8, 256  # for each feature, which trades noise against time


class Scorer(abc.ABC):
    """A scorer is a fitted learner, held in a frozen pytree."""

    in_logs: ClassVar[bool] = True
    """Whether its scores are log probabilities, rather than a regression's estimates of them."""

    @abc.abstractmethod
    def __call__(self, x: Array) -> Array:
        """Score every class of every target for the rows x, (n, d). The result is (n, sum K_j)."""


class Task(NamedTuple):
    """A task holds what every learner of a portfolio is given.

    Attributes:
        rows: The unprepared training rows, whose weights have a mean of 1.
        space: The label space.
        holdout: The rows for which a learner must give held-out scores.
    """

    rows: Rows
    space: LabelSpace
    holdout: Holdout

    @property
    def work(self) -> str:
        """Return the kind of work, which sets how a learner for few rows is compiled."""
        light = self.rows.x.shape[0] <= TINY and sum(self.space.classes) <= FEW_CLASSES
        return "light" if light else "intricate"


class Learned(NamedTuple):
    """This is the result of fitting one learner.

    Attributes:
        scorer: The fitted learner.
        held_out: (held, sum K_j), its scores for the holdout's rows, by fits that lacked them.
        status: A `Status` code.
        relevances: (d,), the features' relevances, if the learner measures them itself.
    """

    scorer: Scorer
    held_out: Array
    status: Array
    relevances: Array | None = None


class OwnFeatures(Method[Model]):
    """This method leaves the features as they are, since each learner prepares its own."""

    @property
    def takes_padding(self) -> bool:
        """Tell whether rows of weight 0 leave the planned method's model the very same."""
        return False

    @property
    def supports(self) -> Support:
        tracing, pads = getattr(self, "grouping", None) != ILF, self.takes_padding
        always = {"missing_labels": True, "rules": True, "gaps": True, "stages": True}
        return Support(tracing, padding=pads, **always)

    def features(self, default: Features | None) -> None:
        return None


class Learner(OwnFeatures):
    """A learner scores every class of every target. Fitted alone, it is a portfolio of one."""

    members: int | None = None
    """The size of its bag; None if it can leave any row out in closed form."""

    @abc.abstractmethod
    def stage(self, stages: Stages, key: Array, task: Task, bags: list[Learned]) -> Learned:
        """Add the fit to the stages. It may skip work that the fitted `bags` make idle."""

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        from slem_jax.auto.portfolio import Portfolio

        return Portfolio((self,)).train(key, rows, space)


class Bag(Learner):
    """A bag is a learner whose members each hold out one fold, to stop early and be calibrated."""

    @abc.abstractmethod
    def prepare(self, key: Array, task: Task) -> tuple[Any, Any]:
        """Return the members' first states, and what stays fixed while they train."""

    @abc.abstractmethod
    def advance(self, states: Any, fixed: Any, task: Task) -> tuple[Any, Array]:
        """Train for one turn, which is short enough to wait for. Also tell whether to go on."""

    @abc.abstractmethod
    def turns(self, rows: int) -> int:
        """Return the most turns that training on so many rows can take."""

    @abc.abstractmethod
    def finish(self, states: Any, fixed: Any, task: Task) -> tuple[Scorer, Array]:
        """Return the bag's scorer, and each member's scores for the holdout's rows."""

    def stage(self, stages: Stages, key: Array, task: Task, bags: list[Learned]) -> Learned:
        assert self.members is not None, "plan first"
        states, fixed = stages.add(_prepare, self, key, task, work="once")
        most = self.turns(task.rows.x.shape[0])
        states = stages.repeat(_advance, states, self, fixed, task, most=most, work="intricate")
        return stages.add(_finish, self, states, fixed, task, work="intricate")

    @abc.abstractmethod
    def usual_sizes(self, rows: int, effort: float) -> dict[str, Any]:
        """Return the default of each setting that follows the number of rows and the effort."""

    def sized(self, rows: int, effort: float = 1.0) -> Self:
        """Return a copy in which each setting that is None has its usual size.

        Args:
            rows: The number of training rows.
            effort: A positive number that trades time for accuracy, as it does in `AutoSLEM`.
        """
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
    """Run the bag's `prepare` as a stage of its own."""
    return bag.prepare(key, task)


@program()
def _advance(states: Any, bag: Bag, fixed: Any, task: Task) -> tuple[Any, Array]:
    """Run one turn of the bag's training."""
    return bag.advance(states, fixed, task)


@program()
def _finish(bag: Bag, states: Any, fixed: Any, task: Task) -> Learned:
    """Make the scorer, and give each held-out row the scores of the member that lacked it."""
    scorer, scores = bag.finish(states, fixed, task)
    status = first_failure((jnp.all(jnp.isfinite(scores)), Status.DIVERGED))
    return Learned(scorer, task.holdout.assemble(scores), status)


def floored_logs(logits: Array, classes: tuple[int, ...]) -> Array:
    """Return log probabilities with a soft floor, so that one confident miss counts little."""
    return jnp.log(jnp.exp(segment_log_softmax(logits, classes)) + FLOOR)


@program()
def swap_relevances(key: Array, scorers: Sequence[Scorer], rows: Rows) -> Float[Array, "d"]:
    """Measure the relevances by scoring altered rows. The scorers must give log probabilities."""
    d = rows.x.shape[1]
    count = min(max(SWAPS // d, FEWEST_SWAPS), MOST_SWAPS)
    x, other = rows.x[_draw(key, rows.weights, (2, count))]

    def swapped(cases: Array, x: Array, other: Array, scorers: Sequence[Scorer]) -> Array:
        """Sum the scorers' probabilities for rows in which one feature comes from another row."""
        feature, probe = jnp.divmod(cases, len(x))
        block = jnp.where(feature[:, None] == jnp.arange(d)[None], other[probe], x[probe])
        return sum((jnp.exp(scorer(block)) for scorer in scorers), jnp.zeros((), x.dtype))

    # Feature d does not exist, so the last rows are scored as they are.
    cases = jnp.arange((d + 1) * count)
    outputs = map_rows(swapped, cases, max(d, 512), x, other, scorers).reshape(d + 1, -1)
    return _shares(jnp.sum((outputs[:-1] - outputs[-1:]) ** 2, axis=1))


@program()
def kernel_relevances(key: Array, predictor: Predictor, data: Rows) -> Array:
    """Measure the relevances for a `Relevance` kernel, updating one feature's term at a time.

    That is d times less work than scoring each altered row in full. The kernel's own weights would
    mislead, since a small one may carry a trend.
    """
    kernel, centres = predictor.basis.kernel, predictor.basis.centres
    assert isinstance(kernel, Relevance) and centres is not None
    picked = _draw(jax.random.fold_in(key, 2), data.weights, (3, PROBES))
    rows, first, second = data.x[picked] - predictor.basis.origin[None, None]
    distances = manhattan(kernel.local, rows, centres)

    def movement(feature: tuple[Array, ...]) -> Array:
        """Sum the squared changes in the outputs as one feature goes from one value to another."""
        local, linear, own, a, b, at = feature
        rest = distances - local * jnp.abs(own[:, None] - at[None])
        # Both values are foreign to the row, so that leaving its own peak does not count.
        near_a, near_b = (jnp.exp(-rest - local * jnp.abs(v[:, None] - at[None])) for v in (a, b))
        change = near_a - near_b + linear**2 * jnp.outer(a - b, at)
        return jnp.sum(matmul(change, predictor.coefficients) ** 2)

    features = (kernel.local, kernel.linear, rows.T, first.T, second.T, centres.T)
    return _shares(jax.lax.map(movement, features))


def _draw(key: Array, weights: Float[Array, "n"], shape: tuple[int, ...]) -> Int[Array, "..."]:
    """Draw indices of rows of positive weight, at random, in an array of this shape."""
    so_far = jnp.cumsum(weights > 0, dtype=jnp.int32)
    ranks = (uniform(seed_of(key), shape) * so_far[-1]).astype(jnp.int32)
    return count_below(so_far, jnp.minimum(ranks + 1, so_far[-1]))


def _shares(moves: Float[Array, "d"]) -> Float[Array, "d"]:
    """Scale the features' movements so that they sum to 1, unless all are 0."""
    return moves / jnp.maximum(jnp.sum(moves), jnp.finfo(moves.dtype).tiny)
