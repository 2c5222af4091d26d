"""ILF-Compo as a classifier: one multi-class model a label factor."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from slem_jax._core.checks import check_choice, in_range
from slem_jax._core.pytree import Scalar, is_traced, pytree, static
from slem_jax._core.status import Status, first_failure
from slem_jax.ilf.factors import RULES, label_factors
from slem_jax.ilf.iamb import check_test
from slem_jax.labels.grouping import (
    NeedsRowsError,
    freeze_partition,
    is_covered,
    make_grouping,
    one_hot_groups,
)
from slem_jax.labels.segments import project_on_simplices
from slem_jax.labels.space import LabelSpace, one_hot_classes
from slem_jax.learning import learners
from slem_jax.learning.calibration import Calibrator, calibrate, calibration_rows
from slem_jax.learning.chains import fit_chain
from slem_jax.learning.protocol import GroupedModel, Method, Model, Rows, Support, model_fields
from slem_jax.learning.scaling import Scaler, fit_scaler, weigh_flags
from slem_jax.regression.base import Predictor, Regressor, check_regressor
from slem_jax.regression.choice import choose_rank, kernel_regressor
from slem_jax.regression.kernels import Laplace


@pytree
class ILFCompo(Method):
    """Find the label factors, then fit one classifier over each factor's joint classes.

    The default learner is ridge regression on one-hot joint classes, with a Laplace kernel on
    standardised features; two-valued ones are weighted by their correlation with the labels. One
    factorisation serves all the factors.

    Attributes:
        alpha, rule, test, assume_composition: As for `label_factors`.
        factors: A partition to use instead of finding one; then `fit` traces. "singletons" is
            binary relevance and "powerset" is label powerset.
        learner: A scikit-learn classifier to use instead of the default learner.
        ridge: The default learner's penalty.
        regressor: Its regressor; by default the exact kernel, or Nystrom for many rows.
        calibrate: Fit its probabilities to leave-one-out predictions of the training rows.
    """

    alpha: Scalar = 1e-3
    _: dataclasses.KW_ONLY
    factors: Any = static(default=None)
    learner: Any = static(default=None)
    rule: str = static(default="or")
    test: str = static(default="sp-mi")
    assume_composition: bool = static(default=True)
    ridge: Scalar = 0.1
    regressor: Regressor | None = None
    calibrate: bool = static(default=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "factors", freeze_partition(self.factors))

    @property
    def supports(self) -> Support:
        if self.learner is None:
            return Support(tracing=self.factors is not None)
        return learners.support_of(self.learner)

    @property
    def runs_on_host(self) -> bool:
        return self.learner is not None

    def check(self) -> Array | bool:
        check_test(self.alpha, self.test)
        check_choice("rule", self.rule, RULES)
        if self.learner is not None:
            learners.check_learner(self.learner)
            if self.calibrate or self.regressor is not None:
                raise ValueError("calibrate and regressor belong to the default learner")
        valid = self.regressor is None or check_regressor(self.regressor)
        return in_range("ridge", self.ridge) & valid

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        factors, regressor = self.factors, self.regressor
        if factors is None:
            if rows is not None and not is_traced((rows, self.alpha)):
                found = label_factors(
                    rows.x,
                    rows.y,
                    self.alpha,
                    self.assume_composition,
                    rule=self.rule,
                    test=self.test,
                )
            if rows is None or is_traced((rows, self.alpha)) or is_traced(found):
                raise NeedsRowsError(
                    "ILFCompo cannot find its factors under jit or vmap; find them first, and pass "
                    "ILFCompo(factors=ilf.label_factors(x, y).factors)"
                )
            factors = found.factors
        grouping = make_grouping(space, factors, None if rows is None else rows.y)
        if regressor is None and self.learner is None:
            regressor = kernel_regressor(Laplace(), choose_rank(shape, "ILFCompo"))
        return dataclasses.replace(self, factors=grouping, regressor=regressor)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        if self.regressor is None:
            return super().workspace(space, shape)
        n, d = shape
        weighing = (n + d) * sum(space.classes)
        return self.regressor.workspace(n, d) + n * (d + 5 * self.factors.size) + weighing

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        (x, y, weights), grouping = rows, self.factors
        if self.regressor is None:
            return fit_chain(self.learner, learners.host_random(key), rows, grouping)

        scaler = weigh_flags(fit_scaler(x, weights), x, one_hot_classes(space, y, x.dtype), weights)
        targets = one_hot_groups(grouping, y, x.dtype)
        factor = self.regressor.factor(key, scaler(x), weights, self.ridge)
        solution, seen = factor.solve(targets), jnp.any(targets * weights[:, None] > 0, axis=0)
        calibrator = None
        if self.calibrate:
            picked, share = calibration_rows(weights)
            scores = factor.leave_one_out(targets, solution, picked)
            calibrator = calibrate(scores, targets[picked], share, grouping.sizes, seen)
        status = first_failure(
            (is_covered(grouping, targets, weights), Status.BAD_LABELS),
            (factor.is_accurate(targets, solution), Status.SOLVE_FAILED),
        )
        predictor, fields = factor.predictor(solution), model_fields(space, x, status)
        return ILFModel(grouping, scaler, predictor, seen, calibrator, **fields)


@pytree
class ILFModel(GroupedModel):
    """A fitted `ILFCompo` with the default learner."""

    scaler: Scaler
    predictor: Predictor
    seen: Array
    calibrator: Calibrator | None

    def distribution(self, x: Array) -> Array:
        scores = self.predictor(self.scaler(x))
        if self.calibrator is None:
            return project_on_simplices(scores, self.grouping.sizes, self.seen)
        return self.calibrator(scores)
