"""The largest tables that the readers accept. docs/limits.md states them."""

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000  # in a file, and again after one-hot coding
MAX_CELLS = 200_000_000  # rows times columns, likewise
MAX_LEVELS = 1000  # classes of one label, or categories of one feature


def check_size(rows: int, columns: int, what: str) -> None:
    """Refuse a table before it is built."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(f"{what} has at least {count:,} {unit}, past the limit of {limit:,}")
