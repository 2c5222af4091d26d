"""The command `slem cv`, with its folds that go forward in time."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer

from slem_jax.cli import options, output
from slem_jax.cli.options import option
from slem_jax.cli.output import Verdict
from slem_jax.cli.report import report_page
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.metrics.catalogue import further_metrics
from slem_jax.core.notices import show_progress
from slem_jax.evaluate.cross_validation import CrossValidation, cross_validate
from slem_jax.evaluate.importances import importances
from slem_jax.fitting import fit
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.writers import replacing, write_table


def cv(
    source: options.Labelled,
    training: options.Training,
    deciding: options.Deciding,
    folds: options.Folds = 10,
    repeats: Annotated[int, typer.Option(min=1, help="5x2 is --repeats 5 --folds 2.")] = 1,
    time: str | None = option("Predict each period from those before. It is no feature.", "COLUMN"),
    report: Path | None = option("Write a page of scores and pictures, as HTML."),  # noqa: B008
    rows: Path | None = option("Write each row's held-out answer.", None, "--output", "-o"),  # noqa: B008
    as_json: options.Json = False,
) -> None:
    """Cross-validate a method, beside the majority guess."""
    output.check_outputs([source.data, source.never], report, table=rows)
    method, key, group = training.build(), jax.random.key(training.seed), training.group
    split: Any = folds
    groups = order = None
    if time is not None:
        if group is not None or repeats > 1:
            raise ValueError("--time fixes the folds, so it takes neither --group nor --repeats")
        dataset, moments = source.read_apart(time, categorical=False)
        dataset = dataset.reordered(order := np.argsort(moments, kind="stable"))
        split = forward_folds(moments[order][dataset.complete], folds)
    elif group is not None:
        dataset, groups = source.read_apart(group, categorical=True)
    else:
        split = options.folds_of(dataset := source.read(), folds, repeats)
    header = _header(dataset, method.supports.probabilities)
    output.check_header(header if rows else [])
    how = deciding.arguments(dataset)
    result = cross_validate(
        method, key, dataset, folds=split, repeats=repeats, groups=groups, **how,
        metrics=list(further_metrics(dataset.space.classes, method.supports.probabilities)),
        progress=functools.partial(show_progress, "folds"),
    )  # fmt: skip

    verdict, count = Verdict.of(result, dataset.space, **how), len(dataset.y)
    by = f" by {group or time}" if group or time else ""
    title = f"{training.method} on {dataset.name}: {count:,} rows, {repeats * folds} folds{by}"
    about = {"data": dataset.name, "method": training.method, "loss": deciding.loss}
    about |= {"seed": training.seed, "rows": count}
    output.print_scores(title, result, verdict, about if as_json else None)
    if rows is not None:
        write_table(rows, header, [_columns(dataset, result, order)])
    if report is not None:
        shares = _importances(method, key, dataset, np.atleast_2d(result.folds)[-1], groups)
        with replacing(report) as file:
            file.write(report_page(title, result, verdict, shares).encode())


def _header(dataset: Dataset, with_probabilities: bool) -> list[str]:
    """Name the columns that `--output` writes."""
    labels = dataset.schema.label_columns
    checks = [f"{name} leave-one-out" for name in dataset.label_names if with_probabilities]
    return ["row", *(f"true {name}" for name in labels), *labels, *checks]


def _columns(dataset: Dataset, result: CrossValidation, order: Any) -> Iterator[Any]:
    """Yield the columns that `--output` writes, from the first repeat, in the order of the file.

    `order` has the place in the file of each row of the data set, or is None if they are the same.
    A row that was never held out, such as one that lacks a label, has only its truth.
    """
    order = np.arange(len(dataset.labels)) if order is None else order

    def in_file(values: np.ndarray, blank: float) -> np.ndarray:
        """Move the complete rows' values to their places in the file."""
        table = np.full(dataset.labels.shape, blank, values.dtype)
        table[order[dataset.complete]] = values.reshape(-1, *dataset.y.shape)[0]
        return table

    yield list(range(1, len(order) + 1))
    for labels in (dataset.labels[np.argsort(order)], in_file(result.predictions, -1)):
        yield from (own.tolist() for own in dataset.schema.name_labels(labels).values())
    if result.leave_one_out is not None:
        yield from map(output.with_blanks, in_file(result.leave_one_out, np.nan).T)


def _importances(method: Method, key: jax.Array, data: Dataset, folds: Any, groups: Any) -> Any:
    """Measure importances on the last fold, by one more fit to the other folds' complete rows."""
    held = folds == folds.max()
    own = () if groups is None else groups[data.complete][~held]
    model = fit(method, key, data.take(~held), groups=own if len(set(own)) > 1 else None)
    return importances(model, key, data.take(held))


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
