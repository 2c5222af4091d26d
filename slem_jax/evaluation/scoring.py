"""Scoring each fold's held-out rows, by our metrics or the user's."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Method
from slem_jax.metrics.catalogue import Known, Metric, resolve
from slem_jax.metrics.likelihood import mean_surprise
from slem_jax.metrics.ranking import against_the_rest


class Outputs(NamedTuple):
    """What a model gave for some rows: labels, side-by-side probabilities, ln p of the truth."""

    labels: Any
    probabilities: Any = None
    log_prob: Any = None


def check_metrics(given: Any) -> dict[str, Known]:
    """The further metrics, from a list of our names or a dict of any."""
    if not isinstance(given, Mapping):
        one = isinstance(given, str | Metric) or callable(given)
        given = {name: name for name in ([given] if one else given or ())}
    if not all(isinstance(name, str) for name in given):
        raise TypeError("give your own metrics names: metrics={'mine': f}")
    return {name: resolve(name, metric) for name, metric in given.items()}


def check_scorable(methods: Mapping[Any, Method], metrics: Any, sets: Iterable[Any]) -> None:
    """Refuse any method, and any `Dataset` or space, that cannot give one of the metrics."""
    spaces = [getattr(data, "space", data) for data in sets]
    for name, metric in check_metrics(metrics).items():
        for label, method in methods.items():
            if metric.takes != "labels" and not method.supports.probabilities:
                raise ValueError(
                    f"the method {label!r} gives no probabilities, so it cannot be scored by {name}"
                )
        for space in (own for own in spaces if isinstance(own, LabelSpace)):
            if metric.binary and max(space.classes) > 2:
                raise ValueError(
                    f"{name} needs binary labels, but these have up to {max(space.classes)} classes"
                )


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
