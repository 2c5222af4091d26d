"""Imposing a space's rules on a joint that was estimated without them."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from slem_jax.labels.distribution import Distribution
from slem_jax.labels.grouping import Grouping, finest_grouping, holds_units, without_forbidden
from slem_jax.labels.parts import Listing, Products
from slem_jax.labels.products import TINY
from slem_jax.labels.raking import Coupling
from slem_jax.labels.segments import IMPOSSIBLE, segment_totals
from slem_jax.labels.space import LabelSpace

SWEEPS = 24  # over a small unit's targets, which restore its marginals to about 0.001


def impose(joint: Distribution, space: LabelSpace) -> Any:
    """Return a joint that gives forbidden combinations no probability, and is otherwise near this."""
    if not space.rules or joint.space == space:
        return joint
    parts = tuple(
        _allowed_list(part, space) if isinstance(part, Listing) else _allowed_product(part, space)  # type: ignore[arg-type]
        for part in joint.parts
    )
    return dataclasses.replace(joint, parts=parts).normalised()[0]


def _allowed_list(part: Listing, space: LabelSpace) -> Listing:
    """Take the mass off the listed combinations that break a rule."""
    gates = jnp.where(jnp.atleast_2d(space.allows(part.combinations)), part.gates, IMPOSSIBLE)
    return dataclasses.replace(part, gates=gates, space=space)


def _allowed_product(part: Products, space: LabelSpace) -> Products:
    """Return one product of the same weight, whose groups each hold whole units of rules.

    Groups that hold whole units already just lose their forbidden joint classes. Others are taken
    apart into their marginals, to which each unit's table is then raked.
    """
    alone, log_weight = Distribution((part,)).normalised()
    if (
        isinstance(part.layout, Grouping)
        and holds_units(part.layout, space)
        and part.gates.shape[1] == 1
    ):
        layout, kept = without_forbidden(part.layout, space)
        p = jnp.exp(part.logs[:, 0, kept]) + TINY
        p /= segment_totals(p, layout.sizes)
    else:
        layout, p = finest_grouping(space), alone.side_by_side()
        if not layout.is_plain:
            steps = SWEEPS * max(map(len, layout.groups))
            p = Coupling(layout, jnp.ones(layout.size, p.dtype), steps)(jnp.log(p + TINY))
    return Products.single(layout, p, jnp.exp(log_weight))
