"""Small protocols that a method may also meet. They serve our own methods, and are not public."""

from typing import Any, Protocol, Self, runtime_checkable

from jax import Array
from jax.sharding import Mesh

from slem_jax.features.base import Transform
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.batches import Batches
from slem_jax.learning.protocol import Method

FEW_CLASSES = 32  # with more, even a fit of few rows runs long enough to repay optimising


@runtime_checkable
class Pads(Protocol):
    """A method whose rows may be rounded up to a size that has been compiled already."""

    @property
    def takes_padding(self) -> bool:
        """Whether rows of weight 0 leave the planned method's model the very same."""


@runtime_checkable
class CompilesItself(Protocol):
    """A method whose `train` compiles its own parts, so that an eager fit calls it as it is."""

    @property
    def compiles_itself(self) -> bool:
        """Whether it does with these settings."""


@runtime_checkable
class Streams(Protocol):
    """A method that can learn from one block of rows at a time."""

    @property
    def streams(self) -> bool:
        """Whether it can with these settings."""

    def train_batches(
        self, key: Array, batches: Batches, prepare: Transform, mesh: Mesh | None
    ) -> Any:
        """`train` on `Batches`, each block of which is to go through `prepare`."""


@runtime_checkable
class SharesWork(Protocol):
    """A method whose factorisation serves several cells of a sweep."""

    @property
    def light_settings(self) -> tuple[str, ...]:
        """The settings that the factorisation does not depend on."""

    def shared_workspace(self, shape: tuple[int, int]) -> int:
        """The part of `workspace` that does not depend on them."""


@runtime_checkable
class TakesShapedRows(Protocol):
    """A method for rows that are not vectors, such as images."""

    def for_rows_of(self, shape: tuple[int, ...]) -> Self | None:
        """The method for rows of this shape, which it is given flattened; if it takes them."""


@runtime_checkable
class Chooses(Protocol):
    """A method that picks another to be fitted in its place."""

    def choose(self, key: Array, problem: Any) -> tuple[Method, dict[str, Any]]:
        """The best method for this `Problem`, and the settings that were chosen."""


@runtime_checkable
class Ignores(Protocol):
    """A method with settings that others make idle."""

    @property
    def ignored(self) -> dict[str, str]:
        """Those settings, each with the reason."""


@runtime_checkable
class ObeysRules(Protocol):
    """A method that is given a space with its rules. Any other has them imposed afterwards."""

    @property
    def obeys_rules(self) -> bool:
        """Whether it is."""


def space_for(method: Method, space: LabelSpace) -> LabelSpace:
    """The space that a method plans and trains in."""
    return space if isinstance(method, ObeysRules) and method.obeys_rules else space.without_rules
