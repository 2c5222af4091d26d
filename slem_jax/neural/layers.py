"""What follows `NeuralSLEM`'s network: the paper's codebook, or a head's readout."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from slem_jax._core.pytree import Scalar
from slem_jax._core.rows import Rows
from slem_jax.labels.grouping import Grouping, compatible, finest_grouping
from slem_jax.labels.joint import Joint
from slem_jax.labels.segments import segment_totals
from slem_jax.neural.dependent import DependentReadout
from slem_jax.neural.losses import cross_entropies, squared_losses
from slem_jax.neural.readout import Readout
from slem_jax.slem.apg import lipschitz
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.decoding import decode_labels, link
from slem_jax.slem.projection import fill_in, prepare_recovery, recover

RowLosses = Callable[[Array, Rows], Array]
"""From a batch's outputs and its rows, each row's loss."""


class OutputLayer(Protocol):
    """From a network's outputs, (n, width), to losses, probabilities and labels."""

    @property
    def width(self) -> int: ...

    @property
    def grouping(self) -> Grouping: ...

    def row_losses(self, gamma1: Scalar, gamma2: Scalar) -> RowLosses: ...

    def joint(self, outputs: Array) -> Joint: ...

    def decide(self, outputs: Array) -> Array: ...


class CodebookLayer(NamedTuple):
    """The outputs are codes. With a `temperature` the loss is the cross-entropy, else SLEM's."""

    codebook: Codebook
    decoder: str
    temperature: float | None

    @property
    def width(self) -> int:
        return self.codebook.code_size

    @property
    def grouping(self) -> Grouping:
        return self.codebook.grouping

    def row_losses(self, gamma1: Scalar, gamma2: Scalar) -> RowLosses:
        matrix, seen = self.codebook.matrix, self.codebook.seen[None]
        recovery, bound = prepare_recovery(self.codebook), lipschitz(matrix)

        def losses(outputs: Array, batch: Rows) -> Array:
            # Padding rows may have a forbidden class; an empty target keeps their loss finite.
            one_hot = compatible(self.grouping, batch.y, batch.observed, outputs.dtype) * seen
            if partial := batch.observed is not None:
                # A group that cannot express a row's labels counts as missing.
                lost = segment_totals(one_hot, self.grouping.sizes) == 0
                one_hot = jnp.where(lost, seen, one_hot)
            if self.temperature is not None:
                return cross_entropies(recovery, outputs, one_hot, self.temperature, partial)
            one_hot = fill_in(recovery, outputs, one_hot) if partial else one_hot
            return squared_losses(matrix, bound, outputs, one_hot, gamma1, gamma2)

        return losses

    def joint(self, outputs: Array) -> Joint:
        scores = recover(prepare_recovery(self.codebook), outputs)
        return Joint(self.grouping, link(self.codebook, scores, self.temperature))

    def decide(self, outputs: Array) -> Array:
        return decode_labels(self.codebook, outputs, self.decoder, "subset")


class ReadoutLayer(NamedTuple):
    """The outputs are those of a `Head`, less its starting bias."""

    readout: Readout | DependentReadout

    @property
    def width(self) -> int:
        return self.readout.width

    @property
    def grouping(self) -> Grouping:
        return finest_grouping(self.readout.space)

    def row_losses(self, gamma1: Scalar, gamma2: Scalar) -> RowLosses:
        def losses(outputs: Array, batch: Rows) -> Array:
            partial = batch.observed is not None
            logs = self.readout.log_likelihood(outputs + self.readout.bias[None], batch.y, partial)
            return -jnp.where(batch.weights > 0, logs, 0)  # padding may break a rule

        return losses

    def joint(self, outputs: Array) -> Joint:
        return self.readout.joint(outputs + self.readout.bias[None])

    def decide(self, outputs: Array) -> Array:
        return self.joint(outputs).decide()
