"""Dependence between all targets at once, as a few latent factors that shift every logit.

The factors take one of some fixed values, each of which is a component of a mixture. A row's own
logits are solved for, so that the mixture keeps the marginals that it is given. This suits ordered
targets, whose combinations are too many to list.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp

from slem_jax.core.fitting.descent import descend
from slem_jax.core.hashing import uniform
from slem_jax.core.joint.parts import Products
from slem_jax.core.labels.grouping import Grouping, one_hot_groups
from slem_jax.core.labels.segments import ZERO, log_normalisers, segment_totals
from slem_jax.core.linalg import matmul, row_dots
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import spread_rows
from slem_jax.core.shapes import Array, Bool, Float, Int

FACTORS = 4  # with the 16 corners of their cube as values; more overfit 2,000 held-out rows
PRIOR = 2.0  # the precision of a normal prior on each loading
STEPS, RATE, START = 40, 0.15, 0.3  # of Adam; at loadings of 0 their gradient is 0 too
ROWS = 2048  # in each half; more hardly improve so few numbers
SWEEPS, FITTING_SWEEPS = 16, 4  # of raking; a gradient needs the marginals only roughly
MOST_COLUMNS = 512  # a row of the `Joint` holds this many numbers for each component
_FEW_GROUPS = 16  # up to so many, two products that are mostly zeros beat making the tables
_LEAST = 1e-15  # a divisor whose square, as in a gradient, float32 still holds


@pytree
class Latent:
    """From the groups' distributions to equally weighted components, with (C, s) `offsets`."""

    offsets: Array
    layout: Grouping = static()

    def __call__(self, p: Float[Array, "n s"], share: Array) -> Products:
        """The components, with this share beside a product."""
        tables, count = self._tables(self._solve(p, SWEEPS)), len(self.offsets)
        logs = jnp.where(tables > 0, jnp.log(jnp.maximum(tables, _LEAST**2)), ZERO)
        gates = jnp.full(tables.shape[:2], jnp.log(share / count))
        return Products(self.layout, logs, gates)

    def log_chances(self, p: Float[Array, "n s"], picks: Float[Array, "n s"]) -> Float[Array, "n"]:
        """ln of each row's chance of its one-hot `picks`. The gradient follows the last sweep."""
        odds = self._rake(p, lax.stop_gradient(self._solve(p, FITTING_SWEEPS)))
        logits = jnp.log(odds + _LEAST)
        each = matmul(picks, self.offsets.T) - log_normalisers(
            logits, self.offsets, self.layout.sizes
        )
        return row_dots(picks, logits) + logsumexp(each, axis=1, b=1 / len(self.offsets))

    def _tables(self, odds: Float[Array, "n s"]) -> Float[Array, "n c s"]:
        tables = odds[:, None] * jnp.exp(self.offsets)[None]
        flat = tables.reshape(tables.shape[0] * tables.shape[1], tables.shape[2])
        return (flat / segment_totals(flat, self.layout.sizes)).reshape(tables.shape)

    def _rake(self, p: Array, odds: Array) -> Array:
        return odds * (p + _LEAST) / (self._marginals(odds) + _LEAST)

    def _marginals(self, odds: Float[Array, "n s"]) -> Float[Array, "n s"]:
        """The mean of the components' tables."""
        if (groups := len(self.layout.sizes)) > _FEW_GROUPS:
            return jnp.mean(self._tables(odds), axis=1)
        owners = np.repeat(np.eye(groups, dtype=odds.dtype), self.layout.sizes, axis=1)
        tilts = (jnp.exp(self.offsets)[:, None] * owners[None]).reshape(-1, odds.shape[1])
        return odds * matmul(1 / matmul(odds, tilts.T), tilts) / len(self.offsets)

    def _solve(self, p: Array, sweeps: int) -> Array:
        return lax.fori_loop(0, sweeps, lambda _, odds: self._rake(p, odds), p)


def fit_latent(
    layout: Grouping,
    p: Float[Array, "n s"],
    y: Int[Array, "n q"],
    weights: Array,
    half: Bool[Array, "n"],
) -> tuple[Latent, Float[Array, "n"]]:
    """Fit the loadings to each half of some held-out rows, and pool the two mixtures.

    Also returns ln of each row's chance under the mixture of the other half.
    """
    corners = (2 * np.indices((2,) * FACTORS).reshape(FACTORS, -1).T - 1).astype(p.dtype)
    start = (START * (uniform(1, (FACTORS, p.shape[1])) - 0.5)).astype(p.dtype)
    picks = one_hot_groups(layout, y, p.dtype)

    def fit_half(own: Array) -> tuple[Array, Array]:
        rows, valid = spread_rows(weights * own, ROWS)
        share = weights[rows] * valid * own[rows]

        def cost(loadings: Array, _: Array) -> Array:
            logs = Latent(matmul(corners, loadings), layout).log_chances(p[rows], picks[rows])
            return (PRIOR * jnp.sum(loadings**2) / 2 - matmul(share, logs)) / (jnp.sum(share) + 1)

        offsets = matmul(corners, descend(cost, start, STEPS, RATE))
        return offsets, Latent(offsets, layout).log_chances(p, picks)

    offsets, logs = jax.lax.map(fit_half, jnp.stack([half, ~half]))
    return Latent(jnp.concatenate(offsets), layout), jnp.where(half, logs[1], logs[0])
