"""This module turns a model into JSON and a list of arrays, and back.

A file may hold only the classes that have a *record*, which gives a class its name in the file and
lists the fields that are written. `catalogue.py` adds ours, and `register` adds a user's.
"""

import dataclasses
import datetime
import decimal
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core.checks import is_key
from slem_jax.neural.head import Head, restore_head
from slem_jax.neural.model import from_module, mlp_apply

T = TypeVar("T", bound=type)
_AS_TEXT = (str, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)


class Record(NamedTuple):
    """A record says how one class is saved. Calling `cls` with the `fields` by name rebuilds it."""

    name: str
    cls: Any
    fields: tuple[str, ...]
    version: int = 1
    upgrade: Callable[[dict[str, Any], int], dict[str, Any]] | None = None


class NeedsCodeError(ValueError):
    """The file is sound, but it cannot be opened without the user's code or a later release."""


RECORDS: dict[str, Record] = {}
BY_CLASS: dict[type, Record] = {}


def add_record(record: Record) -> None:
    """Make a record known. A class that a notebook defines again takes the name over."""
    RECORDS[record.name] = BY_CLASS[record.cls] = record


def register(
    name: str,
    *,
    fields: Iterable[str] | None = None,
    version: int = 1,
    upgrade: Callable[[dict[str, Any], int], dict[str, Any]] | None = None,
) -> Callable[[T], T]:
    """Return a decorator that lets `save` write a dataclass: a model, a kernel or a part of one.

    The file holds the name and the fields, never the code. So the class must be registered again,
    by importing or running its definition, before `load`.

    Args:
        name: The record's name, such as "mylab.cauchy". Ours have no dot, so one without
            is saved under "user.".
        fields: The fields to write; by default all.
        version: Raise it whenever the fields or their meaning change.
        upgrade: `upgrade(fields, old_version)` gives today's fields from an older file's.

    >>> @register("example.constant")
    ... @sj.extend.pytree
    ... class Constant(sj.extend.Kernel):
    ...     def __call__(self, a, b):
    ...         return jax.numpy.ones((len(a), len(b)))
    """
    if not isinstance(name, str):
        raise TypeError('give register a name first: @register("mylab.cauchy")')
    name = name if "." in name else f"user.{name}"

    def decorate(cls: T) -> T:
        """Add a record for the class, and return the class unchanged."""
        if "__dataclass_fields__" not in vars(cls):
            raise TypeError(f"{cls.__name__} is no dataclass; put @register above @pytree")
        taken = RECORDS.get(name)
        if taken and taken.cls.__name__ != cls.__name__:
            raise ValueError(f"the name {name!r} is taken by {taken.cls.__name__}")
        every = (field.name for field in dataclasses.fields(cls) if field.init)
        add_record(Record(name, cls, tuple(every if fields is None else fields), version, upgrade))
        return cls

    return decorate


def read_record(name: str, fields: dict[str, Any], version: int) -> Any:
    """Build the object for a record in a file, after upgrading the fields of an older version."""
    if "." in name and name not in RECORDS:
        raise NeedsCodeError(f"it holds a {name!r}; first run the code that registers that name")
    record = RECORDS[name]
    if version < record.version and record.upgrade is not None:
        fields = record.upgrade(fields, version)
    elif version != record.version:
        remedy = "give register an upgrade" if version < record.version else "update that code"
        raise NeedsCodeError(
            f"it holds version {version} of {name!r}, and {record.version} is registered; {remedy}"
        )
    return record.cls(**fields)


def flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return the JSON for `value`. Its arrays are appended to `arrays`, and named by index."""
    kind: Any = restore_head if isinstance(value, Head) else type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    pandas_scalar = kind.__module__.startswith("pandas") and np.ndim(value) == 0
    if pandas_scalar or isinstance(value, _AS_TEXT):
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
                fields[name] = {"network": "mlp" if item is mlp_apply else "own"}
            else:
                fields[name] = flatten(item, arrays)
        return {"record": record.name, "version": record.version, "fields": fields}
    raise ValueError(
        f"cannot save a {kind.__name__}: a file holds arrays, text, numbers, booleans, dicts, "
        "lists, tuples and dataclasses marked with extend.register, and no scikit-learn learner"
    )


def rebuild(node: Any, apply: Callable[..., Any] | None) -> Any:
    """Build the value that `flatten` wrote, from its JSON with the arrays put back in.

    `apply` stands in for a network of the user's own.
    """
    match node:
        case None | bool() | int() | float() | str() | np.ndarray():
            return node
        case {"bytes": np.ndarray() as array}:
            return array.tobytes()
        case {"bfloat16": np.ndarray() as array}:
            return array.view(jnp.bfloat16)
        case {"tuple": items}:
            return tuple(rebuild(item, apply) for item in items)
        case {"list": items}:
            return [rebuild(item, apply) for item in items]
        case {"dict": items}:
            return dict(rebuild(item, apply) for item in items)
        case {"network": "mlp"}:
            return mlp_apply
        case {"network": "own"}:
            if apply is None:
                raise NeedsCodeError("it holds your own network: use load(path, apply=apply)")
            return (from_module(apply) or [apply])[-1]
        case {"record": name, "fields": fields}:
            read = {field: rebuild(value, apply) for field, value in fields.items()}
            return read_record(name, read, node["version"] if "." in name else 1)
    raise ValueError("unknown entry")
