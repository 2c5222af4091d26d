"""A method that picks its own settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from slem_jax.baselines.decompositions import as_method
from slem_jax.core.checks import check_choice, check_count
from slem_jax.core.clusters import originals_on_host
from slem_jax.core.fitting.problem import Problem, require_method
from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.fitting.training import fit_rows
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS
from slem_jax.core.pytree import is_traced, pytree, static
from slem_jax.core.rows import Rows
from slem_jax.evaluate.splits import make_splits
from slem_jax.evaluate.study import KEY, check_grid
from slem_jax.evaluate.sweeps import named_methods, sweep


@pytree
class Tuned(Method[Model]):
    """A method that sweeps inner folds of its training rows, and then fits the best on them all.

    Under `cross_validate` each fold chooses for itself, so the score is not optimistic. The model
    is that of the chosen method, and `model.chosen` says which.

    Attributes:
        method: A method; or a list or dict of them, to choose structure too.
        grid: The values to try of any numeric settings, by path or by bare name, such as `{"lam":
            [0.1, 1, 10]}`.
        folds: A count, or a scikit-learn splitter. A fit's `groups`, and copies of a row, stay
            together.
        metric: The score to be best at: the name of one of ours, a function or a `Metric`.
        loss: The loss under which the inner folds predict: "subset", "hamming" or "f1".

    >>> sj.fit(sj.Tuned(sj.SLEM(), {"lam": [1e-4, 1]}), key, x, y).chosen
    {'lam': 1.0}
    """

    method: Any = static()
    grid: Any = static(default=None)
    folds: Any = static(default=3)
    _: dataclasses.KW_ONLY
    metric: Any = static(default="exact_match")
    loss: str = static(default="subset")

    @property
    def _candidates(self) -> list[Method]:
        """List the methods to choose among."""
        return list((named_methods(self.method) or {"": as_method(self.method)}).values())

    @property
    def supports(self) -> Support:
        """Report what every candidate supports. The choice itself cannot be traced."""
        each = [dataclasses.astuple(method.supports) for method in self._candidates]
        return Support(False, *np.all(each, axis=0).tolist()[1:5])

    def check(self) -> bool:
        """Refuse a metric, folds or a grid that does not suit every candidate."""
        if isinstance(self.metric, str):
            check_choice("metric", self.metric, KNOWN_METRICS)
        if not hasattr(self.folds, "split"):
            check_count("folds", self.folds, 2)
        if not isinstance(grid := self.grid or {}, Mapping) or KEY in grid:
            raise ValueError(
                "the grid must be a dict of settings, such as {'lam': [0.1, 1, 10]}; to choose "
                "among methods, give a list of them as the first argument"
            )
        for method in self._candidates:
            require_method(method)
            check_grid(method, grid, float)
        return True

    def accept(self, x: Any, space: Any) -> tuple["Tuned", Any, Any]:
        """Let each candidate take the features and the label space in its own form."""
        named = named_methods(self.method)
        methods, rows, spaces = zip(*(method.accept(x, space) for method in self._candidates))
        method = methods[0] if named is None else dict(zip(named, methods))
        # If one candidate does not take this form, x stays as it is, and is refused.
        x = rows[0] if all(np.ndim(own) == 2 for own in rows) else x
        return dataclasses.replace(self, method=method), x, spaces[0]

    def assemble(self, key: Array, problem: Problem, mesh: Any) -> Model:
        """Sweep the problem's rows, fit the best method to them all, and record the choice."""
        if is_traced((key, problem.rows)):
            raise ValueError("Tuned cannot choose under jit or vmap; sweep first, and fit the best")
        name = self.metric if isinstance(self.metric, str) else "the metric"
        more = None if name in MAIN_METRICS else {name: self.metric}
        with jax.core.eval_context():  # the host drives the sweep, even inside a user's jit
            rows = problem.rows.take(np.flatnonzero(problem.rows.weights))
            inner = Problem(rows, problem.space, problem.preparation, problem.names)
            grid, folds = self.grid or {}, self._inner_folds(key, jax.device_get(rows))
            result = sweep(self.method, grid, key, inner, None, folds, loss=self.loss, metrics=more)
        model = fit_rows(result.best_method(name), key, problem, mesh)
        chosen = (*model.choices, *result.best_settings(name).items())
        return dataclasses.replace(model, choices=chosen)

    def _inner_folds(self, key: Array, rows: Rows) -> Any:
        """Return `folds`, with copies of held-out rows taken out of a splitter's training rows."""
        if rows.groups is not None or not hasattr(self.folds, "split"):
            return self.folds
        originals = originals_on_host(rows)
        splits = make_splits(key, rows, np.zeros(0, int), self.folds, 1)
        return [
            (train & ~np.isin(originals, originals[held]), held)
            for train, held in zip(splits.train, splits.held)
        ]

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        """Choose and fit on rows that need no preparation."""
        return fit_rows(self, key, Problem(rows, space))
