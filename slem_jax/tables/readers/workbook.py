"""This module reads Excel workbooks through openpyxl."""

import collections
import contextlib
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import openpyxl
import pandas as pd

from slem_jax.core.devices import format_bytes
from slem_jax.core.notices import listing, notify
from slem_jax.tables.cells import option, unescaped
from slem_jax.tables.limits import MAX_WORKBOOK, check_packing, check_size
from slem_jax.tables.table import HEAD_ROWS, Table, column_name, find_header, header_names

_MOST_PADDING = 2**23  # cells in empty rows, unnamed columns or merged ranges
Cells = dict[tuple[int, int], Any]
"""This maps the row and the column of each stored cell, counted from 1, to its value."""


def read_workbook(
    path: Path, title: str | None, wanted: Collection[str], keep_empty: bool
) -> Table:
    """Read the sheet of this title, or else the one that holds the table. See `File.read`."""
    with _reading(path):
        has_formulas, doubtful = _inspect(path)
        book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
        sheet = _choose_sheet(book, title, wanted, path)
        head = _head(sheet)
        header = find_header(head, wanted) + 1
        names = header_names(head, header - 1, path.name, "row")
        formulas = []
        if has_formulas:  # openpyxl gives either the formulas or their results, but not both
            written = openpyxl.load_workbook(path, keep_links=False)[sheet.title]._cells
            formulas = [cell for cell in written.values() if cell.data_type == "f"]
        body = _body(sheet, header, len(names), path)
    faults = _uncalculated(formulas, body, names, doubtful)
    return Table(_frame(body, header, names, keep_empty, path), faults=faults)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn openpyxl's dozen types of error into one that names the file."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions
            yield
    except Exception as error:
        if isinstance(error, PermissionError) or str(error).startswith((str(path), path.name)):
            raise  # it names its own cause, as our refusals do
        raise ValueError(
            f"{path} is not an .xlsx workbook that openpyxl can read, or is damaged or locked "
            f"({error.__cause__ or error}); save it again from a spreadsheet program, or as CSV"
        ) from error


def _inspect(path: Path) -> tuple[bool, bool]:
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
        raise ValueError(f"{path} has merged cells past the limit of {_MOST_PADDING:,}")
    has_formulas = re.search(rb"[<:]f[ >]", text)
    return bool(has_formulas), bool(re.search(rb'fullCalcOnLoad="(1|true)"', text))


def _value(cell: Any) -> Any:
    """Return a cell's value. openpyxl gives None for an empty text, as it does for no value."""
    is_text = cell.data_type in ("s", "str", "inlineStr")
    return unescaped(cell.value or "") if is_text else cell.value


def _head(sheet: Any) -> list[list[str]]:
    """Return a sheet's first rows, as the names that they would give."""
    cells = {at: _value(cell) for at, cell in sheet._cells.items() if at[0] <= HEAD_ROWS}
    texts = {at: column_name(value) for at, value in cells.items() if value is not None}
    columns = range(1, max((column for _, column in texts), default=0) + 1)
    return [[texts.get((row + 1, column), "") for column in columns] for row in range(HEAD_ROWS)]


def _choose_sheet(book: Any, title: str | None, wanted: Collection[str], path: Path) -> Any:
    """Return the sheet of this title, or else the visible one with most of the wanted names."""
    if title and title not in book:
        raise ValueError(f"{path} has no sheet {title!r}, but only {listing(book.sheetnames)}")
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    names, has_rows = {}, {}
    for sheet in [book[title]] if title else visible:
        if head := [row for row in _head(sheet) if any(row)]:
            header = find_header(head, wanted)
            names[sheet], has_rows[sheet] = set(head[header]) - {""}, header + 1 < len(head)
    if not names:
        raise ValueError(f"{path} is empty")
    best = max(names, key=lambda sheet: len(names[sheet].intersection(wanted)))
    chosen = names.pop(best)
    for sheet, own in names.items():
        is_alike = 2 * len(own & chosen) > len(chosen) and chosen.intersection(wanted) <= own
        if is_alike and has_rows[sheet]:
            raise ValueError(
                f"{path}: the sheets {best.title!r} and {sheet.title!r} both hold the table; say "
                f"which to read, as with {option('sheet', best.title)}"
            )
    if names:
        notify(f"{path.name}: reading only the sheet {best.title!r}")
    return best


def _body(sheet: Any, header: int, width: int, path: Path) -> Cells:
    """Return the cells under the header, with merged ranges filled and declared totals left out."""
    # The sheet's own `iter_rows` would fill in every cell up to a stray one.
    body = {at: _value(cell) for at, cell in sheet._cells.items() if at[0] > header}
    for span in sheet.merged_cells.ranges:
        is_banner = span.size["rows"] == 1 and span.size["columns"] >= width
        if span.min_row > header and not is_banner:
            body.update(dict.fromkeys(span.cells, body.get((span.min_row, span.min_col))))
    for table in (table for table in sheet.tables.values() if table.totalsRowCount):
        totals = sheet[table.ref][-1]
        notify(f"{path.name}: leaving out the totals in row {totals[0].row}")
        for cell in totals:
            body.pop((cell.row, cell.column), None)
    return body


def _uncalculated(formulas: list, body: Cells, names: list[str], doubtful: bool) -> dict[str, str]:
    """Word a refusal for each column whose formulas have no result, or only a placeholder of 0."""
    results: dict[str, dict[Any, str]] = collections.defaultdict(dict)
    for cell in formulas:
        if (at := (cell.row, cell.column)) in body and cell.column <= len(names):
            results[names[cell.column - 1]].setdefault(body[at], cell.coordinate)
    return {
        name: f"column {name!r}, cell {cells.get(None) or cells[0]}: a formula with no saved "
        "result, or with 0 in its place; open the workbook in a spreadsheet program and save it "
        f"again, or use {option('ignore', name)}"
        for name, cells in results.items()
        if None in cells or (doubtful and list(cells) == [0])
    }


def _frame(body: Cells, header: int, names: list[str], keep_empty: bool, path: Path) -> Any:
    """Gather the rows under the header, up to the last that holds something."""
    stored = [at for at, value in body.items() if value is not None]
    filled = [at for at in stored if str(body[at]).strip()]
    if stray := [row for row, column in filled if column > len(names)]:
        raise ValueError(f"{path}, row {min(stray)}: a value stands in a column that has no header")
    used = sorted({row for row, _ in (stored if keep_empty else filled)})
    rows = range(header + 1, used[-1] + 1) if keep_empty and used else used
    gaps = len(rows) - len(used)
    unnamed = sum(name == f"column {index}" for index, name in enumerate(names, 1))
    if gaps * len(names) + len(used) * unnamed > _MOST_PADDING:
        raise ValueError(
            f"{path} has {gaps:,} empty rows and {unnamed:,} unnamed columns; is there a stray "
            f"cell in row {used[-1]}, or in column {len(names)} of the header? Delete it"
        )
    check_size(len(rows), len(names), str(path))
    values = [[body.get((row, column + 1)) for column in range(len(names))] for row in rows]
    return pd.DataFrame(values, pd.Index(rows, name="row"), names, object)
