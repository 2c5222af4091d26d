"""The entry point: the subcommands, and errors as one line."""

import os
import sys
import warnings

import typer

from slem_jax._core.notices import notify
from slem_jax._core.packages import MissingPackageError
from slem_jax._core.status import FitError
from slem_jax.cli import cv, demo, factors, fit, predict, score, sweep
from slem_jax.cli.output import printable

app = typer.Typer(
    help="Predict several categorical targets at once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo.demo,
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
