"""This module turns a network's outputs into a separate distribution for each target.

The outputs are either the logits, at full width, or a short code. At full width a binary target has
one logit, and any other has one for each class. The binary ones come first. A code stands for how
far those logits move from the classes' overall shares.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from slem_jax.core.joint.joint import Joint
from slem_jax.core.joint.parts import Products
from slem_jax.core.labels.grouping import finest_grouping
from slem_jax.core.labels.segments import (
    ZERO,
    segment_log_softmax,
    segment_sums,
)
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static

CERTAIN = 20.0  # the logit that stands for certainty
ENCODING_STEPS = 300  # a fixed number, so that encoding traces and exports
_LEAST_MARGIN = 0.05  # a code that barely separates the classes is not blown up any further


class LogitOrder(NamedTuple):
    """This record says which target and class each full-width logit belongs to.

    Attributes:
        binary: The number of binary targets, which have one logit each and come first.
        sizes: The number of classes of each of the other targets.
        targets: The targets, in the order of their logits.
        columns: Each logit's column among all the classes, side by side.
        owners: Each logit's target.
    """

    binary: int
    sizes: tuple[int, ...]
    targets: np.ndarray
    columns: np.ndarray
    owners: np.ndarray


@functools.lru_cache(64)
def logit_order(space: LabelSpace) -> LogitOrder:
    """Return the layout of a space's logits."""
    is_binary, (owners, own) = np.array(space.classes) == 2, class_layout(space)
    ones = np.flatnonzero(is_binary[owners] & (own == 1))
    columns = np.r_[ones, np.flatnonzero(~is_binary[owners])]
    sizes = tuple(count for count in space.classes if count != 2)
    targets = np.argsort(~is_binary, kind="stable")
    return LogitOrder(len(ones), sizes, targets, columns, owners[columns])


def _pick(values: Array, columns: np.ndarray) -> Array:
    """Return some columns of `values`, by a slice if they are consecutive."""
    if len(columns) and (np.diff(columns) == 1).all():
        return values[:, columns[0] : columns[-1] + 1]
    return values[:, columns]


@pytree
class IndependentHead:
    """Under this head the targets are independent, given the outputs.

    Attributes:
        prior: The logits of the classes' overall shares.
        matrix: The block-diagonal map from a code to logits, (blocks, outputs in each, logits in
            each); or None at full width.
        space: The label space, without rules.
        width: The number of outputs that the network must have.
    """

    prior: Array
    matrix: Array | None
    space: LabelSpace = static()
    width: int = static()

    @property
    def bias(self) -> Array:
        """These outputs, (width,), give the classes' overall shares."""
        return self.prior if self.matrix is None else jnp.zeros(self.width, self.prior.dtype)

    def logits(self, outputs: Array) -> Array:
        """Return the full-width logits that the outputs, (n, width), stand for."""
        if self.matrix is None:
            return outputs
        return self._expand(outputs) + self.prior[None].astype(outputs.dtype)

    def _expand(self, outputs: Array) -> Array:
        """Return how far a code moves each logit from `prior`."""
        assert self.matrix is not None
        (blocks, size, _), matrix = self.matrix.shape, self.matrix.astype(outputs.dtype)
        padded = jnp.pad(outputs, ((0, 0), (0, blocks * size - self.width)))
        parts = [matmul(part, own) for part, own in zip(jnp.split(padded, blocks, axis=1), matrix)]
        return jnp.hstack(parts)[:, : len(self.prior)]

    def _split(self, outputs: Array) -> list[Array]:
        """Return the logits of the binary targets, and those of the others."""
        return jnp.split(self.logits(outputs), [logit_order(self.space).binary], axis=1)

    def _join(self, pairs: Array, others: Array) -> Array:
        """Put the binary targets' values, (n, binary, 2), and the others' in the classes' order."""
        columns, count = logit_order(self.space).columns, pairs.shape[1]
        by_class = np.r_[(columns[:count, None] - [1, 0]).ravel(), columns[count:]]
        joined = jnp.hstack([pairs.reshape(pairs.shape[0], 2 * count), others])
        return _pick(joined, np.argsort(by_class))

    def log_probabilities(self, outputs: Array) -> Array:
        """Return ln p of all the classes, side by side."""
        (ones, others), sizes = self._split(outputs), logit_order(self.space).sizes
        pairs = jax.nn.log_sigmoid(jnp.stack([-ones, ones], axis=-1))
        return self._join(pairs, segment_log_softmax(others, sizes) if sizes else others)

    def class_logits(self, outputs: Array) -> Array:
        """Return a logit for every class, side by side. A binary target's likelier class has 0."""
        ones, others = self._split(outputs)
        pairs = jnp.stack([jnp.where(ones > 0, -ones, 0), jnp.where(ones > 0, 0, ones)], axis=-1)
        return self._join(pairs, others)

    def log_prob(self, outputs: Array, y: Array, partial: bool) -> Array:
        """Return ln p of each row's labels. With `partial`, a label of -1 is left out."""
        losses = self.losses(outputs, self.targets(y, outputs.dtype))
        return -jnp.sum(losses * (y >= 0) if partial else losses, axis=1)

    def joint(self, outputs: Array) -> Joint:
        """Return the distribution of each row's labels."""
        logs = jnp.maximum(self.log_probabilities(outputs), ZERO)[:, None]
        gates = jnp.zeros_like(logs[..., 0])
        return Joint((Products(finest_grouping(self.space), logs, gates),))

    def targets(self, y: Array, dtype: Any) -> Array:
        """Return, for each row and logit, 1 if the logit's class is the row's label, or else 0."""
        order = logit_order(self.space)
        binary, others = np.split(order.targets, [order.binary])
        parts = [(_pick(y, binary) == 1).astype(dtype)]
        if order.sizes:
            parts.append(one_hot_classes(LabelSpace(order.sizes), _pick(y, others), dtype))
        return jnp.hstack(parts)

    def losses(self, outputs: Array, targets: Array) -> Array:
        """Return each label's cross-entropy, (n, q).

        `targets` holds a hard or soft truth for each logit, laid out as the method of that name
        lays it out.
        """
        order, (ones, others) = logit_order(self.space), self._split(outputs)
        parts = [_binary_losses(ones, targets[:, : order.binary])]
        if order.sizes:
            log_p = segment_log_softmax(others, order.sizes)
            log_p = jnp.maximum(log_p, jnp.finfo(log_p.dtype).min)  # a class may be ruled out
            parts.append(-segment_sums(targets[:, order.binary :] * log_p, order.sizes))
        return _pick(jnp.hstack(parts), np.argsort(order.targets))

    def encode(self, y: Array) -> Array:
        """Return outputs whose logits are high for y's classes and low for the others.

        A code may be too short to hold such outputs, and then this returns the nearest it finds.
        """
        signs = 2 * self.targets(y, self.prior.dtype) - 1
        if self.matrix is None:
            return CERTAIN * signs
        # A commonest class's logit stays at 0, so the others' signs decide.
        free = jnp.any(self.matrix != 0, axis=1).ravel()[None, : len(self.prior)]
        rate = 1 / jnp.max(jnp.sum(jnp.abs(matmul(self.matrix, self.matrix.mT)), axis=-1))

        def shortfall(code: Array) -> Array:
            """Return the squared hinge loss of the code's logits against the wanted signs."""
            return jnp.sum(free * jax.nn.relu(1 - signs * self._expand(code)) ** 2) / 2

        def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Take one step of Nesterov's accelerated descent on the shortfall."""
            new = state[1] - rate * jax.grad(shortfall)(state[1])
            return new, new + (index / (index + 3)).astype(new.dtype) * (new - state[0])

        start = jnp.zeros((y.shape[0], self.width), signs.dtype)
        code = lax.fori_loop(0, ENCODING_STEPS, step, (start, start))[0]
        margin = jnp.min(jnp.where(free, signs * self._expand(code), 1), axis=1, keepdims=True)
        return code * (CERTAIN + jnp.max(jnp.abs(self.prior))) / jnp.maximum(margin, _LEAST_MARGIN)


@jax.custom_jvp
def _binary_losses(logits: Array, targets: Array) -> Array:
    """Return the cross-entropy of each binary logit, clipped so that an infinity gives no NaN."""
    logits = jnp.clip(logits, jnp.finfo(logits.dtype).min, jnp.finfo(logits.dtype).max)
    return jax.nn.softplus(logits) - targets * logits


_binary_losses.defjvps(
    lambda change, _, logits, targets: change * (jax.nn.sigmoid(logits) - targets),
    lambda change, _, logits, targets: -change * logits,
)
