"""Excel workbooks, through openpyxl."""

import contextlib
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from slem_jax._core.memory import format_bytes
from slem_jax._core.notices import listing, notify
from slem_jax._core.packages import optional
from slem_jax._core.values import unescaped
from slem_jax.tables.advice import option
from slem_jax.tables.limits import MAX_WORKBOOK, check_packing, check_size
from slem_jax.tables.readers.header import HEAD_ROWS, find_header, header_names
from slem_jax.tables.table import Table, column_name

_MOST_PADDING = 2**23  # cells in empty rows, unnamed columns or merged ranges
Cells = dict[tuple[int, int], Any]
"""The values of a sheet's cells that hold something, by their row and column, counted from 1."""


def read_workbook(
    path: Path, title: str | None, wanted: Collection[str], keep_empty: bool
) -> Table:
    """Read the sheet of this title, or else the one that holds the table. See `File.read`."""
    with _reading(path) as openpyxl:
        has_formulas, doubtful = _inspect(path, openpyxl)
        book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
        sheet, cells, header, names = _choose_sheet(book, title, wanted, path)
        _fill_merged(sheet, cells, header, len(names))
        _drop_totals(sheet, cells, path)
        faults = {}
        if has_formulas:
            written = openpyxl.load_workbook(path, keep_links=False)[sheet.title]
            faults = _uncalculated(sheet, written, cells, header, names, doubtful)
    return Table(_frame(cells, header, names, keep_empty, path), faults=faults)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    """Give openpyxl, and turn the dozen types of error that it raises into one that names the file."""
    openpyxl = optional("openpyxl", "reading a workbook")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions
            yield openpyxl
    except Exception as error:
        if isinstance(error, PermissionError) or str(error).startswith((str(path), path.name)):
            raise  # it names its own cause, as our refusals do
        raise ValueError(
            f"{path} is not an .xlsx workbook that openpyxl can read, or is damaged or locked "
            f"({error.__cause__ or error}); save it again from a spreadsheet program, or as CSV"
        ) from error


def _inspect(path: Path, openpyxl: Any) -> tuple[bool, bool]:
    """Refuse a workbook that openpyxl would take too much memory for.

    Also tell whether it has formulas, and whether its program asks for them to be calculated on
    opening, as those do that cannot calculate.
    """
    with zipfile.ZipFile(path) as archive:
        if (size := sum(entry.file_size for entry in archive.infolist())) > MAX_WORKBOOK:
            raise ValueError(
                f"{path} unpacks to {format_bytes(size)}, past the limit of "
                f"{format_bytes(MAX_WORKBOOK)}; save it as CSV"
            )
        check_packing(path.stat().st_size, size, path)
        text = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".xml"))
    spans = re.findall(rb'(?:mergeCell|hyperlink) [^>]*?ref="(\w+:\w+)"', text)
    sizes = (openpyxl.worksheet.cell_range.CellRange(span.decode()).size for span in spans)
    if sum(size["rows"] * size["columns"] for size in sizes) > _MOST_PADDING:
        raise ValueError(
            f"{path} has merged cells past the limit of {_MOST_PADDING:,}; unmerge them"
        )
    return bool(re.search(rb"[<:]f[ >]", text)), bool(
        re.search(rb'fullCalcOnLoad="(1|true)"', text)
    )


def _cells(sheet: Any) -> Cells:
    """Return a sheet's values. Its own `iter_rows` would fill in every cell up to a stray one."""
    held = (
        (at, c.value) for at, c in sheet._cells.items() if c.value is not None or c.data_type != "n"
    )
    return {
        at: unescaped(value or "") if isinstance(value, str | None) else value for at, value in held
    }


def _choose_sheet(
    book: Any, title: str | None, wanted: Collection[str], path: Path
) -> tuple[Any, Cells, int, list[str]]:
    """Return the sheet with most of the wanted names, its cells, its header's row and its names."""
    sheets = [
        s for s in book.worksheets if (s.title == title if title else s.sheet_state == "visible")
    ]
    if title and not sheets:
        raise ValueError(
            f"{path} has no sheet {title!r}, but {listing([*map(repr, book.sheetnames)])}"
        )
    cells, heads, headers = {sheet: _cells(sheet) for sheet in sheets}, {}, {}
    for sheet, own in cells.items():
        width = max((column for row, column in own if row <= HEAD_ROWS), default=0)
        rows = [
            [column_name(own.get((r + 1, c + 1), "")) for c in range(width)]
            for r in range(HEAD_ROWS)
        ]
        if any(map(any, rows)):
            heads[sheet], headers[sheet] = rows, find_header(rows, wanted)
    if not heads:
        raise ValueError(f"{path} is empty")
    names = {sheet: set(heads[sheet][headers[sheet]]) - {""} for sheet in heads}
    best = max(names, key=lambda sheet: len(names[sheet].intersection(wanted)))
    others = [sheet for sheet in names if sheet is not best]
    for sheet in others:
        has_rows = max(row for row, _ in cells[sheet]) > headers[sheet] + 1
        alike = 2 * len(names[sheet] & names[best]) > len(names[best])
        if has_rows and alike and names[best].intersection(wanted) <= names[sheet]:
            raise ValueError(
                f"{path}: the sheets {best.title!r} and {sheet.title!r} both hold the table; say "
                f"which to read, as with {option('sheet', best.title)}"
            )
    if others:
        notify(
            f"{path.name}: reading the sheet {best.title!r}, and not {listing([repr(s.title) for s in others])}"
        )
    return (
        best,
        cells[best],
        headers[best] + 1,
        header_names(heads[best], headers[best], path.name, "row"),
    )


def _fill_merged(sheet: Any, cells: Cells, header: int, width: int) -> None:
    """Give a merged range's value to each of its cells, unless it is a banner across the table."""
    for span in sheet.merged_cells.ranges:
        first = (span.min_row, span.min_col)
        is_banner = span.size["rows"] == 1 and span.size["columns"] >= width
        if span.min_row > header and first in cells and not is_banner:
            cells.update(dict.fromkeys(span.cells, cells[first]))


def _drop_totals(sheet: Any, cells: Cells, path: Path) -> None:
    """Leave out the totals row of each table that the sheet declares."""
    for table in (table for table in sheet.tables.values() if table.totalsRowCount):
        totals = sheet[table.ref][-1]
        notify(f"{path.name}: leaving out the totals in row {totals[0].row}")
        for cell in totals:
            cells.pop((cell.row, cell.column), None)
            sheet._cells.pop((cell.row, cell.column))


def _uncalculated(
    sheet: Any, written: Any, cells: Cells, header: int, names: list[str], doubtful: bool
) -> dict[str, str]:
    """Word a refusal for each column whose formulas have no result, or only a placeholder of 0."""
    results: dict[str, dict[str, Any]] = {}
    for (row, column), cell in written._cells.items():
        if (
            cell.data_type == "f"
            and row > header
            and column <= len(names)
            and (row, column) in sheet._cells
        ):
            results.setdefault(names[column - 1], {})[cell.coordinate] = cells.get((row, column))
    return {
        name: f"column {name!r}, cell {next((at for at in own if own[at] is None), min(own))}: a formula with no saved "
        "result, or with 0 in its place; open the workbook in a spreadsheet program and save it "
        f"again, or use {option('ignore', name)}"
        for name, own in results.items()
        if None in own.values() or (doubtful and {*own.values()} == {0})
    }


def _frame(
    cells: Cells, header: int, names: list[str], keep_empty: bool, path: Path
) -> pd.DataFrame:
    """Gather the rows under the header, up to the last that holds something."""
    body = {at: value for at, value in cells.items() if at[0] > header}
    filled = {at for at, value in body.items() if str(value).strip()}
    if stray := [row for row, column in filled if column > len(names)]:
        raise ValueError(f"{path}, row {min(stray)}: a value stands in a column that has no header")
    used = sorted({row for row, _ in (body if keep_empty else filled)})
    rows = range(header + 1, used[-1] + 1) if keep_empty and used else used
    gaps, unnamed = (
        len(rows) - len(used),
        sum((header, c + 1) not in cells for c in range(len(names))),
    )
    if gaps * len(names) + len(used) * unnamed > _MOST_PADDING:
        raise ValueError(
            f"{path} has {gaps:,} empty rows and {unnamed:,} unnamed columns; is there a stray "
            f"cell in row {used[-1]}, or in column {len(names)} of the header? Delete it"
        )
    check_size(len(rows), len(names), str(path))
    values = [[body.get((row, column + 1)) for column in range(len(names))] for row in rows]
    return pd.DataFrame(values, pd.Index(rows, name="row"), names, object)
