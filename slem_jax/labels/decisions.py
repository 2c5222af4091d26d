"""The losses that a prediction can be best at, and the sums behind the best F1."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import check_choice
from slem_jax._core.linalg import matmul
from slem_jax.labels.distribution import (
    Distribution,
    in_blocks,
    side_by_side,
)
from slem_jax.labels.grouping import Layout
from slem_jax.labels.ranking import mode
from slem_jax.labels.segments import segment_argmax, segment_sums
from slem_jax.labels.space import LabelSpace

LOSSES = ("subset", "hamming", "f1")


def check_loss(loss: str, space: LabelSpace) -> None:
    """Require a known loss that is defined on this space."""
    check_choice("loss", loss, LOSSES)
    if loss == "f1" and max(space.classes) > 2:
        dim = int(np.argmax(space.classes))
        raise ValueError(
            f"loss 'f1' needs binary labels, but dimension {dim} has {space.classes[dim]} classes"
        )


def f1_worth(grouping: Layout, joint: Array) -> tuple[Array, Array]:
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


def best_f1(worth: Array, empty: Array) -> Array:
    """Maximise expected F1 exactly; an empty prediction of an empty truth scores 1."""
    (n, q, _), dtype = worth.shape, worth.dtype
    ranked = -jnp.sort(-worth, axis=2)
    expected = jnp.sum(ranked * np.tri(q, dtype=dtype)[None], axis=2)
    best = jnp.argmax(expected, axis=1)
    order = jnp.argsort(-worth[jnp.arange(n), best], axis=1)
    chosen = jnp.argsort(order, axis=1) <= best[:, None]
    return (chosen & (jnp.max(expected, axis=1) > empty)[:, None]).astype(jnp.int32)


@jax.jit(static_argnames="loss")
def decide(joint: Distribution, loss: str) -> Array:
    """The labels of least expected loss; -1 for a row of NaN."""
    if loss == "hamming":
        labels = segment_argmax(side_by_side(joint), joint.space.classes)
    elif loss == "f1":
        labels = in_blocks(_best_f1, joint, joint.space.n_dims * joint.groups.shape[1])
    else:
        labels = mode(joint)
    return jnp.where(jnp.any(jnp.isnan(joint.groups), axis=1, keepdims=True), -1, labels)


def _best_f1(joint: Distribution) -> Array:
    worth, empty = f1_worth(joint.layout, joint.groups)
    if joint.listed is not None and joint.shares is not None:
        rest, extra = joint.shares[:, 0], joint.shares[:, 1:]
        positive = (joint.listed == 1).astype(worth.dtype)
        count = jnp.sum(positive, axis=-1)
        by_size = 2 / (
            count[..., None, :] + np.arange(1, worth.shape[1] + 1, dtype=worth.dtype)[:, None]
        )
        worth = rest[:, None, None] * worth + matmul(extra[:, None] * by_size, positive)
        empty = rest * empty + jnp.sum(extra * (count == 0), axis=1)
    return best_f1(worth, empty)
