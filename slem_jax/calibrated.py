"""`Calibrated`: a joint with promises, over the probabilities of any other model."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.baselines.decompositions import as_method
from slem_jax.core.checks import Status, as_array, as_probabilities, first_failure
from slem_jax.core.fitting.answers import PROBABILITIES, answer_checked
from slem_jax.core.fitting.calibrator import Link
from slem_jax.core.fitting.holdout import Holdout, make_holdout
from slem_jax.core.fitting.layer import LayerModel, fit_layer
from slem_jax.core.fitting.problem import Problem, require_method
from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.fitting.training import finished, fit_rows, space_for
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import Grouping, freeze_partition, is_covered, make_grouping
from slem_jax.core.labels.space import LabelSpace, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import Stages, program
from slem_jax.core.pytree import is_traced, numpy_for, pytree, static
from slem_jax.core.rows import Rows
from slem_jax.ilf.factors import ILF, plan_grouping

FOLDS = 5  # of the rows, to get a method's held-out probabilities
MOST_CELLS, FEWEST_ROWS = 2**22, 1024  # past so many rows times classes, a sample of rows is used
LEAST = 1e-13  # a smaller probability says no more than this one


@pytree
class Calibrated(Method["CalibratedModel"]):
    """Calibrate another model's probabilities, learn how the targets go together, and obey rules.

    With no `method`, the features are that model's probabilities. `fit` takes them for rows that
    the model did not train on, and `predict` for new rows. Both take any of these forms:

    - one (n, K_j) array for each target, as scikit-learn gives them;
    - one (n, q) array with each binary target's chance of a 1;
    - a `Joint`, of which the marginals are used;
    - a DataFrame with the columns of `probability_table`, whose names the model then keeps.

    Attributes:
        method: A method or a scikit-learn classifier that has probabilities. It is fitted on five
            folds of the rows to get held-out ones, and then on all. The features are then its own.
        grouping: Groups of targets that have one table each and are independent of each other, as
            for `make_grouping`. So "singletons" means no dependence. By default it is learned.

    >>> held_out = sj.cross_validate(sj.SLEM(), key, x, y, folds=3).probabilities
    >>> layer = sj.fit(sj.Calibrated(), key, held_out, y)
    >>> sj.predict(layer, sj.predict_proba(model, x)).shape
    (60, 3)
    """

    method: Any = None
    _: dataclasses.KW_ONLY
    grouping: Any = static(default=None)

    def __post_init__(self) -> None:
        object.__setattr__(self, "method", as_method(self.method))
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))

    @property
    def supports(self) -> Support:
        inner = Support() if self.method is None else self.method.supports
        tracing = inner.tracing and self.grouping != ILF
        own = {"missing_labels": True, "rules": True, "gaps": True, "stages": True}
        own["padding"] = own["stacking"] = self.method is None
        return Support(tracing, inner.weights, saving=inner.saving, **own)

    def check(self) -> Array | bool:
        if self.method is None:
            return True
        require_method(self.method)
        if not self.method.supports.probabilities:
            raise ValueError(
                f"{type(self.method).__name__} gives no probabilities here, so there are none to "
                "calibrate; use a method or a learner that does"
            )
        return self.method.check()

    def accept(self, x: Any, space: Any) -> tuple[Self, Any, Any]:
        if self.method is not None:
            method, x, space = self.method.accept(x, space)
            return dataclasses.replace(self, method=method), x, space
        if space is None and isinstance(x, Joint):
            space = x.space
        p, classes = side_by_side(x, getattr(space, "classes", space))
        return self, p, LabelSpace(classes) if space is None else space

    def features(self, default: Any) -> None:
        return None

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        if self.method is not None:  # which may find that it needs the rows
            self.method.plan(key, space_for(self.method, space), shape, rows)
        grouping = self.grouping and plan_grouping(space, self.grouping, rows)
        return dataclasses.replace(self, grouping=grouping)

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "CalibratedModel":
        stages = Stages()
        holdout = stages.add(_hold_out, rows, space, work="once")
        return _fit(stages, rows, holdout, space, self.grouping)

    def assemble(self, key: Array, problem: Problem, mesh: Any) -> "CalibratedModel | None":
        if self.method is None:
            return None
        rows, space = problem.rows, problem.space
        if len(rows.x) < FOLDS:
            raise ValueError(f"Calibrated(method) needs {FOLDS} rows or more, to hold some out")
        holdout = _hold_out(rows, space, work="once")
        base = fit_rows(self.method, key, problem, mesh)
        folds = numpy_for(holdout).asarray(holdout.folds) % FOLDS
        p, status = jnp.zeros((len(rows.x), sum(space.classes)), rows.x.dtype), base.status
        for own in (folds == fold for fold in range(FOLDS)):
            others = problem._replace(rows=rows._replace(weights=rows.weights * ~own))
            model = fit_rows(self.method, key, others, mesh)
            p = jnp.where(own[:, None], answer_checked(model, rows.x, PROBABILITIES), p)
            status = jnp.where(status == Status.OK, model.status, status)
        readable = None if is_traced(rows) else rows
        grouping = self.grouping and plan_grouping(space, self.grouping, readable)
        model = _fit(Stages(), rows._replace(x=p), holdout, space, grouping)
        status = jnp.where(status == Status.OK, model.status, status)
        model = dataclasses.replace(model, base=base, status=status, class_shares=base.class_shares)
        return finished(model, space, rows.x.shape[1], rows.x.dtype, None)


@pytree
class CalibratedModel(LayerModel):
    """A fitted `Calibrated`.

    Attributes:
        zero: The chance that stands for a probability of exactly 0: how often such a class came
            true among the held-out rows.
        base: The model that gives the probabilities; None if the user gives them.
    """

    zero: Array
    base: Model | None = None

    @property
    def traces(self) -> bool:  # type: ignore[override]
        return self.base is None or self.base.traces

    def accept(self, x: Any) -> Any:
        return side_by_side(x, self.space.classes)[0] if self.base is None else self.base.accept(x)

    def joint(self, x: Array) -> Joint:
        p = x if self.base is None else answer_checked(self.base, x, PROBABILITIES)
        return self.coupling(self.calibrator([_logs(p, self.zero)]))


def side_by_side(given: Any, classes: Any) -> tuple[Any, tuple[int, ...]]:
    """Check probabilities in any form. Return them as one (n, sum of K_j) array, and the K_j."""
    parts = given.marginals() if isinstance(given, Joint) else given
    if classes is not None and getattr(given, "shape", ())[1:] == (sum(classes),):
        parts = numpy_for(given).split(as_array(given, "x"), np.cumsum(classes)[:-1], axis=1)
    parts = as_probabilities(parts, "x")
    found = tuple(part.shape[1] for part in parts)
    if classes is not None and found != tuple(classes):
        raise ValueError(
            f"x has probabilities for targets of {found} classes, but the label space has "
            f"{tuple(classes)}; give one (rows, classes) array for each target, with every class"
        )
    p = numpy_for(parts).hstack(parts)
    if not is_traced(p) and (blank := np.isnan(p).any(axis=1)).any():
        raise ValueError(f"x must hold probabilities, but row {blank.argmax()} has NaN")
    return p, found


def _logs(p: Array, zero: Array) -> Array:
    """Return ln p, with `zero` in place of 0. What is no probability becomes NaN."""
    logs = jnp.log(jnp.maximum(jnp.where(p <= 0, zero, p), LEAST))
    return jnp.where(jnp.abs(p - 0.5) < 0.51, logs, jnp.nan)


@program()
def _hold_out(rows: Rows, space: LabelSpace) -> Holdout:
    """Pick the rows that the layer is fitted to, which are all unless they are very many."""
    return make_holdout(rows, max(MOST_CELLS // sum(space.classes), FEWEST_ROWS))


def _fit(
    stages: Stages, rows: Rows, holdout: Holdout, space: LabelSpace, given: Grouping | None
) -> CalibratedModel:
    """Fit the layer to rows whose features are held-out probabilities."""
    link, logs, held, zero, status = stages.add(_prepare, rows, holdout, space, given, work="once")
    fields = fit_layer(stages, link, [logs], held, space, given)
    return stages.finish(CalibratedModel(zero, status=status, **fields))


@program()
def _prepare(rows: Rows, holdout: Holdout, space: LabelSpace, given: Grouping | None) -> tuple:
    """Return what `fit_layer` takes, and then the model's `zero` and its status."""
    held, p = holdout.held(rows), rows.x[holdout.rows]
    zeros, truths = (p <= 0).astype(p.dtype), one_hot_classes(space, held.y, p.dtype)
    count, wrong = (jnp.sum(matmul(held.weights, own)) for own in (zeros, zeros * truths))
    zero = (wrong + 0.5) / (jnp.maximum(count, jnp.sum(held.weights)) + 1)
    logs = _logs(p, zero)
    status = first_failure(
        (~jnp.any(jnp.isnan(logs) & (held.weights[:, None] > 0)), Status.BAD_FEATURES),
        (given is None or is_covered(given, held.y, held.weights), Status.BAD_LABELS),
    )
    plain = make_grouping(space.without_rules, "singletons")
    link = Link(jnp.ones(plain.size, bool), plain, (True,), foreign=True)
    return link, logs, held, zero, status
