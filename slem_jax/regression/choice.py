"""Choosing between the exact kernel and its Nystrom approximation."""

from slem_jax._core.memory import device_memory
from slem_jax._core.notices import notify
from slem_jax.kernels.base import Kernel
from slem_jax.regression.base import Regressor
from slem_jax.regression.dual import KernelRidge
from slem_jax.regression.primal import NystromRidge

EXACT_ROWS = 20_000  # factoring this many takes half a minute on two cores
RANK = 2048  # more centres come nearer the exact kernel, in time that grows as their square


def choose_rank(shape: tuple[int, int], who: str) -> int:
    """0 for the exact kernel, unless that would be slow or take over half the memory."""
    fits = 8 * KernelRidge().workspace(*shape) <= device_memory() / 2  # as float64
    if shape[0] <= RANK or (shape[0] <= EXACT_ROWS and fits):
        return 0
    notify(
        f"{who}: the exact kernel on {shape[0]:,} rows would be too {'slow' if fits else 'large'}, "
        f"so using NystromRidge(rank={RANK})"
    )
    return RANK


def kernel_regressor(kernel: Kernel, rank: int) -> Regressor:
    """Nystrom with `rank` centres, or the exact regressor for rank 0."""
    return NystromRidge(kernel, rank) if rank else KernelRidge(kernel)
