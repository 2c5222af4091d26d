"""Finding and replacing a method's numeric settings by name or by path."""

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
_PARTS = ("regressor", "kernel")  # any other field that is None is a number still to be set


def _children(node: Any) -> dict[str, Any]:
    """The parts of a method, a kernel or a tuple that are numeric settings, or may hold some."""
    if isinstance(node, tuple):
        return {str(index): item for index, item in enumerate(node)}
    return {
        field.name: getattr(node, field.name)
        for field in dataclasses.fields(node)
        if not field.metadata.get("static")
        and not (field.name in _PARTS and getattr(node, field.name) is None)
    }


def _has_parts(node: Any) -> bool:
    return dataclasses.is_dataclass(node) or isinstance(node, tuple)


def setting_paths(node: Any, prefix: str = "") -> list[str]:
    """The numeric settings of a method and of its parts, such as "regressor.kernel.bandwidth"."""
    paths = []
    for name, value in _children(node).items():
        paths += setting_paths(value, f"{prefix}{name}.") if _has_parts(value) else [prefix + name]
    return paths


def names_of(path: str) -> list[str]:
    """A setting answers to its path and to any tail of it, down to its bare name."""
    parts = path.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def replace_settings(node: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    """A copy with the named settings replaced. Where two names fit one, the longer wins."""
    changes = {}
    for name, old in _children(node).items():
        if _has_parts(old):
            changes[name] = replace_settings(old, values, f"{prefix}{name}.")
        else:
            changes[name] = next((values[n] for n in names_of(prefix + name) if n in values), old)
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)(changes.values())
    return dataclasses.replace(node, **changes)


def apply_settings(method: T, key: Array, values: Mapping[str, Any]) -> tuple[T, Array]:
    """The method and the key at one point of a grid, where keys are held as their raw data."""
    if KEY in values:
        key = jax.random.wrap_key_data(jnp.asarray(values[KEY]))
    return replace_settings(method, values), key


def check_grid(method: Method, grid: Mapping[str, Any], dtype: Any) -> dict[str, np.ndarray]:
    """Each axis as a NumPy array. A value out of range is not refused here: its cells fail."""
    known = [*(name for path in setting_paths(method) for name in names_of(path)), KEY]
    axes = {}
    for name, values in grid.items():
        if name not in known:
            raise ValueError(
                f"{name!r} is not a numeric setting of this method; {suggest(name, known)} "
                "(to vary structure, sweep a list of whole methods)"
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
