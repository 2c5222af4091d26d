"""`slem sweep`."""

import functools
import json
from collections.abc import Callable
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
from slem_jax.tables.dataset import Dataset

Values = Annotated[list[str] | None, typer.Option(metavar="1,2", help="Values to try.")]
Swept: Any = options.choice(("slem", "ilf", "neural"), "A method with numeric settings.")
Metric: Any = options.choice(KNOWN_METRICS, "What the best settings are best at.")
DEFAULT_GRIDS = {
    "slem": {"lam": [0.1, 1.0, 10.0, 100.0], "gamma2": [0.1, 1.0]},
    "ilf": {"ridge": [0.01, 0.1, 1.0]},
    "neural": {"learning_rate": [3e-4, 1e-3, 3e-3, 1e-2]},
}


@options.reads_data
def sweep(
    data: options.Data,
    read: Callable[[], Dataset],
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
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep the finished cells here, not in the cache.")
    ] = None,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Cross-validate a grid of settings. After an interruption, the same command resumes."""
    given = {"lam": lam, "gamma1": gamma1, "gamma2": gamma2, "bandwidth": bandwidth}
    given |= {"alpha": alpha, "ridge": ridge, "learning_rate": learning_rate}
    grid: dict[str, Any] = {n: options.numbers(f"--{n}", v) for n, v in given.items() if v}
    grid = grid or dict(DEFAULT_GRIDS[method])
    names = list(grid)
    output.check_picture(plot, data)
    output.check_output(checkpoint, data)
    chosen, dataset = options.build_method(method, None), read()
    split = options.folds_of(dataset, folds)
    about: tuple = (str(method), grid, keys, split, str(loss), seed, jax.numpy.zeros(()))
    more = [] if metric in MAIN_METRICS else [str(metric)]
    about += (dataset.values, dataset.labels, dataset.weights)
    path = checkpoint or _cached_checkpoint(fingerprint((*about, *more)))
    if keys > 1:
        grid["key"] = [jax.random.key(seed + index) for index in range(keys)]
    report = functools.partial(show_progress, "cells")
    result = sweeps.sweep(
        chosen, grid, jax.random.key(seed), dataset,
        folds=split, loss=str(loss), metrics=more, progress=report, checkpoint=path,
    )  # fmt: skip
    best, frame = result.best_settings(str(metric)), result.to_frame()
    guess = {name: float(values.mean()) for name, values in result.majority.items()}
    if as_json:
        cells = json.loads(frame.to_json(orient="records"))
        found = {"best": best, "metric": metric, "settings": cells, "majority": guess}
        output.print_json({**found, "data": dataset.name})
    else:
        rows = [
            [f"{row[name]:g}" for name in names]
            + [_score(row, name) for name in guess]
            + [f"{row['seconds']:.3f}"]
            for _, row in frame.iterrows()
        ]
        blanks = [""] * (len(names) - 1)
        rows.append(["majority guess", *blanks, *(f"{value:.3f}" for value in guess.values())])
        shown = (KNOWN_METRICS[name] for name in guess)
        header = [*names, *(f"{m.title} ({m.better} is better)" for m in shown), "seconds"]
        output.print_table(f"{method} on {dataset.name}, {folds} folds", header, rows)
        settings = " ".join(f"--set {name}={value:g}" for name, value in best.items())
        print(f"Best {KNOWN_METRICS[metric].title}: --method {method} {settings}")
    if plot is not None:
        output.save_picture(result.heat_map(str(metric)), plot)
    if checkpoint is None:
        path.unlink(missing_ok=True)


def _cached_checkpoint(name: str) -> Path:
    folder = cache_dir() / "sweeps"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name[:32]}.npz"


def _score(row: Any, name: str) -> str:
    return "failed" if row["failed"] else f"{row[name]:.3f} ± {row[f'{name}_std']:.3f}"
