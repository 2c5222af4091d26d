"""What every head offers. A *head* reads a network's outputs as a distribution over the labels."""

import abc

from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.joint import Joint
from slem_jax.labels.space import LabelSpace


class BaseHead(abc.ABC):
    """A frozen pytree with nothing to train, whose methods take checked arrays of n rows.

    There are three: `IndependentHead`, `DependentHead` and `CodeHead`. The public `Head` checks a
    user's arrays for the first two, and a fitted `NeuralSLEM` holds any one.

    Attributes:
        width: The number of outputs that the network must have.
        bias: (width,), the outputs at which training should start.
    """

    space: LabelSpace
    width: int
    bias: Array

    @abc.abstractmethod
    def log_prob(
        self, outputs: Float[Array, "n width"], y: Int[Array, "n q"], partial: bool
    ) -> Float[Array, " n"]:
        """Return ln p of each row's labels. With `partial`, a label of -1 is summed out."""

    @abc.abstractmethod
    def joint(self, outputs: Float[Array, "n width"]) -> Joint:
        """Return the distribution of each row's labels."""

    def decide(self, outputs: Float[Array, "n width"]) -> Int[Array, "n q"]:
        """Return each row's labels under the default loss."""
        return self.joint(outputs).decide()
