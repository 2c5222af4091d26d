"""`Dataset`: arrays ready for `fit`, with their names."""

import dataclasses
import functools
from typing import Any

import numpy as np

from slem_jax._core.notices import notify
from slem_jax._core.pytree import is_traced
from slem_jax._core.rows import Rows
from slem_jax.data.coding import code_array, code_columns
from slem_jax.data.frontend import TableFrontend
from slem_jax.data.label_coding import name_labels
from slem_jax.data.schema import Schema, spans
from slem_jax.features.base import Features
from slem_jax.features.scaling import Impute, Standardise
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Source

_LISTED = 16  # dimensions whose classes fit in the one line of a repr


@dataclasses.dataclass(eq=False)
class Cells:
    """A table's feature cells, in compact form.

    Attributes:
        values: Those of each of the schema's `columns`.
        categories: For each column of dates or text that `x` one-hot codes, the rows' categories.
        coded: `Dataset.coded`, once it is built.
    """

    values: list[np.ndarray]
    categories: dict[str, np.ndarray]
    coded: np.ndarray | None = None

    def take(self, rows: Any) -> "Cells":
        """Some of the rows."""
        categories = {name: codes[rows] for name, codes in self.categories.items()}
        return Cells([values[rows] for values in self.values], categories)


class _OnDemand:
    """The field `coded`: what was given, or else what is built from the cells when first used."""

    def __get__(self, data: Any, owner: Any = None) -> np.ndarray:
        if data is None:
            raise AttributeError("coded")  # so the field has no default
        if vars(data)["coded"] is not None:
            return vars(data)["coded"]
        cells, schema = data.cells, data.schema
        if cells.coded is None:
            pairs = zip(schema.columns, cells.values)
            shown = [cells.categories.get(c.name, values) for c, values in pairs if c.in_x]
            cells.coded = code_columns(schema.features, shown, len(cells.values[0]))
        return cells.coded

    def __set__(self, data: Any, value: np.ndarray | None) -> None:
        vars(data)["coded"] = value


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset(Source):
    """A table from `load_dataset` or `read_dataset`.

    Pass it whole to `fit`, `cross_validate` or `sweep`, which then use its text, its dates and its
    gaps, and learn their preparation from the training rows. Or take the plain arrays `x` and `y`,
    which hold the rows that have every label.

    Attributes:
        name: The benchmark's or the file's name.
        coded: (n, d) features with categories one-hot coded, and NaN for what is missing.
        y: (n, q) int32 classes, numbered from 0.
        schema: The columns behind `coded` and `y`.
        folds: (n,), each row's fold, for a benchmark that supplies them; else None.
        scaled: Whether the features came scaled, and are to be used as they are.
        partial: The rows that have only some of their labels, with -1 for the others; or None.
        label_counts: For each row of the table that was read, how many labels it has.
        weights: Likewise its weight, if the file gives any. They are the default of `fit`.
    """

    name: str
    coded: _OnDemand = _OnDemand()
    y: np.ndarray  # type: ignore[misc]
    schema: Schema  # type: ignore[misc]
    folds: np.ndarray | None = None
    scaled: bool = False
    partial: "Dataset | None" = None
    label_counts: np.ndarray | None = None
    weights: np.ndarray | None = None
    cells: Cells | None = None

    @functools.cached_property
    def x(self) -> np.ndarray:
        """(n, d) features in their own units, with a column's mean in place of a missing value."""
        missing = np.isnan(self.coded)
        if not missing.any():
            return self.coded
        means = np.nansum(self.coded, axis=0) / np.maximum((~missing).sum(axis=0), 1)
        return np.where(missing, means, self.coded)

    @property
    def space(self) -> LabelSpace:
        """Each dimension's number of classes, and any rules between them."""
        return self.schema.space

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each column of `x`."""
        return self.schema.names.features

    @property
    def label_names(self) -> tuple[str, ...]:
        """A name for each column of `y`."""
        return tuple(column.name for column in self.schema.labels)

    @property
    def class_names(self) -> tuple[tuple[Any, ...], ...]:
        """For each dimension, the value behind each class number."""
        return tuple(column.levels for column in self.schema.labels)

    @property
    def _cells(self) -> Cells | None:
        """The cells, unless the user has replaced `coded` since they were read."""
        given = vars(self)["coded"]
        return self.cells if self.cells and (given is None or given is self.cells.coded) else None

    def inputs(self) -> np.ndarray:
        """The rows as a model takes them."""
        cells, schema = self._cells, self.schema
        if cells is None or (cells.coded is not None and schema.features == schema.columns):
            return code_array(self.coded, schema)
        return code_columns(schema.columns, cells.values, len(cells.values[0]))

    def take(self, rows: Any) -> "Dataset":
        """Some of the rows of `x` and `y`, with the same columns."""
        cells = self._cells and self._cells.take(rows)
        weights = None if self.weights is None else self.of_complete_rows(self.weights)[rows]
        coded, y = None if cells else self.coded[rows], self.y[rows]
        return Dataset(
            self.name, coded, y, self.schema, scaled=self.scaled, weights=weights, cells=cells
        )

    def of_complete_rows(self, values: np.ndarray) -> np.ndarray:
        """From a value for each row of the table that was read, those of `x` and `y`."""
        return values if self.label_counts is None else values[self.label_counts == self.y.shape[1]]

    def to_frame(self) -> Any:
        """The features and labels of `x` and `y` as a DataFrame."""
        import pandas as pd

        if cells := self._cells:
            columns, values = self.schema.columns, cells.values
        else:
            columns, where = self.schema.features, spans(self.schema.features)
            values = [column.uncode(self.coded[:, where[column.name]]) for column in columns]
        features = {column.name: column.spell(value) for column, value in zip(columns, values)}
        return pd.DataFrame(features | name_labels(self.y, self.schema))

    def describe(self) -> tuple[LabelSpace, Features, TableFrontend]:
        return self.space, Impute() if self.scaled else Standardise(), TableFrontend(self.schema)

    def unpack(self, weights: Any, observed: Any, groups: Any, partly: bool) -> tuple[Rows, Any]:
        counts, q = self.label_counts, self.y.shape[1]
        x, y = self.inputs(), self.y
        weights = self.weights if weights is None else weights
        if counts is None or np.sum(counts == q) != len(y):  # or rows were replaced since
            return Rows(x, y, weights, observed, groups), np.zeros(0, int)  # type: ignore[arg-type]
        whole, partial = np.flatnonzero(counts == q), np.flatnonzero((counts > 0) & (counts < q))
        given = [
            v if v is None or is_traced(v) else np.asarray(v) for v in (weights, observed, groups)
        ]
        # Each may follow the rows of the table that was read, or only those of x and y.
        follows = [v is not None and v.shape[:1] == counts.shape for v in given]
        if len(partial) and not partly:
            notify("this method learns only from the rows that have every label")
            partial = partial[:0]
        elif len(partial) and any(v is not None and not f for v, f in zip(given, follows)):
            notify(
                "leaving out the partly labelled rows; to use them, give weights, observed and "
                f"groups for all {len(counts):,} rows of the table"
            )
            partial = partial[:0]
        order = np.concatenate([whole, partial])
        weights, observed, groups = (v[order] if f else v for v, f in zip(given, follows))
        if len(partial) and self.partial is not None:
            x, y = np.vstack([x, self.partial.inputs()]), np.vstack([y, self.partial.y])
            observed = y >= 0 if observed is None else observed & (y >= 0)
        return Rows(x, y, weights, observed, groups), np.searchsorted(whole, partial)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        rows, features, classes = len(self.y), len(self.feature_names), self.space.classes
        labels = f"classes {classes}" if len(classes) <= _LISTED else f"{len(classes)} labels"
        if extra := len(self.schema.columns) - len(self.schema.features):
            labels = f"{extra} more columns for a model, {labels}"
        if self.partial is not None:
            labels += f"; {len(self.partial.y):,} more rows partly labelled"
        return f"Dataset({self.name!r}: {rows:,} rows, {features:,} features, {labels})"
