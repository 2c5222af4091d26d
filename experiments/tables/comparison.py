"""AutoSLEM against the majority guess, tuned LightGBM and CatBoost, on the same folds."""

import logging

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, clock, isolated, publish, table
from experiments.tables.catalogue import TABLES, as_dataset, classes_of, read_table, scored_folds
from experiments.tables.rivals import RIVALS, SCORES, run_rival, score, three

LARGE = 50_000
PEER = "tuned LightGBM"
TIMES = [PEER, "AutoSLEM", "warm", "/ LightGBM", "our peak GiB"]


def run_ours(name: str, effort: float = 1.0) -> dict:
    """In a process of its own, so that the first fit compiles and the memory is its own."""
    logging.getLogger("slem_jax").setLevel("ERROR")
    rows, folds = read_table(name), []

    def fit_and_predict(held: np.ndarray) -> tuple:
        model = sj.fit(sj.AutoSLEM(effort=effort), jax.random.key(0), as_dataset(name, rows[~held]))
        return model, sj.predict_proba(model, rows[held])

    for held in scored_folds(name):
        (model, marginals), seconds = clock(fit_and_predict, held)
        truth, everyone = classes_of(name, rows[held]), np.arange(held.sum())
        joint, sets = sj.predict_joint(model, rows[held]), sj.predict_sets(model, rows[held], 0.9)
        folds.append(
            score(truth, marginals)
            | {
                "seconds": seconds,
                "joint exact": float(sj.exact_match(truth, joint.decide())),
                "coverage": [float(s[everyone, c].mean()) for s, c in zip(sets, truth.T)],
                "accuracy": sj.dimension_scores(truth, joint.decide("hamming")).tolist(),
                "size": [float(s.sum(axis=1).mean()) for s in sets],
            }
        )
    return {"folds": folds}


def time_theirs(name: str, rival: str = PEER) -> dict:
    """A rival on the first fold, timed as `run_ours` is."""
    rows, held = read_table(name), scored_folds(name)[0]
    x, y = rows.drop(columns=TABLES.labels[name]), classes_of(name, rows)
    (probabilities, _), seconds = clock(run_rival, rival, x, y, held)
    return score(y[held], probabilities) | {"seconds": seconds}


def time_peer(store: Store, name: str) -> dict:
    """Time tuned LightGBM in a new process."""
    return store.get(f"{name} {PEER}", isolated, __name__, "time_theirs", name)


def run_theirs(name: str, rival: str, held: np.ndarray) -> dict:
    rows = read_table(name)
    y = classes_of(name, rows)
    probabilities, seconds = run_rival(rival, rows.drop(columns=TABLES.labels[name]), y, held)
    return score(y[held], probabilities) | {"seconds": seconds}


def main(names: list[str]) -> None:
    kept, own, runs, memory = Store("tables_rivals", kept=True), Store("tables"), {}, {}
    for name in names:
        runs[name] = {
            rival: [
                kept.get(f"{name} {rival} {fold}", run_theirs, name, rival, held)
                for fold, held in enumerate(scored_folds(name))
            ]
            for rival in RIVALS
        }
        time_peer(own, name)
        ours = own.get(name, isolated, __name__, "run_ours", name)
        runs[name]["AutoSLEM"], memory[name] = ours["folds"], ours["gib"]

    def mean(name: str, method: str, measure: str) -> np.ndarray:
        return np.mean([fold[measure] for fold in runs[name][method]], axis=0)

    methods, scores, times, sets = [*RIVALS, "AutoSLEM"], [], [], []
    large = [name for name in names if TABLES.rows[name] > LARGE]
    lines = {f"{name}, {TABLES.rows[name]:,}": [name] for name in names}
    lines |= {
        "mean past 50,000 rows": large,
        "mean of the others": [n for n in names if n not in large],
    }
    for title, group in filter(lambda line: line[1], lines.items()):
        values = np.mean(
            [[[mean(n, m, s) for s in SCORES] for m in methods] for n in group], axis=0
        )
        ours, peer = values[-1], values[methods.index(PEER)]
        lead = f"{ours[0] - peer[0]:+.4f} / {ours[1] - peer[1]:+.4f} / {ours[2] / peer[2] - 1:+.1%}"
        joint = np.mean([mean(name, "AutoSLEM", "joint exact") for name in group])
        scores.append([title, *three(values), lead, f"{joint:.3f}"])
    for name in names:
        first, *later = (fold["seconds"] for fold in runs[name]["AutoSLEM"])
        peer, warm = time_peer(own, name)["seconds"], f"{min(later):.1f}" if later else ""
        seconds = [f"{peer:.1f}", f"{first:.1f}", warm]
        times.append([name, *seconds, f"{first / peer:.2f}", f"{memory[name]:.1f}"])
        if TABLES.rows[name] > 5000:
            each = (mean(name, "AutoSLEM", part) for part in ("coverage", "accuracy", "size"))
            sets.append([name, *(", ".join(f"{v:.3f}" for v in values) for values in each)])
    publish(
        "tables",
        "AutoSLEM against gradient boosting on ten tables",
        "Hamming score / exact match / log loss; the best of each is bold. Every method picks each "
        "target's likeliest class, and probabilities are floored at 1e-4. The rows are shuffled "
        "into five folds: all are scored up to 5,000 rows, and the first alone above that. The "
        "last column lets AutoSLEM pick the likeliest whole row, which the rivals cannot.",
        "The rivals fit one model a target. Tuned LightGBM has native categories, 8 or 64 leaves, "
        "a rate of .05 (.1 from 20,000 rows), 70% of the columns, L2 of 3, 10 rows a leaf and at "
        "most 1,000 rounds; it stops early on a seventh of the training rows, and the better size "
        "is refitted on all. CatBoost has its defaults, on one-hot categories.",
        table(["table, rows", *methods, f"against {PEER}", "exact, by the joint"], scores),
        "## Time and memory",
        "Seconds in a new process to read the first fold's training rows from a DataFrame, fit all "
        "the targets and predict the rest, with compiling. LightGBM has two threads. Both are "
        "timed in one run.",
        table(["table", *TIMES], times),
        "## 90% prediction sets",
        table(
            ["table", "coverage, by target", "the likeliest class alone", "classes in a set"], sets
        ),
    )
