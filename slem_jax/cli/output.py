"""Showing users' text as text: never as markup, a control code or a formula."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slem_jax._core.files import check_writable, replacing
from slem_jax._core.notices import listing
from slem_jax.data.benchmarks import PENGUINS
from slem_jax.data.readers.arff_files import find_xml
from slem_jax.data.readers.text_files import kind_of
from slem_jax.evaluation.cross_validation import CrossValidation
from slem_jax.metrics import KNOWN_METRICS, MAIN_METRICS, ClassCounts

# A label is worth predicting if we put right this share of the majority guess's mistakes, or gain
# this much in balanced accuracy.
LEAST_CORRECTED, LEAST_BALANCED_GAIN = 0.02, 0.05
BY_LABEL = ["label", "accuracy", "majority guess", "balanced accuracy", "majority guess"]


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
            mean_and_std(values) if name in MAIN_METRICS else f"{values.mean():.3f}",
            f"{result.majority[name].mean():.3f}",
        ]
        for name, values in result.scores.items()
    ]


def by_label(names: Sequence[str], ours: Any, guessed: Any) -> tuple[list[list[str]], list[str]]:
    """From each label's confusion matrix and the majority guess's: lines, and any warning."""
    lines, idle = [], []
    for name, own, guess in zip(names, map(ClassCounts.of, ours), map(ClassCounts.of, guessed)):
        scores = (own.accuracy, guess.accuracy, own.balanced_accuracy, guess.balanced_accuracy)
        lines.append([name, *(f"{value:.3f}" for value in scores)])
        corrects_few = own.accuracy - guess.accuracy < LEAST_CORRECTED * (1 - guess.accuracy)
        if corrects_few and own.balanced_accuracy < guess.balanced_accuracy + LEAST_BALANCED_GAIN:
            idle.append(repr(name))
    warning = (
        f"Hardly better than the majority guess: {listing(idle)}. To find rare classes at some "
        "cost in accuracy, use --balance."
    )
    return lines, [warning] * bool(idle)


def print_by_label(names: Sequence[str], ours: Any, guessed: Any) -> None:
    """`by_label`, on stdout."""
    lines, warnings = by_label(names, ours, guessed)
    print_table("By label", BY_LABEL, lines)
    for warning in warnings:
        print(printable(warning))


def summarise(scores: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Scores for `--json`."""
    return {
        name: {"mean": float(np.mean(v)), "std": float(np.std(v, ddof=1)), "folds": v.tolist()}
        for name, v in scores.items()
    }


def check_output(path: Path | None, *inputs: str | Path) -> None:
    """Before any work, refuse an output that cannot be written or would replace an input."""
    if path is None or not (target := check_writable(path)).is_file():
        return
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
