"""Growing one tree on histograms, level by level, and sending rows down it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.linalg import matmul
from slem_jax._core.shapes import Array, Bool, Float, Int, Shaped
from slem_jax.features.bins import LEVELS

BINS = 64  # of a histogram; more would find finer splits, at a cost in time
_WIDTH = LEVELS // (BINS - 2)  # the first bin is for missing values, and the last takes the offset


class Tree(NamedTuple):
    """A full binary tree's inner nodes, breadth first. A row goes right if past the threshold."""

    features: Array
    thresholds: Array


def sum_by(
    groups: Int[Array, "n"], values: Shaped[Array, "n m"], count: int
) -> Shaped[Array, "_ m"]:
    """Add values up by group."""
    zero = jnp.zeros((count, values.shape[1]), values.dtype)
    return zero.at[groups].add(values, mode="promise_in_bounds")


def quantise(values: Float[Array, "n m"]) -> tuple[Int[Array, "n m"], Float[Array, "m"]]:
    """Columns as int32, and their units. Whole numbers add up alike in any order, as on a GPU."""
    unit = jnp.maximum(jnp.sum(jnp.abs(values), axis=0), 1e-20) * 2.0**-30  # no sum overflows
    return jnp.round(values * (1 / unit)[None]).astype(jnp.int32), unit


def grow(
    levels: Int[Array, "d n"],
    offsets: Float[Array, "d"],
    sketch: Float[Array, "n m"],
    depth: int,
    penalty: Array,
) -> tuple[Tree, Int[Array, "n"], Float[Array, "d"]]:
    """The splits that most reduce the squared sketch; each row's leaf; and each feature's gain.

    Args:
        levels: From `Bins`.
        offsets: From 0 to 1. They shift the histograms' few bins, so that over many trees a
            split can fall at any level.
        sketch: Columns of gradients, then one of curvatures.
        penalty: The curvature that is added to each side of a split.
    """
    shifts = (offsets * _WIDTH).astype(jnp.int32)
    bins = jnp.where(levels < 0, 0, (levels + shifts[:, None]) // _WIDTH + 1).astype(jnp.uint8)
    bins = jnp.minimum(bins, BINS - 1)
    counts, unit = quantise(sketch)
    node, gains, found = jnp.zeros(len(sketch), jnp.int32), jnp.zeros(len(levels), sketch.dtype), []

    def worth(sums: Array) -> Array:
        return jnp.sum(sums[..., :-1] ** 2, axis=-1) / (sums[..., -1] + penalty)

    for nodes in (2**level for level in range(depth)):
        sums = _histograms(bins, node, counts, nodes).astype(sketch.dtype) * unit
        left = matmul(np.tri(BINS, dtype=sketch.dtype), sums.reshape(len(bins), BINS, -1))
        left = left.reshape(len(bins), BINS, nodes, -1)
        whole = left[:, -1:]
        gain = (worth(left) + worth(whole - left) - worth(whole)).reshape(-1, nodes)
        feature, last = jnp.divmod(jnp.argmax(gain, axis=0).astype(jnp.int32), BINS)
        threshold = jnp.where(last == 0, -1, last * _WIDTH - shifts[feature] - 1)
        useful = (last < BINS - 1) & (jnp.max(gain, axis=0) > 0)
        found.append(Tree(feature, jnp.where(useful, threshold, LEVELS)))
        gains = gains.at[feature].add(jnp.max(gain, axis=0))
        node = 2 * node + _goes_right(levels, found[-1], node)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *found), node, gains


def _histograms(
    bins: Shaped[Array, "d n"], node: Int[Array, "n"], counts: Int[Array, "n m"], nodes: int
) -> Int[Array, "d cells m"]:
    def one(column: Array) -> Array:
        return sum_by(column.astype(jnp.int32) * nodes + node, counts, BINS * nodes)

    # On a CPU, two features at a time are five times as quick as one scatter for all.
    return lax.platform_dependent(
        bins,
        cpu=lambda b: lax.scan(lambda _, c: (None, one(c)), None, b, unroll=2)[1],
        default=jax.vmap(one),
    )


def _goes_right(levels: Int[Array, "d n"], splits: Tree, node: Int[Array, "n"]) -> Bool[Array, "n"]:
    feature, threshold = (part.at[node].get(mode="promise_in_bounds") for part in splits)
    return jnp.take_along_axis(levels, feature[None], 0, mode="promise_in_bounds")[0] > threshold


def leaf_of(levels: Int[Array, "d n"], splits: Tree) -> Int[Array, "n"]:
    """Each row's leaf."""
    inner, root = len(splits.features), jnp.zeros(levels.shape[1], jnp.int32)

    def descend(_: int, node: Array) -> Array:
        return 2 * node + 1 + _goes_right(levels, splits, node)

    return lax.fori_loop(0, inner.bit_length(), descend, root) - inner
