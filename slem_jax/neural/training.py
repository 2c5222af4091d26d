"""Minibatch training of any parameters on any row-wise loss, as nested scans."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from slem_jax._core.hashing import mix, seed_of
from slem_jax._core.progress import report
from slem_jax._core.pytree import select
from slem_jax._core.rows import Rows, sum_rows

ASSUMED_WIDTH = 1024  # we cannot see how wide the user's network is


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
    stateful: bool = False

    def mean_loss(self, params: Any, rows: Rows) -> Array:
        """The weighted mean loss, block by block."""
        total = sum_rows(lambda b: self.total_loss(params, b, None)[0], rows, ASSUMED_WIDTH)
        return total / jnp.sum(rows.weights)

    def run(self, params: Any, epochs: int, stage: str | None = None) -> Progress:
        """Train, reporting as `stage`. Epochs after an early stop or a loss of NaN do nothing."""

        def step(progress: Progress, epoch: Array) -> tuple[Progress, None]:
            waiting = progress.epochs - progress.kept_epoch <= self.patience
            finite = (progress.epochs == 0) | jnp.isfinite(progress.losses[progress.epochs - 1])
            progress = lax.cond(waiting & finite, self._epoch, lambda p: p, progress)
            if stage is not None:
                report(stage, epoch + 1, epochs)
            return progress, None

        blank, zero = jnp.full(epochs, jnp.nan, self.rows.x.dtype), jnp.int32(0)
        moments = self.optimizer.init(params[0] if self.stateful else params)
        start = Progress(params, moments, params, params, zero, zero, blank, blank)
        return lax.scan(step, start, jnp.arange(epochs))[0]

    def _update(
        self, params: Any, moments: Any, batch: Rows, seed: Array
    ) -> tuple[Array, Any, Any]:
        trained = params[0] if self.stateful else params

        def of_share(share: Rows) -> Any:
            def loss(own: Any) -> tuple[Array, Any]:
                return self.total_loss((own, params[1]) if self.stateful else own, share, seed)

            return jax.value_and_grad(loss, has_aux=True)(trained), jnp.int32(1)

        # Under a mesh each device takes a share. The gradients are summed, and the states averaged.
        ((loss, states), gradient), shares = sum_rows(of_share, batch, 1)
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
        size = -(-n // steps)
        key = jax.random.fold_in(self.key, epoch)
        batches = jnp.pad(jax.random.permutation(key, n), (0, steps * size - n), constant_values=-1)
        # One divisor for all batches keeps every row's weight the same, wherever it falls.
        scaled = weights * (steps / jnp.sum(weights))

        def step(state: tuple, drawn: tuple[Array, Array]) -> tuple[tuple, Array]:
            (params, moments, average), (picked, seed) = state, drawn
            own = jnp.where(picked >= 0, scaled[picked], 0)
            batch = self.rows.take(picked)._replace(weights=own)
            loss, params, moments = self._update(params, moments, batch, seed)
            if self.memory == 1:
                return (params, moments, params), loss
            average = optax.incremental_update(params, average, 1 / self.memory)
            return (params, moments, average), loss

        drawn = (batches.reshape(size, steps).T, mix(seed_of(key), jnp.arange(steps)))
        (params, moments, average), losses = lax.scan(step, progress[:3], drawn)
        kept, kept_epoch, checked = average, epoch, progress.validation_losses
        if self.validation is not None:
            checked = checked.at[epoch].set(self.mean_loss(average, self.validation))
            better = (epoch == 0) | (checked[epoch] < checked[progress.kept_epoch])
            kept, kept_epoch = select(better, (kept, epoch), (progress.kept, progress.kept_epoch))
        history = progress.losses.at[epoch].set(jnp.mean(losses))
        return Progress(params, moments, average, kept, kept_epoch, epoch + 1, history, checked)
