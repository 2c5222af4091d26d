"""This module takes sums and maxima over large trees and hierarchies of rules on two targets each.

In a `Forest` each node has one parent, and messages that pass from level to level give every answer
exactly. In a `Graph` a binary node may have several parents.

Values have shape (nodes, K, n), in logs: K is the most classes of any node, and n counts rows, or
rows times components. Levels of like width share one scan, so that neither the depth nor the
number of nodes lengthens the program, and the work stays linear in the nodes.
"""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp

from slem_jax.core import Array, Bool, Float, Int
from slem_jax.core.labels.segments import IMPOSSIBLE, floored_log, is_possible

TINY = 1e-30  # a class of no probability stays possible, since the rules may leave no other
DOUBT = 0.005  # the most of a parent's mass that a likelier child leaves to its own absence
LEAST_DOUBT = 1e-5  # and the least, so that a child as likely as its parent is still not certain
STEPS = 8  # of raking a node's table; a hierarchy needs only the first
_LEAST = 1e-12  # a divisor whose square, as in a gradient, float32 still holds
_SLACK = 64  # idle nodes that a scan may have, beyond as many as it has real ones


class Run(NamedTuple):
    """A run holds consecutive levels of a forest, padded to one width so that they share a scan.

    Attributes:
        nodes: (levels, width), each level's nodes, padded with -1.
        parents: (levels, width), the place of each node's parent in the level above.
    """

    nodes: np.ndarray
    parents: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Forest:
    """A forest holds trees of rules, with a node for each of their targets, in order of depth.

    The roots hang under one imagined node, whose class is 0.

    Each node draws its class from its own table, among those that its parent's class allows. The
    parent's classes that allow the same are of one *kind*. A rule makes few kinds however many
    classes there are, so nothing here takes the square of the classes for each row.

    Attributes:
        targets: (nodes,), each node's target.
        parents: (nodes,), its parent's node, or -1.
        kinds: (nodes, K), the kind of each class of its parent.
        allowed: (nodes, kinds, K), the node's classes that each kind allows.
        runs: The levels, as the scans take them.
    """

    targets: np.ndarray
    parents: np.ndarray
    kinds: np.ndarray
    allowed: np.ndarray
    runs: list[Run]

    def options(self, classes: Int[Array, "nodes n"]) -> Bool[Array, "nodes K n"]:
        """Tell which classes each node may have, given its parent's class in `classes`."""
        above = jnp.where(self.parents[:, None] >= 0, classes[self.parents], 0)
        fits = above[:, None] == np.arange(self.kinds.shape[1])[None, :, None]
        is_kind = jnp.any(_members(self.kinds, self.allowed) & fits[:, None], axis=2)
        return jnp.any(self.allowed[..., None] & is_kind[:, :, None], axis=1)

    def tables(self, p: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        """Return tables under which each node keeps its marginal p, as far as its parent allows.

        In a hierarchy that is p(child) / p(parent). Simply dropping the forbidden combinations
        would make a parent likelier with each child that it has.
        """
        at_root = jnp.zeros_like(p[0]).at[0].set(1)
        above = jnp.where((self.parents < 0)[:, None, None], at_root[None], p[self.parents])
        above = jnp.sum(jnp.where(_members(self.kinds, self.allowed), above[:, None], 0), axis=2)
        offers = above[:, :, None] * self.allowed[..., None]  # (nodes, kind, class, n)
        forced = (self.allowed.sum(axis=2) == 1)[:, :, None, None]
        free = jnp.where(forced, 0, offers)
        left, most = p - jnp.sum(offers - free, axis=1), jnp.minimum(p, jnp.sum(free, axis=1))
        wanted = jnp.maximum(left, jnp.clip(-left, LEAST_DOUBT * most, DOUBT * most)) + TINY

        def rake(_: int, tables: Array) -> Array:
            """Scale the tables one step towards the wanted marginals."""
            totals = jnp.sum(self.allowed[..., None] * tables[:, None], axis=2, keepdims=True)
            tables = wanted / (jnp.sum(free / jnp.maximum(totals, _LEAST), axis=1) + _LEAST)
            return tables / jnp.sum(tables, axis=1, keepdims=True)

        return lax.fori_loop(0, STEPS, rake, jnp.ones_like(p))

    def potentials(self, logs: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        """Return terms that add up to ln p of any allowed combination, from ln of the tables.

        The sum over the classes that a node may draw depends on its parent's class alone, so it is
        charged to that.
        """
        totals, is_root = _by_class(_totals(self.allowed, logs), self.kinds), self.parents < 0
        payers = np.where(is_root, np.arange(len(is_root)), self.parents)
        charges = jnp.where(is_root[:, None, None], totals[:, :1], totals)
        return logs - jax.ops.segment_sum(charges, payers, len(payers))

    def upward(
        self, terms: Float[Array, "nodes K n"], reduce: Callable[..., Array]
    ) -> tuple[Float[Array, "nodes K n"], Float[Array, " n"]]:
        """Pass messages from the leaves to the roots, combining them by `reduce`.

        `reduce` is logsumexp or max. Return each class's term plus the reduction of all that lies
        below it, and each row's reduction over the whole forest.
        """

        def step(inbox: Array, own: Array, kinds: Array, allowed: Array, parents: Array) -> tuple:
            """Add the children's messages to one level's terms, and send its own upward."""
            beliefs = jnp.maximum(own + inbox, IMPOSSIBLE)
            messages = reduce(jnp.where(allowed[..., None], beliefs[:, None], IMPOSSIBLE), axis=2)
            return jax.ops.segment_sum(_by_class(messages, kinds), parents, len(inbox)), beliefs

        inbox, beliefs = self._walk(step, jnp.zeros_like(terms[:1]), terms, upward=True)
        return beliefs, inbox[0, 0]

    def reweigh(self, logs: Array, evidence: Array) -> tuple[Float[Array, "nodes K n"], Array]:
        """Weight each node's classes by exp(evidence), in one pass from the leaves to the roots.

        `logs` is ln of the tables, and both arguments are (nodes, K, n). Return the new tables as
        unnormalised logits, and ln of each row's expected weight, (n,).
        """
        return self.upward(self.potentials(logs) + evidence, logsumexp)

    def marginals(self, logs: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        """Return ln p of each node's classes, from ln of the tables."""

        def step(above: Array, own: Array, kinds: Array, allowed: Array, parents: Array) -> tuple:
            """Compute one level's log marginals from those of the level above."""
            above = jnp.where(_members(kinds, allowed), above[parents][:, None], IMPOSSIBLE)
            pairs = (logsumexp(above, axis=2) - _totals(allowed, own))[:, :, None] + own[:, None]
            found = logsumexp(jnp.where(allowed[..., None], pairs, IMPOSSIBLE), axis=1)
            return (jnp.maximum(found, IMPOSSIBLE),) * 2

        start = jnp.full_like(logs[:1], IMPOSSIBLE).at[:, 0].set(0)
        return self._walk(step, start, logs, upward=False)[1]

    def pick(self, scores: Float[Array, "nodes K n"]) -> Int[Array, "nodes n"]:
        """From the roots down, pick each node's best class among those that its parent allows."""

        def step(above: Array, own: Array, kinds: Array, allowed: Array, parents: Array) -> tuple:
            """Pick one level's classes, given those of the level above."""
            best = jnp.argmax(jnp.where(allowed[..., None], own[:, None], -jnp.inf), axis=2)
            found = jnp.take_along_axis(_by_class(best, kinds), above[parents][:, None], axis=1)
            return (found[:, 0].astype(jnp.int32),) * 2

        return self._walk(step, jnp.zeros_like(scores[:1, 0], jnp.int32), scores, upward=False)[1]

    def _walk(
        self, step: Callable, carry: Array, values: Array, upward: bool
    ) -> tuple[Array, Array]:
        """Scan `step(carry, values, kinds, allowed, parents)` over the levels, up or down.

        A step returns the next carry and its level's results. Return the last carry, and all the
        results in the order of the nodes.
        """
        found = []
        for nodes, parents in reversed(self.runs) if upward else self.runs:
            spare = max(nodes.shape[1] - len(carry), 0)
            carry = jnp.pad(carry[: nodes.shape[1]], [(0, spare)] + [(0, 0)] * (carry.ndim - 1))
            levels = (values[nodes], self.kinds[nodes], self.allowed[nodes], parents)
            carry, own = lax.scan(lambda c, level: step(c, *level), carry, levels, reverse=upward)
            found.append(own[np.nonzero(nodes >= 0)])
        return carry, jnp.concatenate(found[::-1] if upward else found)


@dataclasses.dataclass(frozen=True, eq=False)
class Graph(Forest):
    """A graph is a hierarchy of binary nodes, of which some have several parents.

    A node is present if all its parents are and its own coin, which is its table, says so. So it
    is present just if its own and all its ancestors' coins say so. That makes likelihoods,
    marginals and samples exact. The likeliest row is hard to find in general, so `potentials` and
    `upward` search the forest that keeps one parent of each node, and `pick` then obeys them all.

    Attributes:
        edges: (2, edges), pairs of a node and a parent.
        closure: (2, pairs), pairs of a node and itself or an ancestor.
        depth: The number of nodes on the longest path.
    """

    edges: np.ndarray
    closure: np.ndarray
    depth: int

    def _add(self, values: Array, pairs: np.ndarray) -> Array:
        """For each node, add up the (nodes, n) values of the nodes that `pairs` pairs it with."""
        values = lax.optimization_barrier(values)  # XLA takes minutes to fold constant ones
        return jax.ops.segment_sum(values[pairs[1]], pairs[0], len(self.targets))

    def _any(self, flags: Array, pairs: np.ndarray) -> Array:
        """Tell for each node whether any node that `pairs` pairs it with has its flag set."""
        return self._add(flags.astype(jnp.int32), pairs) > 0

    def options(self, classes: Int[Array, "nodes n"]) -> Bool[Array, "nodes K n"]:
        free = ~self._any(classes == 0, self.edges)
        return jnp.stack([jnp.ones_like(free), free], axis=1)

    def tables(self, p: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        """Return the coins under which each node keeps its marginal p, as far as it can.

        A coin is p(node) over the chance that all its parents are present, or else nearly 1.
        """
        wanted = jnp.log(p[:, 1] + TINY)

        def settle(_: int, coins: Array) -> Array:  # each pass settles one more level
            """Recompute ln of each coin from its ancestors' coins."""
            ratios = wanted - (self._add(coins, self.closure) - coins)
            return -jnp.maximum(-ratios, jnp.clip(ratios, LEAST_DOUBT, DOUBT))

        coins = lax.fori_loop(0, self.depth, settle, jnp.zeros_like(wanted))
        return jnp.stack([-jnp.expm1(coins), jnp.exp(coins)], axis=1)

    def reweigh(self, logs: Array, evidence: Array) -> tuple[Float[Array, "nodes K n"], Array]:
        """Condition the coins on known labels, which are the only evidence that a graph takes.

        The results are those of `Forest.reweigh`. Nodes that are known to be present are taken
        exactly.

        An absent node has its coin set against it, and leaves its unknown ancestors as they were.
        Its chance is exact unless it shares an unknown ancestor with another absent node.
        """
        present = self._any(~is_possible(evidence[:, 0]), self.closure[::-1])
        absent = ~is_possible(evidence[:, 1])
        highest = absent & (self._add(absent.astype(jnp.int32), self.closure) == 1)
        given = jnp.where(present[:, None], np.array([[[IMPOSSIBLE], [0]]], "f4"), logs)
        chances = jnp.where(present, logs[:, 1], jnp.where(highest, self.marginals(given)[:, 0], 0))
        total = jnp.sum(jnp.where(present & absent, IMPOSSIBLE, chances), axis=0)
        return jnp.where(absent[:, None], np.array([[[0], [IMPOSSIBLE]]], "f4"), given), total

    def marginals(self, logs: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        present = jnp.maximum(self._add(logs[:, 1], self.closure), IMPOSSIBLE)
        # A coin that is all but sure rounds to 1, so its own slight doubt is a floor.
        absent = jnp.maximum(floored_log(-jnp.expm1(present)), logs[:, 0])
        return jnp.stack([absent, present], axis=1)

    def pick(self, scores: Float[Array, "nodes K n"]) -> Int[Array, "nodes n"]:
        """Pick as present each node whose own and whose ancestors' scores all favour that.

        A node that cannot be absent brings its ancestors, whatever their scores.
        """
        needed = self._any(~is_possible(scores[:, 0]), self.closure[::-1])
        return (needed | ~self._any(scores[:, 1] <= scores[:, 0], self.closure)).astype(jnp.int32)


def _members(kinds: Any, allowed: Any) -> Array:
    """Tell which of a parent's classes are of each kind, as (nodes, kinds, K, 1)."""
    return (kinds[:, None] == np.arange(allowed.shape[1])[None, :, None])[..., None]


def _by_class(values: Array, kinds: Any) -> Array:
    """Give each class of a parent the (nodes, kinds, n) value of its kind."""
    return jnp.take_along_axis(values, kinds[..., None], axis=1)


def _totals(allowed: Array | np.ndarray, logs: Array) -> Array:
    """Return, for each kind, ln of the sum over what it allows, or 0 if it allows nothing."""
    totals = logsumexp(jnp.where(allowed[..., None], logs[:, None], IMPOSSIBLE), axis=2)
    return jnp.where(is_possible(totals), totals, 0)


def make_forest(parents: dict[int, int], allowed: dict[int, np.ndarray]) -> Forest:
    """Build the forest of some targets, and lay its levels out for the scans.

    Args:
        parents: Each target's parent, or -1 for a root. Parents come before their children.
        allowed: For each target, a mask of the allowed pairs of its parent's class and its own, of
            shape (K_parent, K_j). A root's is (1, K_j).
    """
    depths, slots = {-1: -1}, {-1: 0}
    levels: dict[int, list[int]] = collections.defaultdict(list)
    for target, parent in parents.items():
        depths[target] = depth = depths[parent] + 1
        slots[target] = len(levels[depth])
        levels[depth].append(target)
    targets = [target for level in levels.values() for target in level]
    nodes = {target: node for node, target in enumerate(targets)} | {-1: -1}
    most = max(table.shape[1] for table in allowed.values())
    kinds, distinct = np.zeros((len(targets), most), np.int32), []
    for own, table in zip(kinds, map(allowed.__getitem__, targets)):
        lines, own[: len(table)] = np.unique(table, axis=0, return_inverse=True)
        distinct.append(lines)
    padded = np.zeros((len(targets), max(map(len, distinct)), most), bool)
    for own, lines in zip(padded, distinct):
        own[: len(lines), : lines.shape[1]] = lines

    runs = []
    for start, stop, width in _spans([len(level) for level in levels.values()]):
        # A padding node has a parent past the level's end, so its message is dropped.
        run = Run(*(np.full((stop - start, width), fill, np.int32) for fill in (-1, width)))
        for line, depth in enumerate(range(start, stop)):
            run.nodes[line, : len(levels[depth])] = [nodes[target] for target in levels[depth]]
            above = [slots[parents[target]] for target in levels[depth]]
            run.parents[line, : len(above)] = above
        runs.append(run)
    above = [nodes[parents[target]] for target in targets]
    # JAX remembers a constant's type, so int64 would not serve both with and without float64.
    return Forest(np.array(targets, np.int32), np.array(above, np.int32), kinds, padded, runs)


def make_graph(parents: dict[int, list[int]], ancestors: dict[int, set[int]]) -> Graph:
    """Build the graph of each target's parents and ancestors, where parents come first."""
    depths: dict[int, int] = {-1: 0}
    deepest = {}
    for target, own in parents.items():
        deepest[target] = max(own, key=depths.__getitem__, default=-1)
        depths[target] = depths[deepest[target]] + 1
    implies = {t: np.tri(2, dtype=bool)[parent < 0 :] for t, parent in deepest.items()}
    forest = make_forest(deepest, implies)
    nodes = {target: node for node, target in enumerate(forest.targets.tolist())}
    edges = [(nodes[t], nodes[parent]) for t in nodes for parent in parents[t]]
    closure = [(nodes[t], nodes[other]) for t in nodes for other in (t, *ancestors[t])]
    pairs = [np.array(own, np.int32).T for own in (edges, closure)]
    return Graph(**vars(forest), edges=pairs[0], closure=pairs[1], depth=max(depths.values()))


def _spans(widths: list[int]) -> list[tuple[int, int, int]]:
    """Cut levels of these widths into runs that need little padding.

    Return each run's first level, its end, and a width that also holds the level above it.
    """
    spans, start, width, real = [], 0, 1, 0
    for depth, own in enumerate(widths):
        if (depth - start + 1) * max(width, own) > 2 * (real + own) + _SLACK and depth > start:
            spans.append((start, depth, width))
            start, width, real = depth, widths[depth - 1], 0
        width, real = max(width, own), real + own
    return [*spans, (start, len(widths), width)]
