"""Questions to a `Joint` that take more than a sum: conditioning, ranking and sampling."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from slem_jax._core.linalg import matmul, safe_log
from slem_jax.labels.grouping import Layout, compatible, labels_of, marginals, membership
from slem_jax.labels.segments import repeat_segments, segment_log_softmax, segment_sums
from slem_jax.labels.space import class_layout

if TYPE_CHECKING:
    from slem_jax.labels.joint import Joint

_UNLIKELY = -1e4  # ranks a joint class of no probability below all others, but above padding


@jax.jit
def condition(joint: "Joint", known: Array) -> "Joint":
    """The joint given some labels. A row that a group's table cannot express becomes NaN."""
    layout, dtype, observed = joint.layout, joint.groups.dtype, known >= 0
    sizes, possible = layout.sizes, compatible(layout, known, observed, dtype)
    possible *= _real_columns(layout)[None]
    chances = segment_sums(joint.groups * possible, sizes)
    # Evidence that the model took for impossible says nothing of the group's other labels.
    free = ~observed[:, class_layout(layout.space)[0]]
    logs = matmul(
        jnp.log(marginals(layout, joint.groups) + 1e-9) * free, membership(layout, dtype).T
    )
    apart = jnp.exp(segment_log_softmax(jnp.where(possible > 0, logs, -1e30), sizes))
    totals = repeat_segments(chances, sizes)
    groups = jnp.where(
        totals == 0, apart, joint.groups * possible / jnp.where(totals == 0, 1, totals)
    )
    groups = jnp.where(
        jnp.all(segment_sums(possible, sizes) > 0, 1, keepdims=True), groups, jnp.nan
    )
    if joint.listed is None or joint.shares is None:
        return dataclasses.replace(joint, groups=groups)
    agrees = jnp.all((joint.listed == known[:, None]) | ~observed[:, None], axis=2)
    rest = safe_log(joint.shares[:, :1]) + jnp.sum(safe_log(chances), axis=1, keepdims=True)
    logs = jnp.hstack([jnp.maximum(rest, -1e30), safe_log(joint.shares[:, 1:] * agrees)])
    return dataclasses.replace(joint, groups=groups, shares=jax.nn.softmax(logs, axis=1))


def best_of_product(joint: "Joint", k: int) -> tuple[Array, Array]:
    """The k likeliest combinations of the groups' product, and their scores; -inf past the last.

    The groups are independent, so a beam of width k over them is exact.
    """
    n, rows = joint.groups.shape[0], jnp.arange(joint.groups.shape[0])[:, None]
    logs = jnp.maximum(safe_log(lax.stop_gradient(joint.groups)), _UNLIKELY)
    logs = _by_group(
        joint.layout, jnp.where(_real_columns(joint.layout)[None], logs, -jnp.inf), -jnp.inf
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
    return _labels(joint.layout, picks), scores


@jax.jit(static_argnames="count")
def draw(joint: "Joint", key: Array, count: int) -> Array:
    """(n, count, q) independent draws."""
    in_groups, in_list = jax.random.split(key)
    labels = _labels(
        joint.layout, _pick(in_groups, _by_group(joint.layout, joint.groups, 0), count)
    )
    if joint.listed is not None and joint.shares is not None:
        places = _pick(in_list, joint.shares[:, None], count) - 1
        labels = jnp.where(places >= 0, listed_at(joint, places[..., 0]), labels)
    return jnp.where(jnp.any(jnp.isnan(joint.groups), axis=1)[:, None, None], -1, labels)


def listed_at(joint: "Joint", places: Array) -> Array:
    """The combinations at (n, k) places of each row's list."""
    assert joint.listed is not None
    if joint.listed.ndim == 2:
        return jnp.asarray(joint.listed)[places]
    return joint.listed[jnp.arange(places.shape[0])[:, None], places]


def _pick(key: Array, chances: Array, count: int) -> Array:
    """From (n, groups, classes) chances, (n, count, groups) classes."""
    sums = jnp.cumsum(chances, axis=2)
    draws = (1 - jax.random.uniform(key, (*sums.shape[:2], count), sums.dtype)) * sums[..., -1:]
    return jax.vmap(jax.vmap(jnp.searchsorted))(sums, draws).astype(jnp.int32).swapaxes(1, 2)


def _by_group(layout: Layout, values: Array, fill: float) -> Array:
    """(n, s) as (n, groups, the most joint classes), padded."""
    sizes, places = np.array(layout.sizes)[:, None], np.arange(max(layout.sizes))[None]
    columns = np.cumsum(sizes, axis=0) - sizes + np.minimum(places, sizes - 1)
    return jnp.where((places < sizes)[None], values[:, columns], fill)


def _labels(layout: Layout, picks: Array) -> Array:
    labels = labels_of(layout, picks.reshape(-1, picks.shape[2]))
    return labels.reshape(*picks.shape[:2], layout.space.n_dims)


def _real_columns(layout: Layout) -> Array:
    return jnp.asarray(getattr(layout, "used", np.ones(sum(layout.sizes), bool)))
