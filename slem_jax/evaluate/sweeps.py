"""Cross-validating a whole grid of settings, and the result: its best method, table and picture."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jax import Array

from slem_jax.baselines.decompositions import as_method
from slem_jax.core.checks import FitError, Status, check_choice
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.metrics.catalogue import direction, with_arrow
from slem_jax.evaluate.driver import evaluate
from slem_jax.evaluate.study import KEY, replace_settings

DATA, METHOD = "data", "method"  # the axes of several data sets and of several methods
_MOST_WRITTEN = 150  # with more cells, the numbers would overlap


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. Keys and data sets count as repeats, so none is ever chosen.

    With several data sets, `predictions`, `folds` and `majority` are dicts by their names.

    Attributes:
        method: The method that was swept, or a dict of several.
        grid: The values along each axis. Any of "data" and "method" come first.
        scores: Each metric's scores, (*grid, folds), with NaN where a cell failed.
        status: (*grid, folds), each cell's `Status`.
        predictions: (*grid, n, q), each row's labels as predicted while it was held out, with -1
            where a cell failed.
        folds: (n,), each row's fold.
        majority: The scores in each fold, (folds,), of guessing the commonest classes.
        seconds: (*grid, folds), each cell's time to fit and predict, without compiling.
        better: Whether each score is better when "higher" or "lower".
    """

    method: Any
    grid: dict[str, Any]
    scores: dict[str, np.ndarray]
    status: np.ndarray
    predictions: Any
    folds: Any
    majority: dict[str, Any]
    seconds: np.ndarray
    better: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def failed(self) -> np.ndarray:
        """Tell which cells failed, (*grid, folds)."""
        return self.status != Status.OK

    def best_settings(self, metric: str = "exact_match") -> dict[str, Any]:
        """Give the settings with the best mean score, among those that never failed.

        Args:
            metric: The name of one of the scores.
        """
        means = self._means(metric)
        if np.isnan(means).all() and not self.failed.any():
            raise ValueError(f"{metric} is not defined on some fold; use fewer, larger folds")
        if np.isnan(means).all():
            raise FitError(f"every setting failed: {Status(self.status[self.failed][0]).message}")
        place = np.unravel_index(np.nanargmax(direction(metric, self.better) * means), means.shape)
        return {name: values[index] for (name, values), index in zip(self._axes.items(), place)}

    def best_method(self, metric: str = "exact_match") -> Any:
        """Give the method with the `best_settings`, ready for `fit`.

        Args:
            metric: The name of one of the scores.
        """
        best = self.best_settings(metric)
        method = self.method[best.pop(METHOD)] if METHOD in best else self.method
        return replace_settings(method, best)

    def to_frame(self) -> Any:
        """Give a DataFrame with a row for each combination of settings and each data set.

        Its columns have each score's mean and standard deviation, the number of cells that failed,
        and their mean seconds.
        """
        import pandas as pd

        axes = {DATA: self.grid[DATA]} | self._axes if DATA in self.grid else self._axes
        frame = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
        for name, values in self.scores.items():
            frame[name] = self._runs(values, (KEY,)).mean(axis=-1).ravel()
            frame[f"{name}_std"] = self._runs(values, (KEY,)).std(axis=-1, ddof=1).ravel()
        frame["failed"] = self._runs(self.failed, (KEY,)).sum(axis=-1).ravel()
        frame["seconds"] = self._runs(self.seconds, (KEY,)).mean(axis=-1).ravel()
        return frame

    def heat_map(self, metric: str = "exact_match", ax: Any = None) -> Any:
        """Draw the mean score over the first two settings, at the best of any others.

        Args:
            metric: The name of one of the scores.
            ax: The matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The matplotlib axes.
        """
        return _draw_heat_map(self._means(metric), self._axes, metric, self.better, ax)

    def __repr__(self) -> str:
        """Show the number of cells, and the best exact match beside the majority guess's."""
        means = self._means("exact_match")
        cells = f"{self.status.size:,} cells, {self.failed.sum():,} failed"
        what = f"{len(self.method)} methods" if METHOD in self.grid else type(self.method).__name__
        text = f"Sweep of {what}: {cells}"
        if np.isnan(means).all():
            return text
        each = self.majority.values() if DATA in self.grid else [self.majority]
        guess = np.mean([scores["exact_match"] for scores in each])
        best = f"best exact match {np.nanmax(means):.3f} (majority guess {guess:.3f})"
        return f"{text}; {best} at {self.best_settings()}"

    @property
    def _axes(self) -> dict[str, list]:
        """Give the values of the axes among which a choice can be made."""
        return {
            name: list(values if name == METHOD else map(float, values))
            for name, values in self.grid.items()
            if name not in (KEY, DATA)
        }

    def _means(self, metric: str) -> np.ndarray:
        """Average one metric over the folds, keys and data sets."""
        check_choice("metric", metric, self.scores)
        return self._runs(self.scores[metric]).mean(axis=-1)

    def _runs(self, values: np.ndarray, repeats: tuple[str, ...] = (KEY, DATA)) -> np.ndarray:
        """Merge the axes named in `repeats` into that of the folds."""
        merged = [index for index, name in enumerate(self.grid) if name in repeats]
        values = np.moveaxis(values, merged, range(-len(merged), 0))
        return values.reshape(*values.shape[: len(self.grid) - len(merged)], -1)


def sweep(
    method: Any,
    grid: Mapping[str, Any],
    key: Array,
    x: Any,
    y: Any = None,
    folds: Any = None,
    *,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    spectral: bool | None = None,
    **options: Any,
) -> Sweep:
    """Cross-validate every combination of a grid's values, compiling only once.

    A cell, which is one combination on one fold, scores NaN if it fails, and does not raise.

    Args:
        method: A method; or a list or dict of whole methods, so that structure can vary. They form
            the axis "method", and the grid, which may be `{}`, applies to each.
        grid: The values to try of any numeric settings, by path ("regressor.kernel.bandwidth") or
            by bare name ("lam"), and PRNG keys under "key". A bare name sets every setting so
            named. The folds still come from the `key` argument.
        key: A PRNG key, which shuffles the rows and seeds each fit.
        x: The features, (n, d); a `Dataset`, without `y`; or a dict of `Dataset`s by name, which
            form the axis "data".
        y: The classes, (n, q), numbered from 0.
        folds: A count; each row's fold number, (n,); a scikit-learn splitter; or (train, test)
            pairs of row numbers. By default they are a `Dataset`'s own folds, and else 10.
        progress: A function that is called with the number of cells done and of cells in all.
        checkpoint: A file for the finished cells. The same call resumes from it. With several
            methods or data sets, each has a file of that name and a number.
        spectral: Whether to share eigendecompositions among the ridges and folds of `SLEM` with
            `KernelRidge`. By default they are shared when that takes fewer operations. A cell that
            fails the residual check is solved directly.
        **options: Any of `loss`, `balance`, `costs`, `metrics`, `repeats`, `space`, `weights`,
            `observed`, `groups`, `memory` and `mesh`, which `cross_validate` describes.

    >>> sj.sweep(sj.SLEM(), {"lam": [1e-4, 1]}, key, x, y, folds=3).best_settings()
    {'lam': 1.0}
    """
    if not isinstance(grid, Mapping):
        raise TypeError("the grid must be a dict such as {'lam': [0.1, 1, 10]}, before the key")
    methods, sets = named_methods(method), x if isinstance(x, Mapping) else None
    given = methods or {type(method).__name__: method}, {DATA: x} if sets is None else sets
    every = evaluate(*given, dict(grid), key, y, folds, progress, checkpoint, spectral, **options)
    if len({own.status.shape for own in every}) > 1:
        raise ValueError("the data sets have different numbers of folds; give folds= a count")
    axes = {name: list(own) for name, own in ((DATA, sets), (METHOD, methods)) if own} | dict(grid)

    def stacked(parts: list) -> np.ndarray:
        """Join one array of each study's cells into one that has all the axes."""
        return np.reshape(parts, (*map(len, axes.values()), -1))

    def by_set(part: Callable[[Any], Any]) -> Any:
        """Apply a function to the results of each data set's methods."""
        each = list(map(part, np.array(every).reshape(len(given[1]), -1)))
        return each[0] if sets is None else dict(zip(sets, each))

    scores, which = [own.scores() for own in every], slice(None) if methods else 0
    return Sweep(
        method=methods or as_method(method),
        grid=axes,
        scores={name: stacked([own[name] for own in scores]) for name in scores[0]},
        status=stacked([own.status for own in every]),
        predictions=by_set(lambda runs: np.stack([own.predictions() for own in runs])[which]),
        folds=by_set(lambda runs: runs[0].study.folds),
        majority=by_set(lambda runs: runs[0].majority()[0]),
        seconds=stacked([own.seconds for own in every]),
        better=every[0].study.better,
    )


def named_methods(given: Any) -> dict[Any, Method] | None:
    """Name a list of methods by place, or a dict by its keys. Give None for a single method."""
    if not isinstance(given, Mapping | list | tuple):
        return None
    if not given:
        raise ValueError("the list of methods is empty")
    items = given.items() if isinstance(given, Mapping) else enumerate(given)
    return {name: as_method(method) for name, method in items}


def _draw_heat_map(means: np.ndarray, axes: dict, metric: str, better: dict, ax: Any) -> Any:
    """Draw mean scores with the first setting across and the second up, and outline the best."""
    import matplotlib.pyplot as plt
    from matplotlib.patches import Rectangle

    names, sign = list(axes), direction(metric, better)
    across, up = (*means.shape, 1, 1)[:2]
    shown = sign * np.fmax.reduce(sign * means.reshape(across, up, -1), axis=-1).T
    if ax is None:
        size = (min(3 + 0.6 * shown.shape[1], 14), min(1.8 + 0.5 * shown.shape[0], 10))
        _, ax = plt.subplots(figsize=size, layout="constrained")
    colours = plt.get_cmap("viridis").with_extremes(bad="0.85")
    image = ax.imshow(shown, origin="lower", aspect="auto", cmap=colours)
    ax.figure.colorbar(image, ax=ax)
    ax.set(xticks=[], yticks=[])
    for axis, name in zip((ax.xaxis, ax.yaxis), names):
        labels = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in axes[name]]
        axis.set_ticks(range(len(axes[name])), labels, parse_math=False)
        axis.set_label_text(name)
    others = f", at the best {' and '.join(names[2:])}" if names[2:] else ""
    ax.set_title(with_arrow(metric, better) + others, parse_math=False)
    for (row, column), value in np.ndenumerate(shown if shown.size <= _MOST_WRITTEN else []):
        text = "failed" if np.isnan(value) else f"{value:.3f}"
        colour = "white" if not np.isnan(value) and image.norm(value) < 0.5 else "black"
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    if not np.isnan(shown).all():
        row, column = divmod(int(np.nanargmax(sign * shown)), shown.shape[1])
        outline = {"fill": False, "edgecolor": "red", "linewidth": 2, "clip_on": False, "zorder": 3}
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **outline))  # type: ignore[arg-type]
    return ax
