"""Showing users' text as text: never as markup, a control code or a formula.

What the held-out scores come to, in plain words.
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slem_jax.core.joint.decisions import best_labels
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS
from slem_jax.core.metrics.labels import ClassCounts
from slem_jax.core.notices import listing
from slem_jax.evaluate.cross_validation import CrossValidation
from slem_jax.tables.benchmarks import PENGUINS
from slem_jax.tables.readers.text_files import kind_of
from slem_jax.tables.writers import check_writable, replacing

SCORES = ["metric", "better if", "mean ± std", "majority guess"]


def printable(text: str) -> str:
    """The text with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table on stdout."""
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.print(Text(printable(title), style="bold"), soft_wrap=True)
    console.print(table)


def mean_and_std(values: np.ndarray) -> str:
    """A score over folds."""
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def score_lines(result: CrossValidation) -> list[list[str]]:
    """Each score's mean over the folds, the main three with their spread, and the majority's."""
    return [
        [
            KNOWN_METRICS[name].title,
            KNOWN_METRICS[name].better,
            mean_and_std(values) if name in MAIN_METRICS else f"{values.mean():.3f}",
            f"{result.majority[name].mean():.3f}",
        ]
        for name, values in result.scores.items()
    ]


class Verdict(NamedTuple):
    """Predictions beside the majority guess.

    Attributes:
        names, ours, guessed: For each label, its name and the two confusion matrices.
        loss: What made the decisions.
        traded: The labels whose accuracy was given up on request, for balance or for costs.
        by_hamming: The Hamming score that `--loss hamming` would have had, if that is known.
    """

    names: Sequence[str]
    ours: Any
    guessed: Any
    loss: str
    traded: Collection[int] = ()
    by_hamming: float | None = None

    def lines(self) -> list[list[str]]:
        """A line under `BY_LABEL` for each label."""
        lines = []
        for target, name in enumerate(self.names):
            own, guess = ClassCounts.of(self.ours[target]), ClassCounts.of(self.guessed[target])
            scores = (own.accuracy, guess.accuracy, own.balanced_accuracy, guess.balanced_accuracy)
            standing = _standing(own, guess, target in self.traded)
            lines.append([name, *(f"{value:.3f}" for value in scores), standing])
        return lines

    def paragraphs(self) -> list[str]:
        """How the labels stand, what decided them, and what to do about any that fall short."""
        lines = self.lines()
        ours, guess = (
            np.mean([ClassCounts.of(counts).accuracy for counts in side])
            for side in (self.ours, self.guessed)
        )
        text = [
            f"The predictions get {ours:.1%} of all labels right. The majority guess, which "
            f"always answers with the commonest class, gets {guess:.1%}."
        ]
        for standing in (WORSE, HARDLY, BETTER):
            if named := [repr(line[0]) for line in lines if line[-1] == standing]:
                share = f"{len(named)} of {len(lines)} label{'s' * (len(lines) > 1)}"
                names = listing(named, MOST_NAMED)
                text.append(f"{standing.capitalize()} than that guess on {share}: {names}.")
        text.append(f"The decisions were made under --loss {self.loss}, which {_PICKS[self.loss]}.")
        if any(line[-1] != BETTER for line in lines):
            text.append(self._remedy(ours, guess))
        return text

    def _remedy(self, ours: float, guess: float) -> str:
        if self.loss != "hamming" and round(self.by_hamming or 0, 3) > round(ours, 3):
            return (
                f"If single labels matter more to you, use --loss hamming: it lifts the Hamming "
                f"score from {ours:.3f} to {self.by_hamming:.3f}, against the guess's {guess:.3f}."
            )
        return (
            "Where the features say little about a label, more rows or other columns may help. "
            "To find its rare classes at some cost in accuracy, use --balance."
        )


def print_verdict(verdict: Verdict) -> None:
    """The scores by label, and what they come to."""
    print_table("By label", BY_LABEL, verdict.lines())
    for paragraph in verdict.paragraphs():
        print(printable(paragraph))


def summarise(scores: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Scores for `--json`."""
    return {
        name: {"mean": float(np.mean(v)), "std": float(np.std(v, ddof=1)), "folds": v.tolist()}
        for name, v in scores.items()
    }


def print_json(found: Any) -> None:
    """JSON on stdout. It has no NaN, so a score that is not defined is null."""
    print(json.dumps(json.loads(json.dumps(found), parse_constant=lambda _: None)))


def check_output(path: Path | None, *inputs: str | Path) -> None:
    """Before any work, refuse an output that cannot be written or would replace an input."""
    if path is None or not (target := check_writable(path)).is_file():
        return
    from slem_jax.tables.readers.arff import find_xml

    sources = [PENGUINS, *(Path(name).expanduser() for name in inputs)]
    sources += [xml for s in sources if kind_of(s) == ".arff" and (xml := find_xml(s))]
    sources += [part for source in sources if source.is_dir() for part in source.rglob("*")]
    if any(source.exists() and target.samefile(source) for source in sources):
        raise ValueError(f"{path} is also an input; name another file to write")


def check_picture(path: Path | None, *inputs: str | Path) -> None:
    """`check_output`, for a format that matplotlib must know."""
    check_output(path, *inputs)
    if path is not None and path.suffix:
        from matplotlib.backend_bases import FigureCanvasBase

        if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"cannot draw {path}; name a .png, .svg or .pdf file")


def save_picture(ax: Any, path: Path) -> None:
    """Write a figure in the format that the path's suffix names."""
    with replacing(path) as file:
        ax.figure.savefig(file, format=path.suffix[1:] or "png", dpi=120)


# A label is worth predicting if we put right this share of the majority guess's mistakes, or gain
# this much in balanced accuracy.
LEAST_CORRECTED, LEAST_BALANCED_GAIN = 0.02, 0.05
MOST_NAMED = 16  # labels in one sentence
BY_LABEL = ["label", "accuracy", "majority guess", "balanced accuracy", "majority guess", "verdict"]
BETTER, HARDLY, WORSE = "better", "hardly better", "worse"
_PICKS = {
    "subset": "picks the likeliest whole row, even at a cost in single labels",
    "hamming": "picks each label's likeliest class",
    "f1": "picks the labels of highest expected F1, and so accepts more false alarms",
}


def _standing(own: ClassCounts, guess: ClassCounts, traded: bool) -> str:
    if not traded and round(own.accuracy, 3) < round(guess.accuracy, 3):
        return WORSE
    corrects = own.accuracy - guess.accuracy > LEAST_CORRECTED * (1 - guess.accuracy)
    finds_rare = own.balanced_accuracy >= guess.balanced_accuracy + LEAST_BALANCED_GAIN
    return BETTER if corrects or finds_rare else HARDLY


def score_by_hamming(space: LabelSpace, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> float:
    """The Hamming score of each label's likeliest class, from side-by-side probabilities."""
    labels = np.asarray(best_labels(space, jnp.asarray(p), None))
    counted = weights[:, None] * (y >= 0)
    return float(np.mean(np.sum(counted * (labels == y), axis=0) / np.sum(counted, axis=0)))
