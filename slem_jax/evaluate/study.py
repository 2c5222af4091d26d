"""A grid of settings crossed with folds.

Finding and replacing a method's numeric settings by name or by path.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import as_array, check_key, in_range, suggest
from slem_jax.core.devices import device_memory, platform
from slem_jax.core.fitting.answers import Decision, as_decision
from slem_jax.core.fitting.problem import Preparation, usable_rows
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS, Known, Metric, resolve
from slem_jax.core.notices import notify
from slem_jax.core.pytree import cast, is_traced
from slem_jax.evaluate.splits import Splits, make_splits
from slem_jax.tables.dataset import Dataset, as_problem, named_probabilities

_CPU_BUDGET = 256 * 2**20  # larger batches are no faster on a CPU


@dataclasses.dataclass(frozen=True)
class Study:
    """Everything that defines a cross-validation or a sweep.

    A point is one combination of the grid's values, numbered in row-major order. A cell is a
    point on one fold. `train` and `held` list each fold's rows, padded with -1; `train` has only
    those that `fit` would learn from. The rows past the first `n_scored` are partly labelled
    ones, which only train.
    """

    method: Method
    grid: dict[str, Any]
    key: Array
    rows: Any  # `Rows` of NumPy arrays
    space: LabelSpace
    preparation: Preparation
    splits: Splits
    train: np.ndarray
    held: np.ndarray
    n_scored: int
    names: Names
    decision: Decision
    costs: dict[int, Any] | None
    metrics: dict[str, Known]
    with_probabilities: bool
    memory: int
    mesh: Mesh | None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis of the grid."""
        return tuple(len(values) for values in self.grid.values())

    @property
    def folds(self) -> np.ndarray:
        """Each scored row's fold."""
        return self.splits.numbers[..., : self.n_scored]

    @property
    def better(self) -> dict[str, str]:
        """Whether each score is better when "higher" or "lower"."""
        metrics = {name: KNOWN_METRICS[name] for name in MAIN_METRICS} | self.metrics
        return {name: metric.better for name, metric in metrics.items()}

    def settings(self, points: Any, names: Any = None) -> dict[str, Any]:
        """The values at these points of each axis, or of the named ones."""
        places = np.unravel_index(points, self.shape) if self.grid else ()
        return {
            name: values[place]
            for (name, values), place in zip(self.grid.items(), places)
            if names is None or name in names
        }

    def points_by(self, inner: Any) -> np.ndarray:
        """All points as a matrix whose rows differ only along the axes named in `inner`."""
        is_inner = [name in inner for name in self.grid]
        order = np.argsort(is_inner, kind="stable")
        width = math.prod(size for size, flag in zip(self.shape, is_inner) if flag)
        points = np.arange(math.prod(self.shape)).reshape(self.shape)
        return points.transpose(order.tolist()).reshape(-1, width)


def check_metrics(given: Any) -> dict[str, Known]:
    """The further metrics, from a list of our names or a dict of any."""
    if not isinstance(given, Mapping):
        one = isinstance(given, str | Metric) or callable(given)
        given = {name: name for name in ([given] if one else given or ())}
    if not all(isinstance(name, str) for name in given):
        raise TypeError("give your own metrics names: metrics={'mine': f}")
    return {name: resolve(name, metric) for name, metric in given.items()}


def check_scorable(methods: Mapping[Any, Method], metrics: Any, sets: Iterable[Any]) -> None:
    """Refuse any method, and any `Dataset` or space, that cannot give one of the metrics."""
    spaces = [getattr(data, "space", data) for data in sets]
    for name, metric in check_metrics(metrics).items():
        for label, method in methods.items():
            if metric.takes != "labels" and not method.supports.probabilities:
                raise ValueError(
                    f"the method {label!r} gives no probabilities, so it cannot be scored by {name}"
                )
        for space in (own for own in spaces if isinstance(own, LabelSpace)):
            if metric.binary and max(space.classes) > 2:
                raise ValueError(
                    f"{name} needs binary labels, but these have up to {max(space.classes)} classes"
                )


def make_study(
    method: Method,
    grid: dict[str, Any] | None,
    key: Array,
    x: Any,
    y: Any,
    folds: Any,
    *,
    loss: str = "subset",
    balance: Any = (),
    costs: Any = None,
    metrics: Any = None,
    repeats: int = 1,
    space: LabelSpace | None = None,
    weights: Any = None,
    observed: Any = None,
    groups: Any = None,
    memory: int | None = None,
    mesh: Mesh | None = None,
) -> Study:
    """Check the arguments of `sweep`; or with no grid, of `cross_validate`."""
    if is_traced((method, grid, key, x, y, folds, weights, observed)):
        raise ValueError("cross_validate and sweep cannot be traced; sweep does the vmap for you")
    x, y, space = named_probabilities(x, y, space)
    if folds is None:
        own = x.folds if isinstance(x, Dataset) and repeats == 1 and groups is None else None
        folds = 10 if own is None else own
    key = check_key(key)
    if isinstance(x, Dataset) and groups is not None and len(groups) == len(x.y) < len(x.labels):
        notify(
            "leaving out any partly labelled rows, whose groups are not given and might be held out"
        )
        x = x.take(slice(None))
    method, problem = as_problem(method, x, y, space, weights, observed, groups)
    rows, space, preparation, names, partial_places = problem
    rows, can = jax.device_get(rows), method.supports.probabilities
    names = names or Names.numbered(space.classes, rows.x.shape[1])
    decision, costs = as_decision(space, names, loss, balance, costs)
    check_scorable({}, metrics, [space])
    metrics = check_metrics(metrics)
    wanted = any(metric.takes != "labels" for metric in metrics.values())
    if not can and (decision != Decision() or costs is not None):
        raise ValueError(
            f"this method gives no probabilities, so it cannot decide under {loss!r}, "
            "nor balance classes or weigh costs"
        )
    splits = make_splits(key, rows, partial_places, folds, repeats)
    scorable = (rows.weights > 0) & (rows.y >= 0).all(axis=1)
    if not (each := (splits.held & scorable).any(axis=1)).all():
        raise ValueError(f"fold {each.argmin()} holds out no row with every label and some weight")
    trains = splits.train & (usable_rows(method, rows).weights > 0)
    # A fold without weight keeps its rows, so that its fit can fail with the right status.
    trains = np.where(trains.any(axis=1, keepdims=True), trains, splits.train)
    if memory is None:
        memory = _CPU_BUDGET if platform() == "cpu" else device_memory() // 2
    in_range("memory", memory)
    return Study(
        cast(method, rows.x.dtype), check_grid(method, grid or {}, rows.x.dtype), key, rows, space,
        preparation, splits, *Splits(trains, splits.held).padded(),
        len(rows.x) - len(partial_places), names, decision, costs, metrics,
        can and (wanted or grid is None), int(memory), mesh,
    )  # fmt: skip


T = TypeVar("T")
KEY = "key"  # the axis of PRNG keys
_PARTS = (
    "regressor",
    "kernel",
    "method",
)  # any other field that is None is a number still to be set


def _children(node: Any) -> dict[str, Any]:
    """The parts of a method, a kernel or a tuple that are numeric settings, or may hold some."""
    if isinstance(node, tuple):
        return {str(index): item for index, item in enumerate(node)}
    return {
        field.name: getattr(node, field.name)
        for field in dataclasses.fields(node)
        if not field.metadata.get("static")
        and not (field.name in _PARTS and getattr(node, field.name) is None)
    }


def _has_parts(node: Any) -> bool:
    return dataclasses.is_dataclass(node) or isinstance(node, tuple)


def setting_paths(node: Any, prefix: str = "") -> list[str]:
    """The numeric settings of a method and of its parts, such as "regressor.kernel.bandwidth"."""
    paths = []
    for name, value in _children(node).items():
        paths += setting_paths(value, f"{prefix}{name}.") if _has_parts(value) else [prefix + name]
    return paths


def names_of(path: str) -> list[str]:
    """A setting answers to its path and to any tail of it, down to its bare name."""
    parts = path.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def replace_settings(node: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    """A copy with the named settings replaced. Where two names fit one, the longer wins."""
    changes = {}
    for name, old in _children(node).items():
        if _has_parts(old):
            changes[name] = replace_settings(old, values, f"{prefix}{name}.")
        else:
            changes[name] = next((values[n] for n in names_of(prefix + name) if n in values), old)
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)(changes.values())
    return dataclasses.replace(node, **changes)


def apply_settings(method: T, key: Array, values: Mapping[str, Any]) -> tuple[T, Array]:
    """The method and the key at one point of a grid, where keys are held as their raw data."""
    if KEY in values:
        key = jax.random.wrap_key_data(jnp.asarray(values[KEY]))
    return replace_settings(method, values), key


def check_grid(method: Method, grid: Mapping[str, Any], dtype: Any) -> dict[str, np.ndarray]:
    """Each axis as a NumPy array. A value out of range is not refused here: its cells fail."""
    known = [*(name for path in setting_paths(method) for name in names_of(path)), KEY]
    axes = {}
    for name, values in grid.items():
        if name not in known:
            raise ValueError(
                f"{name!r} is not a numeric setting of this method; {suggest(name, known)} "
                "(to vary structure, sweep a list of whole methods)"
            )
        if getattr(values, "ndim", int(hasattr(values, "__len__"))) == 0 or len(values) == 0:
            raise ValueError(f"the grid's {name!r} must be a list of one value or more")
        if name == KEY:
            axes[name] = np.array([jax.random.key_data(check_key(key)) for key in values])
        else:
            axes[name] = np.asarray(as_array(values, f"the grid's {name!r}"), dtype)
            if axes[name].ndim != 1:
                raise ValueError(f"the grid's {name!r} must be a flat list of numbers")
    return axes
