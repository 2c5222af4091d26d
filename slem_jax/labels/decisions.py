"""From a distribution to labels: under a loss, or by the user's own costs."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_array, check_choice
from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import is_traced
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.distribution import Distribution
from slem_jax.labels.f1 import best_f1
from slem_jax.labels.likeliest import mode
from slem_jax.labels.names import Names
from slem_jax.labels.products import best_allowed
from slem_jax.labels.segments import IMPOSSIBLE, repeat_segments
from slem_jax.labels.space import LabelSpace, one_hot_classes

LOSSES = ("subset", "hamming", "f1")


def check_loss(loss: str, space: LabelSpace) -> None:
    """Require a known loss that is defined on this space."""
    check_choice("loss", loss, LOSSES)
    if loss == "f1" and max(space.classes) > 2:
        dim = int(np.argmax(space.classes))
        raise ValueError(
            f"loss 'f1' needs binary labels, but dimension {dim} has {space.classes[dim]} classes"
        )


def as_costs(costs: Any, names: Names, loss: str) -> dict[int, Any] | None:
    """A checked matrix for each of some dimensions, which are given by position or by name."""
    if costs is None:
        return None
    if loss == "f1":
        raise ValueError("costs say what each error costs, so they do not go with loss='f1'")
    if not isinstance(costs, Mapping):
        raise ValueError("costs must be a dict from labels to matrices, such as {0: matrix}")
    return {names.target(label): _matrix(label, own, names) for label, own in costs.items()}


def _matrix(label: Any, given: Any, names: Names) -> Any:
    """Return one target's costs as a matrix of true class by predicted class."""
    size = len(names.classes[names.target(label)])
    if hasattr(given, "to_dict"):  # a pandas frame, or a Series
        given = given.to_dict("index") if given.ndim == 2 else given.to_dict()
    if isinstance(given, Mapping):
        place = functools.partial(names.find_class, label)
        matrix = 1 - np.eye(size)
        for truth, row in given.items():
            if isinstance(row, Mapping):
                matrix[place(truth), list(map(place, row))] = list(row.values())
            elif np.any((cost := as_array(row, f"the cost of {truth!r}")) < 0):
                raise ValueError(
                    f"missing the class {truth!r} of {label!r} cannot cost {row}: a negative cost "
                    "would reward the error"
                )
            else:
                matrix[place(truth)] *= cost
        given = matrix
    matrix = as_array(jnp.array(given) if is_traced(given) else given, f"the costs of {label!r}")
    if matrix.shape != (size, size) or not (is_traced(matrix) or np.isfinite(matrix).all()):
        raise ValueError(
            f"the costs of {label!r} must be finite, with shape {(size, size)}: true class by "
            "predicted class; or a dict from a true class to what missing it costs"
        )
    return matrix


@jax.jit(static_argnames="loss")
def decide(
    joint: Distribution,
    loss: str,
    costs: dict[int, Array] | None = None,
) -> Int[Array, "n q"]:
    """The allowed labels of least expected loss or cost; -1 for a row of NaN.

    A joint that was conditioned on some labels keeps them, even where a cost would not.
    """
    space, known = joint.space, joint.known
    if costs is not None or loss == "hamming":
        gains = joint.side_by_side()  # an error that costs 1 is avoided with this probability
        for dim, matrix in (costs or {}).items():
            own = slice(start := sum(space.classes[:dim]), start + space.classes[dim])
            gains = gains.at[:, own].set(-matmul(gains[:, own], matrix.astype(gains.dtype)))
        labels = best_labels(space, gains, known)
    else:
        labels = best_f1(joint) if loss == "f1" else mode(joint)
        if loss == "f1" and known is not None and space.rules:
            labels = best_labels(space, one_hot_classes(space, labels, joint.gates.dtype), known)
    labels = labels if known is None else jnp.where(known >= 0, known, labels)
    return jnp.where(joint.undefined(), -1, labels)


def best_labels(
    space: LabelSpace, gains: Float[Array, "n classes"], fixed: Int[Array, "n q"] | None
) -> Int[Array, "n q"]:
    """The allowed labels with the highest sum of gains. They keep any `fixed` that is not -1."""
    if fixed is not None:
        free = repeat_segments(fixed < 0, space.classes)
        gains = jnp.where(free | one_hot_classes(space, fixed, bool), gains, IMPOSSIBLE)
    return best_allowed(space, gains)
