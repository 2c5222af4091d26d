"""This module holds the head and the two losses of a network that outputs SLEM's codes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Float, Int
from slem_jax.core.checks import as_array, in_range
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import compatible
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    segment_logsumexp,
    segment_sums,
    segment_totals,
)
from slem_jax.core.labels.space import as_labels
from slem_jax.core.linalg import matmul, row_dots
from slem_jax.core.pytree import Scalar, is_traced, numpy_for, once, pytree, static
from slem_jax.core.rows import as_weights
from slem_jax.neural.weights import mean_loss
from slem_jax.slem.alternation import apg, lipschitz, recovery_cost
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.decoding import as_codes_of, link, log_link
from slem_jax.slem.projection import Recovery, fill_in, prepare_recovery, recover, recovery_of


@pytree
class CodeHead:
    """This head takes the outputs for codes z = A v, and recovers v from them.

    Attributes:
        codebook: The matrix A and its groups.
        decoder: How a model turns codes into labels, as for `decode`.
        temperature: With one, the recovered scores are logits, as the cross-entropy makes them.
            With None they are estimates of probabilities, as the paper's loss makes them.
        recovery: The inverse of A, if `inverted` has computed it ahead of a training loop.
    """

    codebook: Codebook
    decoder: str = static(default="projection")
    temperature: Any = static(default=None)
    recovery: Recovery | None = None

    @property
    def width(self) -> int:
        """The network must have an output for each number of a code."""
        return self.codebook.code_size

    @property
    def bias(self) -> Array:
        """Training starts at these outputs, (width,), which are all 0."""
        return jnp.zeros_like(self.codebook.matrix[:, 0])

    def inverted(self) -> "CodeHead":
        """Return a copy that holds the inverse, so that no step of training computes it again."""
        return dataclasses.replace(self, recovery=self.recovery or prepare_recovery(self.codebook))

    def possible(self, y: Int[Array, "n q"], partial: bool) -> Float[Array, "n s"]:
        """Return 1 for each joint class that was seen in training and agrees with a row's labels.

        With `partial`, a label of -1 is missing, and a group that cannot express the row's labels
        counts as missing too. Otherwise such a group gets only zeros, as in a row of padding.
        """
        grouping, seen = self.codebook.grouping, self.codebook.seen[None]
        agrees = compatible(grouping, y, y >= 0 if partial else None, self.bias.dtype) * seen
        lost = segment_totals(agrees, grouping.sizes) == 0
        return jnp.where(lost, seen, agrees) if partial else agrees

    def log_prob(self, outputs: Array, y: Array, partial: bool) -> Array:
        """Return ln p of each row's labels. With `partial`, a label of -1 is summed out."""
        possible, recovery = self.possible(y, partial), self.inverted().recovery
        return -cross_entropies(recovery, outputs, possible, self.temperature, partial)

    def joint(self, outputs: Array) -> Joint:
        """Return the distribution of each row's labels."""
        scores = recover(self.recovery or prepare_recovery(self.codebook), outputs)
        return Joint.product(self.codebook.grouping, link(self.codebook, scores, self.temperature))


def slem_loss(
    codebook: Codebook,
    outputs: Any,
    y: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    gamma1: Scalar = 1.0,
    gamma2: Scalar = 1.0,
) -> Array:
    """Return the paper's loss, averaged over rows. Regularising is left to the optimiser.

        |h - z|^2 + gamma1 min over v^ of (|h - A v^|^2 + gamma2 |v^ - v|_1)

    Args:
        codebook: The result of `make_codebook`. Close over it, so that jit inverts it only once.
        outputs: The network's h, (n, codebook.code_size), in any float type.
        y: The labels, (n, q).
        weights: A weight for each row, (n,).
        mask: Booleans, (n, q), False for a missing label, whose entry in y may then be any integer.
            What is missing of v is filled in from the network's own output, so it costs nothing.
        gamma1: The weight of the second term, a scalar, as for `SLEM`.
        gamma2: The weight of the L1 norm within that term, a scalar, as for `SLEM`.

    >>> codebook = sj.make_codebook(key, sj.LabelSpace((3, 2, 4)))
    >>> round(float(slem_loss(codebook, sj.encode(codebook, y), y)), 4)
    0.0
    """
    in_range("gamma1", gamma1, zero=True)
    in_range("gamma2", gamma2, zero=True)
    codebook, outputs, one_hot, weights = _checked(codebook, outputs, y, weights, mask)
    if mask is not None:
        one_hot = fill_in(recovery_of(codebook), outputs, one_hot)
    bound = once(codebook, _bound)
    losses = squared_losses(codebook.matrix, bound, outputs, one_hot, gamma1, gamma2)
    return mean_loss(losses, weights)


def cross_entropy_loss(
    codebook: Codebook,
    outputs: Any,
    y: Any,
    *,
    weights: Any = None,
    mask: Any = None,
    temperature: Scalar = 1.0,
) -> Array:
    """Return -ln p(y), averaged over rows, where p is what `decode_proba` makes of the outputs.

    Decode a network that was trained on this loss by projection, the default. An orthogonal
    codebook trains best, as its inverse stretches nothing.

    Args:
        codebook: The result of `make_codebook`. Close over it, so that jit inverts it only once.
        outputs: The network's outputs, (n, codebook.code_size), in any float type.
        y: The labels, (n, q).
        weights: A weight for each row, (n,).
        mask: Booleans, (n, q), False for a missing label, which is summed out. Its entry in y may
            be any integer.
        temperature: A positive scalar. Give the same one to `decode_proba`.

    >>> codebook = sj.make_codebook(key, sj.LabelSpace((3, 2, 4)), kind="orthogonal")
    >>> round(float(np.exp(cross_entropy_loss(codebook, np.zeros((60, 10)), y))))  # a blind guess
    24
    """
    in_range("temperature", temperature)
    codebook, outputs, possible, weights = _checked(codebook, outputs, y, weights, mask)
    recovery = recovery_of(codebook)
    losses = cross_entropies(recovery, outputs, possible, temperature, mask is not None)
    return mean_loss(losses, weights)


def _bound(codebook: Codebook) -> Array:
    """Return the Lipschitz bound of the codebook's matrix, which sets the step size of APG."""
    return lipschitz(codebook.matrix)


@jax.jit
def squared_losses(
    matrix: Float[Array, "code s"],
    bound: Array,
    outputs: Float[Array, "n code"],
    one_hot: Float[Array, "n s"],
    gamma1: Scalar,
    gamma2: Scalar,
) -> Float[Array, " n"]:
    """Return each row's term of `slem_loss`. `bound` is the result of `lipschitz(matrix)`."""
    matrix = lax.optimization_barrier(matrix)  # XLA is slow to fold a large constant one
    residual = outputs - matmul(one_hot, matrix.T)
    # The loss is a minimum over v^, so holding v^ still gives its true gradient.
    fixed = matrix, residual * (gamma1 > 0), gamma2, jnp.zeros_like(one_hot), bound
    # The gradient is only as accurate as v^, so APG goes nearly as far as the float type can.
    tolerance = max(1e-9, 100 * float(jnp.finfo(outputs.dtype).eps))
    shift, _ = apg(*lax.stop_gradient(fixed), tolerance=tolerance)
    return jnp.sum(residual**2, axis=1) + gamma1 * recovery_cost(matrix, residual, shift, gamma2)


@jax.jit(static_argnames="partial")
def cross_entropies(
    recovery: Recovery,
    outputs: Float[Array, "n code"],
    possible: Float[Array, "n s"],
    temperature: Scalar,
    partial: bool,
) -> Float[Array, " n"]:
    """Return each row's term of `cross_entropy_loss`.

    `possible` marks the joint classes that agree with the row's labels. With `partial`, a group may
    have several, whose probabilities are summed.
    """
    recovery = lax.optimization_barrier(recovery)
    log_p = log_link(recovery.codebook, recover(recovery, outputs), temperature)
    if not partial:
        return -row_dots(possible, log_p)
    sizes = recovery.codebook.grouping.sizes
    return -jnp.sum(segment_logsumexp(log_p + (1 - possible) * IMPOSSIBLE, sizes), axis=1)


def _checked(codebook: Codebook, outputs: Any, y: Any, weights: Any, mask: Any) -> tuple[Any, ...]:
    """Check the arguments that both losses take. Return the codebook, outputs, truth and weights.

    The truth, (n, s), is 1 for each joint class that agrees with a row's labels, and all NaN for a
    row whose labels some group cannot express. A row whose labels are all masked gets no weight.
    """
    codebook, outputs = as_codes_of(codebook, outputs, "the network's output")
    weights = as_weights(weights, len(outputs), outputs.dtype, relative=True)
    y = as_array(y, "y")
    if mask is not None:
        mask = as_array(mask, "mask").astype(bool)
        if mask.shape != y.shape:
            raise ValueError(f"mask must have y's shape {y.shape}, not {mask.shape}")
        y = numpy_for(y, mask).where(mask, y, 0)
    if y.ndim == 2 and len(y) != len(outputs):
        raise ValueError(f"the network's output has {len(outputs)} rows, but y has {len(y)}")
    may_skip = is_traced(weights) or not weights.all()
    if may_skip and y.shape[1:] == (codebook.grouping.space.n_dims,):
        # A row of no weight may hold anything, and must not put NaN in the gradient.
        usable = codebook.grouping.table[np.cumsum(codebook.grouping.sizes) - 1].max(axis=0)
        y = numpy_for(y, weights).where(weights[:, None] > 0, y, usable[None])
        outputs = jnp.where(weights[:, None] > 0, outputs, 0)
    y, _ = as_labels(y, codebook.grouping.space)
    agrees = compatible(codebook.grouping, y, mask, outputs.dtype)
    valid = jnp.all(segment_sums(agrees, codebook.grouping.sizes) > 0, axis=1, keepdims=True)
    weights = weights if mask is None else weights * mask.any(axis=1)
    return codebook, outputs, jnp.where(valid, agrees, jnp.nan), weights
