"""From a network's outputs to labels that depend on each other: by components, rules or both.

The outputs are a `IndependentHead`'s, which give logits u, and then a gate for each component.
Component c has the logits u + offsets[c], and draws as in `labels/products.py`, so it obeys the
rules.
"""

import jax
import jax.numpy as jnp
from jax.nn import logsumexp

from slem_jax._core.checks import check_count
from slem_jax._core.linalg import matmul, row_dots
from slem_jax._core.programs import program
from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import map_rows
from slem_jax._core.shapes import Array, Float, Int
from slem_jax.labels.distribution import log_prob
from slem_jax.labels.grouping import (
    Grouping,
    finest_grouping,
    membership,
    one_hot_groups,
)
from slem_jax.labels.joint import Joint
from slem_jax.labels.parts import Products
from slem_jax.labels.products import by_joint_class, options
from slem_jax.labels.segments import (
    IMPOSSIBLE,
    is_possible,
    log_normalisers,
    segment_argmax,
    segment_log_softmax,
)
from slem_jax.labels.space import LabelSpace
from slem_jax.neural.independent import CERTAIN, IndependentHead
from slem_jax.neural.offsets import fit_tables
from slem_jax.neural.protocol import BaseHead

MOST_COMPONENTS = 4096  # each row of a `Joint` holds a table of every class for each
_LOWEST = -1e4  # a logit of -inf would leave a node nothing to draw, if the rules force its class


@pytree
class DependentHead(BaseHead):
    """A head with components, with rules, or with both.

    Attributes:
        offsets: (C, s), for the joint classes of `layout`. With rules alone, C is 1.
        gates: (C,), ln of the components' shares; None with rules alone.
    """

    readout: IndependentHead
    offsets: Array
    gates: Array | None
    space: LabelSpace = static()

    @property
    def layout(self) -> Grouping:
        """A group for each small unit of rules, and for each other label."""
        return finest_grouping(self.space)

    @property
    def width(self) -> int:
        """The number of outputs."""
        return self.readout.width + (0 if self.gates is None else len(self.gates))

    @property
    def bias(self) -> Array:
        """The outputs that give the mixture that was fitted to the labels."""
        return (
            self.readout.bias if self.gates is None else jnp.hstack([self.readout.bias, self.gates])
        )

    def _logits(
        self, outputs: Float[Array, "n width"]
    ) -> tuple[Float[Array, "n s"], Float[Array, "n c"]]:
        """u for each joint class, and ln of the components' weights."""
        own, gates = jnp.split(outputs, [self.readout.width], axis=1)
        logits = by_joint_class(self.layout, jnp.maximum(self.readout.class_logits(own), _LOWEST))
        return logits, jnp.zeros_like(own[:, :1]) if self.gates is None else jax.nn.log_softmax(
            gates
        )

    def components(self, outputs: Float[Array, "n width"]) -> Products:
        """Return each row's mixture."""
        logits, gates = self._logits(outputs)
        raw = Products(self.layout, logits[:, None] + self.offsets[None].astype(gates.dtype), gates)
        return Products(self.layout, raw.each(_normalised), gates)

    def log_prob(
        self, outputs: Float[Array, "n width"], y: Int[Array, "n q"], partial: bool
    ) -> Float[Array, "n"]:
        layout, dtype = self.layout, outputs.dtype
        if partial:
            return log_prob(self.joint(outputs), y)
        # A whole row says which classes each node could choose among, so no message is passed.
        (logits, gates), offsets = self._logits(outputs), self.offsets.astype(dtype)
        picks = one_hot_groups(layout, y, dtype)
        if self.space.rules:
            choices = options(layout, segment_argmax(picks, layout.sizes))
            picks, logits = picks * choices, jnp.where(choices, logits, IMPOSSIBLE)
        each = matmul(picks, offsets.T) - log_normalisers(logits, offsets, layout.sizes)
        logs = row_dots(picks, logits) + logsumexp(gates + each, axis=1)
        return jnp.where(jnp.sum(picks, axis=1) == len(layout.sizes), logs, -jnp.inf)

    def joint(self, outputs: Float[Array, "n width"]) -> Joint:
        return Joint((self.components(outputs),))

    def log_probabilities(self, outputs: Float[Array, "n width"]) -> Float[Array, "n classes"]:
        """Of all the classes, side by side."""

        def of_block(block: Array) -> Array:
            logs = self.components(block).log_marginals()
            if not self.layout.is_plain:
                members = membership(self.layout, bool)[None]
                logs = logsumexp(jnp.where(members, logs[..., None], IMPOSSIBLE), axis=1)
            return jnp.where(is_possible(logs) | jnp.isnan(logs), logs, -jnp.inf)

        return map_rows(of_block, outputs, self.offsets.size)

    def encode(self, y: Int[Array, "n q"]) -> Float[Array, "n width"]:
        """As for `IndependentHead`, and sure enough to outweigh any offset."""
        sure = self.readout.encode(y) * (1 + 2 * jnp.max(jnp.abs(self.offsets)) / CERTAIN)
        outputs = jnp.pad(sure, ((0, 0), (0, self.width - self.readout.width)))
        return jnp.where(self.space.allows(y)[:, None], outputs, jnp.nan)


def _normalised(layout: Grouping, logits: Array) -> Array:
    return segment_log_softmax(logits, layout.sizes)


@program("space", "components")
def make_dependent(
    key: Array,
    readout: IndependentHead,
    y: Array,
    weights: Array,
    space: LabelSpace,
    components: int | None,
) -> DependentHead:
    """Fit the offsets, with -1 for a missing label. Without any row they are 0."""
    layout = finest_grouping(space)
    if len(y) == 0:
        return DependentHead(readout, jnp.zeros((1, layout.size), weights.dtype), None, space)
    y, weights = jax.lax.optimization_barrier((y, jax.lax.stop_gradient(weights)))
    tables, shares = fit_tables(jax.random.fold_in(key, 5), layout, y, weights, components or 1)
    at_bias = by_joint_class(layout, readout.log_probabilities(readout.bias[None]))
    offsets = jnp.log(tables) - _normalised(layout, at_bias)
    return DependentHead(readout, offsets, jnp.log(shares) if components else None, space)


def check_components(components: int | None) -> None:
    """Require no components, or a number of them that can be held."""
    if components is not None:
        check_count("components", components)
        if components > MOST_COMPONENTS:
            raise ValueError(f"{components:,} components is past the limit of {MOST_COMPONENTS:,}")
