"""The network that `NeuralSLEM` uses unless it is given one."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array

from slem_jax._core.linalg import matmul

HIDDEN = (256, 256)  # a common size for tables; nothing else depends on it


def init(key: Array, n_features: int, n_outputs: int) -> list[dict[str, Array]]:
    """He-initialised layers. The last starts small, so that the first outputs are near zero."""
    shapes = list(itertools.pairwise((n_features, *HIDDEN, n_outputs)))
    gains = [2.0] * len(HIDDEN) + [0.01]
    return [
        {
            "weight": jax.random.normal(k, shape, jnp.float32) * (gain / shape[0]) ** 0.5,
            "bias": jnp.zeros(shape[1], jnp.float32),
        }
        for k, shape, gain in zip(jax.random.split(key, len(shapes)), shapes, gains)
    ]


def apply(params: list[dict[str, Array]], x: Array) -> Array:
    """A ReLU network."""
    x = x.reshape(x.shape[0], len(params[0]["weight"]))
    for depth, layer in enumerate(params):
        x = matmul(jax.nn.relu(x) if depth else x, layer["weight"]) + layer["bias"][None]
    return x
