"""SLEM on the supplied folds of Jura, Rf1 and Adult, beside the paper's Table 2."""

import jax
import numpy as np

import slem_jax as sj
from experiments.common import METRICS, Store, clock, isolated, publish, table, triple

PUBLISHED = {
    "jura": (0.717, 0.552, 0.883),
    "rf1": (0.927, 0.581, 0.877),
    "adult": (0.696, 0.288, 0.624),
}


def scores(name: str) -> dict:
    """Each fold's scores at both gamma2. On a small set the codebook matters: average five keys."""
    data = sj.load_dataset(name)
    keys = [jax.random.key(seed) for seed in range(5 if len(data.y) < 1000 else 1)]
    grid = {"gamma2": [2 / sj.make_grouping(data.space).size, 1.0], "key": keys}
    result, seconds = clock(sj.sweep, sj.SLEM(decoder="lomp"), grid, keys[0], data)
    return {
        gamma2: {m: result.scores[m][index].mean(axis=0).tolist() for m in METRICS}
        for index, gamma2 in enumerate(("2/s", "1"))
    } | {"seconds": seconds}


def saved_scores(name: str) -> dict:
    """`scores`, from a process of its own so that its memory can be measured."""
    return Store("slem_scores").get(name, isolated, "experiments.slem_scores", "scores", name)


def main() -> None:
    rows = []
    for name, paper in PUBLISHED.items():
        rows.append([name, "Table 2", triple(dict(zip(METRICS, paper))), ""])
        for gamma2 in ("2/s", "1"):
            ours = saved_scores(name)[gamma2]
            gaps = " / ".join(f"{np.mean(ours[m]) - p:+.3f}" for m, p in zip(METRICS, paper))
            rows.append(["", f"gamma2 = {gamma2}", triple(ours), gaps])
    publish(
        "slem_scores",
        "SLEM against the paper's Table 2",
        '`SLEM(decoder="lomp")`. '
        "Means over the ten supplied folds, in float32; Jura also over five keys. "
        "The authors' code scales its threshold so that its gamma2 = 1 is 2/s in the formula.",
        table(["set", "", "Hamming / exact / sub-exact", "ours - paper"], rows),
    )


if __name__ == "__main__":
    main()
