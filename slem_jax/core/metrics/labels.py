"""Scores of predicted labels, and the checks of what they are given.

Every score skips a missing true label: -1 or NaN in an array, and a blank in a table. A prediction
that is missing in that way is wrong. A score with no true label to judge is NaN.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.core.checks import NULLS, as_array
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import is_traced, numpy_for
from slem_jax.core.rows import add_by_cell, as_weights


def hamming_score(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the share of all true labels that are predicted right. Missing ones are skipped.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(hamming_score([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    0.75
    """
    right, known = _hits(y, y_hat)
    return ratio_over_rows(right.sum(axis=1), known.sum(axis=1), weights)


def exact_match(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the share of rows in which every label that the row has is predicted right.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(exact_match([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    0.5
    """
    return _share_of_rows(y, y_hat, weights, most_wrong=0)


def sub_exact_match(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the share of rows in which at most one label that the row has is predicted wrong.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(sub_exact_match([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    1.0
    """
    return _share_of_rows(y, y_hat, weights, most_wrong=1)


def dimension_scores(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return each target's accuracy, (q,), over the rows that have its label.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> dimension_scores([[0, 2], [1, 1]], [[0, 2], [1, 0]]).tolist()
    [1.0, 0.5]
    """
    return ratio_over_rows(*_hits(y, y_hat), weights)


def balanced_accuracy(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the mean recall of the classes that occur in y, averaged over the targets.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(balanced_accuracy([[0], [0], [0], [1]], [[0], [0], [0], [0]]))
    0.5
    """
    counts, _ = _count_classes(y, y_hat, weights)
    return jnp.mean(counts.balanced_accuracy, where=counts.support.any(axis=1))


def macro_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the mean F1 of the classes that occur or are predicted, averaged over the targets.

    If every label is 0 or 1, only the positive class of each counts, as in scikit-learn.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(macro_f1([[1, 0], [0, 1]], [[1, 0], [0, 0]]))
    0.5
    """
    counts, positives = _count_classes(y, y_hat, weights)
    each = _mean_where(positives.f1, positives.support + positives.predicted > 0)
    return jnp.mean(each, where=counts.support.any(axis=1))


def micro_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the F1 of all the positives if every label is 0 or 1, and else the Hamming score.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> round(float(micro_f1([[1, 0], [0, 1]], [[1, 0], [0, 0]])), 3)
    0.667
    """
    counts, positives = _count_classes(y, y_hat, weights)
    return jnp.where(counts.support.any(), ClassCounts(*map(jnp.sum, positives)).f1, jnp.nan)


def example_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Return the mean over rows of the F1 of each row's labels, which must be 0 or 1.

    A row with no true and no predicted label scores 1, as it does for `predict(loss="f1")`.

    Args:
        y: (n, q), the true labels: an array, a sparse matrix or a table. A missing one is -1 or NaN
            in an array, and a blank in a table.
        y_hat: (n, q), the predicted labels. A missing one is wrong.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> round(float(example_f1([[1, 1], [0, 1]], [[1, 0], [0, 1]])), 3)
    0.833
    """
    y, y_hat, binary = _with_misses(y, y_hat)
    if not is_traced(binary) and not binary:
        raise ValueError("example_f1 needs binary targets, with labels of 0 or 1")
    hits = jnp.sum((y == 1) & (y_hat == 1), axis=1)
    total = jnp.sum(y == 1, axis=1) + jnp.sum(y_hat == 1, axis=1)
    each = jnp.where(total > 0, _ratio(2 * hits, total), 1)
    return ratio_over_rows(each, (y != -1).any(axis=1) & binary, weights)


class ClassCounts(NamedTuple):
    """The weight of each class's hits, true rows and predicted rows, along the last axis.

    The arrays may be NumPy's or JAX's. A ratio of 0 to 0 is 0.
    """

    hits: Any
    support: Any
    predicted: Any

    @classmethod
    def of(cls, confusion: np.ndarray) -> "ClassCounts":
        """Count from a confusion matrix, (true class, predicted class)."""
        return cls(np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0))

    @property
    def accuracy(self) -> Any:
        """Give the share of all rows that are predicted right."""
        return self.hits.sum(axis=-1) / self.support.sum(axis=-1)

    @property
    def precision(self) -> Any:
        """Give the share of each class's predictions that are right."""
        return _ratio(self.hits, self.predicted)

    @property
    def recall(self) -> Any:
        """Give the share of each class's true rows that are found."""
        return _ratio(self.hits, self.support)

    @property
    def f1(self) -> Any:
        """Give the harmonic mean of each class's precision and recall."""
        return _ratio(2 * self.hits, self.support + self.predicted)

    @property
    def balanced_accuracy(self) -> Any:
        """Give the mean recall of the classes that have true rows."""
        return _mean_where(self.recall, self.support > 0)


def _ratio(part: Any, whole: Any) -> Any:
    """Divide, and give 0 for a ratio of 0 to 0."""
    return part / (whole + (whole == 0))


def _mean_where(scores: Any, present: Any) -> Any:
    """Average scores over the classes that are present. The others must score 0."""
    return _ratio(scores.sum(axis=-1), present.sum(axis=-1))


def _with_misses(y: Any, y_hat: Any) -> tuple[Any, Any, Any]:
    """Code the labels, and say whether all are 0 or 1. If so, a predicted -1 is the wrong one."""
    y, y_hat = comparable(y, y_hat)
    binary = ((abs(y) <= 1) & (abs(y_hat) <= 1)).all()
    return y, numpy_for(y).where(binary & (y != -1) & (y_hat == -1), 1 - y, y_hat), binary


def _count_classes(y: Any, y_hat: Any, weights: Any) -> tuple[ClassCounts, ClassCounts]:
    """Count each target's classes, (q, classes), and then only those that F1 takes as positive.

    If every label is 0 or 1, only class 1 is positive. Otherwise every class is.
    """
    y, y_hat, binary = _with_misses(y, y_hat)
    (n, q), size = y.shape, 2 * len(y) + 2
    codes: Any
    if is_traced(y):
        both = jnp.vstack([y, y_hat])
        # Numbered by their rank, classes of any value fit a fixed shape.
        ranks = jax.vmap(lambda column: jnp.searchsorted(jnp.sort(column), column), 1, 1)(both)
        codes = jnp.where(binary, both == 1, ranks)
    else:
        columns = np.vstack([y, y_hat]).T
        numbered = [c == 1 if binary else np.unique(c, return_inverse=True)[1] for c in columns]
        codes = np.array(numbered, int).T
        size = max(int(codes.max()) + 1, 2)
    weights = as_weights(weights, n, jnp.result_type(float), relative=True)[:, None] * (y != -1)

    def count(classes: Any, amounts: Any) -> Array:
        """Add up the rows' amounts by target and class."""
        cells = classes + size * np.arange(q)[None]
        return add_by_cell(jnp.zeros(q * size, weights.dtype), cells, amounts).reshape(q, size)

    truth, found = codes[:n], codes[n:]
    hits = count(truth, weights * (y == y_hat))
    counts = ClassCounts(hits, count(truth, weights), count(found, weights))
    positive = jnp.where(binary, jnp.arange(size) == 1, True)
    return counts, ClassCounts(*(part * positive[None] for part in counts))


def _hits(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Say which labels are predicted right, and which are there to predict."""
    y, y_hat = comparable(y, y_hat)
    return (y == y_hat) & (y != -1), y != -1


def _share_of_rows(y: Any, y_hat: Any, weights: Any, most_wrong: int) -> Array:
    """Give the share of labelled rows in which at most `most_wrong` labels are wrong."""
    right, known = _hits(y, y_hat)
    return ratio_over_rows((known & ~right).sum(axis=1) <= most_wrong, known.any(axis=1), weights)


def ratio_over_rows(totals: Any, counts: Any, weights: Any) -> Array:
    """Divide the weighted sum of the rows' totals by that of their counts, along the first axis.

    A row whose count is 0 adds nothing, whatever its total. With no other row, the result is NaN.
    """
    dtype = jnp.result_type(float)
    parts = jnp.where(counts > 0, totals, 0).astype(dtype), jnp.asarray(counts, dtype)
    if weights is None:
        return jnp.sum(parts[0], axis=0) / jnp.sum(parts[1], axis=0)
    weights = as_weights(weights, len(totals), dtype, relative=True)
    return matmul(weights, parts[0]) / matmul(weights, parts[1])


def comparable(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Return true and predicted labels as integer arrays of one shape, with -1 where there is none.

    Where the true label is missing, the prediction is -1 too. If traced values are no labels, every
    label comes back as missing, which makes any score NaN.
    """
    (y, true_sound), (y_hat, sound) = as_classes(y, "y"), as_classes(y_hat, "y_hat")
    check_shapes(y, y_hat)
    xp = numpy_for(y, y_hat)
    known = (y != -1) & true_sound & sound
    return xp.where(known, y, -1), xp.where(known, y_hat, -1)


def check_shapes(y: Any, y_hat: Any) -> None:
    """Require true and predicted labels for the same rows and targets, of which there are some."""
    if y.ndim != 2 or y.shape != y_hat.shape or 0 in y.shape:
        raise ValueError(
            f"y and y_hat must have one shape, (rows, targets), not {y.shape} and {y_hat.shape}"
        )


def as_classes(labels: Any, name: str) -> tuple[Any, Any]:
    """Return class numbers, with -1 for each blank, and whether all of them were whole numbers.

    Raises:
        ValueError: If a value that can be read is a fraction or infinite.
    """
    if not hasattr(labels, "dtype") or labels.dtype == object:
        labels = np.asarray(labels)
    if labels.dtype == object:
        labels = np.where(np.isin(labels.astype(str), NULLS), -1, labels)
    labels = as_array(labels, f"the labels {name}")
    xp = numpy_for(labels)
    labels = xp.asarray(labels)
    if labels.dtype.kind in "biu":
        return labels.astype(int), True
    whole = xp.isfinite(labels) & (labels == xp.round(labels))
    bad = ~whole & ~xp.isnan(labels)
    if not is_traced(bad) and bad.any():
        place = np.argwhere(bad)[0].tolist()
        raise no_label(f"{name}{place}", labels[tuple(place)])
    return xp.where(whole, labels, -1).astype(int), ~bad.any()


def no_label(place: str, value: Any) -> ValueError:
    """Word the refusal of a value that stands where a label should."""
    return ValueError(
        f"{place} is {value}, which is no label; give classes, as predict does, and not "
        "probabilities or scores"
    )
