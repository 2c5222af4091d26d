"""This module sets the largest tables that the readers accept. docs/limits.md states them."""

from slem_jax.core.devices import format_bytes

MAX_ROWS = 10_000_000  # a longer table is better streamed
MAX_COLUMNS = 20_000  # in a file, and again as a model's input; a square of these is 1.6 GB
MAX_CELLS = 200_000_000  # rows times columns, likewise: 1.6 GB of float64
MAX_LEVELS = 1000  # classes of one label; a feature with more is not one-hot coded
MAX_WORKBOOK = 2**29  # bytes, unpacked, since a small file can unpack to any size
LONGEST_LINE = 2**24  # characters: room for a few of the longest cells, and still quick to hold
# Past this many bytes, a file may unpack to this many times its size. Real tables reach about 30.
FREELY_UNPACKED, MOST_PACKED = 2**27, 200
QUOTED = 40  # characters of a cell in a message, so that it stays one line
CHUNK_ROWS, CHUNK_CELLS = 2**15, 2_000_000  # in a piece of a file
FEW = 20  # up to this many distinct values are never an identifier, nor a count


def check_size(rows: int, columns: int, what: str, remedy: str = "") -> None:
    """Refuse a table with too many rows, columns or cells, before it is built."""
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise ValueError(
                f"{what} has at least {count:,} {unit}, past the limit of {limit:,}{remedy}"
            )


def check_packing(packed: int, unpacked: int, what: object) -> None:
    """Refuse a small file that would unpack to much memory at once."""
    if unpacked > max(FREELY_UNPACKED, MOST_PACKED * packed):
        raise ValueError(
            f"{what} unpacks to {format_bytes(unpacked)}, past the limit of {MOST_PACKED} times "
            "its size; if it is a sound table, save it as CSV"
        )


def chunk_rows(width: int) -> int:
    """Return how many rows are read at a time."""
    return min(CHUNK_ROWS, 1 + CHUNK_CELLS // max(width, 1))
