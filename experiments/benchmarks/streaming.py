"""`slem predict` on a file, and on one ten times as long."""

import tempfile
from pathlib import Path

import jax

import slem_jax as sj
from experiments.common import clock, isolated, publish, table
from slem_jax.cli.app import app
from slem_jax.tables.benchmarks import PENGUINS


def predict(model: str, data: str) -> dict:
    command = ["predict", model, data, "-o", f"{data}.out"]
    return {"seconds": clock(lambda: app(command, standalone_mode=False))[1]}


def main() -> None:
    header, *lines = PENGUINS.read_text().splitlines()
    lines, rows = [line for line in lines if "NA" not in line], []
    with tempfile.TemporaryDirectory() as folder:
        model, data = Path(folder, "model.npz"), Path(folder, "rows.csv")
        sj.save(sj.fit(sj.AutoSLEM(), jax.random.key(0), sj.load_dataset("penguins")), model)
        for copies in (300, 3000):
            data.write_text("\n".join([header, *lines * copies]))
            run = isolated("experiments.benchmarks.streaming", "predict", str(model), str(data))
            rows.append([f"{copies * len(lines):,}", f"{run['seconds']:.1f}", f"{run['gib']:.2f}"])
    publish(
        "streaming",
        "Predicting from a long file",
        "An AutoSLEM model of the penguins, on their rows repeated. Times include compiling.",
        table(["rows", "seconds", "peak GiB"], rows),
        command="python -m experiments.benchmarks streaming",
    )
