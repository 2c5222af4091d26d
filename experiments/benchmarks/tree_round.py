"""A round of boosting beside LightGBM's, on the same rows, depth, columns and outputs."""

import jax
import numpy as np

import slem_jax as sj
from experiments.common import clock, publish, table
from slem_jax.auto.learner import Task
from slem_jax.auto.trees import bins_for
from slem_jax.core.fitting.holdout import make_holdout
from slem_jax.core.programs import Stages
from slem_jax.extend import Rows

CASES = ((20_000, 6, 2), (20_000, 6, 8), (100_000, 8, 2), (100_000, 8, 8))  # rows, depth, classes
FEATURES, FEW, MANY = 20, 5, 45  # the difference between so many rounds leaves out the setting up


def ours(x: np.ndarray, y: np.ndarray, depth: int, rounds: int) -> tuple[float, float]:
    """The first time, and the warm one."""
    rows = jax.device_put(Rows(x, y[:, None], np.ones(len(y), np.float32)))
    holdout = jax.jit(make_holdout, static_argnums=(1, 2))(rows, 64, 1)
    task = Task(rows, sj.LabelSpace((int(y.max()) + 1,)), holdout)
    trees = sj.BoostedTrees(members=1, rounds=rounds, depth=depth, columns=12, learning_rate=0.05)

    def run() -> object:
        stages = Stages()
        return stages.finish(trees.stage(stages, jax.random.key(0), task, []))

    (fit, first), warm = clock(run), min(clock(run)[1] for _ in range(2))
    assert fit.scorer.rounds[0] >= rounds - 1, "it stopped early"
    return first, warm


def theirs(x: np.ndarray, y: np.ndarray, depth: int, rounds: int) -> float:
    import lightgbm as lgb

    bins = bins_for(len(y), 12)
    settings = {"max_depth": depth, "num_leaves": 2**depth, "max_bin": bins, "learning_rate": 0.05}
    settings |= {"feature_fraction": 0.6, "num_threads": 2, "verbose": -1, "objective": "binary"}
    if y.max() > 1:
        settings |= {"objective": "multiclass", "num_class": int(y.max()) + 1}
    data = lgb.Dataset(x, y, params=settings).construct()
    return min(clock(lgb.train, settings, data, rounds)[1] for _ in range(2))


def main() -> None:
    rng, lines = np.random.default_rng(0), []
    for rows, depth, classes in CASES:
        x = rng.normal(size=(rows, FEATURES)).astype(np.float32)
        logits = np.sin(x) @ rng.normal(size=(FEATURES, classes)) + rng.gumbel(size=(rows, classes))
        y = logits.argmax(axis=1).astype(np.int32)
        (_, few), (first, many) = (ours(x, y, depth, rounds) for rounds in (FEW, MANY))
        peer = theirs(x, y, depth, MANY) - theirs(x, y, depth, FEW)
        each = (f"{1000 * seconds / (MANY - FEW):.1f}" for seconds in (many - few, peer))
        ratio, compiling = f"{(many - few) / peer:.2f}", f"{first - many:.1f}"
        lines.append([f"{rows:,}", depth, classes, *each, ratio, compiling])
    publish(
        "tree_round",
        "A round of boosting",
        f"Warm milliseconds for one round, on 12 of {FEATURES} synthetic features, binned alike. "
        "We grow one tree for all the classes. LightGBM, with two threads, grows one for two "
        "classes, and else one for each.",
        table(["rows", "depth", "classes", "ours", "LightGBM", "ratio", "compiling (s)"], lines),
        command="python -m experiments.benchmarks tree_round",
    )
