"""What the commands print and write.

Users' text is shown as text: never as markup, a control code or a formula. Held-out scores are
followed by a verdict in plain words.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from slem_jax.core.joint.decisions import best_labels
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS
from slem_jax.core.metrics.labels import ClassCounts, dimension_scores
from slem_jax.core.notices import listing
from slem_jax.evaluate.cross_validation import CrossValidation
from slem_jax.tables.benchmarks import PENGUINS
from slem_jax.tables.readers.text_files import kind_of
from slem_jax.tables.writers import check_format, check_writable, replacing

# A target is worth predicting if we put right this share of the majority guess's mistakes, or gain
# this much in balanced accuracy.
LEAST_CORRECTED, LEAST_BALANCED_GAIN = 0.02, 0.05
MOST_NAMED = 16  # targets in one sentence
HEADER = ["target", "accuracy", "majority guess", "balanced accuracy", "majority guess", "verdict"]
BETTER, HARDLY, WORSE = "better", "hardly better", "worse"
_PICKS = {
    "subset": "picks the likeliest whole row, even at a cost in single labels",
    "hamming": "picks each target's likeliest class",
    "f1": "picks the labels of highest expected F1, and so accepts more false alarms",
}


def printable(text: str) -> str:
    """Spell out the control characters in a text."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_table(title: str, lines: Sequence[Sequence[str]]) -> None:
    """Print a table on stdout. The first of the lines is its header."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD)
    for name in lines[0]:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in lines[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    console.print(Text(printable(title), style="bold"), soft_wrap=True)
    console.print(table)


def score_table(result: CrossValidation) -> list[list[str]]:
    """Lay out each score's mean beside the majority guess's, under a header.

    If there are several folds, the main three scores have their spread too.
    """
    several = len(result.seconds) > 1
    lines = [["metric", "better if", "mean ± std" if several else "score", "majority guess"]]
    for name, values in result.scores.items():
        spread = f" ± {values.std(ddof=1):.3f}" if several and name in MAIN_METRICS else ""
        metric, guess = KNOWN_METRICS[name], result.majority[name].mean()
        lines.append([metric.title, metric.better, f"{values.mean():.3f}{spread}", f"{guess:.3f}"])
    return lines


class Verdict(NamedTuple):
    """How predictions stand against the majority guess, label by label.

    Attributes:
        names: The labels' names.
        ours: For each label, the counts of the predictions.
        guessed: For each label, the counts of the majority guess.
        loss: The loss under which the decisions were made.
        traded: The labels whose accuracy was given up on request, for balance or for costs.
        by_hamming: The Hamming score that `--loss hamming` would have had, or 0 if it is unknown.
    """

    names: Sequence[str]
    ours: list[ClassCounts]
    guessed: list[ClassCounts]
    loss: str = "subset"
    traded: Collection[int] = ()
    by_hamming: float = 0

    @classmethod
    def of(cls, result: CrossValidation, space: LabelSpace, **how: Any) -> "Verdict":
        """Judge held-out predictions, which were decided with the arguments `how` of `predict`."""
        names, by_hamming = result.names.labels, 0.0
        ours, guessed = (
            [ClassCounts.of(result.counts(target, majority)) for target in range(len(names))]
            for majority in (False, True)
        )
        if result.probabilities is not None:
            held, p = result.folds >= 0, np.concatenate(result.probabilities, axis=-1)
            rows, labels = np.nonzero(held)[-1], best_labels(space, jnp.asarray(p[held]), None)
            each = dimension_scores(result.y[rows], labels, result.weights[rows])
            by_hamming = float(np.nanmean(each))
        traded = {*how.get("balance", ()), *(how.get("costs") or ())}
        return cls(names, ours, guessed, how.get("loss", "subset"), traded, by_hamming)

    def table(self) -> list[list[str]]:
        """Lay out each target's scores and standing, under a header."""
        lines = [HEADER]
        for target, (name, own, guess) in enumerate(zip(self.names, self.ours, self.guessed)):
            scores = (own.accuracy, guess.accuracy, own.balanced_accuracy, guess.balanced_accuracy)
            standing = _standing(own, guess, target in self.traded)
            lines.append([name, *(f"{value:.3f}" for value in scores), standing])
        return lines

    def paragraphs(self) -> list[str]:
        """Say how the targets stand, what decided them, and what to do if any fall short."""
        lines = self.table()[1:]
        ours, guess = (np.mean([c.accuracy for c in side]) for side in (self.ours, self.guessed))
        text = [
            f"The predictions get {ours:.1%} of all labels right. The majority guess, which "
            f"always answers with the commonest class, gets {guess:.1%}."
        ]
        for standing in (WORSE, HARDLY, BETTER):
            if named := [repr(line[0]) for line in lines if line[-1] == standing]:
                share = f"{len(named)} of {len(lines)} target{'s' * (len(lines) > 1)}"
                names = listing(named, MOST_NAMED)
                text.append(f"{standing.capitalize()} than that guess on {share}: {names}.")
        text.append(f"The decisions were made under --loss {self.loss}, which {_PICKS[self.loss]}.")
        if any(line[-1] != BETTER for line in lines):
            text.append(self._remedy(ours, guess))
        return text

    def _remedy(self, ours: float, guess: float) -> str:
        """Suggest what to try, given the Hamming scores of the predictions and of the guess."""
        if self.loss != "hamming" and round(self.by_hamming, 3) > round(ours, 3):
            return (
                f"If single labels matter more to you, use --loss hamming: it lifts the Hamming "
                f"score from {ours:.3f} to {self.by_hamming:.3f}, against the guess's {guess:.3f}."
            )
        return (
            "Where the features say little about a target, more rows or other columns may help. "
            "To find its rare classes at some cost in accuracy, use --balance."
        )


def _standing(own: ClassCounts, guess: ClassCounts, traded: bool) -> str:
    """Say whether a target is predicted better, hardly better or worse than by the guess."""
    if not traded and round(own.accuracy, 3) < round(guess.accuracy, 3):
        return WORSE
    corrects = own.accuracy - guess.accuracy > LEAST_CORRECTED * (1 - guess.accuracy)
    finds_rare = own.balanced_accuracy >= guess.balanced_accuracy + LEAST_BALANCED_GAIN
    return BETTER if corrects or finds_rare else HARDLY


def print_scores(title: str, result: CrossValidation, verdict: Verdict, about: Any = None) -> None:
    """Print the scores beside the majority guess's, and then the verdict.

    If `about` is given, print JSON instead, with that dict's entries at its end.
    """
    if about is None:
        print_table(title, score_table(result))
        print_table("By target", verdict.table())
        print(*map(printable, verdict.paragraphs()), sep="\n")
        return
    found = {
        "scores": {name: _summary(values) for name, values in result.scores.items()},
        "accuracy": {name: c.accuracy for name, c in zip(verdict.names, verdict.ours)},
        "majority": {name: _summary(values) for name, values in result.majority.items()},
        "majority_accuracy": {name: c.accuracy for name, c in zip(verdict.names, verdict.guessed)},
    }
    print_json(found | about)


def _summary(values: np.ndarray) -> Any:
    """Put one metric's scores in the form of `--json`, in which a single fold is a number."""
    if len(values) == 1:
        return values.item()
    return dict(mean=values.mean().item(), std=values.std(ddof=1).item(), folds=values.tolist())


def print_json(found: Any) -> None:
    """Print JSON on stdout. It has no NaN, so a score that is not defined is null."""
    print(json.dumps(json.loads(json.dumps(found), parse_constant=lambda _: None)))


def check_outputs(inputs: Iterable[Any], *plain: Any, table: Any = None, plot: Any = None) -> None:
    """Before any work, refuse an output that cannot be written or would replace another file.

    Args:
        inputs: The paths that the command reads. Like any of the others, each may be None.
        *plain: The outputs whose format does not depend on their name.
        table: An output whose name chooses a format of tables.
        plot: An output whose name chooses a format of pictures.
    """
    targets = [check_writable(path) for path in (*plain, table, plot) if path is not None]
    if len(set(targets)) < len(targets):
        raise ValueError("two outputs are the same file; give each its own")
    for target in filter(Path.is_file, targets):
        from slem_jax.tables.readers.arff import find_xml

        sources = [PENGUINS, *(Path(name).expanduser() for name in inputs if name is not None)]
        sources += [xml for s in sources if kind_of(s) == ".arff" and (xml := find_xml(s))]
        sources += [part for source in sources if source.is_dir() for part in source.rglob("*")]
        if any(source.exists() and target.samefile(source) for source in sources):
            raise ValueError(f"{target} is also an input; name another file to write")
    check_format(table)
    if plot is not None and plot.suffix:
        from matplotlib.backend_bases import FigureCanvasBase

        if plot.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
            raise ValueError(f"cannot draw {plot}; name a .png, .svg or .pdf file")


def check_header(header: list[str]) -> None:
    """Refuse to write a table in which two columns would have one name."""
    for name in (name for name, count in Counter(header).items() if count > 1):
        raise ValueError(f"the output would have two columns named {name!r}; rename or omit one")


def with_blanks(values: np.ndarray) -> Any:
    """Make a column of probabilities that every format writes with a blank for each NaN."""
    import pyarrow

    return pyarrow.array(values.astype(np.float32), from_pandas=True)


def save_picture(ax: Any, path: Path) -> None:
    """Write a figure in the format that the path's suffix names."""
    with replacing(path) as file:
        ax.figure.savefig(file, format=path.suffix[1:] or "png", dpi=120)
