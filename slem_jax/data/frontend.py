"""A table's columns, as they travel with a model."""

import dataclasses
import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.values import is_frame
from slem_jax.auto.model import PortfolioModel
from slem_jax.data.advice import Tally, without_options
from slem_jax.data.coding import code_new_rows, from_plain
from slem_jax.data.label_coding import code_known_labels, name_labels
from slem_jax.data.schema import Schema, spans, unnamed
from slem_jax.features.encoding import Encoder
from slem_jax.learning.protocol import Fitted, Frontend, Model, Names, Source


@dataclasses.dataclass(frozen=True)
class TableFrontend(Frontend):
    """What a model needs to read a table like the one it was fitted on."""

    schema: Schema

    def read(self, x: Any) -> Any:
        if isinstance(x, Source):
            raise TypeError("predict takes a DataFrame, or the array data.x, not a whole Dataset")
        if not is_frame(x):
            return from_plain(x, self.schema)
        return code_frame(code_new_rows, x, self.schema, {c.name for c in self.schema.inputs})

    def read_labels(self, labels: Any) -> Any:
        return code_frame(code_known_labels, labels, self.schema) if is_frame(labels) else labels

    @property
    def names(self) -> Names:
        return self.schema.names

    def present(self, labels: Array, x: Any) -> Any:
        if not is_frame(x):
            return labels
        import pandas as pd

        named = name_labels(np.asarray(labels), self.schema)
        frame = pd.DataFrame(named, x.index if isinstance(x, pd.DataFrame) else None)
        # The scores read this, so that the order of a cell's tags does not count.
        frame.attrs |= {"tags": {t.name: (t.separator, t.levels) for t in self.schema.tag_labels}}
        if self.schema.spelling.case == "fold":
            frame.attrs["case"] = "fold"
        if type(x).__module__.startswith("polars") and not self.schema.tag_labels:
            return sys.modules["polars"].DataFrame(
                {n: list(v) for n, v in named.items()}, strict=False
            )
        return frame

    def encoder(self, gaps: Any) -> Encoder | None:
        placed = list(zip(self.schema.inputs, spans(self.schema.inputs)))
        items = tuple((span.start, column.items) for column, span in placed if column.items)
        gappy = tuple(span.start for _, span in placed if gaps[span.start])
        return Encoder(len(gaps), gappy, items) if items or gappy else None

    def attach(self, model: Fitted) -> Fitted:
        """The model with these names, and with a relevance for each of `feature_names`."""
        schema = self.schema
        changes: dict[str, Any] = {}
        if isinstance(model, PortfolioModel) and (model.encoding or schema.rich):
            shares = model.relevances
            if model.encoding is not None:
                sources = model.encoding.encoder.sources(model.space)
                shares = jnp.zeros(model.n_features, shares.dtype).at[sources].add(shares)
            if schema.rich is not None:
                own = {c.name: shares[span] for c, span in zip(schema.rich, spans(schema.rich))}
                parts = [_spread(own[c.name], len(c.coded_names)) for c in schema.features]
                shares = jnp.concatenate([shares[:0], *parts])
            changes["relevances"] = shares / jnp.maximum(jnp.sum(shares), 1e-30)
        return dataclasses.replace(model, frontend=self, **changes)


def _spread(shares: Array, width: int) -> Array:
    return shares if len(shares) == width else jnp.full(width, jnp.sum(shares) / width)


def code_frame(code: Any, frame: Any, schema: Schema, only: set[str] | None = None) -> Any:
    """`code(table, schema, tally)` for a user's DataFrame, with its notices."""
    from slem_jax.data.readers.columnar import from_frame

    with without_options():
        coded = code(from_frame(frame, only), schema, tally := Tally())
    tally.report()
    return coded


def schema_of(model: Model) -> Schema:
    """The model's own columns. One fitted on bare arrays has x0, x1, ... and y0, y1, ..."""
    if isinstance(model.frontend, TableFrontend):
        return model.frontend.schema
    return unnamed(model.n_features, list(model.class_names))


def bare(model: Fitted) -> Fitted:
    """The model without its names, which takes what `code_new_rows` gives."""
    return dataclasses.replace(model, frontend=None)
