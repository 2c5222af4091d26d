"""From a table's feature columns to a model's array."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_array
from slem_jax._core.notices import listing, notify
from slem_jax._core.pytree import is_traced
from slem_jax.data.advice import Tally
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.category import Category
from slem_jax.data.columns.number import Number, start_reading
from slem_jax.data.columns.tokens import Text
from slem_jax.data.columns.vector import Vector
from slem_jax.data.limits import check_size
from slem_jax.data.readers.table import Places, Raw, Table
from slem_jax.data.schema import Schema, spans


def code_columns(
    columns: tuple[Column, ...], values: Sequence[np.ndarray], rows: int
) -> np.ndarray:
    """Set the columns' numbers side by side."""
    width = sum(len(column.coded_names) for column in columns)
    remedy = "; pass the whole Dataset, or fewer rows"
    check_size(rows, width, "the table, once its categories are one-hot coded,", remedy)
    coded = np.empty((rows, width), order="F")
    for column, value, span in zip(columns, values, spans(columns).values()):
        coded[:, span] = column.code(value)
    return coded


def count_gaps(column: Column, values: np.ndarray, tally: Tally) -> None:
    """Note how many values a feature lacks."""
    gaps = np.isnan(values if values.ndim == 1 else values[:, 0])
    if isinstance(column, Vector):  # whose numbers may be missing one by one
        gaps = np.isnan(values).any(axis=1)
    notice = "imputing missing values, unless the method can use the gaps, in"
    tally.add(notice, {repr(column.name): int(gaps.sum())})


def needed_columns(schema: Schema) -> list[str]:
    """What new rows must have. Text, and any other column not in `data.x`, may be absent."""
    return [c.name for c in schema.columns if c.in_x and not isinstance(c, Text)]


def read_columns(table: Table, schema: Schema, tally: Tally) -> list[np.ndarray]:
    """A table's cells by an earlier one's schema: columns by name, a new category as missing."""
    needed = needed_columns(schema)
    absent = listing([repr(name) for name in needed if name not in table])
    table.require(needed, f"a feature of the model; absent: {absent}")
    numeric = (column.name for column in schema.columns if isinstance(column, Number))
    reading = start_reading(table, numeric, schema.spelling)
    reading.tally, values = tally, []
    for column in schema.columns:
        if column.name in table:
            table.require([column.name], "a feature of the model")  # and not twice
            values.append(column.read(table[column.name], reading))
            count_gaps(column, values[-1], tally)
        else:
            nulls = Raw(column.name, [], np.full(len(table), -1), table.places)
            values.append(column.read(nulls, reading))
            notice = f"column {column.name!r} is absent ({table.hint(column.name)}), so missing in"
            tally.add(notice, {"every row": len(table)})
    return values


def code_new_rows(table: Table, schema: Schema, tally: Tally) -> np.ndarray:
    """A model's input for a table."""
    return code_columns(schema.columns, read_columns(table, schema, tally), len(table))


def code_array(x: Any, schema: Schema) -> Any:
    """A model's input for an array like `data.x`. What that lacks is missing. It traces."""
    if schema.features == schema.columns:
        return x
    x, xp = as_array(x, "x"), jnp if is_traced(x) else np
    if x.ndim != 2 or x.shape[1] != len(schema.names.features):
        raise ValueError(
            f"x has shape {x.shape}, but the model has {len(schema.names.features)} features"
        )
    if absent := [repr(column.name) for column in schema.columns if column.in_x is None]:
        notify(
            f"columns that the model uses are absent from the array x, and count as missing: "
            f"{listing(absent)}; pass the table itself"
        )
    x, parts, where = xp.asarray(x, float), [], spans(schema.features)
    for column in schema.columns:
        view = column.in_x
        if view is None:
            parts.append(xp.full((len(x), len(column.coded_names)), np.nan))
            continue
        part = x[:, where[column.name]]
        if isinstance(column, Number):
            part = part - column.origin
        elif isinstance(view, Category) and view != column:
            # Code each category once, and then a gap; each row looks its own up.
            count = len(view.levels)
            each = Raw(column.name, view.levels, np.r_[:count, -1], Places(np.arange(count + 1)))
            coded = xp.asarray(column.code(column.read(each, Reading(schema.spelling))))
            part = coded[xp.nan_to_num(view.uncode(part), nan=-1).astype(int)]
        parts.append(part)
    return xp.hstack(parts)
