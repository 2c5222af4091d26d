"""Choosing the set of binary labels with the highest expected F1 (Dembczynski et al., 2011).

Among sets of k labels, label i is worth D[i, k] = E[2 y_i / (S + k)], where S counts the true
labels. So the best set of each size has the labels that are worth most, and the best of those sets
is the answer. An empty prediction scores 1 if the truth is empty too.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.linalg import matmul, row_dots
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.distribution import Distribution
from slem_jax.labels.likeliest import every_combination
from slem_jax.labels.products import best_allowed
from slem_jax.labels.segments import repeat_segments, segment_sums
from slem_jax.labels.space import class_layout

EXACT = 24  # up to so many labels the quadrature has a node for each, which makes it exact
EVERY_SIZE = 256  # past so many labels, the sizes that are tried grow by 2% at a time


def best_f1(joint: Distribution) -> Int[Array, "n q"]:
    """Return each row's labels of the highest expected F1, among those that the rules allow."""
    q, every = joint.space.n_dims, every_combination(joint.space) if joint.space.rules else None
    larger = np.geomspace(min(q, EVERY_SIZE), q, 1 + math.ceil(50 * math.log1p(q // EVERY_SIZE)))
    sizes = np.union1d(np.arange(1, min(q, EVERY_SIZE) + 1), larger.round().astype(int))
    width = joint.width + q * len(sizes) + (0 if every is None else every.size)
    return joint.in_blocks(lambda block: _best_set(block, sizes, every), width)


def _best_set(joint: Distribution, sizes: np.ndarray, every: np.ndarray | None) -> Array:
    """Weigh `every` allowed combination if they are listed, and else the best set of each size."""
    worth, (n, q) = _worth(joint, sizes), (joint.gates.shape[0], joint.space.n_dims)
    empty = jnp.exp(joint.log_mass(jnp.zeros((1, q), jnp.int32)))
    if every is not None:
        counts = every.sum(axis=1)
        expected = row_dots(worth[:, np.searchsorted(sizes, counts)], every[None])
        return jnp.asarray(every)[jnp.argmax(jnp.where(counts[None] == 0, empty, expected), axis=1)]
    ranked = -jnp.sort(-worth, axis=2)
    expected = row_dots(ranked, (np.arange(q) < sizes[:, None]).astype(worth.dtype)[None])
    best = jnp.argmax(expected, axis=1)
    own, last = worth[jnp.arange(n), best], jnp.asarray(sizes - 1, jnp.int32)[best]
    chosen = jnp.argsort(jnp.argsort(-own, axis=1), axis=1) <= last[:, None]
    chosen &= jnp.max(expected, axis=1, keepdims=True) > empty
    if not joint.space.rules:
        return chosen.astype(jnp.int32)
    # The nearest allowed set, where a change costs the label's distance from the last one chosen.
    margins = jnp.abs(own - ranked[jnp.arange(n), best, last][:, None]) + jnp.finfo(own.dtype).eps
    gains = repeat_segments(jnp.where(chosen, margins, -margins), joint.space.classes)
    return best_allowed(joint.space, gains * class_layout(joint.space)[1][None])


def _worth(joint: Distribution, sizes: np.ndarray) -> Float[Array, "n sizes q"]:
    """Return D for each row, each size of set and each label.

    1 / (S + k) is the integral of t^(S + k - 1) over [0, 1], and E[y_i t^S] is a marginal of the
    joint once each true label is weighted by t. Gauss-Legendre quadrature on m nodes then errs by
    about exp(-2 m^2 / q) at worst, and not at all if m is q.
    """
    space, n, dtype = joint.space, joint.gates.shape[0], joint.gates.dtype
    positive = class_layout(space)[1][None].astype(dtype)

    def moments(node: Array) -> Array:
        tilted, total = joint.reweigh(jnp.tile(positive * jnp.log(node), (n, 1)))
        return (
            segment_sums(tilted.side_by_side() * positive, space.classes) * jnp.exp(total)[:, None]
        )

    count = min(space.n_dims, max(EXACT, math.ceil(2 * math.sqrt(space.n_dims))))
    roots, weights = np.polynomial.legendre.leggauss(count)
    nodes = (roots + 1) / 2
    powers = (weights[:, None] * nodes[:, None] ** (sizes - 1)).T.astype(dtype)
    return matmul(powers, lax.map(moments, nodes.astype(dtype)).swapaxes(0, 1))
