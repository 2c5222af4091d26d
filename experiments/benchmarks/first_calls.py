"""The wait in a new process with no cache, beside the last release's, which git supplies."""

import json
import os
import subprocess
import sys

import numpy as np

from experiments.common import RELEASE, isolated, publish, table, unpack
from experiments.tables.rivals import SCORES

NOISY_TABLES = ("crashes", "bird_strikes")  # where compiling is the largest part of a fit

PROGRAM = """
import json, sys, time
import jax, numpy as np
import slem_jax as sj

rows, counts = int(sys.argv[1]), int(sys.argv[2])
rng, key, compiled, times = np.random.default_rng(0), jax.random.key(0), [], []
x = rng.normal(size=(rows + counts, 10)).astype(np.float32)
y = np.digitize(x[:, :3] + 0.5 * rng.normal(size=(len(x), 3)), [-0.5, 0.5])
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: compiled.append(name))
for n in (rows, *range(rows, rows + counts)):
    start = time.perf_counter()
    model = jax.block_until_ready(sj.fit(sj.AutoSLEM(), key, x[:n], y[:n]))
    times.append(time.perf_counter() - start)
    sj.predict(model, x[:n])
print(json.dumps([times[0], times[1], sum("backend_compile" in name for name in compiled)]))
"""


def run(folder: str, rows: int, counts: int) -> list[float]:
    unset = ("JAX_COMPILATION_CACHE_DIR", "PYTHONPATH")
    environment = {k: v for k, v in os.environ.items() if k not in unset}
    command = [sys.executable, "-c", PROGRAM, str(rows), str(counts)]
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def table_line(name: str) -> list[str]:
    """Fit a real table's first fold under both releases, and lay out the times and the scores."""
    ours, released = (
        isolated("experiments.tables.comparison", "run_ours", name, release=release)["folds"][0]
        for release in ("", RELEASE)
    )
    times = [f"{run['seconds']:.1f}" for run in (ours, released)]
    scores = [" / ".join(f"{run[score]:.4f}" for score in SCORES) for run in (ours, released)]
    return [name, *times, f"{ours['seconds'] / released['seconds']:.2f}", *scores]


def main() -> None:
    folders = {"now": ".", RELEASE: str(unpack(RELEASE))}
    turns = [[run(folder, 300, 1) for folder in folders.values()] for _ in range(3)]
    times = np.median(turns, axis=0)
    rows = [
        [n, f"{a:.1f}", f"{b:.2f}", f"{times[0, 0] / a:.2f}"]
        for n, (a, b, _) in zip(folders, times)
    ]
    publish(
        "first_calls",
        "First calls",
        "`AutoSLEM()` on 300 rows of 10 features and 3 targets: the median of three new processes.",
        table(["", "first fit (s)", "second fit (s)", "our first fit / this"], rows),
        f"Fits and predictions on each of 300 to 319 rows compile {run('.', 300, 20)[2]} programs "
        "in all.",
        "Two real tables, timed and scored as in [the comparison](tables.md). The scores are the "
        "Hamming score / exact match / log loss.",
        table(
            ["table", "now (s)", f"{RELEASE} (s)", "ratio", "scores now", f"scores at {RELEASE}"],
            [table_line(name) for name in NOISY_TABLES],
        ),
        command="python -m experiments.benchmarks first_calls",
    )
