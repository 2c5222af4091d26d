"""Scores of the probability that was given to the truth."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_probabilities
from slem_jax._core.pytree import is_traced
from slem_jax.metrics.checks import as_classes
from slem_jax.metrics.labels import ratio_over_rows

SMALLEST_PROBABILITY = 1e-7  # about float32's resolution next to 1
_TRACED_SLACK = 0.02  # as much as `as_probabilities` ever allows


def log_loss(y: Any, probabilities: Any, weights: Any = None) -> Array:
    """Return the mean of -ln p(true class) over all labels that are not missing.

    It takes `predict_proba`'s list, or for binary targets one (n, q) array of chances of a 1.
    A probability under 1e-7 counts as 1e-7, so that one confident miss is not infinite.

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
    xp = jnp if is_traced(probabilities) else np
    return xp.pad(probabilities, ((0, 0), (0, int(probabilities.shape[1] == 1))))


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
    xp = jnp if is_traced((y, parts)) else np
    errors = xp.stack([xp.maximum(abs(p.sum(axis=1) - 1), -p.min(axis=1)) for p in parts], axis=1)
    sound &= (((errors <= _TRACED_SLACK) & ~stray) | (y == -1)).all()
    return xp.where(sound, y, -1), parts
