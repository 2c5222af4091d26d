"""AutoSLEM: SLEM with its kernel, its grouping and its probabilities learned from the data."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.checks import check_count
from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import pytree, static
from slem_jax._core.status import Status, first_failure
from slem_jax.labels.dependence import (
    MAX_COLUMNS,
    LearnedGrouping,
    learn_grouping,
    residual_dependence,
)
from slem_jax.labels.grouping import (
    Grouping,
    freeze_partition,
    is_covered,
    make_grouping,
    membership,
    one_hot_groups,
    partition_of,
)
from slem_jax.labels.space import LabelSpace, one_hot_classes
from slem_jax.learning.calibration import (
    CALIBRATION_ROWS,
    Calibrator,
    calibrate,
    calibration_rows,
)
from slem_jax.learning.protocol import Method, Model, Rows, Support, model_fields
from slem_jax.regression.base import Predictor
from slem_jax.regression.choice import choose_rank, kernel_regressor
from slem_jax.regression.kernels import Linear
from slem_jax.slem.ranks import Ranks, fit_ranks
from slem_jax.slem.relevance import learn_kernel, relevances


@pytree
class AutoSLEM(Method):
    """The most accurate method here. It needs no settings and no scaling.

    It ranks the features, learns a weight for each and the ridge on the leave-one-out error, and
    regresses the class indicators. From the leave-one-out predictions it then groups the
    dimensions whose errors go together, and calibrates each group's joint distribution.

    Attributes:
        grouping: A grouping to use instead of learning one, as for `make_grouping`.
        steps: The gradient steps on the kernel.
        rank: Use Nystrom with this many centres; 0 forces the exact kernel. By default it is exact
            up to 20,000 rows.
    """

    _: dataclasses.KW_ONLY
    grouping: Any = static(default=None)
    steps: int = static(default=40)
    rank: int | None = static(default=None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))

    @property
    def supports(self) -> Support:
        return Support()

    def check(self) -> Array | bool:
        check_count("steps", self.steps, 0)
        check_count("rank", self.rank or 0, 0)
        return True

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        grouping = self.grouping
        if grouping is not None:
            grouping = make_grouping(space, grouping, None if rows is None else rows.y)
        rank = choose_rank(shape, "AutoSLEM") if self.rank is None else self.rank
        return dataclasses.replace(self, grouping=grouping, rank=rank)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        (n, d), classes = shape, sum(space.classes)
        picked = min(n, CALIBRATION_ROWS)
        regression = kernel_regressor(Linear(), self.rank or 0).workspace(n, d)
        left_out = picked * (min(self.rank or n, n) + 4 * (MAX_COLUMNS + classes))
        return regression + left_out + 4 * n * (d + classes) + 6 * classes**2

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "AutoSLEMModel":
        x, y, weights = rows
        # The ridge is learned, so only the weights' ratios matter.
        weights = weights * jnp.sum(weights > 0, dtype=x.dtype) / jnp.sum(weights)
        tuning_key, centres_key = jax.random.split(key)
        ranks = fit_ranks(x, weights)
        ranked, one_hot = ranks(x), one_hot_classes(space, y, x.dtype)
        kernel, ridge = learn_kernel(
            tuning_key, ranked, one_hot, weights, space.classes, self.steps
        )
        factor = kernel_regressor(kernel, self.rank or 0).factor(
            centres_key, ranked, weights, ridge
        )
        solution = factor.solve(one_hot)

        picked, share = calibration_rows(weights)
        scores = factor.leave_one_out(one_hot, solution, picked)
        layout = self.grouping
        if layout is None:
            layout = learn_grouping(
                space, residual_dependence(space, one_hot[picked] - scores, share)
            )
        unseen = (matmul(weights, one_hot) == 0).astype(x.dtype)
        allowed = (matmul(membership(layout, x.dtype), unseen) == 0) & getattr(layout, "used", True)
        targets = one_hot_groups(layout, y[picked], x.dtype)
        calibrator = calibrate(scores, targets, share, space.classes, allowed, layout, mix=True)

        predictor = factor.predictor(solution)
        status = first_failure(
            (self.grouping is None or is_covered(layout, targets, share), Status.BAD_LABELS),
            (factor.is_accurate(one_hot, solution), Status.SOLVE_FAILED),
        )
        return AutoSLEMModel(
            ranks=ranks,
            predictor=predictor,
            calibrator=calibrator,
            joint=layout,
            relevances=relevances(jax.random.fold_in(key, 2), predictor, ranked, weights),
            ridge=ridge,
            **model_fields(space, x, status),
        )


@pytree
class AutoSLEMModel(Model):
    """A fitted `AutoSLEM`.

    Attributes:
        relevances: (d,), each feature's share of the variation in the predictions. They sum to 1.
        ridge: The learned penalty.
    """

    ranks: Ranks
    predictor: Predictor
    calibrator: Calibrator
    joint: LearnedGrouping | Grouping
    relevances: Array
    ridge: Array

    @property
    def layout(self) -> LearnedGrouping | Grouping:
        return self.joint

    @property
    def grouping(self) -> Grouping:
        """The groups of dimensions that are predicted jointly; see its `groups`."""
        if isinstance(self.joint, Grouping):
            return self.joint
        return make_grouping(self.space, partition_of(self.joint.owners))

    def distribution(self, x: Array) -> Array:
        return self.calibrator(self.predictor(self.ranks(x)), self.joint)
