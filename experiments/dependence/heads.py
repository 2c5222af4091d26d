"""A head with 32 components against one with none, behind one network."""

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, publish, table
from experiments.dependence.network import Recipe, hold_out, majority, scores, standardised, train

SETS, SEEDS, COMPONENTS = ("yeast", "scene", "enron", "scm20d-q4"), range(3), 32
SCORES = ("log loss", "exact", "hamming")


def agreement(joint: sj.Joint) -> list[float]:
    """How often the approximate `decide` and `top(5)` find what scoring every combination does."""
    every = np.array(list(np.ndindex(joint.space.classes)), np.int32)
    rows = jax.tree.map(lambda part: part[:200], joint)
    best = every[np.argsort(-np.asarray(rows.log_mass(every)), axis=1)[:, :5]]
    found = np.asarray(rows.top(5)[0])
    among = (found[:, :, None] == best[:, None]).all(axis=3).any(axis=1)
    return [(np.asarray(rows.decide()) == best[:, 0]).all(axis=1).mean(), among.mean()]


def run(name: str, components: int | None, seed: int) -> dict:
    data, key, recipe = sj.load_dataset(name), jax.random.key(seed), Recipe()
    test = np.random.default_rng(0).permutation(len(data.y)) % 5 == 0
    rows = standardised(data, ~test)
    inner, held = hold_out(seed, rows.take(~test))
    head = sj.Head(key, data.space, y=inner.y, components=components)
    joint = head.joint(recipe.apply(train(recipe, key, head, inner, held)[0], rows.x[test]))
    found = scores(joint, data.y[test]) | {"majority": majority(inner.y, data.y[test])}
    return found | ({"agreement": agreement(joint)} if components and name == "yeast" else {})


def main() -> None:
    store, lines, agreed = Store("dependence_heads"), [], []
    for name in SETS:
        runs = [
            [store.get(f"{name} {c} {s}", run, name, c, s) for s in SEEDS]
            for c in (None, COMPONENTS)
        ]
        agreed += [run["agreement"] for run in runs[1] if "agreement" in run]
        guess, plain, mixed = (
            np.mean([[run[score] for score in SCORES] for run in own], axis=0)
            for own in ([run["majority"] for run in runs[0]], *runs)
        )
        cells = [" / ".join(f"{v:.3f}" for v in own) for own in (guess, plain, mixed)]
        change = f"{mixed[0] / plain[0] - 1:+.1%} / " + " / ".join(
            f"{v:+.3f}" for v in (mixed - plain)[1:]
        )
        lines.append([name, *cells, change])
    decide, top = np.mean(agreed, axis=0)
    publish(
        "dependence_heads",
        "Components behind a network",
        "Whole-row log loss / exact match / Hamming score on a fifth of the rows, as means of "
        "three seeds. Each score has the decision that suits it. The network has one ReLU layer of "
        "512, with dropout of 0.1 before it and 0.5 after. AdamW trains it at 1e-3 with a decay of "
        "0.05, in batches of 64, and 15% of the training rows choose the epoch.",
        table(
            ["set", "majority guess", "no components", f"{COMPONENTS} components", "change"], lines
        ),
        f"yeast has 16,384 combinations, so `decide` and `top` are approximate there. On 200 test "
        f"rows for each seed, `decide` finds the likeliest combination for {decide:.1%}, and "
        f"`top(5)` finds {top:.1%} of the five likeliest.",
        command="python -m experiments.dependence.heads",
    )


if __name__ == "__main__":
    main()
