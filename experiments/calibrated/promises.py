"""Whether each promise is kept, over 200 draws of the held-out rows.

The rows are drawn from a known distribution, so that the new rows can be as many as we like. Six
binary targets share two hidden causes, and the last is rare.
"""

import jax
import numpy as np
from scipy.special import expit, logit

import slem_jax as sj
from experiments.common import Store, publish, table

DRAWS, SEEDS, NEW_ROWS = 200, 3, 4096
SIZES, LEVEL = (100, 400, 1600), 0.9
MODELS = {
    "calibrated": lambda p: p,
    "far too sure, and biased": lambda p: expit(3 * logit(p) + 1),
    "far too unsure": lambda p: expit(0.3 * logit(p)),
    "rounded to fifths": lambda p: np.round(5 * p) / 5,
}
COLUMNS = ("a target", "its worst class", "whole rows", "recall", "exact match", "rows answered")


def draw(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each target's chance given the features, and labels whose noise goes together."""
    from scipy.stats import norm

    signal = rng.normal(size=(count, 2)).repeat(3, axis=1) + 0.4 * rng.normal(size=(count, 6))
    signal = 3 * signal - [0, 1, 2, 0, 2, 5]
    noise = 0.8 * rng.normal(size=(count, 2)).repeat(3, axis=1) + 0.6 * rng.normal(size=(count, 6))
    return norm.cdf(signal).clip(1e-7, 1 - 1e-7), (signal + noise > 0).astype(np.int32)


def trial(model: str, count: int, rng: np.random.Generator) -> list[float]:
    """Fit to one draw. Return each class's coverage, and then the other figures of `COLUMNS`."""
    (p, y), (new, truth) = draw(rng, count), draw(rng, NEW_ROWS)
    layer, new = sj.fit(sj.Calibrated(), jax.random.key(0), MODELS[model](p), y), MODELS[model](new)
    covered = {
        per: np.take_along_axis(
            np.stack(sj.predict_sets(layer, new, per=per), 1), truth[..., None], 2
        )[..., 0]
        for per in ("target", "class")
    }
    rows = np.asarray(sj.predict_combinations(layer, new[:512], most=64)[0])
    tags, sure = (
        np.asarray(sj.predict(layer, new, at_least={s: LEVEL})) for s in ("recall", "exact_match")
    )
    some, answered = truth.any(axis=1), sure[:, 0] >= 0
    return [
        *(covered["class"][truth[:, j] == c, j].mean() for j in range(6) for c in (0, 1)),
        covered["target"].mean(axis=0).min(),
        (rows == truth[:512, None]).all(axis=2).any(axis=1).mean(),
        np.mean((tags * truth)[some].sum(axis=1) / truth[some].sum(axis=1)),
        (sure == truth).all(axis=1).sum() >= LEVEL * answered.sum(),
        answered.mean(),
    ]


def run(model: str, count: int) -> list[float]:
    rngs = [np.random.default_rng([seed, count]) for seed in range(SEEDS)]
    means = np.mean([trial(model, count, rngs[index % SEEDS]) for index in range(DRAWS)], axis=0)
    return [means[12], means[:12].min(), *means[13:]]


def main() -> None:
    store = Store("calibrated_promises")
    lines = [
        [
            model,
            f"{count:,}",
            *(f"{v:.3f}" for v in store.get(f"{model} {count}", run, model, count)),
        ]
        for count in SIZES
        for model in MODELS
        if count < SIZES[-1] or "sure, and" in model
    ]
    publish(
        "calibrated_promises",
        "Are the promises kept?",
        f"Each line is the mean of {DRAWS} fits of `Calibrated`, from {SEEDS} seeds, each to a new "
        f"draw of held-out rows and scored on {NEW_ROWS:,} new rows, or 512 for whole rows. Every "
        f"promise is made at {LEVEL}. The first three figures are the coverage of sets: of the "
        'worst target, of the worst class under `per="class"`, and of whole rows. The column of '
        "exact match is the share of the fits whose answered rows reached the level, which should "
        "be 0.9 or more. The sampling error of a coverage is about 0.002 at 100 rows.",
        table(["the model's probabilities", "held-out rows", *COLUMNS], lines),
        command="python -m experiments.calibrated.promises",
    )


if __name__ == "__main__":
    main()
