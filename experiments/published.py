"""AutoSLEM and SLEM beside the best published scores on the field's seven benchmarks.

python -m experiments.published [SET ...]     It resumes fold by fold.
"""

import sys

import jax
import numpy as np

import slem_jax as sj
from experiments.auto_rivals import run_fold
from experiments.common import Store, publish, table

# The best Hamming score and exact match that we could find, each with its method.
BEST = {
    "Jura": ((0.740, "DCOM"), (0.554, "DCOM")),
    "Enb": ((0.988, "powerset"), (0.975, "powerset")),
    "Edm": ((0.735, "GBNC†"), (0.592, "GBNC†")),
    "BeLaE": ((0.452, "PIST†"), (0.036, "DCOM")),
    "Oes10": ((0.813, "DCOM"), (0.102, "PIST†")),
    "Adult": ((0.728, "DCOM"), (0.303, "DCOM")),
    "Rf1": ((0.942, "SEEM†"), (0.631, "SEEM†")),
}


def run_slem(data: sj.Dataset, held: np.ndarray) -> dict:
    model = sj.fit(sj.SLEM(), jax.random.key(0), data.x[~held], data.y[~held], space=data.space)
    x, y = data.x[held], data.y[held]
    return {
        "hamming": float(sj.hamming_score(y, sj.predict(model, x, loss="hamming"))),
        "joint exact": float(sj.exact_match(y, sj.predict(model, x))),
    }


def run_majority(data: sj.Dataset, held: np.ndarray) -> dict:
    """Score the majority guess, which gives every row each target's commonest class."""
    right = data.y[held] == [np.bincount(column).argmax() for column in data.y[~held].T]
    return {"hamming": right.mean(), "joint exact": right.all(axis=1).mean()}


def scores(store: Store, name: str) -> np.ndarray:
    """The means over the supplied folds: (majority, SLEM, AutoSLEM) by (Hamming, exact match)."""
    data, found = sj.load_dataset(name), []
    for fold in range(10):
        held = data.folds == fold
        runs = (
            run_majority(data, held),
            store.get(f"{name} SLEM {fold}", run_slem, data, held),
            store.get(f"{name} AutoSLEM {fold}", run_fold, "AutoSLEM", data, held),
        )
        found.append([[run["hamming"], run["joint exact"]] for run in runs])
    return np.mean(found, axis=0)


def main(names: list[str]) -> None:
    store, lines, ahead = Store("auto_rivals"), [], np.zeros(2, int)
    for name in names:
        line = [name]
        for index, ours in enumerate(scores(store, name.lower()).T):
            best, method = BEST[name][index]
            values = np.round([ours[0], best, *ours[1:]], 3)
            cells = [f"**{v:.3f}**" if v == values.max() else f"{v:.3f}" for v in values]
            line += [cells[0], f"{cells[1]} {method}", *cells[2:]]
            ahead[index] += values[-1] > best
        lines.append(line)
    others = ["best published", "`SLEM()`", "`AutoSLEM()`"]
    header = ["Hamming score: majority guess", *others, "Exact match: majority guess", *others]
    publish(
        "published",
        "Against the best published scores",
        "Means over the ten folds that come with each file. Each of our scores has the loss that "
        'suits it: `loss="hamming"` for the Hamming score, and the default for exact match.',
        table(["set", *header], lines),
        f"`AutoSLEM()` is ahead on {ahead[0]} of {len(names)} sets in Hamming score, and on "
        f"{ahead[1]} in exact match.",
        "DCOM is from ICML 2025, and the class powerset's figures are from its tables. Its "
        "baseline equals the SLEM paper's, so its folds are very likely the supplied ones. † marks "
        "a figure whose folds we do not have, or cannot confirm: PIST (IJCAI 2024), GBNC (UAI "
        "2023), and SEEM on the features of SDeM (2023). These are the best that we found, and "
        "others may be higher.",
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(BEST))
