"""A mixture of products of groups, whose components are weighted for each row."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.nn import logsumexp

from slem_jax._core.linalg import matmul
from slem_jax._core.pytree import pytree, static
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels import products
from slem_jax.labels.grouping import Grouping, labels_of, one_hot_groups
from slem_jax.labels.segments import IMPOSSIBLE, is_possible, segment_argmax


@pytree
class Components:
    """C distributions for each row, each as in `products.py`.

    Attributes:
        logs: (n, C, s), each component's tables.
        gates: (n, C), ln of the components' weights.
        product: (n,), ln of the weight of a `Joint`'s own product of groups beside them; or None.
            All the weights of a row sum to 1.
    """

    logs: Array
    gates: Array
    product: Array | None
    layout: Grouping = static()

    def each(self, fn: Callable[..., Any], *per_row: Array) -> Any:
        """`fn(layout, logs, *per_row)` for every component, as if each were a row of its own."""
        n, count, s = self.logs.shape
        repeated = (jnp.repeat(part, count, axis=0) for part in per_row)
        found = fn(self.layout, self.logs.reshape(n * count, s), *repeated)
        return jax.tree.map(lambda part: part.reshape(n, count, *part.shape[1:]), found)

    def log_marginals(self) -> Float[Array, "n s"]:
        """ln of the mass that the components together give each group's joint classes."""
        return logsumexp(self.gates[..., None] + self.each(products.log_marginals), axis=1)

    def log_mass(self, y: Int[Array, "*rows m q"]) -> Float[Array, "n m"]:
        """ln of the mass on m combinations, which may be each row's own; -inf if it is none."""
        layout, terms = self.layout, self.each(products.potentials)
        picks = one_hot_groups(layout, y.reshape(-1, y.shape[-1]), terms.dtype)
        picks *= products.options(layout, segment_argmax(picks, layout.sizes))
        whole = (jnp.sum(picks, axis=1) == len(layout.sizes)).reshape(y.shape[:-1])
        picks = picks.reshape(*y.shape[:-1], picks.shape[1]).swapaxes(-1, -2)
        logs = logsumexp(self.gates[..., None] + matmul(terms, picks), axis=1)
        return jnp.where(whole & is_possible(logs), logs, -jnp.inf)

    def reweigh(
        self, evidence: Float[Array, "n s"], of_product: Array | None = None
    ) -> tuple["Components", Float[Array, " n"]]:
        """As `products.reweigh`, given ln of the mean weight under the product beside them."""
        logs, chances = self.each(products.reweigh, evidence)
        gates = jnp.maximum(self.gates + chances, IMPOSSIBLE)
        total, product = logsumexp(gates, axis=1), None
        if self.product is not None and of_product is not None:
            product = jnp.maximum(self.product + of_product, IMPOSSIBLE)
            total = jnp.logaddexp(total, product)
            product -= total
        return dataclasses.replace(
            self, logs=logs, gates=gates - total[:, None], product=product
        ), total

    def draw(self, key: Array, count: int) -> Int[Array, "n count q"]:
        """Independent draws: a component, and then each group's best after Gumbel noise."""
        (n, _, s), (of_gates, of_groups) = self.logs.shape, jax.random.split(key)
        chosen = jax.random.categorical(of_gates, self.gates[:, None], shape=(n, count))
        logs = self.logs[jnp.arange(n)[:, None], chosen].reshape(n * count, s)
        noisy = logs + jax.random.gumbel(of_groups, logs.shape, logs.dtype)
        labels = labels_of(self.layout, products.pick(self.layout, noisy))
        return labels.reshape(n, count, labels.shape[1])
