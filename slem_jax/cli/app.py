"""The entry point: the subcommands, and errors as one line.

`slem demo`.
"""

import functools
import os
import sys
import warnings

import jax
import typer

from slem_jax.auto.method import AutoSLEM
from slem_jax.cli import cv, factors, fit, predict, score, sweep
from slem_jax.cli.output import mean_and_std, print_table, printable
from slem_jax.core.checks import FitError
from slem_jax.core.metrics.catalogue import KNOWN_METRICS
from slem_jax.core.metrics.labels import dimension_scores
from slem_jax.core.notices import notify, show_progress
from slem_jax.evaluate.cross_validation import cross_validate
from slem_jax.tables.benchmarks import load_dataset
from slem_jax.tables.readers.text_files import MissingPackageError

app = typer.Typer(
    help="Predict several categorical targets at once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def demo() -> None:
    """Predict the species, island and sex of penguins. Needs no network."""
    data = load_dataset("penguins")
    report = functools.partial(show_progress, "folds")
    result = cross_validate(AutoSLEM(), jax.random.key(0), data, folds=10, progress=report)
    rows = [
        [KNOWN_METRICS[name].title, mean_and_std(values), mean_and_std(result.majority[name])]
        for name, values in result.scores.items()
    ]
    each = (dimension_scores(data.y, labels) for labels in (result.predictions, result.guesses))
    for name, *scores in zip(data.label_names, *each):
        rows.append([f"accuracy on {name}", *(f"{score:.3f}" for score in scores)])
    title = f"Species, island and sex of {len(data.y)} penguins, by 10-fold cross-validation"
    print_table(title, ["", "AutoSLEM", "majority class"], rows)
    print(f"{CREDIT}\n\nFor a table of your own: slem cv table.csv --labels a,b")


for command in (
    demo,
    cv.cv,
    fit.fit,
    predict.predict,
    score.score,
    sweep.sweep,
    factors.factors,
):
    app.command()(command)


def main(args: list[str] | None = None) -> None:
    """Run the command line. Results go to stdout; progress, notices and errors to stderr."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: notify(f"warning: {message}")
            app(args, prog_name="slem")
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (ValueError, OSError, MemoryError, FitError, MissingPackageError) as error:
        print(f"error: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        sys.exit(1)


CREDIT = (
    "Data: Palmer penguins (CC0), collected by Kristen Gorman and the Palmer Station LTER,\n"
    "published by Horst, Hill and Gorman."
)
