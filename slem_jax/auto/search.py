"""This search learns a kernel's weight for each feature, on the exact leave-one-out error."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from slem_jax.core import Array, Float, Int
from slem_jax.core.fitting.descent import descend
from slem_jax.core.hashing import mix, seed_of
from slem_jax.core.labels.segments import segment_log_softmax
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import (
    add_diagonal,
    cholesky,
    cholesky_solve,
    matmul,
    row_dots,
    weighted_mean,
)
from slem_jax.core.pytree import Scalar
from slem_jax.core.ridge.kernels import Relevance, quick_manhattan
from slem_jax.core.rows import Rows, spread_rows
from slem_jax.features import extremes

BATCH = 512  # rows; a step costs their cube, and fewer make its gradient noisier
RATE = 0.2  # Adam's, in log units: large, since there are only some tens of steps
SMALLEST_RIDGE = 1e-3  # what a float32 factorisation of many rows can still carry
FIRST_RIDGE = 0.2  # the search starts here, against a kernel whose local term is at most 1
FIRST_DECAY = 0.5  # shared among the features, so that the kernel starts smooth at any width
FIRST_SHARPNESS = 5  # logits for each unit of a score, which lies between about 0 and 1

Measures: TypeAlias = tuple[Float[Array, "n m"], Float[Array, ""], Float[Array, ""]]


@jax.custom_vjp
def fit_measures(system: Float[Array, "n n"], targets: Float[Array, "n m"]) -> Measures:
    """Measure how well the ridge regression with the system M fits the targets T.

    Returns:
        Each row's error under the fit that omits it, (M^-1 T)_i / (M^-1)_ii; then the two terms of
        the marginal likelihood, ln det M and trace(T' M^-1 T).
    """
    return _measures_forward(system, targets)[0]


def _measures_forward(system: Array, targets: Array) -> tuple[Measures, tuple[Array, Array]]:
    """Compute the measures, and keep M^-1 and M^-1 T for their gradient."""
    factor = cholesky(system)
    inverse = cholesky_solve(factor, jnp.eye(len(system), dtype=system.dtype))
    dual = matmul(inverse, targets)
    volume = 2 * jnp.sum(jnp.log(jnp.diag(factor)))
    return (dual / jnp.diag(inverse)[:, None], volume, jnp.sum(dual * targets)), (inverse, dual)


def _measures_backward(saved: tuple[Array, Array], cotangents: Measures) -> tuple[Array, Array]:
    """Return the gradients in M and in T."""
    # By hand this is one n^3 product; through the factorisation it would be several.
    (inverse, dual), (to_errors, to_volume, to_misfit) = saved, cotangents
    diagonal = jnp.diag(inverse)
    to_targets = matmul(inverse, to_errors / diagonal[:, None]) + to_misfit * dual
    to_diagonal = jnp.sum(to_errors * dual, axis=1) / diagonal**2
    to_system = matmul(inverse * to_diagonal[None], inverse) - matmul(to_targets, dual.T)
    return to_system + to_volume * inverse, to_targets + to_misfit * dual


fit_measures.defvjp(_measures_forward, _measures_backward)


def _group_measures(
    system: Float[Array, "n n"], targets: Array, groups: Int[Array, "n"]
) -> Measures:
    """Compute `fit_measures` with whole groups G left out: (M^-1)_GG replaces the diagonal."""
    (_, volume, misfit), (inverse, dual) = _measures_forward(system, targets)
    blocks = (inverse + inverse.T) / 2 * (groups[:, None] == groups[None])
    return cholesky_solve(cholesky(blocks), dual), volume, misfit


def learn_kernel(
    key: Array,
    data: Rows,
    space: LabelSpace,
    steps: int,
    trend: Scalar,
    prior: Scalar,
    evidence_rows: Scalar,
) -> tuple[Relevance, Array]:
    """Learn the kernel and the ridge penalty, for centred features of about unit spread.

    Each step draws a batch, predicts each of its rows from the others, and scores that by log loss.
    With few rows that score is noisy, so two terms that fade as 1 / rows steady it: a normal prior
    on each feature's log weight, and the marginal likelihood of the regression.

    Args:
        key: A PRNG key, for the batches.
        data: The prepared training rows.
        space: The label space.
        steps: The number of Adam steps.
        trend: The linear term's starting weight.
        prior: The precision of the prior.
        evidence_rows: The number of rows at which the marginal likelihood counts as much as the log
            loss.
    """
    x, weights, classes, seed = data.x, data.weights, space.classes, seed_of(key)
    one_hot = one_hot_classes(space, data.y, x.dtype)
    known = (data.y >= 0)[:, class_layout(space)[0]]
    d, used = x.shape[1], jnp.sum(weights > 0, dtype=x.dtype)
    means = matmul(weights, one_hot) / jnp.maximum(matmul(weights, known.astype(x.dtype)), 1e-9)
    centred = (one_hot - means[None]) * known
    nonzero = jnp.any((x != 0) & (weights[:, None] > 0), axis=0)
    varying = jnp.maximum(jnp.sum(nonzero, dtype=x.dtype), 1)
    low, high, two_valued = extremes(x, weights[:, None] > 0)
    flags = (low < high) & two_valued

    def build(logs: dict[str, Array]) -> tuple[Relevance, Array]:
        """Make the kernel and the penalty from the logs of their changes since the start."""
        first = jnp.where(flags & (logs["sharp_flags"] > 0), 1, FIRST_DECAY / varying)
        local = first * jnp.exp(logs["local"] + logs["all_local"])
        linear = trend / jnp.sqrt(varying) * jnp.exp(logs["linear"] + logs["all_linear"])
        return Relevance(local, linear), SMALLEST_RIDGE + FIRST_RIDGE * jnp.exp(logs["ridge"])

    def cost(logs: dict[str, Array], step: Array) -> Array:
        """Return the leave-one-out log loss on this step's batch, plus the two steadying terms."""
        rows: Any = slice(None)
        valid = weights > 0
        if len(x) > BATCH:
            rows, valid = spread_rows(weights, BATCH, mix(seed, step))
        share = jnp.where(valid, weights[rows], 0)
        root = jnp.sqrt(share)[:, None]
        kernel, ridge = build(logs)
        batch = x[rows]
        gram = kernel.at_distances(quick_manhattan(kernel.local, batch, batch), batch, batch)
        system = add_diagonal(gram * (root * root.T), ridge)
        targets = root * centred[rows]
        if data.groups is None:
            errors, volume, misfit = fit_measures(system, targets)
        else:
            errors, volume, misfit = _group_measures(system, targets, data.groups[rows])
        residuals = errors / jnp.where(root > 0, root, 1)
        logits = FIRST_SHARPNESS * jnp.exp(logs["sharpness"]) * (one_hot[rows] - residuals)
        misses = -row_dots(one_hot[rows], segment_log_softmax(logits, classes))
        spread = jnp.sum(logs["local"] ** 2) + jnp.sum(logs["linear"] ** 2)
        # Each padding row adds the ridge alone to the determinant. The noise level is profiled out.
        count = jnp.sum(valid, dtype=x.dtype)
        evidence = (volume - (len(valid) - count) * jnp.log(ridge)) / count + jnp.log(misfit + 1e-6)
        steadying = prior * spread + evidence_rows * len(classes) * evidence
        return weighted_mean(misses, share) + steadying / (2 * used)

    shared = ("all_local", "all_linear", "ridge", "sharpness", "sharp_flags")
    start = {name: jnp.zeros((), x.dtype) for name in shared}
    start |= {name: jnp.zeros(d, x.dtype) for name in ("local", "linear")}
    # From a smooth kernel no gradient leads to flags that act only together, as in a parity.
    sharp = start | {"sharp_flags": jnp.ones((), x.dtype)}
    return build(descend(cost, start, steps, RATE, sharp) if steps else start)
