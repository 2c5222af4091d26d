"""Finding and replacing a method's numeric settings by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_array, check_key, suggest
from slem_jax.learning.protocol import Method

T = TypeVar("T")
KEY = "key"  # the axis of PRNG keys


def _leaf_fields(node: Any) -> dict[str, Any]:
    fields = dataclasses.fields(node)
    return {f.name: getattr(node, f.name) for f in fields if not f.metadata.get("static")}


def setting_names(node: Any) -> list[str]:
    """The numeric settings of a method and of its parts, such as its kernel."""
    return [
        found
        for name, value in _leaf_fields(node).items()
        for found in (setting_names(value) if dataclasses.is_dataclass(value) else [name])
    ]


def replace_settings(node: T, values: Mapping[str, Any]) -> T:
    """A copy with the named settings replaced, at any depth."""
    changes = {
        name: replace_settings(old, values)
        if dataclasses.is_dataclass(old)
        else values.get(name, old)
        for name, old in _leaf_fields(node).items()
    }
    return dataclasses.replace(node, **changes)  # type: ignore[type-var]


def apply_settings(method: T, key: Array, values: Mapping[str, Any]) -> tuple[T, Array]:
    """The method and the key at one point of a grid, where keys are held as their raw data."""
    if KEY in values:
        key = jax.random.wrap_key_data(jnp.asarray(values[KEY]))
    return replace_settings(method, values), key


def check_grid(method: Method, grid: Mapping[str, Any], dtype: Any) -> dict[str, np.ndarray]:
    """Each axis as a NumPy array. A value out of range is not refused here: its cells fail."""
    known = [*setting_names(method), KEY]
    axes = {}
    for name, values in grid.items():
        if name not in known:
            raise ValueError(
                f"{name!r} is not a numeric setting of this method; {suggest(name, known)}"
            )
        if getattr(values, "ndim", int(hasattr(values, "__len__"))) == 0 or len(values) == 0:
            raise ValueError(f"the grid's {name!r} must be a list of one value or more")
        if name == KEY:
            axes[name] = np.array([jax.random.key_data(check_key(key)) for key in values])
        else:
            axes[name] = np.asarray(as_array(values, f"the grid's {name!r}"), dtype)
            if axes[name].ndim != 1:
                raise ValueError(f"the grid's {name!r} must be a flat list of numbers")
    return axes
