"""`sweep` against scikit-learn's grid search, a loop of our own fits, and the last release."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, PredefinedSplit

import slem_jax as sj
from experiments.common import RELEASE, clock, isolated, publish, race, table

KEY, ROWS, BANDWIDTH = jax.random.key(0), 3000, 1.0
LAMS = np.logspace(-1, 2, 16)
GRID = {"lam": [0.3, 1.0, 3.0, 10.0], "gamma2": [0.25, 0.5, 1.0, 2.0]}


def sample() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the rows of Rf1, and return their features, labels and folds."""
    data = sj.load_dataset("rf1")
    rows = np.random.default_rng(0).permutation(len(data.y))[:ROWS]
    return data.x[rows].astype(np.float32), data.y[rows], np.arange(ROWS) % 10


def full_sweep() -> dict:
    """Time a first and a warm sweep of the full method, by calls that every release has."""
    arguments = (sj.SLEM(decoder="projection"), GRID, KEY, *sample())
    (_, first), (result, warm) = (clock(sj.sweep, *arguments) for _ in range(2))
    return {"times": [first, warm], "scores": result.scores["hamming_score"].mean(axis=-1).tolist()}


def grid_search(x: np.ndarray, codes: np.ndarray, folds: np.ndarray, jobs: int | None) -> object:
    peer = KernelRidge(kernel="rbf", gamma=1 / (2 * BANDWIDTH**2))
    grid = {"alpha": (1 / (2 * LAMS)).tolist()}
    search = GridSearchCV(peer, grid, cv=PredefinedSplit(folds), refit=False, n_jobs=jobs)
    return search.fit(x, codes)


def loop_of_fits(x: np.ndarray, y: np.ndarray, folds: np.ndarray) -> list:
    methods = [sj.SLEM(lam=lam, gamma2=gamma2) for lam in GRID["lam"] for gamma2 in GRID["gamma2"]]
    return [
        sj.predict(sj.fit(method, KEY, x[folds != f], y[folds != f]), x[folds == f])
        for method in methods
        for f in np.unique(folds)
    ]


def main() -> None:
    # The last release imports this module too, and keeps this function elsewhere.
    from slem_jax.core.ridge.spectral import decompose

    x, y, folds = sample()
    codes = np.asarray(sj.encode(sj.make_codebook(KEY, sj.load_dataset("rf1").space), y))
    ridge = sj.SLEM(gamma1=0, regressor=sj.KernelRidge(sj.RBF(BANDWIDTH)))
    spectrum = jax.jit(decompose)
    times = race(
        {
            "sweep": lambda: sj.sweep(ridge, {"lam": LAMS}, KEY, x, y, folds),
            "eigh": lambda: spectrum(sj.RBF(BANDWIDTH), x, jnp.ones(ROWS)),
        },
        repeats=2,
    )
    cold, warm = times["sweep"]
    search = functools.partial(grid_search, x, codes, folds)
    peers = race({str(jobs): functools.partial(search, jobs) for jobs in (None, -1)}, repeats=2)
    lines = [["`sweep`", f"{cold:.1f}", f"{warm:.1f}", "1.0"]] + [
        [
            f"`GridSearchCV(KernelRidge, n_jobs={jobs})`",
            f"{first:.1f}",
            f"{t:.1f}",
            f"{t / warm:.1f}",
        ]
        for jobs, (first, t) in peers.items()
    ]

    ours, released = (isolated(__name__, "full_sweep", release=r) for r in ("", RELEASE))
    full = {"`sweep`": ours["times"], f"`sweep` at {RELEASE}": released["times"]}
    full |= race({"a loop of `fit` and `predict`": lambda: loop_of_fits(x, y, folds)}, repeats=1)
    gap = np.abs(np.subtract(ours["scores"], released["scores"])).max()
    header = ["", "first call (s)", "warm (s)", "this / `sweep`"]
    publish(
        "sweeps",
        "The speed of sweeps",
        f"## Ridge alone\n\n16 values of lam by 10 folds on {ROWS:,} Rf1 rows in float32, with "
        "gamma1 = 0 and a fixed RBF bandwidth. Only `sweep` also decodes. A first "
        "call includes compiling; warm is the better of two more.",
        table(header, lines),
        f"Profile: the one Gram matrix and its eigendecomposition take {times['eigh'][1]:.1f} s; "
        f"the 160 cells' block solves, checks and decoding take the other "
        f"{warm - times['eigh'][1]:.1f} s.",
        "## The full method\n\n`SLEM()` on the same rows: 4 values of lam by 4 of "
        "gamma2 by 10 folds. Each fit of the loop rounds its 2,700 rows up to 2,816. "
        "The values of gamma2 share each factorisation, but not the alternation, "
        "which is most of the work.",
        table(
            header,
            [
                [n, f"{a:.1f}", f"{b:.1f}", f"{b / full['`sweep`'][1]:.1f}"]
                for n, (a, b) in full.items()
            ],
        ),
        f"The two sweeps' mean Hamming scores differ by at most {gap:.4f} at any setting.",
        command="python -m experiments.benchmarks sweeps",
    )
