"""The result of a sweep: its best method, a table and a picture."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from slem_jax._core.checks import check_choice
from slem_jax._core.status import FitError, Status
from slem_jax.evaluation.settings import KEY, replace_settings
from slem_jax.metrics.catalogue import direction

DATA, METHOD = "data", "method"  # the axes of several data sets and of several methods


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep:
    """The result of `sweep`. Keys and data sets count as repeats: none is ever chosen.

    Attributes:
        method: The method that was swept, or a dict of several.
        grid: The values along each axis. Any of "data" and "method" come first.
        scores: Each metric, shaped (*grid, folds); NaN where a cell failed.
        status: Each cell's `Status`, likewise shaped.
        predictions: (*grid, n, q), as for `cross_validate`; -1 where a cell failed.
        folds: Each row's fold.
        majority: The scores of the majority guess, one value a fold.
        seconds: Each cell's time to fit and predict, without compiling, shaped as `status`.
        better: Whether each score is better when "higher" or "lower".

    With several data sets, `predictions`, `folds` and `majority` are dicts by their names.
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
        """Which cells failed, (*grid, folds)."""
        return self.status != Status.OK

    def best_settings(self, metric: str = "exact_match") -> dict[str, Any]:
        """The settings with the best mean score, among those that never failed."""
        means = self._runs(self._metric(metric)).mean(axis=-1)
        if np.isnan(means).all() and not self.failed.any():
            raise ValueError(f"{metric} is not defined on some fold; use fewer, larger folds")
        if np.isnan(means).all():
            raise FitError(f"every setting failed: {Status(self.status[self.failed][0]).message}")
        place = np.unravel_index(np.nanargmax(direction(metric, self.better) * means), means.shape)
        return {name: values[index] for (name, values), index in zip(self._axes.items(), place)}

    def best_method(self, metric: str = "exact_match") -> Any:
        """The method with `best_settings`, ready for `fit`."""
        best = self.best_settings(metric)
        method = self.method[best.pop(METHOD)] if METHOD in best else self.method
        return replace_settings(method, best)

    def to_frame(self) -> Any:
        """A row for each setting and data set: the scores' means and stds, failures and seconds."""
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

        Returns the matplotlib axes.
        """
        from slem_jax.evaluation.heat_map import draw_heat_map

        means = self._runs(self._metric(metric)).mean(axis=-1)
        return draw_heat_map(means, self._axes, metric, self.better, ax)

    def __repr__(self) -> str:
        means = self._runs(self.scores["exact_match"]).mean(axis=-1)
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
        return {
            name: list(values if name == METHOD else map(float, values))
            for name, values in self.grid.items()
            if name not in (KEY, DATA)
        }

    def _metric(self, metric: str) -> np.ndarray:
        check_choice("metric", metric, self.scores)
        return self.scores[metric]

    def _runs(self, values: np.ndarray, repeats: tuple[str, ...] = (KEY, DATA)) -> np.ndarray:
        """Merge some axes into that of the folds."""
        merged = [index for index, name in enumerate(self.grid) if name in repeats]
        values = np.moveaxis(values, merged, range(-len(merged), 0))
        return values.reshape(*values.shape[: len(self.grid) - len(merged)], -1)


def stack_sweeps(axis: str, parts: dict[Any, Sweep], method: Any) -> Sweep:
    """Sweeps of one grid as one, with a new first axis."""
    first = next(iter(parts.values()))
    if len({part.status.shape for part in parts.values()}) > 1:
        raise ValueError("the data sets have different numbers of folds; give folds= a count")

    def each(field: str) -> dict:
        return {name: getattr(part, field) for name, part in parts.items()}

    def stacked(field: str) -> np.ndarray:
        return np.stack(list(each(field).values()))

    scores = {name: np.stack([p.scores[name] for p in parts.values()]) for name in first.scores}
    grid, status, seconds = {axis: list(parts)} | first.grid, stacked("status"), stacked("seconds")
    of_rows: tuple[Any, Any, Any] = each("predictions"), each("folds"), each("majority")
    if axis == METHOD:  # methods share their rows
        of_rows = stacked("predictions"), first.folds, first.majority
    return Sweep(method, grid, scores, status, *of_rows, seconds, first.better)
