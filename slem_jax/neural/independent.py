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
from slem_jax.core.labels.grouping import Grouping, make_grouping
from slem_jax.core.labels.segments import (
    ZERO,
    segment_log_softmax,
    segment_sums,
)
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static
from slem_jax.neural.protocol import BaseHead

CERTAIN = 20.0  # the logit that stands for certainty
ENCODING_STEPS = 300  # a fixed number, so that encoding traces and exports
_LEAST_MARGIN = 0.05  # a code that barely separates the classes is not blown up any further


class LogitOrder(NamedTuple):
    """This record says which target and class each full-width logit belongs to.

    Attributes:
        binary: The numbers of the binary targets.
        others: The numbers of the other targets.
        sizes: The number of classes of each of those others.
        columns: Each logit's column among all the classes, side by side.
        owners: Each logit's target.
        grouping: The grouping in which each target stands alone.
    """

    binary: np.ndarray
    others: np.ndarray
    sizes: tuple[int, ...]
    columns: np.ndarray
    owners: np.ndarray
    grouping: Grouping


@functools.lru_cache(64)
def logit_order(space: LabelSpace) -> LogitOrder:
    """Return the layout of a space's logits."""
    classes, (targets, own) = np.array(space.classes), class_layout(space)
    is_binary = classes == 2
    ones = np.flatnonzero(is_binary[targets] & (own == 1))
    columns = np.r_[ones, np.flatnonzero(~is_binary[targets])]
    binary, others = np.flatnonzero(is_binary), np.flatnonzero(~is_binary)
    sizes, grouping = tuple(classes[others].tolist()), make_grouping(space, "singletons")
    return LogitOrder(binary, others, sizes, columns, targets[columns], grouping)


def _pick(values: Array, columns: np.ndarray) -> Array:
    """Return some columns of `values`, by a slice if they are consecutive."""
    if len(columns) and (np.diff(columns) == 1).all():
        return values[:, columns[0] : columns[-1] + 1]
    return values[:, columns]


@pytree
class IndependentHead(BaseHead):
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

    def log_probabilities(self, outputs: Array) -> Array:
        """Return ln p of all the classes, side by side."""
        order, logits = logit_order(self.space), self.logits(outputs)
        count, parts = len(order.binary), []
        if count:
            both = jnp.stack([-logits[:, :count], logits[:, :count]], axis=-1)
            parts.append(jax.nn.log_sigmoid(both).reshape(both.shape[0], 2 * count))
        if order.sizes:
            parts.append(segment_log_softmax(logits[:, count:], order.sizes))
        return self._in_class_order(parts)

    def _in_class_order(self, parts: list[Array]) -> Array:
        """Join the parts' columns, and put them in the order of the space's classes.

        The parts hold both classes of each binary target, and then the other targets' classes.
        """
        columns, count = logit_order(self.space).columns, len(logit_order(self.space).binary)
        by_class = np.r_[(columns[:count, None] - [1, 0]).ravel(), columns[count:]]
        return _pick(jnp.hstack(parts), np.argsort(by_class))

    def class_logits(self, outputs: Array) -> Array:
        """Return a logit for every class, side by side. A binary target's likelier class has 0."""
        logits, count = self.logits(outputs), len(logit_order(self.space).binary)
        ones = logits[:, :count]
        both = jnp.stack([jnp.where(ones > 0, -ones, 0), jnp.where(ones > 0, 0, ones)], axis=-1)
        return self._in_class_order([both.reshape(both.shape[0], 2 * count), logits[:, count:]])

    def log_prob(self, outputs: Array, y: Array, partial: bool) -> Array:
        """Return ln p of each row's labels. With `partial`, a label of -1 is left out."""
        losses = self.losses(outputs, self.targets(y, outputs.dtype))
        return -jnp.sum(losses * (y >= 0) if partial else losses, axis=1)

    def joint(self, outputs: Array) -> Joint:
        logs = jnp.maximum(self.log_probabilities(outputs), ZERO)[:, None]
        gates = jnp.zeros_like(logs[..., 0])
        return Joint((Products(logit_order(self.space).grouping, logs, gates),))

    def targets(self, y: Array, dtype: Any) -> Array:
        """Return, for each row and logit, 1 if the logit's class is the row's label, or else 0."""
        order, parts = logit_order(self.space), []
        if len(order.binary):
            parts.append((_pick(y, order.binary) == 1).astype(dtype))
        if order.sizes:
            parts.append(one_hot_classes(LabelSpace(order.sizes), _pick(y, order.others), dtype))
        return jnp.hstack(parts)

    def losses(self, outputs: Array, targets: Array) -> Array:
        """Return each label's cross-entropy, (n, q).

        `targets` holds a hard or soft truth for each logit, laid out as the method of that name
        lays it out.
        """
        order, logits = logit_order(self.space), self.logits(outputs)
        count, parts = len(order.binary), []
        if count:
            parts.append(_binary_losses(logits[:, :count], targets[:, :count]))
        if order.sizes:
            log_p = segment_log_softmax(logits[:, count:], order.sizes)
            log_p = jnp.maximum(log_p, jnp.finfo(log_p.dtype).min)  # a class may be ruled out
            parts.append(-segment_sums(targets[:, count:] * log_p, order.sizes))
        return _pick(jnp.hstack(parts), np.argsort(np.r_[order.binary, order.others]))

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
