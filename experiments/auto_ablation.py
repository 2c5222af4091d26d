"""What each step from the published method to AutoSLEM adds.

These scores guide the design, so they come from splits of the first fold's training rows, never
from the supplied test folds as such.  python -m experiments.auto_ablation [SET ...]
"""

import contextlib
import functools
import sys
from unittest import mock

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, publish, table
from slem_jax.learning.calibration import calibrate
from slem_jax.learning.scaling import fit_scaler

SETS = ("jura", "edm", "enb", "belae", "rf1", "adult")
MOST_ROWS = 3000
KEY = jax.random.key(0)


def calibrate_unmixed(*args: object, mix: bool) -> object:
    return calibrate(*args)


def with_ilf(x: np.ndarray, y: np.ndarray) -> sj.AutoSLEM:
    return sj.AutoSLEM(grouping=sj.ilf.label_factors(x, y).factors)


# Each step's method, and the part of the package to replace for it, if any.
STEPS = {
    "`SLEM()`, as published": (sj.SLEM(), None),
    "without the alternation (`gamma1=0`)": (sj.SLEM(gamma1=0), None),
    "projection decoder, with the alternation": (sj.SLEM(decoder="projection"), None),
    "projection decoder, without it": (sj.SLEM(gamma1=0, decoder="projection"), None),
    "+ calibration": (sj.SLEM(gamma1=0, decoder="projection", calibrate=True), None),
    "+ ranks, l1 kernel, learned groups (`AutoSLEM(steps=0)`)": (sj.AutoSLEM(steps=0), None),
    "+ learned feature weights: **`AutoSLEM()`**": (sj.AutoSLEM(), None),
    "`AutoSLEM()` with no groups": (sj.AutoSLEM(grouping="singletons"), None),
    "with ILF's factors as groups": (with_ilf, None),
    "with standardised features for ranks": (sj.AutoSLEM(), ("auto.fit_ranks", fit_scaler)),
    "with no prior on the weights": (sj.AutoSLEM(), ("relevance.PRIOR", 0.0)),
    "with no marginal likelihood": (sj.AutoSLEM(), ("relevance.EVIDENCE_ROWS", 0.0)),
    "with no linear term": (sj.AutoSLEM(), ("relevance.LINEAR", 0.0)),
    "with no mixing of dimensions": (sj.AutoSLEM(), ("auto.calibrate", calibrate_unmixed)),
}


@functools.cache
def splits(name: str) -> tuple[sj.Dataset, list[tuple[np.ndarray, np.ndarray]]]:
    """Equal-sized random splits: forty for the smallest set, one for a large one."""
    data = sj.load_dataset(name)
    rows, rng = np.flatnonzero(data.folds != 0), np.random.default_rng(1)
    size = min(len(rows) * 4 // 5, MOST_ROWS)
    count = max(1, 5600 // len(rows))
    return data, [tuple(np.split(rng.permutation(rows), [size])) for _ in range(count)]


def score(name: str, step: str) -> list[float]:
    (data, parts), (method, patch) = splits(name), STEPS[step]
    scores = []
    jax.clear_caches()  # a compiled program would not see the patch
    with mock.patch(f"slem_jax.slem.{patch[0]}", patch[1]) if patch else contextlib.nullcontext():
        for train, held in parts:
            x, y, x_new, truth = data.x[train], data.y[train], data.x[held], data.y[held]
            model = sj.fit(
                method(x, y) if callable(method) else method, KEY, x, y, space=data.space
            )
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
        "From the published method to AutoSLEM",
        "Hamming score / exact match on random splits of the first fold's training rows, with at "
        f"most {MOST_ROWS:,} rows to train on. LOMP gives one answer for both; the other rows "
        "decide under each score's own loss. The last seven rows each change one thing in "
        "`AutoSLEM()`. On Jura and Edm, differences under about .01 are noise.",
        table(["", *names, "mean", "mean log loss"], rows),
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(SETS))
