"""What is done to x before a method sees it. A fit, a fold and a stream all do it here."""

from typing import Any, Protocol

import jax
from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows
from slem_jax.features.base import Features, Transform
from slem_jax.features.scaling import Impute, Moments
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Method


class Expander(Protocol):
    """A first step that adds columns, and codes the training rows otherwise than it does new ones.

    A table's `Encoder` is one: it codes a word by its effect on the labels of the *other* rows.
    """

    def sources(self, space: LabelSpace) -> Any:
        """Return, for each column of the result, the column of x that it comes from."""

    def fit(self, rows: Rows, space: LabelSpace) -> tuple[Transform, Rows]:
        """Return the step for new rows, and these rows with their own coding."""

    def fit_stream(self, columns: Moments) -> tuple[Transform, Moments]:
        """Return the step, and the moments of its result, from the moments of x alone."""


@pytree
class Preparation:
    """Two steps, of which bare arrays have neither.

    Attributes:
        encoder: The first, which every method gets.
        default: The second, unless the method picks its own `features`. It fills gaps, and mostly
            standardises too.
    """

    encoder: Expander | None = static(default=None)
    default: Features | None = None

    def width(self, n_features: int, space: LabelSpace) -> int:
        """Return the number of columns that a method sees."""
        return n_features if self.encoder is None else len(self.encoder.sources(space))

    def encode(self, rows: Rows, space: LabelSpace) -> tuple[Transform | None, Rows]:
        """Fit the first step, and apply it to these rows."""
        return (None, rows) if self.encoder is None else self.encoder.fit(rows, space)


def features_of(method: Method, default: Features | None) -> Features | None:
    """Return the second step for a method. An array that it takes as it is has its gaps filled."""
    features = method.features(default)
    return (
        Impute() if features is None and default is None and not method.supports.gaps else features
    )


@jax.jit(static_argnames="space")
def fit_features(features: Features, rows: Rows, space: LabelSpace) -> tuple[Transform, Rows]:
    """Fit the second step, and apply it to these rows."""
    transform = features.fit(rows, space)
    return transform, rows._replace(x=transform(rows.x))


@pytree
class InTurn:
    """Two transforms, of which the `first` runs first."""

    first: Transform
    second: Transform

    def __call__(self, x: Array) -> Array:
        return self.second(self.first(x))


def in_turn(first: Transform | None, second: Transform | None) -> Transform | None:
    """Join two transforms, of which either may be absent."""
    return InTurn(first, second) if first is not None and second is not None else first or second
