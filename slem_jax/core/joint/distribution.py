"""This module does the arithmetic of a `Joint`, on checked arrays with one leading axis of rows.

Each query is written once, as a sum over the parts of `parts.py`. Most are a case of `reweigh`:
conditioning, the probability of some labels, and each label's probability given the others.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jax.nn import logsumexp

from slem_jax.core import Array, Bool, Float, Int
from slem_jax.core.joint.parts import Part, Products
from slem_jax.core.labels.grouping import Grouping
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    ZERO,
    is_possible,
    repeat_segments,
    segment_sums,
)
from slem_jax.core.labels.space import LabelSpace, in_space, one_hot_classes
from slem_jax.core.pytree import pytree
from slem_jax.core.rows import BLOCK_ELEMENTS, map_rows

_SLIGHT = -46.0  # ln 1e-20: its square counts for nothing, and float32 holds it times 1e-15


@pytree
class Distribution:
    """A distribution is a weighted sum of parts, for each of n rows.

    Attributes:
        parts: The parts, of which the first is a `Products`.
        known: (n, q), the labels that it was conditioned on, with -1 for the others; or None.
    """

    parts: tuple[Part, ...]
    known: Array | None = None

    @classmethod
    def product(cls, layout: Grouping, p: Float[Array, "n s"]) -> Self:
        """Build the distribution of independent groups, given p over each one's joint classes."""
        return cls((Products.single(layout, p),))

    @property
    def space(self) -> LabelSpace:
        """Return the label space."""
        return self.parts[0].space

    @property
    def gates(self) -> Array:
        """Return ln of the weights of all the parts' C components side by side, as (n, C)."""
        return jnp.concatenate([part.gates for part in self.parts], axis=-1)

    def per_row(self) -> tuple:
        """Return all the arrays that have an axis of rows, in the form that `with_rows` takes."""
        return [part.per_row for part in self.parts], self.known

    def with_rows(self, arrays: tuple) -> Self:
        """Return a copy that holds other rows, whose `arrays` have the form of `per_row()`."""
        parts = (dataclasses.replace(part, **own) for part, own in zip(self.parts, arrays[0]))
        return dataclasses.replace(self, parts=tuple(parts), known=arrays[1])

    def with_gates(self, change: Callable[[Array], Array]) -> Self:
        """Return a copy in which each part's gates have gone through `change`."""
        arrays = [part.per_row | {"gates": change(part.gates)} for part in self.parts]
        return self.with_rows((arrays, self.known))

    def in_blocks(self, fn: Callable[[Self], Any], width: int) -> Any:
        """Call `fn` on blocks of the rows, sized for about `width` numbers of work a row."""
        return map_rows(lambda arrays: fn(self.with_rows(arrays)), self.per_row(), width)

    @property
    def width(self) -> int:
        """Return about how many numbers the distribution holds for one row."""
        first = self.parts[0]
        return self.gates.shape[1] + first.gates.shape[1] * (self.space.width + first.layout.size)  # type: ignore[union-attr]

    def undefined(self) -> Bool[Array, "n 1"]:
        """Tell which rows have no distribution, because NaN has gone into them."""
        arrays = jax.tree.leaves(self.per_row()[0])
        flags = [jnp.isnan(array).any(axis=range(1, array.ndim)) for array in arrays]
        return jnp.stack(flags, axis=1).any(axis=1, keepdims=True)

    @jax.jit
    def side_by_side(self) -> Float[Array, "n classes"]:
        """Return all the targets' marginals as one array. Rounding never takes one past 1."""
        p = jnp.asarray(sum(part.marginals() for part in self.parts))
        return p - lax.stop_gradient(jnp.maximum(p - 1, 0))

    def log_mass(self, y: Array) -> Float[Array, "n m"]:
        """Return ln p of m combinations, which are (m, q) or each row's own (n, m, q)."""
        return logsumexp(jnp.stack([part.log_mass(y) for part in self.parts]), axis=0)

    def normalised(self) -> tuple[Self, Float[Array, " n"]]:
        """Scale each row's weights to a sum of 1. Also return ln of what they summed to.

        A row with no mass at all, not even `ZERO`, becomes NaN.
        """
        gates = jnp.maximum(self.gates, IMPOSSIBLE)
        # The largest is taken off first, or a total near ZERO would round the others' ratios away.
        top = lax.stop_gradient(jnp.max(gates, axis=1, keepdims=True))
        rest = logsumexp(gates - top, axis=1, keepdims=True)

        def scaled(own: Array) -> Array:
            """Normalise one part's gates."""
            return jnp.where(is_possible(top), jnp.maximum(own - top - rest, IMPOSSIBLE), jnp.nan)

        return self.with_gates(scaled), (top + rest)[:, 0]

    def reweigh(self, evidence: Float[Array, "n classes"]) -> tuple[Self, Float[Array, " n"]]:
        """Apply Bayes' rule, and return the new distribution and ln of its normaliser.

        `evidence` holds a logarithm for each class. Each combination's mass is multiplied by exp of
        the sum over its classes. The normaliser is the expected value of that factor, which for
        known labels is their probability.
        """
        parts = tuple(part.reweigh(evidence) for part in self.parts)
        return dataclasses.replace(self, parts=parts).normalised()

    def _evidence(self, y: Int[Array, "n q"], otherwise: float) -> Float[Array, "n classes"]:
        """Turn labels into evidence: 0 for each label's class, `otherwise` for its rivals.

        A label of -1 is not known, so all the classes of its target get 0.
        """
        fits = one_hot_classes(self.space, y, bool) | repeat_segments(y < 0, self.space.classes)
        return jnp.where(fits, 0, otherwise).astype(self.gates.dtype)


@jax.jit
def condition(joint: Distribution, known: Int[Array, "n q"]) -> Any:
    """Return the joint given some labels, where -1 means not known. It records them in `known`."""
    given = joint.reweigh(joint._evidence(known, IMPOSSIBLE))[0]
    known = known if joint.known is None else jnp.where(known >= 0, known, joint.known)
    return dataclasses.replace(given, known=known)


@jax.jit
def log_prob(joint: Distribution, y: Int[Array, "n q"]) -> Float[Array, " n"]:
    """Return ln p of each row's labels, with -1 summed out; NaN for a class outside the space."""
    logs = joint.reweigh(joint._evidence(y, IMPOSSIBLE))[1]
    valid = jnp.all(in_space(joint.space, y) | (y == -1), axis=1) & ~joint.undefined()[:, 0]
    return jnp.where(valid, jnp.where(logs > ZERO / 2, logs, -jnp.inf), jnp.nan)


@jax.jit
def leave_one_out(joint: Distribution, y: Int[Array, "n q"]) -> Float[Array, "n q"]:
    """Return each label's probability given the row's other labels; NaN for one of -1.

    All q come from one pass. Every class other than the label is given a slight weight e. A row
    that differs from y in one target then keeps e of its mass, and one that differs in more keeps
    next to none. So the mass on a target's other classes is e times their mass beside the rest of
    y.
    """
    p = joint.reweigh(joint._evidence(y, _SLIGHT))[0].side_by_side()
    is_label, classes = one_hot_classes(joint.space, y, bool), joint.space.classes
    own, other = (segment_sums(jnp.where(side, p, 0), classes) for side in (is_label, ~is_label))
    computable = (y >= 0) & (not joint.space.has_graph)  # which takes no such evidence
    return jnp.where(computable, own / (own + other * math.exp(-_SLIGHT)), jnp.nan)


@jax.jit
def draw(joint: Distribution, keys: Array) -> Int[Array, "n m q"]:
    """Draw each row's labels once for each of m keys: first a part, and then from that part."""
    shares = jnp.stack([logsumexp(part.gates, axis=1) for part in joint.parts], axis=1)

    def once(key: Array) -> Array:
        """Draw one combination for each row."""
        choice, *own = jax.random.split(key, 1 + len(joint.parts))
        drawn = jnp.stack([part.draw(k) for part, k in zip(joint.parts, own)])
        return drawn[jax.random.categorical(choice, shares), jnp.arange(len(shares))]

    at_once = max(BLOCK_ELEMENTS // max(len(shares) * joint.width, 1), 1)
    labels = lax.map(once, keys, batch_size=at_once).swapaxes(0, 1)
    return jnp.where(joint.undefined()[:, None], -1, labels)
