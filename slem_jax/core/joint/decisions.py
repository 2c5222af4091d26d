"""This module chooses the labels of least expected loss, or of least cost by the user's matrices.

The subset loss takes the likeliest combination. The Hamming loss and costs need only the marginals.

F1 follows Dembczynski et al. (2011). Among sets of k tags (binary targets), tag i is worth D[i, k]
= E[2 y_i / (S + k)], where S counts the tags that are truly on. So the best set of each size has
the tags that are worth most, and the best of those sets is the answer. An empty prediction scores 1
if the truth is empty too.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Float, Int
from slem_jax.core.checks import as_array, check_choice
from slem_jax.core.joint.distribution import Distribution
from slem_jax.core.joint.likeliest import every_combination, mode
from slem_jax.core.joint.products import best_sums, by_joint_class
from slem_jax.core.labels.grouping import finest_grouping
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.segments import IMPOSSIBLE, repeat_segments, segment_sums
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul, row_dots
from slem_jax.core.pytree import is_traced, numpy_for

LOSSES = ("subset", "hamming", "f1")
EXACT = 24  # up to so many targets the quadrature has a node for each, which makes it exact
EVERY_SIZE = 256  # past so many targets, the sizes that are tried grow by 2% at a time


def check_loss(loss: str, space: LabelSpace) -> None:
    """Require a known loss that is defined on this space."""
    check_choice("loss", loss, LOSSES)
    if loss == "f1":
        refuse_graph(space, "loss 'f1'")
    if loss == "f1" and max(space.classes) > 2:
        target = int(np.argmax(space.classes))
        raise ValueError(
            f"loss 'f1' needs binary targets, but target {target} has "
            f"{space.classes[target]} classes"
        )


def refuse_graph(space: LabelSpace, query: str) -> None:
    """Refuse a query that needs sums which a hierarchy with several parents makes too hard."""
    if space.has_graph:
        raise ValueError(f"{query} cannot be computed on a large hierarchy with several parents")


def stack_costs(costs: dict[int, Any] | None, space: LabelSpace) -> list[tuple] | None:
    """Stack the cost matrices of each size, so that many targets compile as one.

    Each stack is a pair: the class columns of its m targets, (m, K), and their matrices, (m, K, K).
    """
    if costs is None:
        return None
    starts, stacks = np.cumsum([0, *space.classes], dtype=np.int32), []
    for size in sorted({space.classes[target] for target in costs}):
        targets = [target for target in costs if space.classes[target] == size]
        matrices = numpy_for(costs).stack([costs[target] for target in targets])
        stacks.append((starts[targets, None] + np.arange(size, dtype=np.int32), matrices))
    return stacks


def as_costs(costs: Any, names: Names, loss: str) -> dict[int, Any] | None:
    """Check costs whose targets go by position or by name, and return a matrix by position."""
    if costs is None:
        return None
    if loss == "f1":
        raise ValueError("costs say what each error costs, so they do not go with loss='f1'")
    if not isinstance(costs, Mapping):
        raise ValueError("costs must be a dict from targets to matrices, such as {0: matrix}")
    return {names.target(label): _matrix(label, own, names) for label, own in costs.items()}


def _matrix(label: Any, given: Any, names: Names) -> Any:
    """Return one target's costs as a matrix of true class by predicted class."""
    size = len(names.classes[names.target(label)])
    if hasattr(given, "to_dict"):  # a pandas frame, or a Series
        given = given.to_dict("index") if given.ndim == 2 else given.to_dict()
    if isinstance(given, Mapping):
        place = functools.partial(names.find_class, label)
        matrix = 1 - np.eye(size)
        for truth, row in given.items():
            if isinstance(row, Mapping):
                matrix[place(truth), list(map(place, row))] = list(row.values())
            elif np.any((cost := as_array(row, f"the cost of {truth!r}")) < 0):
                raise ValueError(
                    f"missing the class {truth!r} of {label!r} cannot cost {row}: a negative cost "
                    "would reward the error"
                )
            else:
                matrix[place(truth)] *= cost
        given = matrix
    matrix = as_array(jnp.array(given) if is_traced(given) else given, f"the costs of {label!r}")
    if matrix.shape != (size, size) or not (is_traced(matrix) or np.isfinite(matrix).all()):
        raise ValueError(
            f"the costs of {label!r} must be finite, with shape {(size, size)}: true class by "
            "predicted class; or a dict from a true class to what missing it costs"
        )
    return matrix


@jax.jit(static_argnames="loss")
def decide(
    joint: Distribution,
    loss: str,
    costs: list[tuple] | None = None,
) -> Int[Array, "n q"]:
    """Return the allowed labels of least expected loss or cost, or -1 for a row of NaN.

    A joint that was conditioned on some labels keeps them, even where a cost would not.
    """
    space, known = joint.space, joint.known
    if costs is not None or loss == "hamming":
        gains = joint.side_by_side()  # an error that costs 1 is avoided with this probability
        for columns, matrices in costs or ():
            expected = matmul(gains[:, columns].swapaxes(0, 1), matrices.astype(gains.dtype))
            gains = gains.at[:, columns].set(-expected.swapaxes(0, 1))
        labels = best_labels(space, gains, known)
    else:
        labels = best_f1(joint) if loss == "f1" else mode(joint)
        if loss == "f1" and known is not None and space.rules:
            labels = best_labels(space, one_hot_classes(space, labels, joint.gates.dtype), known)
    labels = labels if known is None else jnp.where(known >= 0, known, labels)
    return jnp.where(joint.undefined(), -1, labels)


def best_labels(
    space: LabelSpace, gains: Float[Array, "n classes"], fixed: Int[Array, "n q"] | None = None
) -> Int[Array, "n q"]:
    """Return the allowed labels with the highest sum of gains, keeping any `fixed` but -1."""
    if fixed is not None:
        free = repeat_segments(fixed < 0, space.classes)
        gains = jnp.where(free | one_hot_classes(space, fixed, bool), gains, IMPOSSIBLE)
    layout = finest_grouping(space)
    return best_sums(layout, by_joint_class(layout, gains), 1)[:, 0]


def best_f1(joint: Distribution) -> Int[Array, "n q"]:
    """Return each row's labels of the highest expected F1, among those that the rules allow."""
    q, every = joint.space.n_dims, every_combination(joint.space) if joint.space.rules else None
    larger = np.geomspace(min(q, EVERY_SIZE), q, 1 + math.ceil(50 * math.log1p(q // EVERY_SIZE)))
    sizes = np.union1d(np.arange(1, min(q, EVERY_SIZE) + 1), larger.round().astype(int))
    width = joint.width + q * len(sizes) + (0 if every is None else every.size)
    return joint.in_blocks(lambda block: _best_set(block, sizes, every), width)


def _best_set(joint: Distribution, sizes: np.ndarray, every: np.ndarray | None) -> Array:
    """Return each row's set of tags with the highest expected F1.

    If `every` lists the allowed combinations, all are scored. Otherwise the best set of each of the
    `sizes` is, and the winner moves to the nearest set that the rules allow.
    """
    worth, (n, q) = _worth(joint, sizes), (joint.gates.shape[0], joint.space.n_dims)
    empty = jnp.exp(joint.log_mass(jnp.zeros((1, q), jnp.int32)))
    if every is not None:
        counts = every.sum(axis=1)
        expected = row_dots(worth[:, np.searchsorted(sizes, counts)], every[None])
        return jnp.asarray(every)[jnp.argmax(jnp.where(counts[None] == 0, empty, expected), axis=1)]
    ranked = -jnp.sort(-worth, axis=2)
    expected = row_dots(ranked, (np.arange(q) < sizes[:, None]).astype(worth.dtype)[None])
    best = jnp.argmax(expected, axis=1)
    own, last = worth[jnp.arange(n), best], jnp.asarray(sizes - 1, jnp.int32)[best]
    chosen = jnp.argsort(jnp.argsort(-own, axis=1), axis=1) <= last[:, None]
    chosen &= jnp.max(expected, axis=1, keepdims=True) > empty
    if not joint.space.rules:
        return chosen.astype(jnp.int32)
    # The nearest allowed set, where a change costs the tag's distance from the last one chosen.
    margins = jnp.abs(own - ranked[jnp.arange(n), best, last][:, None]) + jnp.finfo(own.dtype).eps
    gains = repeat_segments(jnp.where(chosen, margins, -margins), joint.space.classes)
    return best_labels(joint.space, gains * class_layout(joint.space)[1][None])


def _worth(joint: Distribution, sizes: np.ndarray) -> Float[Array, "n sizes q"]:
    """Return the module's D for each row, each size of set and each tag.

    1 / (S + k) is the integral of t^(S + k - 1) over [0, 1], and E[y_i t^S] is a marginal of the
    joint once each tag that is on is weighted by t. Gauss-Legendre quadrature on m nodes then errs
    by about exp(-2 m^2 / q) at worst, and not at all if m is q.
    """
    space, n, dtype = joint.space, joint.gates.shape[0], joint.gates.dtype
    positive = class_layout(space)[1][None].astype(dtype)

    def moments(node: Array) -> Array:
        """Return E[y_i t^S] for each row and each tag, where t is `node`."""
        tilted, total = joint.reweigh(jnp.tile(positive * jnp.log(node), (n, 1)))
        chances = segment_sums(tilted.side_by_side() * positive, space.classes)
        return chances * jnp.exp(total)[:, None]

    count = min(space.n_dims, max(EXACT, math.ceil(2 * math.sqrt(space.n_dims))))
    roots, weights = np.polynomial.legendre.leggauss(count)
    nodes = (roots + 1) / 2
    powers = (weights[:, None] * nodes[:, None] ** (sizes - 1)).T.astype(dtype)
    return matmul(powers, lax.map(moments, nodes.astype(dtype)).swapaxes(0, 1))
