"""SLEM's losses against plain softmax heads, on the same trunk and budget."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import slem_jax as sj
from experiments import digits
from experiments.common import RESULTS, Store, publish, table
from slem_jax.core.fitting.descent import Trainer
from slem_jax.core.labels.space import split_targets
from slem_jax.extend import Rows
from slem_jax.neural.model import NeuralModel

EPOCHS = {"rf1": 100, "adult": 10, "scm20d-q4": 25, "digits": 100}
KEYS = 3
CODE_SIZES = (4, 8, 16, 32, 52)
CURVE_EPOCHS = 20


@functools.cache
def problem(name: str) -> tuple[sj.LabelSpace, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One split, standardised by its training rows: the first supplied fold, or a fifth."""
    data = None if name == "digits" else sj.load_dataset(name)
    x, y = digits.digit_images() if data is None else (data.x, data.y)
    supplied = data is not None and data.folds is not None
    held = data.folds == 0 if supplied else np.random.default_rng(0).random(len(y)) < 0.2
    x = (
        (x - x[~held].mean(0)) / np.where(np.ptp(x[~held], axis=0) > 0, x[~held].std(0), 1)
    ).astype(np.float32)
    return sj.LabelSpace(y.max(axis=0) + 1), x[~held], y[~held], x[held], y[held]


def base_method(name: str) -> sj.NeuralSLEM:
    network = {"init": digits.init, "apply": digits.apply} if name == "digits" else {}
    return sj.NeuralSLEM(**network, epochs=EPOCHS[name])


def heads_loss(space: sj.LabelSpace, logits: jax.Array, y: jax.Array) -> jax.Array:
    """Each row's cross-entropy, summed over one softmax a target."""
    entropy = optax.softmax_cross_entropy_with_integer_labels
    return sum(entropy(part, y[:, j]) for j, part in enumerate(split_targets(space, logits)))


@functools.partial(jax.jit, static_argnums=0)
def softmax_heads(name: str, key: jax.Array, rows: Rows, x_new: jax.Array) -> jax.Array:
    """The same network, optimiser and training loop, without a codebook."""
    space, method = problem(name)[0], base_method(name)

    def total_loss(params: object, batch: Rows, seed: object) -> tuple[jax.Array, None]:
        return batch.weights @ heads_loss(space, method.apply(params, batch.x), batch.y), None

    optimizer = method.optimizer(method.learning_rate)
    trainer = Trainer(total_loss, optimizer, key, rows, None, method.batch_size, method.epochs)
    params = method.init(jax.random.fold_in(key, 1), rows.x.shape[1], sum(space.classes))
    params = trainer.run(params, method.epochs).kept
    return jnp.stack(
        [p.argmax(axis=1) for p in split_targets(space, method.apply(params, x_new))], 1
    )


def with_decoder(model: NeuralModel, decoder: str) -> NeuralModel:
    """Return the same trained network behind another decoder."""
    return dataclasses.replace(model, head=dataclasses.replace(model.head, decoder=decoder))


def score(name: str, loss: str, seed: int, changes: dict) -> dict[str, list]:
    (space, x, y, x_new, truth), key = problem(name), jax.random.key(seed)
    if loss == "heads":
        guesses = {"softmax heads": softmax_heads(name, key, Rows(x, y, jnp.ones(len(x))), x_new)}
    else:
        method = dataclasses.replace(base_method(name), loss=loss, **changes)
        model = sj.fit(method, key, x, y, space=space)
        decoders = {"SLEM loss, LOMP": "lomp", "SLEM loss, projection": "projection"}
        guesses = {
            title: sj.predict(with_decoder(model, decoder), x_new)
            for title, decoder in (
                decoders if loss == "slem" else {"cross-entropy": "projection"}
            ).items()
        }
    return {t: [sj.hamming_score(truth, g), sj.exact_match(truth, g)] for t, g in guesses.items()}


def over_keys(store: Store, name: str, losses: tuple[str, ...], keys: int, **changes: int) -> dict:
    """For each way of training and decoding, (keys, 2) scores."""
    runs = [
        {
            title: scores
            for loss in losses
            for title, scores in store.get(
                f"{name} {loss} {seed} {changes}", score, name, loss, seed, changes
            ).items()
        }
        for seed in range(keys)
    ]
    return {title: np.array([run[title] for run in runs]) for title in runs[0]}


def summary(scores: np.ndarray) -> str:
    return " / ".join(f"{m:.3f} ± {s:.3f}" for m, s in zip(scores.mean(0), scores.std(0, ddof=1)))


def draw_curve(curve: list[dict]) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for index, (axes, metric) in enumerate(
        zip(figure.subplots(1, 2), ("Hamming score", "exact match"))
    ):
        for title in curve[0]:
            axes.plot(
                CODE_SIZES, [point[title][:, index].mean() for point in curve], "o-", label=title
            )
        axes.set(xlabel="code size s' (s = 52)", ylabel=metric, xticks=CODE_SIZES)
    figure.axes[0].legend()
    figure.savefig(RESULTS / "neural_code_size.png", dpi=80)


def main() -> None:
    store = Store("neural")
    results = {
        name: over_keys(store, name, ("slem", "cross_entropy", "heads"), KEYS) for name in EPOCHS
    }
    rows = [[n, EPOCHS[n], *map(summary, scores.values())] for n, scores in results.items()]
    curve = [
        over_keys(store, "rf1", ("slem",), 2, code_size=s, epochs=CURVE_EPOCHS) for s in CODE_SIZES
    ]
    draw_curve(curve)
    publish(
        "neural",
        "SLEM behind a network",
        f"Hamming score / exact match on one split, mean ± std over {KEYS} keys. "
        f"Adam at 3e-3, batches "
        "of 256, standardised features, an orthogonal codebook, no early stopping. The trunk is a "
        "256-256 ReLU network, or two convolutions for the digits, whose four labels (digit, turn, "
        "corner, inversion) are generated from scikit-learn's copy of the UCI digits.",
        table(["set", "epochs", *results["rf1"]], rows),
        f"## Compression\n\nRf1, {CURVE_EPOCHS} epochs, mean of two keys.",
        "![Accuracy against the code size](neural_code_size.png)",
    )


if __name__ == "__main__":
    main()
