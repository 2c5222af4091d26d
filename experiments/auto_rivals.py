"""AutoSLEM against tree ensembles with their defaults, on the papers' benchmarks.

python -m experiments.auto_rivals [SET ...]
"""

import sys

import jax
import numpy as np
from lightgbm import LGBMClassifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

import slem_jax as sj
from experiments.common import RESULTS, Store, publish, table

MAIN = ("jura", "edm", "enb", "belae", "rf1", "adult")
LATER = ("solar_flare", "thyroid", "oes10", "scm20d-q4")
FOLDS_RUN = {"rf1": 1, "adult": 1, "thyroid": 1, "scm20d-q4": 1}  # of ten, for time
METHODS = ("AutoSLEM", "majority", "random forest", "extra trees", "LightGBM")
SCORES = ("hamming", "exact", "joint exact", "log loss")
BINS = 10


def fit_rival(name: str, x: np.ndarray, y: np.ndarray) -> list:
    """Default settings, 100 trees, all cores."""
    if name == "majority":
        return [DummyClassifier().fit(x, c) for c in y.T]
    if name == "extra trees":
        return [ExtraTreesClassifier(n_jobs=-1, random_state=0).fit(x, y)]
    if name == "random forest":
        return [RandomForestClassifier(n_jobs=-1, random_state=0).fit(x, c) for c in y.T]
    return [LGBMClassifier(verbose=-1, random_state=0).fit(x, c) for c in y.T]


def rival_probabilities(models: list, x: np.ndarray, space: sj.LabelSpace) -> list[np.ndarray]:
    if len(models) == 1:
        parts = zip(models[0].classes_, models[0].predict_proba(x))
    else:
        parts = ((model.classes_, model.predict_proba(x)) for model in models)
    return [p[:, : len(seen)] @ np.eye(k)[seen] for (seen, p), k in zip(parts, space.classes)]


def run_fold(method: str, data: sj.Dataset, held: np.ndarray) -> dict:
    x, y = data.x[~held].astype(np.float32), data.y[~held]
    x_new, truth = data.x[held].astype(np.float32), data.y[held]
    if method != "LightGBM":  # which has its own way with missing values
        means = np.nanmean(x, axis=0)
        x, x_new = (np.where(np.isnan(part), means, part) for part in (x, x_new))
    if method == "AutoSLEM":
        key = jax.random.key(0)
        model = sj.fit(sj.AutoSLEM(), key, x, y, space=data.space)
        proba = [np.asarray(p) for p in sj.predict_proba(model, x_new)]
        joint = np.asarray(sj.predict(model, x_new, loss="subset"))
    else:
        models = fit_rival(method, x, y)
        proba, joint = rival_probabilities(models, x_new, data.space), None
    marginal = np.stack([p.argmax(axis=1) for p in proba], axis=1)
    confidence = np.stack([p.max(axis=1) for p in proba], axis=1).ravel()
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    sums = (None, confidence, (marginal == truth).ravel())
    return {
        "hamming": float(sj.hamming_score(truth, marginal)),
        "exact": float(sj.exact_match(truth, marginal)),
        "joint exact": float(sj.exact_match(truth, marginal if joint is None else joint)),
        "log loss": float(sj.log_loss(truth, proba)),
        "reliability": [np.bincount(bins, weights, BINS) for weights in sums],
    }


def run_set(store: Store, name: str) -> dict[str, list[dict]]:
    data = sj.load_dataset(name)
    folds = data.folds
    if folds is None:
        folds = np.random.default_rng(0).permutation(len(data.y)) % 10
    return {
        method: [
            store.get(f"{name} {method} {fold}", run_fold, method, data, folds == fold)
            for fold in range(FOLDS_RUN.get(name, 10))
        ]
        for method in METHODS
    }


def score_table(results: dict, names: list[str], metric: str) -> str:
    sign, digits = -1 if metric == "log loss" else 1, 3
    values = np.array(
        [[np.mean([f[metric] for f in results[n][m]]) for m in METHODS] for n in names]
    )
    labels = [f"{n} ({FOLDS_RUN[n]} of 10 folds)" if n in FOLDS_RUN else n for n in names]
    rows = []
    for label, line in [*zip(labels, values), ("mean", values.mean(axis=0))]:
        best_rival = sign * np.max(sign * line[1:])
        cells = [
            f"**{v:.{digits}f}**" if sign * v == np.max(sign * line) else f"{v:.{digits}f}"
            for v in line
        ]
        rows.append([label, *cells, f"{line[0] - best_rival:+.{digits}f}"])
    return table([metric, *METHODS, "AutoSLEM - best rival"], rows)


def draw_reliability(results: dict, names: list[str]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 7), layout="constrained")
    for axes, name in zip(figure.subplots(2, 3, sharex=True, sharey=True).flat, names):
        axes.plot([0, 1], [0, 1], color="0.7", linestyle=":")
        for method in METHODS:
            count, confidence, right = np.sum([f["reliability"] for f in results[name][method]], 0)
            shown = count >= 20
            width = 2.5 if method == "AutoSLEM" else 1
            points = (confidence[shown] / count[shown], right[shown] / count[shown])
            axes.plot(*points, marker="o", markersize=3, linewidth=width, label=method)
        axes.set(title=name, xlim=(0.2, 1.02), ylim=(0.2, 1.02))
    figure.axes[0].legend()
    figure.supxlabel("probability given to the predicted class (bins of 20 labels or more)")
    figure.supylabel("share that were right")
    figure.savefig(RESULTS / "reliability.png", dpi=80)


def main(names: list[str]) -> None:
    store = Store("auto_rivals")
    results = {name: run_set(store, name) for name in names}
    sections = [
        "Ten folds, or the first few as marked: the supplied ones, or a seeded shuffle. "
        "The rivals have their default settings "
        "and 100 trees: a random forest and LightGBM for each target, and multi-output extra "
        "trees. Every method picks each target's likeliest class, but in 'joint exact', where "
        "AutoSLEM picks the likeliest whole row."
    ]
    for title, group in (
        ("The six main benchmarks", MAIN),
        ("Further sets", LATER),
    ):
        if present := [name for name in group if name in results]:
            sections += [f"## {title}", *(score_table(results, present, m) for m in SCORES)]
    if set(MAIN) <= set(results):
        draw_reliability(results, list(MAIN))
        sections += ["## Reliability", "![Confidence against accuracy](reliability.png)"]
    command = f"python -m experiments.auto_rivals {' '.join(names)}"
    publish("auto_rivals", "AutoSLEM on the papers' benchmarks", *sections, command=command)


if __name__ == "__main__":
    main(sys.argv[1:] or [*MAIN, *LATER])
