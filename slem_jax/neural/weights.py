"""This module works out how much each label counts in a head's loss.

A label counts by the weights and the mask that the loss is given.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from slem_jax.core.checks import as_array
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import is_traced, numpy_for
from slem_jax.core.rows import near_one


def label_amounts(shape: tuple, weights: Any, label_weights: Any, mask: Any) -> Any:
    """Return how much each label counts, as an array that broadcasts to y's `shape`.

    The amount is the product of the weights, the targets' weights and the mask.
    """
    amounts: Any = np.ones((1,) * len(shape), np.float32)
    if weights is not None:
        amounts = _checked_weights(per_label(weights, "weights", shape), "weights")
    if label_weights is not None:
        by_label = _checked_weights(as_array(label_weights, "label_weights"), "label_weights")
        if by_label.shape != shape[-1:]:
            raise ValueError(f"label_weights must have shape {shape[-1:]}, not {by_label.shape}")
        amounts = amounts * by_label[(None,) * (len(shape) - 1)]
    if mask is not None:
        amounts = numpy_for(amounts, mask).where(per_label(mask, "mask", shape), amounts, 0)
    return amounts


def per_label(values: Any, name: str, shape: tuple) -> Any:
    """Make the rows' or the entries' values broadcast to y's shape.

    Their number of axes alone says which they are, so no size of a batch changes their meaning.
    """
    values = as_array(values, name)
    if values.shape == shape[:-1]:
        return values[..., None]
    broadcasts = all(size in (1, full) for size, full in zip(values.shape, shape))
    if values.ndim not in (0, len(shape)) or not broadcasts:
        raise ValueError(
            f"{name} must have shape {shape[:-1]} for the rows or {shape} for the entries, not "
            f"{values.shape}; to weigh each target, give label_weights= to the loss, and to mask "
            f"a target in every row, give a mask of shape {(1,) * (len(shape) - 1) + shape[-1:]}"
        )
    return values


def _checked_weights(weights: Any, name: str) -> Any:
    """Require finite weights that are not negative, unless traced, and scale them to near 1."""
    if not is_traced(weights) and not np.all(np.isfinite(weights) & (weights >= 0)):
        raise ValueError(f"{name} must be finite and not negative")
    return near_one(weights)


def require_whole_rows(
    space: LabelSpace, y: Any, shape: tuple, amounts: Any, label_weights: Any
) -> None:
    """Refuse soft labels and unequal weights within a row, as far as they can be read.

    Both have a meaning only if the targets are independent.
    """
    head = "a head with components or rules scores whole rows, so it takes no"
    given = label_weights is not None
    if given and (is_traced(label_weights) or len(np.unique(label_weights)) > 1):
        raise ValueError(f"{head} label_weights; to leave labels out, use mask=")
    if np.ndim(amounts) and not is_traced(amounts) and not np.all(is_level(amounts)):
        raise ValueError(f"{head} unequal weights within a row; give one weight a row, and a mask")
    soft = y.shape == (*shape[:-1], sum(space.classes)) != shape
    if not is_traced((y, amounts)) and y.shape == shape:
        soft = bool(np.any((np.asarray(y, float) % 1 > 0) & (np.asarray(amounts) > 0)))
    if soft:
        raise ValueError(f"{head} soft labels; give each target's class")


def mean_loss(losses: Any, weights: Any) -> Any:
    """Return the weighted mean of the rows' losses. A row of no weight may have any loss."""
    total = jnp.sum(weights)
    return jnp.sum(weights * jnp.where(weights > 0, losses, 0)) / jnp.where(total > 0, total, 1)


def is_level(weights: Any) -> Any:
    """Tell whether each weight is 0 or the largest of its row."""
    return (weights == 0) | (weights == weights.max(axis=-1, keepdims=True))
