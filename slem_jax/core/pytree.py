"""These functions declare frozen dataclasses that JAX sees as pytrees, and work on any pytree."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

T = TypeVar("T")


Scalar: TypeAlias = float | jax.Array
"""This is the type of a numeric setting, which is a leaf, so it can be traced and swept."""


def static(**kwargs: Any) -> Any:
    """Declare a field that fixes the program's structure, so that a new value compiles anew.

    The field's value must be hashable.

    Args:
        **kwargs: Arguments for `dataclasses.field`, such as `default`.
    """
    return dataclasses.field(metadata={"static": True}, **kwargs)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields are leaves unless they are marked `static`.

    Args:
        cls: The class, with its fields annotated as those of a dataclass are.
    """
    summarised = getattr(cls, "_summarised", False)  # then it keeps the repr that it inherits
    frozen = dataclasses.dataclass(frozen=True, repr=not summarised)
    cls = frozen(cls)
    fields = [field for field in dataclasses.fields(cls) if field.init]  # type: ignore[arg-type]
    fixed = [field.name for field in fields if field.metadata.get("static")]
    leaves = [field.name for field in fields if field.name not in fixed]

    # JAX takes two registered dataclasses with the same fields for one structure, so that jit can
    # run RBF's program for Laplace. Here the class is part of what is compared.
    def flatten(node: Any) -> tuple[list, tuple]:
        """Return a node's children, and then its class and its static fields."""
        return [getattr(node, name) for name in leaves], (cls, *(getattr(node, n) for n in fixed))

    def with_keys(node: Any) -> tuple[list, tuple]:
        """Flatten a node, and pair each child with the name of its field."""
        children, rest = flatten(node)
        return list(zip(map(jax.tree_util.GetAttrKey, leaves), children)), rest

    def unflatten(rest: tuple, children: Any) -> T:
        """Rebuild a node from its static fields and its children."""
        return cls(**dict(zip(fixed, rest[1:])), **dict(zip(leaves, children)))

    jax.tree_util.register_pytree_with_keys(cls, with_keys, unflatten, flatten)
    return cls


def has_tracer(tree: Any) -> bool:
    """Tell whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_traced(tree: Any) -> bool:
    """Tell whether the host cannot read some leaf: a tracer, or rows that other processes hold."""
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return has_tracer(tree) or not all(
        a.is_fully_addressable or a.is_fully_replicated for a in arrays
    )


def numpy_for(*trees: Any) -> Any:
    """Return `jax.numpy` if any array is traced, and otherwise NumPy, which compiles nothing."""
    return jnp if is_traced(trees) else np


def cast(tree: T, dtype: Any) -> T:
    """Give every leaf one float type, so that `1`, `1.0` and `np.float64(1)` compile alike."""
    return jax.tree.map(lambda leaf: numpy_for(leaf).asarray(leaf, dtype), tree)


def select(condition: jax.Array, if_true: T, if_false: T) -> T:
    """Apply `jnp.where` to each pair of leaves of two pytrees that have one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def once(node: Any, compute: Callable[[Any], T]) -> T:
    """Return `compute(node)`, and cache it on the node unless the node is traced.

    Under jit, the cached result is a constant.
    """
    if is_traced(node):
        return compute(node)
    if (name := f"_{compute.__name__}") not in vars(node):
        with jax.ensure_compile_time_eval():
            vars(node)[name] = compute(node)
    return vars(node)[name]
