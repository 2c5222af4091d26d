"""Telling the user what was done on their behalf."""

import logging
from collections.abc import Sequence

LOGGER = logging.getLogger("slem_jax")


def notify(message: str) -> None:
    """Log at warning level, which Python prints on stderr unless logging is set up otherwise."""
    LOGGER.warning("%s", message)


def listing(items: Sequence[str], most: int = 8) -> str:
    """A list short enough for one line."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
