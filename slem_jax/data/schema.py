"""The names and types of a table's columns."""

import dataclasses
import functools

from slem_jax.data.columns.base import Column
from slem_jax.data.columns.category import Category
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.number import Number
from slem_jax.data.columns.tokens import Tags
from slem_jax.labels.rules import Rule
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Names


@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's feature and label columns.

    Attributes:
        columns: The feature columns, as a model takes them.
        tag_labels: Columns of tags, each of which stands for one binary label a tag.
        rules: Those between the labels, by position.
    """

    columns: tuple[Column, ...]
    labels: tuple[Category, ...]
    spelling: Spelling = dataclasses.field(default_factory=Spelling)
    tag_labels: tuple[Tags, ...] = ()
    rules: tuple[Rule, ...] = dataclasses.field(default=(), compare=False)

    @functools.cached_property
    def features(self) -> tuple[Column, ...]:
        """The view of `columns` that the array `data.x` holds."""
        return tuple(column.in_x for column in self.columns if column.in_x)

    @functools.cached_property
    def space(self) -> LabelSpace:
        """Each label's number of classes, and the rules."""
        return LabelSpace([len(label.levels) for label in self.labels], self.rules)

    @functools.cached_property
    def names(self) -> Names:
        """The names of the columns of `x`, the labels and the classes."""
        features = tuple(name for column in self.features for name in column.coded_names)
        labels = tuple(label.name for label in self.labels)
        return Names(features, labels, tuple(label.levels for label in self.labels))

    @functools.cached_property
    def label_columns(self) -> dict[str, list[int]]:
        """The user's own label columns, and the dimensions that each stands for."""
        owners = {name: tags.name for tags in self.tag_labels for name in tags.coded_names}
        columns: dict[str, list[int]] = {}
        for dim, label in enumerate(self.labels):
            columns.setdefault(owners.get(label.name, label.name), []).append(dim)
        return columns


def spans(columns: tuple[Column, ...]) -> dict[str, slice]:
    """Where each column's numbers lie, when they are set side by side."""
    found, start = {}, 0
    for column in columns:
        found[column.name] = slice(start, start + len(column.coded_names))
        start = found[column.name].stop
    return found


def unnamed(n_features: int, classes: list[tuple]) -> Schema:
    """The columns of bare arrays: x0, x1, ... and y0, y1, ..."""
    labels = tuple(Category(f"y{j}", levels) for j, levels in enumerate(classes))
    return Schema(tuple(Number(f"x{j}") for j in range(n_features)), labels)
