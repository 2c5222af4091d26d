"""Imposing a space's rules on probabilities that were estimated without them."""

import dataclasses

import jax.numpy as jnp
from jax import lax

from slem_jax._core.shapes import Array, Float
from slem_jax.labels.distribution import D, side_by_side
from slem_jax.labels.forest import Forest
from slem_jax.labels.grouping import (
    Grouping,
    finest_grouping,
    holds_units,
    without_forbidden,
)
from slem_jax.labels.mixture import Components
from slem_jax.labels.products import nodes_of
from slem_jax.labels.raking import Coupling
from slem_jax.labels.segments import segment_log_softmax, segment_totals
from slem_jax.labels.space import LabelSpace

TINY = 1e-30  # a class of no probability stays possible, since the rules may leave no other
_LEAST = 1e-12  # a divisor whose square, as in a gradient, float32 still holds
DOUBT = 0.005  # the share of a parent's mass that a likelier child still leaves to its absence
SWEEPS = 24  # over a small unit's dimensions, which restore its marginals to about 0.001
STEPS = 8  # of raking a node's table; a hierarchy needs only the first


def impose(joint: D, space: LabelSpace) -> D:
    """A joint that gives forbidden combinations no probability, and is otherwise near this one.

    Groups that hold whole units just lose their forbidden joint classes. Groups that cut across a
    unit are taken apart into their marginals, to which the unit's table is then raked.
    """
    if not space.rules or (joint.space == space and joint.mixture is not None):
        return joint
    if joint.space != space:
        joint = _regroup(joint, space)
    layout = joint.layout
    if not isinstance(layout, Grouping) or (nodes := nodes_of(layout)) is None:
        return joint
    tables = _given_parents(nodes.forest, nodes.take(joint.groups, 0))
    logs = segment_log_softmax(jnp.log(nodes.put(joint.groups, tables) + TINY), layout.sizes)
    mixture = Components(logs[:, None], jnp.zeros_like(logs[:, :1]), None, layout)
    sound = ~jnp.any(jnp.isnan(joint.groups), axis=1, keepdims=True)
    groups = jnp.where(sound, jnp.exp(mixture.log_marginals()), jnp.nan)
    return dataclasses.replace(joint, groups=groups, mixture=mixture)


def _regroup(joint: D, space: LabelSpace) -> D:
    if (
        isinstance(joint.layout, Grouping)
        and holds_units(joint.layout, space)
        and joint.mixture is None
    ):
        layout, kept = without_forbidden(joint.layout, space)
        groups = joint.groups[:, kept] + TINY
        groups /= segment_totals(groups, layout.sizes)
    else:
        unlisted = dataclasses.replace(joint, listed=None, shares=None)
        layout, groups = finest_grouping(space), side_by_side(unlisted)
        if not layout.is_plain:
            steps = SWEEPS * max(map(len, layout.groups))
            groups = Coupling(layout, jnp.ones(layout.size, groups.dtype), steps)(
                jnp.log(groups + TINY)
            )
    if joint.listed is None or joint.shares is None:
        return type(joint)(layout, groups)
    allowed = space.allows(joint.listed)
    shares = jnp.hstack([joint.shares[:, :1] + TINY, joint.shares[:, 1:] * jnp.atleast_2d(allowed)])
    listed = jnp.where(allowed[..., None], joint.listed, -1)
    return type(joint)(layout, groups, listed, shares / jnp.sum(shares, axis=1, keepdims=True))


def _given_parents(forest: Forest, p: Float[Array, "nodes K n"]) -> Float[Array, "nodes K n"]:
    """Tables under which each node keeps its marginal p, as far as its parent's lets it.

    In a hierarchy that is p(child) / p(parent). Simply dropping the forbidden combinations would
    make a parent likelier with each child that it has.
    """
    at_root = jnp.zeros_like(p[0]).at[0].set(1)
    above = jnp.where((forest.parents < 0)[:, None, None], at_root[None], p[forest.parents])
    offers = above[:, :, None] * forest.allowed[..., None]  # (nodes, parent's class, class, n)
    forced = (forest.allowed.sum(axis=2) == 1)[:, :, None, None]
    free = jnp.where(forced, 0, offers)
    left = p - jnp.sum(jnp.where(forced, offers, 0), axis=1)
    wanted = jnp.maximum(left, DOUBT * jnp.minimum(p, jnp.sum(free, axis=1))) + TINY

    def rake(_: int, tables: Array) -> Array:
        totals = jnp.sum(forest.allowed[..., None] * tables[:, None], axis=2, keepdims=True)
        tables = wanted / (jnp.sum(free / jnp.maximum(totals, _LEAST), axis=1) + _LEAST)
        return tables / jnp.sum(tables, axis=1, keepdims=True)

    return lax.fori_loop(0, STEPS, rake, jnp.ones_like(p))
