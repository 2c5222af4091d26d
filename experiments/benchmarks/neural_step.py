"""One training step with the default loss against one with plain softmax heads."""

import functools

import jax
import jax.numpy as jnp
import optax

import slem_jax as sj
from experiments.common import publish, race, table
from experiments.neural import heads_loss
from slem_jax.slem import mlp

KEY, BATCH, STEPS = jax.random.key(0), 256, 200


def runner(loss: object, width: int, x: jax.Array, y: jax.Array) -> object:
    optimizer, params = optax.adam(3e-3), mlp.init(KEY, x.shape[-1], width)

    def step(state: tuple, batch: tuple) -> tuple:
        gradient = jax.grad(lambda p: loss(mlp.apply(p, batch[0]), batch[1]))(state[0])
        updates, moments = optimizer.update(gradient, state[1])
        return (optax.apply_updates(state[0], updates), moments), None

    train = jax.jit(lambda p, x, y: jax.lax.scan(step, (p, optimizer.init(p)), (x, y))[0])
    return lambda: train(params, x, y)


def main() -> None:
    data = sj.load_dataset("rf1")
    batches = jax.random.randint(KEY, (STEPS, BATCH), 0, len(data.y))
    x, y = (
        jnp.asarray((data.x - data.x.mean(0)) / data.x.std(0))[batches],
        jnp.asarray(data.y)[batches],
    )
    codebook = sj.make_codebook(KEY, data.space, kind="orthogonal")
    losses = {
        "softmax heads": (
            lambda h, y: heads_loss(data.space, h, y).mean(),
            sum(data.space.classes),
        ),
        "`cross_entropy_loss` (default)": (
            functools.partial(sj.cross_entropy_loss, codebook),
            codebook.code_size,
        ),
        "`slem_loss`": (functools.partial(sj.slem_loss, codebook), codebook.code_size),
    }
    times = race({name: runner(*parts, x, y) for name, parts in losses.items()})
    heads = times["softmax heads"][1]
    rows = [
        [n, f"{a:.1f}", f"{1000 * b / STEPS:.2f}", f"{b / heads:.2f}"]
        for n, (a, b) in times.items()
    ]
    publish(
        "neural_step",
        "The cost of a training step",
        f"A 256-256 network on Rf1 with Adam: {STEPS} steps of {BATCH} rows. A first "
        f"call includes compiling.",
        table(["", "first call (s)", "warm (ms a step)", "this / softmax heads"], rows),
        command="python -m experiments.benchmarks neural_step",
    )
