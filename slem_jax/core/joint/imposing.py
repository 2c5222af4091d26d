"""This module imposes a space's rules on a joint that was estimated without them.

A listed combination that breaks a rule loses its mass. A product may have to be rebuilt from its
marginals, by `Raking`. There a group's table starts as the product of the marginals times one
factor for each joint class. Raking (iterative proportional fitting) then scales it back to the
marginals, one target at a time. So it can also lay dependence between targets over their marginals
without changing them.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Float
from slem_jax.core.joint.distribution import Distribution
from slem_jax.core.joint.parts import Listing, Products
from slem_jax.core.labels.forest import TINY
from slem_jax.core.labels.grouping import (
    Grouping,
    finest_grouping,
    holds_units,
    membership,
    without_forbidden,
)
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    floored_log,
    segment_log_softmax,
    segment_totals,
)
from slem_jax.core.labels.space import LabelSpace, class_layout
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static

SWEEPS = 24  # over a small unit's targets, which restore its marginals to about 0.001
NEGLIGIBLE = 1e-6  # a class that the table all but lacks is not chased
LOWEST_LOG = -1e4  # stands for ln 0, which a product with 0 would turn to NaN


def impose(joint: Distribution, space: LabelSpace) -> Any:
    """Return a joint near this one that gives forbidden combinations no probability."""
    if not space.rules or joint.space == space:
        return joint
    parts = tuple(
        _allowed_list(part, space) if isinstance(part, Listing) else _allowed_product(part, space)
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
    if holds_units(part.layout, space) and part.gates.shape[1] == 1:
        layout, kept = without_forbidden(part.layout, space)
        p = jnp.exp(part.logs[:, 0, kept]) + TINY
        product = Products.single(layout, p / segment_totals(p, layout.sizes))
    else:
        product = lift(finest_grouping(space), alone.side_by_side())
    return dataclasses.replace(product, gates=log_weight[:, None])


def lift(layout: Grouping, p: Float[Array, "n classes"]) -> Products:
    """Return the product of groups that has the marginals p, as nearly as the rules allow."""
    if not layout.is_plain:
        # Without rules, the product has those marginals already.
        steps = SWEEPS * max(map(len, layout.groups)) if layout.space.rules else 0
        p = Raking(layout, jnp.ones(layout.size, p.dtype), steps)(jnp.log(p + TINY))
    return Products.single(layout, p)


@pytree
class Raking:
    """Raking turns the targets' marginals into distributions of groups that agree with them.

    Attributes:
        layout: The groups.
        factors: (s,), how much likelier each joint class is than its members make it.
        steps: The number of raking steps. In each, every group fits one of its targets.
    """

    layout: Grouping = static()
    factors: Array
    steps: int = static()

    def __call__(self, log_marginals: Float[Array, "n classes"]) -> Float[Array, "n s"]:
        """Return each group's probabilities of its joint classes, from ln of the marginals."""
        layout, marginals = self.layout, jnp.exp(log_marginals)
        members, owners = membership(layout, marginals.dtype), layout.owners
        logs = matmul(jnp.maximum(log_marginals, LOWEST_LOG), members.T)
        start = jnp.exp(segment_log_softmax(logs + floored_log(self.factors)[None], layout.sizes))
        sizes = np.array([len(group) for group in layout.groups])[owners]
        turns = np.array([sorted(layout.groups[g]).index(j) for j, g in enumerate(owners)])

        def rake(step: Array, table: Array) -> Array:
            """Scale each group's table to the marginal of the target whose turn it is."""
            ratios = (marginals + NEGLIGIBLE) / (matmul(table, members) + NEGLIGIBLE)
            due = (turns == step % sizes)[class_layout(layout.space)[0]]
            return table * matmul(ratios * due[None], members.T)

        table = lax.fori_loop(0, self.steps, rake, start)
        totals = segment_totals(table, layout.sizes)
        return table / jnp.where(totals == 0, 1, totals)
