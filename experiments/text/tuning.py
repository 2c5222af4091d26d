"""One recipe that fine-tunes the encoder's upper layers under any loss."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.text import encoder

BATCH, FEWEST_STEPS = 32, 700
RATE, LAST_RATE = 3e-4, 5e-3  # the last layer starts from nothing, so it must move further
POOL = 50  # batches whose rows are sorted by length together, so that little is padding


class Prepared(NamedTuple):
    """Texts as tokens, (n, LONGEST), and as the frozen layers' vectors, (n, LONGEST, WIDTH)."""

    tokens: np.ndarray
    vectors: np.ndarray
    weights: dict

    def batch(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return some rows' vectors and tokens, cut down to the longest of them."""
        tokens = encoder.trimmed(self.tokens[rows])
        return self.vectors[rows, : tokens.shape[1]].astype(np.float32), tokens


def prepare(texts: list[str]) -> Prepared:
    """Run the frozen layers once, for every epoch and every head."""
    weights, tokens, lower = encoder.load_weights(), encoder.tokenise(texts), jax.jit(encoder.lower)
    vectors = np.zeros((*tokens.shape, encoder.WIDTH), np.float16)
    for rows in encoder.by_length(tokens, np.arange(len(texts)), BATCH):
        found = np.asarray(lower(weights, encoder.trimmed(tokens[rows])))
        vectors[rows, : found.shape[1]] = found
    return Prepared(tokens, vectors, encoder.trainable(weights))


@jax.jit
def network(params: dict, vectors: jax.Array, tokens: jax.Array) -> jax.Array:
    """Apply the encoder's upper layers and one linear layer."""
    pooled = encoder.upper(params["encoder"], vectors, tokens)
    return pooled @ params["last"]["weight"] + params["last"]["bias"]


def fine_tune(
    texts: Prepared, y: np.ndarray, rows: np.ndarray, loss: Callable, bias: jax.Array, seed: int
) -> dict:
    """Train `network` on some rows by AdamW, and return its parameters.

    `loss` takes a batch's outputs and labels, and `bias` is where the outputs start.
    """
    random = np.random.default_rng(seed)
    batches = []
    while len(batches) < FEWEST_STEPS:
        pools = np.split(random.permutation(rows), range(POOL * BATCH, len(rows), POOL * BATCH))
        epoch = np.vstack([encoder.by_length(texts.tokens, pool, BATCH) for pool in pools])
        batches += list(random.permutation(epoch))

    def adamw(rate: float) -> optax.GradientTransformation:
        return optax.adamw(optax.linear_onecycle_schedule(len(batches), rate, 0.1, 0.95))

    last = {"weight": jnp.zeros((encoder.WIDTH, len(bias))), "bias": jnp.array(bias)}
    params = {"encoder": jax.tree.map(jnp.array, texts.weights), "last": last}
    rates = {"encoder": adamw(RATE), "last": adamw(LAST_RATE)}
    optimizer = optax.partition(rates, {name: name for name in params})

    @functools.partial(jax.jit, donate_argnums=(0, 1))
    def step(params: dict, state: tuple, batch: tuple, labels: jax.Array) -> tuple:
        gradient = jax.grad(lambda own: loss(network(own, *batch), labels))(params)
        updates, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for picked in batches:
        params, state = jax.block_until_ready(step(params, state, texts.batch(picked), y[picked]))
    return params


def outputs_of(params: dict, texts: Prepared, rows: np.ndarray) -> np.ndarray:
    """Return the trained network's outputs for some rows."""
    found = np.zeros((len(texts.tokens), len(params["last"]["bias"])), np.float32)
    for picked in encoder.by_length(texts.tokens, rows, BATCH):
        found[picked] = network(params, *texts.batch(picked))
    return found[rows]
