"""A model as JSON and a list of arrays."""

import datetime
import decimal
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.checks import is_key
from slem_jax.neural import mlp
from slem_jax.persist.records import BY_CLASS, NeedsCodeError, read_record

_AS_TEXT = (str, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)


def flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """The JSON for `value`. Its arrays are appended to `arrays`, and named by their place."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if isinstance(value, _AS_TEXT) or (
        kind.__module__.startswith("pandas") and np.ndim(value) == 0
    ):
        return str(value)  # a class such as a date or an interval; its text matches it
    if kind is bytes:
        return {"bytes": flatten(np.frombuffer(value, np.uint8), arrays)}
    if isinstance(value, jax.Array | np.ndarray) and not is_key(value):
        array = np.asarray(value)
        if array.dtype == jnp.bfloat16:  # which NumPy's format lacks
            return {"bfloat16": flatten(array.view(np.uint16), arrays)}
        if array.dtype.kind in "biuf":
            # Stored by column, a table of flags compresses several times better.
            arrays.append(np.asfortranarray(array) if array.ndim == 2 else array)
            return {"array": len(arrays) - 1}
    if kind in (tuple, list):
        return {kind.__name__: [flatten(item, arrays) for item in value]}
    if kind is dict:
        return {"dict": [flatten(item, arrays) for item in value.items()]}
    if kind in BY_CLASS:
        record, fields = BY_CLASS[kind], {}
        for name in record.fields:
            item = getattr(value, name)
            if name == "apply" and callable(item):
                fields[name] = {"network": "mlp" if item is mlp.apply else "own"}
            else:
                fields[name] = flatten(item, arrays)
        return {"record": record.name, "version": record.version, "fields": fields}
    raise ValueError(
        f"cannot save a {kind.__name__}: a file holds arrays, text, numbers, booleans, dicts, "
        "lists, tuples and dataclasses marked with extend.register, and no scikit-learn learner"
    )


def rebuild(node: Any, arrays: Sequence[np.ndarray], apply: Callable[..., Any] | None) -> Any:
    """Build the value that `flatten` wrote. `apply` stands in for a network of the user's own."""

    def each(items: list[Any]) -> list[Any]:
        return [rebuild(item, arrays, apply) for item in items]

    match node:
        case None | bool() | int() | float() | str():
            return node
        case {"array": int(index)}:
            return arrays[index]
        case {"bytes": inner}:
            return each([inner])[0].tobytes()
        case {"bfloat16": inner}:
            return each([inner])[0].view(jnp.bfloat16)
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
                raise NeedsCodeError("it holds your own network: use load(path, apply=apply)")
            return apply
        case {"record": name, "fields": fields}:
            read = dict(zip(fields, each(list(fields.values()))))
            return read_record(name, read, node["version"] if "." in name else 1)
    raise ValueError("unknown entry")
