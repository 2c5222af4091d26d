"""One AutoSLEM fit against LightGBM's eight models, on an Rf1 fold."""

import jax
import numpy as np

import slem_jax as sj
from experiments.auto_rivals import fit_rival
from experiments.common import publish, race, table


def main() -> None:
    data = sj.load_dataset("rf1")
    x, y = data.x[data.folds != 0].astype(np.float32), data.y[data.folds != 0]
    runners = {
        "AutoSLEM": lambda: sj.fit(sj.AutoSLEM(), jax.random.key(0), x, y),
        "LightGBM, eight models": lambda: fit_rival("LightGBM", x, y),
    }
    times = race(runners, repeats=2)
    ours = times["AutoSLEM"][1]
    rows = [[name, f"{a:.1f}", f"{b:.1f}", f"{ours / b:.2f}"] for name, (a, b) in times.items()]
    publish(
        "auto_speed",
        "AutoSLEM's speed",
        f"One Rf1 fold, {len(x):,} rows. A first call includes compiling.",
        table(["", "first call (s)", "warm (s)", "AutoSLEM / this"], rows),
        command="python -m experiments.benchmarks auto_speed",
    )
