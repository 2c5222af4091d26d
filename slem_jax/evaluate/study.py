"""A grid of settings crossed with folds, and how a grid names a method's numeric settings."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import keystr

from slem_jax.core.checks import as_array, check_key, in_range, suggest
from slem_jax.core.devices import device_memory, platform
from slem_jax.core.fitting.answers import Decision, as_decision
from slem_jax.core.fitting.problem import require_method, usable_rows
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS, check_metrics
from slem_jax.core.notices import notify
from slem_jax.core.pytree import cast, is_traced
from slem_jax.evaluate.splits import make_splits, row_numbers
from slem_jax.tables.dataset import Dataset, as_problem, named_probabilities

_CPU_BUDGET = 256 * 2**20  # larger batches are no faster on a CPU
KEY = "key"  # the axis of PRNG keys
_PARTS = ("regressor", "kernel", "method")  # any other field that is None is an unset number
T = TypeVar("T")


class Study:
    """One method on one data set, with a grid of settings crossed with folds.

    A point is one combination of the grid's values, numbered in row-major order. A cell is a
    point on one fold. The constructor checks the arguments of `sweep`, or with no grid those of
    `cross_validate`. `label` is what an error calls the method.

    Attributes:
        rows: The rows, in NumPy arrays. Those past the first `n_scored` are partly labelled, and
            only train.
        train: (folds, m), the rows that `fit` would learn from in each fold, padded with -1.
        held: (folds, h), the rows that each fold holds out, padded with -1.
        folds: Each scored row's fold.
        shape: The length of each axis of the grid.
        better: Whether each score is better when "higher" or "lower".
        metrics: The scores that were asked for beyond the main three.
    """

    def __init__(
        self,
        label: Any,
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
    ) -> None:
        """Check the arguments, and split the rows into folds."""
        if is_traced((method, grid, key, x, y, folds, weights, observed)):
            raise ValueError("cross_validate and sweep cannot be traced; a sweep vmaps by itself")
        require_method(method)
        x, y, space = named_probabilities(method, x, y, space)
        if folds is None:
            own = x.folds if isinstance(x, Dataset) and repeats == 1 and groups is None else None
            folds = 10 if own is None else own
        grouped_table = isinstance(x, Dataset) and groups is not None
        if grouped_table and len(groups) == len(x.y) < len(x.labels):
            notify("leaving out any partly labelled rows, whose groups are not given")
            x = x.take(slice(None))
        method, problem = as_problem(method, x, y, space, weights, observed, groups)
        rows, self.space, self.preparation, names, partial_places = problem
        self.rows = rows = jax.device_get(rows)
        self.names = names or Names.numbered(self.space.classes, rows.x.shape[1])
        self.method, self.key, self.mesh = cast(method, rows.x.dtype), check_key(key), mesh
        self.grid = check_grid(method, grid or {}, rows.x.dtype)
        self.shape = tuple(map(len, self.grid.values()))
        self.decision, self.costs = as_decision(self.space, self.names, loss, balance, costs)

        self.metrics = check_metrics(metrics, self.space.classes)
        main = {name: KNOWN_METRICS[name] for name in MAIN_METRICS}
        self.better = {name: metric.better for name, metric in (main | self.metrics).items()}
        needs = [f"be scored by {name}" for name, m in self.metrics.items() if m.takes != "labels"]
        self.with_probabilities = method.supports.probabilities and (bool(needs) or grid is None)
        if self.decision != Decision() or self.costs is not None:
            needs.append(f"decide under {loss!r}, nor balance classes or weigh costs")
        if needs and not method.supports.probabilities:
            raise ValueError(f"{label!r} gives no probabilities, so it cannot {needs[0]}")

        self.splits = splits = make_splits(self.key, rows, partial_places, folds, repeats)
        self.n_scored = len(rows.x) - len(partial_places)
        self.folds = splits.numbers[..., : self.n_scored]
        scorable = (rows.weights > 0) & (rows.y >= 0).all(axis=1)
        if not (each := (splits.held & scorable).any(axis=1)).all():
            raise ValueError(f"fold {each.argmin()} holds out no row with every label and weight")
        trains = splits.train & (usable_rows(method, rows).weights > 0)
        # A fold without weight keeps its rows, so that its fit can fail with the right status.
        trains = np.where(trains.any(axis=1, keepdims=True), trains, splits.train)
        self.train, self.held = row_numbers(trains), row_numbers(splits.held)

        if memory is None:
            memory = _CPU_BUDGET if platform() == "cpu" else device_memory() // 2
        in_range("memory", memory)
        self.memory = int(memory)

    def settings(self, points: Any, names: Any = None) -> dict[str, Any]:
        """Give the values that each axis, or each of those in `names`, has at these points."""
        places = np.unravel_index(points, self.shape) if self.grid else ()
        return {
            name: values[place]
            for (name, values), place in zip(self.grid.items(), places)
            if names is None or name in names
        }

    def points_by(self, inner: Any) -> np.ndarray:
        """Arrange all points in a matrix whose rows vary only along the axes named in `inner`."""
        is_inner = [name in inner for name in self.grid]
        order = np.argsort(is_inner, kind="stable")
        width = math.prod(size for size, flag in zip(self.shape, is_inner) if flag)
        points = np.arange(math.prod(self.shape)).reshape(self.shape)
        return points.transpose(order.tolist()).reshape(-1, width)


def _settings(node: Any) -> tuple[dict[str, Any], Any]:
    """Flatten a method or a part into its fields by path, unset ones too, and its structure."""
    leaves, structure = jax.tree.flatten_with_path(node, lambda v: isinstance(v, list | None))
    return {keystr(keys, simple=True, separator="."): value for keys, value in leaves}, structure


def setting_paths(node: Any, prefix: str = "") -> list[str]:
    """List the numeric settings of a method and its parts, such as "regressor.kernel.bandwidth"."""
    fields = _settings(node)[0].items()
    return [prefix + p for p, value in fields if value is not None or names_of(p)[-1] not in _PARTS]


def names_of(path: str) -> list[str]:
    """List the names that a setting answers to: its path and each tail of it, longest first."""
    parts = path.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


def replace_settings(node: Any, values: Mapping[str, Any]) -> Any:
    """Copy a method with the named settings replaced. Where two names fit one, the longer wins."""
    fields, structure = _settings(node)
    for path in setting_paths(node):
        fields[path] = next((values[n] for n in names_of(path) if n in values), fields[path])
    return structure.unflatten(fields.values())


def apply_settings(method: T, key: Array, values: Mapping[str, Any]) -> tuple[T, Array]:
    """Give the method and the key at one point of a grid, which holds keys as their raw data."""
    if KEY in values:
        key = jax.random.wrap_key_data(jnp.asarray(values[KEY]))
    return replace_settings(method, values), key


def check_grid(method: Method, grid: Mapping[str, Any], dtype: Any) -> dict[str, np.ndarray]:
    """Check a grid, and return its axes as NumPy arrays. A value out of range fails its cells."""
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
