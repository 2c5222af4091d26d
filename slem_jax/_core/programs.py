"""`jax.jit`, with compiler options that shorten the wait for our own programs."""

import functools
import math
import os
import time
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

from slem_jax._core.devices import platform

# A CPU's compiler works less on a program for few rows, which would spend longer compiling than
# running; and not at all on one for few cells. How few depends on the kind of work.
FEW_ROWS_AND_CELLS = {
    "heavy": (0, 0),
    "medium": (5000, 0),
    "light": (5000, 2**15),
    "intricate": (30_000, 0),  # long loops of many small steps
    "once": (math.inf, 2**20),  # a few passes over the rows
    "brief": (math.inf, math.inf),  # little, however large the arrays
}
TINY = 512  # rows; with more, even light work repays optimising

with jax.core.eval_context():
    _OUTSIDE_TRANSFORMATIONS = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether this call stands outside jit, vmap and grad."""
    return get_opaque_trace_state() == _OUTSIDE_TRANSFORMATIONS


def _options(args: Any, work: str) -> dict[str, Any]:
    arrays = (leaf for leaf in jax.tree.leaves(args) if hasattr(leaf, "ndim"))
    shapes = [array.shape for array in arrays if array.ndim]
    longest, cells = (max(map(size, shapes), default=0) for size in (max, math.prod))
    few_rows, few_cells = FEW_ROWS_AND_CELLS[work]
    options: dict[str, Any] = {}
    if platform() == "gpu":
        # Most of the wait there is the tuning of matrix products.
        options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    elif platform() == "cpu" and longest < few_rows:
        tiny = cells <= few_cells and (work != "light" or longest <= TINY)
        options = {
            "xla_backend_optimization_level": 0 if tiny else 1,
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
        """Run it. `work` is a key of `FEW_ROWS_AND_CELLS`."""
        traces, start = self.traces, time.perf_counter()
        result = self.jitted(args, work)(*args)
        if is_eager() and self.traces > traces:
            Program.compile_seconds += time.perf_counter() - start
        return result

    def jitted(self, args: Any, work: str) -> Any:
        """The function under `jax.jit`, with the options that suit these arguments."""
        options = _options(args, work) if is_eager() else {}
        if (name := tuple(options.items())) not in self._variants:
            self._variants[name] = self._jit(compiler_options=options or None)
        return self._variants[name]


def program(*static: str) -> Callable[[Callable[..., Any]], Program]:
    """Decorate a function as a `Program` with these static arguments."""
    return lambda fn: Program(fn, static)


def running_seconds() -> float:
    """A clock that stands still while a `Program` compiles."""
    return time.perf_counter() - Program.compile_seconds
