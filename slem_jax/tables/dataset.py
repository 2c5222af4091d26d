"""`Dataset`: the rows of a table, read and ready for `fit`."""

import dataclasses
import functools
from typing import Any

import numpy as np

from slem_jax._core.checks import as_array
from slem_jax._core.notices import notify
from slem_jax._core.pytree import is_traced
from slem_jax._core.rows import Rows
from slem_jax.features.base import Features
from slem_jax.features.scaling import Impute, Standardise
from slem_jax.labels.space import LabelSpace, check_rules
from slem_jax.learning.protocol import Source
from slem_jax.tables.frontend import TableFrontend
from slem_jax.tables.schema import Schema

_LISTED = 16  # targets whose classes fit in the one line of a repr


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset(Source):
    """A table from `load_dataset` or `read_dataset`.

    Pass it whole to `fit`, `cross_validate` or `sweep`. They then use its text and its partly
    labelled rows too, and the model predicts from tables. Or take the plain arrays `x` and `y`,
    which hold the *complete* rows: those that have every label.

    Attributes:
        name: The benchmark's or the file's name.
        values: For each column of the schema, its value in each row of the table.
        labels: The classes of each row of the table, numbered from 0, with -1 for a missing one.
        schema: The types of the columns.
        folds: (n,), each complete row's fold, for a benchmark that supplies them; else None.
        scaled: Whether the features came scaled, and are to be used as they are.
        weights: Each row's weight, if the file gives any. They are the default of `fit`.
    """

    name: str
    values: list[np.ndarray]
    labels: np.ndarray
    schema: Schema
    folds: np.ndarray | None = None
    scaled: bool = False
    weights: np.ndarray | None = None

    @functools.cached_property
    def complete(self) -> np.ndarray:
        """The numbers of the table's rows that have every label, which `x` and `y` hold."""
        return np.flatnonzero((self.labels >= 0).all(axis=1))

    @functools.cached_property
    def x(self) -> np.ndarray:
        """(n, d) features in the table's own units, with NaN for a gap.

        They are the numbers, the categories one-hot coded, flags for tags, and the parts of dates.
        Text and very large categories are left out, since they are coded with the labels' help.
        """
        return self.schema.code([own[self.complete] for own in self.values], for_model=False)

    @functools.cached_property
    def y(self) -> np.ndarray:
        """(n, q) int32 classes, numbered from 0."""
        return self.labels[self.complete]

    @property
    def space(self) -> LabelSpace:
        """Each target's number of classes, and any rules between them."""
        return self.schema.space

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each column of `x`."""
        return self.schema.names.features

    @property
    def label_names(self) -> tuple[str, ...]:
        """A name for each column of `y`."""
        return self.schema.names.labels

    @property
    def class_names(self) -> tuple[tuple[Any, ...], ...]:
        """For each target, the value behind each class number."""
        return self.schema.names.classes

    def take(self, rows: Any) -> "Dataset":
        """Return some rows of `x` and `y`, given by a mask, numbers or a slice, as a `Dataset`."""
        return self.reordered(self.complete[rows])

    def reordered(self, rows: np.ndarray) -> "Dataset":
        """Return some rows of the whole table, given by their numbers, with the same columns."""
        weights = None if self.weights is None else self.weights[rows]
        values = [own[rows] for own in self.values]
        return Dataset(
            self.name, values, self.labels[rows], self.schema, None, self.scaled, weights
        )

    def with_rules(self, rules: Any, by_value: bool = False) -> "Dataset":
        """Return the same rows with more rules, which they must obey."""
        schema = self.schema.with_rules(rules, by_value)
        check_rules(schema.space, self.labels, self.name)
        return dataclasses.replace(self, schema=schema)

    def to_frame(self) -> Any:
        """Return the features and the labels of the complete rows as a DataFrame."""
        import pandas as pd

        pairs = zip(self.schema.columns, self.values)
        features = {column.name: column.spell(own[self.complete]) for column, own in pairs}
        return pd.DataFrame(features | self.schema.name_labels(self.y))

    def describe(self) -> tuple[LabelSpace, Features, TableFrontend]:
        return self.space, Impute() if self.scaled else Standardise(), TableFrontend(self.schema)

    def unpack(self, weights: Any, observed: Any, groups: Any, partly: bool) -> tuple[Rows, Any]:
        counts, whole = (self.labels >= 0).sum(axis=1), self.complete
        partial = np.flatnonzero((counts > 0) & (counts < self.labels.shape[1]))
        if len(partial) and not partly:
            notify("this method learns only from the rows that have every label")
            partial = partial[:0]
        order = np.concatenate([whole, partial])
        given = {
            "weights": self.weights if weights is None else weights,
            "observed": observed,
            "groups": groups,
        }
        weights, observed, groups = (self._for_rows(order, *item) for item in given.items())
        x, y = self.schema.code([own[order] for own in self.values]), self.labels[order]
        if len(partial):
            observed = y >= 0 if observed is None else observed & (y >= 0)
        return Rows(x, y, weights, observed, groups), np.searchsorted(whole, partial)  # type: ignore[arg-type]

    def _for_rows(self, order: np.ndarray, name: str, given: Any) -> Any:
        """Line up one of `fit`'s arguments with the complete rows and then the partial ones.

        If it has an entry only for each complete row, each partial row gets the mean weight, counts
        for the labels that it has, and is a group of its own.
        """
        if given is None:
            return None
        given, count = given if is_traced(given) else np.asarray(given), len(self.complete)
        if given.shape[:1] == (len(self.labels),):
            return given[order]
        if given.shape[:1] != (count,) or len(order) == count:
            return given
        if name == "groups" and not is_traced(given):
            import pandas as pd

            given = np.where(pd.isna(given), np.nan, pd.factorize(given, sort=True)[0])
        xp, extra = given.__array_namespace__(), np.arange(len(order) - count)
        if name == "weights":
            given = as_array(given, name)
            return xp.concat(
                [given, xp.full(len(extra), given.sum() / xp.maximum((given > 0).sum(), 1))]
            )
        return xp.concat(
            [
                given,
                given.max() + 1 + extra if name == "groups" else self.labels[order[count:]] >= 0,
            ]
        )

    def __repr__(self) -> str:
        rows, features, classes = len(self.y), len(self.feature_names), self.space.classes
        labels = f"classes {classes}" if len(classes) <= _LISTED else f"{len(classes)} labels"
        if extra := sum(bool(column.items) for column in self.schema.columns):
            labels = f"{extra} more columns for a model, {labels}"
        if partial := (self.labels >= 0).any(axis=1).sum() - rows:
            labels += f"; {partial:,} more rows partly labelled"
        return f"Dataset({self.name!r}: {rows:,} rows, {features:,} features, {labels})"
