"""`slem cv`.

Folds that go forward in time.
"""

import functools
import itertools
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from slem_jax.cli import options, output
from slem_jax.cli.output import Verdict, score_by_hamming
from slem_jax.cli.report import report_page
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import MAIN_METRICS, available
from slem_jax.core.metrics.labels import ClassCounts
from slem_jax.core.notices import show_progress
from slem_jax.evaluate.cross_validation import CrossValidation, cross_validate
from slem_jax.evaluate.importances import importances
from slem_jax.fitting import fit
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.writers import check_format, replacing, table_writer

Time = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Predict each period from those before. It is no feature."),
]
Report = Annotated[Path | None, typer.Option(help="Write a page of scores and pictures, as HTML.")]
RowsFile = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write each row's truth, held-out answer and probability."),
]


@options.reads_data
def cv(
    data: options.Data,
    read: options.Reader,
    method: options.MethodName = "auto",
    settings: options.Settings = None,
    effort: options.Effort = None,
    folds: options.Folds = 10,
    repeats: Annotated[int, typer.Option(min=1, help="5x2 is --repeats 5 --folds 2.")] = 1,
    group: options.Group = None,
    time: Time = None,
    loss: options.Loss = "subset",
    balance: options.Balance = None,
    cost: options.Costs = None,
    seed: options.Seed = 0,
    report: Report = None,
    rows: RowsFile = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate a method, beside the majority guess."""
    output.check_output(report, data)
    output.check_output(rows, data, *([report] if report else []))
    check_format(rows)
    chosen, key, groups = options.build_method(method, settings, effort), jax.random.key(seed), None
    split: Any
    order = None
    if time is not None:
        if group is not None or repeats > 1:
            raise ValueError(
                "--time fixes the folds, so it goes with neither --group nor --repeats"
            )
        dataset, moments = read.apart(time, categorical=False)
        dataset = dataset.reordered(order := np.argsort(moments, kind="stable"))
        split = forward_folds(moments[order][dataset.complete], folds)
    elif group is not None:
        (dataset, groups), split = read.apart(group, categorical=True), folds
    else:
        dataset = read()
        split = options.folds_of(dataset, folds, repeats)
    suitable = available(dataset.space.classes, chosen.supports.probabilities)
    more = [name for name in suitable if name not in MAIN_METRICS]
    balanced = dataset.names.targets(options.split_list(balance or []))
    costs = options.numbered_costs(cost, dataset, str(loss))
    result = cross_validate(
        chosen, key, dataset, folds=split, repeats=repeats, groups=groups, metrics=more,
        loss=str(loss), balance=balanced, costs=costs,
        progress=functools.partial(show_progress, "folds"),
    )  # fmt: skip

    names, how = dataset.label_names, f" by {group or time}" if group or time else ""
    ours, guess = ([result.counts(j, side) for j in range(len(names))] for side in (False, True))
    traded = {*balanced, *(costs or {})}
    verdict = Verdict(names, ours, guess, str(loss), traded, _by_hamming(dataset.space, result))
    title = f"{method} on {dataset.name}: {len(dataset.y):,} rows, {repeats * folds} folds{how}"
    if as_json:
        accuracy = {n: ClassCounts.of(c).accuracy for n, c in zip(names, ours)}
        guessed = {n: ClassCounts.of(c).accuracy for n, c in zip(names, guess)}
        found = {"scores": output.summarise(result.scores), "accuracy": accuracy}
        found |= {"majority": output.summarise(result.majority), "majority_accuracy": guessed}
        about = {"data": dataset.name, "method": method, "loss": loss, "seed": seed}
        output.print_json({**found, **about, "rows": len(dataset.y)})
    else:
        output.print_table(title, output.SCORES, output.score_lines(result))
        output.print_verdict(verdict)
    if rows is not None:
        _write_rows(rows, dataset, result, order)
    if report is not None:
        last = np.atleast_2d(result.folds)[-1]
        own = None if groups is None else groups[dataset.complete]
        shares = _held_out_importances(chosen, key, dataset, last == last.max(), own)
        page = report_page(title, result, verdict, shares)
        with replacing(report, "w", encoding="utf-8") as file:
            file.write(page)


def _write_rows(path: Path, dataset: Dataset, result: CrossValidation, order: Any) -> None:
    """Write a line for each row of the table, in the file's `order`, from the first repeat.

    A row that was never held out, such as one that lacks a label, has only its truth.
    """
    order = np.arange(len(dataset.labels)) if order is None else order

    def lines(values: np.ndarray, blank: float) -> np.ndarray:
        table = np.full(dataset.labels.shape, blank, values.dtype)
        table[order[dataset.complete]] = values.reshape(-1, *dataset.y.shape)[0]
        return table

    truth = dataset.schema.name_labels(dataset.labels[np.argsort(order)])
    columns = [
        ("row", np.arange(1, len(order) + 1)),
        *((f"true {n}", own) for n, own in truth.items()),
    ]
    columns += dataset.schema.name_labels(lines(result.predictions, -1)).items()
    if result.leave_one_out is not None:
        names = [f"{name} leave-one-out" for name in dataset.label_names]
        columns += zip(names, lines(result.leave_one_out, np.nan).T)
    with table_writer(path, [name for name, _ in columns]) as write:
        write([own.tolist() for _, own in columns])


def _by_hamming(space: LabelSpace, result: CrossValidation) -> float | None:
    if result.probabilities is None:
        return None
    held, p = result.folds >= 0, np.concatenate(result.probabilities, axis=-1)
    rows = np.nonzero(held)[-1]
    return score_by_hamming(space, result.y[rows], p[held], result.weights[rows])


def _held_out_importances(
    method: Method, key: jax.Array, dataset: Dataset, held: np.ndarray, groups: Any
) -> Any:
    """From one more fit, on the complete rows of the other folds."""
    own = None if groups is None or len(set(groups[~held])) < 2 else groups[~held]
    return importances(fit(method, key, dataset.take(~held), groups=own), key, dataset.take(held))


def forward_folds(moments: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut sorted rows into `count` + 1 periods; each but the first is predicted from those before.

    Rows of one moment stay together.
    """
    starts = np.unique(np.searchsorted(moments, moments))
    if len(starts) <= count:
        raise ValueError(
            f"{count} folds forward in time need {count + 1} different times, and there are "
            f"{len(starts)}; give fewer --folds"
        )
    wanted = np.searchsorted(starts, len(moments) * np.arange(1, count + 1) // (count + 1))
    # Each period keeps at least one moment, however unevenly the rows fall.
    slack = np.clip(np.maximum.accumulate(wanted - np.arange(count)), 1, len(starts) - count)
    edges = [*starts[slack + np.arange(count)], len(moments)]
    return [(np.arange(start), np.arange(start, stop)) for start, stop in itertools.pairwise(edges)]
