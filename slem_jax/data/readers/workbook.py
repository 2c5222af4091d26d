"""Excel workbooks, through openpyxl."""

import contextlib
import itertools
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from slem_jax._core.memory import format_bytes
from slem_jax._core.notices import listing, notify
from slem_jax._core.packages import optional
from slem_jax.data.limits import MAX_WORKBOOK, check_size, chunk_rows
from slem_jax.data.readers.grid import HEAD_ROWS, Grid, find_header, header_names, texts
from slem_jax.data.readers.table import Table

_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError)


def read_workbook(path: Path, wanted: Collection[str], keep_empty: bool) -> Table:
    """The first visible sheet that has most of the wanted names."""
    with _open(path, values=True) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        heads = {s: list(map(texts, itertools.islice(_rows(s, set()), HEAD_ROWS))) for s in sheets}
        headers = {s: find_header(h, wanted) for s, h in heads.items() if any(map(any, h))}
        if not headers:
            raise ValueError(f"{path} is empty")
        sheet = max(headers, key=lambda s: len(set(heads[s][headers[s]]).intersection(wanted)))
        if others := [repr(other.title) for other in headers if other is not sheet]:
            notify(f"{path.name}: reading the sheet {sheet.title!r}, and not {listing(others)}")
        names = header_names(heads[sheet], headers[sheet], path.name, "row")
        blanks: set[str] = set()
        rows = itertools.islice(enumerate(_rows(sheet, blanks), 1), headers[sheet] + 1, None)
        grid = _collect(rows, names, path)
    if blanks:
        _refuse_uncomputed(path, sheet.title, blanks)
    return grid.table(keep_empty)


@contextlib.contextmanager
def _open(path: Path, values: bool) -> Iterator[Any]:
    openpyxl = optional("openpyxl", "reading a workbook")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_WORKBOOK:
            raise ValueError(
                f"{path} unpacks to {format_bytes(size)}, past the limit of "
                f"{format_bytes(MAX_WORKBOOK)}; save it as CSV"
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions
            with contextlib.closing(openpyxl.load_workbook(path, True, data_only=values)) as book:
                yield book
    except _DAMAGE as error:
        raise ValueError(f"{path} is not an .xlsx workbook, or is damaged or locked") from error


def _rows(sheet: Any, blanks: set[str]) -> Iterator[list]:
    """Each row's values; none if it holds only formats. Valueless cells are noted in `blanks`."""
    sheet.reset_dimensions()  # some programs declare them wrongly
    for row in sheet.iter_rows():
        empty = (c for c in row if c.value is None and c.data_type == "n")
        blanks.update(cell.coordinate for cell in empty if hasattr(cell, "coordinate"))
        held = any(cell.value is not None or cell.data_type != "n" for cell in row)
        yield ["" if cell.value is None else cell.value for cell in row] if held else []


def _collect(rows: Iterator[tuple[int, list]], names: list[str], path: Path) -> Grid:
    """A sheet ends with the last row that holds something, if only an empty text."""
    grid, width, cells, last = Grid(names, "row"), len(names), [], 0
    lines: list[int] = []
    for line, row in rows:
        last = last or line - 1
        if any(texts(row[width:])):
            raise ValueError(f"{path}, row {line}: a value stands in a column that has no header")
        if row:
            check_size(line, width, str(path))
            cells += [""] * (width * (line - last - 1)) + (row + [""] * width)[:width]
            lines += range(last + 1, line + 1)
            last = line
        if len(lines) >= chunk_rows(width):
            grid.add(cells, lines)
            cells, lines = [], []
    grid.add(cells, lines)
    return grid


def _refuse_uncomputed(path: Path, title: str, blanks: set[str]) -> None:
    with _open(path, values=False) as book:
        book[title].reset_dimensions()
        for cell in itertools.chain.from_iterable(book[title].iter_rows()):
            if cell.data_type == "f" and cell.coordinate in blanks:
                raise ValueError(
                    f"{path}, cell {cell.coordinate}: a formula with no saved result; open the "
                    "workbook in a spreadsheet program and save it again"
                )
