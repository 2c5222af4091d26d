"""Cross-validation of one method."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.fitting.protocol import Method
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import with_arrow
from slem_jax.core.metrics.labels import ClassCounts
from slem_jax.evaluate.driver import evaluate
from slem_jax.evaluate.results import confusion


@dataclasses.dataclass(frozen=True, repr=False)
class CrossValidation:
    """The result of `cross_validate`.

    What has a line for each row gains a first axis if rows are held out more than once.

    Attributes:
        scores: "hamming_score", "exact_match", "sub_exact_match" and any `metrics`, each with one
            value a fold.
        predictions: (n, q), each row's labels as predicted while it was held out; else -1.
        folds: (n,), each row's fold; -1 if it was never held out.
        probabilities: Likewise one (n, K_j) array a target, or None if the method has none.
        majority: The `scores` of guessing the training rows' commonest classes.
        guesses: That guess's `predictions`.
        y, weights, names: What was predicted.
        seconds: Each fold's time to fit and predict, without compiling.
        better: Whether each score is better when "higher" or "lower".
        leave_one_out: (n, q), each true label's held-out probability given the row's other labels,
            or None if the method has no probabilities. The lowest are the likeliest to be wrong.
    """

    scores: dict[str, np.ndarray]
    predictions: np.ndarray
    folds: np.ndarray
    probabilities: list[np.ndarray] | None
    majority: dict[str, np.ndarray]
    guesses: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    names: Names
    seconds: np.ndarray
    better: dict[str, str] = dataclasses.field(default_factory=dict)
    leave_one_out: np.ndarray | None = None

    def counts(self, target: int, majority: bool = False) -> np.ndarray:
        """A target's confusion matrix, (true class, predicted class), over all held-out rows."""
        found = (self.guesses if majority else self.predictions)[..., target]
        return confusion(self.y[:, target], found, len(self.names.classes[target]), self.weights)

    def report(self) -> Any:
        """A DataFrame with a row for each class of each target, over all held-out rows.

        `support` and `predicted` count rows, by their weights. A ratio of 0 to 0 is 0.
        """
        import pandas as pd

        frames = []
        for target, (label, classes) in enumerate(zip(self.names.labels, self.names.classes)):
            counts = ClassCounts.of(self.counts(target))
            columns = {
                "label": label,
                "class": pd.Series(classes, dtype=object),
                "support": counts.support,
                "predicted": counts.predicted,
                "precision": counts.precision,
                "recall": counts.recall,
                "f1": counts.f1,
                "majority_f1": ClassCounts.of(self.counts(target, majority=True)).f1,
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        lines = [
            f"  {with_arrow(name, self.better)} {np.mean(values):.3f} "
            f"(majority guess {np.mean(self.majority[name]):.3f})"
            for name, values in self.scores.items()
        ]
        folds = len(self.scores["exact_match"])
        return "\n".join(
            [f"CrossValidation of {len(self.y):,} rows, means of {folds} folds:", *lines]
        )


def cross_validate(
    method: Method,
    key: Array,
    x: Any,
    y: Any = None,
    folds: Any = None,
    *,
    loss: str = "subset",
    balance: Any = (),
    costs: Any = None,
    metrics: Any = None,
    repeats: int = 1,
    space: LabelSpace | None = None,
    weights: Any = None,
    observed: Any = None,
    groups: Any = None,
    memory: int | None = None,
    mesh: Mesh | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> CrossValidation:
    """Score `method` on held-out folds. Each is `fit(method, key, ...)` on its training rows.

    Args:
        method, key, x, y, space, observed: As for `fit`. Preprocessing is learned per fold, and
            only rows with every label are scored.
        folds: A count, to shuffle the rows by `key`, with copies of a row kept together. Or each
            row's fold number, (n,) or (repeats, n); a scikit-learn splitter; or (train, test) pairs
            of row numbers. By default a `Dataset`'s own folds, else 10.
        loss, balance, costs: As for `predict`.
        metrics: More scores: a list of the names of ours, such as "log_loss" and "roc_auc"; or a
            dict of any names, with your own functions or `Metric`s.
        repeats: How many shuffles: 5x2 cross-validation is `folds=2, repeats=5`.
        weights: As for `fit`. They weight the scores too.
        groups: As for `fit`. They also go to a splitter, and a count of folds keeps them whole.
        memory: The bytes a device may spend on folds that run side by side. At least one runs.
        mesh: Devices to spread the folds over.
        progress: Called with (folds done, folds in all).

    >>> sj.cross_validate(sj.SLEM(), key, x, y, folds=3).scores["exact_match"].shape
    (3,)
    """
    (results,) = evaluate(
        {type(method).__name__: method}, {"data": x}, None, key, y, folds, progress,
        loss=loss, balance=balance, costs=costs, metrics=metrics, repeats=repeats,
        space=space, weights=weights, observed=observed, groups=groups, memory=memory, mesh=mesh,
    )  # fmt: skip
    study = results.study
    probabilities, checks, scored = None, None, study.rows.take(slice(study.n_scored))
    if study.with_probabilities:
        by_row = results.by_row(results.outputs.probabilities, np.nan)[0]
        probabilities = np.split(by_row, np.cumsum(study.space.classes)[:-1], axis=-1)
        checks = results.by_row(results.outputs.leave_one_out, np.nan)[0]
    return CrossValidation(
        results.scores(), results.predictions(), study.folds, probabilities, *results.majority(),
        np.asarray(scored.y), np.asarray(scored.weights), study.names, results.seconds[0],
        study.better, checks,
    )  # fmt: skip
