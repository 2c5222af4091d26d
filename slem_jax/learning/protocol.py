"""What a method and its model must offer. docs/architecture.md shows how to add one."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import jax
from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax.labels.decisions import decide
from slem_jax.labels.grouping import Grouping, Layout, Partition, make_grouping
from slem_jax.labels.space import LabelSpace


class Rows(NamedTuple):
    """Training rows: features (n, d), classes (n, q) and weights (n,)."""

    x: Array
    y: Array
    weights: Array


@dataclasses.dataclass(frozen=True)
class Support:
    """What a method can do.

    Attributes:
        tracing: `fit` runs under jit and vmap.
        weights: Rows may have any weight. Every method takes weights of 0 and 1.
        probabilities: `predict_proba` works, and so does every loss.
        saving: `save` can write the model.
    """

    tracing: bool = True
    weights: bool = True
    probabilities: bool = True
    saving: bool = True


class Method(abc.ABC):
    """A way to learn: a frozen pytree whose leaves are its numeric settings."""

    takes_missing: ClassVar[bool] = False
    """Whether x may hold NaN."""

    @property
    @abc.abstractmethod
    def supports(self) -> Support:
        """What this method, with these settings, can do."""

    @property
    def runs_on_host(self) -> bool:
        """Whether `train` is plain Python, given NumPy rows of positive weight only."""
        return False

    @property
    def shows_progress(self) -> bool:
        """Whether an eager `fit` must leave `train` outside jit, to report between its steps."""
        return False

    def check(self) -> Array | bool:
        """Raise on a setting that can be read and is wrong. Return whether the rest are right."""
        return True

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        """On the host, settle whatever fixes array shapes, for x of this `shape`.

        `rows` holds the rows of positive weight, or None when they are traced; a method that
        cannot do without them raises `NeedsRowsError`. Planning twice must change nothing.
        """
        return self

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        """About how many numbers the planned method holds at once while it trains."""
        return 2 * shape[0] * (shape[1] + sum(space.classes))

    @property
    def light_settings(self) -> tuple[str, ...]:
        """Settings that the costly part of `train` does not depend on, so a sweep can share it."""
        return ()

    def light_workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        """The part of `workspace` that does depend on the light settings."""
        return self.workspace(space, shape)

    @abc.abstractmethod
    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "Model":
        """Fit the planned method to checked rows."""


class Frontend(abc.ABC):
    """Preprocessing and names that travel with a model fitted on a user's table."""

    @abc.abstractmethod
    def read(self, x: Any) -> Any:
        """On the host, turn a table into a numeric array, with NaN for what is missing."""

    @abc.abstractmethod
    def transform(self, x: Array) -> Array:
        """Impute and scale."""

    @abc.abstractmethod
    def present(self, labels: Array, x: Any) -> Any:
        """Give predictions in the form that suits the input x."""


class Source(abc.ABC):
    """Rows that bring their own labels and preprocessing: a `Dataset`."""

    folds: Any

    @abc.abstractmethod
    def unpack(self, method: Method, keep_names: bool) -> tuple[Method, Any, Any, LabelSpace]:
        """The method with the preprocessing in front of it, and x, y and the space for it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model(abc.ABC):
    """A fitted method: a frozen pytree.

    Attributes:
        status: A `Status` code. Check it after a traced fit, which cannot raise.
        space: The label space.
        n_features: The number of columns of x.
        dtype: The name of the float type it was fitted in.
        frontend: The preprocessing, for a model fitted on a `Dataset`.
    """

    status: Array
    space: LabelSpace = static()
    n_features: int = static()
    dtype: str = static()
    frontend: Frontend | None = None

    runs_on_host: ClassVar[bool] = False

    @property
    def layout(self) -> Layout:
        """The groups of dimensions that the model takes to be independent given x."""
        return make_grouping(self.space, "singletons")

    def distribution(self, x: Array) -> Array:
        """Each group's distribution over its joint classes, side by side: (n, s)."""
        raise NotImplementedError(
            f"{type(self).__name__} gives no probabilities, so it takes only the default loss"
        )

    def decide(self, x: Array) -> Array:
        """The labels (n, q) under the default loss."""
        return decide(self.layout, self.distribution(x), "subset")


@pytree
class GroupedModel(Model):
    """A model with a classifier for each group of a fixed grouping."""

    grouping: Grouping = static()

    @property
    def layout(self) -> Grouping:
        return self.grouping

    @property
    def factors(self) -> Partition:
        """The groups: for `ILFCompo`, the label factors."""
        return self.grouping.groups


def model_fields(space: LabelSpace, x: Array, status: Any) -> dict[str, Any]:
    """The fields that every model has."""
    return {
        "status": jax.numpy.int32(status),
        "space": space,
        "n_features": x.shape[1],
        "dtype": x.dtype.name,
    }
