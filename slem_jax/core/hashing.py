"""These functions draw pseudo-random numbers by hashing.

They compile and run many times quicker than JAX's own.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def seed_of(key: Array) -> Array:
    """Hash a PRNG key to a seed of 32 bits."""
    words = jax.random.key_data(key)
    return jnp.sum(mix(mix(1, jnp.arange(len(words))), words), dtype=jnp.uint32)


def mix(seed: ArrayLike, counter: ArrayLike) -> Array:
    """Return 32 scrambled bits for each counter, by MurmurHash3's finaliser.

    The result may serve as the seed of another call.
    """
    golden = np.uint32(0x9E3779B1)  # a prime near 2^32 over the golden ratio, to spread counters
    bits = jnp.asarray(counter).astype(jnp.uint32) * golden + jnp.asarray(seed, jnp.uint32)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def uniform(seed: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Draw uniform float32 numbers between 0 and 1, exclusive."""
    bits = mix(seed, jnp.arange(1, 1 + math.prod(shape), dtype=jnp.uint32).reshape(shape))
    return ((bits >> 9).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-23  # exact in float32
