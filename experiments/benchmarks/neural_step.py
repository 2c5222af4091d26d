"""`Head` beside a plain head: a training step, its compiling, and decoding one row."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import slem_jax as sj
from experiments.common import clock, publish, race, table
from slem_jax.neural.model import mlp_apply, mlp_init

KEY, BATCH, FEATURES, STEPS, CALLS = jax.random.key(0), 256, 64, 30, 300
SPACES = {
    "8 targets of 4 classes": (4,) * 8,
    "374 binary targets": (2,) * 374,
    "2,000 binary targets": (2,) * 2000,
    "2 targets of 1,000 classes": (1000, 1000),
}


def plain_loss(outputs: jax.Array, y: jax.Array) -> jax.Array:
    """A sigmoid for each binary target, or one reshaped softmax for targets of equal size."""
    if outputs.shape == y.shape:
        return optax.sigmoid_binary_cross_entropy(outputs, y).sum(axis=1).mean()
    logits = outputs.reshape(*y.shape, -1)
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).sum(axis=1).mean()


def plain_answer(labels: int, row: jax.Array) -> tuple:
    if len(row) == labels:
        return (p := jax.nn.sigmoid(row)), p > 0.5
    return (p := jax.nn.softmax(row.reshape(labels, -1))), p.argmax(axis=1)


def our_answer(head: sj.Head, row: jax.Array) -> tuple:
    joint = head.joint(row)
    return jnp.concatenate(joint.marginals()), joint.decide()


def stepper(loss: object, width: int, x: jax.Array, y: jax.Array) -> tuple[float, object]:
    """The seconds to compile a step, and a function that takes some."""
    optimizer, params = optax.adam(1e-3), mlp_init(KEY, FEATURES, width)

    def step(state: tuple, x: jax.Array, y: jax.Array) -> tuple:
        gradient = jax.grad(lambda p: loss(mlp_apply(p, x), y))(state[0])
        updates, moments = optimizer.update(gradient, state[1])
        return optax.apply_updates(state[0], updates), moments

    start = (params, optimizer.init(params))
    jax.clear_caches()
    compiled, seconds = clock(lambda: jax.jit(step).lower(start, x, y).compile())
    return seconds, lambda: functools.reduce(lambda s, _: compiled(s, x, y), range(STEPS), start)


def repeated(answer: object, row: jax.Array) -> object:
    jitted = jax.jit(answer)
    return lambda: [jax.block_until_ready(jitted(row)) for _ in range(CALLS)][-1]


def lines(name: str, classes: tuple[int, ...]) -> list[list[str]]:
    rng, shape = np.random.default_rng(0), (BATCH, len(classes))
    y = rng.random(shape) < 0.01 if classes[0] == 2 else rng.integers(classes[0], size=shape)
    x, y = jax.random.normal(KEY, (BATCH, FEATURES)), jnp.asarray(y, jnp.int32)
    heads = {"`Head`": (full := sj.Head(KEY, classes, y))}
    if full.width >= 2000:
        heads["`Head`, a quarter as wide"] = sj.Head(KEY, classes, y, full.width // 4)
    steps = {"plain": stepper(plain_loss, full.width, x, y)}
    steps |= {n: stepper(head.loss, head.width, x, y) for n, head in heads.items()}
    warm = race({n: run for n, (_, run) in steps.items()}, repeats=5)
    answers = {"plain": repeated(functools.partial(plain_answer, len(classes)), full.bias)}
    answers |= {n: repeated(functools.partial(our_answer, h), h.bias) for n, h in heads.items()}
    decoding = race(answers)
    figures = {
        n: (1e3 * warm[n][1] / STEPS, steps[n][0], 1e6 * decoding[n][1] / CALLS) for n in steps
    }
    return [
        [name, n, *(f"{a:.3g} ({a / b:.2f})" for a, b in zip(own, figures["plain"]))]
        for n, own in figures.items()
    ]


def main() -> None:
    publish(
        "neural_step",
        "The cost of a head",
        f"A 256-256 network on {FEATURES} features, with Adam and batches of {BATCH}. Decoding is "
        "a jitted call for one row's probabilities and labels. In brackets: as a multiple of "
        "the plain head's.",
        table(
            ["targets", "head", "a step (ms)", "compiling it (s)", "decoding (µs)"],
            [line for name, classes in SPACES.items() for line in lines(name, classes)],
        ),
        command="python -m experiments.benchmarks neural_step",
    )
