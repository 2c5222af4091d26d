"""A fitted `NeuralSLEM`."""

from collections.abc import Callable
from typing import Any

from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import map_rows
from slem_jax.labels.grouping import Grouping
from slem_jax.labels.joint import Joint
from slem_jax.learning.protocol import Model
from slem_jax.neural.dependent import DependentReadout
from slem_jax.neural.layers import CodebookLayer, OutputLayer, ReadoutLayer
from slem_jax.neural.network import run_network
from slem_jax.neural.readout import Readout
from slem_jax.neural.sparse_codes import warn_if_short
from slem_jax.neural.training import ASSUMED_WIDTH
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.drawing import report_losses


@pytree
class NeuralModel(Model):
    """A fitted `NeuralSLEM`.

    Attributes:
        params: The network's parameters; paired with its state, if it has one.
        codebook, readout: What turns the outputs into labels. One of them is None.
        losses: The mean training loss in each epoch; NaN after an early stop.
        validation_losses: Likewise on the validation rows, if there were any.
        epochs: The number of epochs run.
        recovered: As for `SLEMModel`.
    """

    params: Any
    apply: Callable[..., Array] = static()
    codebook: Codebook | None
    decoder: str = static()
    temperature: float | None = static()
    losses: Array
    validation_losses: Array
    epochs: Array
    readout: Readout | DependentReadout | None = None
    row_shape: tuple[int, ...] | None = static(default=None)
    recovered: Array | None = None

    def _report(self) -> None:
        if self.codebook is None:
            warn_if_short(self.recovered, self.layer.width, "raise code_size")
        elif self.layer.width < self.grouping.size - len(self.grouping.groups):
            remedy = "raise code_size, or use codebook='learned'"
            warn_if_short(self.recovered, self.layer.width, remedy)
        else:
            report_losses(self.recovered)

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        return self.row_shape

    @property
    def layer(self) -> OutputLayer:
        """What follows the network."""
        if self.codebook is not None:
            return CodebookLayer(self.codebook, self.decoder, self.temperature)
        assert self.readout is not None
        return ReadoutLayer(self.readout)

    @property
    def grouping(self) -> Grouping:
        """The groups of dimensions that were encoded together."""
        return self.layer.grouping

    def codes(self, x: Array) -> Array:
        """The network's output."""

        def outputs(block: Array) -> Array:
            return run_network(self.apply, self.params, block, self.row_shape, self.layer.width)[0]

        return map_rows(outputs, x, ASSUMED_WIDTH)

    def joint(self, x: Array) -> Joint:
        return self.layer.joint(self.codes(x))

    def decide(self, x: Array) -> Array:
        return self.layer.decide(self.codes(x))
