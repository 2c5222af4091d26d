"""This module wraps a model of arrays with the columns of the table that it was fitted to."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.core.checks import as_array, suggest
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.labels.names import Named, Names
from slem_jax.core.notices import listing
from slem_jax.core.pytree import is_traced, pytree, static
from slem_jax.tables.cells import Reading, Spelling, is_frame, without_options
from slem_jax.tables.columns.number import Number, Vector
from slem_jax.tables.columns.tokens import Tags
from slem_jax.tables.dataset import Dataset, with_flat_columns
from slem_jax.tables.schema import Schema
from slem_jax.tables.scores import SCORING, check_indexes
from slem_jax.tables.table import Table, column_name

FAR, MANY_OUTSIDE = 5, 16  # training ranges away; and rows outside, of which chance gives a few
_FAR_OUT = "far outside the training range, where no score or promise holds; check the units of"


@pytree
class TableModel(Named):
    """`fit` gives this model for a table. It has every attribute of the model inside it.

    Attributes:
        inner: The model of arrays, which takes what `Schema.code` gives. It has no names, so one
            compiled program serves every table of a shape.
        schema: The table's columns and targets.
        ranges: (2, d), the lowest and the highest that each coded column was in training; or None.
    """

    inner: Model
    schema: Schema = static()
    ranges: Any = None

    def __getattr__(self, name: str) -> Any:
        """Look a public attribute up in the inner model."""
        if name == "inner" or name.startswith("_"):  # pickle asks before there is any
            raise AttributeError(name)
        return getattr(self.inner, name)

    def __dir__(self) -> list[str]:
        """List the inner model's attributes too."""
        return [*super().__dir__(), *dir(self.inner)]

    @property
    def names(self) -> Names:
        """These are the names of the table's features, targets and classes."""
        return self.schema.names

    def __repr__(self) -> str:
        """Sum up the inner model's kind, the features and the targets in one line."""
        return self.describe(type(self.inner).__name__)

    def read(self, x: Any) -> Any:
        """Turn a table, a request or an array like `data.x` into the inner model's input.

        Args:
            x: A DataFrame, a dict for one row, a list of dicts, or an array, (n, d).
        """
        if isinstance(x, Dataset):
            raise TypeError("predict takes a DataFrame, or the array data.x, not a whole Dataset")
        if is_records(x):
            x = from_records(x, self.schema.columns)
        if not is_frame(x):
            x, reading = self._from_array(as_array(self.inner.accept(x), "x")), Reading(Spelling())
            self._count_far(x, reading)
            reading.report()
            return x
        flat = with_flat_columns(x)  # whose names match only if the model takes probabilities
        return read_frame(self.code, flat if self.feature_names[0] in flat else x, self.schema)

    def code(self, table: Table, reading: Reading) -> np.ndarray:
        """Turn a table, or a piece of a file, into the inner model's input.

        Args:
            table: The n rows, with a column for each of the model's features.
            reading: How the cells are spelt, and the notices that have been counted so far.
        """
        x = self.schema.code(self.schema.read_features(table, reading))
        self._count_far(x, reading)
        return x

    def _count_far(self, x: Any, reading: Reading) -> None:
        """Add a notice for each column of numbers that lies far outside its training range.

        That is so if most of some dozens of rows lie outside it, or any lies several ranges away.
        """
        if self.ranges is None or is_traced((x, self.ranges)):
            return
        x, (low, high) = np.asarray(x), np.asarray(self.ranges, float)[:, None]
        beyond = np.maximum(low - x, x - high) / (high - low + 1e-4 * abs(high) + 1e-30)
        outside, far = np.sum(beyond > 0.01, axis=0), np.sum(beyond > FAR, axis=0)
        counts = np.where(outside > max(len(x) / 2, MANY_OUTSIDE), outside, far)
        for column, span in zip(self.schema.columns, self.schema.spans) if counts.any() else ():
            if isinstance(column, Number | Vector):
                reading.tally(_FAR_OUT, {repr(column.name): int(counts[span].max())})

    def _from_array(self, x: Any) -> Any:
        """Turn an array like `data.x`, which may be traced, into the inner model's input.

        An array that cannot carry every column is refused.
        """
        columns, spans = self.schema.columns, self.schema.spans
        if lost := [repr(column.name) for column in columns if column.items]:
            raise ValueError(
                f"the model uses {listing(lost)}, and an array such as data.x has no place for "
                "text or a very large category; predict from the table itself, or fit to data.x"
            )
        if x.ndim != 2 or x.shape[1] != spans[-1].stop:
            raise ValueError(f"x has shape {x.shape}, but the model has {spans[-1].stop} features")
        if x.dtype.itemsize < 8 and (lost := [repr(c.name) for c in columns if c.coarse]):
            raise ValueError(
                f"{x.dtype} would round away the differences in {listing(lost)}; predict from the "
                "table or a float64 array, under jax.enable_x64 if it is traced"
            )
        origins = np.zeros((1, x.shape[1]))
        origins[0, [span.start for span in spans]] = [column.origin for column in columns]
        return x - origins if origins.any() else x

    def read_known(self, labels: Any, x: Any) -> Any:
        """Turn a table of some labels of the rows x into classes, with -1 for what is missing.

        Args:
            labels: A DataFrame or dicts with some of the targets. An array, (n, q), or None is
                returned as it is.
            x: The n rows that the labels belong to. Only their index is checked against the
                labels'.
        """
        check_indexes(x, labels, "x and known")
        labels = from_records(labels, ()) if is_records(labels) else labels
        if not is_frame(labels):
            return labels
        return read_frame(self.schema.read_known, labels, self.schema)

    def present(self, labels: Array, x: Any) -> Any:
        """Give predicted classes in the form that suits the input x.

        Args:
            labels: The predicted class numbers, (n, q).
            x: The rows as the user gave them. A DataFrame or dicts get class names in the same
                form, and an array gets the numbers.
        """
        if not (is_frame(x) or is_records(x)):
            return labels
        import pandas as pd

        named = self.schema.name_labels(np.asarray(labels))
        if is_records(x):
            rows = pd.DataFrame(named).to_dict("records")
            return rows[0] if isinstance(x, Mapping) else rows
        if type(x).__module__.startswith("polars") and not self.schema.tag_labels:
            columns = {name: list(cells) for name, cells in named.items()}
            return sys.modules["polars"].DataFrame(columns, strict=False)
        frame = pd.DataFrame(named, x.index if isinstance(x, pd.DataFrame) else None)
        tagged = (column for column in self.schema.tag_labels if isinstance(column, Tags))
        tags = {c.name: [c.separator, c.separator.join(c.levels)] for c in tagged}
        if (fold := self.schema.spelling.case == "fold") or tags:
            frame.attrs[SCORING] = {"tags": tags, "fold": fold}
        return frame


def with_columns(model: Model, schema: Schema, encoder: Any, ranges: Any) -> TableModel:
    """Wrap a model that was fitted on a table. Its relevances become one for each feature name."""
    if encoder is not None and (relevances := getattr(model, "relevances", None)) is not None:
        shares = jnp.zeros(model.n_features, relevances.dtype)
        shares = shares.at[encoder.sources(model.space)].add(relevances)
        model = dataclasses.replace(model, relevances=shares[encoder.kept])  # type: ignore[call-arg]
    return TableModel(model, schema, np.asarray(ranges, model.dtype))


def as_table_model(model: Model | TableModel) -> TableModel:
    """Return a table's model as it is, and give one of bare arrays the columns x0, x1 and so on."""
    if isinstance(model, TableModel):
        return model
    return TableModel(model, Schema.unnamed(model.n_features, model.class_names))


def is_records(x: Any) -> bool:
    """Tell whether x is a request as a service gets it: a dict for one row, or a list of dicts."""
    listed = isinstance(x, list | tuple) and all(isinstance(row, Mapping) for row in x[:1])
    return listed or isinstance(x, Mapping)


def from_records(x: Any, columns: tuple) -> Any:
    """Make a DataFrame that keeps each value of a request as it is.

    Every row must name each of the `columns`. Otherwise a misspelt key would be refused in a row
    alone, and be a gap in a batch.
    """
    import pandas as pd

    rows, needed = [x] if isinstance(x, Mapping) else x, [column.name for column in columns]
    if not all(isinstance(row, Mapping) for row in rows):
        raise TypeError("every row must be a dict, as the first is")
    for keys, row in {tuple(row): place for place, row in reversed(list(enumerate(rows)))}.items():
        names = list(map(column_name, keys))
        if absent := next((name for name in needed if name not in names), None):
            raise ValueError(
                f"row {row} lacks {absent!r}, a feature of the model; give None for a missing "
                f"value. Among its keys, {suggest(absent, names)}"
            )
    plain = [column.name for column in columns if not isinstance(column, Tags | Vector)]
    single = [x.get(name, 0) for name in plain] if isinstance(x, Mapping) else []
    if single and all(isinstance(cell, set) or np.ndim(cell) for cell in single):
        raise ValueError("these look like columns. A dict is one row, so give a DataFrame of them")
    return pd.DataFrame(list(map(dict, rows)), columns=None if rows else needed, dtype=object)


def read_frame(read: Callable[[Table, Reading], Any], frame: Any, schema: Schema) -> Any:
    """Apply one of a schema's ways of reading to a user's DataFrame, and give its notices."""
    reading = Reading(schema.spelling)
    with without_options():
        found = read(Table.of(frame), reading)
    reading.report()
    return found
