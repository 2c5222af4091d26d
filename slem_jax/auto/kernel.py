"""This learner fits kernel ridge regression to the one-hot classes, with a learned kernel.

The exact solve takes time as the cube of the rows. So on many rows, beside other learners, a quick
trial first tells whether it is worth making.
"""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from slem_jax.auto.learner import Learned, Learner, Scorer, Task, kernel_relevances
from slem_jax.auto.search import BATCH, learn_kernel
from slem_jax.core import Array, Float
from slem_jax.core.checks import Status, check_count, in_range
from slem_jax.core.devices import training_size
from slem_jax.core.fitting.calibrator import CALIBRATION_ROWS, Link, calibrate
from slem_jax.core.fitting.holdout import Holdout
from slem_jax.core.fitting.problem import fit_features
from slem_jax.core.fitting.ridge import RidgeFit
from slem_jax.core.hashing import uniform
from slem_jax.core.labels.grouping import make_grouping
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul, safe_log
from slem_jax.core.programs import Stages, program
from slem_jax.core.pytree import Scalar, pytree, select, static
from slem_jax.core.ridge.base import Factor, Predictor, Regressor
from slem_jax.core.ridge.dual import KernelRidge
from slem_jax.core.ridge.kernels import Kernel, Linear, Relevance
from slem_jax.core.ridge.primal import choose_rank, kernel_regressor
from slem_jax.core.rows import Rows, pad_rows
from slem_jax.features import Features, Rank, Transform

RETRIES, GROWTH = 12, 8  # enough to take the smallest penalty past any kernel's scale
TRIED_ROWS = 8192  # beside bags, a fit to more is made only if a trial finds it useful
ROWS_A_FEATURE, TUNING_FOLDS = 4, 3  # with fewer rows, the search can fit their very noise
TILED_ROWS = 4096  # with more, the whole matrix and its copies would take most of the memory
SLAB = 2048  # rows in each of the trial's fits
LEAST_GAIN = 0.002  # the share of the held-out log loss that the trial must take off


@pytree
class LearnedKernel(Learner):
    """This learner fits kernel ridge regression, and learns a weight for each feature.

    The weights and the penalty minimise the log loss of the leave-one-out predictions.

    Attributes:
        steps: The gradient steps on the kernel.
        rank: The number of Nystrom centres, or 0 to force the exact kernel. By default the kernel
            is exact up to 20,000 rows.
        preparation: The `Features` that make the columns alike in scale; by default their ranks.
        trend: The linear term's starting weight; 0 leaves that term out.
        prior: The precision of the normal prior on each log weight.
        evidence: The number of rows at which the marginal likelihood counts as much as the log
            loss.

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
        """Choose the regressor for so many rows: Nystrom, or the exact one, in tiles if large."""
        tiled = not self.rank and rows > TILED_ROWS
        return KernelRidge(kernel, "tiled") if tiled else kernel_regressor(kernel, self.rank or 0)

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


@pytree
class KernelScorer(Scorer):
    """This scorer is a fitted `LearnedKernel`. If its trial dropped it, it is all zeros.

    Attributes:
        transform: The fitted preparation of the features.
        predictor: The regression from prepared rows to one-hot classes.
        ridge: The learned penalty. Where it is 0, scoring is skipped.
    """

    transform: Transform
    predictor: Predictor
    ridge: Array

    in_logs: ClassVar[bool] = False

    def __call__(self, x: Array) -> Array:
        blank = jnp.zeros((x.shape[0], len(self.predictor.intercept)), x.dtype)
        dropped = self.ridge == 0
        return jax.lax.cond(dropped, lambda: blank, lambda: self.predictor(self.transform(x)))


class _Tuned(NamedTuple):
    """The search leaves this fitted preparation, kernel and penalty for the solve."""

    transform: Transform
    kernel: Kernel
    penalty: Array


@program()
def _prepare(preparation: Features, task: Task) -> tuple[Transform, Rows]:
    """Fit and apply the preparation. The first copy of a row takes its copies' weight."""
    rows, space, holdout = task
    return fit_features(preparation, rows._replace(weights=holdout.merged(rows.weights)), space)


@program()
def _tune(settings: LearnedKernel, key: Array, task: Task) -> tuple[Kernel, Array]:
    """Learn the kernel and the penalty on the prepared rows."""
    priors = (settings.trend, settings.prior, settings.evidence)
    return learn_kernel(jax.random.split(key)[0], task.rows, task.space, settings.steps, *priors)


@program()
def _solve(settings: LearnedKernel, key: Array, tuned: _Tuned, task: Task) -> Learned:
    """Fit the regression to all the rows, and raise the penalty until the solve is accurate."""
    (transform, kernel, penalty), (rows, space, holdout) = tuned, task
    x, weights, centres_key = rows.x, rows.weights, jax.random.split(key)[1]

    @jax.jit  # so that it is traced once, for its shapes and for the loop
    def solve(penalty: Array) -> tuple[KernelScorer, Array, Array]:
        """Return the scorer, its held-out scores and its status at one penalty."""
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
    """Score the held-out rows with kernels whose search has not seen those rows either."""
    rows, space, holdout = task
    folds = holdout.folds % TUNING_FOLDS

    def without(fold: Array) -> Array:
        """Learn a kernel without one fold, and return the held-out scores under it."""
        others = rows._replace(weights=rows.weights * (folds != fold))
        kernel, penalty = _tune(settings, key, task._replace(rows=others))
        factor = settings._regressor(kernel, len(folds)).factor(key, rows.x, rows.weights, penalty)
        return _regress(factor, rows, space, holdout)[1]

    scores = jax.lax.map(without, jnp.arange(TUNING_FOLDS))
    return scores[folds[holdout.rows], jnp.arange(len(holdout.rows))]


def _regress(
    factor: Factor, rows: Rows, space: LabelSpace, holdout: Holdout
) -> tuple[Predictor, Array, Array]:
    """Fit the one-hot classes. Return the function, its held-out scores and its status.

    If labels are missing, each target gets a fit of its own, to the rows that have it.
    """
    one_hot, observed = one_hot_classes(space, rows.y, rows.x.dtype), rows.observed
    if observed is None:
        ridge = RidgeFit.solve(factor, one_hot)
        return ridge.predictor, ridge.held_out(holdout, rows.x), ridge.status()

    def add_target(parts: tuple[Array, ...], target: Array) -> tuple[tuple[Array, ...], Array]:
        """Fit one target, and fill in its columns of the coefficients, intercept and scores."""
        ridge = RidgeFit.solve(factor.recount(observed[:, target]), one_hot)
        outputs = ridge.held_out(holdout, rows.x)
        if not holdout.grouped:
            direct = ridge.predictor(rows.x[holdout.rows])
            outputs = jnp.where(observed[holdout.rows, target][:, None], outputs, direct)
        own = (ridge.solution.coefficients, ridge.solution.intercept[None], outputs)
        columns = (class_layout(space)[0] == target)[None]
        return select(columns, own, parts), ridge.status()

    lengths = (factor.basis.size, 1, len(holdout.rows))
    blank = tuple(jnp.zeros((length, one_hot.shape[1]), one_hot.dtype) for length in lengths)
    totals, statuses = jax.lax.scan(add_target, blank, jnp.arange(space.n_dims))
    coefficients, intercept, outputs = totals
    return Predictor(factor.basis, coefficients, intercept[0]), outputs, jnp.max(statuses)


@program()
def try_kernel(kernel: Relevance, penalty: Array, task: Task) -> Float[Array, "held classes"]:
    """Score each held-out row by a fit to the slab of the feature space that it lies in.

    A random sample of the rows would do as well for trends, but would thin out each row's close
    neighbours, which are often all that the kernel has to add.
    """
    rows, space, holdout = task
    # The fits lack the held-out rows' copies, which have given their weight to one, and groups.
    units = holdout.folds if holdout.grouped else holdout.originals
    weights = rows.weights * ~jnp.zeros(len(units), bool).at[units[holdout.rows]].set(True)[units]
    signs = jnp.sign(uniform(0, kernel.local.shape) - 0.5).astype(weights.dtype)
    order, held = jnp.argsort(matmul(rows.x, kernel.local * signs)), rows.x[holdout.rows]
    count = -(-len(order) // SLAB)
    size = -(-len(order) // count)
    slabs = pad_rows((order, weights[order]), count * size)

    def scores_by(slab: tuple[Array, Array]) -> Array:
        """Fit one slab of rows, and score all the held-out rows with it."""
        own = rows.take(slab[0])
        factor = KernelRidge(kernel).factor(jax.random.key(0), own.x, slab[1], penalty)
        return RidgeFit.solve(factor, one_hot_classes(space, own.y, held.dtype)).predictor(held)

    scores = jax.lax.map(scores_by, tuple(part.reshape(count, size) for part in slabs))
    return scores[jnp.argsort(order)[holdout.rows] // size, jnp.arange(len(held))]


@program()
def adds_to(scores: Array, others: list[Array], task: Task) -> Array:
    """Whether a regression's held-out scores improve on other learners' log probabilities."""
    rows, space, holdout = task
    held, plain = holdout.held(rows), make_grouping(space.without_rules, "singletons")
    link = Link(jnp.ones(plain.size, bool), plain, (False, *[True] * len(others)))

    def loss(own: Array) -> Array:
        p = calibrate(link, [own, *others], held)[0]([own, *others])
        logs = jnp.where(one_hot_classes(space, held.y, bool), safe_log(p), 0)
        return -jnp.sum(matmul(held.weights, logs))

    without, with_it = jax.lax.map(loss, jnp.stack([jnp.zeros_like(scores), scores]))
    return ~(with_it > (1 - LEAST_GAIN) * without)  # so a trial that failed drops nothing
