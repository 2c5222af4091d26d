"""This module does the arithmetic of one product of groups for each row, in logs.

A `layout` is the `Grouping`, and `logs` is (n, s): ln of each group's *table*, which is a
distribution over its joint classes. Trees of rules may run between some of the groups. A group
outside the trees draws its joint class from its own table. A node of a tree draws from its table
too, but only among the classes that its parent's class allows.
"""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool, Float, Int
from slem_jax.core.labels.forest import TINY, Forest
from slem_jax.core.labels.grouping import (
    Grouping,
    forest_of,
    labels_of,
    marginals,
    membership,
    one_hot_groups,
)
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    ZERO,
    floored_log,
    is_possible,
    repeat_segments,
    segment_argmax,
    segment_log_softmax,
    segment_logsumexp,
    segment_totals,
)
from slem_jax.core.linalg import matmul

_FLOOR = 1e-12  # keeps the logarithm of a marginal finite


class Nodes(NamedTuple):
    """This record says where a forest's nodes lie in a grouping.

    Attributes:
        forest: The forest.
        groups: (nodes,), each node's group.
        columns: (nodes, K), the column of each of a node's classes, or -1 for padding.
    """

    forest: Forest
    groups: np.ndarray
    columns: np.ndarray

    def take(
        self, values: Float[Array, "n s"], fill: float = IMPOSSIBLE
    ) -> Float[Array, "nodes K n"]:
        """Return the nodes' columns of `values` in the forest's shape, padded with `fill`."""
        return jnp.where(self.columns[..., None] >= 0, values.T[self.columns], fill)

    def put(self, values: Array, new: Array) -> Array:
        """Return the (n, s) `values` with the nodes' columns replaced by `new`, (nodes, K, n)."""
        real, source = np.nonzero(self.columns >= 0), np.arange(values.shape[1])
        source[self.columns[real]] = values.shape[1] + np.arange(len(real[0]))
        return jnp.vstack([values.T, new[real]])[source].T


@functools.lru_cache(16)
def nodes_of(layout: Grouping) -> Nodes | None:
    """Return where the forest's nodes lie in the layout, or None if no tree links its groups."""
    if (forest := forest_of(layout.space, layout)) is None:
        return None
    sizes = np.array(layout.sizes)
    groups, classes = layout.owners[forest.targets], np.arange(forest.allowed.shape[2])
    columns = (np.cumsum(sizes) - sizes)[groups, None] + classes
    columns = np.where(classes < sizes[groups, None], columns, -1)
    return Nodes(forest, groups, columns.astype(np.int32))


def log_tables(layout: Grouping, p: Float[Array, "n s"]) -> Float[Array, "n s"]:
    """Return ln of the tables under which each group has the distribution p, as the rules allow."""
    if (nodes := nodes_of(layout)) is None:
        return floored_log(p)
    tables = nodes.forest.tables(nodes.take(p, 0))
    return segment_log_softmax(jnp.log(nodes.put(p, tables) + TINY), layout.sizes)


def normalised(layout: Grouping, logits: Float[Array, "n s"]) -> Float[Array, "n s"]:
    """Return ln of the tables that are a softmax of the logits within each group."""
    return segment_log_softmax(logits, layout.sizes)


def potentials(layout: Grouping, logs: Float[Array, "n s"]) -> Float[Array, "n s"]:
    """Return terms whose sum over an allowed combination's columns is its ln p."""
    nodes = nodes_of(layout)
    return logs if nodes is None else nodes.put(logs, nodes.forest.potentials(nodes.take(logs)))


def log_marginals(layout: Grouping, logs: Float[Array, "n s"]) -> Float[Array, "n s"]:
    """Return ln p of each group's joint classes, from ln of the tables."""
    nodes = nodes_of(layout)
    return logs if nodes is None else nodes.put(logs, nodes.forest.marginals(nodes.take(logs)))


def options(layout: Grouping, joint_classes: Int[Array, "n k"]) -> Bool[Array, "n s"]:
    """Tell which joint classes each group may have, given its parent's in `joint_classes`."""
    every = jnp.ones((joint_classes.shape[0], sum(layout.sizes)), bool)
    if (nodes := nodes_of(layout)) is None:
        return every
    return nodes.put(every, nodes.forest.options(joint_classes.T[nodes.groups]))


def log_chances(layout: Grouping, logs: Float[Array, "n c s"], y: Array) -> Float[Array, "n c m"]:
    """Return each component's ln p of combinations (m, q) or (n, m, q), or `IMPOSSIBLE`."""
    picks = one_hot_groups(layout, y.reshape(-1, y.shape[-1]), logs.dtype)
    choices = options(layout, segment_argmax(picks, layout.sizes))
    whole = (jnp.sum(picks * choices, axis=1) == len(layout.sizes)).reshape(y.shape[:-1])
    if layout.space.has_graph:  # a node counts only where its parents leave it a choice
        picks *= segment_totals(choices, layout.sizes) > 1
    else:
        logs = potentials(layout, logs.reshape(-1, logs.shape[2])).reshape(logs.shape)
    picks = picks.reshape(*y.shape[:-1], picks.shape[1]).swapaxes(-1, -2)
    whole = whole[:, None] if y.ndim == 3 else whole[None, None]
    return jnp.where(whole, matmul(logs, picks), IMPOSSIBLE)


def reweigh(
    layout: Grouping, logs: Float[Array, "n s"], evidence: Float[Array, "n s"]
) -> tuple[Float[Array, "n s"], Float[Array, " n"]]:
    """Weight each joint class by exp(evidence), and normalise each group's table again.

    Return ln of the new tables, and ln of each row's expected weight, which for known labels is
    their probability.

    Where a group gave the evidence no probability, its other targets keep their own probabilities.
    """
    terms = jnp.maximum(logs + evidence, IMPOSSIBLE)
    totals = segment_logsumexp(terms, layout.sizes)
    if not layout.is_plain:
        apart = by_joint_class(layout, jnp.log(marginals(layout, jnp.exp(logs)) + _FLOOR))
        ruled_out = repeat_segments(totals < ZERO / 2, layout.sizes) & is_possible(terms)
        terms = jnp.where(ruled_out, apart, terms)
    if (nodes := nodes_of(layout)) is None:
        return segment_log_softmax(terms, layout.sizes), jnp.sum(totals, axis=1)
    beliefs, total = nodes.forest.reweigh(nodes.take(logs), nodes.take(evidence, 0))
    outside = np.setdiff1d(np.arange(len(layout.sizes)), nodes.groups)
    tables = segment_log_softmax(nodes.put(terms, beliefs), layout.sizes)
    return tables, total + jnp.sum(totals[:, outside], axis=1)


def pick(layout: Grouping, scores: Float[Array, "n s"]) -> Int[Array, "n k"]:
    """Return each group's joint class of highest score among its `options`, parents first."""
    picks = segment_argmax(scores, layout.sizes)
    if (nodes := nodes_of(layout)) is None:
        return picks
    return picks.at[:, nodes.groups].set(nodes.forest.pick(nodes.take(scores)).T)


def best_sums(layout: Grouping, terms: Float[Array, "n s"], count: int) -> Int[Array, "n count q"]:
    """Return the `count` allowed combinations with the highest sums of terms, padded with -1.

    Each is an earlier one with one more deviation from the best choices, in a later group than
    its others (Nilsson, 1998). So a deviation's cost is known beforehand, and none comes twice.
    """
    scores, sizes = lax.stop_gradient(terms), np.array(layout.sizes)
    turns = np.arange(len(sizes))
    if (nodes := nodes_of(layout)) is not None:
        # Each term gets the best that can follow below it, so that `pick` finds the best sum.
        scores = nodes.put(scores, nodes.forest.upward(nodes.take(scores), jnp.max)[0])
        turns[nodes.groups] = len(sizes) + np.arange(len(nodes.groups))  # parents first
    (n, s), rows = scores.shape, jnp.arange(scores.shape[0])
    if count == 1:
        return labels_of(layout, pick(layout, scores))[:, None]
    order, columns = jnp.asarray(np.repeat(turns, sizes)), jnp.arange(s)[None]
    starts = (np.cumsum(sizes) - sizes)[None]

    def add(state: Any, index: Array) -> tuple[Any, Array]:
        """Take the best deviation that is left, and record the totals of those that follow it."""
        # For each combination so far: its deviations, the totals of one more, and their best.
        deviations, totals, best = state
        source = jnp.argmax(best, axis=1)
        column = jnp.argmax(totals[rows, source], axis=1)
        total = jnp.where(index == 0, 0, best[rows, source])
        forced = (deviations[rows, source] | (columns == column[:, None])) & (index > 0)
        picks = pick(layout, jnp.where(forced, jnp.inf, scores))

        taken = picks + starts
        losses = repeat_segments(jnp.take_along_axis(scores, taken, axis=1), layout.sizes) - scores
        later = order[None] > jnp.where(index == 0, -1, order[column])[:, None]
        other = options(layout, picks) & (repeat_segments(taken, layout.sizes) != columns)
        own = jnp.where(later & other & is_possible(scores), total[:, None] - losses, -jnp.inf)
        totals = totals.at[rows, source, column].set(-jnp.inf).at[:, index].set(own)
        best = best.at[rows, source].set(jnp.max(totals[rows, source], axis=1))
        best = best.at[:, index].set(own.max(axis=1))
        state = deviations.at[:, index].set(forced), totals, best
        return state, jnp.where(total[:, None] > -jnp.inf, labels_of(layout, picks), -1)

    blank = jnp.full((n, count, s), -jnp.inf, scores.dtype)
    return lax.scan(add, (blank > 0, blank, blank[..., 0]), jnp.arange(count))[1].swapaxes(0, 1)


def by_joint_class(layout: Grouping, values: Float[Array, "n classes"]) -> Float[Array, "n s"]:
    """Return, for each joint class, the sum of the values of the classes that it is made of."""
    return values if layout.is_plain else matmul(values, membership(layout, values.dtype).T)
