"""What people use instead: one model a target, behind one interface.

Each rival takes a table of features, one target's classes and the rows to predict. It returns its
probabilities for the classes seen, in their order, and the seconds that the fit took.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from experiments.common import clock

MOST_ROUNDS, PATIENCE = 1000, 30
SCORES = ("hamming", "exact", "log loss")


def majority(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> tuple[np.ndarray, float]:
    """The training rows' class frequencies, whatever the features."""
    counts, seconds = clock(lambda: np.unique(y, return_counts=True)[1])
    return np.tile(counts / len(y), (len(new), 1)), seconds


def tune_lightgbm(
    x: pd.DataFrame, y: np.ndarray, seed: int = 0
) -> Callable[[pd.DataFrame], np.ndarray]:
    """8 or 64 leaves, stopped early on a seventh of the rows; the better is refitted on all."""
    import lightgbm as lgb

    classes, codes = np.unique(y, return_inverse=True)
    settings = {
        "learning_rate": 0.1 if len(y) >= 20_000 else 0.05,
        "feature_fraction": 0.7,
        "lambda_l2": 3,
        "min_data_in_leaf": 10,
        "seed": seed,
        "verbose": -1,
        "objective": "binary",
    }
    if len(classes) > 2:
        settings |= {"objective": "multiclass", "num_class": len(classes)}

    def tune() -> lgb.Booster:
        held = np.random.default_rng(seed).permutation(len(y)) % 7 == 0
        inner, trials = lgb.Dataset(x[~held], codes[~held]), []
        check = inner.create_valid(x[held], codes[held])
        for leaves in (8, 64):
            stop = lgb.early_stopping(PATIENCE, verbose=False)
            sized = settings | {"num_leaves": leaves}
            trial = lgb.train(sized, inner, MOST_ROUNDS, [check], callbacks=[stop])
            trials.append((*trial.best_score["valid_0"].values(), leaves, trial.best_iteration))
        _, leaves, rounds = min(trials)
        return lgb.train(settings | {"num_leaves": leaves}, lgb.Dataset(x, codes), rounds)

    model = tune()

    def probabilities(new: pd.DataFrame) -> np.ndarray:
        p = model.predict(new)
        return p if p.ndim == 2 else np.column_stack([1 - p, p])

    return probabilities


def tuned_lightgbm(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> tuple[np.ndarray, float]:
    """`tune_lightgbm`, for one target."""
    probabilities, seconds = clock(tune_lightgbm, x, y)
    return probabilities(new), seconds


def default_lightgbm(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> tuple[np.ndarray, float]:
    """LightGBM's defaults, with native categories."""
    from lightgbm import LGBMClassifier

    model, seconds = clock(LGBMClassifier(verbose=-1, random_state=0).fit, x, y)
    return model.predict_proba(new), seconds


def catboost(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> tuple[np.ndarray, float]:
    """CatBoost's defaults, on one-hot categories."""
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(verbose=False, allow_writing_files=False)
    _, seconds = clock(model.fit, _one_hot(x), y)
    return model.predict_proba(_one_hot(new)), seconds


RIVALS = {
    "majority": majority,
    "tuned LightGBM": tuned_lightgbm,
    "CatBoost": catboost,
}
_EVERY = RIVALS | {"default LightGBM": default_lightgbm}


def run_rival(
    name: str, x: pd.DataFrame, y: np.ndarray, held: np.ndarray
) -> tuple[list[np.ndarray], float]:
    """Each target's probabilities for the `held` rows, and the seconds of all the fits."""
    probabilities, seconds = [], 0.0
    for column in y.T:
        seen = np.unique(column[~held])
        rival = _EVERY[name] if len(seen) > 1 else majority
        p, spent = rival(x[~held], column[~held], x[held])
        probabilities.append(p @ np.eye(column.max() + 1)[seen])
        seconds += spent
    return probabilities, seconds


def score(truth: np.ndarray, probabilities: list) -> dict[str, float]:
    """Every method decides alike: each target's likeliest class. Probabilities floor at 1e-4."""
    probabilities = [np.asarray(p, float) for p in probabilities]
    hits = np.column_stack([p.argmax(axis=1) for p in probabilities]) == truth
    given = [p[np.arange(len(p)), column] for p, column in zip(probabilities, truth.T)]
    return {
        "hamming": hits.mean(),
        "exact": hits.all(axis=1).mean(),
        "log loss": -np.log(np.maximum(given, 1e-4)).mean(),
    }


def three(values: np.ndarray) -> list[str]:
    """A cell for each method's `SCORES`, with the best of each in bold."""
    values = values.round(3)
    best = [*values.max(axis=0)[:2], values.min(axis=0)[2]]
    return [
        " / ".join(f"**{v:.3f}**" if v == b else f"{v:.3f}" for v, b in zip(line, best))
        for line in values
    ]


def _one_hot(x: pd.DataFrame) -> np.ndarray:
    return pd.get_dummies(x).to_numpy(np.float32)
