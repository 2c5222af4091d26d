"""Finding the header of a text file or a sheet, which may stand under a title and notes."""

from collections.abc import Collection

from slem_jax._core.notices import notify
from slem_jax.tables.limits import check_size

HEAD_ROWS = 200  # the header is among these, since titles and notes above it are seldom longer


def find_header(rows: list[list[str]], wanted: Collection[str]) -> int:
    """Return the first row with most of the wanted names, among those that are over half full."""
    filled, names = [sum(map(bool, row)) for row in rows], set(wanted)
    wide = [index for index, count in enumerate(filled) if 2 * count > max(filled)]
    return max(wide, key=lambda index: (len(names.intersection(rows[index])), -index))


def header_names(rows: list[list[str]], header: int, source: str, unit: str) -> list[str]:
    """Return the columns' names, up to the last column that has one."""
    check_size(1, len(rows[header]), source)
    if skipped := sum(map(any, rows[:header])):
        notify(f"{source}: the header is on {unit} {header + 1}; skipping {skipped} above it")
    last = max(index for index, name in enumerate(rows[header]) if name)
    return [name or f"column {index + 1}" for index, name in enumerate(rows[header][: last + 1])]
