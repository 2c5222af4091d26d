"""ILF-Compo predicts with one multi-class model for each label factor.

Since p(Y | X) = prod_F p(Y_F | X), the factors' modes together are the mode of all the targets.
"""

import dataclasses
from typing import Any, Self

from jax import Array

from slem_jax.baselines.chains import (
    GroupedModel,
    check_learner,
    fit_chain,
    host_random,
    support_of,
)
from slem_jax.core.checks import check_choice, in_range
from slem_jax.core.fitting.calibrator import Calibrator
from slem_jax.core.fitting.protocol import Method, Support
from slem_jax.core.fitting.ridge import RidgeFit, group_targets, nearest_distributions
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import freeze_partition
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.ridge.base import Predictor, Regressor, check_regressor
from slem_jax.core.ridge.kernels import Laplace
from slem_jax.core.ridge.primal import choose_rank, kernel_regressor
from slem_jax.core.rows import Rows
from slem_jax.features import Features, WeighFlags
from slem_jax.ilf.factors import RULES, find_factors, plan_grouping
from slem_jax.ilf.iamb import check_test


@pytree
class ILFCompo(Method[GroupedModel]):
    """This method finds the label factors, and fits a classifier to each one's joint classes.

    The default learner is ridge regression on one-hot joint classes, with a Laplace kernel on
    standardised features; two-valued ones are weighted by their correlation with the labels. One
    factorisation serves all the factors.

    Attributes:
        alpha: The level of each test of independence.
        factors: A partition of the targets to use instead of finding one; then `fit` traces.
            "singletons" is binary relevance and "powerset" is label powerset.
        learner: A scikit-learn classifier to use instead of the default learner.
        rule: "or" joins two targets if either of their two tests rejects, and "and" if both do.
        test: "mi", "mi-adf" or "sp-mi": how degrees of freedom are counted. `ilf.ci_test` defines
            them.
        assume_composition: Whether to test pairs of targets only. False also looks for dependence
            that no pair shows, such as XOR.
        ridge: The default learner's penalty.
        regressor: The default learner's regressor. By default it has the exact kernel, or Nystrom's
            approximation for many rows.
        calibrate: Whether to fit the default learner's probabilities to leave-one-out predictions
            of the training rows.

    >>> sj.fit(sj.ILFCompo(), key, x, y[:, [0, 0]]).factors
    ((0, 1),)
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
        """Freeze factors that were given as lists, so that the method can be hashed."""
        object.__setattr__(self, "factors", freeze_partition(self.factors))

    @property
    def supports(self) -> Support:
        own = Support(tracing=self.factors is not None, padding=True)
        own = own if self.learner is None else support_of(self.learner)
        return dataclasses.replace(own, missing_labels=True, rules=True)

    @property
    def ignored(self) -> dict[str, str]:
        reasons = {} if self.learner is None else {"ridge": "it belongs to the default learner"}
        if self.factors is not None:
            tests = ("alpha", "rule", "test", "assume_composition")
            reasons |= dict.fromkeys(tests, "the factors are given, and no test is run")
        return reasons

    def features(self, default: Features | None) -> Features | None:
        return WeighFlags() if self.learner is None else default

    def check(self) -> Array | bool:
        check_test(self.alpha, self.test)
        check_choice("rule", self.rule, RULES)
        if self.learner is not None:
            check_learner(self.learner)
            if self.calibrate or self.regressor is not None:
                raise ValueError("calibrate and regressor belong to the default learner")
        valid = self.regressor is None or check_regressor(self.regressor)
        return in_range("ridge", self.ridge) & valid

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        factors, regressor = self.factors, self.regressor
        if factors is None and space.n_dims == 1:
            factors = "singletons"
        elif factors is None:
            tests = {"alpha": self.alpha, "rule": self.rule, "test": self.test}
            factors = find_factors(rows, assume_composition=self.assume_composition, **tests)
        grouping = plan_grouping(space, factors, rows)
        if regressor is None and self.learner is None:
            regressor = kernel_regressor(Laplace(), choose_rank(shape, "ILFCompo"))
        return dataclasses.replace(self, factors=grouping, regressor=regressor)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        if self.regressor is None:
            return super().workspace(space, shape)
        n, d = shape
        weighing = (n + d) * sum(space.classes)
        return self.regressor.workspace(n, d) + n * (d + 5 * self.factors.size) + weighing

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> GroupedModel:
        weights, grouping = rows.weights, self.factors
        if self.regressor is None:
            return fit_chain(self.learner, host_random(key), rows, grouping)

        factor = self.regressor.factor(key, rows.x, weights, self.ridge)
        targets, seen, covered = group_targets(factor, grouping, rows)
        ridge, calibrator, thresholds = RidgeFit.solve(factor, targets), None, None
        if self.calibrate:
            calibrator, thresholds = ridge.calibrate(rows, grouping, seen, lambda scores: scores)
        status = ridge.status(covered)
        parts = grouping, ridge.predictor, seen, calibrator
        return ILFModel(*parts, status=status, thresholds=thresholds)


@pytree
class ILFModel(GroupedModel):
    """This model is what `fit` returns for `ILFCompo` with the default learner.

    Attributes:
        predictor: The regression, which scores the s joint classes of all the factors.
        seen: (s,), the joint classes that the training rows have.
        calibrator: The link from scores to probabilities, if one was fitted.
    """

    predictor: Predictor
    seen: Array
    calibrator: Calibrator | None

    def joint(self, x: Array) -> Joint:
        scores = self.predictor(x)
        if self.calibrator is None:
            groups = nearest_distributions(scores, self.grouping.sizes, self.seen)
            return Joint.product(self.grouping, groups)
        return Joint.product(self.grouping, self.calibrator([scores]))
