"""A fitted portfolio."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.linalg import safe_log
from slem_jax._core.pytree import pytree
from slem_jax.calibration.calibrator import Calibrator
from slem_jax.calibration.latent import Latent
from slem_jax.labels.grouping import Grouping, make_grouping, partition_of
from slem_jax.labels.joint import Joint
from slem_jax.labels.parts import Listing, Products
from slem_jax.labels.segments import IMPOSSIBLE, floored_log
from slem_jax.labels.raking import Coupling
from slem_jax.learning.protocol import Model


class Scorer(abc.ABC):
    """A fitted learner: a frozen pytree."""

    in_logs: ClassVar[bool] = True
    """Whether its scores are log probabilities, rather than a regression's estimates of them."""

    @abc.abstractmethod
    def __call__(self, x: Array) -> Array:
        """A score for every class of every dimension, (n, sum of K_j)."""


@pytree
class PortfolioModel(Model):
    """A fitted `AutoSLEM`, `Portfolio` or learner.

    Attributes:
        scorers: The fitted learners.
        calibrator: From their scores to each dimension's probabilities.
        coupling: The dependence within groups of dimensions.
        listing, list_share: The dependence between them, on the commonest whole combinations.
        latent, latent_share: Likewise as a mixture, and its share of what is not listed.
        relevances: (d,), each feature's share of the variation in the predictions.
            They sum to 1, less the share of any of a table's columns that x lacks.
    """

    scorers: tuple[Scorer, ...]
    calibrator: Calibrator
    coupling: Coupling
    listing: Coupling | None
    list_share: Array | None
    relevances: Array
    latent: Latent | None = None
    latent_share: Array | None = None

    def joint(self, x: Array) -> Joint:
        return self.joint_at(self.calibrator([scorer(x) for scorer in self.scorers]))

    def joint_at(self, marginals: Array) -> Joint:
        """The joint, from the calibrated marginals."""
        logs, layout = safe_log(marginals), self.coupling.layout
        groups, rest, parts = self.coupling(logs), jnp.ones_like(logs[:, 0]), []
        if self.listing is not None and self.list_share is not None:
            extra, rest = self.list_share * self.listing(logs), rest - self.list_share
            gates = jnp.where(self.listing.layout.used[None], floored_log(extra), IMPOSSIBLE)
            parts.append(Listing(self.listing.layout.table, gates, layout.space))
        if self.latent is not None and self.latent_share is not None:
            share = rest[0] * self.latent_share
            parts.append(self.latent(groups if layout.space.rules else marginals, share))
            rest -= share
        return Joint((Products.single(layout, groups, rest), *parts)).normalised()[0]

    @property
    def grouping(self) -> Grouping:
        """The groups of dimensions that are predicted jointly; see its `groups`."""
        layout = self.coupling.layout
        if isinstance(layout, Grouping):
            return layout
        return make_grouping(self.space, partition_of(layout.owners))

    @property
    def ridge(self) -> Array:
        """The kernel's learned penalty; NaN if no kernel ran, and 0 if its trial dropped it."""
        ridges = (scorer.ridge for scorer in self.scorers if hasattr(scorer, "ridge"))
        return next(ridges, jnp.full(np.shape(self.status), jnp.nan))
