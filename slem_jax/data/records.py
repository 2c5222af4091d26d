"""Rows as a service gets them: a dict for one row, or a list of dicts."""

from collections.abc import Collection, Mapping
from typing import Any

from slem_jax._core.checks import suggest
from slem_jax._core.values import tidy


def is_records(x: Any) -> bool:
    """Whether x is a dict or a list of them."""
    listed = isinstance(x, list | tuple) and all(isinstance(row, Mapping) for row in x[:1])
    return listed or isinstance(x, Mapping)


def from_records(x: Any, needed: list[str], single: Collection[str] = ()) -> Any:
    """A DataFrame that keeps each value as it is. Every row must name each `needed` column.

    Otherwise a misspelt key would be refused in a row alone, and be a gap in a batch. The
    `single` columns hold one value a row, never a list.
    """
    import pandas as pd
    from pandas.api.types import is_list_like

    rows = [x] if isinstance(x, Mapping) else x
    checked = set()
    for place, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"row {place} must be a dict, as the first is, not {row!r}")
        if (keys := tuple(row)) not in checked:
            checked.add(keys)
            names = [tidy(str(key)) for key in keys]
            if absent := next((name for name in needed if name not in names), None):
                raise ValueError(
                    f"row {place} lacks {absent!r}, a feature of the model; give None for a "
                    f"missing value. Among its keys, {suggest(absent, names)}"
                )
    if isinstance(x, Mapping) and single and all(is_list_like(x.get(name)) for name in single):
        raise ValueError("these look like columns. A dict is one row, so give a DataFrame of them")
    return pd.DataFrame(list(map(dict, rows)), columns=None if rows else needed, dtype=object)


def as_records(frame: Any, x: Any) -> Any:
    """An answer in the form of the request x, with plain Python values."""
    rows = frame.to_dict("records")
    return rows[0] if isinstance(x, Mapping) else rows
