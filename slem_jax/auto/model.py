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
        groups, mixture = self.coupling(logs), None
        if self.latent is not None and self.latent_share is not None:
            mixture = self.latent(groups if layout.space.rules else marginals, self.latent_share)
        if self.listing is None or self.list_share is None:
            return Joint(layout, groups)
        extra = self.list_share * self.listing(logs)
        rest = jnp.full((extra.shape[0], 1), 1 - self.list_share)
        shares = jnp.hstack([rest, extra]) / (rest + jnp.sum(extra, axis=1, keepdims=True))
        return Joint(layout, groups, self.listing.layout.table, shares, mixture)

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
        return self._of_kernel("ridge", jnp.full(np.shape(self.status), jnp.nan))

    @property
    def predictor(self) -> Any:
        """The kernel's regressor, a function of `ranks(x)`; None if no kernel ran."""
        return self._of_kernel("predictor", None)

    @property
    def ranks(self) -> Any:
        """The kernel's preparation of the features; None if no kernel ran."""
        return self._of_kernel("transform", None)

    def _of_kernel(self, name: str, default: Any) -> Any:
        return next((getattr(s, name) for s in self.scorers if not s.in_logs), default)
