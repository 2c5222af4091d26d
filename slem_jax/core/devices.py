"""These functions fit the work to the device that it runs on.

They find that device, which need not be the first of the default backend, and refuse jobs that need
more memory than it has. They also round a number of rows up to one of a few sizes, so that compiled
programs are reused.
"""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 16 * 2**30  # where the operating system does not say
FEWEST, FEW = 32, 128  # between these, rows cost so little that powers of two will do
MOST_ON_CPU = 4096  # past this, an exact kernel's extra rows cost about what compiling does
CPU_BATCHES, DEVICE_BATCHES = (16, 512), (128, 8192)  # one for a quick answer, one for many rows
SMALL_BATCHES = 4  # take about as long as one large batch


_FIRST_PROCESS: dict[str, int] = {}  # the one in which the library first used a device
with jax.core.eval_context():
    _OUTSIDE_TRANSFORMATIONS = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether this call stands outside jit, vmap and grad."""
    return get_opaque_trace_state() == _OUTSIDE_TRANSFORMATIONS


def device_in_use() -> Any:
    """Return the device that `jax.default_device` names, or else the first."""
    if _FIRST_PROCESS.setdefault("id", os.getpid()) != os.getpid():
        raise RuntimeError(
            "this process was forked after JAX had started, so it would hang; load the model "
            "after the fork, or start workers with multiprocessing's 'spawn' method"
        )
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def platform() -> str:
    """Return the kind of the device in use: "cpu", "gpu" or "tpu"."""
    return device_in_use().platform


def devices_of(tree: Any) -> set[Any]:
    """Return the devices that a tree's arrays were put on, which work on them must then use."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if not isinstance(leaf, jax.core.Tracer))
    placed = (array for array in arrays if isinstance(array, jax.Array) and array.committed)
    return {device for array in placed for device in array.devices()}


def following(tree: Any) -> contextlib.AbstractContextManager:
    """Enter a scope in which the device in use is the one that a tree's arrays were put on.

    That part changes nothing if they were put on no device, or on several. The scope also sets
    aside any mesh that the user has made active, since rows are shared only over one that is
    passed.
    """
    scope, devices = contextlib.ExitStack(), devices_of(tree)
    if is_eager() and not jax.sharding.get_abstract_mesh().empty:
        scope.enter_context(jax.set_mesh(None))
    if len(devices) == 1 and devices != {device_in_use()}:
        scope.enter_context(jax.default_device(*devices))
    return scope


def without_explicit_axes(array: Any) -> Any:
    """Take an array's explicit sharding out of its type, where our operations would trip on it.

    A concrete array stays on its devices. A traced one cannot leave its mesh, so it is replicated.
    """
    if not any((typed := jax.typeof(array).sharding).spec):
        return array
    if isinstance(array, jax.core.Tracer):
        return jax.sharding.reshard(array, typed.update(spec=jax.P()))
    mesh = jax.sharding.Mesh(array.sharding.mesh.devices, typed.mesh.axis_names)
    return jax.device_put(array, array.sharding.update(mesh=mesh))


def device_memory() -> int:
    """Return the memory in bytes: an accelerator's own, or else the host's or its container's."""
    if limit := (device_in_use().memory_stats() or {}).get("bytes_limit"):
        return limit
    if not hasattr(os, "sysconf"):
        return _ASSUMED_BYTES
    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def format_bytes(size: float) -> str:
    """Write a number of bytes in MiB or GiB."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def require_memory(needed: int, job: str, remedy: str) -> None:
    """Refuse a job before it takes memory that the device does not have."""
    if needed > (available := device_memory()):
        raise MemoryError(
            f"{job} needs about {format_bytes(needed)}, and this device has "
            f"{format_bytes(available)}; {remedy}"
        )


def round_rows(count: int, steps: int) -> int:
    """Round a number of rows up to the next of a few sizes.

    The sizes are the powers of two from `FEWEST` to `FEW`, and then `steps` to each doubling.
    """
    power_below = 1 << (max(count - 1, 1).bit_length() - 1)
    unit = max(power_below, FEWEST) if count <= FEW else power_below // steps
    return -(-count // unit) * unit


def training_size(count: int) -> int:
    """Return the number of rows to which an eager fit of `count` rows is padded.

    A fit's cost grows quickly with its rows, so larger sizes lie closer together.
    """
    if count > MOST_ON_CPU and platform() == "cpu":
        return count
    return round_rows(count, 4 if count <= 1024 else 8)


def batch_size(count: int) -> int:
    """Return the size of the batches in which a model answers for `count` rows."""
    small, large = CPU_BATCHES if platform() == "cpu" else DEVICE_BATCHES
    return small if count <= SMALL_BATCHES * small else large


def repeat_row(rows: Any, size: int) -> Any:
    """On the host, lengthen every leaf to `size` with copies of its first row."""
    index = np.arange(size)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[index * (index < len(leaf))], rows)
