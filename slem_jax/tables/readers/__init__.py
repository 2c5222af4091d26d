"""This package finds a file's format, and reads it into tables of uninterpreted cells."""

import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from slem_jax.core.notices import listing, notify
from slem_jax.tables.limits import check_size
from slem_jax.tables.readers.text_files import kind_of, numbered_lines, require_openpyxl, unpacked
from slem_jax.tables.table import Table

ENCODING = "utf-8-sig"  # UTF-8, with or without a byte-order mark
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".npz", ".zst", ".tar", ".feather")
JSON, WORKBOOKS = (".jsonl", ".ndjson", ".json"), (".xlsx", ".xlsm")
_PARQUET_MARK = b"PAR1"  # at both ends of the file


class File:
    """This file or folder holds a table.

    Attributes:
        name: The file's name without its suffixes.
        format: The suffix that stands for its format.
    """

    def __init__(self, source: Any, encoding: str = ENCODING, sheet: str | None = None) -> None:
        """Find a file in a format that we read, and name the options that it has no use for."""
        if not isinstance(source, str | os.PathLike):
            raise TypeError(f"expected a DataFrame or a path, not {type(source).__name__}")
        path = Path(source).expanduser()
        if not (path.is_file() or path.is_dir()):
            raise FileNotFoundError(f"there is no file {path}")
        if (kind := ".parquet" if _is_parquet(path) else kind_of(path)) in OTHER_FORMATS:
            raise ValueError(f"{path}: save it as CSV, .xlsx or Parquet, or pass a DataFrame")
        is_text = kind not in (".parquet", ".mat", *WORKBOOKS)
        has_sheets = kind in WORKBOOKS
        report_unused(encoding=encoding != ENCODING and not is_text, sheet=sheet and not has_sheets)
        self.path, self.name, self.format = path, unpacked(path).stem, kind
        self.encoding, self.sheet = encoding, sheet

    def read(
        self, wanted: Collection[str] = (), streaming: bool = False, keep_empty: bool = False
    ) -> Iterator[Table]:
        """Yield the table in one piece or more.

        Args:
            wanted: The names of some of its columns, which help to find the header.
            streaming: Whether each piece is dropped once it is read. The file may then be of any
                length, if it is CSV or Parquet.
            keep_empty: Whether rows whose cells are all empty keep their place.
        """
        # The readers import pandas and Arrow, which `import slem_jax` must not wait for.
        from slem_jax.tables.readers import arff, parquet
        from slem_jax.tables.readers.delimited import read_delimited

        if self.format == ".parquet":
            yield from parquet.read_parquet(self.path, streaming)
        elif self.format in WORKBOOKS:
            require_openpyxl("reading a workbook")
            from slem_jax.tables.readers.workbook import read_workbook

            yield read_workbook(self.path, self.sheet, wanted, keep_empty)
        elif self.format == ".arff":
            yield arff.read_arff(self.path, self.encoding)
        elif self.format == ".mat":
            raise ValueError(f"{self.path} holds arrays and no table; use read_dataset")
        elif self.format in JSON:
            yield _read_json_lines(self.path, self.encoding)
        else:
            yield from read_delimited(self.path, self.encoding, wanted, streaming, keep_empty)


def _is_parquet(path: Path) -> bool:
    """Tell a Parquet file by its content. A folder is taken to hold Parquet parts."""
    if path.is_dir():
        return True
    with path.open("rb") as file:
        start = file.read(len(_PARQUET_MARK))
        file.seek(-len(start), os.SEEK_END)
        return start == file.read() == _PARQUET_MARK


def _read_json_lines(path: Path, encoding: str) -> Table:
    """Read a JSON object from each line. A key that a line lacks is a gap."""
    import pandas as pd

    rows, keys = {}, set[str]()
    for number, line in numbered_lines(path, encoding):
        try:
            rows[number] = json.loads(line)
            keys.update(rows[number].keys())
        except (ValueError, AttributeError, RecursionError):
            raise ValueError(
                f"{path}, line {number} is not one JSON object; write a row on each line, as "
                "to_json(orient='records', lines=True) does"
            ) from None
        check_size(len(rows), len(keys), str(path))
    if not rows:
        raise ValueError(f"{path} is empty")
    return Table.of(pd.DataFrame(rows.values(), pd.Index(rows, name="line"), dtype=object))


def report_unused(**options: Any) -> None:
    """Name those of these options that were given, as the table has no use for them."""
    if given := [name for name, value in options.items() if value]:
        notify(f"ignoring options that do not apply to this kind of table: {listing(given)}")
