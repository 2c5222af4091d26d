"""A fitted `NeuralSLEM`."""

from collections.abc import Callable
from typing import Any

from jax import Array

from slem_jax._core.checks import as_array
from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import map_rows
from slem_jax.labels.grouping import Grouping, finest_grouping
from slem_jax.labels.joint import Joint
from slem_jax.learning.protocol import Model
from slem_jax.neural.codes import CodeHead
from slem_jax.neural.network import run_network
from slem_jax.neural.protocol import BaseHead
from slem_jax.neural.sparse_codes import warn_if_short
from slem_jax.neural.training import ASSUMED_WIDTH
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.drawing import report_losses


@pytree
class NeuralModel(Model):
    """A fitted `NeuralSLEM`.

    Attributes:
        params: The network's parameters; paired with its state, if it has one.
        apply: The network, as `NeuralSLEM` was given it.
        head: What turns the outputs, plus its `bias`, into labels.
        losses: The mean training loss in each epoch; NaN after an early stop.
        validation_losses: Likewise on the validation rows, if there were any.
        epochs: The number of epochs run.
        recovered: As for `SLEMModel`.
    """

    params: Any
    apply: Callable[..., Array] = static()
    head: BaseHead
    losses: Array
    validation_losses: Array
    epochs: Array
    row_shape: tuple[int, ...] | None = static(default=None)
    recovered: Array | None = None

    def report(self) -> None:
        remedy, grouping = "raise code_size", self.grouping
        if self.codebook is None:
            warn_if_short(self.recovered, self.head.width, remedy)
        elif self.head.width < grouping.size - len(grouping.groups):
            warn_if_short(self.recovered, self.head.width, f"{remedy}, or use codebook='learned'")
        else:
            report_losses(self.recovered)

    def accept(self, x: Any) -> Any:
        if self.row_shape is None:
            return x
        if (x := as_array(x, "x")).shape[1:] != self.row_shape:
            raise ValueError(
                f"x has shape {x.shape}, but the model takes rows of shape {self.row_shape}"
            )
        return x.reshape(x.shape[0], self.n_features)

    @property
    def codebook(self) -> Codebook | None:
        """The codebook whose codes the network gives; None if it ends in a `Head`."""
        return self.head.codebook if isinstance(self.head, CodeHead) else None

    @property
    def grouping(self) -> Grouping:
        """The groups of targets that were encoded together."""
        return finest_grouping(self.head.space) if self.codebook is None else self.codebook.grouping

    def codes(self, x: Array) -> Array:
        """Return what the head reads for some prepared rows: the network's output plus the bias."""

        def outputs(block: Array) -> Array:
            return run_network(self.apply, self.params, block, self.row_shape, self.head.width)[0]

        return map_rows(outputs, x, ASSUMED_WIDTH) + self.head.bias[None]

    def joint(self, x: Array) -> Joint:
        return self.head.joint(self.codes(x))

    def decide(self, x: Array) -> Array:
        return self.head.decide(self.codes(x))
