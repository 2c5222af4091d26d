"""What is done to x before a method sees it. A fit, a fold and a stream all do it here."""

import dataclasses

import jax
import numpy as np
from jax import Array

from slem_jax._core.padding import training_size
from slem_jax._core.programs import is_eager
from slem_jax._core.pytree import is_traced, pytree, static
from slem_jax._core.rows import Rows
from slem_jax.features.base import Features, Transform
from slem_jax.features.encoding import Encoder, Encoding, encode_rows
from slem_jax.features.scaling import Impute
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Fitted, Frontend, Method


@pytree
class Preparation:
    """Two steps, of which bare arrays have neither.

    Attributes:
        encoder: The first, which turns a table's words, large categories and gaps into columns.
        default: The second, unless the method picks its own `features`: imputing, and mostly
            standardising too.
    """

    encoder: Encoder | None = static(default=None)
    default: Features | None = None

    @classmethod
    def of_table(cls, frontend: Frontend, default: Features, gaps: np.ndarray) -> "Preparation":
        """For a table, given which columns of x have gaps."""
        # Features that came scaled are used as they are, so their gaps get no flags.
        return cls(frontend.encoder(gaps & (not isinstance(default, Impute))), default)

    def width(self, n_features: int, space: LabelSpace) -> int:
        """The number of columns that a method sees."""
        return n_features if self.encoder is None else len(self.encoder.sources(space))

    def encode(self, rows: Rows, space: LabelSpace) -> tuple[Encoding | None, Rows]:
        """Fit the first step, and apply it to these rows."""
        if self.encoder is None or not is_eager() or is_traced(rows):
            return encode_rows(self.encoder, rows, space)
        count = len(rows.x)
        encoding, encoded = encode_rows(self.encoder, rows.padded(training_size(count)), space)
        return encoding, rows._replace(x=np.asarray(encoded.x)[:count])  # type: ignore[arg-type]


def features_of(method: Method, default: Features | None) -> Features | None:
    """Return the second step for a method. An array that it takes as it is has its gaps filled."""
    features = method.features(default)
    return Impute() if features is None and default is None and not method.keeps_gaps else features


@jax.jit(static_argnames="space")
def fit_features(features: Features, rows: Rows, space: LabelSpace) -> tuple[Transform, Rows]:
    """Fit the second step, and apply it to these rows."""
    transform = features.fit(rows, space)
    return transform, rows._replace(x=transform(rows.x))


@pytree
class Prepared:
    """Both steps, fitted to rows of `n_features` columns."""

    encoding: Encoding | None
    transform: Transform | None
    n_features: int = static()

    def __call__(self, x: Array) -> Array:
        x = x if self.encoding is None else self.encoding(x)
        return x if self.transform is None else self.transform(x)

    def attach(self, model: Fitted, space: LabelSpace, dtype: np.dtype) -> Fitted:
        """A model that was trained on prepared rows, as one that takes the rows themselves."""
        return dataclasses.replace(
            model,
            space=space,
            dtype=dtype.name,
            n_features=self.n_features,
            takes_missing=True,
            encoding=model.encoding if self.encoding is None else self.encoding,
            transform=model.transform if self.transform is None else self.transform,
        )
