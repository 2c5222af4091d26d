"""This module defines the two kinds of part that a `Joint` is a weighted sum of.

A part is a set of C *components*, each a distribution over the combinations of labels, with a
weight for each row. In `Products` a component is a product of groups, and in `Listing` it is a
single combination. Both hold `gates`, (n, C): ln of each component's weight. Over all the parts of
a joint, a row's weights sum to 1. They are NaN for a row that has no distribution.

Both kinds answer the same five questions, from which `distribution.py` builds every query:
`marginals`, `log_mass`, `reweigh`, `candidates` and `draw`.

*Evidence* is an (n, sum of K_j) array of logarithms, one for each class. It multiplies the mass of
a combination by exp of the sum over that combination's classes. Evidence of 0 for some classes and
`IMPOSSIBLE` for the others is conditioning.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax.nn import logsumexp

from slem_jax.core import Array, Float, Int
from slem_jax.core.joint import products
from slem_jax.core.labels.grouping import Grouping, labels_of, marginals
from slem_jax.core.labels.segments import IMPOSSIBLE, floored_log
from slem_jax.core.labels.space import LabelSpace, class_layout
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static


@pytree
class Products:
    """This part is a mixture of C products of groups. `products.py` has the arithmetic of one.

    Attributes:
        layout: The groups, whose joint classes side by side are s columns.
        logs: (n, C, s), ln of each component's table for each group.
    """

    layout: Grouping = static()
    logs: Array
    gates: Array

    @classmethod
    def single(cls, layout: Grouping, p: Float[Array, "n s"], weight: Any = 1.0) -> "Products":
        """Build one product whose groups have the distributions p, and give it `weight`.

        The weight is one number for all the rows, or (n,).
        """
        gates = floored_log(jnp.broadcast_to(weight, p.shape[:1]).astype(p.dtype))
        return cls(layout, products.log_tables(layout, p)[:, None], gates[:, None])

    @property
    def space(self) -> LabelSpace:
        """Return the label space."""
        return self.layout.space

    @property
    def per_row(self) -> dict[str, Array]:
        """Return the fields that have an axis of rows, by name."""
        return {"logs": self.logs, "gates": self.gates}

    def each(self, fn: Callable[..., Any], *per_row: Array) -> Any:
        """Call `fn(layout, logs, *per_row)` on every component, as if each were a row itself."""
        n, count, s = self.logs.shape
        repeated = (jnp.repeat(part, count, axis=0) for part in per_row)
        found = fn(self.layout, self.logs.reshape(n * count, s), *repeated)
        return jax.tree.map(lambda part: part.reshape(n, count, *part.shape[1:]), found)

    def log_marginals(self) -> Float[Array, "n s"]:
        """Return ln of the mass that the components together give each joint class."""
        return _total(self.gates[..., None] + self.each(products.log_marginals))

    def marginals(self) -> Float[Array, "n classes"]:
        """Return the mass that the components together give each class."""
        return marginals(self.layout, jnp.exp(self.log_marginals()))

    def log_mass(self, y: Array) -> Float[Array, "n m"]:
        """Return ln of the mass on m combinations, which are (m, q) or each row's own (n, m, q).

        It is `IMPOSSIBLE` or less for one that no component can express, such as padding of -1.
        """
        return _total(self.gates[..., None] + products.log_chances(self.layout, self.logs, y))

    def reweigh(self, evidence: Float[Array, "n classes"]) -> Self:
        """Reweigh each product's tables, and add its log normaliser to its gate."""
        logs, chances = self.each(products.reweigh, products.by_joint_class(self.layout, evidence))
        return dataclasses.replace(self, logs=logs, gates=self.gates + chances)

    def candidates(self, k: int) -> Array:
        """Return each component's k best combinations, as (n, m, q).

        With several components or a `Graph`, the k best by the marginals are added, since they may
        be among no component's own best.
        """
        logs = self.each(products.potentials)
        if self.gates.shape[1] > 1 or self.space.has_graph:
            logs = jnp.concatenate([logs, self.log_marginals()[:, None]], axis=1)
        search = functools.partial(products.best_sums, count=k)
        best = dataclasses.replace(self, logs=logs).each(search)
        return best.reshape(best.shape[0], best.shape[1] * k, best.shape[3])

    def draw(self, key: Array) -> Int[Array, "n q"]:
        """Draw a component, then take each group's best joint class after Gumbel noise.

        That is an exact draw from the group's table.
        """
        of_gates, of_groups = jax.random.split(key)
        components = jax.random.categorical(of_gates, self.gates)
        logs = self.logs[jnp.arange(self.logs.shape[0]), components]
        noisy = logs + jax.random.gumbel(of_groups, logs.shape, logs.dtype)
        return labels_of(self.layout, products.pick(self.layout, noisy))


def _total(logs: Float[Array, "n c m"]) -> Float[Array, "n m"]:
    """Return the log-sum-exp over the components."""
    return logs[:, 0] if logs.shape[1] == 1 else logsumexp(logs, axis=1)


@pytree
class Listing:
    """This part lists C whole combinations, each with a mass of its own.

    Attributes:
        combinations: (C, q) if the list is `shared` by all rows, else (n, C, q). They differ from
            each other, but for padding, which has an `IMPOSSIBLE` gate.
    """

    combinations: Array
    gates: Array
    space: LabelSpace = static()
    shared: bool = static(default=True)

    @property
    def per_row(self) -> dict[str, Array]:
        """Return the fields that have an axis of rows, by name."""
        if self.shared and self.combinations.ndim != 2:
            raise ValueError("this is a batch of joints; use jax.vmap over it")
        return {"gates": self.gates} | ({} if self.shared else {"combinations": self.combinations})

    def _times(self, values: Array, transposed: bool) -> Array:
        """Multiply each row's values by the one-hot codes of its list, or by their transpose."""
        targets, classes = class_layout(self.space)
        codes = self.combinations[..., targets]
        codes = (codes == classes.reshape((1,) * (codes.ndim - 1) + (-1,))).astype(values.dtype)
        codes = codes.swapaxes(-1, -2) if transposed else codes
        return matmul(values, codes) if self.shared else matmul(values[:, None], codes)[:, 0]

    def marginals(self) -> Float[Array, "n classes"]:
        """Return the mass that the listed combinations together give each class."""
        return self._times(jnp.exp(self.gates), transposed=False)

    def log_mass(self, y: Array) -> Float[Array, "n m"]:
        """Return the gates of combinations (m, q) or (n, m, q), or `IMPOSSIBLE` if not listed."""
        y, listed = (own if own.ndim == 3 else own[None] for own in (y, self.combinations))
        matches = jnp.all(y[:, :, None] == listed[:, None], axis=3)
        logs = jnp.take_along_axis(self.gates, jnp.argmax(matches, axis=2), axis=1)
        return jnp.where(jnp.any(matches, axis=2), logs, IMPOSSIBLE)

    def reweigh(self, evidence: Float[Array, "n classes"]) -> Self:
        """Add to each combination's gate the evidence of its classes."""
        return dataclasses.replace(self, gates=self.gates + self._times(evidence, transposed=True))

    def candidates(self, k: int) -> Array:
        """Return the whole list, whatever k is."""
        return jnp.asarray(self.combinations)

    def draw(self, key: Array) -> Int[Array, "n q"]:
        """Draw one listed combination for each row, by its weight."""
        places = jax.random.categorical(key, self.gates)
        return take_combinations(self.combinations, places[:, None])[:, 0]


Part: TypeAlias = Products | Listing


def take_combinations(y: Array, places: Int[Array, "n k"]) -> Int[Array, "n k q"]:
    """Return the combinations at each row's places in y, which is (m, q) or (n, m, q)."""
    return jnp.asarray(y)[places] if y.ndim == 2 else jnp.take_along_axis(y, places[..., None], 1)
