"""Tables of text as Markdown and LaTeX, in which users' names stay text."""

import re
from collections.abc import Sequence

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
