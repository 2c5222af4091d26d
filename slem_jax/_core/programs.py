"""`jax.jit`, with compiler options that shorten the wait for our own programs."""

import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from slem_jax._core.pytree import has_tracer

SMALL = 5000  # on a CPU, a program for fewer rows spends longer compiling than running
TINY, TINY_CELLS = 512, 2**15  # and for so few, optimising its loops at all does not repay


def is_eager(args: Any) -> bool:
    """Whether a call with these arguments runs now. Under jit even a constant is traced."""
    return not has_tracer(args) and not has_tracer(jax.device_put(0))


def _options(shapes: list[tuple[int, ...]], brief: bool, long: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    longest = max(map(max, shapes), default=0)
    if jax.default_backend() == "gpu":
        # Most of the wait there is the tuning of matrix products.
        options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    elif jax.default_backend() == "cpu" and longest < SMALL and not long:
        tiny = brief and longest <= TINY and all(math.prod(s) <= TINY_CELLS for s in shapes)
        options = {
            "xla_backend_optimization_level": int(not tiny),
            "xla_llvm_disable_expensive_passes": True,
        }
        if jax.__version_info__ < (0, 11):
            options["xla_cpu_use_fusion_emitters"] = False
    return {k: v for k, v in options.items() if k not in os.environ.get("XLA_FLAGS", "")}


class Program:
    """A jitted function. Called eagerly it gets those options, unless `XLA_FLAGS` sets them.

    Inside a user's own program it is plain jit, so JAX's settings are never changed.
    """

    compile_seconds = 0.0
    """The time that all eager calls have spent tracing and compiling."""

    def __init__(self, fn: Callable[..., Any], static: tuple[str, ...]) -> None:
        self._jit = functools.partial(jax.jit, fn, static_argnames=static)
        self._variants: dict[tuple, Any] = {}

    def __call__(self, *args: Any, brief: bool = False, long: bool = False) -> Any:
        """Run it. On small arrays, `brief` promises that it has little to do, and `long` much."""
        options = {}
        if eager := is_eager(args):
            arrays = (a for a in jax.tree.leaves(args) if isinstance(a, jax.Array | np.ndarray))
            options = _options([array.shape for array in arrays if array.ndim], brief, long)
        if (name := tuple(options.items())) not in self._variants:
            self._variants[name] = self._jit(compiler_options=options or None)
        variant, start = self._variants[name], time.perf_counter()
        known, result = variant._cache_size(), variant(*args)
        if eager and variant._cache_size() > known:
            Program.compile_seconds += time.perf_counter() - start
        return result

    def _cache_size(self) -> int:
        return sum(variant._cache_size() for variant in self._variants.values())


def program(*static: str) -> Callable[[Callable[..., Any]], Program]:
    """Decorate a function as a `Program` with these static arguments."""
    return lambda fn: Program(fn, static)


def running_seconds() -> float:
    """A clock that stands still while a `Program` compiles."""
    return time.perf_counter() - Program.compile_seconds
