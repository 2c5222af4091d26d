"""Dependence between dimensions, laid over their marginals without changing them.

A table starts as the product of the marginals times one factor for each joint class. Raking
(iterative proportional fitting) then scales it back to the marginals, one dimension at a time.
"""

import jax.numpy as jnp
from jax import lax

from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import pytree, static
from slem_jax._core.shapes import Array, Float
from slem_jax.labels.grouping import Layout, membership
from slem_jax.labels.segments import IMPOSSIBLE, segment_log_softmax, segment_totals
from slem_jax.labels.space import class_layout

NEGLIGIBLE = 1e-6  # a class that the table all but lacks is not chased
LOWEST_LOG = -1e4  # stands for ln 0, which a product with 0 would turn to NaN


@pytree
class Coupling:
    """From marginals to the distributions of a layout's groups.

    Attributes:
        factors: (s,), how much likelier each joint class is than its members make it.
        steps: The raking steps. In each, every group fits one of its dimensions.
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
