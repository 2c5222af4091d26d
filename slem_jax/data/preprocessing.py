"""A method with a table's preprocessing in front of it."""

import dataclasses
import sys
from typing import Any, Self

import jax
import numpy as np
from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax.data.schema import Schema
from slem_jax.labels.grouping import NeedsRowsError
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Frontend, Method, Model, Rows, Source, Support
from slem_jax.learning.scaling import Scaler, fit_scaler


@pytree
class TableFrontend(Frontend):
    """What a model needs to read a table like the one it was fitted on."""

    scaler: Scaler
    schema: Schema = static()

    def read(self, x: Any) -> Any:
        if isinstance(x, Source):
            raise TypeError("predict takes a DataFrame, or the array data.x, not a whole Dataset")
        if not is_frame(x):
            return x
        from slem_jax.data.coding import code_new_rows, with_text_names

        return code_new_rows(with_text_names(x), self.schema)

    def transform(self, x: Array) -> Array:
        return self.scaler(x)

    def present(self, labels: Array, x: Any) -> Any:
        if not is_frame(x):
            return labels
        from slem_jax.data.coding import name_labels

        return name_labels(np.asarray(labels), self.schema, x.index)


def is_frame(x: Any) -> bool:
    """Whether x is a DataFrame, without importing pandas to find out."""
    return "pandas" in sys.modules and isinstance(x, sys.modules["pandas"].DataFrame)


@pytree
class Preprocessed(Method):
    """`method`, on features that are imputed and scaled by the training rows."""

    method: Method
    schema: Schema = static()
    standardise: bool = static()

    takes_missing = True

    @property
    def runs_on_host(self) -> bool:
        return self.method.runs_on_host

    @property
    def shows_progress(self) -> bool:
        return self.method.shows_progress

    @property
    def supports(self) -> Support:
        return self.method.supports

    @property
    def light_settings(self) -> tuple[str, ...]:
        return self.method.light_settings

    def check(self) -> Array | bool:
        return self.method.check()

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        try:
            planned = self.method.plan(key, space, shape, None)
        except NeedsRowsError:
            if rows is None:
                raise
            planned = self.method.plan(key, space, shape, _scale(rows, self.standardise)[1])
        return dataclasses.replace(self, method=planned)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        return self.method.workspace(space, shape) + shape[0] * shape[1]

    def light_workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        return self.method.light_workspace(space, shape)

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        scaler, rows = _scale(rows, self.standardise)
        model = self.method.train(key, jax.device_get(rows) if self.runs_on_host else rows, space)
        return dataclasses.replace(model, frontend=TableFrontend(scaler, self.schema))


@jax.jit(static_argnames="standardise")
def _scale(rows: Rows, standardise: bool) -> tuple[Scaler, Rows]:
    scaler = fit_scaler(rows.x, rows.weights, standardise)
    return scaler, rows._replace(x=scaler(rows.x))
