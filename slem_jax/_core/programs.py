"""`jax.jit`, with compiler options that shorten the wait for our own programs."""

import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

SMALL = 5000  # on a CPU, a program for fewer rows spends longer compiling than running
TINY, TINY_CELLS = 512, 2**15  # and for so few, optimising its loops at all does not repay

with jax.core.eval_context():
    _OUTSIDE_TRANSFORMATIONS = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether this call stands outside jit, vmap and grad."""
    return get_opaque_trace_state() == _OUTSIDE_TRANSFORMATIONS


def _options(args: Any, work: str) -> dict[str, Any]:
    arrays = (leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, jax.Array | np.ndarray))
    shapes = [array.shape for array in arrays if array.ndim]
    longest = max(map(max, shapes), default=0)
    options: dict[str, Any] = {}
    if jax.default_backend() == "gpu":
        # Most of the wait there is the tuning of matrix products.
        options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    elif jax.default_backend() == "cpu" and longest < SMALL and work != "heavy":
        tiny = longest <= TINY and all(math.prod(shape) <= TINY_CELLS for shape in shapes)
        options = {
            "xla_backend_optimization_level": 0 if tiny and work == "light" else 1,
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
        @functools.wraps(fn)
        def counted(*args: Any) -> Any:
            self.traces += 1
            return fn(*args)

        self.traces = 0
        self._jit = functools.partial(jax.jit, counted, static_argnames=static)
        self._variants: dict[tuple, Any] = {}

    def __call__(self, *args: Any, work: str = "medium") -> Any:
        """Run it. `work` says how much it does even on small arrays: "light" to "heavy"."""
        eager = is_eager()
        options = _options(args, work) if eager else {}
        if (name := tuple(options.items())) not in self._variants:
            self._variants[name] = self._jit(compiler_options=options or None)
        traces, start = self.traces, time.perf_counter()
        result = self._variants[name](*args)
        if eager and self.traces > traces:
            Program.compile_seconds += time.perf_counter() - start
        return result


def program(*static: str) -> Callable[[Callable[..., Any]], Program]:
    """Decorate a function as a `Program` with these static arguments."""
    return lambda fn: Program(fn, static)


def running_seconds() -> float:
    """A clock that stands still while a `Program` compiles."""
    return time.perf_counter() - Program.compile_seconds
