"""What each step from the published method to AutoSLEM's kernel adds.

These scores guide the design, so they come from splits of the first fold's training rows, never
from the supplied test folds as such.  python -m experiments.auto_ablation [SET ...]
"""

import functools
import sys

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, publish, table

SETS = ("jura", "edm", "enb", "belae", "rf1", "adult")
MOST_ROWS = 3000
KEY = jax.random.key(0)


def with_kernel(**settings: object) -> sj.Portfolio:
    return sj.Portfolio((sj.LearnedKernel(**settings),))


def with_ilf(x: np.ndarray, y: np.ndarray) -> sj.Portfolio:
    return sj.Portfolio((sj.LearnedKernel(),), grouping=sj.ilf.label_factors(x, y).factors)


STEPS = {
    "SLEM with LOMP": sj.SLEM(decoder="lomp"),
    "without the alternation (`gamma1=0`)": sj.SLEM(gamma1=0, decoder="lomp"),
    "projection decoder, with the alternation": sj.SLEM(decoder="projection"),
    "projection decoder, without it": sj.SLEM(gamma1=0, decoder="projection"),
    "+ calibration": sj.SLEM(gamma1=0, decoder="projection", calibrate=True),
    "+ ranks, l1 kernel, learned groups": with_kernel(steps=0),
    "+ learned feature weights: **`LearnedKernel()`**": with_kernel(),
    "with no groups": sj.Portfolio((sj.LearnedKernel(),), grouping="singletons"),
    "with ILF's factors as groups": with_ilf,
    "with standardised features for ranks": with_kernel(preparation=sj.features.Standardise()),
    "with no prior on the weights": with_kernel(prior=0),
    "with no marginal likelihood": with_kernel(evidence=0),
    "with no linear term": with_kernel(trend=0),
    "with no mixing of targets": sj.Portfolio((sj.LearnedKernel(),), mixing=False),
}


@functools.cache
def splits(name: str) -> tuple[sj.Dataset, list[tuple[np.ndarray, np.ndarray]]]:
    """Equal-sized random splits: many for a small set, one for a large one."""
    data = sj.load_dataset(name)
    rows, rng = np.flatnonzero(data.folds != 0), np.random.default_rng(1)
    size = min(len(rows) * 4 // 5, MOST_ROWS)
    count = max(1, 5600 // len(rows))
    return data, [tuple(np.split(rng.permutation(rows), [size])) for _ in range(count)]


def score(name: str, step: str) -> list[float]:
    (data, parts), method = splits(name), STEPS[step]
    scores = []
    for train, held in parts:
        x, y, x_new, truth = data.x[train], data.y[train], data.x[held], data.y[held]
        model = sj.fit(method(x, y) if callable(method) else method, KEY, x, y, space=data.space)
        joint, proba = sj.predict(model, x_new), sj.predict_proba(model, x_new)
        marginal = np.stack([np.argmax(p, axis=1) for p in map(np.asarray, proba)], axis=1)
        if getattr(model, "decoder", None) == "lomp":
            marginal = joint
        metrics = (sj.hamming_score(truth, marginal), sj.exact_match(truth, joint))
        scores.append([*metrics, sj.log_loss(truth, proba)])
    return np.mean(scores, axis=0).tolist()


def main(names: list[str]) -> None:
    store, rows = Store("auto_ablation"), []
    for step in STEPS:
        scores = np.array([store.get(f"{name} {step}", score, name, step) for name in names])
        hamming, exact, loss = scores.mean(axis=0)
        cells = [f"{h:.3f} / {e:.3f}" for h, e, _ in scores]
        rows.append([step, *cells, f"{hamming:.3f} / {exact:.3f}", f"{loss:.3f}"])
    publish(
        "auto_ablation",
        "From the published method to the learned kernel",
        "Hamming score / exact match on random splits of the first fold's training rows, with at "
        f"most {MOST_ROWS:,} rows to train on. LOMP gives one answer for both; the other rows "
        "decide under each score's own loss. The last seven rows each change one thing in "
        "`LearnedKernel()`. On Jura and Edm, differences under about .01 are noise.",
        table(["", *names, "mean", "mean log loss"], rows),
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(SETS))
