"""`read_dataset` beside `pandas.read_csv`, each in a new process that has imported both."""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import slem_jax as sj
from experiments.common import isolated, peak_gib, publish, table
from experiments.tables.catalogue import TABLES
from slem_jax.tables.benchmarks import find_local

SHORT, LONG = "100,000 mixed rows", "1,000,000 mixed rows"


def measure(who: str, path: str, labels: list[str]) -> dict:
    logging.getLogger("slem_jax").setLevel("ERROR")
    read = {"ours": lambda: sj.read_dataset(path, labels), "pandas": lambda: pd.read_csv(path)}[who]
    before, seconds = peak_gib(), []
    for _ in range(3):
        start = time.process_time()
        read()
        seconds.append(time.process_time() - start)
    return {"seconds": min(seconds), "before": before}


def mixed(rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Make a table with an identifier, floats with gaps, integers, categories and ISO dates."""
    gappy = np.where(rng.random(rows) < 0.05, np.nan, rng.normal(size=rows).round(3))
    days = np.datetime64("2020-01-01") + rng.integers(2000, size=rows)
    columns = {
        "id": [f"c{number:07}" for number in rng.permutation(rows)],
        "price": rng.lognormal(3, size=rows).round(2),
        "score": rng.normal(size=rows),
        "gappy": gappy,
        "age": rng.integers(100, size=rows),
        "town": rng.choice([f"town {number}" for number in range(12)], rows),
        "day": days.astype(str),
    }
    return pd.DataFrame(columns)


def main() -> None:
    rng, rows, runs = np.random.default_rng(0), [], {}
    tall = pd.DataFrame({"shop": [f"s{c}" for c in rng.integers(900, size=200_000)]})
    made = {
        SHORT: mixed(100_000, rng),
        LONG: mixed(1_000_000, rng),
        "200,000 rows with a category of 900 levels": tall.assign(n=rng.normal(size=len(tall))),
        "30 rows of 20,000 columns": pd.DataFrame(rng.normal(size=(30, 19_999)).round(4)),
    }
    with tempfile.TemporaryDirectory() as folder:
        flights = find_local("tables/flights.csv.gz")
        files = {"flights": (flights, TABLES.labels["flights"])} if flights else {}
        for index, (name, frame) in enumerate(made.items()):
            path = Path(folder, f"{index}.csv")
            frame.assign(y=rng.integers(3, size=len(frame))).to_csv(path, index=False, na_rep="NA")
            files[name] = (path, ["y"])
        for name, (path, labels) in files.items():
            ours, peer = (
                isolated(__name__, "measure", who, str(path), list(labels))
                for who in ("ours", "pandas")
            )
            runs[name] = (ours["seconds"], ours["gib"] - ours["before"])
            rows.append(
                [
                    name,
                    f"{ours['seconds']:.2f} / {peer['seconds']:.2f}",
                    f"{ours['seconds'] / peer['seconds']:.1f}",
                    f"{ours['gib']:.2f} / {peer['gib']:.2f}",
                    " / ".join(f"{run['gib'] - run['before']:.2f}" for run in (ours, peer)),
                ]
            )
    longer, larger = np.divide(runs[LONG], runs[SHORT])
    publish(
        "reading",
        "Reading tables",
        "Each pair is ours / pandas.read_csv. Times are CPU time, and the best of three. The "
        "mixed tables have an identifier, floats with gaps, integers, categories and ISO dates.",
        table(["table", "seconds", "ratio", "peak GiB", "of which reading"], rows),
        f"Ten times the mixed rows take {longer:.1f} times the time and {larger:.1f} times the "
        "memory.",
        command="python -m experiments.benchmarks reading",
    )
