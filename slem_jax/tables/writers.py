"""This module writes a table piece by piece, in the format that the file's name asks for.

A file is written whole or not at all.
"""

import contextlib
import csv
import datetime
import io
import os
import secrets
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from slem_jax.tables.cells import inert
from slem_jax.tables.limits import QUOTED
from slem_jax.tables.readers import JSON, OTHER_FORMATS
from slem_jax.tables.readers.text_files import COMPRESSED, kind_of, optional

Write = Callable[[Sequence[Sequence[Any]]], None]
"""A writer takes some more rows, as a sequence for each column."""

SHEET_ROWS, SHEET_COLUMNS, SHEET_CELL = 2**20, 2**14, 32_767  # Excel's limits
SHEET_NUMBER = 1e15  # Excel keeps 15 digits, so a longer number is written as text


def check_format(path: Path | None) -> None:
    """Refuse a name that promises a format which cannot be written."""
    if path is None:
        return
    kind = kind_of(path)
    packed = kind in (".xlsx", ".parquet") and kind != path.suffix.lower()
    if kind in (*OTHER_FORMATS, *JSON, ".arff", ".mat") or packed:
        raise ValueError(f"cannot write {path}; name a .csv, .tsv, .csv.gz, .xlsx or .parquet file")
    if kind == ".xlsx":
        optional("openpyxl", "writing a workbook")


@contextlib.contextmanager
def table_writer(path: Path | None, names: list[str]) -> Iterator[Write]:
    """Write to a file, which is replaced only if all goes well; or write CSV to stdout."""
    if path is None:
        yield _delimited(sys.stdout, names, ",")
        return
    with replacing(path) as file, contextlib.ExitStack() as stack:
        if (kind := kind_of(path)) in (".xlsx", ".parquet"):
            yield stack.enter_context((_workbook if kind == ".xlsx" else _parquet)(file, names))
            return
        stream, library = file, COMPRESSED.get(path.suffix.lower())
        if library is zipfile:
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            stream = stack.enter_context(archive.open(path.stem, "w", force_zip64=True))
        elif library is not None:
            stream = stack.enter_context(library.open(file, "wb"))
        text = io.TextIOWrapper(stream, "utf-8", newline="")
        stack.callback(text.detach)
        yield _delimited(text, names, "\t" if kind == ".tsv" else ",")


def for_copying(cells: Any) -> Any:
    """Return a column of an input in a form that `Write` copies faithfully, with its type."""
    if hasattr(cells.dtype, "pyarrow_dtype"):
        return cells.array.__arrow_array__()
    return cells.astype(object).where(cells.notna(), None).tolist()


def _values(column: Any) -> Sequence[Any]:
    """Return an Arrow array's values, in which a float32 gains no digits. Other columns stay."""
    if not hasattr(column, "to_pylist"):
        return column
    if column.type == "float32":
        column = column.cast("string").cast("float64")
    return column.to_pylist()


def _delimited(file: IO[str], names: list[str], separator: str) -> Write:
    """Return a writer of CSV or TSV, which puts the header before its first rows."""

    class Lines:
        """This file ends rows in a newline, while the csv module ends them in CRLF.

        The module quotes a lone carriage return only if its line ending has one.
        """

        def write(self, line: str) -> None:
            """Write one row, with a newline in place of its CRLF."""
            file.write(line[:-2] + "\n")

    writer, header = csv.writer(Lines(), delimiter=separator), [map(inert, names)]

    def cells(column: Sequence[Any]) -> Any:
        """Spell a column's cells, with six digits for float32 and no live formula."""
        if isinstance(column, np.ndarray) and column.dtype == np.float32:
            return np.char.mod("%.6g", column)
        return map(inert, _values(column))

    def write(columns: Sequence[Sequence[Any]]) -> None:
        """Write some more rows."""
        writer.writerows(header)  # only now, so that a refused input prints nothing
        header.clear()
        writer.writerows(zip(*map(cells, columns)))

    return write


@contextlib.contextmanager
def _parquet(file: IO[bytes], names: list[str]) -> Iterator[Write]:
    """Give a writer of Parquet, and close the file afterwards."""
    import pyarrow as arrow
    from pyarrow import parquet

    writer: Any = None

    def typed(column: Sequence[Any], kind: Any) -> Any:
        """Convert a column to the type that the first piece fixed. Mixed values become text."""
        if isinstance(column, arrow.Array | arrow.ChunkedArray):
            return column
        if kind != arrow.string():
            with contextlib.suppress(arrow.ArrowException, OverflowError):
                if (array := arrow.array(column, kind)).type != arrow.null():
                    return array
        return arrow.array([None if v is None else str(v) for v in column], arrow.string())

    def write(columns: Sequence[Sequence[Any]]) -> None:
        """Write some more rows, as one row group."""
        nonlocal writer
        kinds = writer.schema.types if writer else [None] * len(names)
        table = arrow.Table.from_arrays(list(map(typed, columns, kinds)), names)
        writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
        writer.write_table(table)

    with contextlib.ExitStack() as stack:
        yield write


@contextlib.contextmanager
def _workbook(file: IO[bytes], names: list[str]) -> Iterator[Write]:
    """Give a writer of one sheet, and save the workbook afterwards."""
    openpyxl = optional("openpyxl", "writing .xlsx")
    book, count = openpyxl.Workbook(write_only=True), 0
    sheet, remedy = book.create_sheet("predictions"), "write .csv or .parquet instead"

    def cell(value: Any) -> Any:
        """Keep a number or a date that Excel can hold, and turn any other value into text."""
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        is_moment = isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)
        is_number = isinstance(value, int | float) and abs(value) < SHEET_NUMBER
        if value is None or is_moment or is_number:
            return value
        text = str(value)
        if len(text) > SHEET_CELL or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"a workbook cannot hold the text {text[:QUOTED]!r}; {remedy}")
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "s"  # never a formula
        return made

    def write(columns: Sequence[Sequence[Any]]) -> None:
        """Append some more rows, unless the sheet cannot hold them."""
        nonlocal count
        count += len(columns[0])
        if count > SHEET_ROWS or len(columns) > SHEET_COLUMNS:
            raise ValueError(f"a sheet holds {SHEET_ROWS:,} rows of {SHEET_COLUMNS:,}; {remedy}")
        for row in zip(*map(_values, columns)):
            sheet.append(list(map(cell, row)))

    try:
        write([[name] for name in names])
        yield write
    finally:
        book.save(file)  # which also removes openpyxl's own scratch file


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Return the real path of a file that is to be written, and refuse one that cannot be."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        return target
    target = target.resolve()
    for place in (place for place in (target, target.parent) if place.exists()):
        if not place.stat().st_mode & 0o222 or not os.access(place, os.W_OK):
            raise PermissionError(f"cannot write {target}: {place} is read-only")
    return target


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Write beside `path` and swap the result in, so that a crash leaves the old file whole."""
    target = check_writable(path)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        with target.open(mode, **options) as file:
            yield file
        return
    draft = target.with_name(f".{target.name[:60]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
