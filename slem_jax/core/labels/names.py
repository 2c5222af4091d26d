"""This module holds the names of targets and classes, and finds the position that a name means."""

import abc
import dataclasses
import functools
import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from slem_jax.core.checks import is_blank, suggest
from slem_jax.core.notices import listing


@dataclasses.dataclass(frozen=True)
class Names:
    """This record names each column of x, each target (in `labels`) and each target's classes.

    Values are compared as they are and as text. A table's names also know that a value can be
    spelled in several ways: see `meaning` and `says_yes`.
    """

    features: tuple[str, ...]
    labels: tuple[str, ...]
    classes: tuple[tuple[Any, ...], ...]

    @classmethod
    def numbered(cls, classes: Sequence[int], n_features: int = 0) -> "Names":
        """Build the names of bare arrays: x0, x1, ...; y0, y1, ...; and 0, 1, ..."""
        features = tuple(f"x{j}" for j in range(n_features))
        labels = tuple(f"y{j}" for j in range(len(classes)))
        return cls(features, labels, tuple(tuple(range(count)) for count in classes))

    def meaning(self, value: Any) -> Hashable:
        """Return something that is equal for two spellings of one class."""
        return value

    def says_yes(self, value: Any) -> bool | None:
        """Tell whether a class means that its target is on or off, or return None if neither."""
        return {0: False, 1: True}.get(value)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        """Return each target's position, by its name."""
        return {name: target for target, name in enumerate(self.labels)}

    def target(self, label: Any) -> int:
        """Return the position of a target that is given by its name or by its position."""
        count = len(self.labels)
        is_position = isinstance(label, int | np.integer) and not isinstance(label, bool)
        if is_position and 0 <= label < count:
            return int(label)
        if not isinstance(label, str):
            raise ValueError(f"there is no target {label!r}; give a name, or 0 to {count - 1}")
        if label not in self._places:
            raise ValueError(f"there is no target {label!r}; {suggest(label, self.labels)}")
        return self._places[label]

    def targets(self, given: Any) -> tuple[int, ...]:
        """Return the positions of one target or of several."""
        one = isinstance(given, str) or not isinstance(given, Iterable)
        return tuple(map(self.target, [given] if one else given))

    def find_class(self, label: Any, value: Any, by_value: bool = False) -> int:
        """Return the position of one of a target's classes.

        A whole number is a position if the target is given by position too, unless `by_value`.
        """
        classes = self.classes[self.target(label)]
        if isinstance(value, numbers.Integral) and not (by_value or isinstance(label, str)):
            if value in range(len(classes)):
                return int(value)
            raise ValueError(f"target {label!r} has no class {value}, but 0 to {len(classes) - 1}")
        for meaning in (str, self.meaning):
            if (wanted := meaning(value)) in (known := list(map(meaning, classes))):
                return known.index(wanted)
        near = suggest(str(value), list(map(str, classes)))
        raise ValueError(f"target {label!r} has no class {value!r}; {near}")

    def number(self, labels: Any, rows: tuple[int, ...]) -> np.ndarray:
        """Turn a mapping from some targets to their classes into (*rows, q) numbers, -1 if blank.

        A target may have one class for all the rows, or one for each.
        """
        numbered = np.full((*rows, len(self.labels)), -1, np.int32)
        for label, values in labels.items():
            values = np.asarray(values, object)
            places = {
                value: -1 if is_blank(value) else self.find_class(label, value)
                for value in set(values.flat)
            }
            found = [places[value] for value in values.flat]
            numbered[..., self.target(label)] = np.reshape(found, values.shape)
        return numbered

    def positive(self, label: Any) -> tuple[int, ...]:
        """Return the position of a binary target's class that says yes, as a tuple.

        The tuple is empty if no class says yes. Of two classes that are not both a yes or a no, the
        second is taken.
        """
        classes = self.classes[self.target(label)]
        if len(classes) > 2:
            raise ValueError(f"target {label!r} must be binary, and it has {len(classes)} classes")
        answers = list(map(self.says_yes, classes))
        if None in answers and len(classes) == 2:
            return (1,)
        return tuple(place for place, says_yes in enumerate(answers) if says_yes)


class Named(abc.ABC):
    """This base class gives a model, a data set or a joint its feature, target and class names."""

    _summarised: ClassVar[bool] = True

    @property
    @abc.abstractmethod
    def names(self) -> Names:
        """Return the names of the features, the targets and their classes."""

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Return the name of each column of x."""
        return self.names.features

    @property
    def label_names(self) -> tuple[str, ...]:
        """Return the name of each target."""
        return self.names.labels

    @property
    def class_names(self) -> tuple[tuple[Any, ...], ...]:
        """Return, for each target, the value behind each class number."""
        return self.names.classes

    def describe(self, kind: str) -> str:
        """Sum up a model's features and targets in one line.

        Args:
            kind: The name that opens the line, such as that of the model's class.
        """
        labels = [f"{n!r} ({len(own)})" for n, own in zip(self.label_names, self.class_names)]
        return f"{kind}({len(self.feature_names):,} features; targets {listing(labels)})"
