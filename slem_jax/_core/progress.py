"""Progress on stderr. Only the host shows it: a program that calls back cannot be cached."""

import sys
import time

QUIET_SECONDS = 10  # between lines, where a line cannot be redrawn
_WIDTH = 24  # of the bar, so that a line fits a narrow terminal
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
