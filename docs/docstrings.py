"""A Griffe extension that fits the package's docstrings and classes to mkdocstrings."""

import dataclasses
import importlib
import inspect
import re

import griffe

EXAMPLE = re.compile(r"(?m)^>>> .*(?:\n.+)*")
SHARED_ENTRY = re.compile(r"(?m)^    \w+(, \w+)+: ")


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_) -> None:
        """Mark bare examples as code, and keep an entry such as `steps, rank:` in one piece."""
        if obj.docstring:
            text = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
            obj.docstring.value = SHARED_ENTRY.sub(lambda m: m[0].replace(", ", ",\xa0"), text)

    def on_class_members(self, *, cls: griffe.Class, **_) -> None:
        """Give a `pytree` its signature, since Griffe cannot tell that it is a dataclass."""
        if not any(own.callable_path.endswith(".pytree") for own in cls.decorators):
            return
        real = getattr(importlib.import_module(cls.module.path), cls.name, None)
        if real is None or "__init__" in cls.members:
            return
        fields = {field.name: field for field in dataclasses.fields(real)}
        parameters = [
            griffe.Parameter(
                name, kind=griffe.ParameterKind[own.kind.name.lower()], default=shown(fields[name])
            )
            for name, own in inspect.signature(real).parameters.items()
            if name in fields and fields[name].repr
        ]
        init = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        cls.set_member("__init__", init)


def shown(field: dataclasses.Field) -> str | None:
    """Return a field's default as one would write it, or None if it has none."""
    if field.default_factory is not dataclasses.MISSING:
        return f"{field.default_factory.__name__}()"
    if field.default is dataclasses.MISSING:
        return None
    return field.default.__name__ if inspect.isfunction(field.default) else repr(field.default)
