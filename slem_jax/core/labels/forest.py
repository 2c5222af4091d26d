"""Exact sums and maxima over trees of rules, by passing messages from level to level.

Values have shape (nodes, K, n), in logs: K is the most classes of any node, and n counts rows, or
rows times components. Levels of like width share one scan, so that neither the depth nor the
number of nodes lengthens the program, and the work stays linear in the nodes.
"""

import collections
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp

from slem_jax.core.labels.segments import IMPOSSIBLE, is_possible
from slem_jax.core.shapes import Array, Bool, Float, Int

_SLACK = 64  # idle nodes that a scan may have, beyond as many as it has real ones


class Run(NamedTuple):
    """Some levels, each padded to one width: the nodes, and their parents' places a level up."""

    nodes: np.ndarray
    parents: np.ndarray


class Forest(NamedTuple):
    """Nodes in order of depth. The roots hang under one imagined node, whose class is 0.

    Attributes:
        targets: (nodes,), each node's target.
        parents: (nodes,), its parent's node, or -1.
        allowed: (nodes, K, K), the parent's class by the node's.
    """

    targets: np.ndarray
    parents: np.ndarray
    allowed: np.ndarray
    runs: list[Run]

    def options(self, classes: Int[Array, "nodes n"]) -> Bool[Array, "nodes K n"]:
        """The classes that each node may have, given its parent's among these."""
        above = jnp.where(self.parents[:, None] >= 0, classes[self.parents], 0)
        is_above = above[:, None, None] == np.arange(self.allowed.shape[1])[None, :, None, None]
        return jnp.any(self.allowed[..., None] & is_above, axis=1)

    def potentials(self, logs: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        """Terms that add up to ln p of any allowed combination.

        Each node draws from its `logs` among the classes that its parent's allows. The sum over
        those depends on the parent's class alone, so it is charged to that.
        """
        totals, is_root = _totals(self.allowed, logs), self.parents < 0
        payers = np.where(is_root, np.arange(len(is_root)), self.parents)
        charges = jnp.where(is_root[:, None, None], totals[:, :1], totals)
        return logs - jax.ops.segment_sum(charges, payers, len(payers))

    def upward(
        self, terms: Float[Array, "nodes K n"], reduce: Callable[..., Array]
    ) -> tuple[Float[Array, "nodes K n"], Float[Array, " n"]]:
        """Each class's term plus the `reduce` (logsumexp or max) over all below; and the total."""

        def step(inbox: Array, own: Array, allowed: Array, parents: Array) -> tuple[Array, Array]:
            beliefs = jnp.maximum(own + inbox, IMPOSSIBLE)
            messages = reduce(jnp.where(allowed[..., None], beliefs[:, None], IMPOSSIBLE), axis=2)
            return jax.ops.segment_sum(messages, parents, len(inbox)), beliefs

        inbox, beliefs = self._walk(step, jnp.zeros_like(terms[:1]), terms, upward=True)
        return beliefs, inbox[0, 0]

    def marginals(self, logs: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
        """ln p of each node's classes, when nodes draw as in `potentials`."""

        def step(above: Array, own: Array, allowed: Array, parents: Array) -> tuple[Array, Array]:
            pairs = (above[parents] - _totals(allowed, own))[:, :, None] + own[:, None]
            found = logsumexp(jnp.where(allowed[..., None], pairs, IMPOSSIBLE), axis=1)
            return (jnp.maximum(found, IMPOSSIBLE),) * 2

        start = jnp.full_like(logs[:1], IMPOSSIBLE).at[:, 0].set(0)
        return self._walk(step, start, logs, upward=False)[1]

    def pick(self, scores: Float[Array, "nodes K n"]) -> Int[Array, "nodes n"]:
        """From the roots down, each node's best class among those that its parent's allows."""

        def step(above: Array, own: Array, allowed: Array, parents: Array) -> tuple[Array, Array]:
            best = jnp.argmax(jnp.where(allowed[..., None], own[:, None], -jnp.inf), axis=2)
            found = jnp.take_along_axis(best, above[parents][:, None], axis=1)[:, 0]
            return (found.astype(jnp.int32),) * 2

        return self._walk(step, jnp.zeros_like(scores[:1, 0], jnp.int32), scores, upward=False)[1]

    def _walk(
        self, step: Callable, carry: Array, values: Array, upward: bool
    ) -> tuple[Array, Array]:
        """Scan `step(carry, values, allowed, parents)` over the levels; it gives values too."""
        found = []
        for nodes, parents in reversed(self.runs) if upward else self.runs:
            spare = max(nodes.shape[1] - len(carry), 0)
            carry = jnp.pad(carry[: nodes.shape[1]], [(0, spare)] + [(0, 0)] * (carry.ndim - 1))
            levels = (values[nodes], self.allowed[nodes], parents)
            carry, own = lax.scan(lambda c, level: step(c, *level), carry, levels, reverse=upward)
            found.append(own[np.nonzero(nodes >= 0)])
        return carry, jnp.concatenate(found[::-1] if upward else found)


def _totals(allowed: Array | np.ndarray, logs: Array) -> Array:
    """For each class of the parent, ln of the sum over what it allows; 0 if that is nothing."""
    totals = logsumexp(jnp.where(allowed[..., None], logs[:, None], IMPOSSIBLE), axis=2)
    return jnp.where(is_possible(totals), totals, 0)


def make_forest(parents: dict[int, int], allowed: dict[int, np.ndarray]) -> Forest:
    """From each target's parent, parents first, and its allowed pairs of classes."""
    depths, slots = {-1: -1}, {-1: 0}
    levels: dict[int, list[int]] = collections.defaultdict(list)
    for target, parent in parents.items():
        depths[target] = depth = depths[parent] + 1
        slots[target] = len(levels[depth])
        levels[depth].append(target)
    targets = [target for level in levels.values() for target in level]
    nodes = {target: node for node, target in enumerate(targets)} | {-1: -1}
    most = max(table.shape[1] for table in allowed.values())
    padded = np.zeros((len(targets), most, most), bool)
    for own, target in zip(padded, targets):
        own[: len(allowed[target]), : allowed[target].shape[1]] = allowed[target]

    runs = []
    for start, stop, width in _spans([len(level) for level in levels.values()]):
        # A padding node has a parent past the level's end, so its message is dropped.
        run = Run(*(np.full((stop - start, width), fill, np.int32) for fill in (-1, width)))
        for line, depth in enumerate(range(start, stop)):
            run.nodes[line, : len(levels[depth])] = [nodes[target] for target in levels[depth]]
            run.parents[line, : len(levels[depth])] = [
                slots[parents[target]] for target in levels[depth]
            ]
        runs.append(run)
    above = [nodes[parents[target]] for target in targets]
    # JAX remembers a constant's type, so int64 would not serve both with and without float64.
    return Forest(np.array(targets, np.int32), np.array(above, np.int32), padded, runs)


def _spans(widths: list[int]) -> list[tuple[int, int, int]]:
    """Each run's first level, its end, and a width that also holds the level above it."""
    spans, start, width, real = [], 0, 1, 0
    for depth, own in enumerate(widths):
        if (depth - start + 1) * max(width, own) > 2 * (real + own) + _SLACK and depth > start:
            spans.append((start, depth, width))
            start, width, real = depth, widths[depth - 1], 0
        width, real = max(width, own), real + own
    return [*spans, (start, len(widths), width)]
