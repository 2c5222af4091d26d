"""A short, fixed run of Adam on a small cost, such as a calibration's.

Minibatch training of any parameters on any row-wise loss, as nested scans.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from slem_jax.core.devices import is_eager
from slem_jax.core.fitting.holdout import FOLDS, Held
from slem_jax.core.hashing import mix, seed_of, uniform
from slem_jax.core.notices import show_progress
from slem_jax.core.pytree import select
from slem_jax.core.rows import Rows, spread_rows, sum_rows

T = TypeVar("T")
ASSUMED_WIDTH = 1024  # we cannot see how wide the user's network is
RECENT = 4  # early on, the average reaches back over one part in so many of the steps


STEPS, RATE = 60, 0.15  # of each fit in `cross_fit`; more steps gain little, and cost time
MANY_ROWS = 12_000  # at twice and three times as many, its steps and batches grow alike
MOST_TRUST, TRUST_STEPS, TRUST_RATE = 1.4, 45, 0.4  # a trust starts near 1
TRUST_PRICE = 3.0  # nats that a kind of term must save on the left-out rows, or it is dropped
_LEAST_ROWS = 1e-6  # the divisor for a fold that has no rows
CLEARLY = 0.1  # a gap in the cost, in nats a row, that the noise of one batch does not explain


def descend(
    cost: Callable[[T, Array], Array],
    start: T,
    steps: int,
    rate: float,
    other: T | None = None,
) -> T:
    """Minimise `cost(parameters, step)` by Adam, with a rate that falls to nearly nothing.

    Given an `other` start, two steps first try both, and take it if its cost is clearly lower.
    """
    schedule = optax.cosine_decay_schedule(rate, steps, alpha=0.02)
    # A short run needs a short memory. With Adam's default epsilon, a gradient that is only
    # rounding noise would take full steps.
    optimizer = optax.adam(schedule, b1=0.8, b2=0.95, eps=1e-5)

    def step(state: tuple, index: Array) -> tuple[tuple, None]:
        parameters, moments, last = state
        value, gradient = jax.value_and_grad(cost)(parameters, jnp.maximum(index, 0))
        # One batch that cannot be factored must not end the search.
        gradient = jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), gradient)
        updates, new_moments = optimizer.update(gradient, moments)
        new = (optax.apply_updates(parameters, updates), new_moments)
        if other is not None:  # tried within this loop, so that the cost compiles once
            trial = select((index == -2) | (value < last - CLEARLY), other, start)
            new = select(index < 0, (trial, moments), new)
        return (*new, value), None

    state = (start, optimizer.init(start), jnp.zeros((), jax.tree.leaves(start)[0].dtype))
    return lax.scan(step, state, jnp.arange(0 if other is None else -2, steps))[0][0]


def cross_fit(
    build: Callable[[dict, dict, Any], T],
    losses: Callable[[T, Array, Array], Array],
    penalty: Callable[[dict], Any],
    start: dict[str, Array],
    held: Held,
    batch: int,
    shrinks: bool = True,
) -> tuple[T, T]:
    """Fit some terms without each fold of the rows, and let that fold say how far to trust them.

    Each fit minimises the mean loss plus the penalty, by Adam. Then one number for each kind of
    term, its *trust*, is fitted to the rows that were left out. It is near 0 for terms that only
    followed noise, so that the result falls back to where it started.

    Args:
        build: `build(terms, trust, fold)` makes a model. The fold is -1 for that of all the rows.
        losses: `losses(model, fold, rows)` gives -ln p of some rows, by their numbers.
        penalty: Twice the terms' negative log prior.
        start: The terms' first values, by their kinds.
        held: The rows' weights and folds.
        batch: The most rows in one step.
        shrinks: Whether to fit the trusts. If not, they are 1.

    Returns:
        The model of the mean terms; and each fold's own model, stacked.
    """
    total, folds, training = jnp.sum(held.weights) + 1, jnp.arange(FOLDS), held.training()
    effort = min(max(len(held.y) // MANY_ROWS, 1), 3)
    whole = {name: jnp.ones((), total.dtype) for name in start}

    def mean_loss(model: T, fold: Array, weights: Array, step: Array) -> Array:
        rows, valid = spread_rows(weights, effort * batch, mix(1, step))
        share = weights[rows] * valid
        own = jnp.where(share > 0, losses(model, fold, rows), 0)
        return jnp.sum(share * own) / jnp.maximum(jnp.sum(share), _LEAST_ROWS)

    def fit(fold: Array) -> dict[str, Array]:
        def cost(terms: dict[str, Array], step: Array) -> Array:
            loss = mean_loss(build(terms, whole, fold), fold, training[fold], step)
            return loss + penalty(terms) / (2 * total)

        return descend(cost, start, effort * STEPS, RATE)

    def trust_at(logits: dict[str, Array]) -> dict[str, Array]:
        return {name: MOST_TRUST * jax.nn.sigmoid(logit) for name, logit in logits.items()}

    def left_out(logits: dict[str, Array], step: Array) -> Array:
        fold = step % FOLDS
        model = build(jax.tree.map(lambda a: a[fold], members), trust_at(logits), fold)
        price = TRUST_PRICE * sum(trust_at(logits).values()) / total
        return mean_loss(model, fold, training[-1] - training[fold], step) + price

    members = lax.map(fit, folds)
    trust = trust_at(descend(left_out, whole, TRUST_STEPS, TRUST_RATE)) if shrinks else whole
    mean = jax.tree.map(lambda terms: jnp.mean(terms, axis=0), members)
    return build(mean, trust, -1), jax.vmap(build, (0, None, 0))(members, trust, folds)


class Progress(NamedTuple):
    """Where training stands. `kept` is the best epoch's `average` if validating, else the last."""

    params: Any
    moments: Any
    average: Any
    kept: Any
    kept_epoch: Array
    epochs: Array
    losses: Array
    validation_losses: Array


class Trainer(NamedTuple):
    """What stays fixed in training.

    Attributes:
        total_loss: `total_loss(params, rows, seed)` gives the weighted sum of losses, and any new
            state. The seed, for dropout, is new at each step, and None outside training.
        memory: The parameters are averaged over about this many steps; 1 takes the last.
        least_gain: The share of the best validation loss that an epoch must take off to be kept.
        bag: The name of a vmapped axis, whose members then keep an epoch and stop together.
        stateful: Whether `params` is a pair, of which the second is that state and is not trained.
    """

    total_loss: Callable[[Any, Rows, Array | None], tuple[Array, Any]]
    optimizer: optax.GradientTransformation
    key: Array
    rows: Rows
    validation: Rows | None
    batch_size: int
    patience: int
    memory: float = 1
    least_gain: float = 0
    bag: str | None = None
    stateful: bool = False

    def mean_loss(self, params: Any, rows: Rows) -> Array:
        """The weighted mean loss, block by block."""
        total = sum_rows(lambda b, p: self.total_loss(p, b, None)[0], rows, ASSUMED_WIDTH, params)
        return total / jnp.sum(rows.weights)

    def start(self, params: Any, epochs: int) -> Progress:
        """Return where training stands before the first of so many epochs."""
        blank, zero = jnp.full(epochs, jnp.nan, self.rows.x.dtype), jnp.int32(0)
        moments = self.optimizer.init(params[0] if self.stateful else params)
        return Progress(params, moments, params, params, zero, zero, blank, blank)

    def run(self, params: Any, epochs: int) -> Progress:
        """Train. Outside jit, the host starts each epoch and shows a bar."""
        progress = self.start(params, epochs)
        if not is_eager():
            return lax.scan(lambda p, _: (self.advance(p), None), progress, length=epochs)[0]

        arrays: Any = {"key": self.key, "rows": self.rows, "validation": self.validation}
        advance = jax.jit(lambda progress, arrays: self._replace(**arrays).advance(progress))
        for epoch in range(epochs):
            progress = jax.block_until_ready(advance(progress, arrays))
            show_progress("epochs", epoch + 1, epochs)
        return progress

    def goes_on(self, progress: Progress) -> Array:
        """Tell whether training has neither stopped early nor met a loss of NaN."""
        waiting = progress.epochs - progress.kept_epoch <= self.patience
        return waiting & (
            (progress.epochs == 0) | jnp.isfinite(progress.losses[progress.epochs - 1])
        )

    def advance(self, progress: Progress) -> Progress:
        """Train for one epoch, if training goes on."""
        return lax.cond(self.goes_on(progress), self._epoch, lambda p: p, progress)

    def _pooled(self, loss: Array) -> Array:
        return loss if self.bag is None else lax.pmean(loss, self.bag)

    def _update(
        self, params: Any, moments: Any, batch: Rows, seed: Array
    ) -> tuple[Array, Any, Any]:
        trained = params[0] if self.stateful else params

        def of_share(share: Rows, trained: Any) -> Any:
            """Return the loss of one device's rows with its gradient, and a count of one."""

            def loss(own: Any) -> tuple[Array, Any]:
                """Return the loss and the new state, for some trained parameters."""
                return self.total_loss((own, params[1]) if self.stateful else own, share, seed)

            return jax.value_and_grad(loss, has_aux=True)(trained), jnp.int32(1)

        # Under a mesh each device takes a share. The gradients are summed, and the states averaged.
        ((loss, states), gradient), shares = sum_rows(of_share, batch, 1, trained)
        updates, moments = self.optimizer.update(gradient, moments, trained)
        trained = optax.apply_updates(trained, updates)
        if not self.stateful:
            return loss, trained, moments

        def mean(total: Array, old: Array) -> Array:
            inexact = jnp.issubdtype(total.dtype, jnp.inexact)
            return (total / shares if inexact else total // shares).astype(jnp.result_type(old))

        return loss, (trained, jax.tree.map(mean, states, params[1])), moments

    def _epoch(self, progress: Progress) -> Progress:
        n, weights, epoch = len(self.rows.x), self.rows.weights, progress.epochs
        steps = -(-n // self.batch_size)
        seed = mix(seed_of(self.key), epoch)
        # One divisor for all batches keeps every row's weight the same, wherever it falls.
        scaled = weights * (steps / jnp.sum(weights))

        def step(state: tuple, drawn: tuple[Array, Array]) -> tuple[tuple, Array]:
            (params, moments, average), (picked, index) = state, drawn
            own = jnp.where(picked >= 0, scaled[picked], 0)
            batch = self.rows.take(picked)._replace(weights=own)
            loss, params, moments = self._update(params, moments, batch, mix(seed, 2 + index))
            if self.memory == 1:
                return (params, moments, params), loss
            memory = jnp.clip((epoch * steps + index) / RECENT, 1, self.memory).astype(loss.dtype)
            return (params, moments, optax.incremental_update(params, average, 1 / memory)), loss

        drawn = (_shuffled(seed, n, steps), jnp.arange(steps))
        (params, moments, average), losses = lax.scan(step, progress[:3], drawn)
        kept, kept_epoch, checked = average, epoch, progress.validation_losses
        if self.validation is not None:
            checked = checked.at[epoch].set(self._pooled(self.mean_loss(average, self.validation)))
            to_beat = (1 - self.least_gain) * checked[progress.kept_epoch]
            better = (epoch == 0) | (checked[epoch] < to_beat)
            kept, kept_epoch = select(better, (kept, epoch), (progress.kept, progress.kept_epoch))
        history = progress.losses.at[epoch].set(self._pooled(jnp.mean(losses)))
        return Progress(params, moments, average, kept, kept_epoch, epoch + 1, history, checked)


def _shuffled(seed: Array, n: int, steps: int) -> Array:
    """The rows of each batch, or -1. A batch has one row at random from each stretch of the table.

    That mixes a sorted table well, and takes far less time than sorting random keys for all rows.
    """
    size = -(-n // steps)
    order = jnp.argsort(uniform(mix(seed, 0), (steps, 1)), axis=0)
    shifts = (uniform(mix(seed, 1), (1, size)) * steps).astype(order.dtype)
    rows = jnp.arange(size)[None] * steps + (order + shifts) % steps
    return jnp.where(rows < n, rows, -1)
