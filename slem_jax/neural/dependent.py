"""This module turns a network's outputs into targets that depend on each other.

The dependence comes from components, from rules, or from both. The first outputs are those of an
`IndependentHead`, which give logits u, and a gate for each component follows them. Component c has
the logits u + offsets[c], and draws as in `core/joint/products.py`, so it obeys the rules. The
offsets come from a mixture of products that is fitted to the training labels alone.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp

from slem_jax.core import Array, Float, Int
from slem_jax.core.checks import check_count
from slem_jax.core.joint.distribution import log_prob
from slem_jax.core.joint.joint import Joint
from slem_jax.core.joint.parts import Products
from slem_jax.core.joint.products import by_joint_class, normalised, options
from slem_jax.core.labels.grouping import (
    Grouping,
    finest_grouping,
    membership,
    one_hot_groups,
)
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    is_possible,
    log_normalisers,
    segment_argmax,
    segment_logsumexp,
    segment_totals,
)
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.linalg import matmul, row_dots
from slem_jax.core.programs import program
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import map_rows, spread_rows
from slem_jax.neural.independent import CERTAIN, IndependentHead

MOST_COMPONENTS = 4096  # each row of a `Joint` holds a table of every class for each
_LOWEST = -1e4  # a logit of -inf would leave a node nothing to draw, if the rules force its class
ROWS = 16_384  # enough for a few dozen components, at a bounded cost
STEPS = 40  # of EM; the network corrects whatever they leave
PRIOR_ROWS = 4.0  # of the overall shares in each table, so that no component rules a class out


@pytree
class DependentHead:
    """This head makes the targets depend on each other by components, by rules, or by both.

    Attributes:
        readout: The head of independent targets that gives the logits u.
        offsets: What each component adds to u, (C, s), for the joint classes of `layout`. With
            rules alone, C is 1.
        gates: The ln of the components' shares, (C,); None with rules alone.
        space: The label space, with its rules.
    """

    readout: IndependentHead
    offsets: Array
    gates: Array | None
    space: LabelSpace = static()

    @property
    def layout(self) -> Grouping:
        """The layout has a group for each small unit of rules, and one for each other target."""
        return finest_grouping(self.space)

    @property
    def width(self) -> int:
        """The network must have the readout's outputs, and one more for each gate."""
        return self.readout.width + (0 if self.gates is None else len(self.gates))

    @property
    def bias(self) -> Array:
        """These outputs, (width,), give the mixture that was fitted to the labels."""
        own = self.readout.bias
        return own if self.gates is None else jnp.hstack([own, self.gates])

    def _logits(
        self, outputs: Float[Array, "n width"]
    ) -> tuple[Float[Array, "n s"], Float[Array, "n c"]]:
        """Return the logit u of each joint class, and ln of the components' weights."""
        own, gates = jnp.split(outputs, [self.readout.width], axis=1)
        logits = by_joint_class(self.layout, jnp.maximum(self.readout.class_logits(own), _LOWEST))
        gates = jnp.zeros_like(own[:, :1]) if self.gates is None else jax.nn.log_softmax(gates)
        return logits, gates

    def components(self, outputs: Float[Array, "n width"]) -> Products:
        """Return each row's mixture of products."""
        logits, gates = self._logits(outputs)
        raw = Products(self.layout, logits[:, None] + self.offsets[None].astype(gates.dtype), gates)
        return Products(self.layout, raw.each(normalised), gates)

    def log_prob(
        self, outputs: Float[Array, "n width"], y: Int[Array, "n q"], partial: bool
    ) -> Float[Array, "n"]:
        """Return ln p of each row's labels. With `partial`, a label of -1 is summed out."""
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
        """Return the distribution of each row's labels."""
        return Joint((self.components(outputs),))

    def log_probabilities(self, outputs: Float[Array, "n width"]) -> Float[Array, "n classes"]:
        """Return ln of the marginal probability of every class, with the targets side by side."""

        def of_block(block: Array) -> Array:
            """Return the marginals' logs for a block of rows, with -inf for impossible classes."""
            logs = self.components(block).log_marginals()
            if not self.layout.is_plain:
                # Each class gets one more column, of no mass, since the rules may leave it none.
                members = np.pad(membership(self.layout, bool), ((0, 1), (0, 0)), constant_values=1)
                logs = jnp.pad(logs, ((0, 0), (0, 1)), constant_values=IMPOSSIBLE)
                sizes = tuple(members.sum(axis=0).tolist())
                logs = segment_logsumexp(logs[:, members.T.nonzero()[1]], sizes)
            return jnp.where(is_possible(logs) | jnp.isnan(logs), logs, -jnp.inf)

        width = len(self.offsets) * (self.layout.size + self.space.width)
        return map_rows(of_block, outputs, width)

    def encode(self, y: Int[Array, "n q"]) -> Float[Array, "n width"]:
        """Return outputs that stand for labels y, surely enough to outweigh any offset.

        A row that breaks a rule gets NaN.
        """
        sure = self.readout.encode(y) * (1 + 2 * jnp.max(jnp.abs(self.offsets)) / CERTAIN)
        outputs = jnp.pad(sure, ((0, 0), (0, self.width - self.readout.width)))
        return jnp.where(self.space.allows(y)[:, None], outputs, jnp.nan)


@program("space", "components")
def make_dependent(
    key: Array,
    readout: IndependentHead,
    y: Array,
    weights: Array,
    space: LabelSpace,
    components: int | None,
) -> DependentHead:
    """Build a `DependentHead` on `readout`, with offsets that are fitted to the labels y, (n, q).

    A label of -1 is missing. If y has no rows, the components start at random.
    """
    layout = finest_grouping(space)
    if len(y) == 0:
        offsets = jax.random.normal(key, (components or 1, layout.size), weights.dtype)
        gates = jnp.zeros_like(offsets[:, 0]) if components else None
        return DependentHead(readout, offsets * bool(components), gates, space)
    y, weights = jax.lax.optimization_barrier((y, jax.lax.stop_gradient(weights)))
    tables, shares = fit_tables(jax.random.fold_in(key, 5), layout, y, weights, components or 1)
    at_bias = by_joint_class(layout, readout.log_probabilities(readout.bias[None]))
    offsets = jnp.log(tables) - normalised(layout, at_bias)
    return DependentHead(readout, offsets, jnp.log(shares) if components else None, space)


def check_components(components: int | None) -> None:
    """Require no components, or a number of them that can be held."""
    if components is not None:
        check_count("components", components)
        if components > MOST_COMPONENTS:
            raise ValueError(f"{components:,} components is past the limit of {MOST_COMPONENTS:,}")


def fit_tables(
    key: Array, layout: Grouping, y: Int[Array, "n q"], weights: Float[Array, "n"], count: int
) -> tuple[Float[Array, "count s"], Float[Array, "count"]]:
    """Return each component's tables and its share of the rows, by expectation maximisation."""
    picked, valid = spread_rows(weights, ROWS)
    weights, sizes = weights[picked] * valid, layout.sizes
    picks = _free_choices(layout, y[picked], weights.dtype)
    counts = matmul(weights, picks)[None] + 0.5
    overall = counts / segment_totals(counts, sizes)

    def maximise(memberships: Array) -> tuple[Array, Array]:
        """Return the tables and shares that suit the rows' memberships, (n, count)."""
        memberships *= weights[:, None]
        counts = matmul(memberships.T, picks) + PRIOR_ROWS * overall
        shares = jnp.sum(memberships, axis=0) + 1
        return counts / segment_totals(counts, sizes), shares / jnp.sum(shares)

    def step(_: int, mixture: tuple[Array, Array]) -> tuple[Array, Array]:
        """Take one step of expectation and one of maximisation."""
        tables, shares = mixture
        return maximise(jax.nn.softmax(matmul(picks, jnp.log(tables).T) + jnp.log(shares)[None]))

    nearest = _spread_seeds(key, picks, weights, count)
    start = maximise(jax.nn.one_hot(nearest, count, dtype=weights.dtype))
    return lax.fori_loop(0, STEPS, step, start)


def _free_choices(layout: Grouping, y: Array, dtype: jnp.dtype) -> Float[Array, "n s"]:
    """Return one-hot joint classes, with none where a label is missing or a parent forces it."""
    picks = one_hot_groups(layout, y, dtype)
    choices = options(layout, segment_argmax(picks, layout.sizes)).astype(dtype)
    return picks * choices * (segment_totals(choices, layout.sizes) > 1)


def _spread_seeds(key: Array, picks: Array, weights: Array, count: int) -> Int[Array, "n"]:
    """Return each row's nearest of `count` seed rows, which are drawn far apart as in k-means++."""

    def add(distances: Array, key: Array) -> tuple[Array, Array]:
        """Draw a seed, and return the rows' distances to their nearest seed and to this one."""
        logits = jnp.log(weights * (distances + 1e-6)).astype(jnp.float32)
        seed = jax.random.categorical(key, logits)
        own = jnp.sum(jnp.abs(picks - picks[seed][None]), axis=1)
        return jnp.minimum(distances, own), own

    start = jnp.full_like(weights, picks.shape[1])
    return jnp.argmin(lax.scan(add, start, jax.random.split(key, count))[1], axis=0)
