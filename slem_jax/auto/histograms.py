"""Growing one tree on histograms, level by level, and sending rows down it.

While it grows, each node has a slot. When a level of w nodes is split, the larger child of slot s
keeps that slot, and the smaller takes s + w. Only the rows that moved are counted again: the
larger child's histogram is its parent's less its sibling's, as in LightGBM.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.devices import platform
from slem_jax._core.hashing import uniform
from slem_jax._core.linalg import matmul
from slem_jax._core.shapes import Array, Bool, Float, Int, Shaped
from slem_jax.features.bins import LEVELS

_PARENTS, _ROWS = 8, 512  # worked on at a time on a CPU, so that little is done for idle ones
_MANY = 2**16  # rows; fewer get over a hundred units each when they are quantised
_WALKED = 16  # trees at a time in a prediction; one at a time, few rows would mostly wait


class Tree(NamedTuple):
    """A full binary tree's inner nodes, breadth first. A row goes right if past the threshold."""

    features: Array
    thresholds: Array


class _Splits(NamedTuple):
    """For each slot: the feature, the last bin on its left, the gain, and the smaller side."""

    features: Array
    last: Array
    gains: Array
    left_is_smaller: Array


class _Growth(NamedTuple):
    slot: Array  # (n,), each row's
    nodes: Array  # each slot's place in the tree
    sums: Array  # (bins, slots, d, m), each summed over that bin and those before it
    tree: Tree
    gains: Array


def sum_by(
    groups: Int[Array, "..."], values: Shaped[Array, "... m"], totals: Shaped[Array, "count m"]
) -> Shaped[Array, "count m"]:
    """Add values to their groups' totals."""
    return totals.at[groups].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def rows_of(table: Array, index: Array) -> Array:
    """`table[index]`, without the cost of allowing for an index that is out of range."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def quantise(values: Float[Array, "n m"]) -> tuple[Float[Array, "n m"], Float[Array, "m"]]:
    """Columns as whole numbers, and their units. Their sums are exact in any order, as on a GPU.

    Many rows get few units each, so those are rounded up or down at random, to keep their sum.
    """
    unit = jnp.maximum(matmul(jnp.ones_like(values[:, 0]), jnp.abs(values)), 1e-20) * 2.0**-23
    noise = uniform(0, (len(values), 1)).astype(unit.dtype) - 0.5 if len(values) > _MANY else 0
    return jnp.round(values * (1 / unit)[None] + noise), unit


def grow(
    levels: Int[Array, "d n"],
    offsets: Float[Array, "d"],
    sketch: Float[Array, "n m"],
    depth: int,
    penalty: Array,
    n_bins: int,
    allowed: Bool[Array, "depth d"] | None = None,
) -> tuple[Tree, Int[Array, "n"], Float[Array, "d"]]:
    """The splits that most reduce the squared sketch; each row's leaf; and each feature's gain.

    Args:
        levels: From `Bins`.
        offsets: From 0 to 1. They shift the histograms' few bins, so that over many trees a
            split can fall at any level.
        sketch: Columns of gradients, then one of curvatures.
        penalty: The curvature that is added to each side of a split.
        n_bins: Of a histogram. The first is for missing values, and the last takes the offset.
        allowed: The features that each level may split on, if not all.
    """
    span = LEVELS // (n_bins - 2)
    shifts, slots = (offsets * span).astype(jnp.int32), jnp.arange(2 ** (depth - 1))
    bins = jnp.where(levels < 0, 0, (levels + shifts[:, None]) // span + 1)
    bins = jnp.minimum(bins, n_bins - 1).astype(jnp.uint8).T
    counts, unit = quantise(sketch)
    counted = sketch[:, -1] > 0

    def add_level(level: Array, old: _Growth) -> _Growth:
        width = 1 << level
        parents = width // 2  # none for the root, whose rows all count as having moved
        moved = counted & (old.slot >= parents)
        # One slot to spare keeps the bins from falling on the same lines of a CPU's cache.
        smaller = _histograms(bins, counts, moved, old.slot - parents, len(slots) // 2 + 1, n_bins)
        usable = jnp.ones(len(levels), bool) if allowed is None else allowed[level]
        best = functools.partial(_best_splits, unit, penalty, usable)
        sums, found = _search(old.sums, smaller, parents, best)

        useful = (slots < width) & (found.last < n_bins - 1) & (found.gains > 0)
        edges = jnp.where(found.last == 0, -1, found.last * span - shifts[found.features] - 1)
        splits = Tree(found.features, jnp.where(useful, edges, LEVELS))
        flipped, nodes = useful & found.left_is_smaller, old.nodes[slots]
        moves = _goes_right(levels, splits, old.slot) != rows_of(flipped, old.slot)
        places = jnp.where(slots < width, nodes, len(old.nodes))
        stayers, movers = 2 * nodes + 1 + flipped, 2 * nodes + 2 - flipped
        return _Growth(
            old.slot + width * moves,
            lax.dynamic_update_slice_in_dim(jnp.tile(stayers, 2), movers, width, 0),
            sums,
            jax.tree.map(
                lambda every, new: every.at[places].set(new, mode="drop"), old.tree, splits
            ),
            old.gains.at[found.features].add(jnp.where(useful, found.gains, 0)),
        )

    zeros, inner = functools.partial(jnp.zeros, dtype=jnp.int32), 2**depth - 1
    start = _Growth(
        zeros(len(sketch)),
        zeros(inner + 1),
        jnp.zeros((n_bins, len(slots), len(levels), len(unit)), unit.dtype),
        Tree(zeros(inner), zeros(inner)),
        jnp.zeros(len(levels), unit.dtype),
    )
    grown = lax.fori_loop(jnp.int32(0), jnp.int32(depth), add_level, start)
    return grown.tree, rows_of(grown.nodes, grown.slot) - inner, grown.gains


def _histograms(
    bins: Shaped[Array, "n d"],
    counts: Float[Array, "n m"],
    wanted: Bool[Array, "n"],
    slot: Int[Array, "n"],
    slots: int,
    n_bins: int,
) -> Float[Array, "bins slots d m"]:
    """The sums of the `wanted` rows, in time that follows their number."""
    (n, d), m = bins.shape, counts.shape[1]
    size = min(_ROWS, n) if platform() == "cpu" else -(-n // 2)
    ranks = jnp.cumsum(wanted, dtype=jnp.int32)
    places, every = jnp.where(wanted, ranks - 1, n + size), jnp.arange(n, dtype=jnp.int32)
    rows = jnp.zeros(n + size + 1, jnp.int32).at[places].set(every, mode="promise_in_bounds")

    def add_block(block: Array, sums: Array) -> Array:
        own = lax.dynamic_slice_in_dim(rows, block * size, size)
        real = block * size + jnp.arange(size) < ranks[-1]
        cells = rows_of(bins, own).astype(jnp.int32) * slots + (rows_of(slot, own) * real)[:, None]
        amounts = jnp.broadcast_to((rows_of(counts, own) * real[:, None])[:, None], (size, d, m))
        return sum_by(cells * d + np.arange(d, dtype=np.int32)[None], amounts, sums)

    blank = jnp.zeros((n_bins * slots * d, m), counts.dtype)
    return lax.fori_loop(0, -(-ranks[-1] // size), add_block, blank).reshape(n_bins, slots, d, m)


def _search(
    sums: Array, smaller: Array, parents: Array, best: Callable[[Array], _Splits]
) -> tuple[Array, _Splits]:
    """From the `parents`' sums and their `smaller` children's histograms: all children's splits."""
    most = max(sums.shape[1] // 2, 1)
    size = min(_PARENTS, most) if platform() == "cpu" else most

    def search_some(done: Array, state: tuple[Array, _Splits]) -> tuple[Array, _Splits]:
        whole, part = (lax.dynamic_slice_in_dim(a, done * size, size, 1) for a in (sums, smaller))
        so_far = np.tri(len(part), dtype=part.dtype)  # a product is quicker than `cumsum`
        part = matmul(so_far, part.reshape(len(part), -1)).reshape(part.shape)
        # The smaller go in last, over any idle slots that were searched along with the larger.
        for own, start in ((whole - part, done * size), (part, done * size + parents)):
            found = zip(state[1], best(own))
            splits = _Splits(*(lax.dynamic_update_slice_in_dim(*pair, start, 0) for pair in found))
            state = lax.dynamic_update_slice_in_dim(state[0], own, start, 1), splits
        return state

    kinds = (jnp.int32, jnp.int32, sums.dtype, bool)
    blank = _Splits(*(jnp.zeros(sums.shape[1], kind) for kind in kinds))
    return lax.fori_loop(0, jnp.maximum(-(-parents // size), 1), search_some, (sums, blank))


def _best_splits(
    unit: Array, penalty: Array, usable: Array, left: Float[Array, "bins nodes d m"]
) -> _Splits:
    def worth(sums: Array) -> Array:
        *gradients, curvature = (sums[..., k] * unit[k] for k in range(len(unit)))
        return sum(gradient**2 for gradient in gradients) / (curvature + penalty)

    whole, nodes = left[-1:], jnp.arange(left.shape[1])
    gains = (worth(left) + worth(whole - left) - worth(whole)).reshape(len(left), -1)
    by_feature = jnp.max(gains, axis=0).reshape(len(nodes), -1) * usable[None]
    features = jnp.argmax(by_feature, axis=1).astype(jnp.int32)
    last = jnp.argmax(gains[:, nodes * left.shape[2] + features], axis=0).astype(jnp.int32)
    left_is_smaller = 2 * left[last, nodes, features, -1] < whole[0, nodes, features, -1]
    return _Splits(features, last, by_feature[nodes, features], left_is_smaller)


def _goes_right(levels: Int[Array, "d n"], splits: Tree, node: Int[Array, "n"]) -> Bool[Array, "n"]:
    feature, threshold = (rows_of(part, node) for part in splits)
    return jnp.take_along_axis(levels, feature[None], 0, mode="promise_in_bounds")[0] > threshold


def leaf_of(levels: Int[Array, "d n"], splits: Tree) -> Int[Array, "n"]:
    """Each row's leaf."""
    inner, root = len(splits.features), jnp.zeros(levels.shape[1], jnp.int32)

    def descend(_: int, node: Array) -> Array:
        return 2 * node + 1 + _goes_right(levels, splits, node)

    return lax.fori_loop(0, inner.bit_length(), descend, root) - inner


def add_trees(
    levels: Int[Array, "d n"], base: Float[Array, "m"], splits: Tree, leaves: Array, count: Any
) -> Float[Array, "n m"]:
    """`base`, plus each row's leaf in the first `count` of many trees."""

    def add(batch: Array, total: Array) -> Array:
        own = batch * _WALKED + jnp.arange(_WALKED)
        leaf = jax.vmap(leaf_of, (None, 0))(levels, Tree(*(part[own] for part in splits)))
        steps = leaves[own].astype(total.dtype) * (own < count)[:, None, None]
        return total + jnp.sum(jax.vmap(rows_of)(steps, leaf), axis=0)

    return lax.fori_loop(0, -(-count // _WALKED), add, jnp.tile(base, (levels.shape[1], 1)))
