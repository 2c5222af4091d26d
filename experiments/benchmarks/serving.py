"""A saved model's latencies, beside the last release's and one LightGBM model a target."""

import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

import slem_jax as sj
from experiments.common import RELEASE, Store, clock, isolated, publish, table
from experiments.tables.catalogue import TABLES, as_dataset, classes_of, read_table
from experiments.tables.rivals import tune_lightgbm

MODELS = (("crashes", 4000), ("diamonds", 4000), ("crashes", 20_743))  # with so many training rows
SIZES = (1, 2, 33, 70, 130, 300, 600, 1000, 10_000)


def requests(name: str) -> Callable:
    rows = read_table(name).drop(columns=TABLES.labels[name])
    return lambda size: rows[-size:]


def milliseconds(answer: Callable, request: object, repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer(request)
        times.append(1000 * (time.perf_counter() - start))
    return float(np.median(times))


def training_rows(name: str, count: int) -> object:
    return read_table(name).sample(count, random_state=0)


def save(name: str, count: int, path: str) -> dict:
    logging.getLogger("slem_jax").setLevel("ERROR")
    data = as_dataset(name, training_rows(name, count))
    sj.save(sj.fit(sj.AutoSLEM(), jax.random.key(0), data), path)
    return {}


def serve(name: str, path: str, only_first: bool) -> dict:
    logging.getLogger("slem_jax").setLevel("ERROR")
    request, (model, loading) = requests(name), clock(sj.load, path)

    def answer(rows: object) -> object:
        return sj.predict(model, rows)

    found = {"loading": 1000 * loading, "first": milliseconds(answer, request(1))}
    if not only_first:
        found["ready"] = found["first"] + milliseconds(answer, request(1001))
        found["new"] = [milliseconds(answer, request(size)) for size in SIZES]
        found["warm"] = [milliseconds(answer, request(size), 5) for size in SIZES]
    return found


def serve_lightgbm(name: str, count: int) -> dict:
    rows, request = training_rows(name, count), requests(name)
    x = rows.drop(columns=TABLES.labels[name])
    models = [tune_lightgbm(x, column) for column in classes_of(name, rows).T]

    def answer(rows: object) -> list:
        return [model(rows).argmax(axis=1) for model in models]

    return {"warm": [milliseconds(answer, request(size), 5) for size in SIZES]}


def measure(name: str, count: int) -> dict:
    found = {"LightGBM": isolated(__name__, "serve_lightgbm", name, count)}
    with tempfile.TemporaryDirectory() as folder:
        for who, release in (("ours", ""), ("released", RELEASE)):
            path = str(Path(folder) / who)
            isolated(__name__, "save", name, count, path, release=release)
            found[who] = isolated(__name__, "serve", name, path, bool(release), release=release)
    return found


def main() -> None:
    store, firsts, batches = Store("serving"), [], []
    for name, count in MODELS:
        title = f"{name}, {count:,} rows"
        found = store.get(title, measure, name, count)
        ours, before, peer = found["ours"], found["released"], found["LightGBM"]["warm"]
        stall = max(np.divide(ours["new"], ours["warm"]))
        pairs = [f"{ours[step]:,.0f} / {before[step]:,.0f}" for step in ("loading", "first")]
        firsts.append([title, *pairs, f"{ours['ready']:,.0f}", f"{stall:.1f}"])
        batches.append([title, *(f"{a:.0f} / {b:.0f}" for a, b in zip(ours["warm"], peer))])
    publish(
        "serving",
        "Serving a saved model",
        "Milliseconds for `predict` on a DataFrame, in a new process that has loaded a saved "
        "`AutoSLEM()`, with no compilation cache. Each release loads a model that it fitted. "
        "Getting ready compiles both programs. The last column is the worst ratio, over the sizes "
        "below, of a size's first time to its warm time.",
        f"The first two columns are ours / {RELEASE}'s.",
        table(["model", "loading", "first answer", "getting ready", "worst stall"], firsts),
        "Warm medians by the number of rows: ours / tuned LightGBM's.",
        table(["model", *(f"{size:,}" for size in SIZES)], batches),
        command="python -m experiments.benchmarks serving",
    )
