"""The set of binary labels with the highest expected F1."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.linalg import matmul, row_dots
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.distribution import Distribution, in_blocks
from slem_jax.labels.grouping import Layout, marginals
from slem_jax.labels.mixture import Components
from slem_jax.labels.products import best_allowed, by_joint_class
from slem_jax.labels.ranking import every_combination
from slem_jax.labels.segments import repeat_segments, segment_sums
from slem_jax.labels.space import class_layout

MOST_NODES = 24  # for a mixture each is a pass over all components; exact for up to so many labels
MOST_CHOSEN = 256  # the largest set that is weighed for a mixture alone, to keep memory linear


def best_f1(joint: Distribution) -> Int[Array, "n q"]:
    """An empty prediction of an empty truth scores 1."""
    q, every = joint.space.n_dims, every_combination(joint.space) if joint.space.rules else None
    width = joint.groups.shape[1] * (q if joint.mixture is None else 1) + q * min(q, MOST_CHOSEN)
    width += 0 if every is None else every.size
    return in_blocks(lambda block: _best_set(block, every), joint, width)


def _best_set(joint: Distribution, every: np.ndarray | None) -> Array:
    worth, empty = _worth(joint)
    (n, sizes, q), dtype = worth.shape, worth.dtype
    if every is not None:
        counts = every.sum(axis=1)
        expected = row_dots(worth[:, np.clip(counts, 1, sizes) - 1], every[None])
        expected = jnp.where(counts[None] == 0, empty[:, None], expected)
        return jnp.asarray(every)[jnp.argmax(expected, axis=1)]
    # Of each size, the best set has the labels that are worth most.
    ranked = -jnp.sort(-worth, axis=2)
    expected = row_dots(ranked, np.tri(sizes, q, dtype=dtype)[None])
    best = jnp.argmax(expected, axis=1)
    own = worth[jnp.arange(n), best]
    chosen = jnp.argsort(jnp.argsort(-own, axis=1), axis=1) <= best[:, None]
    chosen &= (jnp.max(expected, axis=1) > empty)[:, None]
    if not joint.space.rules:
        return chosen.astype(jnp.int32)
    # The nearest allowed set, where a change costs the label's distance from the last one chosen.
    margins = jnp.abs(own - ranked[jnp.arange(n), best, best][:, None]) + jnp.finfo(dtype).eps
    gains = repeat_segments(jnp.where(chosen, margins, -margins), joint.space.classes)
    return best_allowed(joint.space, gains * class_layout(joint.space)[1][None])


def _worth(joint: Distribution) -> tuple[Array, Array]:
    """As `product_worth`. Both are expectations, so they add up over the joint's parts."""
    mixture, q = joint.mixture, joint.space.n_dims
    if mixture is None:
        worth, empty = product_worth(joint.layout, joint.groups)
    elif mixture.product is None:
        worth, empty = _mixture_worth(mixture, min(q, MOST_CHOSEN))
    else:
        (worth, empty), share = _mixture_worth(mixture, q), jnp.exp(mixture.product)
        own = product_worth(joint.layout, joint.groups)
        worth, empty = worth + share[:, None, None] * own[0], empty + share * own[1]
    if joint.listed is not None and joint.shares is not None:
        rest, extra = joint.shares[:, 0], joint.shares[:, 1:]
        positive = (joint.listed == 1).astype(worth.dtype)
        count, sizes = (
            jnp.sum(positive, axis=-1),
            np.arange(1, worth.shape[1] + 1, dtype=worth.dtype),
        )
        by_size = 2 / (count[..., None, :] + sizes[:, None])
        worth = rest[:, None, None] * worth + matmul(extra[:, None] * by_size, positive)
        empty = rest * empty + row_dots(extra, count == 0)
    return worth, empty


def product_worth(grouping: Layout, joint: Float[Array, "n s"]) -> tuple[Array, Array]:
    """For independent groups: each label's worth (n, set sizes, q), and the chance of no label.

    Among sets of k labels, label i is worth D[i, k] = E[2 y_i / (S + k)], where S counts the
    positives. Since 1 / (S + k) is the integral of t^(S + k - 1) over [0, 1], and E[t^S] is a
    product over the groups, Gauss-Legendre quadrature on q nodes gives D without error.
    """
    n, q, dtype = joint.shape[0], grouping.space.n_dims, joint.dtype
    positive = (grouping.table == 1).astype(dtype)
    counts = positive.sum(axis=1)
    roots, weights = np.polynomial.legendre.leggauss(q)
    nodes = (roots[:, None] + 1) / 2

    terms = (joint[:, None] * (nodes.astype(dtype) ** counts[None])[None]).reshape(
        n * q, len(counts)
    )
    factors = jnp.maximum(segment_sums(terms, grouping.sizes), jnp.finfo(dtype).tiny)
    share = matmul(terms, positive) / factors[:, grouping.owners]
    moments = (share * jnp.prod(factors, axis=1, keepdims=True)).reshape(n, q, q)
    worth = matmul((weights[:, None] * nodes ** np.arange(q)).T.astype(dtype), moments)
    return worth, jnp.prod(segment_sums(joint * (counts == 0)[None], grouping.sizes), axis=1)


def _mixture_worth(mixture: Components, sizes: int) -> tuple[Array, Array]:
    """Likewise, where E[y_i t^S] comes from weighting each positive label by t."""
    layout, (n, _, s), dtype = mixture.layout, mixture.logs.shape, mixture.logs.dtype
    q, positive = layout.space.n_dims, class_layout(layout.space)[1][None].astype(dtype)
    counts = jnp.broadcast_to(by_joint_class(layout, jnp.asarray(positive)), (n, s))

    def moments(node: Array) -> Array:
        tilted, total = mixture.reweigh(counts * jnp.log(node))
        p = marginals(layout, jnp.exp(tilted.log_marginals() + total[:, None]))
        return segment_sums(p * positive, layout.space.classes)

    roots, weights = np.polynomial.legendre.leggauss(min(q, MOST_NODES))
    nodes = (roots + 1) / 2
    powers = (weights[:, None] * nodes[:, None] ** np.arange(sizes)).T.astype(dtype)
    worth = matmul(powers, lax.map(moments, nodes.astype(dtype)).swapaxes(0, 1))
    return worth, jnp.exp(mixture.log_mass(jnp.zeros((1, q), jnp.int32))[:, 0])
