"""This module holds a fitted `NeuralSLEM`, and the code that runs its network.

A user's `apply` is called with whichever of `key`, `train` and `state` it asks for, and a Flax NNX
module is wrapped to look like one. Without either, the network is the ReLU one defined here.
"""

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax.core.checks import as_array
from slem_jax.core.fitting.descent import ASSUMED_WIDTH
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import Grouping, finest_grouping
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import map_rows
from slem_jax.neural.codes import CodeHead
from slem_jax.neural.dependent import DependentHead
from slem_jax.neural.independent import IndependentHead
from slem_jax.neural.sparse_codes import warn_if_short
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.decoding import decode_labels
from slem_jax.slem.drawing import report_losses

AnyHead = IndependentHead | DependentHead | CodeHead
"""A head reads a network's outputs. Each has a `width`, a `bias`, a `log_prob` and a `joint`."""

HIDDEN = (256, 256)  # a common size for tables; nothing else depends on it


@pytree
class NeuralModel(Model):
    """`fit` gives this model for a `NeuralSLEM`.

    Attributes:
        params: The network's parameters; paired with its state, if it has one.
        apply: The network, as `NeuralSLEM` was given it.
        head: What turns the outputs, plus its `bias`, into labels.
        losses: The mean training loss in each epoch; NaN after an early stop.
        validation_losses: The mean loss on the validation rows in each epoch, if there were any.
        epochs: The number of epochs run.
        row_shape: The shape of one row as the network takes it; None for a vector.
        recovered: The share of the tried rows whose codes decode exactly; None if none was tried.
    """

    params: Any
    apply: Callable[..., Array] = static()
    head: AnyHead
    losses: Array
    validation_losses: Array
    epochs: Array
    row_shape: tuple[int, ...] | None = static(default=None)
    recovered: Array | None = None

    def report(self) -> None:
        remedy, grouping = "raise code_size", self.grouping
        if self.codebook is None:
            warn_if_short(self.recovered, self.head.width, remedy)
        elif self.head.width < grouping.size - len(grouping.groups):
            warn_if_short(self.recovered, self.head.width, f"{remedy}, or use codebook='learned'")
        else:
            report_losses(self.recovered)

    def accept(self, x: Any) -> Any:
        if self.row_shape is None:
            return x
        if (x := as_array(x, "x")).shape[1:] != self.row_shape:
            raise ValueError(
                f"x has shape {x.shape}, but the model takes rows of shape {self.row_shape}"
            )
        return x.reshape(x.shape[0], self.n_features)

    @property
    def codebook(self) -> Codebook | None:
        """The network gives this codebook's codes. It is None if the network ends in a `Head`."""
        return self.head.codebook if isinstance(self.head, CodeHead) else None

    @property
    def grouping(self) -> Grouping:
        """These are the groups of targets that were encoded together."""
        return finest_grouping(self.space) if self.codebook is None else self.codebook.grouping

    def codes(self, x: Array) -> Array:
        """Return what the head reads, (n, width): the network's output plus the head's bias.

        Args:
            x: Rows that have been through `prepare`, (n, d).
        """

        def outputs(block: Array, params: Any) -> Array:
            """Run the network on one block of rows."""
            return run_network(self.apply, params, block, self.row_shape, self.head.width)[0]

        return map_rows(outputs, x, ASSUMED_WIDTH, self.params) + self.head.bias[None]

    def joint(self, x: Array) -> Joint:
        return self.head.joint(self.codes(x))

    def decide(self, x: Array) -> Array:
        if isinstance(self.head, CodeHead):
            return decode_labels(self.head.codebook, self.codes(x), self.head.decoder, "subset")
        return super().decide(x)


@functools.lru_cache(64)
def _parameters(apply: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Return the parameters of `apply` after the first two, less any that a `partial` has bound."""
    bound = getattr(apply, "keywords", ())
    try:
        extra = list(inspect.signature(apply).parameters.values())[2:]
    except ValueError:  # a callable that shows no signature
        return {}
    return {parameter.name: parameter for parameter in extra if parameter.name not in bound}


def is_stateful(apply: Callable[..., Any]) -> bool:
    """Tell whether `apply` requires a `state`, and so returns a new one beside its outputs."""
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
    """Run the network on flat rows, and return its outputs, in x's type, and its new state.

    A seed means training. For a network with state, `params` is the pair of its parameters and that
    state. For any other, the state that is returned is None.
    """
    asked = _parameters(apply)
    extras: Any = dict.fromkeys(asked.keys() & {"train", "training"}, seed is not None)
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


def from_module(module: Any) -> tuple[Callable, Callable] | None:
    """Return `init` and `apply` for a class of Flax NNX modules; or None if it is no such class.

    The module is built anew inside each program, where the compiler drops its initialisers. So its
    dropout gets that step's key, and only plain lists of arrays are trained, carried and saved.
    """
    nnx: Any = sys.modules.get("flax.nnx")
    if nnx is None or not (isinstance(module, type) and issubclass(module, nnx.Module)):
        return None
    return _functions_of(module, nnx)


@functools.lru_cache(64)
def _functions_of(module: type, nnx: Any) -> tuple[Callable, Callable]:
    """Make the two functions once for each class, so that a second fit compiles nothing."""
    kinds = nnx.Param, nnx.Not(nnx.Any(nnx.Param, nnx.RngState))

    def init(key: Array, n_features: Any, n_outputs: int) -> tuple:
        """Build the module, and return its parameters and its other state as lists of arrays."""
        network = module(n_features, n_outputs, rngs=nnx.Rngs(key))
        params, state = map(jax.tree.leaves, nnx.state(network, *kinds))
        return params, (state, jnp.zeros(n_outputs))  # the last remembers the width

    def apply(params: list, x: Array, *, state: tuple, key: Any = None) -> tuple:
        """Rebuild the module with these arrays, and return its outputs and its new state."""
        rngs = nnx.Rngs(0 if key is None else key)
        network = module(x.shape[1] if x.ndim == 2 else x.shape[1:], len(state[1]), rngs=rngs)
        forms = map(jax.tree.structure, nnx.state(network, *kinds))
        nnx.update(network, *map(jax.tree.unflatten, forms, (params, state[0])))
        (network.eval if key is None else network.train)()
        return network(x), (jax.tree.leaves(nnx.state(network, kinds[1])), state[1])

    return init, apply


def mlp_init(key: Array, n_features: int, n_outputs: int) -> list[dict[str, Array]]:
    """Return He-initialised layers. The last starts small, so the first outputs are near zero."""
    shapes = list(itertools.pairwise((n_features, *HIDDEN, n_outputs)))
    gains = [2.0] * len(HIDDEN) + [0.01]
    return [
        {
            "weight": jax.random.normal(k, shape, jnp.float32) * (gain / shape[0]) ** 0.5,
            "bias": jnp.zeros(shape[1], jnp.float32),
        }
        for k, shape, gain in zip(jax.random.split(key, len(shapes)), shapes, gains)
    ]


def mlp_apply(params: list[dict[str, Array]], x: Array) -> Array:
    """Run the default ReLU network on the rows x."""
    x = x.reshape(x.shape[0], len(params[0]["weight"]))
    for depth, layer in enumerate(params):
        x = matmul(jax.nn.relu(x) if depth else x, layer["weight"]) + layer["bias"][None]
    return x
