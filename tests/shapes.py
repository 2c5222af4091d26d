"""Checks the package's shape annotations at each call, and no other annotation."""

import functools
import inspect
import typing

from jaxtyping import AbstractArray


def _shapes(annotation):
    """The array types in an annotation: itself, or a union's members."""
    options = typing.get_args(annotation) if _is_union(annotation) else [annotation]
    return tuple(o for o in options if inspect.isclass(o) and issubclass(o, AbstractArray))


def _is_union(annotation):
    return typing.get_origin(annotation) in (typing.Union, type(int | str))


def _require(value, annotation, name):
    if typing.get_origin(annotation) is tuple and ... not in typing.get_args(annotation):
        for item, own in zip(value, typing.get_args(annotation)):
            _require(item, own, name)
    elif hasattr(value, "shape") and (kinds := _shapes(annotation)):
        assert isinstance(value, kinds), f"{name} is {value.dtype}{value.shape}, not {kinds[0]}"


def check(fn):
    """A type checker for jaxtyping, which binds the axes' names within one call."""
    signature = inspect.signature(fn)

    @functools.wraps(fn)
    def checked(*args, **kwargs):
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _require(value, signature.parameters[name].annotation, f"{fn.__name__}'s {name}")
        result = fn(*args, **kwargs)
        _require(result, signature.return_annotation, f"{fn.__name__}'s result")
        return result

    return checked
