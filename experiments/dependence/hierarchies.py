"""A head with components and a hierarchy, on three sets that have their own test files."""

import dataclasses
import logging

import jax
import numpy as np
from sklearn.metrics import average_precision_score

import slem_jax as sj
from experiments.common import Store, publish, table
from experiments.dependence.network import Recipe, hold_out, scores, standardised, train

SEEDS, COMPONENTS = range(3), 32
PUBLISHED = {"imclef07a": 0.956, "cellcycle_fun": 0.255, "diatoms": 0.758}
"""C-HMCNN's average precision (Giunchiglia and Lukasiewicz, NeurIPS 2020), from its README."""

# Each network's recipe, its number of steps, and whether it sees the features' ranks.
NETWORKS = {
    "wide": (Recipe((1024,), 0.2, 0.7, memory=300), 5000, True),
    "deep": (Recipe((512, 512), 0.2, 0.7, decay=0.3, memory=400), 6000, True),
    "deep, little dropout": (
        Recipe((512, 512), 0.1, 0.3, 2e-3, batch=128, memory=200),
        3000,
        False,
    ),
}
SCORES = ("precision", "exact", "log loss", "broken")


def measure(space: sj.LabelSpace, joint: sj.Joint, y: np.ndarray) -> dict:
    present = np.hstack(joint.marginals())[:, 1::2]
    broken = sum(np.sum(~space.allows(joint.decide(loss))) for loss in ("subset", "hamming"))
    precision = average_precision_score(y, present, average="micro")
    return scores(joint, y) | {"precision": precision, "broken": broken}


def run(name: str, network: str, seed: int, stage: str) -> dict:
    """On validation rows; or on the test file, with the full head or an independent one."""
    data, key, (recipe, steps, ranks) = (
        sj.load_dataset(name),
        jax.random.key(seed),
        NETWORKS[network],
    )
    rows = standardised(data, data.folds == 0, ranks)
    training, scored = (rows.take(data.folds == fold) for fold in (0, 1))
    if stage == "validation":
        training, scored = hold_out(seed, training)
    recipe = dataclasses.replace(
        recipe, epochs=round(steps * recipe.batch / np.sum(data.folds == 0))
    )
    head = sj.Head(key, data.space, training.y, components=COMPONENTS)
    if stage == "independent":
        head = sj.Head(key, data.space.classes, training.y)
    outputs = recipe.apply(train(recipe, key, head, training, None)[0], scored.x)
    return measure(data.space, head.joint(outputs), scored.y)


def guess(name: str) -> dict:
    """The nodes' shares of the training rows, whatever the features."""
    data = sj.load_dataset(name)
    head, y = (
        sj.Head(jax.random.key(0), data.space.classes, data.y[data.folds == 0]),
        data.y[data.folds == 1],
    )
    return measure(data.space, head.joint(np.tile(head.bias, (len(y), 1))), y)


def main() -> None:
    logging.getLogger("slem_jax").setLevel("ERROR")
    store, lines, choices = Store("dependence_hierarchies"), [], []
    for name, published in PUBLISHED.items():
        tried = {
            n: store.get(f"{name} {n}", run, name, n, 0, "validation")["precision"]
            for n in NETWORKS
        }
        best = max(tried, key=tried.get)
        choices.append(
            [name, *(f"**{v:.3f}**" if n == best else f"{v:.3f}" for n, v in tried.items())]
        )
        runs = {"majority guess": [store.get(f"{name} guess", guess, name)]}
        for title, stage in (("independent head", "independent"), ("rules and components", "test")):
            runs[title] = [
                store.get(f"{name} {best} {stage} {s}", run, name, best, s, stage) for s in SEEDS
            ]
        for title, own in runs.items():
            *means, broken = (np.mean([found[score] for found in own]) for score in SCORES)
            lines.append([name, title, *(f"{v:.3f}" for v in means), f"{broken:.0f}"])
        lines.append([name, "C-HMCNN, as published", published, "", "", ""])
    publish(
        "dependence_hierarchies",
        "Three hierarchies",
        "Each set's own test file, as means of three seeds. Average precision is over all rows and "
        "nodes together. The last column counts the predictions that break the hierarchy, under "
        f"the default loss and the Hamming loss together. The full head has {COMPONENTS} "
        "components.",
        table(
            ["set", "method", "average precision", "exact match", "whole-row log loss", "broken"],
            lines,
        ),
        "The network is chosen by its average precision on 15% of the training rows, with the full "
        "head, and then trained on all of them. The independent head gets the same network.",
        table(["set", *NETWORKS], choices),
        command="python -m experiments.dependence.hierarchies",
    )


if __name__ == "__main__":
    main()
