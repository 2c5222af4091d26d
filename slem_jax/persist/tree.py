"""A model as JSON and a list of arrays.

The names in `RECORDS` and those classes' fields are the file format. Changing one needs a new
version, and a migration in `archive.py` that rewrites older headers.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import is_key
from slem_jax.data.preprocessing import TableFrontend
from slem_jax.data.schema import Column, Schema, Spelling
from slem_jax.ilf.classifier import ILFModel
from slem_jax.labels.codebook import Codebook
from slem_jax.labels.dependence import LearnedGrouping
from slem_jax.labels.grouping import Grouping
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.calibration import Calibrator
from slem_jax.learning.scaling import Scaler
from slem_jax.regression.base import Basis, Predictor
from slem_jax.regression.kernels import RBF, Laplace, Linear, Mixture
from slem_jax.slem import mlp
from slem_jax.slem.auto import AutoSLEMModel
from slem_jax.slem.method import SLEMModel
from slem_jax.slem.neural import NeuralModel
from slem_jax.slem.ranks import Ranks
from slem_jax.slem.relevance import Relevance

RECORDS: dict[str, type] = {
    "slem": SLEMModel,
    "auto_slem": AutoSLEMModel,
    "ilf": ILFModel,
    "neural": NeuralModel,
    "space": LabelSpace,
    "grouping": Grouping,
    "learned_grouping": LearnedGrouping,
    "codebook": Codebook,
    "calibrator": Calibrator,
    "predictor": Predictor,
    "basis": Basis,
    "linear": Linear,
    "rbf": RBF,
    "laplace": Laplace,
    "mixture": Mixture,
    "relevance": Relevance,
    "ranks": Ranks,
    "scaler": Scaler,
    "table": TableFrontend,
    "schema": Schema,
    "column": Column,
    "spelling": Spelling,
}
_NAMES = {cls: name for name, cls in RECORDS.items()}


class NeedsApplyError(ValueError):
    """The file holds a user's network, whose code it cannot hold."""


def flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """The JSON for `value`. Its arrays are appended to `arrays`, and named by their place."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if kind is bytes:
        return {"bytes": flatten(np.frombuffer(value, np.uint8), arrays)}
    if isinstance(value, jax.Array | np.ndarray) and not is_key(value):
        array = np.asarray(value)
        if array.dtype == jnp.bfloat16:  # which NumPy's format lacks
            return {"bfloat16": flatten(array.view(np.uint16), arrays)}
        if array.dtype.kind in "biuf":
            arrays.append(array)
            return {"array": len(arrays) - 1}
    if kind in (tuple, list):
        return {kind.__name__: [flatten(item, arrays) for item in value]}
    if kind is dict:
        return {"dict": [flatten(item, arrays) for item in value.items()]}
    if kind in _NAMES:
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        flat = {name: flatten(item, arrays) for name, item in fields.items() if name != "apply"}
        if "apply" in fields:
            flat["apply"] = {"network": "mlp" if value.apply is mlp.apply else "own"}
        return {"record": _NAMES[kind], "fields": flat}
    raise ValueError(
        f"cannot save a {kind.__name__}: a file holds SLEM, AutoSLEM, ILFCompo with its default "
        "learner, or NeuralSLEM with parameters in dicts, lists and tuples; class names must be "
        "text, numbers or booleans"
    )


def rebuild(node: Any, arrays: Sequence[np.ndarray], apply: Callable[..., Any] | None) -> Any:
    """The inverse of `flatten`."""

    def each(items: list[Any]) -> list[Any]:
        return [rebuild(item, arrays, apply) for item in items]

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"array": int(index)}:
            return arrays[index]
        case {"bytes": inner}:
            return rebuild(inner, arrays, apply).tobytes()
        case {"bfloat16": inner}:
            return rebuild(inner, arrays, apply).view(jnp.bfloat16)
        case {"tuple": items}:
            return tuple(each(items))
        case {"list": items}:
            return each(items)
        case {"dict": items}:
            return dict(each(items))
        case {"network": "mlp"}:
            return mlp.apply
        case {"network": "own"}:
            if apply is None:
                raise NeedsApplyError("it holds your own network: use load(path, apply=apply)")
            return apply
        case {"record": name, "fields": fields}:
            return RECORDS[name](**dict(zip(fields, each(list(fields.values())))))
    raise ValueError("unknown entry")
