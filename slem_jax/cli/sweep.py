"""The command `slem sweep`."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from slem_jax.cli import options, output
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, MAIN_METRICS
from slem_jax.core.notices import show_progress
from slem_jax.evaluate import sweeps
from slem_jax.evaluate.checkpoint import fingerprint
from slem_jax.tables.benchmarks import cache_dir

Values = Annotated[list[str] | None, typer.Option(metavar="1,2", help="Values to try.")]
Swept: Any = options.choice(("slem", "ilf", "neural"), "A method with numeric settings.")
Metric: Any = options.choice(KNOWN_METRICS, "What the best settings are best at.")
DEFAULT_GRIDS = {
    "slem": {"lam": [0.1, 1.0, 10.0, 100.0], "gamma2": [0.1, 1.0]},
    "ilf": {"ridge": [0.01, 0.1, 1.0]},
    "neural": {"learning_rate": [3e-4, 1e-3, 3e-3, 1e-2]},
}


def sweep(
    source: options.Labelled,
    method: Swept = "slem",
    lam: Values = None,
    gamma1: Values = None,
    gamma2: Values = None,
    bandwidth: Values = None,
    alpha: Values = None,
    ridge: Values = None,
    learning_rate: Values = None,
    keys: Annotated[int, typer.Option(min=1, help="Average over this many random keys.")] = 1,
    metric: Metric = "exact_match",
    folds: options.Folds = 10,
    loss: options.Loss = "subset",
    seed: options.Seed = 0,
    checkpoint: Annotated[Path | None, typer.Option(help="Keep the finished cells here.")] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate a grid of settings. After an interruption, the same command resumes."""
    given = {"lam": lam, "gamma1": gamma1, "gamma2": gamma2, "bandwidth": bandwidth}
    given |= {"alpha": alpha, "ridge": ridge, "learning_rate": learning_rate}
    grid: dict[str, Any] = {
        name: [options.number(f"--{name}", text) for text in options.split_list(values)]
        for name, values in given.items()
        if values
    } or dict(DEFAULT_GRIDS[method])
    output.check_outputs([source.data, source.never], checkpoint, plot=plot)
    names, dataset = list(grid), source.read()
    split, more = options.folds_of(dataset, folds), [] if metric in MAIN_METRICS else [str(metric)]
    about = (str(method), grid, keys, split, str(loss), seed, jax.numpy.zeros(()), *more)
    path = checkpoint or _cached_checkpoint(*about, dataset.values, dataset.labels, dataset.weights)
    if keys > 1:
        grid["key"] = [jax.random.key(seed + index) for index in range(keys)]
    report = functools.partial(show_progress, "cells")
    result = sweeps.sweep(
        options.METHODS[method](), grid, jax.random.key(seed), dataset,
        folds=split, loss=str(loss), metrics=more, progress=report, checkpoint=path,
    )  # fmt: skip
    best, frame = result.best_settings(str(metric)), result.to_frame()
    guess = {name: float(values.mean()) for name, values in result.majority.items()}
    if as_json:
        cells = json.loads(frame.to_json(orient="records"))
        found = {"best": best, "metric": metric, "settings": cells, "majority": guess}
        output.print_json({**found, "data": dataset.name})
    else:
        shown = (KNOWN_METRICS[name] for name in guess)
        lines = [[*names, *(f"{m.title} ({m.better} is better)" for m in shown), "seconds"]]
        for _, row in frame.iterrows():
            scores = (_score(row, name) for name in guess)
            lines.append([*(f"{row[name]:g}" for name in names), *scores, f"{row['seconds']:.3f}"])
        blanks = [""] * (len(names) - 1)
        lines.append(["majority guess", *blanks, *(f"{value:.3f}" for value in guess.values())])
        output.print_table(f"{method} on {dataset.name}, {folds} folds", lines)
        settings = " ".join(f"--set {name}={value:g}" for name, value in best.items())
        print(f"Best {KNOWN_METRICS[metric].title}: --method {method} {settings}")
    if plot is not None:
        output.save_picture(result.heat_map(str(metric)), plot)
    if checkpoint is None:
        path.unlink(missing_ok=True)


def _cached_checkpoint(*about: Any) -> Path:
    """Name a file in the user's cache after all that a sweep depends on."""
    folder = cache_dir() / "sweeps"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{fingerprint(about)[:32]}.npz"


def _score(row: Any, name: str) -> str:
    """Write one metric's mean and spread, from a row of `Sweep.to_frame`."""
    return "failed" if row["failed"] else f"{row[name]:.3f} ± {row[f'{name}_std']:.3f}"
