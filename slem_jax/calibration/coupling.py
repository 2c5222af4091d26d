"""Dependence between dimensions, laid over their marginals without changing them.

A table starts as the product of the marginals times one factor for each joint class. Raking
(iterative proportional fitting) then scales it back to the marginals, one dimension at a time.
"""

import math

import jax.numpy as jnp
from jax import lax

from slem_jax._core.clusters import first_copies
from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.dependence import LearnedGrouping
from slem_jax.labels.grouping import Grouping, Layout, membership, one_hot_groups
from slem_jax.labels.segments import IMPOSSIBLE, repeat_segments, segment_log_softmax, segment_sums
from slem_jax.labels.space import LabelSpace, class_layout

SWEEPS, FITTING_SWEEPS = 6, 12  # over a group's dimensions; more match the marginals more closely
FEWEST_FITTING_STEPS, MOST_STEPS = 36, 256  # the factors need some to settle; each costs a product
NEGLIGIBLE = 1e-6  # a class that the table all but lacks is not chased
LOWEST_LOG = -1e4  # stands for ln 0, which a product with 0 would turn to NaN
EM_STEPS = 30  # each is cheap, and only three numbers are fitted
PRIOR_ROWS = 2.0  # seen and expected, added to each joint class: they hold its factor near 1
MOST_LISTED, MOST_DIMS = 256, 64  # of a list of whole combinations, which each prediction holds


@pytree
class Coupling:
    """From marginals to the distributions of a layout's groups.

    Attributes:
        factors: (s,), how much likelier each joint class is than its members make it.
        steps: The raking steps. In each, every group fits one of its dimensions.
    """

    layout: Layout
    factors: Array
    steps: int = static()

    def __call__(self, log_marginals: Float[Array, "n classes"]) -> Float[Array, "n s"]:
        start, marginals = self._start(log_marginals), jnp.exp(log_marginals)
        steps = jnp.arange(self.steps)
        table, _ = lax.scan(lambda table, i: (self._rake(table, marginals, i), None), start, steps)
        totals = repeat_segments(segment_sums(table, self.layout.sizes), self.layout.sizes)
        return table / jnp.where(totals == 0, 1, totals)

    def _start(self, log_marginals: Float[Array, "n classes"]) -> Float[Array, "n s"]:
        allowed, members = self.factors > 0, membership(self.layout, self.factors.dtype)
        logs = matmul(jnp.maximum(log_marginals, LOWEST_LOG), members.T)
        logs += jnp.log(jnp.where(allowed, self.factors, 1))[None]
        logs = jnp.where(allowed[None], logs, IMPOSSIBLE)
        return jnp.exp(segment_log_softmax(logs, self.layout.sizes)) * allowed[None]

    def _rake(
        self, table: Float[Array, "n s"], marginals: Array, step: Array
    ) -> Float[Array, "n s"]:
        owners, members = jnp.asarray(self.layout.owners), membership(self.layout, table.dtype)
        together = owners[:, None] == owners[None]
        due = jnp.sum(jnp.tril(together, -1), axis=1) == step % jnp.sum(together, axis=1)
        ratios = (marginals + NEGLIGIBLE) / (matmul(table, members) + NEGLIGIBLE)
        ratios *= due[class_layout(self.layout.space)[0]][None]
        return table * (matmul(ratios, members.T) + (jnp.sum(members, axis=1) == 0)[None])


def fit_coupling(
    layout: Layout, allowed: Array, log_marginals: Array, y: Array, weights: Array, widest: int
) -> tuple[Coupling, Float[Array, "n k"]]:
    """Fit the factors to held-out rows, by raking them and the rows in turn.

    `widest` is the most dimensions in a group. Also returns the chance that each row's labels have
    under each group, with that row's own part in the factors taken out.
    """
    dtype, sizes, owners = weights.dtype, layout.sizes, jnp.asarray(layout.owners)
    most_steps = max(MOST_STEPS, widest)
    start = Coupling(layout, allowed.astype(dtype), min(SWEEPS * widest, most_steps))
    hits, marginals = one_hot_groups(layout, y, dtype), jnp.exp(log_marginals)
    # A row counts for the groups whose labels it has.
    in_group = owners[:, None] == jnp.arange(len(sizes))[None]
    lacks = matmul((y < 0).astype(dtype), in_group.astype(dtype))
    counted = repeat_segments(segment_sums(hits, sizes) * (lacks == 0), sizes) * weights[:, None]
    seen = jnp.sum(counted * hits, axis=0)

    def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        table, factors = start._rake(state[0], marginals, index), state[1]
        expected = jnp.sum(counted * table, axis=0) / factors
        new = (seen + PRIOR_ROWS) / (expected + PRIOR_ROWS)
        return (table * (new / factors)[None], new), None

    steps = jnp.arange(min(max(FITTING_SWEEPS * widest, FEWEST_FITTING_STEPS), most_steps))
    (table, factors), _ = lax.scan(step, (start._start(log_marginals), jnp.ones_like(seen)), steps)
    others = 1 - jnp.minimum(weights[:, None] / (seen[None] + PRIOR_ROWS), 1)
    chances = segment_sums(table * hits * others, sizes)
    return Coupling(layout, factors * allowed, start.steps), chances


def widest_group(layout: Layout) -> int:
    """The most dimensions that one group has, or may have."""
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
