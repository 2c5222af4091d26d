"""The command `slem fit`."""

from pathlib import Path
from typing import Annotated

import jax
import typer

from slem_jax import fitting
from slem_jax.auto.portfolio import PortfolioModel
from slem_jax.cli import options
from slem_jax.cli.output import check_outputs, printable
from slem_jax.core.notices import listing
from slem_jax.evaluate.importances import importances
from slem_jax.persist.archive import save

MOST_TARGETS, MOST_COLUMNS = 20, 200  # past either, listing importances would be long or slow
SHUFFLED_ROWS = 512  # enough to rank the columns, and quick beside the fit
LISTED, LEAST_RISE = 4, 0.005  # the columns that fit on a line, and a rise that prints as 0.01


def fit(
    source: options.Labelled,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")],
    training: options.Training,
) -> None:
    """Train on all the rows and save the model."""
    check_outputs([source.data, source.never], output)
    method, key, group = training.build(), jax.random.key(training.seed), training.group
    if not method.supports.saving:
        raise ValueError(f"{training.method} models cannot be saved; use auto, slem, ilf or neural")
    dataset, groups = (source.read(), None) if group is None else source.read_apart(group, True)
    model = fitting.fit(method, key, dataset, groups=groups)
    save(model, output)
    rows = int((dataset.labels >= 0).any(axis=1).sum())
    labels = listing(dataset.label_names)
    print(printable(f"Saved {output}: predicts {labels}, trained on {rows:,} rows."))
    small = len(dataset.label_names) <= MOST_TARGETS and len(dataset.schema.columns) <= MOST_COLUMNS
    if isinstance(model.inner, PortfolioModel) and small:
        print("Most relevant features, by the rise in log loss on the training rows when shuffled:")
        for label, rises in importances(model, key, dataset, rows=SHUFFLED_ROWS).items():
            largest = rises[rises >= LEAST_RISE].nlargest(LISTED)
            top = [f"{name} ({rise:.2f})" for name, rise in largest.items()]
            print(printable(f"  {label}: {listing(top) or 'none'}"))
