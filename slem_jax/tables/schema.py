"""This module holds the types of a table's columns, and codes any table by them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from slem_jax.core.checks import suggest
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.rules import Rule, number_rules
from slem_jax.core.labels.space import LabelSpace
from slem_jax.tables.cells import (
    Reading,
    Spelling,
    answer,
    distinct,
    identity,
    missing_test,
    proved_mark,
    spread,
)
from slem_jax.tables.columns import Column
from slem_jax.tables.columns.category import Category
from slem_jax.tables.columns.number import Number, Vector
from slem_jax.tables.columns.tokens import Tags
from slem_jax.tables.limits import check_size
from slem_jax.tables.table import Table, place, reachable

_PROOF_ROWS = 256  # the rows of a new table in which its decimal mark is looked for
_IMPUTING = "imputing missing values, unless the method can use the gaps, in"


class TableNames(Names):
    """Among these names, 1, 1.0 and "true" are one class, and "yes" is a positive one."""

    def meaning(self, value: Any) -> Any:
        """Return a key that is equal for all the spellings of one class."""
        return identity(value)

    def says_yes(self, value: Any) -> bool | None:
        """Tell whether a class says yes or no. Return None if it says neither."""
        return answer(value)


@dataclasses.dataclass(frozen=True)
class Schema:
    """A schema holds the types of a table's feature columns and targets.

    Attributes:
        columns: The feature columns, in the order in which a model takes their numbers.
        labels: The targets. Their levels are the classes.
        spelling: How the training table's cells were written.
        tag_labels: The columns of tags or of 0/1 lists, each of which stands for several binary
            targets among `labels`.
        rules: The rules between the targets, by position.
    """

    columns: tuple[Column, ...]
    labels: tuple[Category, ...]
    spelling: Spelling = dataclasses.field(default_factory=Spelling)
    tag_labels: tuple[Tags | Vector, ...] = ()
    rules: tuple[Rule, ...] = dataclasses.field(default=(), compare=False)

    @classmethod
    def of(cls, columns: tuple[Column, ...], targets: Sequence[Any], spelling: Spelling) -> Schema:
        """Build a schema from the columns to predict, of which some may be several targets."""
        several = tuple(column for column in targets if not isinstance(column, Category))
        labels: list[Category] = []
        for own in targets:
            is_one = isinstance(own, Category)
            labels += [own] if is_one else [Category(name, (0, 1)) for name in own.coded_names]
        return cls(columns, tuple(labels), spelling, several)

    @classmethod
    def unnamed(cls, n_features: int, classes: Sequence[tuple]) -> Schema:
        """Build the schema of bare arrays, whose columns are x0, x1, ... and y0, y1, ..."""
        labels = tuple(Category(f"y{j}", levels) for j, levels in enumerate(classes))
        return cls(tuple(Number(f"x{j}") for j in range(n_features)), labels)

    def with_rules(self, rules: Any, by_value: bool = False) -> Schema:
        """Return a copy with more rules, whose targets and classes `number_rules` looks up."""
        numbered = number_rules(rules, self.names, by_value)
        return dataclasses.replace(self, rules=self.rules + numbered)

    @functools.cached_property
    def space(self) -> LabelSpace:
        """The label space has each target's number of classes, and the rules."""
        names = dataclasses.replace(self.names, features=())
        return LabelSpace([len(classes) for classes in names.classes], self.rules, names)

    @functools.cached_property
    def names(self) -> Names:
        """These are the names of the columns of `data.x`, of the targets and of their classes."""
        in_x = [column for column in self.columns if not column.items]
        features = tuple(name for column in in_x for name in column.coded_names)
        labels = tuple(label.name for label in self.labels)
        return TableNames(features, labels, tuple(label.levels for label in self.labels))

    @functools.cached_property
    def spans(self) -> list[slice]:
        """These slices say where each column's numbers lie in a model's input."""
        ends = itertools.accumulate((len(c.coded_names) for c in self.columns), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @functools.cached_property
    def label_columns(self) -> dict[str, list[int]]:
        """This maps each of the user's columns of labels to the targets that it stands for."""
        owners = {name: own.name for own in self.tag_labels for name in own.coded_names}
        columns: dict[str, list[int]] = {}
        for target, label in enumerate(self.labels):
            columns.setdefault(owners.get(label.name, label.name), []).append(target)
        return columns

    @functools.cached_property
    def _ancestors(self) -> dict[int, list[int]]:
        """This maps the target of a tag to those of the tags above it in the same column."""
        columns = (column.name for column in self.tag_labels if isinstance(column, Tags))
        owners = {target: name for name in columns for target in self.label_columns[name]}
        parents: dict[int, list[int]] = {}
        for rule in self.rules:
            match rule:
                case Rule(((child, (1,)),), ((parent, (1,)),)) if child in owners:
                    if owners[child] == owners.get(parent):
                        parents.setdefault(child, []).append(parent)
        return {child: list(reachable(above, parents)) for child, above in parents.items()}

    def require_features(self) -> None:
        """Refuse to train on a table that holds labels alone."""
        if not self.columns:
            raise ValueError("the table has targets, but no feature column to predict them from")

    def read_features(self, table: Table, reading: Reading) -> list[np.ndarray]:
        """Return the values of each feature column of a table, which are matched by name."""
        table.require([column.name for column in self.columns], "a feature of the model")
        reading.separator = table.separator
        if reading.decimal is None and not reading.shown:
            numbers = (table[column.name] for column in self.columns if isinstance(column, Number))
            cells = (cell for own in numbers for cell in own.array[:_PROOF_ROWS].tolist())
            reading.decimal = proved_mark(cells)
        values = [column.read(table[column.name], reading) for column in self.columns]
        for column, own in zip(self.columns, values):
            first = own if own.ndim == 1 else own[:, 0]
            reading.tally(_IMPUTING, {repr(column.name): int(np.isnan(first).sum())})
        return values

    def code(self, values: Sequence[np.ndarray], for_model: bool = True) -> np.ndarray:
        """Set the columns' numbers side by side, as a model takes them or as `data.x` has them.

        The two differ only in that a model also takes the numbers of items, and has the origins
        taken off.
        """
        kept = [(c, own) for c, own in zip(self.columns, values) if for_model or not c.items]
        rows, width, start = len(values[0]), sum(len(c.coded_names) for c, _ in kept), 0
        check_size(rows, width, "the table, once its categories are one-hot coded,")
        coded = np.empty((rows, width), order="F")
        for column, own in kept:
            block = column.code(own)
            coded[:, start : start + block.shape[1]] = block
            if for_model and column.origin:  # taken off before a long integer is rounded
                coded[:, start] = block[:, 0] - column.origin
            start += block.shape[1]
        return coded

    def read_labels(self, table: Table, reading: Reading) -> np.ndarray:
        """Return a table's classes: -1 for a blank or an absent column, and K_j for a new class.

        A row gets the ancestors of each of its tags too.
        """
        y = np.full((len(table), len(self.labels)), -1, np.int32)
        for column in (own for own in self.tag_labels if own.name in table):
            flags = column.read(table[column.name], reading)
            y[:, self.label_columns[column.name]] = np.nan_to_num(flags, nan=-1)
        for child, ancestors in self._ancestors.items():
            y[np.ix_(np.flatnonzero(y[:, child] == 1), np.array(ancestors))] = 1
        for classes, label in zip(y.T, self.labels):
            if label.name in table:
                notice = f"target {label.name!r}: not a class of the model:"
                classes[:] = label.match(table[label.name], reading, notice)
        return y

    def read_known(self, table: Table, reading: Reading) -> np.ndarray:
        """Read a table that holds nothing but known labels. A blank label is not known."""
        labels = {*self.label_columns, *self.names.labels}
        if others := [name for name in table.names if name not in labels]:
            hint = suggest(others[0], labels)
            raise ValueError(f"{others[0]!r} is known, but is no target; {hint}")
        y = self.read_labels(table, reading)
        for name in (column.name for column in self.tag_labels if column.name in table):
            codes, values = distinct(table[name])
            blank = spread(map(missing_test(self.spelling), values), codes, True)
            y[np.ix_(blank, np.array(self.label_columns[name]))] = -1
        for row, target in np.argwhere(y >= np.array(self.space.classes))[:1]:
            cells = table[self.labels[target].name]
            raise ValueError(
                f"{place(cells, row)}: {str(cells.iloc[row])!r} is not a class of the model; "
                "correct it, or leave the cell blank"
            )
        return y

    def name_labels(self, labels: np.ndarray) -> dict[str, Any]:
        """Turn class numbers, (n, q), into the user's own columns and values. -1 is a blank."""
        import pandas as pd

        several, named = {column.name: column for column in self.tag_labels}, {}
        for name, targets in self.label_columns.items():
            if name in several:
                named[name] = pd.Series(several[name].spell(labels[:, targets])).array
            else:
                classes = pd.Series(self.labels[targets[0]].levels).array
                named[name] = classes.take(labels[:, targets[0]])
            if (blank := (labels[:, targets] < 0).any(axis=1)).any():
                named[name] = pd.array(np.where(blank, None, named[name].astype(object)), object)
        return named
