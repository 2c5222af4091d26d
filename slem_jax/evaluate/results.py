"""What a study's cells gave, and the one way in which outputs are scored."""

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
    """What models gave for some rows. Each array begins with the axes (points, folds, rows).

    Attributes:
        labels: (..., q), the predicted classes.
        probabilities: (..., classes), the probabilities of all targets' classes, side by side.
        log_prob: The log probability of each whole true row.
        leave_one_out: (..., q), each true label's probability given the row's other labels.
    """

    labels: Any
    probabilities: Any = None
    log_prob: Any = None
    leave_one_out: Any = None


class Truth(NamedTuple):
    """The true labels of the rows that each fold holds out, against which outputs are scored.

    Attributes:
        space: The targets' classes.
        y: (folds, h, q), the labels, with -1 for a missing one.
        weights: (folds, h), each row's weight, which is 0 if the row does not count.
        metrics: The scores to give beyond the main three.
    """

    space: LabelSpace
    y: np.ndarray
    weights: np.ndarray
    metrics: dict[str, Known]

    def score(self, outputs: Outputs, sound: Any = True) -> dict[str, np.ndarray]:
        """Give each metric's scores, (points, folds). A cell that is not `sound` scores NaN."""
        labels = outputs.labels.astype(_label_type(self.space), copy=False)
        sound = np.broadcast_to(sound, labels.shape[:2])
        # Every sweep needs the main three, so one program computes them for all its cells.
        main = zip(MAIN_METRICS, _main_scores(self.y, labels, self.weights))
        scores = {name: np.where(sound, values, np.nan) for name, values in main}
        for name, metric in self.metrics.items():
            scores[name] = np.full(sound.shape, np.nan)
            for point, fold in np.argwhere(sound):
                scores[name][point, fold] = self._score_cell(metric, outputs, point, fold)
        return scores

    def _score_cell(self, metric: Known, outputs: Outputs, point: int, fold: int) -> Any:
        """Call one metric on the rows that count in one cell, in the form that it takes."""
        used = self.weights[fold] > 0
        y, weights, cell = self.y[fold, used], self.weights[fold, used], (point, fold, used)
        if metric.takes == "joint":
            return float(mean_surprise(outputs.log_prob[cell], y, weights))
        found = outputs.labels[cell].astype(np.int32)
        if metric.takes != "labels":
            found = by_target(self.space, outputs.probabilities[cell])
        if metric.takes == "scores":
            flags, found = against_the_rest(y, found)
            y = flags.astype(np.int32)
        if (weights == 1).all():
            return float(metric.function(y, found))
        for name in {"weights", "sample_weight"} & {*inspect.signature(metric.function).parameters}:
            return float(metric.function(y, found, **{name: weights}))
        raise TypeError("with row weights, a metric must take `weights` or `sample_weight`")

    def guess(self, shares: np.ndarray) -> Outputs:
        """Give the majority guess's outputs, from each fold's class shares, (folds, classes)."""
        starts = np.cumsum([0, *self.space.classes[:-1]])
        of_truth = shares[np.arange(len(shares))[:, None, None], starts + np.maximum(self.y, 0)]
        with np.errstate(divide="ignore"):
            log_prob = np.log(of_truth).sum(axis=2, where=self.y >= 0)
        labels = np.stack([own.argmax(axis=1) for own in by_target(self.space, shares)], axis=1)
        labels = np.broadcast_to(labels[:, None], (1, *self.y.shape))
        shares = np.broadcast_to(shares[:, None], (1, *self.weights.shape, shares.shape[1]))
        return Outputs(labels, shares, log_prob[None])


class Results:
    """The cells of a study, which fill up as it runs.

    Attributes:
        status: (points, folds), each cell's `Status`, or `PENDING`.
        seconds: (points, folds), each cell's time to fit and predict.
        outputs: What each cell's model gave for its held-out rows.
        recovered: The least share of its training rows that any cell's codebook gave back.
    """

    def __init__(self, study: Study) -> None:
        """Make room for every cell of the study, and mark each as pending."""
        self.study, space, (x, y, weights, *_) = study, study.space, study.rows
        self.status = np.full((math.prod(study.shape), len(study.held)), PENDING, np.int8)
        self.seconds, self.clock, self.recovered = np.zeros(self.status.shape), 0.0, 1.0
        counted = (study.held >= 0) & (y[study.held] >= 0).all(axis=2)
        self.truth = Truth(space, y[study.held], weights[study.held] * counted, study.metrics)
        shape = (*self.status.shape, study.held.shape[1])
        labels = np.full((*shape, space.n_dims), -1, _label_type(space))
        ends = [(sum(space.classes),), (), (space.n_dims,)] if study.with_probabilities else []
        self.outputs = Outputs(labels, *(np.zeros(shape + end, x.dtype) for end in ends))

    @property
    def pending(self) -> np.ndarray:
        """Tell which cells are still to be run, (points, folds)."""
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
        """Give each metric's scores, (*grid, folds), with NaN for a failed cell."""
        found = self.truth.score(self.outputs, self.status == Status.OK)
        return {name: values.reshape(*self.study.shape, -1) for name, values in found.items()}

    def majority(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Give the scores, (folds,), and the predictions by row of the majority guess."""
        space, rows = self.study.space, self.study.rows
        shares = [class_shares(space, rows.y, rows.weights * t) for t in self.study.splits.train]
        guess = self.truth.guess(np.array(shares))
        scores = {name: values[0] for name, values in self.truth.score(guess).items()}
        return scores, self.by_row(guess.labels, -1)[0]

    def by_row(self, values: np.ndarray, blank: Any) -> np.ndarray:
        """Rearrange the folds' outputs by row, as (points, n, k) or (points, repeats, n, k)."""
        rows = np.stack([self.study.splits.by_row(point, blank) for point in values])
        return rows[..., : self.study.n_scored, :]

    def predictions(self) -> np.ndarray:
        """Give each row's held-out labels, with the grid's axes first."""
        labels = self.by_row(self.outputs.labels, -1).astype(np.int32)
        return labels.reshape(*self.study.shape, *labels.shape[1:])


@jax.jit
def _main_scores(truth: Array, labels: Array, weights: Array) -> list[Array]:
    """Compute each of the three main scores for all cells, as (points, folds)."""

    def of_folds(name: str, point: Array) -> Array:
        """Compute one score for each fold of one point."""
        return jax.vmap(KNOWN_METRICS[name].function)(truth, point, weights)

    return [jax.lax.map(functools.partial(of_folds, name), labels) for name in MAIN_METRICS]


def _label_type(space: LabelSpace) -> np.dtype:
    """Choose the smallest type that holds every class number and -1."""
    return np.min_scalar_type(-max(space.classes))


def by_target(space: LabelSpace, values: np.ndarray) -> Any:
    """Split a last axis that has all the classes side by side into one array for each target."""
    return np.split(values, np.cumsum(space.classes)[:-1], axis=-1)


def class_shares(space: LabelSpace, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each class's weighted share of its target's labels, with the targets side by side."""
    counts = [np.bincount(c[c >= 0], weights[c >= 0], k) for c, k in zip(y.T, space.classes)]
    return np.concatenate([count / (count.sum() or 1) for count in counts])
