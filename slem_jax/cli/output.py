"""Showing users' text as text: never as markup, a control code or a formula."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slem_jax._core.files import check_writable, replacing
from slem_jax.cli.verdict import BY_LABEL, Verdict
from slem_jax.evaluation.cross_validation import CrossValidation
from slem_jax.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS
from slem_jax.tables.benchmarks import PENGUINS
from slem_jax.tables.readers.text_files import kind_of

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
