"""AutoSLEM's joint against a chain of tuned LightGBM models, and decisions by cost."""

import logging

import jax
import numpy as np
import pandas as pd

import slem_jax as sj
from experiments.common import Store, isolated, publish, table
from experiments.dependence.network import majority, scores
from experiments.tables.catalogue import TABLES, classes_of, read_table
from experiments.tables.rivals import tune_lightgbm

SETS = (*TABLES.index[TABLES.rows < 30_000], "yeast", "belae")
SEEDS, BEAM, SCORES = range(3), 16, ("log loss", "exact", "hamming")
FLOOR = 1e-7  # for each label, as in `joint_log_loss`
DEATH = {"injSeverity": {"killed": 10}}


def load(name: str) -> tuple[pd.DataFrame, list[str], np.ndarray, np.ndarray]:
    """A table, its labels' names and classes, and the rows to score on."""
    if name in TABLES.index:
        rows, labels = read_table(name), TABLES.labels[name]
        y = classes_of(name, rows)
    else:
        data = sj.load_dataset(name)
        rows, labels, y = data.to_frame(), list(data.label_names), data.y
    return rows, labels, y, np.random.default_rng(0).permutation(len(rows)) % 5 == 0


def run_ours(name: str, seed: int) -> dict:
    logging.getLogger("slem_jax").setLevel("ERROR")
    rows, labels, y, held = load(name)
    model = sj.fit(sj.AutoSLEM(), jax.random.key(seed), sj.read_dataset(rows[~held], labels))
    found = {"ours": scores(sj.predict_joint(model, rows[held]), y[held])}
    if name == "crashes":
        died = rows["injSeverity"][held] == "killed"
        guesses = (
            sj.predict(model, rows[held], costs=costs)["injSeverity"] == "killed"
            for costs in (None, DEATH)
        )
        found["deaths"] = [
            [int(died.sum()), own[died].mean(), own[~died].mean()] for own in guesses
        ]
    return found


def all_seeds(name: str) -> dict:
    """In one process, so that the seeds share their compiled programs."""
    return {"runs": [run_ours(name, seed) for seed in SEEDS]}


def run_chain(name: str, seed: int) -> dict:
    """Each target given those before it. The beam's paths give the likeliest row and marginals."""
    rows, labels, y, held = load(name)
    x, sizes, n = rows.drop(columns=labels), y.max(axis=0) + 1, held.sum()

    def inputs(places: np.ndarray, before: np.ndarray) -> pd.DataFrame:
        given = {
            f"label {j}": pd.Categorical(own, range(k))
            for j, (own, k) in enumerate(zip(before.T, sizes))
        }
        return x.iloc[places].reset_index(drop=True).assign(**given)

    training, test = np.flatnonzero(~held), np.flatnonzero(held)
    paths, mass, log_prob = np.zeros((n, 1, 0), int), np.ones((n, 1)), np.zeros(n)
    for j, size in enumerate(sizes):
        model = tune_lightgbm(inputs(training, y[training, :j]), y[training, j], seed)
        seen = np.eye(size)[np.unique(y[training, j])]
        p = model(inputs(test, y[test, :j])) @ seen
        log_prob += np.log(np.maximum(p[np.arange(n), y[test, j]], FLOOR))
        p = model(inputs(np.repeat(test, mass.shape[1]), paths.reshape(mass.size, j))) @ seen
        grown = (mass[..., None] * p.reshape(*mass.shape, size)).reshape(n, -1)
        kept, every = np.argsort(-grown, axis=1)[:, :BEAM], np.arange(n)[:, None]
        paths, mass = np.dstack([paths[every, kept // size], kept % size]), grown[every, kept]
    likeliest = [
        np.einsum("nb,nbk->nk", mass, np.eye(k)[paths[..., j]]).argmax(1)
        for j, k in enumerate(sizes)
    ]
    return {
        "log loss": -log_prob.mean(),
        "exact": (paths[:, 0] == y[test]).all(axis=1).mean(),
        "hamming": (np.column_stack(likeliest) == y[test]).mean(),
    }


def cell(runs: list[dict]) -> str:
    return " / ".join(f"{np.mean([run[score] for run in runs]):.3f}" for score in SCORES)


def main() -> None:
    store, lines = Store("dependence_tables"), []
    for name in SETS:
        ours = store.get(name, isolated, "experiments.dependence.tables", "all_seeds", name)["runs"]
        chain = [store.get(f"{name} chain {seed}", run_chain, name, seed) for seed in SEEDS]
        _, _, y, held = load(name)
        own = cell([run["ours"] for run in ours])
        lines.append([name, cell([majority(y[~held], y[held])]), cell(chain), own])
        if name == "crashes":
            (deaths, found, alarms), (_, costly, more) = np.mean(
                [r["deaths"] for r in ours], axis=0
            )
    publish(
        "dependence_tables",
        "AutoSLEM against a chain of boosted trees",
        "Whole-row log loss / exact match / Hamming score on a fifth of the rows, as means of "
        "three seeds. Each score has the decision that suits it. The chain has a tuned LightGBM "
        f"model for each target, given the targets before it, and decides by a beam of {BEAM}.",
        table(["set", "majority guess", "LightGBM chain", "`AutoSLEM()`"], lines),
        f"Of the {deaths:.0f} deaths among crashes' test rows, the default decision finds "
        f"{found:.0%}, and raises a false alarm for {alarms:.1%} of the survivors. With "
        f"`costs={DEATH}` those are {costly:.0%} and {more:.1%}.",
        command="python -m experiments.dependence.tables",
    )


if __name__ == "__main__":
    main()
