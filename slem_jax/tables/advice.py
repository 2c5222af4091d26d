"""Advice that its reader can follow, and notices that are added up before they are given."""

import collections
import contextlib
import contextvars
from collections.abc import Iterator, Mapping

from slem_jax._core.notices import listing, notify

_LISTED = ("missing", "keep", "ignore", "categorical", "numeric", "text")
_IN_A_FRAME = {
    "case": "the frame's .str.lower() or .astype('category')",
    "categorical": "the frame's .astype('category')",
    "keep": "the frame's .astype('category')",
    "numeric": "pandas.to_numeric",
    "decimal": "pandas.read_csv(decimal={!r})",
    "dates": "pandas.to_datetime",
    "missing": "the frame's .replace({!r}, None)",
    "ignore": "the frame's .drop(columns={!r})",
}
_HAS_OPTIONS = contextvars.ContextVar("has_options", default=True)
_MOST_VALUES = 10_000  # counted apart in one notice, so that an endless file takes bounded memory


def option(name: str, value: str) -> str:
    """Say how to give an option; or tell a caller that has none how to change the frame."""
    if not _HAS_OPTIONS.get():
        return _IN_A_FRAME[name].format(value)
    return f"--{name} {value!r} ({name}={[value] if name in _LISTED else value!r})"


@contextlib.contextmanager
def without_options() -> Iterator[None]:
    """Open a scope for `predict` and the estimators, which take a frame and no reading options."""
    token = _HAS_OPTIONS.set(False)
    try:
        yield
    finally:
        _HAS_OPTIONS.reset(token)


class Tally:
    """Counts how many rows each item of a notice concerns, over all the pieces of a table."""

    def __init__(self) -> None:
        self.counts: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)

    def add(self, notice: str, items: Mapping[str, int]) -> None:
        """Count some more rows."""
        for item, count in items.items():
            if count:
                known = self.counts[notice]
                known[item if item in known or len(known) < _MOST_VALUES else "others"] += count

    def report(self) -> None:
        """Give each notice once."""
        for notice, counts in self.counts.items():
            items = [f"{item} ({count:,})" for item, count in counts.items()]
            total = f"; {counts.total():,} cells in all" if len(items) > 1 else ""
            notify(f"{notice} {listing(items)}{total}")
