"""CSV and TSV files: the separator, the header, and rows that do not line up with it."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from slem_jax._core.notices import notify
from slem_jax.data.limits import CHUNK_ROWS, LONGEST_LINE, check_size, chunk_rows
from slem_jax.data.readers.grid import HEAD_ROWS, Grid, find_header, header_names, texts
from slem_jax.data.readers.table import Table
from slem_jax.data.readers.text_files import next_lines, open_text

SEPARATORS = "\t;|,"  # on a tie the rarer one wins: commas also occur inside numbers
LONGEST_CELL = 2**22  # characters; past it, a quote is taken to be unclosed
_ARROW_ROWS = 100  # for each column; with fewer, Arrow's cost for a column outweighs its speed
_MOST_LINES = 0.9  # of a quoted cell's lines, if as wide as the header, show it to be rows
_WHOLE_SCALE = 4  # a file that is held whole can afford larger blocks, which are quicker
_COUNT_AFTER = 2**23  # cells; then the lines are counted ahead, so that a refusal comes soon


@dataclasses.dataclass(frozen=True)
class Dialect:
    """A file's separator, the rows up to and including its header, and its columns' names."""

    path: Path
    separator: str
    skip: int
    names: list[str]
    row_names: bool


def read_delimited(
    path: Path, encoding: str, wanted: Collection[str], streaming: bool, keep_empty: bool
) -> Iterator[Table]:
    """The whole file, or pieces of bounded size."""
    dialect, short, counted = _find_dialect(path, encoding, wanted), 0, False
    width, grid = len(dialect.names), Grid(dialect.names, "line", marked=True)
    with open_text(path, encoding) as file:
        reader = _reader(file, dialect.separator)
        with _long_cells():
            collections.deque(itertools.islice(reader, dialect.skip), maxlen=0)
        line, size = reader.line_num + 1, chunk_rows(width, 1 if streaming else _WHOLE_SCALE)
        for index in itertools.count():
            block = next_lines(file, size)
            more = len(block) == size or sum(map(len, block)) >= LONGEST_LINE
            quick = _read_regular(block, line, dialect, grid)
            line += len(block) if quick else _read_rows(block, file, line, dialect, grid)
            if not streaming:
                check_size(grid.count, width, str(path))
                if grid.count * width > _COUNT_AFTER and not counted:
                    _count_lines(dialect, encoding)
                    counted = True
            if not more or streaming:
                table = grid.table(keep_empty)
                _refuse_shifted(table, path)
                short, grid = short + len(grid.short), dataclasses.replace(grid)
                if len(table) or not index or not streaming:
                    columns = table.columns[1:] if dialect.row_names else table.columns
                    yield Table(columns, table.places, separator=dialect.separator)
            if not more:
                break
    if short:
        notify(f"{path.name}: {short:,} rows have too few cells; their last columns count as blank")


def _reader(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    previous = csv.field_size_limit(LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _read_regular(block: list[str], first: int, dialect: Dialect, grid: Grid) -> bool:
    """Add many lines through Arrow, which is far quicker, if each is plainly one whole row."""
    text, names = "".join(block), list(map(str, range(len(dialect.names))))
    # Arrow would not see a quote after a space, nor that the last line leaves one open.
    doubtful = '"' in text and (' "' in text or block[-1].count('"') % 2)
    if doubtful or not 1 < len(names) < len(block) // _ARROW_ROWS:
        return False
    import pyarrow
    import pyarrow.csv as arrow

    data, kind = text.encode(), pyarrow.dictionary(pyarrow.int32(), pyarrow.string())
    try:
        table = arrow.read_csv(
            io.BytesIO(data),
            arrow.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow.ParseOptions(delimiter=dialect.separator),
            arrow.ConvertOptions(column_types=dict.fromkeys(names, kind)),
        )
    except pyarrow.ArrowInvalid:
        return False
    if len(table) != len(block):
        return False
    columns = []
    for chunks in table.columns:
        column = chunks.combine_chunks()
        values = [value.lstrip(" ") for value in column.dictionary.to_pylist()]
        columns.append((column.indices.to_numpy(), values))
    grid.add_columns(columns, np.arange(first, first + len(block)))
    return True


def _read_rows(
    block: list[str], rest: Iterable[str], first: int, dialect: Dialect, grid: Grid
) -> int:
    """Add the rows that start in these lines, and return how many lines they took."""
    reader = _reader(itertools.chain(block, _rest_of_row(rest)), dialect.separator)
    width = len(dialect.names)
    cells, lines, done = [], [], 0
    try:
        with _long_cells():
            while done < len(block):
                row = next(reader)
                if len(row) != width or reader.line_num != done + 1:
                    row = _irregular(row, first + done, dialect, grid)
                if row:
                    cells += row
                    lines.append(first + done)
                done = reader.line_num
    except csv.Error as error:
        where = f"{dialect.path}, line {first + done}"
        raise ValueError(f"{where}: an unclosed quote? ({error})") from error
    grid.add(cells, lines)
    return done


def _rest_of_row(lines: Iterable[str]) -> Iterator[str]:
    """Further lines, since quotes can carry a row over any number of them."""
    room = LONGEST_LINE
    for line in lines:
        if (room := room - len(line)) < 0:
            raise csv.Error(f"a row of over {LONGEST_LINE:,} characters")
        yield line


def _irregular(row: list[str], line: int, dialect: Dialect, grid: Grid) -> list[str]:
    """A row that spans lines or has another width: at the header's width, or none if blank."""
    width, separator, where = len(dialect.names), dialect.separator, f"{dialect.path}, line {line}"
    if len(row) <= 1 < width and not "".join(row).strip():
        return []
    if any("\n" in cell or "\r" in cell for cell in row) and _swallows_rows(row, dialect):
        raise ValueError(
            f"{where}: an unclosed quote, or a ditto mark, swallows the rows below it; remove "
            'it, or write a cell that is one quote as """"'
        )
    if "".join(row[width:]).strip():
        raise ValueError(
            f"{where}: more cells than the header has names; does a value hold {separator!r} "
            "without quotes?"
        )
    if len(row) < width and "".join(row).strip():
        grid.short.append(line)
    return row[:width] + [""] * (width - len(row))


def _swallows_rows(row: list[str], dialect: Dialect) -> bool:
    """Whether the lines of a quoted cell look like rows of the table, rather than like prose."""
    separator, gaps = dialect.separator, len(dialect.names) - 1
    lines = [line for line in separator.join(row).splitlines() if line.strip()]
    tight = sum(len(re.findall(re.escape(separator) + "(?! )", line)) == gaps for line in lines)
    alike = sum(line.count(separator) == gaps for line in lines)
    if len(row) <= gaps:
        return max(tight, alike) > 0
    many = tight >= max(2, len(lines) / 2) or alike >= max(3, _MOST_LINES * len(lines))
    return gaps > 0 and many


def _refuse_shifted(table: Table, path: Path) -> None:
    """Refuse a short row that has a value which otherwise only the next column has."""
    short = np.isin(table.places.index, list(table.places.short))
    for column, following in itertools.pairwise(table.columns) if short.any() else ():
        (codes, values), (next_codes, next_values) = column.distinct, following.distinct
        if column.plain is not None or short.all():
            continue
        own = {values[code] for code in np.unique(codes[~short])}
        theirs = {next_values[code] for code in np.unique(next_codes[~short])} - own
        for code in np.unique(codes[short]):
            if values[code] in theirs and len(values[code]) > 1 and following.plain is None:
                line = table.places.index[np.argmax(short & (codes == code))]
                raise ValueError(
                    f"{path}, line {line} has too few cells: {values[code]!r} stands under "
                    f"{column.name!r}, but looks like a {following.name!r}; add the missing cell"
                )


def _find_dialect(path: Path, encoding: str, wanted: Collection[str]) -> Dialect:
    with open_text(path, encoding) as file:
        lines = [line[:LONGEST_CELL] for line in next_lines(file, HEAD_ROWS, LONGEST_CELL)]
        if any("\0" in line for line in lines):
            raise UnicodeError("NUL in text")
    present = [s for s in SEPARATORS if s == "," or any(s in line for line in lines)]
    try:
        with _long_cells():
            parses = {separator: list(_reader(lines, separator)) for separator in present}
    except csv.Error as error:
        check_size(1, max(lines[0].count(separator) for separator in SEPARATORS), str(path))
        raise ValueError(f"{path} does not read as a table: {error}") from error
    separator = max(present, key=lambda s: _regularity(parses[s], wanted) if present[1:] else ())
    rows = list(map(texts, parses[separator]))
    if not any(map(any, rows)):
        raise ValueError(f"{path} is empty")
    header = find_header(rows, wanted)
    names = header_names(rows, header, path.name, "line")
    body = [row for row in rows[header + 1 :] if any(row)]
    # R writes no name for its row names, which are quoted or count up from 1.
    firsts = [row[0] for row in body]
    row_names = (
        {len(row) for row in body} == {len(rows[header]) + 1}
        and any(row[-1] for row in body)
        and len(set(firsts)) == len(firsts)
        and (lines[header + 1][0] == '"' or firsts == [str(i + 1) for i in range(len(firsts))])
    )
    if row_names:
        notify(f"{path.name}: the first column has no header, so it is taken as row names")
        names = ["", *names]
    return Dialect(path, separator, header + 1, names, row_names)


def _regularity(rows: list[list[str]], wanted: Collection[str]) -> tuple[int, bool, int, int]:
    """How well a separator cuts the lines: into the wanted names, into equal rows, and at all."""
    names = set(wanted)
    found, header = max(((len(names.intersection(texts(r))), len(r)) for r in rows), default=(0, 0))
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    agreeing = max(widths.values(), default=0)
    lone = found == header == 1 and not agreeing
    return found if agreeing or len(names) == 1 else 0, lone, agreeing, -len(widths)


def _count_lines(dialect: Dialect, encoding: str) -> None:
    """Refuse a file past the limits, without taking memory for it."""
    rows, quoted = -dialect.skip, 0
    with open_text(dialect.path, encoding) as file:
        while block := "".join(next_lines(file, CHUNK_ROWS)):
            parts = block.split('"')
            outside, quoted = "".join(parts[quoted::2]), (quoted + len(parts) - 1) % 2
            rows += outside.count("\n") or outside.count("\r")
            check_size(rows, len(dialect.names), str(dialect.path))
