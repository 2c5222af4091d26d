"""`Calibrated` over LightGBM or logistic regression on ten sets, beside the model alone."""

import logging

import jax
import numpy as np

import slem_jax as sj
from experiments.calibrated.probabilities import SEEDS, SETS, probabilities_of
from experiments.common import Store, publish, table

FLOOR = 1e-7  # on the model's own probabilities, so that one exact 0 does not decide


def scores(joint: sj.Joint, truth: np.ndarray) -> list[float]:
    """Return the whole-row log loss, the likeliest row's exact match, and the log loss."""
    return [
        float(sj.joint_log_loss(truth, joint)),
        float(sj.exact_match(truth, joint.decide())),
        float(sj.log_loss(truth, joint.marginals())),
    ]


def run(name: str, seed: int) -> dict[str, list[float]]:
    held_out, y, new, truth, space = probabilities_of(name, seed)
    layer = sj.fit(sj.Calibrated(), jax.random.key(seed), held_out, y, space=space)
    counts = [np.bincount(own, minlength=k) + 0.5 for own, k in zip(y.T, space.classes)]
    guess = [np.tile(own / own.sum(), (len(truth), 1)) for own in counts]
    return {
        "majority guess": scores(sj.Joint.independent(guess), truth),
        "the model alone": scores(sj.Joint.independent([p + FLOOR for p in new]), truth),
        "with `Calibrated`": scores(sj.predict_joint(layer, new), truth),
    }


def main() -> None:
    logging.getLogger("slem_jax").setLevel("ERROR")
    store, lines = Store("calibrated_scores"), []
    for name in SETS:
        runs = [store.get(f"{name} {seed}", run, name, seed) for seed in SEEDS]
        means = {title: np.mean([own[title] for own in runs], axis=0) for title in runs[0]}
        lines.append([name, *(" / ".join(f"{v:.3f}" for v in own) for own in means.values())])
    publish(
        "calibrated_scores",
        "A joint over another model's probabilities",
        "Each cell is the whole-row log loss / the exact match of the likeliest row / the "
        "marginals' log loss, as means of three seeds. The model is one LightGBM a target, with 12 "
        "leaves and stopped early. On the two sets of text it is one logistic regression a target "
        "on frozen all-MiniLM-L6-v2 embeddings, which has no seed. `Calibrated` is fitted to its "
        "probabilities from five folds of the training rows. The test rows are a random fifth, or "
        "the set's own.",
        table(["set", *means], lines),
        command="python -m experiments.calibrated.scores",
    )


if __name__ == "__main__":
    main()
