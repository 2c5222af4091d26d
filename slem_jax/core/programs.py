"""This module compiles our own programs, and runs a long fit as several of them.

A `Program` is `jax.jit` with compiler options that shorten the wait. `Stages` compiles and runs
programs side by side, and can stop them when the user interrupts.
"""

import concurrent.futures
import dataclasses
import functools
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core.devices import is_eager, platform
from slem_jax.core.notices import show_progress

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


@dataclasses.dataclass(frozen=True)
class _Promised:
    """Stands for one of the arrays that a stage will give."""

    like: jax.ShapeDtypeStruct
    outputs: concurrent.futures.Future
    index: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.like.shape


class Stages:
    """Programs that may take one another's results.

    Under jit and vmap, `add` is a plain call. Otherwise it only traces, and returns promises of
    the results. A thread then compiles the program, and runs it once its arguments are there. So
    a late stage compiles while an early one runs, and the results are the same either way.

    Args:
        title: Show a bar under this name, with a step for each stage.
    """

    def __init__(self, title: str | None = None) -> None:
        self._title, self._running = title, list[concurrent.futures.Future]()
        # A compiler holds much memory, so no more of them work at once than there are cores.
        self._compilers = threading.Semaphore(_usable_cores())
        self._start = self._compiled_at = time.perf_counter()
        self._closed = False

    def add(self, program: Program, *args: Any, work: str = "medium", when: Any = None) -> Any:
        """Return `program(*args, work=work)`, or its promise. It must have no static arguments.

        If `when` is given and turns out false, the results are zeros, and nothing is compiled.
        """
        if is_eager():
            return self._promise(program, args, work, when, None)
        if when is None:
            return program(*args)
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(program, *args))
        return jax.lax.cond(when, lambda: program(*args), lambda: zeros)

    def repeat(self, program: Program, state: Any, *args: Any, most: int, work: str) -> Any:
        """Advance a state in turns, between which `close` can stop it, and return the last state.

        `program(state, *args)` returns the next state, and whether there is more to do. It is
        called at `most` so many times, and must leave a finished state as it is.
        """
        if is_eager():
            return self._promise(program, (state, *args), work, None, most)[0]
        return jax.lax.scan(lambda own, _: program(own, *args), state, length=most)[0]

    def close(self) -> None:
        """Start no more compiling, stages or turns. Those that have begun run to their end."""
        self._closed = True

    def finish(self, tree: Any) -> Any:
        """Wait for all the stages, and give `tree` with their results in place of the promises."""
        try:
            for done, _ in enumerate(concurrent.futures.as_completed(self._running), 1):
                if self._title is not None:
                    show_progress(self._title, done, len(self._running))
            return _kept(tree)
        finally:
            Program.compile_seconds += self._compiled_at - self._start

    def _promise(self, program: Program, args: Any, work: str, when: Any, turns: int | None) -> Any:
        """Trace one stage, leave the rest to a thread, and return the promises of its results."""
        # JAX's settings hold for one thread, so all that depends on them is done in this one.
        args = jax.tree.map(lambda a: a if isinstance(a, _Promised) else jax.device_put(a), args)
        shapes, traces = jax.tree.map(lambda a: getattr(a, "like", a), args), program.traces
        lowered = program.jitted(shapes, work).lower(*shapes)
        likes, structure = jax.tree.flatten(lowered.out_info)
        zeros = when is not None and jax.device_put([np.zeros(a.shape, a.dtype) for a in likes])
        is_new = program.traces > traces

        def run() -> Any:
            """Compile the stage and run it, or return the zeros if `when` turns out false."""
            if when is not None and not _kept(when):
                return zeros
            with self._compilers:
                compiled = self._unless_closed(lowered.compile)
            if is_new:
                self._compiled_at = time.perf_counter()
            result = self._unless_closed(compiled, *_kept(args))
            for _ in range(1, turns or 1):
                if not result[1]:
                    break
                result = self._unless_closed(compiled, result[0], *_kept(args[1:]))
            return jax.tree.leaves(result)

        self._running.append(outputs := _in_thread(run))
        promises = [_Promised(like, outputs, index) for index, like in enumerate(likes)]
        return jax.tree.unflatten(structure, promises)

    def _unless_closed(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Call a function and wait for its arrays, or raise if the stages have been closed."""
        if self._closed:
            raise concurrent.futures.CancelledError
        return jax.block_until_ready(fn(*args))


def _usable_cores() -> int:
    """Count the cores that this process may run on. Only some systems can restrict them."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_thread(fn: Callable[[], Any]) -> concurrent.futures.Future:
    """Start `fn()` in a new thread, or run it in this one if Python allows no more threads.

    An executor would refuse work once the main thread has ended, and Python 3.12.0 to 3.12.2 then
    refuse plain threads too. A stage waits only for earlier ones, so it can always run in turn.
    """
    future = concurrent.futures.Future[Any]()

    def run() -> None:
        try:
            future.set_result(fn())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="slem_jax").start()
    except RuntimeError:
        run()
    return future


def _kept(tree: Any) -> Any:
    """Wait for the promises in a tree, and return it with their values."""

    def value(leaf: Any) -> Any:
        return leaf.outputs.result()[leaf.index] if isinstance(leaf, _Promised) else leaf

    return jax.tree.map(value, tree)
