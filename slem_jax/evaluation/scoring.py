"""Scoring each fold's held-out rows, by our metrics or the user's."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from slem_jax._core.checks import check_choice
from slem_jax.labels.space import LabelSpace
from slem_jax.metrics import KNOWN_METRICS, mean_surprise


class Outputs(NamedTuple):
    """What a model gave for some rows: labels, side-by-side probabilities, ln p of the truth."""

    labels: Any
    probabilities: Any = None
    log_prob: Any = None


def check_metrics(given: Any) -> dict[str, Callable[..., Any]]:
    """The further metrics, from a dict of functions or a list of our names."""
    if not isinstance(given, Mapping):
        given = {name: name for name in ([given] if isinstance(given, str) else given or ())}
    functions = {}
    for name, metric in given.items():
        if not isinstance(name, str):
            raise TypeError("give your own metrics names: metrics={'mine': f}")
        if not callable(metric):
            check_choice("a metric that is no function", metric, KNOWN_METRICS)
        functions[name] = metric if callable(metric) else KNOWN_METRICS[metric].function
    return functions


def _takes(metric: Callable[..., Any]) -> str:
    """`Metric.takes`. For a user's function, the name of its second parameter shows it."""
    for known in KNOWN_METRICS.values():
        if known.function is metric:
            return known.takes
    second = list(inspect.signature(metric).parameters)[1:2]
    return "probabilities" if second == ["probabilities"] else "labels"


def needs_probabilities(metric: Callable[..., Any]) -> bool:
    """Whether labels alone cannot give the score."""
    return _takes(metric) != "labels"


def score(
    metric: Callable[..., Any], space: LabelSpace, y: np.ndarray, out: Outputs, weights: Any
) -> float:
    """One metric on one fold."""
    if _takes(metric) == "joint":
        return float(mean_surprise(out.log_prob, space.n_dims, weights))
    second = out.labels.astype(np.int32)
    if needs_probabilities(metric):
        second = np.split(out.probabilities, np.cumsum(space.classes)[:-1], axis=1)
    if (weights == 1).all():
        return float(metric(y, second))
    for name in {"weights", "sample_weight"} & {*inspect.signature(metric).parameters}:
        return float(metric(y, second, **{name: weights}))
    raise TypeError("with row weights, a metric must take `weights` or `sample_weight`")


def class_shares(space: LabelSpace, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each class's share of its dimension's labels, side by side."""
    counts = [np.bincount(c[c >= 0], weights[c >= 0], k) for c, k in zip(y.T, space.classes)]
    return np.concatenate([count / (count.sum() or 1) for count in counts])


def majority_outputs(space: LabelSpace, shares: np.ndarray, y: np.ndarray) -> Outputs:
    """The guess that ignores the features, for rows with labels y."""
    parts = np.split(shares, np.cumsum(space.classes)[:-1])
    with np.errstate(divide="ignore"):
        log_prob = np.sum([np.log(np.append(p, 0)[c]) for p, c in zip(parts, y.T)], axis=0)
    labels = np.broadcast_to([p.argmax() for p in parts], y.shape)
    return Outputs(labels, np.broadcast_to(shares, (len(y), len(shares))), log_prob)


def confusion(truth: np.ndarray, found: np.ndarray, size: int, weights: Any = 1.0) -> np.ndarray:
    """The weight of each (true class, predicted class), over the rows that have both."""
    truth, weights = (np.broadcast_to(part, found.shape) for part in (truth, weights))
    kept = (found >= 0) & (truth >= 0)
    cells = truth[kept] * size + found[kept]
    return np.bincount(cells, weights[kept], size * size).reshape(size, size)
