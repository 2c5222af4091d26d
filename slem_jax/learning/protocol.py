"""What a method and its model must offer. docs/extending.md shows how to add one."""

import abc
import dataclasses
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from jax import Array

from slem_jax._core.notices import listing
from slem_jax._core.pytree import static
from slem_jax._core.rows import Rows
from slem_jax._core.status import Status
from slem_jax.features.base import Features, Transform
from slem_jax.features.encoding import Encoder, Encoding
from slem_jax.labels.joint import Joint
from slem_jax.labels.space import LabelSpace


@dataclasses.dataclass(frozen=True)
class Support:
    """What a method can do.

    Attributes:
        tracing: `fit` runs under jit and vmap. If not, `train` may be plain Python, and is given
            NumPy rows of positive weight only.
        weights: Rows may have any weight. Every method takes weights of 0 and 1.
        probabilities: The model has a `joint`, so `predict_proba` works, and so does every loss.
        saving: `save` can write the model.
        missing_labels: `train` heeds `rows.observed`. If not, it gets only complete rows.
    """

    tracing: bool = True
    weights: bool = True
    probabilities: bool = True
    saving: bool = True
    missing_labels: bool = False


class Names(NamedTuple):
    """A name for each column of x, each dimension, and each class of each dimension."""

    features: tuple[str, ...]
    labels: tuple[str, ...]
    classes: tuple[tuple[Any, ...], ...]

    @classmethod
    def numbered(cls, n_features: int, space: LabelSpace) -> "Names":
        """The names of bare arrays: x0, x1, ...; y0, y1, ...; and 0, 1, ..."""
        features, labels = (
            tuple(f"{letter}{j}" for j in range(count))
            for letter, count in (("x", n_features), ("y", space.n_dims))
        )
        return cls(features, labels, tuple(tuple(range(count)) for count in space.classes))


class Frontend(abc.ABC):
    """The names and column types that travel with a model fitted on a user's table."""

    @abc.abstractmethod
    def read(self, x: Any) -> Any:
        """On the host, turn a table into a numeric array, with NaN for what is missing."""

    @abc.abstractmethod
    def read_labels(self, labels: Any, x: Any) -> Any:
        """On the host, turn a table of some labels of the rows x into classes, with -1 for what is missing."""

    @property
    @abc.abstractmethod
    def names(self) -> Names:
        """The names of the features, the labels and the classes."""

    @abc.abstractmethod
    def present(self, labels: Array, x: Any) -> Any:
        """Give predictions in the form that suits the input x."""

    @abc.abstractmethod
    def encoder(self, gaps: Any) -> Encoder | None:
        """What a fit first makes of the array that `read` gives, given which columns have gaps."""

    @abc.abstractmethod
    def attach(self, model: "Fitted") -> "Fitted":
        """The fitted model, with this as its frontend."""


class Source(abc.ABC):
    """Rows that bring their own labels and names: a `Dataset`."""

    folds: Any

    @abc.abstractmethod
    def describe(self) -> tuple[LabelSpace, Features, Frontend]:
        """The space, the default features, and the names."""

    @abc.abstractmethod
    def unpack(self, weights: Any, observed: Any, groups: Any, partly: bool) -> tuple[Rows, Any]:
        """Unchecked rows and `Problem.partial_places`; partly labelled ones only with `partly`."""


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Model:
    """A fitted method: a frozen pytree. Give it `joint`, `decide` or both.

    `train` may set `status` and `thresholds`; `fit` fills in the other fields.

    Attributes:
        status: A `Status` code. Check it after a traced fit, which cannot raise.
        space: The label space.
        n_features: The number of columns of x.
        dtype: The name of the float type it was fitted in.
        takes_missing: Whether x may hold NaN. It is False only in old files of fits on arrays.
        encoding, transform: What prepares x, in turn, before `joint` and `decide` see it.
        class_shares: Each class's share of its dimension in the training rows, side by side.
        thresholds: What `predict_sets` needs, if the method held rows out from itself.
        frontend: The columns' names and types, for a model fitted on a `Dataset`.
        choices: The items of `chosen`.
    """

    status: Array | int = Status.OK
    space: LabelSpace = static(default=None)
    n_features: int = static(default=0)
    dtype: str = static(default="float32")
    takes_missing: bool = static(default=False)
    encoding: Encoding | None = None
    transform: Transform | None = None
    class_shares: Array | None = None
    thresholds: Array | None = None
    frontend: Frontend | None = static(default=None)
    choices: tuple[tuple[str, Any], ...] = static(default=())

    traces: ClassVar[bool] = True
    """False if `joint` and `decide` are plain Python."""
    _summarised: ClassVar[bool] = True

    def joint(self, x: Array) -> Joint:
        """The distribution of the labels of each row of x."""
        raise NotImplementedError(
            f"{type(self).__name__} gives no probabilities, so it takes only the default loss"
        )

    def decide(self, x: Array) -> Array:
        """The labels (n, q) under the default loss."""
        return self.joint(x).decide()

    def _prepare(self, x: Array) -> Array:
        """Return the rows of an array as the method saw them in training: filled and scaled."""
        x = x if self.encoding is None else self.encoding(x)
        return x if self.transform is None else self.transform(x)

    def _report(self) -> None:
        """Give any notice that the fit calls for. `fit` calls this, unless it is traced."""

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """The shape of one row of x, if it is not a vector."""
        return None

    @property
    def chosen(self) -> dict[str, Any]:
        """The settings that `Tuned` picked; empty for any other method."""
        return dict(self.choices)

    @property
    def _names(self) -> Names:
        return self.frontend.names if self.frontend else Names.numbered(self.n_features, self.space)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A name for each column of x."""
        return self._names.features

    @property
    def label_names(self) -> tuple[str, ...]:
        """A name for each dimension."""
        return self._names.labels

    @property
    def class_names(self) -> tuple[tuple[Any, ...], ...]:
        """For each dimension, the value behind each class number."""
        return self._names.classes

    def __repr__(self) -> str:
        if self.space is None:
            return f"{type(self).__name__}(not yet from fit)"
        labels = [f"{n!r} ({k})" for n, k in zip(self.label_names, self.space.classes)]
        return f"{type(self).__name__}({self.n_features:,} features; labels {listing(labels)})"


M = TypeVar("M", bound=Model, covariant=True)
Fitted = TypeVar("Fitted", bound=Model)


class Method(abc.ABC, Generic[M]):
    """A way to learn: a frozen pytree whose leaves are its numeric settings.

    Only `train` is required. `extras.py` has what some of our own methods offer besides.
    """

    keeps_gaps: ClassVar[bool] = False
    """Whether `train` wants an array's NaN as they are, if `features` asks for no preparation."""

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
