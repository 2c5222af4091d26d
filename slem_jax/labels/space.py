"""The label space: how many classes each dimension has."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_codes, check_count
from slem_jax._core.pytree import is_traced
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.segments import repeat_segments

MAX_CLASSES = 20_000  # over all dimensions: a codebook is a dense matrix about this size squared


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class LabelSpace:
    """The number of classes K_j of each of the q dimensions. Classes are numbered from 0.

    >>> LabelSpace((4, 5, 3)).n_dims
    3
    """

    classes: tuple[int, ...]

    def __init__(self, classes: Iterable[int]) -> None:
        counts = tuple(classes if isinstance(classes, list | tuple) else np.ravel(classes))  # type: ignore[call-overload]
        if not counts:
            raise ValueError("a label space needs at least one dimension")
        for count in counts:
            check_count("a dimension's number of classes", count)
        object.__setattr__(self, "classes", tuple(map(int, counts)))
        if sum(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"{sum(self.classes):,} classes in all is past the limit of {MAX_CLASSES:,}; "
                "are the classes numbered 0, 1, 2, ... in each dimension?"
            )

    @property
    def n_dims(self) -> int:
        """The number of dimensions, q."""
        return len(self.classes)


def as_labels(y: Any, space: LabelSpace | None) -> tuple[Any, LabelSpace]:
    """Check an (n, q) array of classes against its space, or infer the space from it."""
    y = as_codes(y, "y")
    if y.ndim != 2 or y.shape[1] == 0:
        raise ValueError(
            f"y must have shape (rows, dimensions), not {y.shape}; for one target use y[:, None]"
        )
    if isinstance(y, jax.core.Tracer) and space is None:
        raise ValueError("under jit or vmap y cannot be read: pass space=LabelSpace(...)")
    y = y if is_traced(y) else np.asarray(y)  # rows that other processes hold stay where they are
    if space is None:
        if len(y) == 0:
            raise ValueError("y has no rows")
        if y.min() > 0:
            raise ValueError(
                "no dimension of y has a class 0, so its classes seem to be numbered from 1; "
                "number them from 0, or pass space=LabelSpace(...) if class 0 is merely absent"
            )
        space = LabelSpace([max(int(top), 0) + 1 for top in np.asarray(y.max(axis=0))])
    elif not isinstance(space, LabelSpace):
        space = LabelSpace(space)
    if y.shape[1] != len(space.classes):
        raise ValueError(f"y has {y.shape[1]} dimensions, but the label space has {space.n_dims}")
    if not is_traced(y) and (bad := (y < 0) | (y >= np.array(space.classes))).any():
        row, dim = np.argwhere(bad)[0]
        raise ValueError(
            f"y holds class {y[row, dim]} at row {row}, dimension {dim}, but that dimension's "
            f"classes are numbered from 0 to {space.classes[dim] - 1}"
        )
    return y.astype(np.int32), space


def in_space(space: LabelSpace, y: Array) -> Array:
    """For each entry of y, whether it is a class of its dimension."""
    return (y >= 0) & (y < np.array([space.classes], np.int32))


def class_layout(space: LabelSpace) -> tuple[np.ndarray, np.ndarray]:
    """The dimension and the class of each column, when all classes stand side by side."""
    dims = np.repeat(np.arange(space.n_dims), space.classes)
    return dims, np.concatenate([np.arange(count, dtype=np.int32) for count in space.classes])


def one_hot_classes(
    space: LabelSpace, y: Int[Array, "n q"], dtype: Any
) -> Float[Array, "n classes"]:
    """The one-hot codes of all dimensions side by side."""
    spread = repeat_segments(jnp.asarray(y), space.classes)
    return (spread == class_layout(space)[1][None]).astype(dtype)


def split_dims(space: LabelSpace, values: Array) -> list[Array]:
    """Cut side-by-side class columns into one array a dimension."""
    edges = np.cumsum(space.classes)[:-1].tolist()
    if is_traced(values):
        return jnp.split(values, edges, axis=-1)
    return jax.device_put(np.split(np.asarray(values), edges, axis=-1))  # which compiles nothing
