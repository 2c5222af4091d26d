"""Tables whose columns have types: DataFrames, and Parquet files."""

import dataclasses
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from slem_jax._core.packages import optional
from slem_jax._core.values import as_pandas, tidy
from slem_jax.data.limits import check_size, chunk_rows
from slem_jax.data.readers.table import Places, Raw, Table

_BUFFER = 2**16  # bytes for each column. By default Arrow reads a whole row group at once


def from_frame(frame: Any, only: Collection[str] | None = None) -> Table:
    """A pandas, polars or Arrow table. Columns not among `only` keep nothing but their names."""
    if not isinstance(frame, pd.DataFrame):
        frame = as_pandas(frame)
    places, columns = Places(frame.index), []
    for label, series in frame.items():
        name = tidy(str(label))
        if only is None or name in only:
            columns.append(_raw(name, series, places))
        else:
            columns.append(Raw(name, np.broadcast_to(np.nan, len(frame)), None, places, "number"))
    return Table(columns, places)


def _raw(name: str, series: pd.Series, places: Places) -> Raw:
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return Raw(name, dtype.categories.tolist(), series.cat.codes.to_numpy(), places, "category")
    if dtype.kind == "c":
        raise ValueError(f"column {name!r} holds complex numbers; split it in two, or drop it")
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return Raw(name, series.to_numpy(copy=True), None, places, "number")
    if dtype.kind == "f":
        return Raw(name, series.to_numpy(np.float64, na_value=np.nan), None, places, "number")
    if str(dtype).startswith("dictionary"):
        return _raw(name, series.astype(object).astype("category"), places)
    kind: Any = "number" if dtype.kind in "biu" else "any"
    try:
        codes, values = series.factorize()
    except (TypeError, NotImplementedError):  # lists or records in the cells
        cells = [tuple(v) if isinstance(v, list | set | np.ndarray) else v for v in series]
        (codes, values), kind = pd.Series(cells).map(_hashable).factorize(), "list"
    found = [v.item() if isinstance(v, np.number | np.bool_) else v for v in values.tolist()]
    return Raw(name, found, codes, places, kind)


def _hashable(cell: Any) -> Any:
    """A tuple of texts for a list, the text of a record, and anything else as it is."""
    if isinstance(cell, tuple):
        return tuple(str(item) for item in cell if item is not None and item == item)
    return str(cell) if isinstance(cell, dict) else cell


def _range_index(metadata: dict[str, Any], rows: int) -> pd.RangeIndex | None:
    """An index that pandas saved by its ends alone. Arrow does not restore it for a piece."""
    match metadata.get("index_columns"):
        case [{"start": start, "stop": stop, "step": step, "name": name}]:
            index = pd.RangeIndex(start, stop, step, name=name)
            return index if len(index) == rows else pd.RangeIndex(rows)
    return None


def read_parquet(path: Path, streaming: bool) -> Iterator[Table]:
    """The whole file, or pieces of bounded size."""
    parquet = optional("pyarrow.parquet", "reading Parquet")
    arrow = optional("pyarrow", "reading Parquet")
    try:
        # With pre_buffer, Arrow would keep all that it has read.
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=_BUFFER) as file:
            rows, width, done = file.metadata.num_rows, len(file.schema_arrow), 0
            check_size(1 if streaming else rows, width, str(path))
            pieces = file.iter_batches(chunk_rows(width)) if streaming and rows else [file.read()]
            index = _range_index(file.schema_arrow.pandas_metadata or {}, rows)
            for piece in pieces:
                frame = as_pandas(piece)
                if index is not None:
                    frame.index = index[done : done + len(frame)]
                # An index that pandas saved is a column only if it has a name.
                frame = frame.reset_index([n for n in frame.index.names if n and n not in frame])
                frame.index = pd.RangeIndex(done + 1, done + len(frame) + 1)
                done += len(frame)
                yield dataclasses.replace(from_frame(frame), source=piece)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
