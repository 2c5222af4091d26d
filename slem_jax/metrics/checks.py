"""Checking the labels that a score is given."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_array
from slem_jax._core.pytree import is_traced

_NULLS = ("", "None", "nan", "<NA>")


def comparable(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Return true and predicted labels as integer arrays of one shape, with -1 where there is none.

    Where the true label is missing, the prediction is -1 too. If traced values are no labels, every
    label comes back as missing, which makes any score NaN.
    """
    (y, true_sound), (y_hat, sound) = as_classes(y, "y"), as_classes(y_hat, "y_hat")
    check_shapes(y, y_hat)
    xp = jnp if is_traced((y, y_hat)) else np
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
        labels = (
            np.where(np.isin(labels.astype(str), _NULLS), -1, labels)
            if labels.dtype == object
            else labels
        )
    labels = as_array(labels, f"the labels {name}")
    xp = jnp if is_traced(labels) else np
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
