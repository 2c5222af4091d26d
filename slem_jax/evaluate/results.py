"""What a study's cells gave, and its scores.

Scoring each fold's held-out rows, by our metrics or the user's.
"""

import functools
import inspect
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from slem_jax.core.checks import Status
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS, Known
from slem_jax.core.metrics.probabilities import against_the_rest, mean_surprise
from slem_jax.core.programs import running_seconds
from slem_jax.evaluate.study import Study

PENDING = -1  # the status of a cell that has not been run


class Outputs(NamedTuple):
    """What a model gave for some rows: labels, side-by-side probabilities, ln p of the truth."""

    labels: Any
    probabilities: Any = None
    log_prob: Any = None
    leave_one_out: Any = None


class Results:
    """Each cell's status, (points, folds), and `Outputs`, each (points, folds, held rows, ...)."""

    def __init__(self, study: Study) -> None:
        self.study, space, dtype = study, study.space, study.rows.x.dtype
        self.status = np.full((math.prod(study.shape), len(study.held)), PENDING, np.int8)
        self.seconds, self.clock = np.zeros(self.status.shape), running_seconds()
        self.recovered = 1.0  # the least share of its training rows that a codebook gave back
        shape = (*self.status.shape, study.held.shape[1])
        labels = np.full((*shape, space.n_dims), -1, np.min_scalar_type(-max(space.classes)))
        self.outputs = Outputs(labels)
        if study.with_probabilities:
            probabilities = np.zeros((*shape, sum(space.classes)), dtype)
            self.outputs = Outputs(
                labels, probabilities, np.zeros(shape, dtype), labels.astype(dtype)
            )

    @property
    def pending(self) -> np.ndarray:
        """Which cells are still to be run."""
        return self.status == PENDING

    def record(
        self, points: Any, folds: Any, outputs: Outputs, status: Any, recovered: Any
    ) -> None:
        """Store some cells. A fit whose held-out predictions are not finite has failed too."""
        for kept, new in zip(self.outputs, outputs):
            if kept is not None:
                kept[points, folds] = new
        if recovered is not None:
            self.recovered = min(self.recovered, float(np.min(recovered)))
        no_labels = (np.asarray(outputs.labels) < 0).any(axis=(-2, -1))
        unusable = (np.asarray(status) == Status.OK) & no_labels
        self.status[points, folds] = np.where(unusable, Status.SOLVE_FAILED, status)
        # Cells that ran together share their time evenly.
        ran = np.zeros(self.status.shape, bool)
        ran[points, folds], now = True, running_seconds()
        self.seconds[ran], self.clock = (now - self.clock) / max(ran.sum(), 1), now

    def scores(self) -> dict[str, np.ndarray]:
        """Each metric, shaped (*grid, folds), with NaN for a failed cell."""
        found = self._scores(self.outputs, self.status == Status.OK)
        return {name: values.reshape(*self.study.shape, -1) for name, values in found.items()}

    def majority(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The scores and the predictions of guessing the training rows' commonest classes."""
        study, folds = self.study, []
        for train, held in zip(study.splits.train, study.held):
            shares = class_shares(study.space, study.rows.y, study.rows.weights * train)
            folds.append(majority_outputs(study.space, shares, study.rows.y[held]))
        outputs = jax.tree.map(lambda *parts: np.stack(parts)[None], *folds)
        scores = self._scores(outputs, np.ones((1, len(folds)), bool))
        guesses = self.by_row(outputs.labels, -1)[0]
        return {name: values[0] for name, values in scores.items()}, guesses

    def _scores(self, outputs: Outputs, sound: np.ndarray) -> dict[str, np.ndarray]:
        study = self.study
        truth = study.rows.y[study.held]
        weights = study.rows.weights[study.held] * (study.held >= 0) * (truth >= 0).all(axis=2)
        labels = outputs.labels.astype(self.outputs.labels.dtype)
        main = zip(MAIN_METRICS, _main_scores(truth, labels, weights))
        scores = {name: np.where(sound, values, np.nan) for name, values in main}
        scores |= {name: np.full(sound.shape, np.nan) for name in study.metrics}
        for point, fold in np.argwhere(sound) if study.metrics else ():
            used = weights[fold] > 0
            own = Outputs(*(None if part is None else part[point, fold, used] for part in outputs))
            rows = truth[fold, used], own, weights[fold, used]
            for name, metric in study.metrics.items():
                scores[name][point, fold] = score(metric, study.space, *rows)
        return scores

    def by_row(self, values: np.ndarray, blank: Any) -> np.ndarray:
        """Outputs of each row when it was held out: (points, n, k), or (points, repeats, n, k)."""
        rows = np.stack([self.study.splits.by_row(point, blank) for point in values])
        return rows[..., : self.study.n_scored, :]

    def predictions(self) -> np.ndarray:
        """The labels by row, with the grid's axes first."""
        labels = self.by_row(self.outputs.labels, -1).astype(np.int32)
        return labels.reshape(*self.study.shape, *labels.shape[1:])


@jax.jit
def _main_scores(truth: Array, labels: Array, weights: Array) -> list[Array]:
    def of_folds(name: str, point: Array) -> Array:
        return jax.vmap(KNOWN_METRICS[name].function)(truth, point, weights)

    return [jax.lax.map(functools.partial(of_folds, name), labels) for name in MAIN_METRICS]


def score(
    metric: Known,
    space: LabelSpace,
    y: np.ndarray,
    out: Outputs,
    weights: Any,
) -> float:
    """Score one fold by one metric."""
    if metric.takes == "joint":
        return float(mean_surprise(out.log_prob, y, weights))
    function, second = metric.function, out.labels.astype(np.int32)
    if metric.takes != "labels":
        second = np.split(out.probabilities, np.cumsum(space.classes)[:-1], axis=1)
    if metric.takes == "scores":
        truth, second = against_the_rest(y, second)
        y = truth.astype(np.int32)
    if (weights == 1).all():
        return float(function(y, second))
    for name in {"weights", "sample_weight"} & {*inspect.signature(function).parameters}:
        return float(function(y, second, **{name: weights}))
    raise TypeError("with row weights, a metric must take `weights` or `sample_weight`")


def class_shares(space: LabelSpace, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's share of its target's labels, side by side."""
    counts = [np.bincount(c[c >= 0], weights[c >= 0], k) for c, k in zip(y.T, space.classes)]
    return np.concatenate([count / (count.sum() or 1) for count in counts])


def majority_outputs(space: LabelSpace, shares: np.ndarray, y: np.ndarray) -> Outputs:
    """The guess that ignores the features, for rows with labels y."""
    parts = np.split(shares, np.cumsum(space.classes)[:-1])
    with np.errstate(divide="ignore"):
        each = [np.log(np.append(p, 0)[c]) for p, c in zip(parts, y.T)]
    log_prob = np.sum(each, axis=0, where=y.T >= 0)
    labels = np.broadcast_to([p.argmax() for p in parts], y.shape)
    return Outputs(labels, np.broadcast_to(shares, (len(y), len(shares))), log_prob)


def confusion(truth: np.ndarray, found: np.ndarray, size: int, weights: Any = 1.0) -> np.ndarray:
    """The weight of each (true class, predicted class), over the rows that have both."""
    truth, weights = (np.broadcast_to(part, found.shape) for part in (truth, weights))
    kept = (found >= 0) & (truth >= 0)
    cells = truth[kept] * size + found[kept]
    return np.bincount(cells, weights[kept], size * size).reshape(size, size)
