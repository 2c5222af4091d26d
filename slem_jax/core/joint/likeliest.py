"""This module finds the likeliest combinations of a joint.

One product is searched exactly, and so is one product beside a list, since the best combinations
are listed or are the product's own best. A mixture of products has no such shortcut. If its space
is small, every combination is scored. Otherwise only its components' own best are, so a combination
that is fairly likely under many components and among the best of none can be missed.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool, Float, Int
from slem_jax.core.hashing import mix
from slem_jax.core.joint.distribution import Distribution
from slem_jax.core.joint.parts import Products, take_combinations
from slem_jax.core.labels.segments import IMPOSSIBLE, is_possible
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.labels.units import enumerate_allowed

_MOST_TARGETS = 64  # only a long chain has more and yet few combinations; each would be a long row


@functools.lru_cache(16)
def every_combination(space: LabelSpace) -> np.ndarray | None:
    """List all allowed combinations, (m, q), or return None if there are too many to score."""
    if space.n_dims > _MOST_TARGETS:
        return None
    forest = space.solved.forest
    nodes = () if forest is None else forest.targets
    order = tuple(dict.fromkeys([*nodes, *range(space.n_dims)]))
    table = enumerate_allowed(space.classes, order, space.solved.clauses)
    return None if table is None else table[:, np.argsort(order)]


def mode(joint: Distribution) -> Int[Array, "n q"]:
    """Return each row's likeliest combination."""
    if joint.gates.shape[1] == 1 and not joint.space.has_graph:  # then one candidate needs no score
        return joint.parts[0].candidates(1)[:, 0]
    return top(joint, 1)[0][:, 0]


@jax.jit(static_argnames="k")
def top(joint: Distribution, k: int) -> tuple[Int[Array, "n k q"], Float[Array, "n k"]]:
    """Return each row's k likeliest combinations and their probabilities, padded with -1 and 0."""
    components = sum(part.gates.shape[1] for part in joint.parts if isinstance(part, Products))
    every = every_combination(joint.space) if components > 1 else None

    def best(block: Distribution) -> tuple[Array, Array]:
        """Score the candidates of a block of rows, and keep the k likeliest."""
        if every is None:
            sets = [part.candidates(k) for part in block.parts]
        else:
            sets = [jnp.asarray(every)]
        found = [_highest(labels, block.log_mass(labels), k) for labels in sets]
        labels, logs = map(jnp.hstack, zip(*found))
        if len(sets) > 1:
            labels, logs = _highest(labels, logs, k)
        real, undefined = is_possible(logs), block.undefined()
        labels = jnp.where((real & ~undefined)[..., None], labels, -1)
        return labels, jnp.where(undefined, jnp.nan, jnp.exp(logs))

    return joint.in_blocks(best, k * joint.width if every is None else components * len(every))


def _highest(labels: Array, logs: Float[Array, "n m"], k: int) -> tuple[Array, Array]:
    """Keep each row's k different combinations with the highest logs. Padding is `IMPOSSIBLE`."""
    if labels.ndim == 3 and k > 1:
        logs = jnp.where(_is_first(labels, is_possible(logs)), logs, IMPOSSIBLE)
    padded = jnp.pad(logs, ((0, 0), (0, max(k - logs.shape[1], 0))), constant_values=IMPOSSIBLE)
    fixed = lax.stop_gradient(padded)
    places = jnp.argmax(fixed, axis=1, keepdims=True) if k == 1 else lax.top_k(fixed, k)[1]
    kept = take_combinations(labels, jnp.minimum(places, logs.shape[1] - 1))
    return kept, jnp.take_along_axis(padded, places, axis=1)


def _is_first(labels: Int[Array, "n m q"], real: Bool[Array, "n m"]) -> Bool[Array, "n m"]:
    """Tell for each combination whether no real one before it in its row has the same hash.

    A hash has two words. With one, two of a row's few thousand candidates would share a hash about
    once in a thousand rows, and the later one would be lost.
    """
    salts = mix(1, jnp.arange(2 * labels.shape[2])).reshape(2, 1, 1, -1)
    hashes = jnp.where(real[None], jnp.sum(mix(salts, labels[None]), axis=3, dtype=jnp.uint32), 0)
    order = jnp.lexsort(hashes, axis=1)
    ordered = jnp.take_along_axis(hashes, order[None], axis=2)
    new = jnp.any(ordered != jnp.roll(ordered, 1, axis=2), axis=0).at[:, 0].set(True)
    return jnp.take_along_axis(new, jnp.argsort(order, axis=1), axis=1)
