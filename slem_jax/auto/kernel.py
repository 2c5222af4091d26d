"""Kernel ridge regression of the class indicators, with a learned kernel."""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.checks import check_count, in_range
from slem_jax._core.padding import training_size
from slem_jax._core.programs import program
from slem_jax._core.pytree import Scalar, pytree, select, static
from slem_jax._core.rows import Rows
from slem_jax._core.stages import Stages
from slem_jax._core.status import Status
from slem_jax.auto.learner import Learned, Learner, Task
from slem_jax.auto.model import Scorer
from slem_jax.auto.relevances import kernel_relevances
from slem_jax.auto.search import BATCH, learn_kernel
from slem_jax.auto.trial import adds_to, try_kernel
from slem_jax.calibration.calibrator import CALIBRATION_ROWS
from slem_jax.calibration.holdout import Holdout
from slem_jax.calibration.ridge import RidgeFit
from slem_jax.features.base import Features, Transform
from slem_jax.features.ranks import Rank
from slem_jax.kernels.base import Kernel
from slem_jax.kernels.standard import Linear
from slem_jax.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.learning.preparation import fit_features
from slem_jax.regression.base import Factor, Predictor, Regressor
from slem_jax.regression.choice import choose_rank, kernel_regressor
from slem_jax.regression.dual import TiledRidge

RETRIES, GROWTH = 12, 8  # enough to take the smallest penalty past any kernel's scale
TRIED_ROWS = 8192  # beside bags, a fit to more is made only if a trial finds it useful
ROWS_A_FEATURE, TUNING_FOLDS = 4, 3  # with fewer rows, the search can fit their very noise
TILED_ROWS = 4096  # with more, the whole matrix and its copies would take most of the memory


@pytree
class LearnedKernel(Learner):
    """Kernel ridge, with a weight for each feature learned on the leave-one-out error.

    Attributes:
        steps: The gradient steps on the kernel.
        rank: Use Nystrom with this many centres; 0 forces the exact kernel. By default it is exact
            up to 20,000 rows.
        preparation: What makes the features alike in scale.
        trend: The linear term's starting weight; 0 leaves that term out.
        prior: The precision of the normal prior on each log weight.
        evidence: With this many rows, the marginal likelihood counts as much as the log loss.

    >>> method = sj.LearnedKernel(steps=80, preparation=sj.features.Standardise())
    """

    _: dataclasses.KW_ONLY
    steps: int = static(default=40)
    rank: int | None = static(default=None)
    preparation: Features = dataclasses.field(default_factory=Rank)
    trend: Scalar = 0.2
    prior: Scalar = 1.0
    evidence: Scalar = 100.0
    takes_padding: ClassVar[bool] = True

    def check(self) -> Array | bool:
        check_count("steps", self.steps, 0)
        check_count("rank", self.rank or 0, 0)
        return (
            in_range("trend", self.trend, zero=True)
            & in_range("prior", self.prior, zero=True)
            & in_range("evidence", self.evidence, zero=True)
        )

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        rank = choose_rank(shape, "the learned kernel") if self.rank is None else self.rank
        return dataclasses.replace(self, rank=rank)

    def _regressor(self, kernel: Kernel, rows: int) -> Regressor:
        tiled = not self.rank and rows > TILED_ROWS
        return TiledRidge(kernel) if tiled else kernel_regressor(kernel, self.rank or 0)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        (n, d), regressor = shape, self._regressor(Linear(), shape[0])
        left_out = min(n, CALIBRATION_ROWS) * min(self.rank or n, n)
        return regressor.workspace(n, d) + left_out + 4 * n * (d + sum(space.classes))

    def stage(self, stages: Stages, key: Array, task: Task, bags: list[Learned]) -> Learned:
        (n, d), work = task.rows.x.shape, task.work
        tried = bags and not self.rank and n > TRIED_ROWS
        transform, rows = stages.add(_prepare, self.preparation, task, work="once")
        task, useful = task._replace(rows=rows), None
        tuned = _Tuned(transform, *stages.add(_tune, self, key, task, work=work))
        if tried:
            scores = stages.add(try_kernel, tuned.kernel, tuned.penalty, task, work=work)
            others = [bag.held_out for bag in bags]
            useful = stages.add(adds_to, scores, others, task, work="brief")
        fit = stages.add(_solve, self, key, tuned, task, work=work, when=useful)
        # An eager fit has padded its rows and a traced one has not, so both go by the padded size.
        if training_size(n) <= min(BATCH, ROWS_A_FEATURE * d):
            fit = fit._replace(held_out=stages.add(_cross_tuned, self, key, task, work=work))
        if tried:  # it may have been dropped, so the bags must tell the relevances
            return fit
        shares = stages.add(kernel_relevances, key, fit.scorer.predictor, rows, work=work)
        return fit._replace(relevances=shares)


class _Tuned(NamedTuple):
    transform: Transform
    kernel: Kernel
    penalty: Array


@program()
def _prepare(preparation: Features, task: Task) -> tuple[Transform, Rows]:
    """Among the prepared rows, each has its copies' weight."""
    rows, space, holdout = task
    return fit_features(preparation, rows._replace(weights=holdout.merged(rows.weights)), space)


@program()
def _tune(settings: LearnedKernel, key: Array, task: Task) -> tuple[Kernel, Array]:
    priors = (settings.trend, settings.prior, settings.evidence)
    return learn_kernel(jax.random.split(key)[0], task.rows, task.space, settings.steps, *priors)


@program()
def _solve(settings: LearnedKernel, key: Array, tuned: _Tuned, task: Task) -> Learned:
    (transform, kernel, penalty), (rows, space, holdout) = tuned, task
    x, weights, centres_key = rows.x, rows.weights, jax.random.split(key)[1]

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def solve(penalty: Array) -> tuple[KernelScorer, Array, Array]:
        regressor = settings._regressor(kernel, len(x))
        factor = regressor.factor(centres_key, x, weights, penalty)
        predictor, held_out, status = _regress(factor, rows, space, holdout)
        return KernelScorer(transform, predictor, penalty), held_out, status

    # The penalty was learned on batches. If the float type cannot carry it on all the rows,
    # it is raised until it can.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(solve, penalty))
    _, (scorer, held_out, status) = jax.lax.while_loop(
        lambda state: (state[0] == 0) | ((state[1][2] != Status.OK) & (state[0] < RETRIES)),
        lambda state: (state[0] + 1, solve(penalty * GROWTH ** state[0])),
        (jnp.zeros((), x.dtype), blank),
    )
    return Learned(scorer, held_out, status)


@program()
def _cross_tuned(settings: LearnedKernel, key: Array, task: Task) -> Array:
    """Held-out scores by kernels whose search, too, has not seen those rows."""
    rows, space, holdout = task
    folds = holdout.folds % TUNING_FOLDS

    def without(fold: Array) -> Array:
        others = rows._replace(weights=rows.weights * (folds != fold))
        kernel, penalty = _tune(settings, key, task._replace(rows=others))
        factor = settings._regressor(kernel, len(folds)).factor(key, rows.x, rows.weights, penalty)
        return _regress(factor, rows, space, holdout)[1]

    scores = jax.lax.map(without, jnp.arange(TUNING_FOLDS))
    return scores[folds[holdout.rows], jnp.arange(len(holdout.rows))]


def _regress(
    factor: Factor, rows: Rows, space: LabelSpace, holdout: Holdout
) -> tuple[Predictor, Array, Array]:
    """The function, its held-out scores and its status. Missing labels take a fit a dimension."""
    one_hot, observed = one_hot_classes(space, rows.y, rows.x.dtype), rows.observed
    if observed is None:
        ridge = RidgeFit.solve(factor, one_hot)
        return ridge.predictor, ridge.held_out(holdout, rows.x), ridge.status()

    def add_dimension(parts: tuple[Array, ...], dim: Array) -> tuple[tuple[Array, ...], Array]:
        ridge = RidgeFit.solve(factor.recount(observed[:, dim]), one_hot)
        outputs = ridge.held_out(holdout, rows.x)
        if not holdout.grouped:
            direct = ridge.predictor(rows.x[holdout.rows])
            outputs = jnp.where(observed[holdout.rows, dim][:, None], outputs, direct)
        own = (ridge.solution.coefficients, ridge.solution.intercept[None], outputs)
        columns = (class_layout(space)[0] == dim)[None]
        return select(columns, own, parts), ridge.status()

    lengths = (factor.basis.size, 1, len(holdout.rows))
    blank = tuple(jnp.zeros((length, one_hot.shape[1]), one_hot.dtype) for length in lengths)
    (coefficients, intercept, outputs), statuses = jax.lax.scan(
        add_dimension, blank, jnp.arange(space.n_dims)
    )
    return Predictor(factor.basis, coefficients, intercept[0]), outputs, jnp.max(statuses)


@pytree
class KernelScorer(Scorer):
    """A fitted `LearnedKernel`. One that its trial dropped is all zeros, and costs nothing."""

    transform: Transform
    predictor: Predictor
    ridge: Array

    in_logs: ClassVar[bool] = False

    def __call__(self, x: Array) -> Array:
        blank = jnp.zeros((x.shape[0], len(self.predictor.intercept)), x.dtype)
        return jax.lax.cond(
            self.ridge == 0, lambda: blank, lambda: self.predictor(self.transform(x))
        )
