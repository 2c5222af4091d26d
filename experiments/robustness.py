"""The worst of many keys, and the coverage of sets under uneven weights and repeated rows."""

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, publish, table

KEYS, SEEDS, TRAINING, TEST = 50, 12, 320, 2000
CALIBRATED = {
    "`SLEM(calibrate=True)`": sj.SLEM(calibrate=True),
    "`AutoSLEM()`": sj.AutoSLEM(),
    "`NeuralSLEM()`": sj.NeuralSLEM(),
    "`BoostedTrees(rounds=60)`": sj.BoostedTrees(rounds=60),
}
CONDITIONS = ("plain", "log-normal weights", "each row three times")


def one_common_combination() -> tuple[np.ndarray, np.ndarray]:
    """Three targets, which in three rows of four all have class 0."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 4)).astype(np.float32)
    return x, np.digitize(x[:, :3] + 0.5 * rng.normal(size=(3, 400)).T, [1.5, 2])


def by_key(name: str, redraw: bool) -> dict:
    """Each key's exact match over ten folds, and the majority guess's."""
    rows: tuple = one_common_combination() if name == "made up" else (sj.load_dataset(name),)
    if name == "solar_flare":  # as arrays, without the declared classes that never occur
        rows = rows[0].x, rows[0].y
    keys = [jax.random.key(seed) for seed in range(KEYS)]
    result = sj.sweep(sj.SLEM(decoder="lomp", redraw=redraw), {"key": keys}, keys[0], *rows)
    guess = result.majority["exact_match"].mean()
    return {"scores": result.scores["exact_match"].mean(axis=1), "guess": guess}


def coverage(method: str, condition: str) -> float:
    """The mean share of new labels that 90% sets hold."""
    found = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(TRAINING + TEST, 4)).astype(np.float32)
        y = np.digitize(x[:, :2] + rng.normal(size=(len(x), 2)), [-0.6, 0.6])
        rows = np.tile(np.arange(TRAINING), 3 if condition == CONDITIONS[2] else 1)
        weights = rng.lognormal(0, 2 * (condition == CONDITIONS[1]), len(rows))
        given = (jax.random.key(seed), x[rows], y[rows])
        model = sj.fit(CALIBRATED[method], *given, weights=weights / weights.mean())
        sets = sj.predict_sets(model, x[TRAINING:], coverage=0.9)
        found += [
            np.asarray(own)[np.arange(TEST), c].mean() for own, c in zip(sets, y[TRAINING:].T)
        ]
    return float(np.mean(found))


def main() -> None:
    store, keys = Store("robustness"), []
    for name in ("jura", "enb", "oes10", "solar_flare", "made up"):
        runs = [store.get(f"{name} {redraw}", by_key, name, redraw) for redraw in (False, True)]
        cells = [f"{min(run['scores']):.3f} / {np.median(run['scores']):.3f}" for run in runs]
        keys.append([name, f"{runs[0]['guess']:.3f}", *cells])
    sets = [
        [method, *(f"{store.get(f'{method} {c}', coverage, method, c):.3f}" for c in CONDITIONS)]
        for method in CALIBRATED
    ]
    publish(
        "robustness",
        "Unlucky keys, uneven weights and repeated rows",
        f"Exact match over ten folds, for the worst and the median of {KEYS} keys. In the made-up "
        "set of 400 rows, one combination of three targets is common, as it is in solar_flare. The "
        "two targets of jura and of enb form one group, from which LOMP always recovers a code.",
        table(["set", "majority guess", "LOMP, `redraw=False`", "LOMP"], keys),
        f"Coverage of 90% sets on {TEST:,} new rows, as the mean of {SEEDS} made-up problems of "
        f"{TRAINING} distinct rows. The weights' logarithms have a standard deviation of 2.",
        table(["method", *CONDITIONS], sets),
    )


if __name__ == "__main__":
    main()
