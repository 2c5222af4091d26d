"""The page that `slem cv --report` writes: one file, with no script and nothing to fetch."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from slem_jax.cli.output import Verdict, printable, score_table
from slem_jax.core.metrics.catalogue import KNOWN_METRICS
from slem_jax.evaluate.cross_validation import CrossValidation

MOST_TARGETS, MOST_CLASSES, MOST_COLUMNS = 40, 25, 20  # more would not fit on a page
BINS, FEWEST_IN_BIN = 10, 10  # of a reliability curve; an emptier bin would show only noise
_SHADE = ' style="background:rgba(37,99,235,{:.2f})"'
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2330; background: #fff; margin: 2rem auto;
  max-width: 72rem; padding: 0 1rem }
h2 { border-top: 1px solid #d5dae3; margin-top: 2.2rem; padding-top: 1rem }
h3 { font-size: 1rem; margin: .6rem 0 .3rem }
p { color: #4b5566; max-width: 48rem }
.verdict { border-left: 4px solid #2563eb; padding-left: 1rem }
.verdict p { color: inherit; font-size: 1.05rem; margin: .5rem 0 }
details { border-bottom: 1px solid #e8ebf0; padding: .4rem 0 }
summary { cursor: pointer; font-weight: 600 }
.scores tr > * { white-space: nowrap }
.scores tr > :last-child { text-align: left; white-space: normal; min-width: 18rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #e8ebf0 }
th { max-width: 14rem; overflow-wrap: break-word }
tr > :first-child { text-align: left }
.side { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem; align-items: flex-start }
.side > div, .wide { max-width: 100%; overflow-x: auto }
svg text { font-size: 11px; fill: #4b5566 }
"""


def report_page(title: str, result: CrossValidation, verdict: Verdict, importances: Any) -> str:
    """Write the HTML of the page. Every name is escaped, so it stays text."""
    labels, classes = result.names.labels, result.report()
    meanings = ["what it means", *(KNOWN_METRICS[name].meaning for name in result.scores)]
    scores = [[*line, meaning] for line, meaning in zip(score_table(result), meanings)]
    body = [
        _tag("h1", title),
        f'<div class="verdict">{"".join(_tag("p", text) for text in verdict.paragraphs())}</div>',
        _tag("h2", "Scores, on held-out rows"),
        f'<div class="wide scores">{_table(scores)}</div>',
        _tag("h2", "Details"),
        _folded("By target", f'<div class="wide">{_table(verdict.table())}</div>'),
    ]
    if len(labels) > MOST_TARGETS:
        body.append(_tag("p", f"What follows shows the first {MOST_TARGETS} targets."))
    body.append(_importances(importances.iloc[:, :MOST_TARGETS], result.probabilities is not None))
    body.append(_dependence(result))
    for target, (label, *_, standing) in enumerate(verdict.table()[1:][:MOST_TARGETS]):
        own = classes[classes["label"] == label]
        body.append(_folded(f"Target: {label} ({standing})", _label(result, target, own)))
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += _tag("title", title)
    parts = ['<!doctype html><html lang="en">', head, f"<style>{_STYLE}</style>", *body]
    return "\n".join([*parts, "</html>\n"])


def _label(result: CrossValidation, target: int, classes: Any) -> str:
    """Show one target's scores by class, its confusion matrix and its reliability curve."""
    lines = [["class", "rows", "predicted", "precision", "recall", "F1", "majority F1"]]
    for _, name, support, predicted, *shares in classes.itertuples(index=False):
        lines.append([name, f"{support:,.0f}", f"{predicted:,.0f}", *(f"{v:.3f}" for v in shares)])
    counts = result.counts(target)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES])
    names, cells = [result.names.classes[target][c] for c in shown], counts[np.ix_(shown, shown)]
    shades = cells / np.maximum(counts.sum(axis=1)[shown, None], 1e-9)
    some = f" ({MOST_CLASSES} commonest classes)" if len(shown) < len(counts) else ""
    parts = [
        ("Scores by class", _table(lines)),
        (f"Confusion{some}", _grid("true \\ predicted", names, names, cells, shades, ",.0f")),
    ]
    if result.probabilities is not None:
        parts.append(("Reliability", _reliability(*_held_out(result, target))))
    return _side(*parts)


def _held_out(result: CrossValidation, target: int) -> tuple[np.ndarray, np.ndarray]:
    """Give a target's one-hot truth and its probabilities, for each time a row was held out."""
    assert result.probabilities is not None
    p, held = result.probabilities[target], result.folds >= 0
    truth = result.y[:, target, None] == np.arange(p.shape[-1])
    return np.broadcast_to(truth, p.shape)[held], p[held]


def _reliability(truth: np.ndarray, p: np.ndarray) -> str:
    """Draw the probability given to a class against how often that class was the true one."""
    bins = np.minimum(p * BINS, BINS - 1).astype(int).ravel()
    count, stated, right = (np.bincount(bins, w, BINS) for w in (None, p.ravel(), truth.ravel()))
    points = [
        (45 + 180 * s / n, 190 - 180 * r / n)
        for n, s, r in zip(count, stated, right)
        if n >= FEWEST_IN_BIN
    ]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    marks = [
        '<rect x="45" y="10" width="180" height="180" fill="none" stroke="#d5dae3"/>',
        '<path d="M45 190L225 10" stroke="#9aa3b2" stroke-dasharray="3 3"/>',
        f'<polyline fill="none" stroke="#2563eb" points="{line}"/>',
        *(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="#2563eb"/>' for x, y in points),
        *(f'<text x="{45 + 180 * t}" y="204" text-anchor="middle">{t}</text>' for t in (0, 0.5, 1)),
        *(f'<text x="40" y="{194 - 180 * t}" text-anchor="end">{t}</text>' for t in (0, 0.5, 1)),
        '<text x="135" y="220" text-anchor="middle">probability given to a class</text>',
        '<text transform="translate(12 100) rotate(-90)" text-anchor="middle">'
        "how often it was true</text>",
    ]
    return f'<svg width="240" height="228" role="img">{"".join(marks)}</svg>'


def _importances(frame: Any, in_log_loss: bool) -> str:
    """Show the strongest columns of a frame of importances, in a folded section."""
    shades = frame.clip(lower=0) / frame.max().clip(lower=0.01)
    order = np.argsort(-shades.max(axis=1).to_numpy(), kind="stable")[:MOST_COLUMNS]
    values, shades = frame.to_numpy()[order], shades.to_numpy()[order]
    loss = "log loss" if in_log_loss else "error rate"
    text = f"The rise in each target's {loss} when one column is shuffled, on the last fold."
    if len(order) < len(frame):
        text += f" These are the {len(order)} strongest of {len(frame):,} columns."
    grid = _grid("column", frame.index[order], frame.columns, values, shades, "z.3f")
    return _folded("Importances", _tag("p", text), f'<div class="wide">{grid}</div>')


def _dependence(result: CrossValidation) -> str:
    """Show how strongly the targets, and their errors, go together, in a folded section."""
    names = result.names.labels[:MOST_TARGETS]
    if len(names) < 2:
        return ""
    sizes = [len(classes) for classes in result.names.classes]
    one_hot = [result.y[:, [j]] == np.arange(sizes[j]) for j in range(len(names))]
    sources = {"Of the targets": one_hot}
    if result.probabilities is not None:
        errors = [np.subtract(*_held_out(result, j)) for j in range(len(names))]
        sources["Of the errors: what the features leave unexplained"] = errors
    grids = []
    for title, parts in sources.items():
        values = _canonical_correlations(parts)
        shades = values * (1 - np.eye(len(names)))
        grids.append((title, _grid("", names, names, values, shades, ".2f")))
    text = (
        "The strongest correlation between any scoring of one target's classes and any of "
        "another's. Where errors go together, knowing one target helps to predict the other "
        "(slem predict --known)."
    )
    return _folded("Dependence between targets", _tag("p", text), _side(*grids))


def _canonical_correlations(parts: list[np.ndarray]) -> np.ndarray:
    """Give the first canonical correlation of each pair of (n, K_j) arrays, as a matrix."""
    bases = []
    for part in parts:
        common = np.argsort(-np.abs(part).sum(axis=0))[:MOST_CLASSES]
        left, spread, _ = np.linalg.svd(part[:, common] - part[:, common].mean(axis=0), False)
        # A direction in which only a handful of rows vary would correlate by chance.
        bases.append(left * (spread / np.sqrt(spread**2 + 1))[None])
    values = np.array([[np.linalg.norm(a.T @ b, 2) for b in bases] for a in bases])
    return np.maximum(values, np.eye(len(parts)))


def _text(value: Any) -> str:
    """Escape a value for HTML, with its control characters spelled out."""
    return html.escape(printable(str(value)))


def _tag(name: str, value: Any) -> str:
    """Put an escaped value inside an HTML element."""
    return f"<{name}>{_text(value)}</{name}>"


def _folded(title: str, *parts: str) -> str:
    """Fold pieces of HTML away under a title."""
    return f"<details>{_tag('summary', title)}{''.join(parts)}</details>"


def _side(*parts: tuple[str, str]) -> str:
    """Set (title, HTML) pairs side by side."""
    blocks = "".join(f"<div>{_tag('h3', title)}{part}</div>" for title, part in parts)
    return f'<div class="side">{blocks}</div>'


def _table(lines: Sequence[Sequence[Any]], shades: Any = None) -> str:
    """Write an HTML table whose first line is the header. `shades` from 0 to 1 colour its cells."""
    rows = ["".join(_tag("th", name) for name in lines[0])]
    for i, (name, *cells) in enumerate(lines[1:]):
        row = _tag("th", name)
        for j, cell in enumerate(cells):
            style = "" if shades is None else _SHADE.format(0.55 * shades[i][j])
            row += f"<td{style}>{_text(cell)}</td>"
        rows.append(row)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _grid(corner: str, down: Any, across: Any, values: Any, shades: Any, form: str) -> str:
    """Write a shaded matrix with named rows and columns, whose numbers have the format `form`."""
    lines = ([name, *(format(value, form) for value in row)] for name, row in zip(down, values))
    return _table([[corner, *across], *lines], shades)
