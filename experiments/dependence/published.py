"""A network with the mixture head, beside published multi-label scores on bibtex and scene."""

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, publish, table
from experiments.dependence.network import Recipe, standardised, train
from slem_jax.extend import Rows

SEEDS, COMPONENTS, SCENE_TRAINING = range(3), 32, 1211
SCORES = ("example F1", "subset accuracy", "precision at 1", "whole-row log loss")
PUBLISHED = {
    "bibtex": [
        ["BR-rerank (Li et al. 2019), on its own random split", 0.475, 0.233, "", ""],
        ["SPEN (Belanger and McCallum 2016), on the set's own split", 0.422, "", "", ""],
        ["SLEEC (in Yen et al. 2016), with 5,991 training rows", "", "", 0.651, ""],
    ],
    "scene": [["Bernoulli mixtures (Li et al. 2016), on the set's own split", "", 0.705, "", ""]],
}
RECIPES = {
    "bibtex": Recipe(input_dropout=0.2, dropout=0.7, rate=2e-3, batch=128, epochs=40, memory=200),
    "scene": Recipe(input_dropout=0.6, decay=1.0, epochs=150, memory=400),
}


def word_weights(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each word's strongest squared correlation with a label. Most words say next to nothing."""
    words, labels = ((v - v.mean(axis=0)) / (v.std(axis=0) + 1e-9) for v in (x, y))
    strongest = np.max((words.T @ labels / len(x)) ** 2, axis=1)
    return strongest / np.sqrt(np.mean(strongest**2))


def split(name: str) -> tuple[sj.LabelSpace, Rows, Rows]:
    """The training rows and the test rows. Their scaling is learned from the former."""
    data = sj.load_dataset(name)
    if name == "scene":
        test = np.arange(len(data.y)) >= SCENE_TRAINING
        rows = standardised(data, ~test)
    else:
        test = np.random.default_rng(0).permutation(len(data.y)) % 5 == 0
        x = data.x * word_weights(data.x[~test], data.y[~test])
        rows = Rows(x.astype(np.float32), data.y, np.ones(len(data.y), np.float32))
    return data.space, rows.take(~test), rows.take(test)


def scores(joint: sj.Joint, y: np.ndarray) -> list[float]:
    """Each under the loss that suits it."""
    found = (
        sj.example_f1(y, joint.decide("f1")),
        sj.exact_match(y, joint.decide()),
        sj.precision_at_k(y, joint.marginals()),
        sj.joint_log_loss(y, joint),
    )
    return list(map(float, found))


def run(name: str, components: int | None, seed: int) -> list[float]:
    (space, rows, test), key, recipe = split(name), jax.random.key(seed), RECIPES[name]
    head = sj.Head(key, space, y=rows.y, components=components)
    params, _ = train(recipe, key, head, rows, None)
    return scores(head.joint(recipe.apply(params, test.x)), test.y)


def guess(name: str) -> list[float]:
    """Each label's share of the training rows, whatever the features."""
    _, rows, test = split(name)
    shares = np.float32((rows.y.sum(axis=0) + 0.5) / (len(rows.y) + 1))
    each = [np.tile([1 - share, share], (len(test.y), 1)) for share in shares]
    return scores(sj.Joint.independent(each), test.y)


def main() -> None:
    store, sections = Store("dependence_published"), []
    for name, published in PUBLISHED.items():
        ours = {"the majority guess": store.get(f"{name} guess", guess, name)}
        for title, components in (("independent labels", None), ("the mixture", COMPONENTS)):
            runs = [store.get(f"{name} {components} {s}", run, name, components, s) for s in SEEDS]
            ours[f"our network, with {title}"] = np.mean(runs, axis=0)
        lines = [[title, *(f"{v:.3f}" for v in values)] for title, values in ours.items()]
        sections += [f"## {name}", f"`{RECIPES[name]}`", table(["", *SCORES], published + lines)]
    publish(
        "dependence_published",
        "The mixture head against published multi-label scores",
        f"Means of {len(SEEDS)} seeds, with {COMPONENTS} components in the mixture. Each score has "
        "the decision that suits it. On scene we use the set's own split, of 1,211 training rows "
        "and 1,196 test rows. Our file of bibtex does not mark its split, so we test on a random "
        "fifth of its 7,395 rows; **no published figure is on those same rows**. Each recipe, with "
        "its number of epochs, was chosen on splits of the training rows, and then trained on all "
        "of them. Scene's features are standardised. Each word of bibtex is weighted by its "
        "strongest squared correlation with a label in the training rows.",
        *sections,
        command="python -m experiments.dependence.published",
    )


if __name__ == "__main__":
    main()
