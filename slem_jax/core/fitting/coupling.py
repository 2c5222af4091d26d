"""Fitting a `Coupling` to held-out rows, a list of whole combinations, and the parts' weights."""

import math

import jax.numpy as jnp
from jax import lax

from slem_jax.core.clusters import first_copies
from slem_jax.core.joint.imposing import LOWEST_LOG, Coupling
from slem_jax.core.labels.dependence import LearnedGrouping
from slem_jax.core.labels.grouping import Grouping, Layout, one_hot_groups
from slem_jax.core.labels.segments import repeat_segments, segment_sums
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.linalg import matmul
from slem_jax.core.rows import Rows
from slem_jax.core.shapes import Array, Float, Int

SWEEPS, FITTING_SWEEPS = 6, 12  # over a group's targets; more match the marginals more closely
FEWEST_FITTING_STEPS, MOST_STEPS = 36, 256  # the factors need some to settle; each costs a product
EM_STEPS = 30  # each is cheap, and only three numbers are fitted
PRIOR_ROWS = 2.0  # seen and expected, added to each joint class: they hold its factor near 1
MOST_LISTED, MOST_TARGETS = 256, 64  # of a list of whole combinations, which each prediction holds


def fit_coupling(
    layout: Layout, allowed: Array, log_marginals: Array, y: Array, weights: Array, widest: int
) -> tuple[Coupling, Float[Array, "n k"]]:
    """Fit the factors to held-out rows, by raking them and the rows in turn.

    `widest` is the most targets in a group. Also returns the chance that each row's labels have
    under each group, with that row's own part in the factors taken out.
    """
    dtype, sizes, owners = weights.dtype, layout.sizes, jnp.asarray(layout.owners)
    most_steps = max(MOST_STEPS, widest)
    plain = Coupling(layout, allowed.astype(dtype), min(SWEEPS * widest, most_steps))
    hits, marginals = one_hot_groups(layout, y, dtype), jnp.exp(log_marginals)
    # A row counts for the groups whose labels it has.
    in_group = owners[:, None] == jnp.arange(len(sizes))[None]
    lacks = matmul((y < 0).astype(dtype), in_group.astype(dtype))
    counted = repeat_segments(segment_sums(hits, sizes) * (lacks == 0), sizes) * weights[:, None]
    seen = jnp.sum(counted * hits, axis=0)

    def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        table, factors = plain.rake(state[0], marginals, index), state[1]
        expected = jnp.sum(counted * table, axis=0) / factors
        new = (seen + PRIOR_ROWS) / (expected + PRIOR_ROWS)
        return (table * (new / factors)[None], new), None

    steps = jnp.arange(min(max(FITTING_SWEEPS * widest, FEWEST_FITTING_STEPS), most_steps))
    (table, factors), _ = lax.scan(step, (plain.start(log_marginals), jnp.ones_like(seen)), steps)
    others = 1 - jnp.minimum(weights[:, None] / (seen[None] + PRIOR_ROWS), 1)
    chances = segment_sums(table * hits * others, sizes)
    return Coupling(layout, factors * allowed, plain.steps), chances


def widest_group(layout: Layout) -> int:
    """The most targets that one group has, or may have."""
    if isinstance(layout, Grouping):
        return max(map(len, layout.groups))
    return min(layout.space.n_dims, max(int(math.log2(max(layout.sizes))), 1))


def list_combinations(rows: Rows, space: LabelSpace) -> tuple[LearnedGrouping, Int[Array, "n"]]:
    """The commonest whole combinations of labels, as one group; and each row's number of twins."""
    used = (rows.weights > 0) & jnp.all(rows.y >= 0, axis=1)
    first = first_copies(rows.y, used)
    counts = jnp.zeros(len(first), jnp.int32).at[first].add(used)
    size = min(MOST_LISTED, math.prod(space.classes), len(first))
    listed, places = lax.top_k(counts, size)
    table = jnp.where(listed[:, None] > 0, rows.y[places], -1)
    owners = jnp.zeros(space.n_dims, jnp.int32)
    return LearnedGrouping(owners, table, listed > 0, space, (size,)), counts[first] - 1


def part_shares(
    log_chances: Float[Array, "n parts"], weights: Float[Array, "n"]
) -> Float[Array, "parts"]:
    """The weights of a joint's parts, by EM on each row's chance under each.

    Every part but the last, which is the list, shares in one more row. So the list's weight stays
    under 1, and a combination that was merely not seen stays possible. Where the parts explain the
    rows alike, the list keeps about the share of rows that it covers.
    """
    others = log_chances.shape[1] - 1
    prior = jnp.append(jnp.full(others, 1 / others, weights.dtype), 0)
    total, logs = jnp.sum(weights) + 1, jnp.maximum(log_chances, LOWEST_LOG)
    chances = jnp.exp(logs - jnp.max(logs, axis=1, keepdims=True))

    def improve(_: int, shares: Array) -> Array:
        own = shares[None] * chances
        own /= jnp.sum(own, axis=1, keepdims=True) + jnp.finfo(own.dtype).tiny
        return (matmul(weights, own) + prior) / total

    covered = matmul(weights, (logs[:, -1] > LOWEST_LOG).astype(total.dtype)) / total
    return lax.fori_loop(0, EM_STEPS, improve, (prior * (1 - covered)).at[-1].set(covered))
