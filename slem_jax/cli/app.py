"""The entry point: the subcommands, the cache of compiled programs, and errors as one line."""

import contextlib
import functools
import os
import re
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs
import typer

from slem_jax.auto.method import AutoSLEM
from slem_jax.cli import cv, factors, fit, options, predict, score, sweep
from slem_jax.cli.output import Verdict, print_scores, printable
from slem_jax.core.checks import FitError
from slem_jax.core.notices import notify, show_progress
from slem_jax.evaluate.cross_validation import cross_validate
from slem_jax.tables.benchmarks import load_dataset
from slem_jax.tables.readers.text_files import MissingPackageError

# JAX looks at every entry whenever it adds one, so a larger cache would slow new programs down.
CACHE_BYTES = 128 * 2**20
_CACHE_TROUBLE = "Error (reading|writing) persistent compilation cache|Cache value for key"
CREDIT = (
    "Data: Palmer penguins (CC0), collected by Kristen Gorman and the Palmer Station LTER,\n"
    "published by Horst, Hill and Gorman."
)

app = typer.Typer(
    help="Predict several categorical targets at once.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def demo() -> None:
    """Predict the species, island and sex of penguins. It needs no network."""
    data, report = load_dataset("penguins"), functools.partial(show_progress, "folds")
    result = cross_validate(AutoSLEM(), jax.random.key(0), data, folds=10, progress=report)
    title = f"Species, island and sex of {len(data.y)} penguins, by 10-fold cross-validation"
    print_scores(title, result, Verdict.of(result, data.space))
    print(f"\n{CREDIT}\n\nFor a table of your own: slem cv table.csv --labels a,b")


for command in (demo, cv.cv, fit.fit, predict.predict, score.score, sweep.sweep, factors.factors):
    app.command()(options.with_groups(command))


def keep_programs() -> Path | None:
    """Turn on JAX's cache of compiled programs in the user's cache folder, and return its path.

    Nothing changes, and the result is None, if the user has chosen a folder or turned the cache
    off, or if the folder cannot be made or is open to others, who could then plant code in it.
    """
    given = jax.config.values
    if given["jax_compilation_cache_dir"] is not None or not given["jax_enable_compilation_cache"]:
        return None
    folder = platformdirs.user_cache_path("slem_jax") / "programs"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o077):
        return None
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": CACHE_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",  # the bound would not cover their files
    }
    for name, value in settings.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    return folder


def _show_warning(programs: Path | None, message: Any, *_: Any) -> None:
    """Print a warning as one line, unless it is about our cache in the folder `programs`.

    That cache is emptied instead, because JAX never replaces an entry that is damaged.
    """
    if programs is None or not re.match(_CACHE_TROUBLE, str(message)):
        return notify(f"warning: {message}")
    with contextlib.suppress(OSError):
        for entry in programs.glob("*-*"):
            entry.unlink(missing_ok=True)


def main(args: list[str] | None = None) -> None:
    """Run the command line. Results go to stdout; progress, notices and errors go to stderr.

    Args:
        args: The command's words. By default they are those of the process, and only then are
            compiled programs cached, so that a call from Python leaves JAX's settings alone.
    """
    try:
        with warnings.catch_warnings():
            programs = keep_programs() if args is None else None
            warnings.showwarning = functools.partial(_show_warning, programs)
            app(args, prog_name="slem")
    except SystemExit as end:
        if end.code == 130 and args is None:  # Ctrl-C; a plain exit would wait for a fit's threads
            os._exit(130)
        raise
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (ValueError, OSError, MemoryError, FitError, MissingPackageError) as error:
        print(f"error: {printable(' '.join(str(error).splitlines()))}", file=sys.stderr)
        sys.exit(1)
