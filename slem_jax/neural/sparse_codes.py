"""This module builds an `IndependentHead`, and the short code that it may read.

A code can be short because it follows only the few labels of a row that differ from their target's
commonest class.
"""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from slem_jax.core.labels.segments import repeat_segments, segment_argmax, segment_totals
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul, orthonormalise, weighted_mean
from slem_jax.core.programs import program
from slem_jax.core.pytree import is_traced
from slem_jax.core.rows import add_by_cell, spread_rows
from slem_jax.neural.independent import IndependentHead, logit_order
from slem_jax.slem.drawing import best_draw

CODEBOOKS = ("learned", "sparse")
DENSE, BLOCK = 512, 128  # past so many logits, each run of them has its own part of the code
LEARNING_ROWS = 16_384  # enough to show the leading correlations, at a bounded cost
DRAWS = 4  # these codes vary far less from key to key than the paper's
POWER_STEPS = 12  # the code needs the leading subspace only roughly
CHECKED_ROWS, DECODABLE = 256, 0.99  # a code is too short if three of so many rows are lost
_LEAST, _NOISE = 0.3, 0.03  # as shares of a column's mean squared length
_LEVELLING = 0.35  # 0.5 would give every class an equal say, and 0 the common ones all of it


@program("space", "code_size", "learned")
def make_independent(
    key: Array, y: Array, weights: Array, space: LabelSpace, code_size: int | None, learned: bool
) -> tuple[IndependentHead, Array | None]:
    """Build an `IndependentHead` from any number of rows of labels, even none.

    In y, (n, q), a label of -1 is missing. The second result is the share of the rows that the code
    gives back exactly, or None if there is no code or no row to try.
    """
    sizes, columns, dtype = space.classes, logit_order(space).columns, weights.dtype
    weights = lax.stop_gradient(weights)
    y = lax.optimization_barrier(y)  # under jit it may be a constant, which XLA is slow to fold
    starts, width = np.cumsum(sizes) - sizes, len(columns)
    amounts = weights[:, None] * (y >= 0)
    counts = add_by_cell(jnp.zeros(sum(sizes), dtype), y + starts[None], amounts)
    logs = jnp.log(counts + 0.5)[None]
    commonest = class_layout(space)[1][None] == repeat_segments(segment_argmax(logs, sizes), sizes)
    # Each logit is against class 0 if its label is binary, and else against the commonest class.
    is_binary = np.arange(width) < logit_order(space).binary
    top = segment_totals(logs * commonest, sizes)
    prior = logs[0, columns] - jnp.where(is_binary, logs[0, columns - 1], top[0, columns])
    if code_size is None or code_size == width:
        return IndependentHead(prior, None, space, width), None
    signs, active = jnp.where(commonest[0, columns], -1.0 * is_binary, 1).astype(dtype), None
    if learned and len(y):
        rows, valid = spread_rows(weights, LEARNING_ROWS)
        share, active = weights[rows] * valid, one_hot_classes(space, y[rows], dtype)[:, columns]
        active = (active - weighted_mean(active, share)[None]) * signs[None]
        active *= jnp.sqrt(share / jnp.max(share))[:, None]
        active *= (jnp.sum(active**2, axis=0, keepdims=True) + 1e-3) ** -_LEVELLING

    def draw(key: Array) -> IndependentHead:
        """Return a head with a newly drawn code."""
        return IndependentHead(prior, _matrix(key, signs, active, code_size), space, code_size)

    if len(y) == 0:
        return draw(key), None
    picked, valid = spread_rows(weights, CHECKED_ROWS)
    labels = jnp.where(y[picked] < 0, segment_argmax(logs, sizes), y[picked])

    def recovered(readout: IndependentHead) -> Array:
        """Return the weighted share of the sampled rows whose codes decode to their labels."""
        right = (readout.joint(readout.encode(labels)).decide() == labels) | (y[picked] < 0)
        return weighted_mean(jnp.all(right, axis=1).astype(dtype), weights[picked] * valid)

    return best_draw(key, draw, recovered, DRAWS)


def _matrix(key: Array, signs: Array, active: Array | None, code_size: int) -> Array:
    """Draw a code's matrix, in blocks, with a unit column for each logit whose sign is not 0.

    One output moves all of a block's logits together, so that any few can be singled out. The
    others start at random, and are turned towards the leading correlations of the `active` classes.
    """
    blocks = 1 if len(signs) <= DENSE else -(-code_size // BLOCK)
    size, length = -(-code_size // blocks), -(-len(signs) // blocks)
    spare, kept = (0, blocks * length - len(signs)), np.arange(blocks * size) < code_size
    if active is not None:
        active = jnp.pad(active.T, (spare, (0, 0))).reshape(blocks, length, -1)

    def one_block(block: tuple) -> Array:
        """Return one block of the matrix, (outputs in it, logits in it)."""
        own_key, sign, rows, own = block
        free = jnp.abs(sign)[:, None]

        def tidy(vectors: Array) -> Array:
            """Zero the fixed logits, make the first vector constant, and orthonormalise."""
            return orthonormalise((vectors * free).at[:, :1].set(free))

        def turn(_: int, vectors: Array) -> Array:
            """Take one step of power iteration towards the classes' leading correlations."""
            pull = matmul(own, matmul(own.T, vectors)) * jnp.sum(free) / (jnp.sum(own**2) + 1e-9)
            return tidy(pull + 0.1 * vectors)

        start = jax.random.normal(own_key, (2, length, min(size, length)), jnp.float32)
        vectors = tidy(start[0].astype(sign.dtype))
        if own is not None:
            vectors = lax.fori_loop(0, POWER_STEPS, turn, vectors)
            # Noise makes up rare classes' short columns, and parts classes seen only together.
            lack = _LEAST - jnp.mean(vectors**2, axis=1, keepdims=True) * jnp.sum(free)
            spread = jnp.sqrt(jnp.maximum(lack, _NOISE) / (jnp.sum(free) + 1))
            vectors = tidy(vectors + spread * start[1])
        matrix = jnp.pad(vectors.T, ((0, size - vectors.shape[1]), (0, 0))) * rows[:, None]
        return matrix * sign[None] / (jnp.linalg.norm(matrix, axis=0, keepdims=True) + 1e-20)

    parts = (jnp.pad(signs, spare).reshape(blocks, length), kept.reshape(blocks, size), active)
    return lax.map(one_block, (jax.random.split(key, blocks), *parts))


def warn_if_short(share: Any, width: int, remedy: str) -> None:
    """Warn if the `share` of training rows that a code of this `width` gives back is too low."""
    if share is not None and not is_traced(share) and share < DECODABLE:
        warnings.warn(
            f"a code of {width:,} numbers is too short for these labels: even without noise, only "
            f"{share:.0%} of the rows decode exactly; {remedy}",
            stacklevel=3,
        )
