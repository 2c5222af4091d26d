"""Scores of the order into which probabilities put the rows, or each row's labels."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import check_choice, check_count
from slem_jax._core.pytree import is_traced
from slem_jax._core.weights import as_weights
from slem_jax.metrics.labels import mean_over_rows
from slem_jax.metrics.likelihood import check_classes

AVERAGES = ("micro", "macro")


def average_precision(
    y: Any, probabilities: Sequence[Any], average: str = "micro", weights: Any = None
) -> Array:
    """The area under the curve of precision against recall, given `predict_proba`'s list.

    A binary label counts once, and any other counts each class against the rest. "micro" pools
    them all. "macro" takes the mean of their scores, leaving out any that has no positive row.

    >>> p = np.array([[0.2, 0.8], [0.4, 0.6], [0.7, 0.3]])
    >>> round(float(average_precision([[1], [0], [1]], [p])), 3)
    0.833
    """
    return _over_classes(_average_precision, y, probabilities, average, weights)


def roc_auc(
    y: Any, probabilities: Sequence[Any], average: str = "macro", weights: Any = None
) -> Array:
    """The chance that a positive row has a higher probability than a negative one; a tie is half.

    Classes count as in `average_precision`. One with no negative row is left out too.

    >>> p = np.array([[0.2, 0.8], [0.4, 0.6], [0.7, 0.3]])
    >>> float(roc_auc([[1], [0], [1]], [p]))
    0.5
    """
    return _over_classes(_area_under_roc, y, probabilities, average, weights)


def precision_at_k(y: Any, probabilities: Sequence[Any], k: int = 1, weights: Any = None) -> Array:
    """The share of each row's k likeliest binary labels that are on. Tied labels share a place.

    >>> float(precision_at_k([[1, 0]], [np.array([[0.1, 0.9]]), np.array([[0.6, 0.4]])]))
    1.0
    """
    truth, scores, sound = _binary("precision_at_k", y, probabilities)
    check_count("k", k)
    if k > truth.shape[1]:
        raise ValueError(f"k must be at most the number of labels, {truth.shape[1]}, not {k}")
    return jnp.where(sound, mean_over_rows(_precision_at(k, truth, scores), weights), jnp.nan)


def ranking_loss(y: Any, probabilities: Sequence[Any], weights: Any = None) -> Array:
    """The share of a row's pairs of labels, one on and one off, in which the first is no likelier.

    The labels must be binary. A row with no such pair scores 0.

    >>> float(ranking_loss([[0, 1]], [np.array([[0.1, 0.9]]), np.array([[0.6, 0.4]])]))
    1.0
    """
    truth, scores, sound = _binary("ranking_loss", y, probabilities)
    return jnp.where(sound, mean_over_rows(_misordered(truth, scores), weights), jnp.nan)


def against_the_rest(y: Any, probabilities: Sequence[Any]) -> tuple[Any, Any]:
    """Whether each row has each class, and its probability. A binary label has class 1 alone."""
    xp = jnp if is_traced((y, probabilities)) else np
    classes = [np.arange(k)[int(k == 2) :] for k in (np.shape(p)[1] for p in probabilities)]
    truth = [y[:, [dim]] == own[None] for dim, own in enumerate(classes)]
    scores = [xp.asarray(p)[:, own[0] :] for p, own in zip(probabilities, classes)]
    return xp.hstack(truth), xp.hstack(scores)


def _columns(y: Any, probabilities: Sequence[Any]) -> tuple[Any, Any, Any]:
    """`against_the_rest`, and whether every class is known and no probability is NaN."""
    y, known = check_classes(y, probabilities)
    truth, scores = against_the_rest(y, probabilities)
    sound = known.all() & (scores == scores).all()
    if not is_traced(scores):  # as ranks, float64's fine differences survive where JAX has none
        scores = np.unique(scores, return_inverse=True)[1].reshape(scores.shape).astype(np.int32)
    return truth, scores, sound


def _binary(name: str, y: Any, probabilities: Sequence[Any]) -> tuple[Any, Any, Any]:
    columns = _columns(y, probabilities)
    for dim, p in enumerate(probabilities):
        if (count := np.shape(p)[1]) != 2:
            raise ValueError(f"{name} needs binary labels, but dimension {dim} has {count} classes")
    return columns


def _over_classes(
    score: Any, y: Any, probabilities: Sequence[Any], average: str, weights: Any
) -> Array:
    check_choice("average", average, AVERAGES)
    truth, scores, sound = _columns(y, probabilities)
    weights = as_weights(weights, len(truth), jnp.result_type(float), relative=True)
    return jnp.where(sound, _averaged(score, average, truth, scores, weights), jnp.nan)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _averaged(score: Any, average: str, truth: Array, scores: Array, weights: Array) -> Array:
    """`score(scores, positive weights, negative weights)` is NaN where it is not defined."""
    columns = (scores, weights[:, None] * truth, weights[:, None] * ~truth)
    if average == "micro":
        return score(*(part.ravel() for part in columns))
    return jnp.nanmean(jax.vmap(score, in_axes=1)(*columns))


def _ahead(scores: Array, weights: Array) -> tuple[Array, Array]:
    """For each score, the weight of the higher ones; and that with the equal ones added."""
    order = jnp.argsort(-scores)
    totals = jnp.pad(jnp.cumsum(weights[order]), (1, 0))
    higher, equal = (jnp.searchsorted(-scores[order], -scores, side) for side in ("left", "right"))
    return totals[higher], totals[equal]


def _average_precision(scores: Array, positive: Array, negative: Array) -> Array:
    right, wrong = _ahead(scores, positive)[1], _ahead(scores, negative)[1]
    precision = right / jnp.where(positive > 0, right + wrong, 1)
    return jnp.sum(positive * precision) / jnp.sum(positive)


def _area_under_roc(scores: Array, positive: Array, negative: Array) -> Array:
    beaten_by = sum(_ahead(scores, negative)) / (2 * jnp.sum(negative))
    return 1 - jnp.sum(positive * beaten_by) / jnp.sum(positive)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _precision_at(k: int, truth: Array, scores: Array) -> Array:
    first, last = _ahead(scores, jnp.ones(len(scores)))
    return jnp.sum(truth * jnp.clip((k - first) / (last - first), 0, 1)) / k


@jax.jit
@jax.vmap
def _misordered(truth: Array, scores: Array) -> Array:
    pairs = jnp.sum(truth) * jnp.sum(~truth)
    return jnp.sum(truth * _ahead(scores, 1.0 * ~truth)[1]) / jnp.maximum(pairs, 1)
