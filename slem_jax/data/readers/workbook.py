"""Excel workbooks, through openpyxl."""

import contextlib
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from slem_jax._core.memory import format_bytes
from slem_jax._core.notices import listing, notify
from slem_jax._core.packages import optional
from slem_jax.data.limits import MAX_WORKBOOK, check_packing, check_size, chunk_rows
from slem_jax.data.readers.grid import HEAD_ROWS, Grid, find_header, header_names, texts
from slem_jax.data.readers.sheet_layout import Layout, read_layout
from slem_jax.data.readers.table import Table

_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_")  # a control character, or the underscore itself
_MOST_PADDING = 2**23  # cells in empty rows and unnamed columns: 64 MiB once they are float64


def read_workbook(path: Path, wanted: Collection[str], keep_empty: bool, verbatim: bool) -> Table:
    """The first visible sheet that has most of the wanted names."""
    with _open(path) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        heads = {
            s: list(map(texts, itertools.islice(_rows(s, verbatim), HEAD_ROWS))) for s in sheets
        }
        headers = {s: find_header(h, wanted) for s, h in heads.items() if any(map(any, h))}
        if not headers:
            raise ValueError(f"{path} is empty")
        sheet = max(headers, key=lambda s: len(set(heads[s][headers[s]]).intersection(wanted)))
        if others := [repr(other.title) for other in headers if other is not sheet]:
            notify(f"{path.name}: reading the sheet {sheet.title!r}, and not {listing(others)}")
        names = header_names(heads[sheet], headers[sheet], path.name, "row")
        header = headers[sheet] + 1
        layout = read_layout(path, sheet, header)
        _check_extent(layout, heads[sheet][header - 1][: len(names)], keep_empty, path)
        rows = itertools.islice(enumerate(_rows(sheet, verbatim), 1), header, None)
        rows_of_data = ((line, layout.without_totals(line, row)) for line, row in rows)
        grid = _collect(rows_of_data, names, keep_empty, path)
    layout.report(names, path.name)
    return grid.table(keep_empty)


@contextlib.contextmanager
def _open(path: Path) -> Iterator[Any]:
    openpyxl = optional("openpyxl", "reading a workbook")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_WORKBOOK:
            raise ValueError(
                f"{path} unpacks to {format_bytes(size)}, past the limit of "
                f"{format_bytes(MAX_WORKBOOK)}; save it as CSV"
            )
        check_packing(path.stat().st_size, size, path)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions
            with contextlib.closing(openpyxl.load_workbook(path, True, data_only=True)) as book:
                yield book
    except Exception as error:  # openpyxl raises a dozen types for what it does not expect
        if isinstance(error, PermissionError) or str(error).startswith((str(path), path.name)):
            raise  # it names its own cause, as our refusals do
        raise ValueError(
            f"{path} is not an .xlsx workbook that openpyxl can read, or is damaged or locked "
            f"({error.__cause__ or error}); save it again from a spreadsheet program, or as CSV"
        ) from error


def _rows(sheet: Any, verbatim: bool) -> Iterator[list]:
    """Each row's values; none if it holds only formats."""

    def shown(value: Any) -> Any:
        if isinstance(value, str) and not verbatim:
            return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
        return "" if value is None else value

    sheet.reset_dimensions()  # some programs declare them wrongly
    for row in sheet.iter_rows():
        held = any(cell.value is not None or cell.data_type != "n" for cell in row)
        yield [shown(cell.value) for cell in row] if held else []


def _check_extent(layout: Layout, header: list[str], keep_empty: bool, path: Path) -> None:
    """Refuse a sheet that is too large, or that a stray cell makes so, before it is read."""
    gaps, unnamed = layout.gaps if keep_empty else 0, header.count("")
    if gaps * len(header) + layout.rows * unnamed > _MOST_PADDING:
        raise ValueError(
            f"{path} has {gaps:,} empty rows and {unnamed:,} unnamed columns; is there a stray "
            f"cell in row {layout.last}, or in column {len(header)} of the header? Delete it"
        )
    check_size(layout.rows + gaps, len(header), str(path))


def _collect(
    rows: Iterator[tuple[int, list]], names: list[str], keep_empty: bool, path: Path
) -> Grid:
    """A sheet ends with the last row that holds something, if only an empty text."""
    grid, width, cells, last = Grid(names, "row"), len(names), [], 0
    lines: list[int] = []
    for line, row in rows:
        last = last or line - 1
        if any(texts(row[width:])):
            raise ValueError(f"{path}, row {line}: a value stands in a column that has no header")
        if row:
            gap = line - last - 1 if keep_empty else 0
            cells += [""] * (width * gap) + (row + [""] * width)[:width]
            lines += range(line - gap, line + 1)
            last = line
        if len(lines) >= chunk_rows(width):
            grid.add(cells, lines)
            cells, lines = [], []
    grid.add(cells, lines)
    return grid
