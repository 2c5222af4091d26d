"""A status under jit, an exception outside."""

import enum

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike


class FitError(RuntimeError):
    """Training gave no model that can be trusted. The message names the remedy."""


class Status(enum.IntEnum):
    """What became of a fit. Traced code cannot raise, so each model carries one of these."""

    OK = 0
    BAD_FEATURES = 1
    BAD_LABELS = 2
    BAD_WEIGHTS = 3
    BAD_SETTINGS = 4
    SOLVE_FAILED = 5
    DIVERGED = 6
    BROKEN_RULE = 7

    @property
    def message(self) -> str:
        """The cause, and what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "the fit succeeded",
    Status.BAD_FEATURES: "x holds infinity, or a column that is all NaN; drop those values",
    Status.BAD_LABELS: (
        "y holds a class outside the label space (classes are numbered from 0), or a combination "
        "that is not in the grouping's table"
    ),
    Status.BAD_WEIGHTS: "the weights must be finite, not negative, and not all zero",
    Status.BAD_SETTINGS: "a numeric setting of the method is outside its range",
    Status.SOLVE_FAILED: (
        "the ridge solve failed or lost its accuracy; regularise more (a lower lam), standardise "
        "the features for a kernel of your own, or use float64 "
        "(`with jax.enable_x64(True):` and float64 features)"
    ),
    Status.BROKEN_RULE: "a row of y breaks a rule of the label space; space.allows(y) shows which",
    Status.DIVERGED: "training diverged; lower the learning rate or standardise the features",
}


def first_failure(*checks: tuple[ArrayLike, ArrayLike]) -> Array:
    """The status of the first `(passed, status)` pair that did not pass."""
    status = jnp.int32(Status.OK)
    for passed, failure in reversed(checks):
        status = jnp.where(passed, status, jnp.int32(failure))
    return status


def raise_if_failed(status: ArrayLike, context: str = "") -> None:
    """Turn a concrete status into an exception."""
    code = Status(int(np.asarray(status)))
    if code != Status.OK:
        raise FitError(context + code.message)
