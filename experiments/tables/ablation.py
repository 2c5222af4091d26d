"""What each learner adds to `AutoSLEM`, on splits of the first fold's training rows.

python -m experiments.tables.ablation [TABLE[:ROWS] ...]
"""

import sys

import jax
import numpy as np
import pandas as pd

import slem_jax as sj
from experiments.common import Store, publish, table
from experiments.tables.catalogue import TABLES, classes_of, read_table, scored_folds
from experiments.tables.rivals import SCORES, score
from slem_jax.auto.learner import Task
from slem_jax.auto.method import BAG_ROWS, FOREST_ROWS
from slem_jax.auto.portfolio import _gather, _hold_out
from slem_jax.core.fitting.layer import _calibrate
from slem_jax.core.programs import Stages
from slem_jax.extend import Rows

LEARNERS = ("LearnedKernel", "RandomForest", "Networks", "BoostedTrees")
DEFAULT = ("diamonds", "bird_strikes", "coil2000", "anuran")
DEFAULT += ("cardiotocography:256", "hydraulic:256", "water_quality:256")
DRAWS, KEY = 5, jax.random.key(0)  # draws of a table that is cut down


def one_split(rows: Rows, held: Rows, space: sj.LabelSpace) -> dict[str, dict]:
    """Each of the default's learners is fitted once, with no trial, and calibrated in turn."""
    n, d = rows.x.shape
    shape = (n if n <= FOREST_ROWS else max(n, BAG_ROWS), d)  # a split must not lose the bags
    portfolio, stages = sj.AutoSLEM().plan(KEY, space, shape, None).blocks, Stages()
    keys, holdout = _hold_out(portfolio, KEY, rows, space, work="brief")
    task = Task(rows, space, holdout)
    fits = [own.stage(stages, key, task, []) for own, key in zip(portfolio.learners, keys)]
    names = [type(learner).__name__ for learner in portfolio.learners]
    fits = dict(zip(names, stages.finish(fits)))
    outputs = {n: jax.jit(lambda f, x: f(x))(fit.scorer, held.x) for n, fit in fits.items()}
    found = {}
    for without in ("", *names):
        kept = [name for name in names if name != without]
        link, rows_held, _ = _gather(portfolio, [fits[name] for name in kept], task, work="brief")
        calibrator, _ = _calibrate(link, [fits[name].held_out for name in kept], rows_held)
        p = np.asarray(calibrator([outputs[name] for name in kept]))
        found[without] = score(held.y, np.split(p, np.cumsum(space.classes)[:-1], axis=1))
    return found


def run(spec: str) -> dict[str, list]:
    name, _, most = spec.partition(":")
    rows, splits = read_table(name)[~scored_folds(name)[0]], []
    y, labels = classes_of(name, rows).astype(np.int32), TABLES.labels[name]
    x = pd.get_dummies(rows.drop(columns=labels)).to_numpy(np.float32)
    every, space = Rows(x, y, np.ones(len(y), np.float32)), sj.LabelSpace(y.max(axis=0) + 1)
    for seed in range(DRAWS if most else 1):
        places = np.random.default_rng(1 + seed).permutation(len(y))
        held = places >= int(most) if most else places % 5 == 0
        splits.append(one_split(every.take(~held), every.take(held), space))
    return {w: [np.mean([own[w][s] for own in splits]) for s in SCORES] for w in splits[0]}


def main(specs: list[str]) -> None:
    store, lines = Store("tables_ablation"), []
    for spec in specs:
        found = store.get(spec, run, spec)
        hamming, _, loss = found[""]
        cells = [
            f"{found[n][0] - hamming:+.4f} / {found[n][2] / loss - 1:+.1%}" if n in found else ""
            for n in LEARNERS
        ]
        lines.append([spec.replace(":", ", cut to "), f"{hamming:.3f} / {loss:.3f}", *cells])
    publish(
        "tables_ablation",
        "What each learner adds",
        "Hamming score / log loss with all the learners that `AutoSLEM()` has at that size, and "
        "the change when one is left out. They train on four fifths of the first fold's training "
        f"rows, and are scored on the rest. A table that is cut down is drawn {DRAWS} times. "
        "Categories are one-hot, and the kernel has no trial to pass.",
        table(["table", "all", *(f"without `{name}`" for name in LEARNERS)], lines),
        command="python -m experiments.tables.ablation",
    )


if __name__ == "__main__":
    main(sys.argv[1:] or list(DEFAULT))
