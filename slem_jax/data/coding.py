"""Between a table's columns and a model's arrays."""

import collections
from collections.abc import Sequence

import numpy as np
import pandas as pd

from slem_jax._core.checks import suggest
from slem_jax._core.notices import listing, notify
from slem_jax.data import cells
from slem_jax.data.categories import match_categories
from slem_jax.data.limits import check_size
from slem_jax.data.numbers import decimal_mark, read_numbers
from slem_jax.data.schema import Column, Schema


def with_text_names(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its column names as tidy strings."""
    return frame.set_axis([str(cells.tidy(name)) for name in frame.columns], axis=1)


def require_columns(frame: pd.DataFrame, names: Sequence[str], role: str) -> None:
    """Refuse a name that is not exactly one column's."""
    counts = collections.Counter(frame.columns)
    for name in names:
        if counts[name] == 0:
            raise ValueError(f"there is no column {name!r} ({role}); {suggest(name, counts)}")
        if counts[name] > 1:
            raise ValueError(f"{counts[name]} columns are named {name!r}; rename all but one")


def code_features(columns: Sequence[Column], values: Sequence[np.ndarray]) -> np.ndarray:
    """Set numbers and one-hot categories side by side. Category -1 gives NaN."""
    widths = [len(column.coded_names) for column in columns]
    check_size(len(values[0]), sum(widths), "the table, once its categories are one-hot coded,")
    coded = np.empty((len(values[0]), sum(widths)), order="F")
    for column, value, stop, width in zip(columns, values, np.cumsum(widths), widths):
        part = value[:, None]
        if column.levels is not None:
            hot = part == np.arange(len(column.levels))[-width:]
            part = np.where(part < 0, np.nan, hot)
        coded[:, stop - width : stop] = part
    return coded


def report_imputed(columns: Sequence[Column], values: Sequence[np.ndarray]) -> None:
    """Say how many values each feature lacks."""
    counts = {
        column.name: int(np.sum(np.isnan(value) if column.levels is None else value < 0))
        for column, value in zip(columns, values)
    }
    if gaps := [f"{name!r} ({count:,})" for name, count in counts.items() if count]:
        notify(f"imputing missing values by the training mean in {listing(gaps)}")


def code_new_rows(frame: pd.DataFrame, schema: Schema) -> np.ndarray:
    """Code a table by an earlier one's schema: columns by name, a new category as missing.

    The column names must be tidy strings. The decimal mark, if found, is noted in `frame.attrs`.
    """
    require_columns(frame, [column.name for column in schema.features], "a feature of the model")
    decimal = decimal_mark(frame, (c.name for c in schema.features if c.levels is None))
    values = []
    for column in schema.features:
        if column.levels is None:
            values.append(read_numbers(frame[column.name], schema.spelling, decimal))
            continue
        codes, unseen = match_categories(frame[column.name], column.levels, schema.spelling)
        if unseen:
            notify(f"column {column.name!r}: not seen in training, so imputed: {listing(unseen)}")
        values.append(codes)
    report_imputed(schema.features, values)
    return code_features(schema.features, values)


def name_labels(labels: np.ndarray, schema: Schema, index: pd.Index | None) -> pd.DataFrame:
    """Class numbers as the user's own values, under the labels' names."""
    named = {
        column.name: pd.Series(column.levels).array.take(codes)
        for column, codes in zip(schema.labels, labels.T)
    }
    return pd.DataFrame(named, index=index)
