"""This module bins the features, grows a tree on their histograms, and sends rows down trees.

`Bins` turns each feature into a small whole number, its level. A tree then grows one depth at a
time, and each node has a slot. When w nodes are split, the larger child of slot s keeps that slot,
and the smaller takes s + w. Only the rows that moved are counted again: the larger child's
histogram is its parent's less its sibling's, as in LightGBM. Under a mesh, each device counts its
own rows, and only the histograms travel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool, Float, Int, Shaped
from slem_jax.core.devices import platform
from slem_jax.core.hashing import uniform
from slem_jax.core.linalg import column_range, matmul, weighted_mean
from slem_jax.core.pytree import pytree
from slem_jax.core.rows import spread_rows, sum_rows

_PARENTS, _ROWS = 8, 512  # worked on at a time on a CPU, so that little is done for idle ones
_MANY = 2**16  # rows; fewer get over a hundred units each when they are quantised
_WALKED = 16  # trees at a time in a prediction; one at a time, few rows would mostly wait
SAMPLE = 32_768  # rows that are sorted to place the edges: 32 for each
KNOTS, LEVELS = 1024, 4096  # far finer than a histogram's bins, and still within int16
FEW_VALUES = 256  # a column with no more is searched for those that its sample lacks
_POWER_STEPS = 20  # for a principal axis, which need only put categories in order
_SMOOTHING = 20  # rows' worth of the overall class shares, added to each category's


@pytree
class Bins:
    """Bins map each feature's value to a level from 0 to `LEVELS`, and a missing value to -1.

    A run of flags of which no two are ever set together, as one-hot columns are, is bundled into
    one feature, which takes the place of the first of them.

    Attributes:
        edges: (d, knots), rising. A value past i of them gets the level i * step.
        steps: (d,). For a flag, the level of its category; its other edges are infinite.
        leaders: (d,), the column that each is added to.
    """

    edges: Array
    steps: Array
    leaders: Array

    def __call__(self, x: Float[Array, "n d"]) -> Int[Array, "d n"]:
        """Return the rows' levels, with one line for each feature."""

        def one_column(column: tuple[Array, ...]) -> Array:
            """Return the levels of one column, before any bundling."""
            values, edges, step, alone = column
            count = lax.cond(
                jnp.isinf(edges[1]),
                lambda: (values > edges[0]).astype(jnp.int32),
                lambda: jnp.searchsorted(edges, values).astype(jnp.int32),
            )
            missing = jnp.where(alone, -1, 0)
            return jnp.where(jnp.isnan(values), missing, count * step).astype(jnp.int16)

        alone = jnp.bincount(self.leaders, length=len(self.leaders))[self.leaders] == 1
        levels = lax.map(one_column, (x.T, self.edges, self.steps, alone))
        return jnp.full_like(levels, -1).at[self.leaders].max(levels)


def fit_bins(
    x: Float[Array, "n d"], one_hot: Array, weights: Array
) -> tuple[Bins, Bool[Array, "d"]]:
    """Place the edges and bundle the flags. Return the bins, and which features vary."""
    x, used = lax.stop_gradient(x), weights[:, None] > 0
    low, high = column_range(x, used & ~jnp.isnan(x))
    rows, valid = spread_rows(weights, SAMPLE)

    def edges_of(column: Array) -> tuple[Array, Array]:
        """Return one column's edges, padded with infinity, and how many there are."""
        known = used[:, 0] & ~jnp.isnan(column)
        sample = jnp.where(valid & known[rows], column[rows], jnp.inf)
        ordered = jnp.sort(sample)
        if len(column) > SAMPLE:
            ordered = _with_rare_values(ordered, jnp.where(known, column, jnp.inf))
        new = (ordered[1:] > ordered[:-1]) & jnp.isfinite(ordered[1:])
        # Few values get an edge each. Many share them, by quantile.
        filled = jnp.maximum(jnp.sum(sample < jnp.inf), 1)
        quantile = jnp.arange(len(sample)) * (KNOTS - 1) // filled
        first = jnp.searchsorted(ordered, ordered[:-1])
        new &= (jnp.sum(new) < KNOTS) | (quantile[1:] > quantile[first])
        middles = jnp.pad(_between(ordered[:-1], ordered[1:]), (0, 1), constant_values=jnp.inf)
        (places,) = jnp.nonzero(new, size=KNOTS, fill_value=-1)
        return middles[places], jnp.sum(new, dtype=jnp.int32)

    is_flag = (high > low) & ~jnp.any(used & (x > low[None]) & (x < high[None]), axis=0)
    top = _between(low, high)
    flag_edges = jnp.full((len(top), KNOTS), jnp.inf, x.dtype).at[:, 0].set(top)
    edges, counts = lax.map(
        lambda a: lax.cond(a[0], lambda: (a[1], jnp.int32(1)), lambda: edges_of(a[2])),
        (is_flag, flag_edges, x.T),
    )
    is_set = (used & is_flag[None] & (x > top[None])).T
    leaders = _bundle(is_set, is_flag)
    sizes = jnp.bincount(leaders, length=len(leaders))
    places = _places(is_set, leaders, one_hot, weights) + 1
    category_levels = places * (LEVELS - 1) // sizes[leaders]
    steps = jnp.where(is_flag, category_levels, (LEVELS - 1) // jnp.maximum(counts, 1))
    varies = (sizes > 0) & ((counts > 0) | (jnp.any(used & jnp.isnan(x), axis=0) & (high >= low)))
    return Bins(edges, steps.astype(jnp.int32), leaders), varies


def _between(low: Array, high: Array) -> Array:
    """Return an edge that parts two values, even if no float lies between them."""
    middle = low / 2 + high / 2
    return jnp.where(middle < high, middle, low)


def _with_rare_values(ordered: Array, column: Array) -> Array:
    """Replace a sorted sample by the column's distinct values, if there are few of those.

    They are padded with infinity. Otherwise the sample comes back as it is.
    """

    def add_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Append the column's next higher value."""
        count, values = state
        above = jnp.where(column > values[count], column, jnp.inf)
        return count + 1, values.at[count + 1].set(jnp.min(above))

    def goes_on(state: tuple[Array, Array]) -> Array:
        """Tell whether there may be another value, and room for it."""
        return few & (state[0] < FEW_VALUES) & (state[1][state[0]] < jnp.inf)

    few = jnp.sum(ordered[1:] > ordered[:-1]) <= FEW_VALUES
    start = jnp.full_like(ordered, jnp.inf).at[0].set(jnp.min(column))
    count, values = lax.while_loop(goes_on, add_next, (jnp.int32(0), start))
    return jnp.where(few & (values[count] == jnp.inf), values, ordered)


def _bundle(is_set: Bool[Array, "d n"], is_flag: Bool[Array, "d"]) -> Int[Array, "d"]:
    """Find each column's leader. A flag joins the flags just before it unless a row has both."""

    def step(state: tuple[Array, ...], column: tuple[Array, ...]) -> tuple[tuple, Array]:
        """Add one column to the open bundle, or let it start another."""
        (taken, leader, is_open), (own, flag, index) = state, column
        joins = flag & is_open & ~jnp.any(taken & own)
        leader = jnp.where(joins, leader, index)
        return ((taken & joins) | own, leader, flag), leader

    start = (jnp.zeros_like(is_set[0]), jnp.int32(0), jnp.array(False))
    return lax.scan(step, start, (is_set, is_flag, jnp.arange(len(is_flag), dtype=jnp.int32)))[1]


def _places(is_set: Bool[Array, "d n"], leaders: Array, one_hot: Array, weights: Array) -> Array:
    """Order the categories of each bundle along the first principal axis of their class shares."""
    member = is_set * weights[None]
    counts = jnp.sum(member, axis=1, keepdims=True)
    centred = one_hot - weighted_mean(one_hot, weights)[None]
    effects = matmul(member, centred) / (counts + _SMOOTHING)

    def iterate(_: int, axes: Array) -> Array:
        """Take one step of the power method, for all the bundles at once."""
        pulls = counts * effects * jnp.sum(effects * axes, axis=1, keepdims=True)
        axes = jnp.zeros_like(axes).at[leaders].add(pulls)[leaders]
        return axes / (jnp.linalg.norm(axes, axis=1, keepdims=True) + 1e-20)

    arbitrary = jnp.cos(jnp.arange(effects.shape[1], dtype=effects.dtype))
    start = jnp.broadcast_to(arbitrary, effects.shape)
    scores = jnp.sum(effects * lax.fori_loop(0, _POWER_STEPS, iterate, start), axis=1)
    return jnp.argsort(jnp.lexsort((scores, leaders))) - leaders


class Tree(NamedTuple):
    """A tree holds the splits of a full binary tree's inner nodes, breadth first.

    A row goes right if its level in the node's feature is past the node's threshold.
    """

    features: Array
    thresholds: Array


class _Splits(NamedTuple):
    """This holds each slot's best feature, last bin on the left, gain, and smaller side."""

    features: Array
    last: Array
    gains: Array
    left_is_smaller: Array


class _Growth(NamedTuple):
    """This is the state of a growing tree, with the gain that each feature has brought so far."""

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
    """Return `table[index]`, without the cost of allowing for an index that is out of range."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def quantise(values: Float[Array, "n m"]) -> tuple[Float[Array, "n m"], Float[Array, "m"]]:
    """Round the columns to whole numbers, whose sums are exact in any order. Return units too.

    Many rows get few units each, so those are rounded up or down at random, to keep their sum. A
    unit is a power of two, so that it too does not depend on the order of a sum.
    """
    total = jnp.maximum(matmul(jnp.ones_like(values[:, 0]), jnp.abs(values)), 1e-20)
    unit = jnp.exp2(jnp.ceil(jnp.log2(total) - 23.5))  # float32 counts exactly up to 2^24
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
    """Grow the tree whose splits most reduce the squared error of the sketched gradients.

    Args:
        levels: (d, n), the features' levels, from `Bins`.
        offsets: (d,), from 0 to 1. They shift the histograms' few bins, so that over many trees a
            split can fall at any level.
        sketch: (n, m), columns of gradients, then one of curvatures.
        depth: The number of splits from the root to a leaf.
        penalty: The curvature that is added to each side of a split.
        n_bins: The bins in a histogram. The first is for missing values, and the last takes the
            offset.
        allowed: (depth, d), the features that may be split on at each depth; by default all.

    Returns:
        The tree; each row's leaf, (n,); and each feature's total gain, (d,).
    """
    span = LEVELS // (n_bins - 2)
    shifts, slots = (offsets * span).astype(jnp.int32), jnp.arange(2 ** (depth - 1))
    bins = jnp.where(levels < 0, 0, (levels + shifts[:, None]) // span + 1)
    bins = jnp.minimum(bins, n_bins - 1).astype(jnp.uint8).T
    counts, unit = quantise(sketch)
    counted = sketch[:, -1] > 0

    def add_level(level: Array, old: _Growth) -> _Growth:
        """Split every node at one depth, and move the rows of each smaller child to a new slot."""
        width = 1 << level
        parents = width // 2  # none for the root, whose rows all count as having moved
        moved = counted & (old.slot >= parents)
        # One slot to spare keeps the bins from falling on the same lines of a CPU's cache.
        shape, rows = (n_bins, len(slots) // 2 + 1), (bins, counts, moved, old.slot - parents)
        smaller = sum_rows(lambda share: _histograms(*(share + shape)), rows, 1)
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
    n_bins: int,
    slots: int,
) -> Float[Array, "bins slots d m"]:
    """Sum the `wanted` rows by bin, slot and feature, in time that follows their number."""
    (n, d), m = bins.shape, counts.shape[1]
    size = min(_ROWS, n) if platform() == "cpu" else -(-n // 2)
    ranks = jnp.cumsum(wanted, dtype=jnp.int32)
    places, every = jnp.where(wanted, ranks - 1, n + size), jnp.arange(n, dtype=jnp.int32)
    rows = jnp.zeros(n + size + 1, jnp.int32).at[places].set(every, mode="promise_in_bounds")

    def add_block(block: Array, sums: Array) -> Array:
        """Add one block of the wanted rows to the sums."""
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
    """Find all the children's sums and splits, from the parents' sums and the `smaller` ones'."""
    most = max(sums.shape[1] // 2, 1)
    size = min(_PARENTS, most) if platform() == "cpu" else most

    def search_some(done: Array, state: tuple[Array, _Splits]) -> tuple[Array, _Splits]:
        """Search both children of the next few parents."""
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
    """Find each node's best split, from the sums of the rows in each bin and those before it."""

    def worth(sums: Array) -> Array:
        """Return the gain of a Newton step on some rows, |gradient|^2 / (curvature + penalty)."""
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
    """Tell whether each row goes right at its node."""
    feature, threshold = (rows_of(part, node) for part in splits)
    return jnp.take_along_axis(levels, feature[None], 0, mode="promise_in_bounds")[0] > threshold


def leaf_of(levels: Int[Array, "d n"], splits: Tree) -> Int[Array, "n"]:
    """Send each row down the tree, and return the index of its leaf."""
    inner, root = len(splits.features), jnp.zeros(levels.shape[1], jnp.int32)

    def descend(_: int, node: Array) -> Array:
        """Move each row to a child of its node."""
        return 2 * node + 1 + _goes_right(levels, splits, node)

    return lax.fori_loop(0, inner.bit_length(), descend, root) - inner


def add_trees(
    levels: Int[Array, "d n"], base: Float[Array, "m"], splits: Tree, leaves: Array, count: Any
) -> Float[Array, "n m"]:
    """Add to `base` the values of each row's leaves in the first `count` of a stack of trees."""

    def add(batch: Array, total: Array) -> Array:
        """Add the leaves of one batch of trees."""
        own = batch * _WALKED + jnp.arange(_WALKED)
        leaf = jax.vmap(leaf_of, (None, 0))(levels, Tree(*(part[own] for part in splits)))
        steps = leaves[own].astype(total.dtype) * (own < count)[:, None, None]
        return total + jnp.sum(jax.vmap(rows_of)(steps, leaf), axis=0)

    return lax.fori_loop(0, -(-count // _WALKED), add, jnp.tile(base, (levels.shape[1], 1)))
