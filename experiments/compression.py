"""Micro-F1 against the width of a `Head`, beside a sigmoid head and a trained low-rank one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import slem_jax as sj
from experiments.common import RESULTS, Store, publish, table

SETS, DIVISORS, KINDS = ("bibtex", "corel5k"), (16, 8, 4, 2), ("learned", "sparse", "low-rank")
HIDDEN, BATCH, EPOCHS, KEYS = 256, 128, 24, 3


@functools.cache
def parts(name: str) -> tuple:
    """Training, validation and test rows: 64%, 16% and 20% of a fixed shuffle."""
    data = sj.load_dataset(name)
    order = np.random.default_rng(0).permutation(len(data.y))
    spans = np.split(order, [len(order) * 16 // 25 // BATCH * BATCH, len(order) * 4 // 5])
    return tuple((data.x[rows].astype(np.float32), data.y[rows]) for rows in spans)


@functools.partial(jax.jit, static_argnames="rank")
def train(key: jax.Array, head: sj.Head, rank: int | None, rows: tuple) -> jax.Array:
    """The test rows' labels, at the epoch with the best micro-F1 on the validation rows."""
    (x, y), (x_valid, y_valid), (x_test, _) = rows
    sizes, optimizer = [x.shape[1], HIDDEN, *([rank] if rank else []), head.width], optax.adam(2e-3)
    keys = jax.random.split(key, len(sizes))
    layers = [jax.random.normal(k, (a, b)) / a**0.5 for k, a, b in zip(keys, sizes, sizes[1:])]
    start = ([*layers[:-1], 0.1 * layers[-1]], jnp.zeros(HIDDEN), head.bias)

    def network(params: tuple, x: jax.Array) -> jax.Array:
        (first, *rest), shift, bias = params
        return functools.reduce(jnp.matmul, rest, jax.nn.relu(x @ first + shift)) + bias

    def step(state: tuple, batch: jax.Array) -> tuple:
        gradient = jax.grad(lambda p: head.loss(network(p, x[batch]), y[batch]))(state[0])
        updates, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    def epoch(state: tuple, key: jax.Array) -> tuple:
        state = jax.lax.scan(step, state, jax.random.permutation(key, len(x)).reshape(-1, BATCH))[0]
        valid, test = (head.joint(network(state[0], own)).decide() for own in (x_valid, x_test))
        return state, (2 * jnp.sum(valid * y_valid) / jnp.sum(valid + y_valid), test.astype(bool))

    state = (start, optimizer.init(start))
    scores, labels = jax.lax.scan(epoch, state, jax.random.split(keys[-1], EPOCHS))[1]
    return labels[jnp.argmax(scores)]


def score(name: str, kind: str, width: int | None) -> float:
    rows, found = parts(name), []
    for key in jax.random.split(jax.random.key(0), KEYS):
        code = {"code_size": width, "codebook": kind} if kind in KINDS[:2] else {}
        head = sj.Head(key, [2] * rows[0][1].shape[1], rows[0][1], **code)
        labels = np.asarray(train(key, head, width if kind == "low-rank" else None, rows), int)
        found.append(float(sj.micro_f1(rows[2][1], labels)))
    return float(np.mean(found))


def main() -> None:
    store, figure, sections = Store("compression"), Figure((9, 3.4), layout="constrained"), []
    for name, ax in zip(SETS, figure.subplots(1, len(SETS))):
        labels = parts(name)[0][1].shape[1]
        widths, full = [labels // d for d in DIVISORS], store.get(name, score, name, "full", None)
        curves = {
            k: [store.get(f"{name} {k} {w}", score, name, k, w) for w in widths] for k in KINDS
        }
        for kind, curve in curves.items():
            ax.plot(widths, curve, "o-", label=kind if kind == "low-rank" else f"Head, {kind}")
        ax.axhline(full, color="0.4", linestyle="--", label=f"sigmoid, {labels} outputs")
        ax.set(title=name, xlabel="width", ylabel="micro-F1", xscale="log", ylim=(0, None))
        ax.set_xticks(widths, map(str, widths))
        ax.minorticks_off()
        ax.legend(loc="lower right")
        lines = [[kind, *(f"{value:.3f}" for value in curve)] for kind, curve in curves.items()]
        intro = f"## {name}\n\nThe sigmoid head, with {labels} outputs, scores {full:.3f}.\n\n"
        sections.append(intro + table(["width", *map(str, widths)], lines))
    figure.savefig(RESULTS / "compression.png", dpi=110)
    publish(
        "compression",
        "Score against the width of a head",
        f"Micro-F1 on a fifth of the rows, the mean of {KEYS} keys; the majority guess scores 0."
        f" Each head follows one hidden layer of {HIDDEN}, predicts a label whose probability is "
        f"over a half, and keeps its best of {EPOCHS} epochs on other held-out rows. `learned` "
        "and `sparse` are `Head`'s codebooks."
        " `low-rank` is a sigmoid head behind a trained linear layer.",
        "![Micro-F1 against width](compression.png)",
        *sections,
    )


if __name__ == "__main__":
    main()
