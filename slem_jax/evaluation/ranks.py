"""Methods' mean ranks over data sets, with Friedman's test and Nemenyi's critical difference."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The result of `Comparison.ranks`.

    Attributes:
        means: Each method's mean rank, best first. 1 is best, and ties share their ranks.
        statistic, p_value: Friedman's chi-square test that all the methods rank alike.
        critical_difference: Two mean ranks this far apart differ, by Nemenyi's test.
    """

    means: dict[str, float]
    statistic: float
    p_value: float
    critical_difference: float

    @classmethod
    def of(cls, names: list[str], scores: np.ndarray, alpha: float) -> "Ranking":
        """From (data sets, methods) scores, of which higher is better."""
        from scipy import stats

        (count, k), ranks = scores.shape, stats.rankdata(-scores, axis=1)
        means, spread = ranks.mean(axis=0), np.sum((ranks - (k + 1) / 2) ** 2)
        statistic = (k - 1) * count**2 * np.sum((means - (k + 1) / 2) ** 2) / (spread or 1)
        standard_error = np.sqrt(k * (k + 1) / 12 / count)  # of a mean rank, as Nemenyi takes it
        width = stats.studentized_range.ppf(1 - alpha, k, np.inf) * standard_error
        ordered = {names[j]: float(means[j]) for j in np.argsort(means, kind="stable")}
        return cls(ordered, float(statistic), float(stats.chi2.sf(statistic, k - 1)), float(width))

    def draw(self, ax: Any = None) -> Any:
        """Demsar's diagram: bars join methods with no significant difference. Returns the axes."""
        import matplotlib.pyplot as plt

        means, k = np.array(list(self.means.values())), len(self.means)
        reach = np.searchsorted(means, means + self.critical_difference) - 1
        bars = [(i, j) for i, j in enumerate(reach) if j > i and (i == 0 or j > reach[i - 1])]
        top, half = 0.5 + 0.4 * len(bars), (k + 1) // 2
        if ax is None:
            _, ax = plt.subplots(figsize=(8, 1.4 + 0.3 * (half + top)), layout="constrained")
        for place, (name, mean) in enumerate(self.means.items()):
            left = place < half
            depth, edge = -top - (place if left else k - 1 - place), 0.9 if left else k + 0.1
            ax.plot([mean, mean, edge], [0, depth, depth], color="0.3", linewidth=1, clip_on=False)
            text, side = f" {name} ({mean:.2f}) ", "right" if left else "left"
            ax.text(edge, depth, text, ha=side, va="center", parse_math=False)
        for level, (first, last) in enumerate(bars):
            ends = [means[first] - 0.03, means[last] + 0.03]
            ax.plot(ends, [-0.4 - 0.4 * level] * 2, color="C3", linewidth=3, clip_on=False)
        ax.set(xlim=(0.9, k + 0.1), ylim=(0.5 - top - half, 0), xticks=range(1, k + 1), yticks=[])
        ax.xaxis.tick_top()
        ax.spines[["left", "right", "bottom"]].set_visible(False)
        ax.set_title(
            f"Mean rank; critical difference {self.critical_difference:.2f}; "
            f"Friedman p = {self.p_value:.2g}"
        )
        return ax
