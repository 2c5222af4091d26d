"""A short, fixed run of Adam on a small cost, such as a calibration's."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from slem_jax._core.pytree import select

T = TypeVar("T")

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
