"""Kernel ridge regression of the class indicators, with a learned kernel."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.checks import check_count, in_range
from slem_jax._core.pytree import Scalar, pytree, select, static
from slem_jax._core.rows import Rows
from slem_jax._core.status import Status
from slem_jax.auto.model import Scorer
from slem_jax.auto.portfolio import Learned, Learner
from slem_jax.auto.relevances import kernel_relevances
from slem_jax.auto.search import learn_kernel
from slem_jax.calibration.calibrator import CALIBRATION_ROWS
from slem_jax.calibration.holdout import Holdout
from slem_jax.calibration.ridge import RidgeFit
from slem_jax.features.base import Features, Transform
from slem_jax.features.ranks import Rank
from slem_jax.kernels.standard import Linear
from slem_jax.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.learning.preparation import fit_features
from slem_jax.regression.base import Factor, Predictor
from slem_jax.regression.choice import choose_rank, kernel_regressor

RETRIES, GROWTH = 12, 8  # enough to take the smallest penalty past any kernel's scale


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

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        (n, d), regressor = shape, kernel_regressor(Linear(), self.rank or 0)
        left_out = min(n, CALIBRATION_ROWS) * min(self.rank or n, n)
        return regressor.workspace(n, d) + left_out + 4 * n * (d + sum(space.classes))

    def learn(self, key: Array, rows: Rows, space: LabelSpace, holdout: Holdout) -> Learned:
        tuning_key, centres_key = jax.random.split(key)
        rows = rows._replace(weights=holdout.merged(rows.weights))
        transform, rows = fit_features(self.preparation, rows, space)
        x, weights = rows.x, rows.weights
        kernel, penalty = learn_kernel(
            tuning_key, rows, space, self.steps, self.trend, self.prior, self.evidence
        )

        @jax.jit  # so that it is traced once, for its shapes and for the loop
        def solve(penalty: Array) -> tuple[KernelScorer, Array, Array]:
            regressor = kernel_regressor(kernel, self.rank or 0)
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
        relevances = kernel_relevances(jax.random.fold_in(key, 2), scorer.predictor, x, weights)
        return Learned(scorer, held_out, status, relevances)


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
    """A fitted `LearnedKernel`."""

    transform: Transform
    predictor: Predictor
    ridge: Array

    in_logs: ClassVar[bool] = False

    def __call__(self, x: Array) -> Array:
        return self.predictor(self.transform(x))
