"""Scores of predicted labels."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.comparing import comparable
from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import is_traced
from slem_jax._core.rows import add_by_cell
from slem_jax._core.weights import as_weights


def hamming_score(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The share of all n x q labels that are right.

    >>> float(hamming_score([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    0.75
    """
    return jnp.mean(dimension_scores(y, y_hat, weights))


def exact_match(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The share of rows with every label right.

    >>> float(exact_match([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    0.5
    """
    return mean_over_rows(jnp.all(_hits(y, y_hat), axis=1), weights)


def sub_exact_match(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The share of rows with at most one label wrong.

    >>> float(sub_exact_match([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    1.0
    """
    return mean_over_rows(jnp.sum(~_hits(y, y_hat), axis=1) <= 1, weights)


def dimension_scores(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Each dimension's accuracy, (q,).

    >>> dimension_scores([[0, 2], [1, 1]], [[0, 2], [1, 0]]).tolist()
    [1.0, 0.5]
    """
    return mean_over_rows(_hits(y, y_hat), weights)


def balanced_accuracy(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The mean recall of the classes that occur in y, averaged over dimensions.

    >>> float(balanced_accuracy([[0], [0], [0], [1]], [[0], [0], [0], [0]]))
    0.5
    """
    return jnp.mean(_count_classes(y, y_hat, weights)[0].balanced_accuracy)


def macro_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The mean F1 of the classes that occur or are predicted, averaged over dimensions.

    If every label is 0 or 1, only the positive class of each counts, as in scikit-learn.

    >>> float(macro_f1([[1, 0], [0, 1]], [[1, 0], [0, 0]]))
    0.5
    """
    counts = _count_positives(y, y_hat, weights)
    return jnp.mean(_mean_where(counts.f1, counts.support + counts.predicted > 0))


def micro_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """F1 of all the positives together if every label is 0 or 1; otherwise the Hamming score.

    >>> round(float(micro_f1([[1, 0], [0, 1]], [[1, 0], [0, 0]])), 3)
    0.667
    """
    hits, support, predicted = _count_positives(y, y_hat, weights)
    return _ratio(2 * jnp.sum(hits), jnp.sum(support + predicted))


def example_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The mean over rows of the F1 of each row's labels, which must be 0 or 1.

    As in scikit-learn, a row with no true and no predicted label scores 0.

    >>> round(float(example_f1([[1, 1], [0, 1]], [[1, 0], [0, 1]])), 3)
    0.833
    """
    y, y_hat = comparable(y, y_hat)
    binary = jnp.all(((y == 0) | (y == 1)) & ((y_hat == 0) | (y_hat == 1)))
    if not is_traced(binary) and not binary:
        raise ValueError("example_f1 needs binary labels, each 0 or 1")
    hits, total = jnp.sum((y == 1) & (y_hat == 1), axis=1), jnp.sum(1 * y + y_hat, axis=1)
    return jnp.where(binary, mean_over_rows(_ratio(2 * hits, total), weights), jnp.nan)


class ClassCounts(NamedTuple):
    """For each class, along the last axis: the weight of its hits, true rows and predicted rows.

    NumPy's arrays and JAX's both serve. A ratio of 0 to 0 is 0.
    """

    hits: Any
    support: Any
    predicted: Any

    @classmethod
    def of(cls, confusion: np.ndarray) -> "ClassCounts":
        """From a matrix of true class by predicted class."""
        return cls(np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0))

    @property
    def accuracy(self) -> Any:
        return self.hits.sum(axis=-1) / self.support.sum(axis=-1)

    @property
    def precision(self) -> Any:
        return _ratio(self.hits, self.predicted)

    @property
    def recall(self) -> Any:
        return _ratio(self.hits, self.support)

    @property
    def f1(self) -> Any:
        return _ratio(2 * self.hits, self.support + self.predicted)

    @property
    def balanced_accuracy(self) -> Any:
        return _mean_where(self.recall, self.support > 0)


def _ratio(part: Any, whole: Any) -> Any:
    return part / (whole + (whole == 0))


def _mean_where(scores: Any, present: Any) -> Any:
    """The mean over the classes that are present. The others score 0."""
    return _ratio(scores.sum(axis=-1), present.sum(axis=-1))


def _count_positives(y: Any, y_hat: Any, weights: Any) -> ClassCounts:
    """The counts that F1 uses: if every label is 0 or 1, those of class 1 alone."""
    counts, binary = _count_classes(y, y_hat, weights)
    positive = jnp.where(binary, jnp.arange(counts.hits.shape[1]) == 1, True)
    return ClassCounts(*(part * positive[None] for part in counts))


def _count_classes(y: Any, y_hat: Any, weights: Any) -> tuple[ClassCounts, Any]:
    """Each dimension's counts, (q, classes), and whether every label is 0 or 1."""
    y, y_hat = comparable(y, y_hat)
    right = _hits(y, y_hat)
    (n, q), size = right.shape, 2 * len(right) + 2
    binary: Any
    codes: Any
    if is_traced((y, y_hat)):
        both = jnp.vstack([jnp.asarray(y), jnp.asarray(y_hat)])
        binary = jnp.all((both == 0) | (both == 1))
        # Numbered by their rank, classes of any value fit a fixed shape.
        ranks = jax.vmap(lambda column: jnp.searchsorted(jnp.sort(column), column), 1, 1)(both)
        codes = jnp.where(binary, both.astype(jnp.int32), ranks)
    else:
        columns = np.vstack([y, y_hat]).T
        binary = bool(np.all((columns == 0) | (columns == 1)))
        numbered = [c if binary else np.unique(c, return_inverse=True)[1] for c in columns]
        codes = np.array(numbered, int).T
        size = max(int(codes.max()) + 1, 2)
    weights = as_weights(weights, n, jnp.result_type(float), relative=True)[:, None]

    def count(classes: Any, amounts: Any) -> Array:
        cells, amounts = classes + size * np.arange(q)[None], jnp.broadcast_to(amounts, (n, q))
        return add_by_cell(jnp.zeros(q * size, weights.dtype), cells, amounts).reshape(q, size)

    truth, found = codes[:n], codes[n:]
    hits = count(truth, weights * right)
    return ClassCounts(hits, count(truth, weights), count(found, weights)), binary


def _hits(y: Any, y_hat: Any) -> Array:
    y, y_hat = comparable(y, y_hat)
    return jnp.asarray(y == y_hat)


def mean_over_rows(values: Array, weights: Any) -> Array:
    """The weighted mean along the first axis."""
    dtype = jnp.result_type(values, float)
    if weights is None:
        return jnp.mean(values, axis=0, dtype=dtype)
    weights = as_weights(weights, len(values), dtype, relative=True)
    return matmul(weights, values.astype(dtype)) / jnp.sum(weights)
