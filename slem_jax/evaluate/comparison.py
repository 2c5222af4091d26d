"""Several methods on the same folds, with significance tests, ranks and tables to publish.

In Markdown and LaTeX, users' names stay text.
"""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array

from slem_jax.core.checks import check_choice
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, direction, with_arrow
from slem_jax.evaluate.driver import evaluate

TABLES = ("scores", "wins", "wilcoxon", "ranks", "seconds")
_DIGITS = 6  # of a float32 score; past them, scores differ by rounding alone
MARKS = {"win": " •", "tie": "", "loss": " ◦"}


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The methods' mean ranks and their tests, as `Comparison.ranks` gives them.

    Attributes:
        means: Each method's mean rank, best first. 1 is best, and ties share their ranks.
        statistic: The chi-square statistic of Friedman's test that all the methods rank alike.
        p_value: The p-value of that test.
        critical_difference: Two mean ranks this far apart differ, by Nemenyi's test.
    """

    means: dict[str, float]
    statistic: float
    p_value: float
    critical_difference: float

    @classmethod
    def of(cls, names: list[str], scores: np.ndarray, alpha: float) -> "Ranking":
        """Rank methods by their scores.

        Args:
            names: The methods' names.
            scores: (data sets, methods), scores of which higher is better.
            alpha: The level of Nemenyi's test.
        """
        from scipy import stats

        (count, k), ranks = scores.shape, stats.rankdata(-scores, axis=1)
        means, spread = ranks.mean(axis=0), np.sum((ranks - (k + 1) / 2) ** 2)
        statistic = (k - 1) * count**2 * np.sum((means - (k + 1) / 2) ** 2) / (spread or 1)
        standard_error = np.sqrt(k * (k + 1) / 12 / count)  # of a mean rank, as Nemenyi takes it
        width = stats.studentized_range.ppf(1 - alpha, k, np.inf) * standard_error
        ordered = {names[j]: float(means[j]) for j in np.argsort(means, kind="stable")}
        return cls(ordered, float(statistic), float(stats.chi2.sf(statistic, k - 1)), float(width))

    def draw(self, ax: Any = None) -> Any:
        """Draw Demsar's diagram, in which bars join methods with no significant difference.

        Args:
            ax: The matplotlib axes to draw on. By default a new figure is made.

        Returns:
            The matplotlib axes.
        """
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


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Every test sets the first method against each other one.

    Its tables are "scores" (mean ± std; • where a paired t-test finds the first method better, ◦
    where it finds it worse), "wins" (those tests counted as win/tie/loss), "wilcoxon" (signed-rank
    tests over the sets' means, or over the folds of a single set), "ranks" (see `ranks`) and
    "seconds". You can also construct one from scores of your own.

    Attributes:
        scores: `scores[data set][method][metric]` has one value for each fold. A method may be
            absent from a set, or have only the first few of its folds; tests pair the folds that
            both have.
        alpha: The level of the tests.
        majority: `majority[data set][metric]` has the majority guess's scores. It stands beside the
            others in print, and takes no part in the tests.
        seconds: `seconds[data set][method]` has each fold's time, without compiling.
        better: Whether each score is better when "higher" or "lower".
    """

    scores: Mapping[str, Mapping[str, Mapping[str, Any]]]
    alpha: float = 0.05
    majority: Mapping[str, Mapping[str, Any]] | None = None
    seconds: Mapping[str, Mapping[str, Any]] | None = None
    better: Mapping[str, str] | None = None

    @property
    def _methods(self) -> list[str]:
        """List the methods that ran on any data set, in order."""
        return list(dict.fromkeys(name for runs in self.scores.values() for name in runs))

    @property
    def _metrics(self) -> list[str]:
        """List the metrics of the first run, which every run has."""
        return list(next(run for runs in self.scores.values() for run in runs.values()))

    def __repr__(self) -> str:
        """Show the table of scores."""
        return self._printed("scores", self._metrics).to_string()

    def to_frame(self, table: str = "scores") -> Any:
        """Give one of the tables as a DataFrame, with a column for each method.

        Args:
            table: "scores", "wins", "wilcoxon", "ranks" or "seconds".
        """
        return self._frame(table, self._metrics)

    def _frame(self, table: str, metrics: list[str]) -> Any:
        """Build one of the tables for some of the metrics."""
        import pandas as pd

        check_choice("table", table, TABLES)
        first, *others = methods = self._methods
        if table == "scores":
            index = pd.MultiIndex.from_product([metrics, self.scores], names=["metric", "data set"])
            cells = [[self._summary(method, *line) for method in methods] for line in index]
            return pd.DataFrame(cells, index, methods)
        if table == "seconds":
            times = (self.seconds or {}).items()
            means = {d: {m: f"{np.mean(t):.3g}" for m, t in own.items()} for d, own in times}
            return pd.DataFrame(means.values(), pd.Index(means, name="data set"), methods)
        if table == "ranks":
            return pd.DataFrame(map(self._rank_line, metrics), pd.Index(metrics, name="metric"))
        cell = self._count if table == "wins" else self._wilcoxon
        rows = {metric: [metric] for metric in metrics}
        if table == "wins":
            rows["in total"] = metrics
        cells = [[cell(self._leads(m, own, self.scores)) for m in others] for own in rows.values()]
        return pd.DataFrame(cells, pd.Index(rows, name=f"{first} against"), others)

    def _printed(self, table: str, metrics: list[str]) -> Any:
        """Build a table for reading, with an arrow on each metric and the majority guess."""
        frame = self._frame(table, metrics)
        if table == "scores" and self.majority is not None:
            guesses = [f"{np.mean(self.majority[data][name]):.3f}" for name, data in frame.index]
            frame.insert(frame.shape[1], "majority guess", guesses, allow_duplicates=True)
        arrows = {name: with_arrow(name, self.better) for name in metrics}
        return frame if table == "seconds" else frame.rename(index=arrows, level=0)

    def ranks(self, metric: str = "exact_match") -> Ranking:
        """Rank the methods that ran on every data set, with Friedman's and Nemenyi's tests.

        Each set's mean counts once. With a single set its folds do, though they share rows.
        `ranks().draw()` makes the critical-difference diagram.

        Args:
            metric: The name of one of the scores.
        """
        check_choice("metric", metric, self._metrics)
        sets = list(self.scores.values())
        names = [name for name in sets[0] if all(name in runs for runs in sets)]
        if len(names) < 2:
            raise ValueError("ranks need two methods that ran on every data set")
        folds = [np.array(list(zip(*(runs[name][metric] for name in names)))) for runs in sets]
        scores = folds[0] if len(sets) == 1 else np.array([own.mean(axis=0) for own in folds])
        return Ranking.of(names, direction(metric, self.better) * scores.round(_DIGITS), self.alpha)

    def to_markdown(self, table: str = "scores") -> str:
        """Give one of the tables in Markdown.

        Args:
            table: "scores", "wins", "wilcoxon", "ranks" or "seconds".
        """
        return markdown(self._text(table, self._metrics))

    def to_latex(self, table: str = "scores", metrics: Sequence[str] | str | None = None) -> str:
        """Give one of the tables as a LaTeX `tabular` that needs no package.

        In "scores" the best mean of each line is bold, and each metric ends with the mean ranks.

        Args:
            table: "scores", "wins", "wilcoxon", "ranks" or "seconds".
            metrics: The name of the one score to show, or a list of names. By default all are
                shown.
        """
        given = self._metrics if metrics is None else metrics
        names = [given] if isinstance(given, str) else list(given)
        for name in names or [""]:
            check_choice("each of metrics", name, self._metrics)
        header, *rows = self._text(table, names)
        if table != "scores":
            return latex([[header], rows])
        note = f"•/◦ {self._methods[0]} is better/worse (paired t-test, p < {self.alpha:g})"
        return latex([[header], *map(self._block, names)], note)

    def _block(self, metric: str) -> list[list[str]]:
        """Give one metric's lines of the scores as a paper has them, with the best in bold."""
        methods, sign = self._methods, direction(metric, self.better)
        lines = [["", *line[1:]] for line in self._text("scores", [metric])[1:]]
        for line, runs in zip(lines, self.scores.values()):
            means = [np.mean(runs[m][metric]) if m in runs else np.nan for m in methods]
            _embolden(line, sign * np.round(means, 3))
        if sum(all(method in runs for runs in self.scores.values()) for method in methods) > 1:
            ranks = np.array([self.ranks(metric).means.get(method, np.nan) for method in methods])
            cells = ["" if np.isnan(rank) else f"{rank:.2f}" for rank in ranks]
            lines.append(["", "mean rank", *cells, *[""] * (self.majority is not None)])
            _embolden(lines[-1], -ranks)
        title = KNOWN_METRICS[metric].title if metric in KNOWN_METRICS else metric
        lines[0][0] = with_arrow(metric, self.better).replace(metric, title, 1)
        return lines

    def _rank_line(self, metric: str) -> dict[str, str]:
        """Give one metric's line of the table of ranks."""
        ranks = self.ranks(metric)
        line = {name: f"{ranks.means[name]:.2f}" for name in self._methods if name in ranks.means}
        line["Friedman p"] = f"{ranks.p_value:.2g}"
        return line | {"critical difference": f"{ranks.critical_difference:.2f}"}

    def _text(self, table: str, metrics: list[str]) -> list[list[str]]:
        """Give a printed table as lines of cells, of which the first is the header."""
        frame = self._printed(table, metrics).reset_index(allow_duplicates=True)
        return [list(map(str, line)) for line in [frame.columns, *frame.values]]

    def _leads(self, other: str, metrics: list[str], sets: Any) -> list[np.ndarray]:
        """Give the first method's lead over another in each fold, for each set and metric."""
        first, leads = self._methods[0], []
        for runs, metric in itertools.product((self.scores[data] for data in sets), metrics):
            if first in runs and other in runs:
                folds = zip(runs[first][metric], runs[other][metric])
                gaps = np.array([float(a) - float(b) for a, b in folds])
                leads.append(direction(metric, self.better) * gaps[~np.isnan(gaps)])
        return leads

    def _outcome(self, leads: np.ndarray) -> str:
        """Judge the first method's leads in some folds by a paired t-test."""
        from scipy import stats

        if len(leads) < 2 or not leads.any():
            return "tie"
        constant = np.ptp(leads) < 10.0**-_DIGITS * abs(leads.mean())
        return self._verdict(0 if constant else stats.ttest_1samp(leads, 0).pvalue, leads.mean())

    def _verdict(self, p: float, lead: float) -> str:
        """Call a test's result a win, a tie or a loss, by its p-value and the sign of the lead."""
        return "tie" if p >= self.alpha else "win" if lead > 0 else "loss"

    def _summary(self, method: str, metric: str, data: str) -> str:
        """Write a cell of the table of scores: the mean, the spread and the t-test's mark."""
        if method not in self.scores[data]:
            return "not run"
        values = np.asarray(self.scores[data][method][metric])
        spread = f" ± {values.std(ddof=1):.3f}" if len(values) > 1 else ""
        marks = "".join(MARKS[self._outcome(p)] for p in self._leads(method, [metric], [data]))
        most = max(len(run[metric]) for run in self.scores[data].values())
        fewer = f" ({len(values)} of {most} folds)" if len(values) < most else ""
        return f"{values.mean():.3f}{spread}{marks}{fewer}"

    def _count(self, pairs: list[np.ndarray]) -> str:
        """Write a cell of the table of wins, from the leads for each data set and metric."""
        outcomes = [self._outcome(leads) for leads in pairs]
        return "/".join(str(outcomes.count(outcome)) for outcome in MARKS)

    def _wilcoxon(self, pairs: list[np.ndarray]) -> str:
        """Write a cell of the table of signed-rank tests, from the leads for each data set."""
        from scipy import stats

        leads = pairs[0] if len(pairs) == 1 else np.array([leads.mean() for leads in pairs])
        leads = leads[leads != 0]
        p = stats.wilcoxon(leads).pvalue if len(leads) else 1.0
        signed_ranks = np.sign(leads) * stats.rankdata(abs(leads))
        return f"{self._verdict(p, signed_ranks.sum())} (p = {p:.2g})"


def _embolden(line: list[str], merits: np.ndarray) -> None:
    """Mark the cells of the methods with the highest merit. They follow a line's two titles."""
    for place in 2 + np.flatnonzero(merits == np.fmax.reduce(merits)):
        line[place] = Bold(line[place])


def compare(
    methods: Mapping[str, Any],
    key: Array,
    x: Any,
    y: Any = None,
    folds: Any = None,
    *,
    alpha: float = 0.05,
    **options: Any,
) -> Comparison:
    """Cross-validate named methods on the same folds, and test the first against the others.

    Args:
        methods: Two or more methods by name. One may be a bare scikit-learn classifier, which is
            fitted to each target unless it takes several.
        key: A PRNG key, which shuffles the rows and seeds each fit.
        x: The features, (n, d); a `Dataset`, without `y`; or a dict of `Dataset`s by name.
        y: The classes, (n, q), numbered from 0.
        folds: A count; each row's fold number, (n,); a scikit-learn splitter; or (train, test)
            pairs of row numbers. By default they are a `Dataset`'s own folds, and else 10.
        alpha: The level of the tests.
        **options: Any of `progress`, `loss`, `balance`, `costs`, `metrics`, `repeats`, `space`,
            `weights`, `observed`, `groups`, `memory` and `mesh`, which `cross_validate` describes.

    >>> methods = {"SLEM": sj.SLEM(), "SVM": sj.baselines.BR()}
    >>> list(sj.compare(methods, key, x, y, folds=3).to_frame())
    ['SLEM', 'SVM']
    """
    if not isinstance(methods, Mapping) or len(methods) < 2:
        raise ValueError("methods must be a dict of two or more, such as {'SLEM': SLEM(), ...}")
    sets = x if isinstance(x, Mapping) else {getattr(x, "name", "data"): x}
    scores: dict[str, dict[str, Any]] = {name: {} for name in sets}
    seconds: dict[str, dict[str, Any]] = {name: {} for name in sets}
    every = evaluate(methods, sets, None, key, y, folds, **options)
    for (name, label), results in zip(itertools.product(sets, methods), every):
        scores[name][label], seconds[name][label] = results.scores(), results.seconds[0]
    majority = {name: own.majority()[0] for name, own in zip(sets, every[:: len(methods)])}
    return Comparison(scores, alpha, majority, seconds, results.study.better)


_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "•": r"$\bullet$", "◦": r"$\circ$"} | {c: f"\\{c}" for c in "&%$#_{}"}
_LATEX |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}

Lines = Sequence[Sequence[str]]


class Bold(str):
    """A cell whose first word, its figure, is to be bold."""


def markdown(lines: Lines) -> str:
    """Write a Markdown table, whose header is the first line."""
    header, *rows = [
        [re.sub(r"([\\|*`<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(cell.split())) for cell in line]
        for line in lines
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def latex(blocks: Sequence[Lines], note: str = "") -> str:
    """Write a `tabular` with a rule around each block of lines, and any note beneath."""
    width, parts = len(blocks[0][0]), []
    for block in blocks:
        parts += [r"\hline", *(" & ".join(map(_latex_cell, line)) + r" \\" for line in block)]
    parts.append(r"\hline")
    if note:
        parts.append(rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_latex_cell(note)}}} \\")
    return "\n".join([rf"\begin{{tabular}}{{{'l' * width}}}", *parts, r"\end{tabular}"])


def _latex_cell(cell: str) -> str:
    """Escape a cell for LaTeX, and set its figure in bold if it is `Bold`."""
    words = cell.translate(str.maketrans(_LATEX)).split()
    if isinstance(cell, Bold):
        words[0] = rf"\textbf{{{words[0]}}}"
    return " ".join(words)
