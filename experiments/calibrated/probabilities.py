"""Other models' probabilities: held out for the training rows, and plain for the test rows.

The model is one LightGBM a target, or for text one logistic regression a target on frozen
embeddings. The held-out probabilities come from five folds of the training rows.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import slem_jax as sj
from experiments.common import cached_arrays
from experiments.tables.catalogue import TABLES, classes_of, read_table
from experiments.text.sets import read_texts

TEXTS = ("nlupp_banking", "goemotions")
SETS = (
    "emotions", "yeast", "enron", "belae", "water_quality", "cardiotocography", "crashes", "anuran",
    *TEXTS,
)  # fmt: skip
SEEDS, FOLDS = (0, 1, 2), 5
STRENGTHS = (1, 3, 10, 30, 100)  # of a logistic regression's data against its penalty


class Probabilities(NamedTuple):
    """One (n, K_j) array a target for the training rows and for the test rows, and their labels."""

    held_out: list[np.ndarray]
    y: np.ndarray
    new: list[np.ndarray]
    truth: np.ndarray
    space: sj.LabelSpace


def read_set(name: str) -> tuple[Any, np.ndarray, np.ndarray]:
    """Return the features, the labels and a mask of the test rows."""
    if name in TEXTS:
        texts = read_texts(name)
        return texts.embeddings(), texts.y, texts.test
    if name in TABLES.index:
        table = read_table(name)
        x, y = table.drop(columns=TABLES.labels[name]), classes_of(name, table)
    else:
        data = sj.load_dataset(name)
        x, y = pd.DataFrame(data.x), data.y
    return x, y, np.random.default_rng(0).permutation(len(y)) % 5 == 0


def lightgbm(
    x: pd.DataFrame, y: np.ndarray, count: int, folds: np.ndarray, new: Any, seed: int
) -> tuple:
    """Return the held-out probabilities and those of the `new` rows, for one target.

    The trees have 12 leaves and half the columns. The five folds pick their number together.
    """
    import lightgbm as lgb

    settings = {"num_leaves": 12, "feature_fraction": 0.5, "seed": seed, "verbose": -1}
    settings |= {"objective": "binary", "num_threads": 1}
    if count > 2:
        settings |= {"objective": "multiclass", "num_class": count}
    pairs = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(FOLDS)]
    data, stop = lgb.Dataset(x, y, free_raw_data=False), lgb.early_stopping(20, verbose=False)
    trial = lgb.cv(settings, data, 1000, pairs, callbacks=[stop], return_cvbooster=True)[
        "cvbooster"
    ]
    held_out = np.zeros((len(y), count))
    for booster, (_, held) in zip(trial.boosters, pairs):
        held_out[held] = _both_classes(
            booster.predict(x.iloc[held], num_iteration=trial.best_iteration)
        )
    return held_out, _both_classes(lgb.train(settings, data, trial.best_iteration).predict(new))


def logistic(x: np.ndarray, y: np.ndarray, strength: float) -> Callable:
    """Fit a logistic regression to a binary target."""
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=strength, max_iter=300).fit(x, y).predict_proba


def best_strength(x: np.ndarray, y: np.ndarray) -> float:
    """Pick one strength for all the targets, by the log loss on a fifth of these rows."""
    held = np.random.default_rng(0).permutation(len(y)) % 5 == 0

    def loss(strength: float) -> float:
        p = [logistic(x[~held], own[~held], strength)(x[held]) for own in y.T]
        return float(sj.log_loss(y[held], p))

    return min(STRENGTHS, key=loss)


def _both_classes(p: np.ndarray) -> np.ndarray:
    return p if p.ndim == 2 else np.column_stack([1 - p, p])


def _compute(name: str, seed: int) -> dict[str, np.ndarray]:
    x, y, test = read_set(name)
    new, truth, x, y, counts = x[test], y[test], x[~test], y[~test], y.max(axis=0) + 1
    strength = best_strength(x, y) if name in TEXTS else None
    folds = np.random.default_rng(seed).permutation(len(y)) % FOLDS

    def of_target(own: np.ndarray, count: int) -> tuple:
        if strength is None:
            return lightgbm(x, own, count, folds, new, seed)
        held_out = np.zeros((len(y), count))
        for held in (folds == fold for fold in range(FOLDS)):
            held_out[held] = logistic(x[~held], own[~held], strength)(x[held])
        return held_out, logistic(x, own, strength)(new)

    held_out, final = map(np.hstack, zip(*map(of_target, y.T, counts)))
    return {"held_out": held_out, "y": y, "new": final, "truth": truth}


def probabilities_of(name: str, seed: int) -> Probabilities:
    """Return a set's probabilities. A logistic regression has no seed, so it is fitted once."""
    seed = 0 if name in TEXTS else seed
    found = cached_arrays(f"probabilities_{name}_{seed}", lambda: _compute(name, seed))
    counts = np.maximum(found["y"].max(axis=0), found["truth"].max(axis=0)) + 1
    held_out, new = (
        np.split(found[part].astype(np.float32), np.cumsum(counts)[:-1], axis=1)
        for part in ("held_out", "new")
    )
    return Probabilities(held_out, found["y"], new, found["truth"], sj.LabelSpace(counts))


if __name__ == "__main__":
    for seed in SEEDS:
        for name in sys.argv[1:] or SETS:
            probabilities_of(name, seed)
