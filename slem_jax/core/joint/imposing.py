"""Imposing a space's rules on a joint that was estimated without them.

Dependence between targets, laid over their marginals without changing them.

A table starts as the product of the marginals times one factor for each joint class. Raking
(iterative proportional fitting) then scales it back to the marginals, one target at a time.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import lax

from slem_jax.core.joint.distribution import Distribution
from slem_jax.core.joint.parts import Listing, Products
from slem_jax.core.joint.products import TINY
from slem_jax.core.labels.grouping import (
    Grouping,
    Layout,
    finest_grouping,
    holds_units,
    membership,
    without_forbidden,
)
from slem_jax.core.labels.segments import IMPOSSIBLE, segment_log_softmax, segment_totals
from slem_jax.core.labels.space import LabelSpace, class_layout
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static
from slem_jax.core.shapes import Array, Float

SWEEPS = 24  # over a small unit's targets, which restore its marginals to about 0.001
NEGLIGIBLE = 1e-6  # a class that the table all but lacks is not chased
LOWEST_LOG = -1e4  # stands for ln 0, which a product with 0 would turn to NaN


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


@pytree
class Coupling:
    """From marginals to the distributions of a layout's groups.

    Attributes:
        factors: (s,), how much likelier each joint class is than its members make it.
        steps: The raking steps. In each, every group fits one of its targets.
    """

    layout: Layout
    factors: Array
    steps: int = static()

    def __call__(self, log_marginals: Float[Array, "n classes"]) -> Float[Array, "n s"]:
        start, marginals = self.start(log_marginals), jnp.exp(log_marginals)
        steps = jnp.arange(self.steps)
        table, _ = lax.scan(lambda table, i: (self.rake(table, marginals, i), None), start, steps)
        totals = segment_totals(table, self.layout.sizes)
        return table / jnp.where(totals == 0, 1, totals)

    def start(self, log_marginals: Float[Array, "n classes"]) -> Float[Array, "n s"]:
        """The table before any raking."""
        allowed, members = self.factors > 0, membership(self.layout, self.factors.dtype)
        logs = matmul(jnp.maximum(log_marginals, LOWEST_LOG), members.T)
        logs += jnp.log(jnp.where(allowed, self.factors, 1))[None]
        logs = jnp.where(allowed[None], logs, IMPOSSIBLE)
        return jnp.exp(segment_log_softmax(logs, self.layout.sizes)) * allowed[None]

    def rake(
        self, table: Float[Array, "n s"], marginals: Array, step: Array
    ) -> Float[Array, "n s"]:
        """One step."""
        owners, members = jnp.asarray(self.layout.owners), membership(self.layout, table.dtype)
        together = owners[:, None] == owners[None]
        due = jnp.sum(jnp.tril(together, -1), axis=1) == step % jnp.sum(together, axis=1)
        ratios = (marginals + NEGLIGIBLE) / (matmul(table, members) + NEGLIGIBLE)
        ratios *= due[class_layout(self.layout.space)[0]][None]
        return table * (matmul(ratios, members.T) + (jnp.sum(members, axis=1) == 0)[None])
