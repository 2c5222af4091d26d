"""The likeliest combinations of a `Joint`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.hashing import mix
from slem_jax._core.linalg import safe_log
from slem_jax._core.shapes import Array, Bool, Float, Int
from slem_jax.labels import products
from slem_jax.labels.distribution import Distribution, in_blocks, listed_at, log_add, log_unlisted
from slem_jax.labels.grouping import Layout, labels_of
from slem_jax.labels.queries import real_columns
from slem_jax.labels.segments import IMPOSSIBLE, segment_argmax
from slem_jax.labels.space import LabelSpace
from slem_jax.labels.units import enumerate_allowed

_MOST_DIMS = 64  # only a long chain has more, and yet few combinations; each would be a long row
_UNLIKELY = -1e4  # ranks a joint class of no probability below all others, but above padding


def group_modes(layout: Layout, scores: Float[Array, "n s"]) -> Int[Array, "n q"]:
    """The labels of each group's highest score."""
    return labels_of(layout, segment_argmax(scores, layout.sizes))


@functools.lru_cache(16)
def every_combination(space: LabelSpace) -> np.ndarray | None:
    """All that the rules allow, if they are few enough to score for each row."""
    if space.n_dims > _MOST_DIMS:
        return None
    forest = space.solved.forest
    order = tuple(dict.fromkeys([*(() if forest is None else forest.dims), *range(space.n_dims)]))
    table = enumerate_allowed(space.classes, order, space.solved.clauses)
    return None if table is None else table[:, np.argsort(order)]


def mode(joint: Distribution) -> Int[Array, "n q"]:
    """The likeliest combination is a listed one, or the best without the list."""
    if joint.mixture is None:
        labels = group_modes(joint.layout, joint.groups)
    else:
        labels = in_blocks(lambda own: _best_unlisted(own, 1)[0][:, 0], joint, _width(joint, 1))
    if joint.listed is None or joint.shares is None:
        return labels
    rest, extra = safe_log(joint.shares[:, :1]), safe_log(joint.shares[:, 1:])
    logs = log_add(rest + log_unlisted(joint, joint.listed), extra)
    other = listed_at(joint, jnp.argmax(logs, axis=1)[:, None])[:, 0]
    better = jnp.max(logs, axis=1, keepdims=True) >= rest + log_unlisted(joint, labels[:, None])
    return jnp.where(better, other, labels)


@jax.jit(static_argnames="k")
def top(joint: Distribution, k: int) -> tuple[Array, Array]:
    """The k likeliest are listed, or are among the k best without the list."""

    def best(joint: Distribution) -> tuple[Array, Array]:
        labels, real = _best_unlisted(joint, k)
        logs = log_unlisted(joint, labels)
        if joint.listed is not None and joint.shares is not None:
            rest, extra = safe_log(joint.shares[:, :1]), safe_log(joint.shares[:, 1:])
            listed = jnp.broadcast_to(joint.listed, (*extra.shape, joint.space.n_dims))
            real &= ~jnp.any(jnp.all(labels[:, :, None] == listed[:, None], axis=3), axis=2)
            logs = jnp.hstack(
                [rest + logs, log_add(rest + log_unlisted(joint, joint.listed), extra)]
            )
            labels, real = jnp.hstack([labels, listed]), jnp.hstack([real, listed[..., 0] >= 0])
        places, real = _highest(logs, real, k)
        broken = jnp.any(jnp.isnan(joint.groups), axis=1, keepdims=True)
        labels = jnp.take_along_axis(labels, places[..., None], axis=1)
        p = jnp.where(real, jnp.exp(jnp.take_along_axis(logs, places, axis=1)), 0)
        return jnp.where((real & ~broken)[..., None], labels, -1), jnp.where(broken, jnp.nan, p)

    return in_blocks(best, joint, _width(joint, k))


def _width(joint: Distribution, k: int) -> int:
    """About how many numbers ranking holds for one row and one component."""
    listed = 0 if joint.shares is None else joint.shares.shape[1]
    every = None if joint.mixture is None else every_combination(joint.space)
    return k * (joint.groups.shape[1] + listed) + (0 if every is None else len(every))


def _highest(logs: Array, real: Array, k: int) -> tuple[Array, Array]:
    """The places of each row's k highest real logs, and which of the k exist."""
    ranked = jnp.where(real, jnp.maximum(logs, IMPOSSIBLE), -jnp.inf)
    padded = jnp.pad(ranked, ((0, 0), (0, max(k - ranked.shape[1], 0))), constant_values=-jnp.inf)
    values, places = lax.top_k(lax.stop_gradient(padded), k)
    return jnp.minimum(places, ranked.shape[1] - 1), values > -jnp.inf


def _best_unlisted(joint: Distribution, k: int) -> tuple[Int[Array, "n k q"], Bool[Array, "n k"]]:
    """Exact for one product, and for a mixture over few combinations.

    For any other mixture, these are the best among its components' own k best.
    """
    mixture = joint.mixture
    if mixture is None:
        return _best_of_groups(joint, k)
    n, count = mixture.gates.shape
    alone = count == 1 and mixture.product is None
    if not alone and (every := every_combination(joint.space)) is not None:
        logs = log_unlisted(joint, jnp.asarray(every))
        places, real = _highest(logs, jnp.ones_like(logs, bool), k)
        return jnp.asarray(every)[places], real

    def best_of(layout: Layout, logs: Array) -> tuple[Array, Array]:
        return products.best_sums(layout, products.potentials(layout, logs), k)

    labels, real = (part.reshape(n, count * k, *part.shape[3:]) for part in mixture.each(best_of))
    if alone:
        return labels, real
    # The best of the groups, or of the mixture's marginals, may be no component's own.
    more, exist = _best_of_groups(joint, k)
    labels, real = jnp.hstack([labels, more]), jnp.hstack([real, exist])
    places, real = _highest(log_unlisted(joint, labels), real & _is_first(labels, real), k)
    return jnp.take_along_axis(labels, places[..., None], axis=1), real


def _best_of_groups(joint: Distribution, k: int) -> tuple[Array, Array]:
    logs = jnp.maximum(safe_log(joint.groups), _UNLIKELY)
    return products.best_sums(
        joint.layout, jnp.where(real_columns(joint.layout)[None], logs, IMPOSSIBLE), k
    )


def _is_first(labels: Int[Array, "n m q"], real: Bool[Array, "n m"]) -> Bool[Array, "n m"]:
    """Whether no real combination before it has the same hash."""
    salts = mix(1, jnp.arange(labels.shape[2]))[None, None]
    hashes = jnp.where(real, jnp.sum(mix(salts, labels), axis=2, dtype=jnp.uint32), 0)
    order = jnp.argsort(hashes, axis=1)
    ordered = jnp.take_along_axis(hashes, order, axis=1)
    new = (ordered != jnp.roll(ordered, 1, axis=1)).at[:, 0].set(True)
    return jnp.take_along_axis(new, jnp.argsort(order, axis=1), axis=1)
