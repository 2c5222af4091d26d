"""`read_dataset` beside `pandas.read_csv`, each in a new process that has imported both."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import slem_jax as sj
from experiments.common import isolated, peak_gib, publish, race, table
from experiments.tables.catalogue import TABLES
from slem_jax.tables.download import find_local


def measure(who: str, path: str, labels: list[str]) -> dict:
    logging.getLogger("slem_jax").setLevel("ERROR")
    read = {"ours": lambda: sj.read_dataset(path, labels), "pandas": lambda: pd.read_csv(path)}[who]
    before = peak_gib()
    return {"seconds": race({who: lambda: bool(read().__class__)})[who][1], "before": before}


def main() -> None:
    rng, rows = np.random.default_rng(0), []
    tall = pd.DataFrame({"shop": [f"s{c}" for c in rng.integers(900, size=200_000)]})
    made = {
        "200,000 rows with a category of 900 levels": tall.assign(n=rng.normal(size=len(tall))),
        "30 rows of 20,000 columns": pd.DataFrame(rng.normal(size=(30, 19_999)).round(4)),
    }
    with tempfile.TemporaryDirectory() as folder:
        flights = find_local("tables/flights.csv.gz")
        files = {"flights": (flights, TABLES.labels["flights"])} if flights else {}
        for index, (name, frame) in enumerate(made.items()):
            path = Path(folder, f"{index}.csv")
            frame.assign(y=rng.integers(3, size=len(frame))).to_csv(path, index=False)
            files[name] = (path, ["y"])
        for name, (path, labels) in files.items():
            ours, peer = (
                isolated(__name__, "measure", who, str(path), list(labels))
                for who in ("ours", "pandas")
            )
            rows.append(
                [
                    name,
                    f"{ours['seconds']:.2f} / {peer['seconds']:.2f}",
                    f"{ours['seconds'] / peer['seconds']:.1f}",
                    f"{ours['gib']:.2f} / {peer['gib']:.2f}",
                    " / ".join(f"{run['gib'] - run['before']:.2f}" for run in (ours, peer)),
                ]
            )
    publish(
        "reading",
        "Reading tables",
        "Each pair is ours / pandas.read_csv. Times are the best of three.",
        table(["table", "seconds", "ratio", "peak GiB", "of which reading"], rows),
        command="python -m experiments.benchmarks reading",
    )
