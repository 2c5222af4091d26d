"""A long fit as several small programs, which an eager call compiles and runs side by side."""

import concurrent.futures
import dataclasses
import os
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.programs import Program, is_eager
from slem_jax._core.progress import show_progress

_MOST_STAGES = 32  # at once; each has a thread, which mostly waits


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
        self._threads = concurrent.futures.ThreadPoolExecutor(_MOST_STAGES, "slem_jax")
        # A compiler holds much memory, so no more of them work at once than there are cores.
        self._compilers = threading.Semaphore(os.cpu_count() or 1)
        self._start = self._compiled_at = time.perf_counter()

    def add(self, program: Program, *args: Any, work: str = "medium", when: Any = None) -> Any:
        """`program(*args, work=work)`, or its promise. It must have no static arguments.

        If `when` is given and turns out false, the results are zeros, and nothing is compiled.
        """
        if not is_eager():
            if when is None:
                return program(*args)
            likes = jax.eval_shape(program, *args)
            return jax.lax.cond(
                when, lambda: program(*args), lambda: jax.tree.map(jnp.zeros_like, likes)
            )
        # JAX's settings hold for one thread, so all that depends on them is done in this one.
        args = jax.tree.map(lambda a: a if isinstance(a, _Promised) else jax.device_put(a), args)
        shapes, traces = jax.tree.map(lambda a: getattr(a, "like", a), args), program.traces
        lowered = program.jitted(shapes, work).lower(*shapes)
        outputs = self._threads.submit(self._run, lowered, args, when, program.traces > traces)
        self._running.append(outputs)
        likes, structure = jax.tree.flatten(lowered.out_info)
        promises = [_Promised(like, outputs, index) for index, like in enumerate(likes)]
        return jax.tree.unflatten(structure, promises)

    def finish(self, tree: Any) -> Any:
        """Wait for all the stages, and give `tree` with their results in place of the promises."""
        try:
            for done, _ in enumerate(concurrent.futures.as_completed(self._running), 1):
                if self._title is not None:
                    show_progress(self._title, done, len(self._running))
            return _kept(tree)
        finally:
            self._threads.shutdown(wait=False)
            Program.compile_seconds += self._compiled_at - self._start

    def _run(self, lowered: Any, args: Any, when: Any, is_new: bool) -> list[Any]:
        if when is not None and not _kept(when):
            likes = jax.tree.leaves(lowered.out_info)
            # This thread has JAX's default settings, which would narrow a float64.
            with jax.enable_x64(True), jax.default_device(*_kept(when).devices()):
                return jax.device_put([np.zeros(like.shape, like.dtype) for like in likes])
        with self._compilers:
            compiled = lowered.compile()
        if is_new:
            self._compiled_at = time.perf_counter()
        return jax.block_until_ready(jax.tree.leaves(compiled(*_kept(args))))


def _kept(tree: Any) -> Any:
    def value(leaf: Any) -> Any:
        return leaf.outputs.result()[leaf.index] if isinstance(leaf, _Promised) else leaf

    return jax.tree.map(value, tree)
