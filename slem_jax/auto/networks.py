"""This learner trains a bag of small networks together under vmap, each for all the targets.

Periodic embeddings, a learned scale on each input and soft clipping are ideas of RealMLP and TabM.
"""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from slem_jax.auto.learner import Bag, Scorer, Task, floored_logs
from slem_jax.core import Array, Float
from slem_jax.core.checks import in_range
from slem_jax.core.fitting.descent import Progress, Trainer
from slem_jax.core.hashing import mix, seed_of, uniform
from slem_jax.core.labels.segments import segment_log_softmax
from slem_jax.core.labels.space import LabelSpace, one_hot_classes
from slem_jax.core.linalg import matmul, weighted_mean
from slem_jax.core.pytree import Scalar, is_traced, pytree, static
from slem_jax.core.rows import Rows, map_rows
from slem_jax.features import Ranks, Scaler, fit_ranks, fit_scaler

EMBEDDED = 16  # columns, those with the most distinct values; more would cost time for each row
MOST_GAP_FLAGS = 16  # columns, those with the most gaps, whose gaps are flagged
WAVES, MIXED = 256, 64  # over all those columns: periodic functions, and what they are mixed to
COLUMN_WAVES, COLUMN_MIXED = 32, 8  # the most of each that one column takes
FREQUENCIES = (0.3, 30.0)  # cycles to a standard deviation of the rank
SCALE_RATE = 4.0  # the inputs' scales learn this much faster, so as to drop idle columns
EPOCH_STEPS = 16  # aimed at, so that a small table still gets many steps
SMALL_BATCH, LARGE_BATCH = 32, 256  # larger ones are quicker for each row, but give fewer steps
MANY_ROWS = 65_536  # from here an epoch has steps to spare, so batches are twice as large
WARM_UP = 20  # the rate rises over one part in so many of the steps, while Adam's moments settle
# Epochs without a gain: a sixth of the most, up to this. Few will do, since the loss of an epoch's
# average weights falls smoothly.
MOST_PATIENCE = 3
LEAST_GAIN = 3e-4  # the share of that loss which makes an epoch worth its time
SOFT_CLIP = 3  # z-scores level off here, so that an outlier cannot swamp a layer
Params = dict[str, Any]
_AXES = Progress._make([0] * 4 + [None] * 4)  # the members share their epochs and losses


@pytree
class Networks(Bag):
    """This learner trains residual networks on several views of each feature.

    The views are ranks, clipped z-scores, flags for gaps and periodic functions of the ranks. The
    networks stop once the rows that they hold out gain no more, and keep the best epoch's average
    weights. Settings left at None follow the number of rows.

    Attributes:
        members: The number of networks, each of which holds out its own rows.
        epochs: The most passes over the rows.
        width: The number of units in a layer.
        depth: The number of residual layers.
        learning_rate: AdamW's highest rate. The rate warms up, then falls by a cosine.
        decay: AdamW's weight decay.
        dropout: The share of units dropped in training.

    >>> method = sj.Networks(members=8, dropout=0.2)
    """

    _: dataclasses.KW_ONLY
    members: int | None = static(default=None)
    epochs: int | None = static(default=None)
    width: int = static(default=128)
    depth: int = static(default=2)
    learning_rate: Scalar = 0.01
    decay: Scalar = 0.05
    dropout: Scalar = 0.1

    def usual_sizes(self, rows: int, effort: float) -> dict[str, Any]:
        # Tuned for accuracy against time: more rows need fewer passes.
        epochs = min(max(5000 / math.sqrt(rows), 4), 40) * min(math.sqrt(effort), 2)
        return {"members": max(round(3 * effort), 2), "epochs": max(round(epochs), 2)}

    def check(self) -> Array | bool:
        if not is_traced(self.dropout) and np.any(self.dropout >= 1):
            raise ValueError(f"dropout must be a share from 0 to under 1, not {self.dropout}")
        return (
            super().check()
            & in_range("learning_rate", self.learning_rate)
            & in_range("decay", self.decay, zero=True)
            & in_range("dropout", self.dropout, zero=True)
            & (self.dropout < 1)
        )

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        (n, d), classes = shape, sum(space.classes)
        each = 8 * self.width * (d + classes + self.depth * self.width) + 2**22 + n * (4 + d // 8)
        return 2 * n * (d + 2 * EMBEDDED + MOST_GAP_FLAGS + classes) + (self.members or 1) * each

    def prepare(self, key: Array, task: Task) -> tuple[Progress, tuple]:
        rows, space, holdout = task
        inputs = fit_inputs(rows)
        x = map_rows(lambda block, own: own(block), rows.x, 8 * rows.x.shape[1], inputs)
        shares = weighted_mean(one_hot_classes(space, rows.y, x.dtype), rows.weights)

        def start(index: Array) -> tuple[Progress, tuple]:
            """Return one member's first state; and its key, training weights and held-out rows."""
            own = jax.random.fold_in(key, index)
            params = self._init(seed_of(own), len(inputs.embedded), x.shape[1], shares)
            member = (own, *holdout.split(rows, index))
            return self._trainer(member, x, task).start(params, self.turns(len(x))), member

        states, members = jax.vmap(start, out_axes=(_AXES, 0))(jnp.arange(self.members or 0))
        return states, (inputs, x, members)

    def turns(self, rows: int) -> int:
        return self.epochs or 0

    def advance(self, states: Progress, fixed: tuple, task: Task) -> tuple[Progress, Array]:
        _, x, members = fixed

        def epoch(state: Progress, member: tuple) -> tuple[Progress, Array]:
            """Train one member for an epoch, and tell whether the bag wants more."""
            trainer = self._trainer(member, x, task)
            state = trainer.advance(state)
            return state, trainer.goes_on(state)

        return jax.vmap(epoch, (_AXES, 0), (_AXES, None), "members")(states, members)

    def finish(self, states: Progress, fixed: tuple, task: Task) -> tuple[Scorer, Array]:
        scorer = NetworksScorer(fixed[0], states.kept, task.space.classes)
        return scorer, scorer.each_member(fixed[1][task.holdout.rows])

    def _trainer(self, member: tuple, x: Array, task: Task) -> Trainer:
        """Return what trains one member on the prepared rows x."""
        (key, weights, held, held_weights), space, epochs = member, task.space, self.turns(len(x))
        # Each row is its own group here, so that a batch knows which rows it has.
        rows = task.rows._replace(x=x, groups=jnp.arange(len(x)))
        largest = LARGE_BATCH if len(x) < MANY_ROWS else 2 * LARGE_BATCH
        size = min(max(len(x) // EPOCH_STEPS, SMALL_BATCH), largest)
        in_epoch, patience = -(-len(x) // size), min(max(epochs // 6, 1), MOST_PATIENCE)

        def total_loss(params: Params, batch: Any, seed: Array | None) -> tuple[Array, None]:
            """Return the batch's weighted log loss, summed over its rows and targets."""
            # With a seed for each row, dropout is the same however devices share the batch.
            seeds = None if seed is None else mix(seed, batch.groups)
            log_p = segment_log_softmax(
                forward(params, batch.x, seeds, self.dropout), space.classes
            )
            one_hot = one_hot_classes(space, batch.y, x.dtype)
            return -jnp.sum(matmul(batch.weights, log_p * one_hot)), None

        return Trainer(
            total_loss, self._optimizer(epochs * in_epoch), key, rows._replace(weights=weights),
            rows.take(held)._replace(weights=held_weights), size, patience,
            memory=in_epoch, least_gain=LEAST_GAIN, bag="members",
        )  # fmt: skip

    def _init(self, seed: Array, columns: int, inputs: int, shares: Array) -> Params:
        """Draw a network's first parameters. The last layer starts near the classes' `shares`."""
        waves, mixed = min(WAVES // columns, COLUMN_WAVES), min(MIXED // columns, COLUMN_MIXED)
        seeds, dtype = iter(mix(seed, jnp.arange(5 + self.depth))), shares.dtype

        def draw(*shape: int) -> Array:
            """Draw weights with zero mean, and a variance of one over the number of inputs."""
            return (uniform(next(seeds), shape) - 0.5).astype(dtype) * math.sqrt(12 / shape[-2])

        sizes = [inputs + columns * mixed] + [self.width] * self.depth
        octaves = np.geomspace(*FREQUENCIES, waves).astype(dtype)[None]
        return {
            "frequencies": draw(columns, waves) * math.sqrt(columns) * octaves,
            "phases": uniform(next(seeds), (columns, waves)).astype(dtype),
            "scales": jnp.ones(sizes[0], dtype),
            "mixing": draw(columns, waves, mixed),
            "weights": [*(draw(n, self.width) for n in sizes), 0.1 * draw(self.width, len(shares))],
            "biases": [*(jnp.zeros(self.width, dtype) for _ in sizes), jnp.log(shares + 1e-6)],
        }

    def _optimizer(self, steps: int) -> optax.GradientTransformation:
        """Make AdamW for a run of so many steps, with a higher rate for the inputs' scales."""

        def rate(step: Any) -> Array:
            """Return the learning rate at one step."""
            done = ((step + 1) / steps).astype(jnp.result_type(self.learning_rate))
            rise, fall = jnp.minimum(WARM_UP * done, 1), jnp.cos(jnp.pi / 2 * done) ** 2
            return self.learning_rate * rise * fall

        decays = ("weights", "mixing")
        return optax.chain(
            optax.scale_by_adam(b2=0.98),  # a shorter memory than the default, for short runs
            optax.add_decayed_weights(self.decay, lambda p: {k: k in decays for k in p}),
            optax.stateless(lambda u, _: u | {"scales": SCALE_RATE * u["scales"]}),
            optax.scale_by_learning_rate(rate),
        )


def forward(
    params: Params, x: Float[Array, "n inputs"], seeds: Array | None = None, dropout: Scalar = 0
) -> Float[Array, "n classes"]:
    """Return one member's logits for prepared rows. Dropout needs a seed for each row."""
    columns, waves, _ = params["mixing"].shape
    frequencies, phases = jax.lax.stop_gradient((params["frequencies"], params["phases"]))
    turns = x[:, :columns, None] * frequencies[None] + phases[None]
    turns = turns.reshape(x.shape[0], columns * waves)
    turns = turns - jnp.floor(turns) - 0.5
    sines = 16 * turns * (0.5 - jnp.abs(turns))  # two parabolas, at a fraction of a sine's cost
    # One block-diagonal product is quicker than a small one for each column.
    blocks = params["mixing"][:, :, None] * np.eye(columns, dtype=x.dtype)[:, None, :, None]
    embedded = matmul(sines, blocks.reshape(columns * waves, -1))
    *layers, (last, bias) = zip(params["weights"], params["biases"])
    hidden = jnp.hstack([x, embedded])
    for depth, (weight, shift) in enumerate(layers):
        weight = weight if depth else weight * params["scales"][:, None]
        units = jax.nn.silu(matmul(hidden, weight) + shift[None])
        if seeds is not None:
            draws = uniform(mix(seeds, depth)[:, None], (1, units.shape[1]))
            units *= (draws > dropout) / (1 - dropout)
        hidden = hidden + units if depth else units
    return matmul(hidden, last) + bias[None]


@pytree
class Inputs:
    """This transform turns features into the networks' inputs.

    Attributes:
        ranks: The map from features to their ranks.
        scaler: The map from features to their z-scores.
        embedded: The indices of the features that also get a z-score and periodic functions.
        gappy: The indices of the features whose gaps are flagged, padded with -1.
    """

    ranks: Ranks
    scaler: Scaler
    embedded: Array
    gappy: Array

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n inputs"]:
        """Return the embedded features' ranks and clipped z-scores, all ranks, and the flags."""
        ranked, z = self.ranks(x), jnp.clip(self.scaler(x)[:, self.embedded], -1e6, 1e6)
        gaps = jnp.isnan(x[:, self.gappy]) & (self.gappy >= 0)[None]
        clipped = z / jnp.sqrt(1 + z**2 / SOFT_CLIP**2)
        return jnp.hstack([ranked[:, self.embedded], clipped, ranked, gaps])


def fit_inputs(rows: Rows) -> Inputs:
    """Learn the inputs from the training rows."""
    x, used = rows.x, rows.weights[:, None] > 0
    ranks = fit_ranks(x, rows.weights)
    embedded = jnp.argsort(-jnp.sum(jnp.diff(ranks.knots, axis=1) > 0, axis=1))[:EMBEDDED]
    # The columns of one category have the same gaps, so only the first of them counts.
    gaps = jnp.sum(jnp.isnan(x) & used, axis=0)
    gaps = jnp.where(gaps == jnp.pad(gaps[:-1], (1, 0)), 0, gaps)
    gappy = jnp.argsort(-gaps)[:MOST_GAP_FLAGS]
    gappy = jnp.where(gaps[gappy] > 0, gappy, -1)
    return Inputs(ranks, fit_scaler(x, rows.weights), embedded, gappy)


@pytree
class NetworksScorer(Scorer):
    """This scorer is a fitted `Networks`. It averages the members' log probabilities.

    Attributes:
        inputs: The map from features to the networks' inputs.
        params: The networks' parameters, each with a leading axis for the members.
        classes: Each target's number of classes.
    """

    inputs: Inputs
    params: Params
    classes: tuple[int, ...] = static()

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n classes"]:
        return jnp.mean(self.each_member(self.inputs(x)), axis=0)

    def each_member(self, x: Float[Array, "n inputs"]) -> Float[Array, "members n classes"]:
        """Return each member's log probabilities, from the prepared rows `inputs(x)`."""
        return jax.vmap(lambda params: floored_logs(forward(params, x), self.classes))(self.params)
