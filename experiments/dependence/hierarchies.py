"""Three ways to keep a hierarchy behind one network, on four sets with their own test files."""

import dataclasses
import logging

import jax
import numpy as np
from sklearn.metrics import average_precision_score

import slem_jax as sj
from experiments.common import Store, publish, table
from experiments.dependence.network import Recipe, hold_out, standardised, train

COMPONENTS = 32
LARGEST = "cellcycle_go"  # with 4,125 nodes, it gets no components
PUBLISHED = {"imclef07a": 0.956, "cellcycle_fun": 0.255, "diatoms": 0.758, "cellcycle_go": 0.413}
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
# The best of those on each set's validation rows. The two cellcycle sets have the same features.
CHOSEN = {
    "imclef07a": "deep, little dropout",
    "cellcycle_fun": "deep",
    "diatoms": "deep, little dropout",
    "cellcycle_go": "deep",
}
HEADS = {  # whether each has the rules, and its components
    "plain head": (False, None),
    "head with rules": (True, None),
    f"head with rules and {COMPONENTS} components": (True, COMPONENTS),
}
COLUMNS = ["validation precision", "average precision", "exact match", "log loss", "broken"]


def precision(data: sj.Dataset, marginals: list, y: np.ndarray) -> float:
    """Return the micro average precision, without the nodes that every row has."""
    scored = ~data.y.all(axis=0)
    present = np.hstack(marginals)[:, 1::2]
    return average_precision_score(y[:, scored], present[:, scored], average="micro")


def measure(data: sj.Dataset, validation: tuple, joint: sj.Joint) -> list[float]:
    """Return `COLUMNS`, from the validation rows' marginals and labels and the test rows' joint."""
    y, answers = data.y[data.folds == 1], [joint.decide(loss) for loss in ("subset", "hamming")]
    return [
        precision(data, *validation),
        precision(data, joint.marginals(), y),
        float(sj.exact_match(y, answers[0])),
        float(sj.joint_log_loss(y, joint)),
        sum(int(np.sum(~data.space.allows(labels))) for labels in answers),
    ]


def run(name: str, title: str) -> dict[str, list[float]]:
    """Train under one head, and score it. The plain head also serves `Calibrated` and the guess."""
    data, key = sj.load_dataset(name), jax.random.key(0)
    (recipe, steps, ranks), (rules, components) = NETWORKS[CHOSEN[name]], HEADS[title]
    rows = standardised(data, data.folds == 0, ranks)
    (training, held), test = hold_out(0, rows.take(data.folds == 0)), rows.take(data.folds == 1)
    recipe = dataclasses.replace(recipe, epochs=round(steps * recipe.batch / len(training.x)))
    space = data.space if rules else data.space.classes
    head = sj.Head(key, space, training.y, components=components)
    params, _ = train(recipe, key, head, training, None)
    validation, joint = (head.joint(recipe.apply(params, part.x)) for part in (held, test))
    found = {title: measure(data, (validation.marginals(), held.y), joint)}
    if rules:
        return found
    shares = [head.joint(np.tile(head.bias, (len(part.y), 1))) for part in (held, test)]
    found = {"majority guess": measure(data, (shares[0].marginals(), held.y), shares[1])} | found

    def layer(picked: slice) -> object:
        return sj.fit(sj.Calibrated(), key, validation[picked], held.y[picked], space=data.space)

    # For its validation score, each half of the validation rows is answered by a fit to the other.
    half = len(held.y) // 2
    first, second = slice(half), slice(half, 2 * half)
    both = [
        sj.predict_proba(layer(a), validation[b]) for a, b in ((second, first), (first, second))
    ]
    crossed = [np.vstack(parts) for parts in zip(*both)], held.y[: 2 * half]
    calibrated = measure(data, crossed, sj.predict_joint(layer(slice(None)), joint))
    return found | {"plain head, then `Calibrated`": calibrated}


def main() -> None:
    logging.getLogger("slem_jax").setLevel("ERROR")
    store, lines = Store("dependence_hierarchies"), []
    for name, published in PUBLISHED.items():
        for head, (_, components) in HEADS.items():
            if components and name == LARGEST:
                continue
            for title, (*found, broken) in store.get(f"{name} {head}", run, name, head).items():
                lines.append([name, title, *(f"{v:.3f}" for v in found), broken])
        lines.append([name, "C-HMCNN, as published", "", published, "", "", ""])
    publish(
        "dependence_hierarchies",
        "Four hierarchies",
        "Each set has one network, trained with one seed on 85% of the training rows. The other "
        "15% give the first score, and fit `Calibrated`. The other scores are on the set's own "
        "test file. Average precision is over all rows and nodes together, without the nodes that "
        "every row has, and the log loss is of whole rows. The last column counts the answers that "
        "break the hierarchy, under the default loss and the Hamming loss together. C-HMCNN was "
        "trained on the validation rows too. "
        "Components were not tried on the Gene Ontology.",
        table(["set", "ending", *COLUMNS], lines),
        command="python -m experiments.dependence.hierarchies",
    )


if __name__ == "__main__":
    main()
