"""Scores of probabilities: of how much the truth was given, and of the order that they imply.

A score of order leaves a missing true label out. A target with one class counts as a binary label
that is never on.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.core.checks import as_probabilities, check_choice, check_count
from slem_jax.core.metrics.labels import as_classes, ratio_over_rows
from slem_jax.core.pytree import is_traced, numpy_for
from slem_jax.core.rows import as_weights

SMALLEST_PROBABILITY = 1e-7  # about float32's resolution next to 1
_TRACED_SLACK = 0.02  # as much as `as_probabilities` ever allows
AVERAGES = ("micro", "macro")


def log_loss(y: Any, probabilities: Any, weights: Any = None) -> Array:
    """Return the mean of -ln p(true class) over all labels that are not missing.

    A probability under 1e-7 counts as 1e-7, so that one confident miss is not infinite.

    Args:
        y: (n, q), the true class numbers, with -1 or NaN for a missing label.
        probabilities: `predict_proba`'s list of one (n, K_j) array for each target; or, for binary
            targets, one (n, q) array with each chance of a 1.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> round(float(log_loss([[1]], [np.array([[0.5, 0.5]])])), 3)
    0.693
    """
    y, probabilities = check_classes(y, probabilities)
    rows = np.arange(len(y))
    picked = jnp.stack([jnp.asarray(p)[rows, own] for p, own in zip(probabilities, y.T)], axis=1)
    losses = -jnp.log(jnp.maximum(jnp.where(y >= 0, picked, 1), SMALLEST_PROBABILITY))
    return ratio_over_rows(losses.sum(axis=1), (y >= 0).sum(axis=1), weights)


def joint_log_loss(y: Any, joint: Any, weights: Any = None) -> Array:
    """Return the mean of -ln p(the labels that a row has), given a `Joint`.

    Missing labels are summed out. The floor of 1e-7 is for each label that the row has.

    Args:
        y: (n, q), the true class numbers, with -1 or NaN for a missing label.
        joint: The distribution of the n rows' labels, as `predict_joint` gives it.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> round(float(joint_log_loss([[1, 0]], sj.Joint.independent([np.full((1, 2), 0.5)] * 2))), 3)
    1.386
    """
    if not hasattr(joint, "log_prob"):
        raise TypeError("joint must be a Joint; Joint.independent makes one of probabilities")
    y, sound = as_classes(y, "y")
    return jnp.where(sound, mean_surprise(joint.log_prob(y), y, weights), jnp.nan)


def mean_surprise(log_prob: Any, y: Any, weights: Any) -> Array:
    """Compute `joint_log_loss` from the ln p that was given to each row of y."""
    counts, log_prob = (y != -1).sum(axis=-1), log_prob.astype(jnp.result_type(float))
    floored = jnp.maximum(log_prob, counts * math.log(SMALLEST_PROBABILITY))
    return ratio_over_rows(-floored, counts > 0, weights)


def with_two_classes(probabilities: Any) -> Any:
    """Give a target with one class a second, of probability 0. It is a label that is never on."""
    return numpy_for(probabilities).pad(
        probabilities, ((0, 0), (0, int(probabilities.shape[1] == 1)))
    )


def check_classes(y: Any, probabilities: Any) -> tuple[Any, list[Any]]:
    """Return y as class numbers, -1 where missing, and one (n, K_j) array for each target.

    If a label's probabilities are NaN, or if traced values would have been refused, every label
    comes back as missing, which makes any score NaN.
    """
    y, sound = as_classes(y, "y")
    parts = list(map(with_two_classes, as_probabilities(probabilities, "probabilities")))
    if y.shape != (len(parts[0]), len(parts)):
        raise ValueError(
            f"y has shape {y.shape}, but the probabilities are those of {len(parts[0])} rows and "
            f"{len(parts)} targets; give one (rows, classes) array for each target"
        )
    stray = (y < -1) | (y >= np.array([[p.shape[1] for p in parts]]))
    if not is_traced(stray) and stray.any():
        row, target = np.argwhere(stray)[0]
        raise ValueError(
            f"the label y[{row}, {target}] is {y[row, target]}, a class that has no column of "
            "probabilities"
        )
    xp = numpy_for(y, parts)
    errors = xp.stack([xp.maximum(abs(p.sum(axis=1) - 1), -p.min(axis=1)) for p in parts], axis=1)
    sound &= (((errors <= _TRACED_SLACK) & ~stray) | (y == -1)).all()
    return xp.where(sound, y, -1), parts


def average_precision(
    y: Any, probabilities: Any, average: str = "micro", weights: Any = None
) -> Array:
    """Return the area under the curve of precision against recall, given `predict_proba`'s list.

    A binary label counts once, and any other counts each class against the rest. "micro" pools
    them all. "macro" takes the mean of their scores, leaving out any that has no positive row.

    Args:
        y: (n, q), the true class numbers, with -1 or NaN for a missing label.
        probabilities: `predict_proba`'s list of one (n, K_j) array for each target; or, for binary
            targets, one (n, q) array with each chance of a 1.
        average: "micro" to pool the classes, or "macro" for the mean of their scores.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> p = np.array([[0.2, 0.8], [0.4, 0.6], [0.7, 0.3]])
    >>> round(float(average_precision([[1], [0], [1]], [p])), 3)
    0.833
    """
    return _over_classes(_average_precision, y, probabilities, average, weights)


def roc_auc(y: Any, probabilities: Any, average: str = "macro", weights: Any = None) -> Array:
    """Return the chance that a positive row is likelier than a negative one; a tie is half.

    A binary label counts once, and any other counts each class against the rest. A mean leaves out
    a class that has no positive row or no negative one.

    Args:
        y: (n, q), the true class numbers, with -1 or NaN for a missing label.
        probabilities: `predict_proba`'s list of one (n, K_j) array for each target; or, for binary
            targets, one (n, q) array with each chance of a 1.
        average: "micro" to pool the classes, or "macro" for the mean of their scores.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> p = np.array([[0.2, 0.8], [0.4, 0.6], [0.7, 0.3]])
    >>> float(roc_auc([[1], [0], [1]], [p]))
    0.5
    """
    return _over_classes(_area_under_roc, y, probabilities, average, weights)


def precision_at_k(y: Any, probabilities: Any, k: int = 1, weights: Any = None) -> Array:
    """Return the share of each row's k likeliest binary labels that are on.

    Tied labels share a place. A row with fewer than k true labels is judged by those that it has.

    Args:
        y: (n, q), the true class numbers, with -1 or NaN for a missing label.
        probabilities: `predict_proba`'s list of one (n, K_j) array for each target; or, for binary
            targets, one (n, q) array with each chance of a 1.
        k: How many of each row's likeliest labels count, from 1 to q.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(precision_at_k([[1, 0]], [np.array([[0.1, 0.9]]), np.array([[0.6, 0.4]])]))
    1.0
    """
    truth, scores = _binary("precision_at_k", y, probabilities)
    check_count("k", k)
    if k > truth.shape[1]:
        raise ValueError(f"k must be at most the number of targets, {truth.shape[1]}, not {k}")
    return ratio_over_rows(_precision_at(k, truth, scores), (truth >= 0).any(axis=1), weights)


def ranking_loss(y: Any, probabilities: Any, weights: Any = None) -> Array:
    """Return the share of a row's pairs of labels, one on and one off, that are out of order.

    The labels must be binary, and a tie is out of order. A row with no such pair scores 0.

    Args:
        y: (n, q), the true class numbers, with -1 or NaN for a missing label.
        probabilities: `predict_proba`'s list of one (n, K_j) array for each target; or, for binary
            targets, one (n, q) array with each chance of a 1.
        weights: (n,), each row's weight. By default all rows count alike.

    >>> float(ranking_loss([[0, 1]], [np.array([[0.1, 0.9]]), np.array([[0.6, 0.4]])]))
    1.0
    """
    truth, scores = _binary("ranking_loss", y, probabilities)
    return ratio_over_rows(_misordered(truth, scores), (truth >= 0).any(axis=1), weights)


def against_the_rest(y: Any, probabilities: Sequence[Any]) -> tuple[Any, Any]:
    """Return a flag and a probability for each row and class. A binary label has class 1 alone.

    The flag is 1 if the row has the class, 0 if it has another, and -1 if its label is missing.
    """
    xp = numpy_for(y, probabilities)
    truth, scores = [], []
    for labels, p in zip(y.T[:, :, None], map(with_two_classes, probabilities)):
        classes = np.arange(int(p.shape[1] == 2), p.shape[1])
        truth.append(xp.where(labels < 0, -1, labels == classes[None]).astype(np.int8))
        scores.append(p[:, classes[0] :])
    return xp.hstack(truth), xp.hstack(scores)


def _columns(y: Any, probabilities: Sequence[Any]) -> tuple[Any, Any]:
    """Return `against_the_rest`, with scores that keep their order in any precision."""
    truth, scores = against_the_rest(y, probabilities)
    if not is_traced(scores):  # as ranks, float64's fine differences survive where JAX has none
        scores = np.unique(scores, return_inverse=True)[1].reshape(scores.shape).astype(np.int32)
    return truth, scores


def _binary(name: str, y: Any, probabilities: Any) -> tuple[Any, Any]:
    """Check that every target is binary for the score `name`, and return its flags and scores."""
    y, probabilities = check_classes(y, probabilities)
    for target, p in enumerate(probabilities):
        if (count := p.shape[1]) > 2:
            raise ValueError(
                f"{name} needs binary targets, but target {target} has {count} classes"
            )
    return _columns(y, probabilities)


def _over_classes(score: Any, y: Any, probabilities: Any, average: str, weights: Any) -> Array:
    """Check the arguments of a score that orders each class's rows, and compute it."""
    check_choice("average", average, AVERAGES)
    truth, scores = _columns(*check_classes(y, probabilities))
    weights = as_weights(weights, len(truth), jnp.result_type(float), relative=True)
    return _averaged(score, average, truth, scores, weights)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _averaged(score: Any, average: str, truth: Array, scores: Array, weights: Array) -> Array:
    """Apply `score(scores, positive weights, negative weights)` to all classes, or to each.

    That function gives NaN where it is not defined, and a mean leaves such a class out.
    """
    columns = (scores, weights[:, None] * (truth == 1), weights[:, None] * (truth == 0))
    if average == "micro":
        return score(*(part.ravel() for part in columns))
    return jnp.nanmean(jax.vmap(score, in_axes=1)(*columns))


def _ahead(scores: Array, weights: Array) -> tuple[Array, Array]:
    """Give for each score the weight of the higher ones, and that of the higher or equal ones."""
    order = jnp.argsort(-scores)
    totals = jnp.pad(jnp.cumsum(weights[order]), (1, 0))
    higher, equal = (jnp.searchsorted(-scores[order], -scores, side) for side in ("left", "right"))
    return totals[higher], totals[equal]


def _average_precision(scores: Array, positive: Array, negative: Array) -> Array:
    """Average the precision at each positive row, given the rows' weights on each side."""
    right, wrong = _ahead(scores, positive)[1], _ahead(scores, negative)[1]
    precision = right / jnp.where(positive > 0, right + wrong, 1)
    return jnp.sum(positive * precision) / jnp.sum(positive)


def _area_under_roc(scores: Array, positive: Array, negative: Array) -> Array:
    """Compute the weighted share of positive and negative pairs that are in order."""
    beaten_by = sum(_ahead(scores, negative)) / (2 * jnp.sum(negative))
    return 1 - jnp.sum(positive * beaten_by) / jnp.sum(positive)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _precision_at(k: int, truth: Array, scores: Array) -> Array:
    """Compute the share of one row's k first places that go to labels which are on."""
    first, last = _ahead(scores, 1.0 * (truth >= 0))
    places = jnp.clip((k - first) / jnp.maximum(last - first, 1), 0, 1)
    return jnp.sum(places, where=truth == 1) / jnp.clip(jnp.sum(truth >= 0), 1, k)


@jax.jit
@jax.vmap
def _misordered(truth: Array, scores: Array) -> Array:
    """Compute the share of one row's pairs of an on and an off label that are out of order."""
    on, off = truth == 1, 1.0 * (truth == 0)
    return jnp.sum(on * _ahead(scores, off)[1]) / jnp.maximum(jnp.sum(on) * jnp.sum(off), 1)
