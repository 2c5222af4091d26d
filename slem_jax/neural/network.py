"""A user's network: its `apply`, with whichever of `key`, `train` and `state` that asks for."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


@functools.lru_cache(64)
def _parameters(apply: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Those after the first two, unless a `partial` has bound them."""
    bound = getattr(apply, "keywords", ())
    try:
        extra = list(inspect.signature(apply).parameters.values())[2:]
    except ValueError:  # a callable that shows no signature
        return {}
    return {parameter.name: parameter for parameter in extra if parameter.name not in bound}


def is_stateful(apply: Callable[..., Any]) -> bool:
    """Whether `apply` requires a `state`, and so returns a new one beside its outputs."""
    state = _parameters(apply).get("state")
    return state is not None and state.default is state.empty


def run_network(
    apply: Callable[..., Any],
    params: Any,
    x: Array,
    row_shape: tuple[int, ...] | None,
    width: int,
    seed: Array | None = None,
) -> tuple[Array, Any]:
    """The outputs for flat rows, in their float type, and the new state. A seed means training.

    For a network with state, `params` is the pair of its parameters and that state.
    """
    asked = _parameters(apply)
    extras: dict[str, Any] = {
        name: seed is not None for name in ("train", "training") if name in asked
    }
    if "key" in asked and any(asked["key"].default is d for d in (None, inspect.Parameter.empty)):
        extras["key"] = None if seed is None else jax.random.key(seed.astype(jnp.int32))
    rows, state = x if row_shape is None else x.reshape(x.shape[0], *row_shape), None
    if is_stateful(apply):
        outputs, state = apply(params[0], rows, state=params[1], **extras)
    else:
        outputs = apply(params, rows, **extras)
        if "state" in asked and isinstance(outputs, tuple):
            raise ValueError("to carry a state, apply must require it: give `state` no default")
    if getattr(outputs, "shape", None) != (wanted := (x.shape[0], width)):
        raise ValueError(
            f"the network's output has shape {getattr(outputs, 'shape', None)}, but it must be "
            f"{wanted}: its width must be the n_outputs = {width} that init is given"
        )
    return outputs.astype(x.dtype), state
