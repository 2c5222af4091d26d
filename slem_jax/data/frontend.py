"""A table's columns, as they travel with a model."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.values import Caseless, TagSet, is_frame
from slem_jax.auto.model import PortfolioModel
from slem_jax.data.advice import Tally, without_options
from slem_jax.data.coding import code_array, code_new_rows, needed_columns
from slem_jax.data.columns.tokens import Tags
from slem_jax.data.columns.vector import Vector
from slem_jax.data.label_coding import code_known_labels, name_labels
from slem_jax.data.records import as_records, from_records, is_records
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
        if is_records(x):
            single = [c.name for c in self.schema.columns if not isinstance(c, Tags | Vector)]
            x = from_records(x, needed_columns(self.schema), single)
        if not is_frame(x):
            return code_array(x, self.schema)
        return code_frame(code_new_rows, x, self.schema, {c.name for c in self.schema.columns})

    def read_labels(self, labels: Any) -> Any:
        labels = from_records(labels, []) if is_records(labels) else labels
        return code_frame(code_known_labels, labels, self.schema) if is_frame(labels) else labels

    @property
    def names(self) -> Names:
        return self.schema.names

    def present(self, labels: Array, x: Any) -> Any:
        if not (is_frame(x) or is_records(x)):
            return labels
        import pandas as pd

        named = name_labels(np.asarray(labels), self.schema)
        if is_records(x):
            return as_records(pd.DataFrame(named), x)
        if type(x).__module__.startswith("polars") and not self.schema.tag_labels:
            columns = {name: list(cells) for name, cells in named.items()}
            return sys.modules["polars"].DataFrame(columns, strict=False)
        tagged = {tags.name: tags for tags in self.schema.tag_labels}
        for name, cells in named.items():
            if name in tagged:
                named[name] = _retyped(cells, functools.partial(_tag_set, tagged[name]))
            elif self.schema.spelling.case == "fold" and set(map(type, cells)) == {str}:
                named[name] = _retyped(cells, Caseless)
        return pd.DataFrame(named, x.index if isinstance(x, pd.DataFrame) else None)

    def encoder(self, gaps: Any) -> Encoder | None:
        columns = self.schema.columns
        starts = [span.start for span in spans(columns).values()]
        items = tuple((start, c.items) for start, c in zip(starts, columns) if c.items)
        gappy = tuple(start for start in starts if gaps[start])
        return Encoder(len(gaps), gappy, items) if items or gappy else None

    def attach(self, model: Fitted) -> Fitted:
        """The model with these names, and with a relevance for each of `feature_names`."""
        changes: dict[str, Any] = {"frontend": self}
        if isinstance(model, PortfolioModel):
            changes["relevances"] = _relevances(model, self.schema)
        return dataclasses.replace(model, **changes)


def _relevances(model: PortfolioModel, schema: Schema) -> Array:
    """The shares of the columns of `data.x`. What they leave of 1 is that of the other columns."""
    shares = model.relevances
    if model.encoding is not None:
        sources = model.encoding.encoder.sources(model.space)
        shares = jnp.zeros(model.n_features, shares.dtype).at[sources].add(shares)
    if schema.features == schema.columns:
        return shares
    where, parts = spans(schema.columns), [shares[:0]]
    for view in schema.features:
        own, width = shares[where[view.name]], len(view.coded_names)
        parts.append(own if len(own) == width else jnp.full(width, jnp.sum(own) / width))
    return jnp.concatenate(parts)


def _tag_set(tags: Tags, text: str) -> TagSet:
    cell = TagSet(text)
    cell.separator, cell.known = tags.separator, tags.levels
    return cell


def _retyped(cells: Any, kind: Callable[[str], str]) -> Any:
    """A column of the same texts, each of a type that tells the scores how to compare it."""
    import pandas as pd

    each = {text: kind(text) for text in set(cells)}
    with pd.option_context("mode.string_storage", "python"):  # Arrow's would keep only the letters
        return pd.Series([each[text] for text in cells], dtype=str).array


def code_frame(code: Any, frame: Any, schema: Schema, only: set[str] | None = None) -> Any:
    """`code(table, schema, tally)` for a user's DataFrame, with its notices."""
    from slem_jax.data.readers.columnar import from_frame

    tally = Tally()
    with without_options():
        coded = code(from_frame(frame, only, schema.spelling.verbatim), schema, tally)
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
