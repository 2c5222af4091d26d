"""Progress on stderr, from the host or from inside a compiled program."""

import contextlib
import contextvars
import functools
import sys
import time
from collections.abc import Iterator

import jax
from jax import Array

QUIET_SECONDS = 10  # between lines, where a line cannot be redrawn
_WIDTH = 24  # of the bar, so that a line fits a narrow terminal
_REPORTING = contextvars.ContextVar("reporting", default=False)
_shown_at: dict[str, float] = {}


def show_progress(stage: str, done: int, total: int) -> None:
    """A bar that is redrawn on a terminal; elsewhere, a line now and then."""
    done, total, now, terminal = int(done), int(total), time.monotonic(), sys.stderr.isatty()
    wait = 0.1 if terminal else QUIET_SECONDS
    if done < total and now < _shown_at.get(stage, -wait) + wait:
        return
    _shown_at[stage] = now
    line = f"{stage} [{'#' * (_WIDTH * done // total):{_WIDTH}}] {done}/{total}"
    end = "\r" if terminal and done < total else "\n"
    print(line, end=end, file=sys.stderr, flush=True)


@contextlib.contextmanager
def reporting(on: bool) -> Iterator[None]:
    """Whether `report` does anything in what is traced meanwhile."""
    token = _REPORTING.set(on)
    try:
        yield
    finally:
        _REPORTING.reset(token)


def quiet_unless(long: bool) -> contextlib.AbstractContextManager:
    """Keep a short job from reporting."""
    return reporting(long and _REPORTING.get())


def report(stage: str, done: Array | int, total: int, every: int = 1) -> None:
    """`show_progress` from traced code, in an eager `fit` alone: callbacks cannot be exported."""
    if _REPORTING.get():
        show = functools.partial(jax.debug.callback, functools.partial(show_progress, stage))
        jax.lax.cond(done % every == 0, lambda: show(done, total), lambda: None)
