"""This module reads Parquet, from one file or from a folder of parts."""

import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from slem_jax.tables.limits import check_packing, check_size, chunk_rows
from slem_jax.tables.table import Table

_OPTIONS = {
    "buffer_size": 2**16,  # bytes for each column. By default Arrow reads a whole row group at once
    "pre_buffer": False,  # with it, Arrow would keep all that it has read
    "coerce_int96_timestamp_unit": "us",  # in nanoseconds, Spark's year 9999 wraps round to 1816
}
_NUMBER = 8  # bytes, unpacked
_ORDINARY_CELL = 64  # bytes; the limit on cells bounds these, however well they are packed
_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(path: Path, streaming: bool) -> Iterator[Table]:
    """Yield each part whole, or for `streaming` in pieces of bounded size."""
    try:
        yield from _pieces(path, streaming)
    except (pa.ArrowException, OSError) as error:
        what = "folder of Parquet parts" if path.is_dir() else "Parquet file"
        raise ValueError(f"{path} is not a readable {what}: {error}") from error


def _pieces(path: Path, streaming: bool) -> Iterator[Table]:
    """Check the parts' sizes, and yield their rows with the columns that their folders add."""
    pd.io.parquet.get_engine("pyarrow")  # which teaches Arrow pandas' periods and intervals
    parts = {part: pq.read_metadata(part) for part in (_parts(path) if path.is_dir() else [path])}
    parts = {part: own for part, own in parts.items() if own.num_rows} or dict([parts.popitem()])
    rows = 1 if streaming else sum(metadata.num_rows for metadata in parts.values())
    check_size(rows, max(metadata.num_columns for metadata in parts.values()), str(path))
    _check_unpacked(parts, streaming, path)
    done, names = 0, set[str]()
    for part in parts:
        folders = map(urllib.parse.unquote, part.relative_to(path).parts[:-1])
        keys = dict(name.split("=", 1) for name in sorted(folders) if "=" in name)
        with pq.ParquetFile(part, **_OPTIONS) as file:
            start, batched = done, streaming and file.metadata.num_rows
            size = chunk_rows(len(file.schema_arrow))
            for piece in file.iter_batches(size) if batched else [file.read()]:
                frame = _as_frame(piece, done - start)
                for key in (key for key in keys if key not in frame):
                    frame[key] = None if keys[key] == _NULL_KEY else keys[key]
                frame.index = pd.RangeIndex(done + 1, done + len(frame) + 1)
                done, names = done + len(frame), names or set(frame)
                if odd := names.symmetric_difference(frame):
                    raise ValueError(f"{path}: only some parts have the column {min(odd)!r}")
                yield Table.of(frame)


def _parts(folder: Path) -> list[Path]:
    """List a folder's parts in their natural order, in which part.2 comes before part.10."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    parts = [path for path in files if not any(name[0] in "._" for name in path.parts)]
    if not parts or (folder / "_delta_log").exists():  # Delta Lake keeps deleted rows among them
        raise ValueError(f"{folder} is a folder, but not one of plain Parquet parts; name a file")
    parts.sort(key=lambda path: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)), path))
    return [folder / part for part in parts]


def _as_frame(piece: Any, start: int) -> pd.DataFrame:
    """Convert a piece that begins at a part's row `start`. A named index becomes a column."""

    def kept_as_it_is(kind: pa.DataType) -> Any:
        """Keep Arrow's own type, so that a column can be copied to an output without loss."""
        is_pandas_own = isinstance(kind, pa.DictionaryType | pa.BaseExtensionType)
        return None if is_pandas_own else pd.ArrowDtype(kind)

    frame = piece.to_pandas(ignore_metadata=True, types_mapper=kept_as_it_is)
    for index in (piece.schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, str) and index.startswith("__index_level_"):
            del frame[index]
        elif isinstance(index, dict) and index["name"] and index["name"] not in frame:
            # pandas saves a range by its ends alone.
            first = index["start"] + start * index["step"]
            frame.insert(0, index["name"], first + index["step"] * pd.RangeIndex(len(frame)))
    return frame


def _check_unpacked(parts: dict[Path, Any], streaming: bool, path: Path) -> None:
    """Refuse huge texts or lists in a small file. A stream holds one row group at most."""
    packed, held = sum(part.stat().st_size for part in parts), 0
    for part, metadata in parts.items():
        names = metadata.schema.to_arrow_schema().names
        plain = (column for column in metadata.schema if column.path in names)
        texts = [column.path for column in plain if column.physical_type == "BYTE_ARRAY"]
        with pq.ParquetFile(part, read_dictionary=texts, **_OPTIONS) as file:
            for number in range(metadata.num_row_groups):
                group, held = metadata.row_group(number), 0 if streaming else held
                held -= _ORDINARY_CELL * group.num_rows * group.num_columns
                for chunk in map(group.column, range(group.num_columns)):
                    held += max(chunk.total_uncompressed_size, _NUMBER * chunk.num_values)
                check_packing(packed, held, path)
                # The file stores a repeated text once, and no size that it declares counts repeats.
                for batch in file.iter_batches(chunk_rows(len(texts)), [number], texts):
                    for column in (c for c in batch.columns if hasattr(c, "dictionary")):
                        lengths = pa.compute.binary_length(column.dictionary)
                        held += lengths.take(column.indices).sum().as_py() or 0
                    check_packing(packed, held, path)
