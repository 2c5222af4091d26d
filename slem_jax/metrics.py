"""Scores of predicted labels and probabilities. All of them trace."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_array, as_weights
from slem_jax._core.comparing import comparable
from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import is_traced

SMALLEST_PROBABILITY = 1e-7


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
    return _average(jnp.all(_hits(y, y_hat), axis=1), weights)


def sub_exact_match(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The share of rows with at most one label wrong.

    >>> float(sub_exact_match([[0, 2], [1, 1]], [[0, 2], [1, 0]]))
    1.0
    """
    return _average(jnp.sum(~_hits(y, y_hat), axis=1) <= 1, weights)


def dimension_scores(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """Each dimension's accuracy, (q,).

    >>> dimension_scores([[0, 2], [1, 1]], [[0, 2], [1, 0]]).tolist()
    [1.0, 0.5]
    """
    return _average(_hits(y, y_hat), weights)


def log_loss(y: Any, probabilities: Sequence[Any], weights: Any = None) -> Array:
    """The mean of -ln p(true class) over rows and dimensions, given `predict_proba`'s list.

    A probability under 1e-7 counts as 1e-7, so that one confident miss is not infinite.

    >>> round(float(log_loss([[1]], [np.array([[0.5, 0.5]])])), 3)
    0.693
    """
    y = as_array(y, "y")
    shapes = [np.shape(p) for p in probabilities]
    if y.ndim != 2 or len(shapes) != y.shape[1] or any(s[:-1] != (len(y),) for s in shapes):
        raise ValueError(f"y of shape {y.shape} needs one (rows, classes) array a dimension")
    known = (y >= 0) & (y < np.array([[shape[1] for shape in shapes]]))
    if not is_traced(known) and not known.all():
        raise ValueError("y holds a class that has no column of probabilities")
    y = jnp.asarray(y, jnp.int32)
    picked = [jnp.asarray(p)[jnp.arange(len(y)), y[:, j]] for j, p in enumerate(probabilities)]
    losses = -jnp.log(jnp.maximum(jnp.stack(picked, axis=1), SMALLEST_PROBABILITY))
    return jnp.mean(_average(jnp.where(known, losses, jnp.nan), weights))


def joint_log_loss(y: Any, joint: Any, weights: Any = None) -> Array:
    """The mean of -ln p(the whole row), given a `Joint`. The floor of 1e-7 is for each dimension.

    >>> round(float(joint_log_loss([[1, 0]], sj.Joint.independent([np.full((1, 2), 0.5)] * 2))), 3)
    1.386
    """
    return mean_surprise(joint.log_prob(y), joint.space.n_dims, weights)


def mean_surprise(log_prob: Any, n_dims: int, weights: Any) -> Array:
    """`joint_log_loss`, from each row's ln p."""
    return _average(-jnp.maximum(log_prob, n_dims * math.log(SMALLEST_PROBABILITY)), weights)


def balanced_accuracy(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The mean recall of the classes that occur in y, averaged over dimensions.

    >>> float(balanced_accuracy([[0], [0], [0], [1]], [[0], [0], [0], [0]]))
    0.5
    """
    hits, support, _, _ = _class_counts(y, y_hat, weights)
    return _mean_ratio(hits, support)


def macro_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """The mean F1 of the classes that occur or are predicted, averaged over dimensions.

    If every label is 0 or 1, only the positive class of each counts, as in scikit-learn.

    >>> float(macro_f1([[1, 0], [0, 1]], [[1, 0], [0, 0]]))
    0.5
    """
    hits, support, predicted, positives = _class_counts(y, y_hat, weights)
    return _mean_ratio(2 * hits * positives, (support + predicted) * positives)


def micro_f1(y: Any, y_hat: Any, weights: Any = None) -> Array:
    """F1 of all the positives together if every label is 0 or 1; otherwise the Hamming score.

    >>> round(float(micro_f1([[1, 0], [0, 1]], [[1, 0], [0, 0]])), 3)
    0.667
    """
    hits, support, predicted, positives = _class_counts(y, y_hat, weights)
    total = jnp.sum((support + predicted) * positives)
    return 2 * jnp.sum(hits * positives) / jnp.where(total > 0, total, 1)


def _class_counts(y: Any, y_hat: Any, weights: Any) -> tuple[Array, ...]:
    """(q, classes) hits, true rows and predicted rows; and (1, classes), which count for F1."""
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
        columns = np.vstack([np.asarray(y, object), np.asarray(y_hat, object)]).T
        binary = set(columns.flat) <= {0, 1}
        codes = np.array(
            [c if binary else np.unique(c, return_inverse=True)[1] for c in columns], int
        ).T
        size = max(int(codes.max()) + 1, 2)
    weights = as_weights(weights, n, jnp.result_type(float))[:, None]

    def count(classes: Any, amounts: Any) -> Array:
        return jnp.zeros((q, size), weights.dtype).at[np.arange(q)[None], classes].add(amounts)

    counts = (
        count(codes[:n], weights * right),
        count(codes[:n], weights),
        count(codes[n:], weights),
    )
    return *counts, jnp.where(binary, jnp.arange(size) == 1, True)[None]


def _mean_ratio(parts: Array, wholes: Array) -> Array:
    ratios = jnp.sum(parts / jnp.where(wholes > 0, wholes, 1), axis=1)
    return jnp.mean(ratios / jnp.maximum(jnp.sum(wholes > 0, axis=1), 1))


METRICS = {
    "hamming_score": hamming_score,
    "exact_match": exact_match,
    "sub_exact_match": sub_exact_match,
}


def _hits(y: Any, y_hat: Any) -> Array:
    y, y_hat = comparable(y, y_hat)
    return jnp.asarray(y == y_hat)


def _average(values: Array, weights: Any) -> Array:
    dtype = jnp.result_type(values, float)
    if weights is None:
        return jnp.mean(values, axis=0, dtype=dtype)
    weights = as_weights(weights, len(values), dtype)
    return matmul(weights, values.astype(dtype)) / jnp.sum(weights)
