"""A grouping learned from data, in fixed shapes so that learning it traces."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core.labels.segments import segment_sums
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static
from slem_jax.core.shapes import Array, Float

MAX_JOINT = 64  # the most joint classes in a group
MAX_COLUMNS = 1024  # with many targets the groups shrink, to keep about this many in all
_LEAST_VARIANCE = 1e-6  # so that a class which is never in doubt correlates with nothing
THRESHOLD = 2.0  # times what independent residuals would show


@pytree
class LearnedGrouping:
    """A `Layout` with one slot a target. A group sits in the slot of its first target.

    Attributes:
        owners: (q,), each target's slot.
        table: As for `Grouping`, with a row of -1 for each unused column.
        used: (s,), the columns that stand for a joint class, and one in each empty slot.
        sizes: The columns in each slot.
    """

    owners: Array
    table: Array
    used: Array
    space: LabelSpace = static()
    sizes: tuple[int, ...] = static()


def _capacity(space: LabelSpace) -> int:
    return min(MAX_JOINT, max(MAX_COLUMNS // space.n_dims, 4), math.prod(space.classes))


def _slot_sizes(space: LabelSpace) -> tuple[int, ...]:
    return tuple(max(_capacity(space), count) for count in space.classes)


def residual_dependence(
    space: LabelSpace, residuals: Float[Array, "n classes"], weights: Float[Array, " n"]
) -> Float[Array, "q q"]:
    """Rows times the mean squared correlation of two targets' class residuals.

    It is near 1 for targets that are independent given the features.
    """
    rows = jnp.maximum(jnp.sum(weights), 1)
    centred = residuals - matmul(weights, residuals)[None] / rows
    scatter = matmul(centred.T * weights[None], centred)
    spread = jnp.diag(scatter) + _LEAST_VARIANCE * rows
    squares = scatter**2 / jnp.outer(spread, spread)
    sums = segment_sums(segment_sums(squares, space.classes).T, space.classes)
    return rows * sums / np.outer(space.classes, space.classes).astype(residuals.dtype)


def learn_grouping(space: LabelSpace, dependence: Array) -> LearnedGrouping:
    """Join the most dependent pair's groups while their joint classes stay few, and repeat."""
    q, classes = space.n_dims, jnp.array(space.classes, jnp.int32)

    def products(owners: Array) -> Array:
        return jnp.prod(jnp.where(owners[:, None] == owners[None], classes[None], 1), axis=1)

    def candidates(owners: Array) -> Array:
        sizes = products(owners)
        fits = (jnp.outer(sizes, sizes) <= _capacity(space)) & (owners[:, None] != owners[None])
        return jnp.where(fits & (dependence > THRESHOLD), dependence, 0)

    def join(owners: Array) -> Array:
        pair = owners[jnp.stack(jnp.divmod(jnp.argmax(candidates(owners)), q))]
        return jnp.where(owners == jnp.max(pair), jnp.min(pair), owners)

    targets = jnp.arange(q, dtype=jnp.int32)
    owners = lax.while_loop(lambda owners: jnp.any(candidates(owners) > 0), join, targets)

    later = (owners[:, None] == owners[None]) & (targets[None] > targets[:, None])
    strides = jnp.prod(jnp.where(later, classes[None], 1), axis=1)
    slot = np.repeat(np.arange(q), _slot_sizes(space))
    place = np.concatenate([np.arange(size) for size in _slot_sizes(space)])
    used = jnp.asarray(place) < jnp.where(owners == targets, products(owners), 1)[slot]
    inside = used[:, None] & (slot[:, None] == owners[None])
    table = jnp.where(inside, place[:, None] // strides[None] % classes[None], -1)
    return LearnedGrouping(owners, table.astype(jnp.int32), used, space, _slot_sizes(space))
