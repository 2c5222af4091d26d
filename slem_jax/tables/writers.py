"""This module writes a table piece by piece, in the format that the file's name asks for.

A file is written whole or not at all.
"""

import contextlib
import csv
import datetime
import io
import itertools
import os
import secrets
import shutil
import sys
import types
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from slem_jax.tables.cells import inert
from slem_jax.tables.limits import QUOTED
from slem_jax.tables.readers import JSON, OTHER_FORMATS
from slem_jax.tables.readers.text_files import COMPRESSED, kind_of, require_openpyxl

Piece = Iterable[Sequence[Any]]
"""A piece of a table holds some of its rows, as a sequence for each column."""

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
        require_openpyxl("writing a workbook")


def write_table(path: Path | None, names: list[str], pieces: Iterable[Piece]) -> None:
    """Write one piece or more to a file, which is replaced only if all goes well.

    Without a path, CSV goes to stdout.
    """
    if path is None:
        return _write_delimited(sys.stdout, names, pieces, ",")
    with replacing(path) as file, contextlib.ExitStack() as stack:
        if (kind := kind_of(path)) in (".xlsx", ".parquet"):
            return (_write_workbook if kind == ".xlsx" else _write_parquet)(file, names, pieces)
        stream, library = file, COMPRESSED.get(path.suffix.lower())
        if library is zipfile:
            archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
            stream = stack.enter_context(archive.open(path.stem, "w", force_zip64=True))
        elif library is not None:
            stream = stack.enter_context(library.open(file, "wb"))
        text = io.TextIOWrapper(stream, "utf-8", newline="")
        stack.callback(text.detach)
        _write_delimited(text, names, pieces, "\t" if kind == ".tsv" else ",")


def for_copying(cells: Any) -> Any:
    """Return a column of an input in a form that `write_table` copies faithfully, with its type."""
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


def _write_delimited(
    file: IO[str], names: list[str], pieces: Iterable[Piece], separator: str
) -> None:
    """Write CSV or TSV."""

    def cells(column: Sequence[Any]) -> Any:
        """Spell a column's cells, with six digits for float32 and no live formula."""
        if isinstance(column, np.ndarray) and column.dtype == np.float32:
            return np.char.mod("%.6g", column)
        return map(inert, _values(column))

    rows = itertools.chain.from_iterable(zip(*map(cells, piece)) for piece in pieces)
    first = list(itertools.islice(rows, 1))  # ahead of the header, so that a refusal prints nothing
    # The csv module quotes a lone carriage return only if its rows end in CRLF. Ours end in LF.
    lines = types.SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
    writer = csv.writer(lines, delimiter=separator)
    writer.writerows(itertools.chain([map(inert, names)], first, rows))


def _write_parquet(file: IO[bytes], names: list[str], pieces: Iterable[Piece]) -> None:
    """Write Parquet, with a row group for each piece."""
    import pyarrow as arrow
    from pyarrow import parquet

    def typed(column: Sequence[Any], kind: Any = None) -> Any:
        """Convert a column to the type that the first piece fixed. Mixed values become text."""
        if isinstance(column, arrow.Array | arrow.ChunkedArray):
            return column
        if kind != arrow.string():
            with contextlib.suppress(arrow.ArrowException, OverflowError):
                if (array := arrow.array(column, kind)).type != arrow.null():
                    return array
        return arrow.array([None if v is None else str(v) for v in column], arrow.string())

    rest = iter(pieces)
    first = arrow.table(list(map(typed, next(rest))), names)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        del first  # so that only one piece is held at a time
        for piece in rest:
            writer.write_table(arrow.table(list(map(typed, piece, writer.schema.types)), names))


def _write_workbook(file: IO[bytes], names: list[str], pieces: Iterable[Piece]) -> None:
    """Write a workbook of one sheet, unless a sheet cannot hold the table."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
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

    rows = itertools.chain.from_iterable(zip(*map(_values, piece)) for piece in pieces)
    try:
        for count, row in enumerate(itertools.chain([names], rows), 1):
            if count > SHEET_ROWS or len(row) > SHEET_COLUMNS:
                raise ValueError(
                    f"a sheet holds {SHEET_ROWS:,} rows of {SHEET_COLUMNS:,}; {remedy}"
                )
            sheet.append(list(map(cell, row)))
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
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Write beside `path` and swap the result in, so that a crash leaves the old file whole."""
    target = check_writable(path)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        with target.open("wb") as file:
            yield file
        return
    draft = target.with_name(f".{target.name[:60]}.{secrets.token_hex(4)}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
