"""A grid of settings crossed with folds."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax._core.checks import check_key, in_range
from slem_jax._core.devices import platform
from slem_jax._core.memory import device_memory
from slem_jax._core.notices import notify
from slem_jax._core.pytree import cast, is_traced
from slem_jax.evaluation.scoring import check_metrics, check_scorable
from slem_jax.evaluation.settings import check_grid
from slem_jax.evaluation.splits import Splits, make_splits
from slem_jax.labels.names import Names
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.answers import Decision, as_decision
from slem_jax.learning.preparation import Preparation
from slem_jax.learning.problem import usable_rows
from slem_jax.learning.protocol import Method
from slem_jax.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS, Known
from slem_jax.tables.dataset import Dataset, as_problem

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
