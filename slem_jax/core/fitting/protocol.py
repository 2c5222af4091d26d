"""These classes say what a method and its model must offer.

docs/extending.md shows how to add a method.
"""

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
    """These flags say what a method can do. By default it can do the first four.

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
    """A model is a fitted method, held as a frozen pytree. Give yours `joint`, `decide` or both.

    `train` may set `status` and `thresholds`; `fit` fills in the other fields.

    Attributes:
        status: A `Status` code. Check it after a traced fit, which cannot raise.
        space: The label space.
        n_features: The number d of columns of x.
        dtype: The name of the float type that the model was fitted in.
        transform: The function that prepares x before `joint` and `decide` see it, if any.
        class_shares: Each class's share of its target in the training rows. The targets lie side by
            side, so the shape is (sum of all K_j,).
        thresholds: The cut-offs for sets and other promises, if the method held rows out from
            itself to find them.
        choices: The items of `chosen`, as pairs of a name and a value.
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
    """This is False if `joint` and `decide` are plain Python, which cannot be traced."""

    def joint(self, x: Array) -> Joint:
        """Return the distribution of the labels of each row.

        Args:
            x: The features, (n, d), as `prepare` returns them.
        """
        raise NotImplementedError(
            f"{type(self).__name__} gives no probabilities, so it takes only the default loss"
        )

    def decide(self, x: Array) -> Array:
        """Return each row's labels under the default loss, (n, q).

        Args:
            x: The features, (n, d), as `prepare` returns them.
        """
        return self.joint(x).decide()

    def prepare(self, x: Array) -> Array:
        """Return the rows of an array as the method saw them in training: filled and scaled.

        Args:
            x: The features, (n, d), like the array that `fit` was given.
        """
        return x if self.transform is None else self.transform(x)

    def report(self) -> None:
        """Give any notice that the fit calls for. `fit` calls this, unless it is traced."""

    def accept(self, x: Any) -> Any:
        """Turn what a user gives `predict` into (n, d) rows, as the method's `accept` did.

        Args:
            x: The features, in whatever form the user gave them.
        """
        return x

    @property
    def chosen(self) -> dict[str, Any]:
        """Return the settings that `Tuned` picked. For any other method there are none."""
        return dict(self.choices)

    @property
    def names(self) -> Names:
        """Return numbered names for the columns, targets and classes, since an array has none."""
        return Names.numbered(self.space.classes, self.n_features)

    def __repr__(self) -> str:
        """Summarise the model without printing its arrays."""
        name = type(self).__name__
        return f"{name}(not yet from fit)" if self.space is None else self.describe(name)


M = TypeVar("M", bound=Model, covariant=True)


class Method(abc.ABC, Generic[M]):
    """A method is a way to learn, held as a frozen pytree whose leaves are its numeric settings.

    Only `train` is required. Our own methods use no other members than these.
    """

    @abc.abstractmethod
    def train(self, key: Array, rows: Rows, space: LabelSpace) -> M:
        """Fit the planned method, and return its model. This must be pure, so that it traces.

        Args:
            key: A PRNG key, the only source of randomness.
            rows: The checked and prepared training rows, with x of shape (n, d) and y of (n, q).
            space: The label space. It has its rules only if the method supports `rules`.
        """

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        """Settle, on the host, whatever fixes array shapes, and return the planned method.

        Planning twice must change nothing.

        Args:
            key: The fit's PRNG key.
            space: The label space, as `train` will get it.
            shape: The shape (n, d) of x, where n counts the rows of positive weight.
            rows: Those rows, before they are prepared. It is None when they are traced, streamed or
                one of many folds; a method that cannot do without them raises `NeedsRowsError`.
        """
        return self

    @property
    def supports(self) -> Support:
        """Say what this method can do with these settings."""
        return Support()

    def check(self) -> Array | bool:
        """Raise on a setting that can be read and is wrong. Return whether the rest are right."""
        return True

    def features(self, default: Features | None) -> Features | None:
        """Choose how to prepare x.

        With None, `train` sees x as it is: a table with its gaps as NaN, and an array with its gaps
        filled. Our own methods scale arrays too, unless the user gave them a kernel, a network or a
        learner.

        Args:
            default: The usual step for this input. It is None for an array, `Standardise` for a
                table, and `Impute` for a table that is scaled already.
        """
        return default

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        """Estimate how many numbers the planned method holds at once while it trains.

        Args:
            space: The label space.
            shape: The shape (n, d) of x.
        """
        return 2 * shape[0] * (shape[1] + sum(space.classes))

    @property
    def light_settings(self) -> tuple[str, ...]:
        """Name the settings that do not change the costly part of a fit, which a sweep shares."""
        return ()

    def shared_workspace(self, shape: tuple[int, int]) -> int:
        """Return the part of `workspace` that fits share if they differ only in `light_settings`.

        Args:
            shape: The shape (n, d) of x.
        """
        return 0

    @property
    def ignored(self) -> dict[str, str]:
        """Map each setting that the others make idle to the reason. `fit` names any that is set."""
        return {}

    def accept(self, x: Any, space: Any) -> tuple[Self, Any, Any]:
        """Turn what a user gives `fit` into (n, d) rows, if the method takes other forms too.

        Args:
            x: The features, in whatever form the user gave them.
            space: The label space that the user gave, or None.

        Returns:
            The method, the (n, d) features and the space. The form of x may have settled any of the
            three.
        """
        return self, x, space

    def assemble(self, key: Array, problem: Any, mesh: Any) -> M | None:
        """Return the model if it is made of other methods' fits, or else None to have `train` run.

        `Tuned` works in this way.

        Args:
            key: The fit's PRNG key.
            problem: The label space and the checked rows, before any preparation, so that each
                inner fit can prepare its own.
            mesh: The devices among which to share the rows, or None.
        """
        return None

    def train_batches(self, key: Array, batches: Any, prepare: Transform, mesh: Any) -> M:
        """Fit the planned method to one block of rows at a time, and return its model.

        Only a method that supports `streaming` needs this.

        Args:
            key: A PRNG key, the only source of randomness.
            batches: The training rows, as `Batches`.
            prepare: The transform that each block's features, (m, d), must go through.
            mesh: The devices among which to share each block, or None.
        """
        raise NotImplementedError("a method that supports streaming must write train_batches")
