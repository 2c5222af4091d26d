"""The likeliest combinations of a `Joint`."""

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax._core.linalg import safe_log
from slem_jax._core.shapes import Array
from slem_jax.labels.distribution import Distribution, in_blocks, listed_at, log_add, log_product
from slem_jax.labels.grouping import Layout, labels_of
from slem_jax.labels.queries import by_group, labels_at, real_columns
from slem_jax.labels.segments import segment_argmax

_UNLIKELY = -1e4  # ranks a joint class of no probability below all others, but above padding


def group_modes(grouping: Layout, scores: Array) -> Array:
    """The labels of each group's highest score."""
    return labels_of(grouping, segment_argmax(scores, grouping.sizes))


def mode(joint: Distribution) -> Array:
    """The likeliest combination is the product's, or a listed one."""
    labels = group_modes(joint.layout, joint.groups)
    if joint.listed is None or joint.shares is None:
        return labels
    rest, extra = safe_log(joint.shares[:, :1]), safe_log(joint.shares[:, 1:])
    logs = log_add(rest + log_product(joint, joint.listed), extra)
    best = jnp.argmax(logs, axis=1)
    other = listed_at(joint, best[:, None])[:, 0]
    better = jnp.max(logs, axis=1, keepdims=True) >= rest + log_product(joint, labels[:, None])
    return jnp.where(better, other, labels)


@jax.jit(static_argnames="k")
def top(joint: Distribution, k: int) -> tuple[Array, Array]:
    """What is not listed has only the product's mass, so the best are its best or listed."""

    def best(joint: Distribution) -> tuple[Array, Array]:
        labels, scores = best_of_product(joint, k)
        real, p = scores > -jnp.inf, jnp.exp(log_product(joint, labels))
        if joint.listed is not None and joint.shares is not None:
            rest, extra = joint.shares[:, :1], joint.shares[:, 1:]
            listed = jnp.broadcast_to(joint.listed, (*extra.shape, joint.space.n_dims))
            real &= ~jnp.any(jnp.all(labels[:, :, None] == listed[:, None], axis=3), axis=2)
            p = jnp.hstack([rest * p, rest * jnp.exp(log_product(joint, joint.listed)) + extra])
            labels, real = jnp.hstack([labels, listed]), jnp.hstack([real, listed[..., 0] >= 0])
        p, places = jax.lax.top_k(jnp.where(real, p, -1), k)
        labels = jnp.take_along_axis(labels, places[..., None], axis=1)
        broken = jnp.any(jnp.isnan(joint.groups), axis=1, keepdims=True)
        labels = jnp.where(((p < 0) | broken)[..., None], -1, labels)
        return labels, jnp.where(broken, jnp.nan, jnp.where(p < 0, 0, p))

    listed = 0 if joint.shares is None else joint.shares.shape[1]
    return in_blocks(best, joint, k * (joint.groups.shape[1] + k + listed))


def best_of_product(joint: Distribution, k: int) -> tuple[Array, Array]:
    """The k likeliest combinations of the groups' product, and their scores; -inf past the last.

    The groups are independent, so a beam of width k over them is exact.
    """
    n, rows = joint.groups.shape[0], jnp.arange(joint.groups.shape[0])[:, None]
    logs = jnp.maximum(safe_log(lax.stop_gradient(joint.groups)), _UNLIKELY)
    logs = by_group(
        joint.layout, jnp.where(real_columns(joint.layout)[None], logs, -jnp.inf), -jnp.inf
    )
    options, classes = lax.top_k(logs, min(k, logs.shape[2]))

    def extend(state: tuple[Array, Array], group: Array) -> tuple[tuple[Array, Array], None]:
        scores, picks = state
        grown = scores[:, :, None] + options[:, group][:, None]
        scores, places = lax.top_k(grown.reshape(n, k * options.shape[2]), k)
        parent, option = jnp.divmod(places, options.shape[2])
        return (scores, picks[rows, parent].at[:, :, group].set(classes[rows, group, option])), None

    start = jnp.full((n, k), -jnp.inf, logs.dtype).at[:, 0].set(0)
    blank = jnp.zeros((n, k, logs.shape[1]), jnp.int32)
    (scores, picks), _ = lax.scan(extend, (start, blank), jnp.arange(logs.shape[1]))
    return labels_at(joint.layout, picks), scores
