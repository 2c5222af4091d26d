"""Features as small whole numbers, for trees."""

import jax.numpy as jnp
from jax import lax

from slem_jax._core.linalg import column_range, matmul, weighted_mean
from slem_jax._core.pytree import pytree
from slem_jax._core.rows import spread_rows
from slem_jax._core.shapes import Array, Bool, Float, Int

SAMPLE = 32_768  # rows that are sorted to place the edges: 32 for each
KNOTS, LEVELS = 1024, 4096  # far finer than a histogram's bins, and still within int16
FEW_VALUES = 256  # a column with no more is searched for those that its sample lacks
_POWER_STEPS = 20  # for a principal axis, which need only put categories in order
_SMOOTHING = 20  # rows' worth of the overall class shares, added to each category's


@pytree
class Bins:
    """Each column's value as a level from 0 to `LEVELS`, or -1 for a missing value.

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
        def one_column(column: tuple[Array, ...]) -> Array:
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
    """The bins, and which features vary."""
    x, used = lax.stop_gradient(x), weights[:, None] > 0
    low, high = column_range(x, used & ~jnp.isnan(x))
    rows, valid = spread_rows(weights, SAMPLE)

    def edges_of(column: Array) -> tuple[Array, Array]:
        known = used[:, 0] & ~jnp.isnan(column)
        sample = jnp.where(valid & known[rows], column[rows], jnp.inf)
        ordered = jnp.sort(sample)
        if len(column) > SAMPLE:
            ordered = _with_rare_values(ordered, jnp.where(known, column, jnp.inf))
        new = (ordered[1:] > ordered[:-1]) & jnp.isfinite(ordered[1:])
        # Few values get an edge each. Many share them, by quantile.
        quantile = (
            jnp.arange(len(sample)) * (KNOTS - 1) // jnp.maximum(jnp.sum(sample < jnp.inf), 1)
        )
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
    """An edge that parts two values, even if no float lies between them."""
    middle = low / 2 + high / 2
    return jnp.where(middle < high, middle, low)


def _with_rare_values(ordered: Array, column: Array) -> Array:
    """In place of a sorted sample of few values, each value of the whole column, then infinity."""

    def add_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        count, values = state
        above = jnp.where(column > values[count], column, jnp.inf)
        return count + 1, values.at[count + 1].set(jnp.min(above))

    def goes_on(state: tuple[Array, Array]) -> Array:
        return few & (state[0] < FEW_VALUES) & (state[1][state[0]] < jnp.inf)

    few = jnp.sum(ordered[1:] > ordered[:-1]) <= FEW_VALUES
    start = jnp.full_like(ordered, jnp.inf).at[0].set(jnp.min(column))
    count, values = lax.while_loop(goes_on, add_next, (jnp.int32(0), start))
    return jnp.where(few & (values[count] == jnp.inf), values, ordered)


def _bundle(is_set: Bool[Array, "d n"], is_flag: Bool[Array, "d"]) -> Int[Array, "d"]:
    """Each column's leader: a flag joins the flags just before it unless a row has both set."""

    def step(state: tuple[Array, ...], column: tuple[Array, ...]) -> tuple[tuple, Array]:
        (taken, leader, is_open), (own, flag, index) = state, column
        joins = flag & is_open & ~jnp.any(taken & own)
        leader = jnp.where(joins, leader, index)
        return ((taken & joins) | own, leader, flag), leader

    start = (jnp.zeros_like(is_set[0]), jnp.int32(0), jnp.array(False))
    return lax.scan(step, start, (is_set, is_flag, jnp.arange(len(is_flag), dtype=jnp.int32)))[1]


def _places(is_set: Bool[Array, "d n"], leaders: Array, one_hot: Array, weights: Array) -> Array:
    """Each category's place in its bundle, along the first principal axis of their class shares."""
    member = is_set * weights[None]
    counts = jnp.sum(member, axis=1, keepdims=True)
    centred = one_hot - weighted_mean(one_hot, weights)[None]
    effects = matmul(member, centred) / (counts + _SMOOTHING)

    def iterate(_: int, axes: Array) -> Array:
        pulls = counts * effects * jnp.sum(effects * axes, axis=1, keepdims=True)
        axes = jnp.zeros_like(axes).at[leaders].add(pulls)[leaders]
        return axes / (jnp.linalg.norm(axes, axis=1, keepdims=True) + 1e-20)

    arbitrary = jnp.cos(jnp.arange(effects.shape[1], dtype=effects.dtype))
    start = jnp.broadcast_to(arbitrary, effects.shape)
    scores = jnp.sum(effects * lax.fori_loop(0, _POWER_STEPS, iterate, start), axis=1)
    return jnp.argsort(jnp.lexsort((scores, leaders))) - leaders
