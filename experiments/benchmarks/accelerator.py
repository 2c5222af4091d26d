"""First and warm calls at sizes that suit a GPU, each in a new process with no flags."""

import jax

import slem_jax as sj
from experiments.benchmarks import calibrated
from experiments.benchmarks.scale import BANDWIDTH, KEY, synthetic
from experiments.common import isolated, publish, race, table


def nystrom(rank: int) -> sj.SLEM:
    return sj.SLEM(gamma1=0, regressor=sj.NystromRidge(sj.RBF(BANDWIDTH), rank))


FITS = {
    "`AutoSLEM()`, 300 rows": (sj.AutoSLEM(), 300),
    "`AutoSLEM()`, 4,000 rows": (sj.AutoSLEM(), 4000),
    "`AutoSLEM()`, 8,000 rows": (sj.AutoSLEM(), 8000),
    "`SLEM()`, 8,000 rows": (sj.SLEM(), 8000),
    "Nystrom, a million rows, 512 centres": (nystrom(512), 1_000_000),
    "Nystrom, a million rows, 8,192 centres": (nystrom(8192), 1_000_000),
}


def fit(name: str) -> dict:
    method, rows = FITS[name]
    x, y = synthetic(rows)
    return {"times": race({"": lambda: sj.fit(method, KEY, x, y)}, repeats=2)[""]}


def main() -> None:
    if jax.default_backend() == "cpu":
        print("accelerator: skipped, since JAX sees only a CPU")
        return
    rows = [
        [name, *(f"{t:.2f}" for t in isolated(__name__, "fit", name)["times"])] for name in FITS
    ]
    sizes = ((50_000, 28), (5000, 1000))
    for size, times in ((own, isolated(calibrated.__name__, "fit", *own)) for own in sizes):
        name = "`Calibrated()`, {:,} rows of {:,} tags".format(*size)
        rows.append([name, f"{times['first']:.2f}", f"{times['warm']:.2f}"])
    for name, times in calibrated.query_times().items():
        rows.append([f"{name}, {calibrated.QUERIED:,} rows", *(f"{t:.3f}" for t in times)])
    publish(
        "accelerator",
        "On an accelerator",
        "Made-up rows of 20 features and 4 targets, in float32. Nystrom is `SLEM(gamma1=0)`.",
        table(["fit", "first call (s)", "warm (s)"], rows),
        command="python -m experiments.benchmarks accelerator",
    )
