"""Questions to a `Joint` that take more than a sum: conditioning and sampling."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.linalg import safe_log
from slem_jax._core.shapes import Array, Int
from slem_jax.labels.distribution import (
    D,
    Distribution,
    listed_at,
)
from slem_jax.labels.grouping import Layout, compatible, labels_of, marginals
from slem_jax.labels.products import by_joint_class
from slem_jax.labels.segments import (
    IMPOSSIBLE,
    is_possible,
    repeat_segments,
    segment_log_softmax,
    segment_sums,
)
from slem_jax.labels.space import class_layout

_FLOOR = 1e-9  # keeps the logarithm of a marginal finite


@jax.jit
def condition(joint: D, known: Int[Array, "n q"]) -> D:
    """The joint given some labels. A row that a group's table cannot express becomes NaN."""
    layout, dtype, observed = joint.layout, joint.groups.dtype, known >= 0
    sizes, possible = layout.sizes, compatible(layout, known, observed, dtype)
    possible *= real_columns(layout)[None]
    chances = segment_sums(joint.groups * possible, sizes)
    # Evidence that the model took for impossible says nothing of the group's other labels.
    free = ~observed[:, class_layout(layout.space)[0]]
    logs = by_joint_class(layout, jnp.log(marginals(layout, joint.groups) + _FLOOR) * free)
    apart = jnp.exp(segment_log_softmax(jnp.where(possible > 0, logs, IMPOSSIBLE), sizes))
    totals = repeat_segments(chances, sizes)
    groups = jnp.where(
        totals == 0, apart, joint.groups * possible / jnp.where(totals == 0, 1, totals)
    )
    groups = jnp.where(
        jnp.all(segment_sums(possible, sizes) > 0, 1, keepdims=True), groups, jnp.nan
    )
    chance, mixture = jnp.sum(safe_log(chances), axis=1), joint.mixture
    if mixture is not None:
        fits = compatible(mixture.layout, known, observed, dtype) > 0
        # Where no part thought the evidence possible, the product's answer above stands.
        evidence = jnp.where(fits, 0, IMPOSSIBLE).astype(dtype)
        mixture, chance = mixture.reweigh(evidence, jnp.maximum(chance, IMPOSSIBLE / 4))
        groups = groups if joint._has_product else jnp.exp(mixture.log_marginals())
        sound = is_possible(chance) & ~jnp.any(jnp.isnan(joint.groups), axis=1)
        groups = jnp.where(sound[:, None], groups, jnp.nan)
    joint = dataclasses.replace(joint, groups=groups, mixture=mixture)
    if joint.listed is None or joint.shares is None:
        return joint
    agrees = jnp.all((joint.listed == known[:, None]) | ~observed[:, None], axis=2)
    rest = safe_log(joint.shares[:, :1]) + chance[:, None]
    logs = jnp.hstack([jnp.maximum(rest, IMPOSSIBLE), safe_log(joint.shares[:, 1:] * agrees)])
    return dataclasses.replace(joint, shares=jax.nn.softmax(logs, axis=1))


@jax.jit(static_argnames="count")
def draw(joint: Distribution, key: Array, count: int) -> Array:
    """(n, count, q) independent draws."""
    in_groups, in_list = jax.random.split(key)
    labels = labels_at(
        joint.layout, _pick(in_groups, by_group(joint.layout, joint.groups, 0), count)
    )
    if (mixture := joint.mixture) is not None:
        of_part, of_mixture = jax.random.split(jax.random.fold_in(key, 1))
        share = 0 if mixture.product is None else jnp.exp(mixture.product)[:, None, None]
        from_groups = jax.random.uniform(of_part, (*labels.shape[:2], 1)) < share
        labels = jnp.where(from_groups, labels, mixture.draw(of_mixture, count))
    if joint.listed is not None and joint.shares is not None:
        places = _pick(in_list, joint.shares[:, None], count) - 1
        labels = jnp.where(places >= 0, listed_at(joint, places[..., 0]), labels)
    return jnp.where(jnp.any(jnp.isnan(joint.groups), axis=1)[:, None, None], -1, labels)


def _pick(key: Array, chances: Array, count: int) -> Array:
    """From (n, groups, classes) chances, (n, count, groups) classes."""
    sums = jnp.cumsum(chances, axis=2)
    draws = (1 - jax.random.uniform(key, (*sums.shape[:2], count), sums.dtype)) * sums[..., -1:]
    return jax.vmap(jax.vmap(jnp.searchsorted))(sums, draws).astype(jnp.int32).swapaxes(1, 2)


def by_group(layout: Layout, values: Array, fill: float) -> Array:
    """(n, s) as (n, groups, the most joint classes), padded."""
    sizes, places = np.array(layout.sizes)[:, None], np.arange(max(layout.sizes))[None]
    columns = np.cumsum(sizes, axis=0) - sizes + np.minimum(places, sizes - 1)
    return jnp.where((places < sizes)[None], values[:, columns], fill)


def labels_at(layout: Layout, picks: Array) -> Array:
    labels = labels_of(layout, picks.reshape(-1, picks.shape[2]))
    return labels.reshape(*picks.shape[:2], layout.space.n_dims)


def real_columns(layout: Layout) -> Array:
    return jnp.asarray(getattr(layout, "used", np.ones(sum(layout.sizes), bool)))
