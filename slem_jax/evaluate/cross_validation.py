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
from slem_jax.evaluate.results import by_target


@dataclasses.dataclass(frozen=True, repr=False)
class CrossValidation:
    """The result of `cross_validate`.

    An array with a line for each row gains a first axis if rows are held out more than once.

    Attributes:
        scores: The value in each fold, (folds,), of "hamming_score", "exact_match",
            "sub_exact_match" and any further `metrics`.
        predictions: (n, q), each row's labels as predicted while it was held out; -1 if it never
            was.
        folds: (n,), each row's fold; -1 if it was never held out.
        probabilities: Each row's held-out probabilities, as one (n, K_j) array for each target; or
            None if the method has none.
        majority: The scores in each fold of guessing the training rows' commonest classes.
        guesses: (n, q), the labels that this guess predicted.
        y: (n, q), the true labels.
        weights: (n,), the rows' weights.
        names: The names of the features, the targets and their classes.
        seconds: (folds,), each fold's time to fit and predict, without compiling.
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
        """Give a target's confusion matrix, (true class, predicted class), over held-out rows.

        Args:
            target: The target's number.
            majority: Whether to count the majority guess's predictions in place of the method's.
        """
        found = (self.guesses if majority else self.predictions)[..., target]
        truth, weights = np.broadcast_arrays(self.y[:, target], self.weights, found)[:2]
        kept, size = (found >= 0) & (truth >= 0), len(self.names.classes[target])
        cells = truth[kept] * size + found[kept]
        return np.bincount(cells, weights[kept], size * size).reshape(size, size)

    def report(self) -> Any:
        """Give a DataFrame with the scores of each class of each target, over held-out rows.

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
        """Show each score's mean beside the majority guess's."""
        lines = [
            f"  {with_arrow(name, self.better)} {np.mean(values):.3f} "
            f"(majority guess {np.mean(self.majority[name]):.3f})"
            for name, values in self.scores.items()
        ]
        title = f"CrossValidation of {len(self.y):,} rows, means of {len(self.seconds)} folds:"
        return "\n".join([title, *lines])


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
    """Score a method on held-out folds. Each fold is `fit` on that fold's training rows.

    Preprocessing is learned in each fold, and only rows with every label are scored.

    Args:
        method: A method such as `SLEM()`, or a scikit-learn classifier.
        key: A PRNG key, which shuffles the rows and seeds each fit.
        x: The features, (n, d); or a `Dataset`, without `y`.
        y: The classes, (n, q), numbered from 0.
        folds: A count, to shuffle the rows by `key`, with copies of a row kept together. Or each
            row's fold number, (n,) or (repeats, n); a scikit-learn splitter; or (train, test) pairs
            of row numbers. By default they are a `Dataset`'s own folds, and else 10.
        loss: What the predictions should be best at: "subset" for whole rows, "hamming" for single
            labels, or "f1" for the F1 of binary targets.
        balance: The targets, by number or name, in which to be best at balanced accuracy.
        costs: For some targets, by number or name, a matrix of the costs of true class by predicted
            class, or a dict such as `{"fatal": 10}` of what missing a class costs.
        metrics: More scores: a list of the names of ours, such as "log_loss" and "roc_auc"; or a
            dict of any names, with your own functions or `Metric`s.
        repeats: How many shuffles to make. 5x2 cross-validation is `folds=2, repeats=5`.
        space: Each target's number of classes, and any rules. By default it is read from `y`.
        weights: (n,), each row's weight, both in the fits and in the scores.
        observed: (n, q), False where a label is missing.
        groups: (n,), each row's group, such as its subject. A count of folds keeps a group whole,
            as does each fit that holds rows out from itself. A splitter gets the groups too.
        memory: The bytes that a device may spend on folds that run side by side. At least one runs.
        mesh: The devices to spread the folds over.
        progress: A function that is called with the number of folds done and of folds in all.

    Raises:
        FitError: If the fit of any fold fails.

    >>> sj.cross_validate(sj.SLEM(), key, x, y, folds=3).scores["exact_match"].shape
    (3,)
    """
    (results,) = evaluate(
        {type(method).__name__: method}, {"data": x}, None, key, y, folds, progress,
        loss=loss, balance=balance, costs=costs, metrics=metrics, repeats=repeats,
        space=space, weights=weights, observed=observed, groups=groups, memory=memory, mesh=mesh,
    )  # fmt: skip
    study, outputs, probabilities, checks = results.study, results.outputs, None, None
    if study.with_probabilities:
        probabilities = by_target(study.space, results.by_row(outputs.probabilities, np.nan)[0])
        checks = results.by_row(outputs.leave_one_out, np.nan)[0]
    scored = study.rows.take(slice(study.n_scored))
    return CrossValidation(
        results.scores(), results.predictions(), study.folds, probabilities, *results.majority(),
        np.asarray(scored.y), np.asarray(scored.weights), study.names, results.seconds[0],
        study.better, checks,
    )  # fmt: skip
