"""Parquet: one file, or a folder of parts."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from slem_jax._core.packages import optional
from slem_jax._core.values import as_pandas
from slem_jax.data.limits import check_packing, check_size, chunk_rows
from slem_jax.data.readers.columnar import from_frame
from slem_jax.data.readers.table import Table, join_tables

_OPTIONS = {
    "buffer_size": 2**16,  # bytes for each column. By default Arrow reads a whole row group at once
    "pre_buffer": False,  # with it, Arrow would keep all that it has read
    "coerce_int96_timestamp_unit": "us",  # in nanoseconds, Spark's year 9999 wraps round to 1816
}
_NUMBER = 8  # bytes, unpacked
_ORDINARY_CELL = 64  # bytes; the limit on cells bounds these, however well they are packed


def read_parquet(path: Path, streaming: bool, verbatim: bool) -> Iterator[Table]:
    """The whole table, or pieces of bounded size."""
    arrow = optional("pyarrow", "reading Parquet")
    try:
        pieces = _pieces(path, streaming, verbatim)
        yield from pieces if streaming or path.is_file() else [join_tables(list(pieces))]
    except (arrow.ArrowException, OSError) as error:
        what = "folder of Parquet parts" if path.is_dir() else "Parquet file"
        raise ValueError(f"{path} is not a readable {what}: {error}") from error


def _pieces(path: Path, streaming: bool, verbatim: bool) -> Iterator[Table]:
    import pyarrow.dataset
    import pyarrow.parquet
    from pyarrow.fs import LocalFileSystem

    if path.is_dir():
        parts = list(pyarrow.dataset.dataset(path, partitioning="hive").get_fragments())
    else:  # a dataset would refuse a repeated name, and take columns from the folders above
        parts = [pyarrow.dataset.ParquetFileFormat().make_fragment(str(path), LocalFileSystem())]
    if not parts or (path / "_delta_log").exists():  # Delta Lake keeps deleted rows among them
        raise ValueError(f"{path} is a folder, but not one of plain Parquet parts; name a file")
    parts = [part for part in parts if part.metadata.num_rows] or parts[:1]
    rows = 1 if streaming else sum(part.metadata.num_rows for part in parts)
    check_size(rows, len(parts[0].physical_schema), str(path))
    _check_unpacked(parts, streaming, path)
    done, names = 0, list[str]()
    for part in parts:
        keys = pyarrow.dataset.get_partition_keys(part.partition_expression)
        with pyarrow.parquet.ParquetFile(part.path, **_OPTIONS) as file:
            rows, width, start = file.metadata.num_rows, len(file.schema_arrow), done
            index = _range_index(file.schema_arrow.pandas_metadata or {}, rows)
            for piece in (
                file.iter_batches(chunk_rows(width)) if streaming and rows else [file.read()]
            ):
                frame = as_pandas(piece)
                if index is not None:
                    frame.index = index[done - start : done - start + len(frame)]
                # An index that pandas saved is a column only if it has a name.
                frame = frame.reset_index([n for n in frame.index.names if n and n not in frame])
                frame = frame.assign(**{key: keys[key] for key in sorted(keys) if key not in frame})
                frame.index = pd.RangeIndex(done + 1, done + len(frame) + 1)
                done, names = done + len(frame), names or list(frame)
                if odd := set(names).symmetric_difference(frame):
                    raise ValueError(f"{path}: only some parts have the column {min(odd)!r}")
                frame = frame if list(frame) == names else frame[names]
                yield dataclasses.replace(from_frame(frame, verbatim=verbatim), source=piece)


def _check_unpacked(parts: list[Any], streaming: bool, path: Path) -> None:
    """Refuse huge texts or lists in a small file. A stream holds one row group at most."""
    import pyarrow.compute
    import pyarrow.parquet

    packed, held = sum(Path(part.path).stat().st_size for part in parts), 0
    for part in parts:
        texts = [c.path for c in part.metadata.schema if c.physical_type == "BYTE_ARRAY"]
        texts = [name for name in texts if name in part.physical_schema.names]
        with pyarrow.parquet.ParquetFile(part.path, read_dictionary=texts, **_OPTIONS) as file:
            for number, group in enumerate(
                map(file.metadata.row_group, range(file.num_row_groups))
            ):
                held = (
                    0 if streaming else held
                ) - _ORDINARY_CELL * group.num_rows * group.num_columns
                for chunk in map(group.column, range(group.num_columns)):
                    held += max(chunk.total_uncompressed_size, _NUMBER * chunk.num_values)
                check_packing(packed, held, path)
                # The file stores a repeated text once, and no size that it declares counts repeats.
                for batch in file.iter_batches(chunk_rows(len(texts)), [number], texts):
                    for column in (c for c in batch.columns if hasattr(c, "dictionary")):
                        lengths = pyarrow.compute.binary_length(column.dictionary)
                        held += lengths.take(column.indices).sum().as_py() or 0
                    check_packing(packed, held, path)


def _range_index(metadata: dict[str, Any], rows: int) -> pd.RangeIndex | None:
    """An index that pandas saved by its ends alone. Arrow does not restore it for a piece."""
    match metadata.get("index_columns"):
        case [{"start": start, "stop": stop, "step": step, "name": name}]:
            index = pd.RangeIndex(start, stop, step, name=name)
            return index if len(index) == rows else pd.RangeIndex(rows)
    return None
