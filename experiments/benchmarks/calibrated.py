"""The cost of `Calibrated`, beside the model under it, and the time of a joint's queries."""

import functools

import jax
import numpy as np
from scipy.special import expit

import slem_jax as sj
from experiments.common import clock, isolated, publish, race, table

KEY, FEATURES, FOLDS, QUERIED = jax.random.key(0), 384, 5, 2048
SIZES = ((5000, 28), (50_000, 28), (5000, 1000))


def problem(rows: int, targets: int) -> tuple[np.ndarray, ...]:
    """Return features of unit length, sparse tags whose noise goes together, and their chances."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, FEATURES), np.float32) / FEATURES**0.5
    logits = 2 * x @ rng.standard_normal((FEATURES, targets), np.float32) - 4
    shared = rng.standard_normal((rows, 4), np.float32) @ rng.standard_normal(
        (4, targets), np.float32
    )
    return x, rng.random(logits.shape, np.float32) < expit(logits + shared / 2), expit(logits)


def fit(rows: int, targets: int) -> dict[str, float]:
    """Time a first fit in this process, and a second."""
    _, y, p = problem(rows, targets)
    first, warm = (clock(sj.fit, sj.Calibrated(), KEY, p, y)[1] for _ in range(2))
    return {"first": first, "warm": warm}


def peer(rows: int, targets: int) -> dict[str, float]:
    """Time one logistic regression a target over five folds, which would give the probabilities."""
    from sklearn.linear_model import LogisticRegression

    (x, y, _), folds = problem(rows, targets), np.arange(rows) % FOLDS

    def run() -> None:
        for fold in range(FOLDS):
            others = x[folds != fold]
            for own in y[folds != fold].T:
                LogisticRegression(C=10).fit(others, own).predict_proba(x[folds == fold])

    return {"first": clock(run)[1]}


def query_times() -> dict[str, tuple[float, float]]:
    """Time each query of a calibrated joint: the first call, and the best of three more."""
    _, y, p = problem(*SIZES[0])
    layer, y, p = sj.fit(sj.Calibrated(), KEY, p, y), y[:QUERIED].astype(np.int32), p[:QUERIED]
    joint, losses = sj.predict_joint(layer, p), ("subset", "hamming", "f1")
    return race({
        "`predict_joint`": lambda: sj.predict_joint(layer, p),
        "`marginals()`": joint.marginals,
        "`log_prob(y)`": lambda: joint.log_prob(y),
        "`given(known)`": lambda: joint.given(np.where(np.arange(y.shape[1]) < 5, y, -1)),
        "`leave_one_out(y)`": lambda: joint.leave_one_out(y),
        **{f'`decide("{loss}")`': functools.partial(joint.decide, loss) for loss in losses},
        "`top(10)`": lambda: joint.top(10),
        "`sample(key, 10)`": lambda: joint.sample(KEY, 10),
    })  # fmt: skip


def main() -> None:
    module, lines = "experiments.benchmarks.calibrated", []
    theirs = isolated(module, "peer", *SIZES[1])["first"]
    for size in SIZES:
        ours = isolated(module, "fit", *size)
        ratio = f"{ours['first'] / theirs:.2f}" if size == SIZES[1] else ""
        lines.append(
            [
                *(f"{n:,}" for n in size),
                *(f"{ours[k]:.2f}" for k in ("first", "warm", "gib")),
                ratio,
            ]
        )
    publish(
        "calibrated_speed",
        "The speed of `Calibrated`",
        "Each fit runs in a new process, on made-up tags. The peer is one logistic regression a "
        f"target on {FEATURES} features over {FOLDS} folds, which takes {theirs:.1f} s.",
        table(["rows", "targets", "first fit, s", "warm, s", "peak GiB", "first / peer"], lines),
        f"These are the queries of such a joint, for {QUERIED:,} rows of {SIZES[0][1]} targets.",
        table(
            ["query", "first call, s", "warm, ms"],
            (
                [name, f"{first:.2f}", f"{1000 * warm:.1f}"]
                for name, (first, warm) in query_times().items()
            ),
        ),
        command="python -m experiments.benchmarks.calibrated",
    )


if __name__ == "__main__":
    main()
