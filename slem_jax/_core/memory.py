"""How much memory there is, and the refusal of jobs that need more."""

import os
from pathlib import Path

from slem_jax._core.devices import device_in_use

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_BYTES = 16 * 2**30  # where the operating system does not say


def device_memory() -> int:
    """The bytes of the device in use: the accelerator's own, else the host's or container's."""
    if limit := (device_in_use().memory_stats() or {}).get("bytes_limit"):
        return limit
    if not hasattr(os, "sysconf"):
        return _ASSUMED_BYTES
    limits = [Path(name).read_text().strip() for name in _CONTAINER_LIMITS if Path(name).exists()]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for limit in limits if limit.isdigit())])


def format_bytes(size: float) -> str:
    """A size in MiB or GiB."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def require_memory(needed: int, job: str, remedy: str) -> None:
    """Refuse a job before it takes memory that the device does not have."""
    if needed > (available := device_memory()):
        raise MemoryError(
            f"{job} needs about {format_bytes(needed)}, and this device has "
            f"{format_bytes(available)}; {remedy}"
        )
