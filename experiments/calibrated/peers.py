"""`Calibrated` beside MAPIE and cleanlab, on the same probabilities. It needs the `peers` extra."""

import logging
import warnings

import jax
import numpy as np
from sklearn.metrics import average_precision_score

import slem_jax as sj
from experiments.calibrated.probabilities import SEEDS, SETS, Probabilities, probabilities_of
from experiments.common import Store, publish, table

RECALL, NOISE = 0.9, 0.05
PEER_ROWS = 4000  # MAPIE holds rows x targets x thresholds, which on GoEmotions would be 20 GB


def recall_and_size(truth: np.ndarray, tags: np.ndarray) -> list[float]:
    some = truth.any(axis=1)
    return [np.mean((tags * truth)[some].sum(axis=1) / truth[some].sum(axis=1)), tags.sum(1).mean()]


def beside_mapie(given: Probabilities, layer: object) -> list[float]:
    """Return the recall and the labels a row, for MAPIE's conformal risk control and for ours."""
    from mapie.risk_control import MultiLabelClassificationController

    held_out, new = (np.stack(p, axis=1)[..., 1] for p in (given.held_out, given.new))
    some = np.flatnonzero(given.y.any(axis=1))[:PEER_ROWS]  # it refuses a row that has no label
    thresholds = np.arange(0, 1, 0.001)  # its default is coarser, which costs it labels
    peer = MultiLabelClassificationController(
        lambda p: p, "recall", "crc", target_level=RECALL, predict_params=thresholds
    )
    peer.calibrate(held_out[some], given.y[some])
    ours = np.asarray(sj.predict(layer, given.new, at_least={"recall": RECALL}))
    theirs = np.reshape(peer.predict(new), ours.shape)
    # The two recalls differ by chance, so also cut our ranking where it reaches MAPIE's.
    p, wanted = (
        np.stack(sj.predict_proba(layer, given.new), 1)[..., 1],
        recall_and_size(given.truth, theirs),
    )
    cuts = (recall_and_size(given.truth, p >= cut) for cut in np.sort(p[given.truth == 1]))
    level = min(size for recall, size in cuts if recall >= wanted[0] - 1e-9)
    return [*wanted, *recall_and_size(given.truth, ours), level]


def beside_cleanlab(given: Probabilities, layer: object, seed: int) -> list[float]:
    """Return how well each ranks the test rows in which one label was replaced at random."""
    from cleanlab.multilabel_classification.rank import get_label_quality_scores as of_tags
    from cleanlab.rank import get_label_quality_scores as of_classes

    rng, classes, found = np.random.default_rng(seed), np.array(given.space.classes), []
    joint = sj.predict_joint(layer, given.new)
    for _ in range(5):
        y, wrong = given.truth.copy(), rng.random(len(given.truth)) < NOISE
        rows, targets = np.flatnonzero(wrong), rng.integers(len(classes), size=wrong.sum())
        y[rows, targets] = (y[rows, targets] + rng.integers(1, classes[targets])) % classes[targets]
        theirs = np.min([of_classes(own, p) for own, p in zip(y.T, given.new)], axis=0)
        each = [theirs, np.min(joint.leave_one_out(y), axis=1)]
        if classes.max() == 2:
            tags = [np.flatnonzero(row).tolist() for row in y]
            each[0] = of_tags(tags, np.stack(given.new, axis=1)[..., 1])
        found.append([average_precision_score(wrong, -quality) for quality in (*each, theirs)])
    default, ours, lowest = np.mean(found, axis=0)
    return [default, lowest, ours]


def run(name: str, seed: int) -> dict[str, list[float]]:
    given = probabilities_of(name, seed)
    layer = sj.fit(
        sj.Calibrated(), jax.random.key(seed), given.held_out, given.y, space=given.space
    )
    found = {"errors": beside_cleanlab(given, layer, seed)}
    return found | ({"recall": beside_mapie(given, layer)} if max(given.space.classes) == 2 else {})


def main() -> None:
    logging.getLogger("slem_jax").setLevel("ERROR")
    warnings.simplefilter("ignore")
    store, lines = Store("calibrated_peers"), {"errors": [], "recall": []}
    for name in SETS:
        runs = [store.get(f"{name} {seed}", run, name, seed) for seed in SEEDS]
        for part in runs[0]:
            means = np.mean([own[part] for own in runs], axis=0)
            lines[part].append([name, *(f"{v:.3f}" for v in means)])
    publish(
        "calibrated_peers",
        "Beside MAPIE and cleanlab",
        "All get the same probabilities, which are those of [the scores](calibrated_scores.md). "
        "The figures are means of three seeds, on the test rows.",
        f"Each promises a recall of {RECALL}. The last column cuts our probabilities where they "
        "reach the recall that MAPIE had on these rows. "
        f"MAPIE gets at most {PEER_ROWS:,} held-out rows, for the sake of memory; only GoEmotions "
        "has more.",
        table(
            [
                "set",
                "MAPIE: recall",
                "labels a row",
                "ours: recall",
                "labels a row",
                "ours at MAPIE's recall",
            ],
            lines["recall"],
        ),
        f"One label is replaced in {NOISE:.0%} of the rows, five times over, and each ranks the "
        "rows by suspicion. The score is average precision, for which guessing gives 0.05. "
        "cleanlab's default pools a row's tags by a moving average; we take a row's lowest "
        "`leave_one_out`.",
        table(
            ["set", "cleanlab's default", "cleanlab's lowest score of a row", "ours"],
            lines["errors"],
        ),
        command="python -m experiments.calibrated.peers",
    )


if __name__ == "__main__":
    main()
