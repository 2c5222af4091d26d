"""Questions to a `Joint` that take more than a sum: conditioning and sampling."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.linalg import safe_log
from slem_jax._core.shapes import Array, Float, Int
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
from slem_jax.labels.space import class_layout, in_space

_FLOOR = 1e-9  # keeps the logarithm of a marginal finite
_LEAST = 1e-35  # float32 holds 1 / p, and a little more, down to this probability


def condition(joint: D, known: Int[Array, "n q"]) -> D:
    """Return the joint given some labels, of which -1 are not known. It remembers them."""
    joint = _condition(joint, known)[0]
    known = known if joint.known is None else jnp.where(known >= 0, known, joint.known)
    return dataclasses.replace(joint, known=known)


@jax.jit
def log_prob(joint: Distribution, y: Int[Array, "n q"]) -> Float[Array, " n"]:
    """Return ln p of each row's labels, with -1 summed out; NaN for a class outside the space."""
    logs = _condition(joint, y)[1]
    valid = jnp.all(in_space(joint.space, y) | (y == -1), axis=1)
    valid &= ~jnp.isnan(joint.groups).any(axis=1)
    return jnp.where(valid, jnp.where(is_possible(logs), logs, -jnp.inf), jnp.nan)


@jax.jit
def _condition(joint: D, known: Int[Array, "n q"]) -> tuple[D, Float[Array, " n"]]:
    """Condition each part by Bayes' rule. Also return ln of the known labels' probability."""
    groups, chance = _condition_groups(joint.layout, joint.groups, known)
    if (mixture := joint.mixture) is not None:
        fits = compatible(mixture.layout, known, known >= 0, groups.dtype) > 0
        evidence = jnp.where(fits, 0, IMPOSSIBLE).astype(groups.dtype)
        # Where no part thought the evidence possible, the product's answer stands.
        mixture, total = mixture.reweigh(evidence, jnp.maximum(chance, IMPOSSIBLE / 4))
        groups = groups if joint._has_product else jnp.exp(mixture.log_marginals())
        sound = is_possible(total) & ~jnp.any(jnp.isnan(joint.groups), axis=1)
        groups = jnp.where(sound[:, None], groups, jnp.nan)
        chance = jnp.where(total > IMPOSSIBLE / 8, total, IMPOSSIBLE)
    joint = dataclasses.replace(joint, groups=groups, mixture=mixture)
    if joint.listed is None or joint.shares is None:
        return joint, chance
    agrees = jnp.all((joint.listed == known[:, None]) | (known[:, None] < 0), axis=2)
    rest = safe_log(joint.shares[:, :1]) + chance[:, None]
    logs = jnp.hstack([jnp.maximum(rest, IMPOSSIBLE), safe_log(joint.shares[:, 1:] * agrees)])
    shares = jax.nn.softmax(logs, axis=1)
    return dataclasses.replace(joint, shares=shares), jax.nn.logsumexp(logs, axis=1)


def _condition_groups(layout: Layout, groups: Array, known: Array) -> tuple[Array, Array]:
    """Condition a product of groups. A row that a group's table cannot express becomes NaN."""
    sizes, observed = layout.sizes, known >= 0
    possible = compatible(layout, known, observed, groups.dtype) * real_columns(layout)[None]
    chances = segment_sums(groups * possible, sizes)
    ruled_out = repeat_segments(chances < _LEAST, sizes)
    # Where the group ruled the evidence out, its other targets keep their own probabilities.
    free = ~observed[:, class_layout(layout.space)[0]]
    logs = by_joint_class(layout, jnp.log(marginals(layout, groups) + _FLOOR) * free)
    logs = jnp.where(ruled_out, logs, _log(groups))
    # In logs, the gradient never divides by the square of a tiny probability.
    groups = jnp.exp(segment_log_softmax(jnp.where(possible > 0, logs, IMPOSSIBLE), sizes))
    expressed = jnp.all(segment_sums(possible, sizes) > 0, axis=1, keepdims=True)
    return jnp.where(expressed, groups, jnp.nan), jnp.sum(_log(chances), axis=1)


def _log(p: Array) -> Array:
    """Return ln p, or `IMPOSSIBLE` where p is too small to have a finite slope."""
    return jnp.where(p < _LEAST, IMPOSSIBLE, jnp.log(jnp.where(p < _LEAST, 1, p)))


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
