"""Tables whose columns have types: those of pandas, polars and Arrow."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from slem_jax._core.values import as_pandas, decoded, tidy
from slem_jax.data.readers.table import Places, Raw, Table

_LISTS = tuple | list | set | np.ndarray


def from_frame(frame: Any, only: Collection[str] | None = None, verbatim: bool = False) -> Table:
    """A pandas, polars or Arrow table. Columns not among `only` keep nothing but their names."""
    if not isinstance(frame, pd.DataFrame):
        frame = as_pandas(frame)
    places, columns = Places(frame.index), []
    for label, series in frame.items():
        name = tidy(str(label))
        if only is None or name in only:
            columns.append(_raw(name, series, places, verbatim))
        else:
            columns.append(Raw(name, np.broadcast_to(np.nan, len(frame)), None, places, "number"))
    return Table(columns, places)


def _raw(name: str, series: pd.Series, places: Places, verbatim: bool) -> Raw:
    dtype, text = series.dtype, (lambda value: value) if verbatim else decoded
    if isinstance(dtype, pd.CategoricalDtype):
        levels = list(map(text, dtype.categories.tolist()))
        return Raw(name, levels, series.cat.codes.to_numpy(), places, "category")
    if dtype.kind == "c":
        raise ValueError(f"column {name!r} holds complex numbers; split it in two, or drop it")
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return Raw(name, series.to_numpy(copy=True), None, places, "number")
    if dtype.kind == "f":
        return Raw(name, series.to_numpy(np.float64, na_value=np.nan), None, places, "number")
    if str(dtype).startswith("dictionary"):
        return _raw(name, series.astype(object).astype("category"), places, verbatim)
    kind: Any = "number" if dtype.kind in "biu" else "any"
    try:
        codes, values = series.factorize()
        listed = not verbatim and any(isinstance(v, tuple) and _has_floats(v) for v in values[:1])
    except (TypeError, NotImplementedError):  # lists or records in the cells
        listed = True
    if listed:
        kind = "nested" if any(map(_is_nested, series)) else "list"
        codes, values = pd.Series([_hashable(cell, verbatim) for cell in series]).factorize()
    found = [v.item() if isinstance(v, np.number | np.bool_) else text(v) for v in values.tolist()]
    return Raw(name, found, codes, places, kind)


def _has_floats(items: Any) -> bool:
    """Whether these are numbers and gaps, of which some number is a float."""
    numeric = all(item is None or isinstance(item, int | float | np.number) for item in items)
    return numeric and any(isinstance(item, float | np.floating) for item in items)


def _is_nested(cell: Any) -> bool:
    """Whether a cell is a record, or a list of lists or of records."""
    kinds = set(map(type, cell)) if isinstance(cell, _LISTS) else ()
    return isinstance(cell, dict) or any(issubclass(kind, _LISTS | dict) for kind in kinds)


def _hashable(cell: Any, verbatim: bool) -> Any:
    """A list as a tuple of floats, or else of texts; a record as its text; anything else stays."""
    if not isinstance(cell, _LISTS):
        return str(cell) if isinstance(cell, dict) else cell if verbatim else decoded(cell)
    if not verbatim and _has_floats(cell):
        return tuple(np.array(list(cell), np.float64).tolist())
    items = (item for item in cell if isinstance(item, _LISTS) or pd.notna(item))
    return tuple(str(item if verbatim else decoded(item)) for item in items)
