"""This module runs the dependence of an `AutoSLEM` from a file of format 1, 2 or 3.

Only `load` builds these classes. Such a model keeps each target's marginal, and lays up to three
things over those: a table for each learned group, a mixture from a few latent factors, and a list
of whole combinations.
"""

import jax.numpy as jnp
from jax import Array, lax

from slem_jax.core.joint.imposing import Raking
from slem_jax.core.joint.joint import Joint
from slem_jax.core.joint.parts import Listing, Part, Products
from slem_jax.core.labels.grouping import Grouping
from slem_jax.core.labels.segments import floored_log, segment_totals
from slem_jax.core.linalg import safe_log
from slem_jax.core.pytree import pytree, static

SWEEPS = 16  # of raking the mixture to its marginals
_LEAST = 1e-15  # keeps the ratios of that raking finite


@pytree
class Latent:
    """This mixture has equally weighted products, whose logits differ by `offsets`, (C, s)."""

    offsets: Array
    layout: Grouping = static()

    def __call__(self, p: Array, share: Array) -> Products:
        """Return the mixture that has the groups' distributions p, with this share in all."""

        def tables(odds: Array) -> Array:
            """Return each component's tables, (n, C, s), for the odds that they share, (n, s)."""
            flat = (odds[:, None] * jnp.exp(self.offsets)[None]).reshape(-1, odds.shape[1])
            flat /= segment_totals(flat, self.layout.sizes)
            return flat.reshape(odds.shape[0], *self.offsets.shape)

        def rake(_: int, odds: Array) -> Array:
            """Rescale the odds once, to bring the mixture's marginals nearer to p."""
            return odds * (p + _LEAST) / (jnp.mean(tables(odds), axis=1) + _LEAST)

        logs = floored_log(tables(lax.fori_loop(0, SWEEPS, rake, p)))
        return Products(self.layout, logs, jnp.full(logs.shape[:2], jnp.log(share / logs.shape[1])))


@pytree
class RakedCoupling:
    """This class turns the calibrated marginals into the joint, in a `Coupling`'s place.

    Attributes:
        groups: The learned groups' tables.
        listing: The list, as the table of one group of all the targets; or None.
        list_share: Its share of the mass.
        latent: The mixture, or None.
        latent_share: Its share of what is not listed.
    """

    groups: Raking
    listing: Raking | None = None
    list_share: Array | None = None
    latent: Latent | None = None
    latent_share: Array | None = None

    @property
    def layout(self) -> Grouping:
        """These are the learned groups of targets."""
        return self.groups.layout

    def __call__(self, p: Array) -> Joint:
        """Return each row's joint, from its calibrated probabilities p, (n, classes)."""
        groups, rest, parts = self.groups(safe_log(p)), jnp.ones((), p.dtype), list[Part]()
        if self.listing is not None and self.list_share is not None:
            gates = floored_log(self.list_share * self.listing(safe_log(p)))
            rest = 1 - self.list_share
            parts.append(Listing(jnp.asarray(self.listing.layout.table), gates, self.layout.space))
        if self.latent is not None and self.latent_share is not None:
            given = groups if self.layout.space.rules else p
            parts.append(self.latent(given, rest * self.latent_share))
            rest *= 1 - self.latent_share
        return Joint((Products.single(self.layout, groups, rest), *parts)).normalised()[0]
