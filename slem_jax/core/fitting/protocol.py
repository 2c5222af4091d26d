"""What a method and its model must offer. docs/extending.md shows how to add one."""

import abc
import dataclasses
from typing import Any, ClassVar, Generic, Self, TypeVar

from jax import Array

from slem_jax.core.checks import Status
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.names import Named, Names
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import static
from slem_jax.core.rows import Rows
from slem_jax.features import Features, Transform

FEW_CLASSES = 32  # with more, even a fit of few rows runs long enough to repay optimising


@dataclasses.dataclass(frozen=True)
class Support:
    """What a method can do. By default it can do the first four of these.

    Attributes:
        tracing: `fit` runs under jit and vmap. If not, `train` may be plain Python, and is given
            NumPy rows of positive weight only.
        weights: Rows may have any weight. Every method takes weights of 0 and 1.
        probabilities: The model has a `joint`, so `predict_proba` works, and so does every loss.
        saving: `save` can write the model.
        missing_labels: `train` heeds `rows.observed`. If not, it gets only complete rows.
        rules: `train` is given the space with its rules. If not, they are imposed afterwards.
        gaps: `train` is given an array's NaN as they are, if `features` asks for no preparation.
        padding: Rows of weight 0 leave the planned method's model the very same. An eager fit then
            rounds the number of rows up to one that may have been compiled already.
        streaming: `train_batches` learns from one block of rows at a time.
        stages: `train` compiles its own parts, so an eager fit calls it as it is, without jit.
        stacking: The features are another model's probabilities, so a `probability_table` may
            stand for x, and gives the targets and classes their names.
    """

    tracing: bool = True
    weights: bool = True
    probabilities: bool = True
    saving: bool = True
    missing_labels: bool = False
    rules: bool = False
    gaps: bool = False
    padding: bool = False
    streaming: bool = False
    stages: bool = False
    stacking: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Model(Named):
    """A fitted method: a frozen pytree. Give it `joint`, `decide` or both.

    `train` may set `status` and `thresholds`; `fit` fills in the other fields.

    Attributes:
        status: A `Status` code. Check it after a traced fit, which cannot raise.
        space: The label space.
        n_features: The number of columns of x.
        dtype: The name of the float type it was fitted in.
        transform: What prepares x before `joint` and `decide` see it.
        class_shares: Each class's share of its target in the training rows, side by side.
        thresholds: What the promises need, if the method held rows out from itself.
        choices: The items of `chosen`.
    """

    status: Array | int = Status.OK
    space: LabelSpace = static(default=None)
    n_features: int = static(default=0)
    dtype: str = static(default="float32")
    transform: Transform | None = None
    class_shares: Array | None = None
    thresholds: Any = None
    choices: tuple[tuple[str, Any], ...] = static(default=())

    traces: ClassVar[bool] = True
    """False if `joint` and `decide` are plain Python."""

    def joint(self, x: Array) -> Joint:
        """The distribution of the labels of each row of x."""
        raise NotImplementedError(
            f"{type(self).__name__} gives no probabilities, so it takes only the default loss"
        )

    def decide(self, x: Array) -> Array:
        """The labels (n, q) under the default loss."""
        return self.joint(x).decide()

    def prepare(self, x: Array) -> Array:
        """Return the rows of an array as the method saw them in training: filled and scaled."""
        return x if self.transform is None else self.transform(x)

    def report(self) -> None:
        """Give any notice that the fit calls for. `fit` calls this, unless it is traced."""

    def accept(self, x: Any) -> Any:
        """Turn what a user gives `predict` into (n, d) rows, as the method's `accept` did."""
        return x

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that `Tuned` picked; empty for any other method."""
        return dict(self.choices)

    @property
    def names(self) -> Names:
        return Names.numbered(self.space.classes, self.n_features)

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"{name}(not yet from fit)" if self.space is None else self.describe(name)


M = TypeVar("M", bound=Model, covariant=True)


class Method(abc.ABC, Generic[M]):
    """A way to learn: a frozen pytree whose leaves are its numeric settings.

    Only `train` is required. Our own methods use no other members than these.
    """

    @abc.abstractmethod
    def train(self, key: Array, rows: Rows, space: LabelSpace) -> M:
        """Fit the planned method to checked, prepared rows. Pure, so it traces."""

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        """On the host, settle whatever fixes array shapes, for x of this `shape`.

        `shape` counts the rows of positive weight, and `rows` holds them, before they are prepared.
        It is None when they are traced, streamed or one of many folds; a method that cannot do
        without them raises `NeedsRowsError`. Planning twice must change nothing.
        """
        return self

    @property
    def supports(self) -> Support:
        """What this method, with these settings, can do."""
        return Support()

    def check(self) -> Array | bool:
        """Raise on a setting that can be read and is wrong. Return whether the rest are right."""
        return True

    def features(self, default: Features | None) -> Features | None:
        """How to prepare x. With None, `train` sees it as it is: a table with its gaps as
        NaN, and an array with its gaps filled.

        `default` is None for arrays, `Standardise` for a table, and `Impute` for a scaled one.
        Our own methods scale arrays too, unless the user gave them a kernel, network or learner.
        """
        return default

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        """About how many numbers the planned method holds at once while it trains."""
        return 2 * shape[0] * (shape[1] + sum(space.classes))

    @property
    def light_settings(self) -> tuple[str, ...]:
        """The settings that do not change the costly part of a fit, which a sweep then shares."""
        return ()

    def shared_workspace(self, shape: tuple[int, int]) -> int:
        """Return the part of `workspace` that the `light_settings` share."""
        return 0

    @property
    def ignored(self) -> dict[str, str]:
        """The settings that others make idle, with the reasons. `fit` names any that were set."""
        return {}

    def accept(self, x: Any, space: Any) -> tuple[Self, Any, Any]:
        """Turn what a user gives `fit` into (n, d) rows, if the method takes other forms too.

        It returns the method, the rows and the space, of which the form may have settled any.
        """
        return self, x, space

    def assemble(self, key: Array, problem: Any, mesh: Any) -> M | None:
        """Return the model, if it is made of other methods' fits; else None, and `train` runs.

        The `problem` holds the checked rows before any preparation, so that each inner fit can
        prepare its own. `Tuned` works in this way.
        """
        return None

    def train_batches(self, key: Array, batches: Any, prepare: Transform, mesh: Any) -> M:
        """Do as `train` does for `Batches`, each block of which is to go through `prepare`."""
        raise NotImplementedError("a method that supports streaming must write train_batches")
