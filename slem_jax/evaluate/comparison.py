"""Several methods on the same folds, with the paper's significance tests.

Tables of text as Markdown and LaTeX, in which users' names stay text.

Methods' mean ranks over data sets, with Friedman's test and Nemenyi's critical difference.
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


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Every test sets the first method against each other one.

    Attributes:
        scores: `scores[data set][method][metric]`, one value a fold. A method may be absent from
            a set, or have only the first few of its folds; tests pair the folds that both have.
        alpha: The level of the tests.
        majority: `majority[data set][metric]`, the majority guess's scores. It stands beside the
            others in print, and takes no part in the tests.
        seconds: `seconds[data set][method]`, each fold's time, without compiling.
        better: Whether each score is better when "higher" or "lower".

    Its tables are "scores" (mean ± std; • where a paired t-test finds the first method
    better, ◦ where it finds it worse), "wins" (those tests counted as win/tie/loss),
    "wilcoxon" (signed-rank tests over the sets' means, or over the folds of a single set),
    "ranks" (see `ranks`) and "seconds".
    """

    scores: Mapping[str, Mapping[str, Mapping[str, Any]]]
    alpha: float = 0.05
    majority: Mapping[str, Mapping[str, Any]] | None = None
    seconds: Mapping[str, Mapping[str, Any]] | None = None
    better: Mapping[str, str] | None = None

    @property
    def _methods(self) -> list[str]:
        return list(dict.fromkeys(name for runs in self.scores.values() for name in runs))

    @property
    def _metrics(self) -> list[str]:
        return list(next(run for runs in self.scores.values() for run in runs.values()))

    def __repr__(self) -> str:
        return self._printed("scores").to_string()

    def _printed(self, table: str) -> Any:
        frame = self.to_frame(table)
        if table == "scores" and self.majority is not None:
            guesses = [self._guess(data, name) for name, data in frame.index]
            frame.insert(frame.shape[1], "majority guess", guesses, allow_duplicates=True)
        arrows = {name: with_arrow(name, self.better) for name in self._metrics}
        return frame if table == "seconds" else frame.rename(index=arrows, level=0)

    def to_frame(self, table: str = "scores") -> Any:
        """One of the tables, as a DataFrame with a column a method."""
        import pandas as pd

        check_choice("table", table, TABLES)
        methods = self._methods
        if table == "scores":
            names = ["metric", "data set"]
            index = pd.MultiIndex.from_product([self._metrics, self.scores], names=names)
            cells = [[self._summary(methods[0], m, *line) for m in methods] for line in index]
            return pd.DataFrame(cells, index, methods)
        if table == "seconds":
            times = (self.seconds or {}).items()
            means = {d: {m: f"{np.mean(t):.3g}" for m, t in own.items()} for d, own in times}
            return pd.DataFrame(means.values(), pd.Index(means, name="data set"), methods)
        if table == "ranks":
            lines = [self._rank_line(metric, methods) for metric in self._metrics]
            return pd.DataFrame(lines, pd.Index(self._metrics, name="metric"))
        cell = self._count if table == "wins" else self._wilcoxon
        rows = {metric: [metric] for metric in self._metrics}
        if table == "wins":
            rows["in total"] = self._metrics
        cells = [
            [cell(self._pairs(methods[0], m, row)) for m in methods[1:]] for row in rows.values()
        ]
        return pd.DataFrame(cells, pd.Index(rows, name=f"{methods[0]} against"), methods[1:])

    def ranks(self, metric: str = "exact_match") -> Ranking:
        """The mean ranks of the methods that ran on every set, with Friedman's test.

        Each set's mean counts once. With a single set its folds do, though they share rows.
        `ranks().draw()` is the critical-difference diagram.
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
        """One of the tables, in Markdown."""
        return markdown(self._text(table))

    def to_latex(self, table: str = "scores", metrics: Sequence[str] | str | None = None) -> str:
        """One of the tables, for these metrics or all, as a `tabular` that needs no package.

        In "scores" the best mean of each line is bold, and each metric ends with the mean ranks.
        """
        chosen = self if metrics is None else self._only(metrics)
        header, *rows = chosen._text(table)
        if table != "scores":
            return latex([[header], rows])
        first = self._methods[0]
        note = f"•/◦ {first} is better/worse (paired t-test, p < {self.alpha:g})"
        return latex([[header], *map(chosen._block, chosen._metrics)], note)

    def _only(self, metrics: Sequence[str] | str) -> "Comparison":
        names = [metrics] if isinstance(metrics, str) else list(metrics)
        for name in names or [""]:
            check_choice("each of metrics", name, self._metrics)
        scores = {
            data: {method: {name: run[name] for name in names} for method, run in runs.items()}
            for data, runs in self.scores.items()
        }
        return dataclasses.replace(self, scores=scores)

    def _block(self, metric: str) -> list[list[str]]:
        """A metric's lines of the scores, as a paper has them."""
        methods, sign, lines = self._methods, direction(metric, self.better), []
        for data, runs in self.scores.items():
            cells = [self._summary(methods[0], method, metric, data) for method in methods]
            means = [np.mean(runs[m][metric]) if m in runs else np.nan for m in methods]
            guess = [] if self.majority is None else [self._guess(data, metric)]
            lines.append(["", str(data), *_best_in_bold(cells, sign * np.round(means, 3)), *guess])
        if sum(all(method in runs for runs in self.scores.values()) for method in methods) > 1:
            ranks = np.array([self.ranks(metric).means.get(method, np.nan) for method in methods])
            cells = ["" if np.isnan(rank) else f"{rank:.2f}" for rank in ranks]
            lines.append(["", "mean rank", *_best_in_bold(cells, -ranks), *[""] * len(guess)])
        title = KNOWN_METRICS[metric].title if metric in KNOWN_METRICS else metric
        lines[0][0] = with_arrow(metric, self.better).replace(metric, title, 1)
        return lines

    def _guess(self, data: str, metric: str) -> str:
        return f"{np.mean((self.majority or {})[data][metric]):.3f}"

    def _rank_line(self, metric: str, methods: list[str]) -> dict[str, str]:
        ranks = self.ranks(metric)
        line = {name: f"{ranks.means[name]:.2f}" for name in methods if name in ranks.means}
        line["Friedman p"] = f"{ranks.p_value:.2g}"
        return line | {"critical difference": f"{ranks.critical_difference:.2f}"}

    def _text(self, table: str) -> list[list[str]]:
        frame = self._printed(table).reset_index(allow_duplicates=True)
        return [list(map(str, line)) for line in [frame.columns, *frame.values]]

    def _pairs(
        self, first: str, other: str, metrics: list[str], only: str | None = None
    ) -> list[np.ndarray]:
        """The first method's lead over the other in each fold, for each set and metric."""
        leads = []
        for (data, runs), metric in itertools.product(self.scores.items(), metrics):
            if first in runs and other in runs and only in (None, data):
                folds = zip(runs[first][metric], runs[other][metric])
                gaps = np.array([float(a) - float(b) for a, b in folds])
                leads.append(direction(metric, self.better) * gaps[~np.isnan(gaps)])
        return leads

    def _outcome(self, leads: np.ndarray) -> str:
        from scipy import stats

        if len(leads) < 2 or not leads.any():
            return "tie"
        constant = np.ptp(leads) < 10.0**-_DIGITS * abs(leads.mean())
        return self._verdict(0 if constant else stats.ttest_1samp(leads, 0).pvalue, leads.mean())

    def _verdict(self, p: float, lead: float) -> str:
        return "tie" if p >= self.alpha else "win" if lead > 0 else "loss"

    def _summary(self, first: str, method: str, metric: str, data: str) -> str:
        if method not in self.scores[data]:
            return "not run"
        values = np.asarray(self.scores[data][method][metric])
        spread = f" ± {values.std(ddof=1):.3f}" if len(values) > 1 else ""
        marks = "".join(MARKS[self._outcome(p)] for p in self._pairs(first, method, [metric], data))
        most = max(len(run[metric]) for run in self.scores[data].values())
        fewer = f" ({len(values)} of {most} folds)" if len(values) < most else ""
        return f"{values.mean():.3f}{spread}{marks}{fewer}"

    def _count(self, pairs: list[np.ndarray]) -> str:
        outcomes = [self._outcome(leads) for leads in pairs]
        return "/".join(str(outcomes.count(outcome)) for outcome in MARKS)

    def _wilcoxon(self, pairs: list[np.ndarray]) -> str:
        from scipy import stats

        leads = pairs[0] if len(pairs) == 1 else np.array([leads.mean() for leads in pairs])
        leads = leads[leads != 0]
        p = stats.wilcoxon(leads).pvalue if len(leads) else 1.0
        signed_ranks = np.sign(leads) * stats.rankdata(abs(leads))
        return f"{self._verdict(p, signed_ranks.sum())} (p = {p:.2g})"


def _best_in_bold(cells: list[str], merits: np.ndarray) -> list[str]:
    best = np.fmax.reduce(merits)
    return [Bold(cell) if merit == best else cell for cell, merit in zip(cells, merits)]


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
    """Cross-validate named methods on the same folds. The first is tested against the others.

    A method may be a bare scikit-learn classifier, which is fitted to each target unless it takes
    several. `x` may also be a dict of `Dataset`s. The other arguments are as for `cross_validate`.

    >>> methods = {"SLEM": sj.SLEM(), "SVM": sj.baselines.BR()}
    >>> list(sj.compare(methods, key, x, y, folds=3).to_frame())
    ['SLEM', 'SVM']
    """
    if not isinstance(methods, Mapping) or len(methods) < 2:
        raise ValueError("methods must be a dict of two or more, such as {'SLEM': SLEM(), ...}")
    sets = x if isinstance(x, Mapping) else {getattr(x, "name", "data"): x}
    scores: dict[str, dict[str, Any]] = {name: {} for name in sets}
    seconds: dict[str, dict[str, Any]] = {name: {} for name in sets}
    majority, studies = {}, evaluate(methods, sets, None, key, y, folds, **options)
    for (name, label), results in zip(itertools.product(sets, methods), studies):
        scores[name][label], seconds[name][label] = results.scores(), results.seconds[0]
        majority[name] = results.majority()[0]
    return Comparison(scores, alpha, majority, seconds, results.study.better)


_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"±": r"$\pm$", "•": r"$\bullet$", "◦": r"$\circ$"} | {c: f"\\{c}" for c in "&%$#_{}"}
_LATEX |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}

Lines = Sequence[Sequence[str]]


class Bold(str):
    """A cell whose first word, its figure, is to be bold."""


def markdown(lines: Lines) -> str:
    """The first line is the header."""
    header, *rows = [
        [re.sub(r"([\\|*`<>\[\]$&~]|\b_|_\b)", r"\\\1", " ".join(cell.split())) for cell in line]
        for line in lines
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *rows])


def latex(blocks: Sequence[Lines], note: str = "") -> str:
    """A `tabular` with a rule around each block of lines, and any note beneath."""
    width, parts = len(blocks[0][0]), []
    for block in blocks:
        parts += [r"\hline", *(" & ".join(map(_latex_cell, line)) + r" \\" for line in block)]
    parts.append(r"\hline")
    if note:
        parts.append(rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_latex_cell(note)}}} \\")
    return "\n".join([rf"\begin{{tabular}}{{{'l' * width}}}", *parts, r"\end{tabular}"])


def _latex_cell(cell: str) -> str:
    words = cell.translate(str.maketrans(_LATEX)).split()
    if isinstance(cell, Bold):
        words[0] = rf"\textbf{{{words[0]}}}"
    return " ".join(words)
