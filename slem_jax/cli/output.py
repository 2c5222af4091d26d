"""Showing users' text as text: never as markup, a control code or a formula."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from slem_jax._core.files import check_writable, replacing

METRIC_TITLES = {
    "hamming_score": "Hamming score",
    "exact_match": "exact match",
    "sub_exact_match": "sub-exact match",
}
_FORMULA = re.compile(r"\s*(=|[-+@].)|[\t\r]", re.DOTALL)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


def printable(text: str) -> str:
    """The text with control characters spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def inert(value: Any) -> Any:
    """A CSV cell that a spreadsheet will not run: a leading apostrophe marks it as text."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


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


def summarise(scores: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Scores for `--json`."""
    return {
        name: {"mean": float(np.mean(v)), "std": float(np.std(v, ddof=1)), "folds": v.tolist()}
        for name, v in scores.items()
    }


def check_output(path: Path | None, *inputs: str | Path) -> None:
    """Before any work, refuse an output that cannot be written or would replace an input."""
    if path is not None and check_writable(path) in (Path(i).resolve() for i in inputs):
        raise ValueError(f"{path} is also an input; name another file to write")


def save_picture(ax: Any, path: Path) -> None:
    """Write a figure in the format that the path's suffix names."""
    with replacing(path) as file:
        ax.figure.savefig(file, format=path.suffix[1:] or "png", dpi=120)
