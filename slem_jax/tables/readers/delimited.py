"""CSV and TSV files. Arrow parses them; we find the separator and the header, and check quotes.

Every cell is read as text, so that 007 keeps its zeros until the column's type is known.
"""

import collections
import csv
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

from slem_jax._core.notices import notify
from slem_jax._core.values import unmarked
from slem_jax.tables.limits import LONGEST_LINE, check_size, chunk_rows
from slem_jax.tables.readers.header import HEAD_ROWS, find_header, header_names
from slem_jax.tables.readers.text_files import next_line, open_text
from slem_jax.tables.table import Table, column_name

SEPARATORS = "\t;|,"  # on a tie the rarer one wins: commas also occur inside numbers
LONGEST_CELL = 2**22  # characters; past it, a quote is taken to be unclosed
_CELL_SIZE = 32  # characters that a piece allows for each of its cells
_MOST_LINES = 0.9  # of a quoted cell's lines, if as wide as the header, show it to be rows
_COUNT_AFTER = 2**23  # cells; then the lines are counted ahead, so that a refusal comes soon


class Dialect(NamedTuple):
    """A file's separator, its lines up to and including the header, and its columns' names."""

    path: Path
    separator: str
    skip: int
    names: list[str]
    row_names: bool


def read_delimited(
    path: Path, encoding: str, wanted: Collection[str], streaming: bool, keep_empty: bool
) -> Iterator[Table]:
    """Yield the file in pieces of bounded size. The arguments are those of `File.read`."""
    dialect, rows, short, counted = _find_dialect(path, encoding, wanted), 0, 0, streaming
    width = len(dialect.names)
    for text, lines in _blocks(dialect, encoding):
        cells, lacking = _parse(text, lines, dialect)
        frame = _without_empty_rows(cells, text, lines, keep_empty)
        _refuse_shifted(frame, lacking, path)
        rows, short = rows + len(frame), short + len(lacking)
        check_size(0 if streaming else rows, width, str(path))
        if rows * width > _COUNT_AFTER and not counted:
            _count_ahead(dialect, encoding)
            counted = True
        if "'" in text:  # which may guard a formula, as our own writer makes it
            frame = frame.apply(lambda c: c.map(unmarked) if c.str.startswith("'").any() else c)
        yield Table(frame.iloc[:, int(dialect.row_names) :], dialect.separator)
    if short:
        notify(f"{path.name}: {short:,} rows have too few cells; their last columns count as blank")


class _Lines(NamedTuple):
    """The number of a block's first line, and the places of the lines that go on a quoted cell."""

    first: int
    continued: list[int]

    def of_rows(self, count: int) -> np.ndarray:
        """Return the line on which each of the block's rows starts."""
        return self.first + np.delete(np.arange(count + len(self.continued)), self.continued)


def _blocks(dialect: Dialect, encoding: str) -> Iterator[tuple[str, _Lines]]:
    """Yield the text under the header in blocks of whole rows; at least one block, even if empty."""
    path, width, line = dialect.path, len(dialect.names), dialect.skip + 1
    with open_text(path, encoding) as file:
        for number in range(dialect.skip):
            next_line(file, path, number + 1)
        while (
            text := _more(file, _CELL_SIZE * width * chunk_rows(width), path, line)
        ) or line == dialect.skip + 1:
            while (continued := _continued_lines(text, line, dialect, ended=False)) is None:
                more = _more(file, LONGEST_CELL, path, line)
                _continued_lines(text, line, dialect, ended=not more)
                text += more
            yield _unpadded(text, dialect.separator), _Lines(line, continued)
            line += text.count(_newline(text)) or 1


def _more(file: IO[str], size: int, path: Path, line: int) -> str:
    """Read about so many characters, up to the end of a line."""
    text = file.read(size)
    return text + next_line(file, path, lambda: line + text.count("\n"))


def _newline(text: str) -> str:
    return "\n" if "\n" in text else "\r"


def _unpadded(text: str, separator: str) -> str:
    """Remove the spaces before an opening quote, after which Arrow would not see it as one."""
    return (
        re.sub(rf'(?<=[{separator}]) +(?="(?!"))', "", text)
        if '"' in text and ' "' in text
        else text
    )


def _continued_lines(text: str, first: int, dialect: Dialect, ended: bool) -> list[int] | None:
    """Find the lines that go on a quoted cell. Return None if the last such cell is still open.

    This is the check that no parser makes. A stray quote silently swallows every row up to the next
    one, so a cell whose lines look like rows of the table is refused. So is an open cell, if the
    file has `ended` or the cell is too long.
    """
    if '"' not in text:
        return []
    separator, text, newline = dialect.separator, _unpadded(text, dialect.separator), _newline(text)
    quoted = r'"(?:[^"{}]++|"")*+'
    within_a_line = rf'(?:[^"]++|(?<=[^{separator}\r\n])"|{quoted.format(newline)}")*+'
    continued, line, done = list[int](), 0, 0
    for found in re.finditer(rf'{within_a_line}(?:({quoted.format("")})("?)|\Z)', text):
        if found[1] is None:
            break
        line, done = line + text.count(newline, done, found.start(1)), found.start(1)
        if not found[2] and not ended and len(found[1]) <= LONGEST_CELL:
            return None
        stop = text.find(newline, found.end())
        row = text[text.rfind(newline, 0, done) + 1 : None if stop < 0 else stop]
        if not found[2] or _looks_like_rows(row, dialect):
            raise ValueError(
                f"{dialect.path}, line {first + line}: an unclosed quote, or a ditto mark, swallows "
                'the rows below it; remove it, or write a cell that is one quote as """"'
            )
        continued += range(line + 1, line + 1 + found[1].count(newline))
    return continued


def _looks_like_rows(text: str, dialect: Dialect) -> bool:
    """Tell whether the lines of one row look like several rows of the table, and not like prose."""
    separator, gaps = dialect.separator, len(dialect.names) - 1
    lines = [line for line in text.splitlines() if line.strip()]
    tight = sum(len(re.findall(f"[{separator}](?! )", line)) == gaps for line in lines)
    alike = sum(line.count(separator) == gaps for line in lines)
    return gaps > 0 and (
        tight >= max(2, len(lines) / 2) or alike >= max(3, _MOST_LINES * len(lines))
    )


def _parse(text: str, lines: _Lines, dialect: Dialect) -> tuple[pa.Table, np.ndarray]:
    """Parse a block. Rows of another width are mended; also return the lines of the short ones."""
    separator, columns = dialect.separator, list(map(str, range(len(dialect.names))))
    ragged: list[Any] = []

    def parse(text: str) -> pa.Table:
        data = text.encode() or b"\n"
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=columns),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False,
                invalid_row_handler=lambda row: ragged.append(row) or "skip",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(columns, pa.large_string())),
        )  # fmt: skip

    cells, mended, short = parse(text), [], []
    starts = lines.of_rows(len(cells) + len(ragged))
    for row in ragged:
        surplus = row.actual_columns - row.expected_columns
        kept, *extra = row.text.rsplit(separator, max(surplus, 0))
        if "".join(extra).strip(' "'):
            raise ValueError(
                f"{dialect.path}, line {starts[row.number - 1]}: more cells than the header has "
                f"names; does a value hold {separator!r} without quotes?"
            )
        mended.append(kept + separator * -surplus + "\n")
        short += [starts[row.number - 1]] if surplus < 0 and kept.strip(f"{separator} ") else []
    if ragged:
        places = [row.number - 1 for row in ragged]
        order = np.argsort(np.r_[np.delete(np.arange(len(starts)), places), places])
        cells = pa.concat_tables([cells, parse("".join(mended))]).take(order)
    return cells.rename_columns(dialect.names), np.array(short, int)


def _without_empty_rows(
    cells: pa.Table, text: str, lines: _Lines, keep_empty: bool
) -> pd.DataFrame:
    """Make the frame, less its empty rows. With `keep_empty`, only blank lines are left out."""
    starts, empty = lines.of_rows(len(cells)), np.ones(len(cells), bool)
    for column in itertools.takewhile(lambda _: empty.any(), cells.columns):
        empty &= pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy()
    if keep_empty and empty.any():
        written = text.split(_newline(text))
        blank = [
            not "".join(written[at : at + 1]).strip("\r ") for at in starts[empty] - lines.first
        ]
        empty[empty] = np.array(blank) & (cells.num_columns > 1 or not text)
    frame = cells.to_pandas().set_axis(pd.Index(starts, name="line"))
    return frame[~empty] if empty.any() else frame


def _refuse_shifted(frame: pd.DataFrame, short_lines: np.ndarray, path: Path) -> None:
    """Refuse a short row that has a word which otherwise only the next column has."""
    short = frame.index.isin(short_lines)
    for (name, cells), (following, theirs) in itertools.pairwise(
        frame.items() if short.any() else ()
    ):
        own = cells[short]
        shifted = own[
            own.isin(theirs[~short]) & ~own.isin(cells[~short]) & own.str.contains(r"[^\d\s.,-].")
        ]
        for line, cell in shifted.items():
            raise ValueError(
                f"{path}, line {line} has too few cells: {cell!r} stands under {name!r}, but looks "
                f"like a {following!r}; add the missing cell"
            )


def _count_ahead(dialect: Dialect, encoding: str) -> None:
    """Refuse a file that is past the limits, without taking memory for it."""
    rows = 0
    for text, lines in _blocks(dialect, encoding):
        rows += text.count(_newline(text)) - len(lines.continued)
        check_size(rows, len(dialect.names), str(dialect.path))


def _find_dialect(path: Path, encoding: str, wanted: Collection[str]) -> Dialect:
    """Try each separator on the first lines, which need not be equally long, and find the header."""
    lines: list[str] = []
    with open_text(path, encoding) as file:
        while len(lines) < HEAD_ROWS and sum(map(len, lines)) < LONGEST_CELL:
            lines.append(next_line(file, path, len(lines) + 1))
        if any("\0" in line for line in lines):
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
    return Dialect(path, separator, ends[header], [""] * row_names + names, row_names)


def _head(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows in these lines as the names that they would give, and each one's last line."""
    reader, previous = (
        csv.reader(lines, delimiter=separator, skipinitialspace=True),
        csv.field_size_limit(2 * LONGEST_LINE),
    )
    try:
        found = [([*map(column_name, row)], reader.line_num) for row in reader]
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
