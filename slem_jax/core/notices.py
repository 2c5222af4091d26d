"""These functions tell the user what was done on their behalf, and how far a long job has come.

Both go to stderr by default. Only the host shows progress, since a program that calls back to the
host cannot be cached.
"""

import logging
import sys
import time
from collections.abc import Sequence

LOGGER = logging.getLogger("slem_jax")


def notify(message: str) -> None:
    """Log a notice as a warning, which Python prints on stderr unless logging is set otherwise."""
    LOGGER.warning("%s", message)


def listing(items: Sequence[str], most: int = 8) -> str:
    """Join the first `most` items with commas and count the rest, so that they fit on one line."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


QUIET_SECONDS = 10  # between lines, where a line cannot be redrawn
_WIDTH = 24  # of the bar, so that a line fits a narrow terminal
_shown_at: dict[str, float] = {}


def show_progress(stage: str, done: int, total: int) -> None:
    """Show that `done` of a stage's `total` steps are finished.

    On a terminal the bar is redrawn in place. Elsewhere a new line is printed now and then.
    """
    done, total, now, terminal = int(done), int(total), time.monotonic(), sys.stderr.isatty()
    wait = 0.1 if terminal else QUIET_SECONDS
    if done < total and now < _shown_at.get(stage, -wait) + wait:
        return
    _shown_at[stage] = now
    line = f"{stage} [{'#' * (_WIDTH * done // total):{_WIDTH}}] {done}/{total}"
    end = "\r" if terminal and done < total else "\n"
    print(line, end=end, file=sys.stderr, flush=True)
