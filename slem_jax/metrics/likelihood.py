"""Scores of the probability that was given to the truth."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_array
from slem_jax._core.pytree import is_traced
from slem_jax.metrics.labels import mean_over_rows

SMALLEST_PROBABILITY = 1e-7  # about float32's resolution next to 1


def log_loss(y: Any, probabilities: Sequence[Any], weights: Any = None) -> Array:
    """The mean of -ln p(true class) over rows and dimensions, given `predict_proba`'s list.

    A probability under 1e-7 counts as 1e-7, so that one confident miss is not infinite.

    >>> round(float(log_loss([[1]], [np.array([[0.5, 0.5]])])), 3)
    0.693
    """
    y, known = check_classes(y, probabilities)
    y = jnp.asarray(y, jnp.int32)
    picked = [jnp.asarray(p)[jnp.arange(len(y)), y[:, j]] for j, p in enumerate(probabilities)]
    losses = -jnp.log(jnp.maximum(jnp.stack(picked, axis=1), SMALLEST_PROBABILITY))
    return jnp.mean(mean_over_rows(jnp.where(known, losses, jnp.nan), weights))


def joint_log_loss(y: Any, joint: Any, weights: Any = None) -> Array:
    """The mean of -ln p(the whole row), given a `Joint`. The floor of 1e-7 is for each dimension.

    >>> round(float(joint_log_loss([[1, 0]], sj.Joint.independent([np.full((1, 2), 0.5)] * 2))), 3)
    1.386
    """
    return mean_surprise(joint.log_prob(y), joint.space.n_dims, weights)


def mean_surprise(log_prob: Any, n_dims: int, weights: Any) -> Array:
    """`joint_log_loss`, from each row's ln p."""
    return mean_over_rows(-jnp.maximum(log_prob, n_dims * math.log(SMALLEST_PROBABILITY)), weights)


def check_classes(y: Any, probabilities: Sequence[Any]) -> tuple[Any, Any]:
    """y as an array, and which of its classes have a probability. If it can be read, all must."""
    y = as_array(y, "y")
    shapes = [np.shape(p) for p in probabilities]
    if y.ndim != 2 or len(shapes) != y.shape[1] or any(s[:-1] != (len(y),) for s in shapes):
        raise ValueError(f"y of shape {y.shape} needs one (rows, classes) array a dimension")
    known = (y >= 0) & (y < np.array([[shape[1] for shape in shapes]]))
    if not is_traced(known) and not known.all():
        raise ValueError("y holds a class that has no column of probabilities")
    return y, known
