"""This module has `Dataset`, which holds a table's rows, and hands them to `fit`."""

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from slem_jax.core.checks import as_array
from slem_jax.core.fitting.batches import Batches
from slem_jax.core.fitting.problem import Preparation, Problem, check_problem
from slem_jax.core.fitting.protocol import M, Method
from slem_jax.core.joint.joint import as_known
from slem_jax.core.labels.names import Named, Names
from slem_jax.core.labels.space import LabelSpace, check_rules
from slem_jax.core.notices import notify
from slem_jax.core.pytree import is_traced
from slem_jax.core.rows import Rows
from slem_jax.features import Features, Impute, Standardise
from slem_jax.tables.cells import Reading, is_frame
from slem_jax.tables.columns.category import Category
from slem_jax.tables.columns.number import Number
from slem_jax.tables.encoding import Encoder
from slem_jax.tables.schema import Schema
from slem_jax.tables.scores import check_indexes
from slem_jax.tables.table import Table, column_name

_LISTED = 16  # targets whose classes fit in the one line of a repr


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dataset(Named):
    """A data set holds a table that `load_dataset` or `read_dataset` has read.

    Pass it whole to `fit`, `cross_validate` or `sweep`. They then use its text and its partly
    labelled rows too, and the model predicts from tables. Or take the plain arrays `x` and `y`,
    which hold the *complete* rows: those that have every label. The table has m rows, of which n
    are complete, and q targets.

    Args:
        name: The benchmark's or the file's name.
        values: An array for each feature column, (m,) or (m, k), with NaN for a gap.
        labels: (m, q), each row's classes, numbered from 0, with -1 for a missing one.
        schema: The types of the columns.
        folds: (n,), each complete row's fold, for a benchmark that supplies them; else None.
        scaled: Whether the features came scaled, and are to be used as they are.
        weights: (m,), each row's weight, if the file gives any. They are the default of `fit`.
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
        """This (n,) array numbers the rows that have every label, which `x` and `y` hold."""
        return np.flatnonzero((self.labels >= 0).all(axis=1))

    @functools.cached_property
    def x(self) -> np.ndarray:
        """This (n, d) array holds the features in the table's own units, with NaN for a gap.

        They are the numbers, the categories one-hot coded, flags for tags, and the parts of dates.
        Text and very large categories are left out, since they are coded with the labels' help. For
        a table of labels alone, d is 0.
        """
        if not self.schema.columns:
            return np.empty((len(self.y), 0))
        return self.schema.code([own[self.complete] for own in self.values], for_model=False)

    @functools.cached_property
    def y(self) -> np.ndarray:
        """This (n, q) int32 array holds the classes, numbered from 0."""
        return self.labels[self.complete]

    @property
    def space(self) -> LabelSpace:
        """The label space has each target's number of classes, and any rules between them."""
        return self.schema.space

    @property
    def names(self) -> Names:
        """These are the names of the columns of `x`, of the targets and of their classes."""
        return self.schema.names

    def take(self, rows: Any) -> "Dataset":
        """Return some rows of `x` and `y` as a `Dataset`, which has no `folds`.

        Args:
            rows: An (n,) mask, an array of row numbers, or a slice.
        """
        return self.reordered(self.complete[rows])

    def reordered(self, rows: np.ndarray) -> "Dataset":
        """Return some rows of the whole table as a `Dataset`, which has no `folds`.

        Args:
            rows: The rows' numbers, among all m rows, in the order that they are to have.
        """
        weights = None if self.weights is None else self.weights[rows]
        values, labels = [own[rows] for own in self.values], self.labels[rows]
        return Dataset(self.name, values, labels, self.schema, None, self.scaled, weights)

    def with_rules(self, rules: Any, by_value: bool = False) -> "Dataset":
        """Return the same rows with more rules, which they must obey.

        Args:
            rules: One rule or a list of rules, from `never`, `implies` and `hierarchy`.
            by_value: Whether a whole number is a class's value even where its target is given by
                position. By default it is then the class's position.
        """
        schema = self.schema.with_rules(rules, by_value)
        check_rules(schema.space, self.labels, self.name)
        return dataclasses.replace(self, schema=schema)

    def to_frame(self) -> Any:
        """Return the features and the labels of the complete rows as a DataFrame."""
        import pandas as pd

        pairs = zip(self.schema.columns, self.values)
        features = {column.name: column.spell(own[self.complete]) for column, own in pairs}
        return pd.DataFrame(features | self.schema.name_labels(self.y))

    def unpack(self, weights: Any, observed: Any, groups: Any, partly: bool) -> tuple[Rows, Any]:
        """Return the rows that a fit trains on, unchecked, and their `Problem.partial_places`.

        Args:
            weights: (n,) or (m,), each row's weight; or None for the data set's own.
            observed: (n, q) or (m, q), False where a label is to be ignored; or None.
            groups: (n,) or (m,), each row's group; or None.
            partly: Whether the partly labelled rows are to follow the complete ones.
        """
        self.schema.require_features()
        counts, whole = (self.labels >= 0).sum(axis=1), self.complete
        partial = np.flatnonzero((counts > 0) & (counts < self.labels.shape[1]))
        if len(partial) and not partly:
            notify("this method learns only from the rows that have every label")
            partial = partial[:0]
        order = np.concatenate([whole, partial])
        weights = self._for_rows(order, "weights", self.weights if weights is None else weights)
        observed = self._for_rows(order, "observed", observed)
        groups = self._for_rows(order, "groups", groups)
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
        xp, extra = given.__array_namespace__(), np.arange(len(order) - count)
        if name == "weights":
            given = as_array(given, name)
            added = xp.full(len(extra), given.sum() / xp.maximum((given > 0).sum(), 1))
        elif name == "groups":
            import pandas as pd

            if not is_traced(given):  # a blank stays one, and is refused later
                given = np.where(pd.isna(given), np.nan, pd.factorize(given, sort=True)[0])
            added = given.max() + 1 + extra
        else:
            added = self.labels[order[count:]] >= 0
        return xp.concat([given, added])

    def __repr__(self) -> str:
        """Sum up the rows, the features and the targets in one line."""
        rows, features, classes = len(self.y), len(self.feature_names), self.space.classes
        labels = f"classes {classes}" if len(classes) <= _LISTED else f"{len(classes)} targets"
        if partial := (self.labels >= 0).any(axis=1).sum() - rows:
            labels += f"; {partial:,} more rows partly labelled"
        return f"Dataset({self.name!r}: {rows:,} rows, {features:,} features, {labels})"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TableBatches(Batches):
    """These batches come from a table, so their model standardises and predicts from tables."""

    schema: Schema
    coded: ClassVar[bool] = True

    @property
    def preparation(self) -> Preparation:
        """A fit flags the columns that have gaps, and then standardises."""
        return _preparation(self.schema, Standardise(), self.survey.columns.gaps > 0)


def _preparation(schema: Schema, default: Features, gaps: Any) -> Preparation:
    """Return what a fit does to a table's coded columns, given which of those have gaps."""
    starts = [span.start for span in schema.spans]
    items = tuple((start, c.items) for start, c in zip(starts, schema.columns) if c.items)
    # Features that came scaled are used as they are, so their gaps get no flags.
    gappy = tuple(start for start in starts if gaps[start] and not isinstance(default, Impute))
    return Preparation(Encoder(len(gaps), gappy, items) if items or gappy else None, default)


def as_problem(
    method: Method[M], x: Any, y: Any, space: Any, weights: Any, observed: Any, groups: Any
) -> tuple[Method[M], Problem]:
    """Check `fit`'s arguments, of which x may be a `Dataset`, or a `Problem` already."""
    if isinstance(x, Problem):
        return method, x
    if not isinstance(x, Dataset):
        if y is None:
            raise TypeError("y is required unless x is a Dataset or Batches")
        return check_problem(method, x, y, space, weights, observed, groups)
    if y is not None or space is not None:
        raise ValueError("a Dataset brings its own y and space; pass it alone, or pass data.x")
    rows, places = x.unpack(weights, observed, groups, method.supports.missing_labels)
    default = Impute() if x.scaled else Standardise()
    preparation = _preparation(x.schema, default, np.isnan(rows.x).any(axis=0))
    method, problem = check_problem(method, rows.x, rows.y, x.space, *rows[2:], coded=True)
    return method, Problem(problem.rows, problem.space, preparation, x.names, places)


def with_flat_columns(frame: Any) -> Any:
    """Name the columns of a `probability_table` as `slem predict --proba` does: "label=class"."""
    if getattr(frame.columns, "nlevels", 1) != 2:
        return frame
    return frame.set_axis([f"{label}={own}" for label, own in frame.columns], axis=1)


def named_probabilities(method: Method, x: Any, y: Any, space: Any) -> tuple[Any, Any, Any]:
    """Turn a `probability_table` and its labels into a `Dataset`. Any other x, y and space stay.

    That is done only for a method whose features are probabilities. The labels are class numbers,
    or a table that has the targets' columns.
    """
    two_levels = is_frame(x) and getattr(x.columns, "nlevels", 1) == 2
    if not (two_levels and method.supports.stacking) or y is None:
        return x, y, space
    targets = list(x.columns.unique(0))
    labels = tuple(Category(column_name(own), tuple(x[own].columns.tolist())) for own in targets)
    flat = with_flat_columns(x[targets])
    columns = tuple(Number(column_name(name)) for name in flat.columns)
    schema = Schema(columns, labels, rules=getattr(space, "rules", ()))
    if space is not None and tuple(getattr(space, "classes", space)) != schema.space.classes:
        raise ValueError(
            f"x has probabilities for {schema.space.classes} classes, but the space is {space}"
        )
    if is_frame(y):
        check_indexes(x, y, "x and y")
        table, names = Table.of(y), list(schema.label_columns)
        table.require(names, "a target of the probabilities")
        y = schema.read_known(Table(table.frame[names]), Reading(schema.spelling))
    y = as_known(y, schema.space, (len(x),), "y")
    data = Dataset("probabilities", list(flat.to_numpy(float).T), y, schema, scaled=True)
    return data, None, None
