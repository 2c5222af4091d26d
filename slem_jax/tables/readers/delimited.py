"""This module finds a CSV or TSV file's separator and header, and has Arrow parse its rows.

Every cell is read as text, so that 007 keeps its zeros until the column's type is known.
"""

import collections
import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from slem_jax.core.notices import notify
from slem_jax.tables.cells import unmarked
from slem_jax.tables.limits import LONGEST_LINE, check_size, chunk_rows
from slem_jax.tables.readers.text_files import next_line, open_text
from slem_jax.tables.table import HEAD_ROWS, Table, column_name, find_header, header_names

SEPARATORS = "\t;|,"  # on a tie the rarer one wins: commas also occur inside numbers
_HEAD_SIZE = 2**19  # characters, in which the header is looked for
_CELL_SIZE = 32  # characters that a piece allows for each of its cells
_MOST_LINES = 0.9  # of a quoted cell's lines, if as wide as the header, show it to be rows
_COUNT_AFTER = 2**24  # cells; then the rows are counted ahead, so that a refusal takes no memory
_END = "\0"  # the first cell of a row that we add to a block, and that an open quote swallows
_TEXT = pa.large_string()  # which pandas takes without a copy
_STRAY_QUOTE = "a stray quote, or a ditto mark, swallows the rows below it; remove or quote it"


class Dialect(NamedTuple):
    """A dialect says how a file is laid out. `skip` counts its lines down to the header's end."""

    path: Path
    encoding: str
    separator: str
    skip: int
    names: list[str]
    row_names: bool


def read_delimited(
    path: Path, encoding: str, wanted: Collection[str], streaming: bool, keep_empty: bool
) -> Iterator[Table]:
    """Yield the file in pieces of bounded size. `File.read` describes the arguments."""
    dialect = _find_dialect(path, encoding, wanted)
    width, rows, short_rows, counted = len(dialect.names), 0, 0, streaming
    for frame, short in _blocks(dialect, keep_empty):
        _refuse_shifted(frame, short, path)
        rows, short_rows = rows + len(frame), short_rows + short.sum()
        check_size(0 if streaming else rows, width, str(path))
        if rows * width > _COUNT_AFTER and not counted:
            for total in itertools.accumulate(len(own) for own, _ in _blocks(dialect, keep_empty)):
                check_size(total, width, str(path))
            counted = True
        yield Table(frame.iloc[:, 1:] if dialect.row_names else frame, dialect.separator)
    if short_rows:
        notify(f"{path.name}: {short_rows:,} rows have too few cells; their last ones are blank")


def _blocks(dialect: Dialect, keep_empty: bool) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yield the rows under the header in one block or more, and which rows had too few cells."""
    path, width = dialect.path, len(dialect.names)
    line, unfinished = dialect.skip + 1, ""
    with open_text(path, dialect.encoding) as file:
        for number in range(dialect.skip):
            next_line(file, path, number + 1)
        while True:
            more = _more(file, _CELL_SIZE * width * chunk_rows(width), path, line)
            if not (text := unfinished + more) and line > dialect.skip + 1:
                return
            cells, surplus, closed = _parse(text, dialect)
            starts = _row_starts(cells, surplus, text, line, dialect)
            # A block may end within a quoted cell, whose row then starts the next block.
            unfinished = "" if closed else "".join(_lines(text)[starts[-1] :])
            if unfinished and (not more or len(unfinished) > LONGEST_LINE):
                raise ValueError(f"{path}, line {line + starts[-1]}: {_STRAY_QUOTE}")
            kept = ~_empty_rows(cells, text, starts[:-1], keep_empty)
            frame = cells.to_pandas().set_axis(pd.Index(line + starts[:-1], name="line"))
            if "'" in text:  # which may guard a formula, as our own writer makes it
                frame = frame.apply(lambda c: c.map(unmarked) if c.str.startswith("'").any() else c)
            yield frame if kept.all() else frame[kept], surplus[kept] < 0
            line += starts[-1]


def _more(file: IO[str], size: int, path: Path, line: int) -> str:
    """Read about so many characters, up to the end of a line."""
    text = file.read(size)
    text += next_line(file, path, lambda: line + text.count("\n"))
    return text.replace("\0", "")  # some programs pad cells with NUL


def _parse(text: str, dialect: Dialect) -> tuple[pa.Table, np.ndarray, bool]:
    """Parse a block, and pad or cut the rows that have another width than the header.

    Returns:
        The cells; how many cells each row had too many, not counting blank ones, or too few; and
        whether the last quote is closed. If it is not, its row is left out.
    """
    separator, width, has_quotes = dialect.separator, len(dialect.names), '"' in text
    if has_quotes:  # Arrow does not see an opening quote after a space
        text = re.sub(rf'{re.escape(separator)} +(?="(?!"))', separator, text)
        text += "\n" * (text[-1] not in "\r\n") + _END + separator * (width - 1)
    cells, ragged = _arrow(text, dialect)
    surplus, mended = np.zeros(len(cells) + len(ragged), int), []
    for row in ragged:
        count = row.actual_columns - width
        kept, *extra = row.text.rsplit(separator, max(count, 0))
        surplus[row.number - 1] = count if count < 0 or "".join(extra).strip(' "') else 0
        is_sound = surplus[row.number - 1] <= 0 and _END not in row.text
        mended.append((kept + separator * -count if is_sound else separator * (width - 1)) + "\n")
    if ragged:
        places = [row.number - 1 for row in ragged]
        order = np.argsort(np.r_[np.delete(np.arange(len(surplus)), places), places])
        cells = pa.concat_tables([cells, _arrow("".join(mended), dialect)[0]]).take(order)
    if not has_quotes:
        return cells, surplus, True
    return cells[:-1], surplus[:-1], cells[0][-1].as_py() == _END


def _arrow(text: str, dialect: Dialect) -> tuple[pa.Table, list]:
    """Return the rows that are as wide as the header, and what Arrow says of the others."""
    data, ragged = text.encode() or b"\n", []

    def set_aside(row: Any) -> str:
        """Keep a row of the wrong width, and have Arrow skip it."""
        ragged.append(row)
        return "skip"

    cells = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        pa.csv.ParseOptions(
            delimiter=dialect.separator,
            newlines_in_values='"' in text,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(dialect.names, _TEXT)),
    )
    return cells, ragged


def _lines(text: str) -> list[str]:
    """Split a text at any line ending, and keep the endings."""
    return io.StringIO(text, newline="").readlines()


def _row_starts(
    cells: pa.Table, surplus: np.ndarray, text: str, first: int, dialect: Dialect
) -> np.ndarray:
    """Return the line of the block on which each row starts, and the line after the last row.

    This also makes the check that no parser makes. A stray quote silently swallows every row up to
    the next one, so a row whose lines look like several rows of the table is refused.
    """
    spans, lines = np.ones(len(cells), int), _lines(text) if '"' in text else []
    for column in cells.columns if len(lines) > len(cells) else ():
        spans += pc.count_substring_regex(column, "\r\n|\r|\n").to_numpy()
    starts = np.r_[0, np.cumsum(spans)]
    for row in np.flatnonzero((spans > 1) | (surplus > 0)):
        where = f"{dialect.path}, line {first + starts[row]}"
        if surplus[row] > 0:
            raise ValueError(
                f"{where}: more cells than the header has names; does a value hold "
                f"{dialect.separator!r} without quotes?"
            )
        if _looks_like_rows(lines[starts[row] : starts[row + 1]], dialect):
            raise ValueError(f"{where}: {_STRAY_QUOTE}")
    return starts


def _looks_like_rows(lines: list[str], dialect: Dialect) -> bool:
    """Tell whether the lines of one row look like several rows of the table, and not like prose."""
    separator, gaps = dialect.separator, len(dialect.names) - 1
    lines = [line for line in lines if line.strip()]
    tight = sum(len(re.findall(f"[{separator}](?! )", line)) == gaps for line in lines)
    alike = sum(line.count(separator) == gaps for line in lines)
    are_rows = tight >= max(2, len(lines) / 2) or alike >= max(3, _MOST_LINES * len(lines))
    return gaps > 0 and are_rows


def _empty_rows(cells: pa.Table, text: str, starts: np.ndarray, keep_empty: bool) -> np.ndarray:
    """Tell which rows to leave out: those of empty cells, or with `keep_empty` only blank lines."""
    empty = np.ones(len(cells), bool)
    for column in cells.itercolumns():
        empty &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
        if not empty.any():
            return empty
    if keep_empty and text:
        lines = _lines(text)
        blank = [not lines[start].strip("\r\n ") for start in starts[empty]]
        empty[empty] = np.array(blank, bool) & (cells.num_columns > 1)  # else a blank line is a row
    return empty


def _refuse_shifted(frame: pd.DataFrame, short: np.ndarray, path: Path) -> None:
    """Refuse a short row that has a word which otherwise only the next column has."""
    if not short.any():
        return
    for (name, cells), (following, theirs) in itertools.pairwise(frame.items()):
        own = cells[short]
        is_foreign = own.isin(theirs[~short]) & ~own.isin(cells[~short])
        for line, cell in own[is_foreign & own.str.contains(r"[^\d\s.,-].")].items():
            raise ValueError(
                f"{path}, line {line} has too few cells: {cell!r} stands under {name!r}, but looks "
                f"like a {following!r}; add the missing cell"
            )


def _find_dialect(path: Path, encoding: str, wanted: Collection[str]) -> Dialect:
    """Find the separator and the header from the first lines, which may differ in width."""
    lines: list[str] = []
    with open_text(path, encoding) as file:
        while len(lines) < HEAD_ROWS and sum(map(len, lines)) < _HEAD_SIZE:
            lines.append(next_line(file, path, len(lines) + 1))
        if "\0" in lines[0]:  # as in UTF-16
            raise UnicodeError("NUL in text")
    present = [s for s in SEPARATORS if s == "," or any(s in line for line in lines)]
    parses = {separator: _head(lines, separator) for separator in present}
    separator = max(present, key=lambda s: _regularity(parses[s][0], wanted))
    rows, ends = parses[separator]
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
        and (lines[ends[header]][0] == '"' or firsts == [str(i + 1) for i in range(len(firsts))])
    )
    if row_names:
        notify(f"{path.name}: the first column has no header, so it is taken as row names")
    return Dialect(path, encoding, separator, ends[header], [""] * row_names + names, row_names)


def _head(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return each row in these lines as the names that it would give, and its last line."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    previous = csv.field_size_limit(2 * LONGEST_LINE)
    try:
        found = [([column_name(cell) for cell in row], reader.line_num) for row in reader]
    finally:
        csv.field_size_limit(previous)
    return [row for row, _ in found], [end for _, end in found]


def _regularity(rows: list[list[str]], wanted: Collection[str]) -> tuple[int, bool, int, int]:
    """Rate how a separator cuts the lines: into the wanted names, into equal rows, and at all."""
    names = set(wanted)
    found, header = max(((len(names.intersection(row)), len(row)) for row in rows), default=(0, 0))
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    agreeing = max(widths.values(), default=0)
    lone = found == header == 1 and not agreeing
    return found if agreeing or len(names) == 1 else 0, lone, agreeing, -len(widths)
