"""Which device the work runs on. That need not be the first of the default backend."""

import contextlib
from typing import Any

import jax


def device_in_use() -> Any:
    """The device that `jax.default_device` names, or else the first."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    """Its kind: "cpu", "gpu" or "tpu"."""
    return device_in_use().platform


def devices_of(tree: Any) -> set[Any]:
    """The devices that some arrays were put on, and that work on them must therefore use."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if not isinstance(leaf, jax.core.Tracer))
    placed = (array for array in arrays if isinstance(array, jax.Array) and array.committed)
    return {device for array in placed for device in array.devices()}


def following(tree: Any) -> contextlib.AbstractContextManager:
    """A scope in which the device in use is the one that these arrays were put on, if any."""
    devices = devices_of(tree)
    if len(devices) != 1 or devices == {device_in_use()}:
        return contextlib.nullcontext()
    return jax.default_device(*devices)
