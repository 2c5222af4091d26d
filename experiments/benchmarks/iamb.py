"""IAMB against R's bnlearn, and the factors of the two largest sets.

bnlearn is optional: put an `Rscript` that has it on the PATH (conda-forge's `r-bnlearn`).
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import slem_jax as sj
from experiments.common import clock, isolated, publish, race, table

PEER = """
args <- commandArgs(TRUE)
suppressMessages(library(bnlearn))
table <- read.csv(args[1], colClasses = "factor")
table <- table[sapply(table, nlevels) > 1]
features <- grep("^x", names(table), value = TRUE)
elapsed <- system.time(for (label in grep("^y", names(table), value = TRUE))
  learn.mb(table[c(label, features)], label, method = "iamb", test = args[2], alpha = 1e-3))
cat(elapsed[["elapsed"]])
"""


def bnlearn_seconds(x: np.ndarray, y: np.ndarray, test: str) -> float | None:
    """The time of the search alone, without starting R or reading the data."""
    if shutil.which("Rscript") is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        data, script = Path(folder, "data.csv"), Path(folder, "peer.R")
        names = [f"x{j}" for j in range(x.shape[1])] + [f"y{j}" for j in range(y.shape[1])]
        np.savetxt(data, np.hstack([x, y]), "%d", ",", header=",".join(names), comments="")
        script.write_text(PEER)
        run = subprocess.run(["Rscript", script, data, test], stdout=subprocess.PIPE, check=False)
    return float(run.stdout) if run.returncode == 0 else None


def compare(name: str, test: str) -> list[str]:
    data = sj.load_dataset(name)
    x = (data.x > np.median(data.x, axis=0)).astype(np.int32)
    cold, warm = race({"": lambda: sj.ilf.markov_boundaries(x, data.y, test=test)}, repeats=5)[""]
    peer = bnlearn_seconds(x, data.y, test)
    against = ["not installed", ""] if peer is None else [f"{peer:.1f}", f"{peer / warm:.1f}"]
    return [name, test, f"{cold:.1f}", f"{warm:.2f}", *against]


def large(name: str) -> dict:
    data = sj.load_dataset(name)
    result, seconds = clock(sj.ilf.label_factors, data.x, data.y)
    widest = int(result.boundaries.sum(axis=1).max())
    return {"seconds": seconds, "factors": len(result.factors), "widest": widest}


def main() -> None:
    rows = [compare(n, test) for test in ("sp-mi", "mi") for n in ("yeast", "scene", "medical")]
    runs = {n: isolated("experiments.benchmarks.iamb", "large", n) for n in ("bibtex", "corel5k")}
    publish(
        "iamb",
        "The speed of IAMB",
        "All labels, all rows, alpha = 1e-3. Cold includes compiling. bnlearn runs with its "
        "default 100 permutations for `sp-mi`, on one core.",
        table(["set", "test", "cold (s)", "warm (s)", "bnlearn (s)", "bnlearn / warm"], rows),
        "`label_factors` on the largest sets, cold, each in its own process:",
        table(
            ["set", "seconds", "peak GiB", "factors", "largest boundary"],
            [
                [n, f"{r['seconds']:.0f}", f"{r['gib']:.1f}", r["factors"], r["widest"]]
                for n, r in runs.items()
            ],
        ),
        command="python -m experiments.benchmarks iamb",
    )
