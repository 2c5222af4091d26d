"""From a table's feature columns to a model's array."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import as_array
from slem_jax._core.pytree import is_traced
from slem_jax.data.advice import Tally
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.category import Category
from slem_jax.data.columns.number import Number, start_reading
from slem_jax.data.columns.tokens import Text
from slem_jax.data.limits import check_size
from slem_jax.data.readers.table import Places, Raw, Table
from slem_jax.data.schema import Schema, spans

IMPUTING = "imputing missing values, unless the method can use the gaps, in"


def code_columns(
    columns: tuple[Column, ...], values: Sequence[np.ndarray], rows: int
) -> np.ndarray:
    """Set the columns' numbers side by side."""
    where = spans(columns)
    width, remedy = where[-1].stop if where else 0, "; pass the whole Dataset, or fewer rows"
    check_size(rows, width, "the table, once its categories are one-hot coded,", remedy)
    coded = np.empty((rows, width), order="F")
    for column, value, span in zip(columns, values, where):
        coded[:, span] = column.code(value)
    return coded


def count_gaps(columns: Sequence[Column], values: Sequence[np.ndarray], tally: Tally) -> None:
    """Note how many values each feature lacks."""
    firsts = (value if value.ndim == 1 else value[:, 0] for value in values)
    tally.add(IMPUTING, {repr(c.name): int(np.isnan(v).sum()) for c, v in zip(columns, firsts)})


def read_inputs(table: Table, schema: Schema, tally: Tally) -> list[np.ndarray]:
    """A table's cells by an earlier one's schema: columns by name, a new category as missing.

    Text, and any other column that is not in `x`, may be absent.
    """
    needed = {column.name for column in schema.features}
    needed -= {column.name for column in schema.inputs if isinstance(column, Text)}
    present = [c.name for c in schema.inputs if c.name in needed or c.name in table]
    table.require(present, "a feature of the model")
    numeric = (column.name for column in schema.inputs if isinstance(column, Number))
    reading = start_reading(table, numeric, schema.spelling)
    reading.tally, absent = tally, Raw("", [], np.full(len(table), -1), table.places)
    found = {name: table[name] for name in present}
    values = [c.read(found.get(c.name, absent), reading) for c in schema.inputs]
    count_gaps(schema.inputs, values, tally)
    return values


def code_new_rows(table: Table, schema: Schema, tally: Tally) -> np.ndarray:
    """A model's input for a table."""
    return code_columns(schema.inputs, read_inputs(table, schema, tally), len(table))


def from_plain(x: Any, schema: Schema) -> Any:
    """A model's input for an array like `data.x`. What that lacks is missing. It traces."""
    if schema.rich is None:
        return x
    x, xp = as_array(x, "x"), jnp if is_traced(x) else np
    if x.ndim != 2 or x.shape[1] != len(schema.names.features):
        raise ValueError(
            f"x has shape {x.shape}, but the model has {len(schema.names.features)} features"
        )
    x, parts = xp.asarray(x, float), []
    plain = {c.name: (c, x[:, span]) for c, span in zip(schema.features, spans(schema.features))}
    for column in schema.rich:
        source, part = plain.get(column.name, (None, x))
        if source is None:
            part = xp.full((len(x), len(column.coded_names)), np.nan)
        elif isinstance(column, Number):
            part = part - column.origin
        elif isinstance(source, Category) and source != column:
            count = len(source.levels)
            each = Raw(column.name, source.levels, np.r_[:count, -1], Places(np.arange(count + 1)))
            table = xp.asarray(column.code(column.read(each, Reading(schema.spelling))))
            part = table[xp.nan_to_num(source.uncode(part), nan=-1).astype(int)]
        parts.append(part)
    return xp.hstack(parts)
