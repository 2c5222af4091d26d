"""How the targets go together, laid over each one's own probabilities.

The formula is p(y | x) ∝ R(y) u_1(y_1 | x) ... u_q(y_q | x), where j may also stand for a group.

- ln u is the log probabilities under a gain for each target and a bias for each class, plus a
  linear mixing of all the probabilities. So one target's evidence reaches the others.
- R does not depend on x. It is a constant, plus a mixture of products, plus a point mass on each
  of the commonest combinations.

For one row that is again a mixture of products beside a list, whose weights follow from u in closed
form. So the result is an ordinary `Joint`, and the likelihood is exact.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.nn import logsumexp

from slem_jax.core import Array, Float, Int
from slem_jax.core.clusters import first_copies
from slem_jax.core.fitting.descent import cross_fit
from slem_jax.core.fitting.holdout import Held
from slem_jax.core.hashing import uniform
from slem_jax.core.joint import products
from slem_jax.core.joint.imposing import lift
from slem_jax.core.joint.joint import Joint
from slem_jax.core.joint.parts import Listing, Products
from slem_jax.core.labels.grouping import Grouping, compatible, forest_of, one_hot_groups
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    ZERO,
    floored_log,
    log_normalisers,
    repeat_segments,
    segment_log_softmax,
)
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static

COMPONENTS, MOST_LISTED = 8, 256  # more of either cost time, and gained little
MOST_MIXED = 2**16  # numbers in the mixing; with more there are far too few rows for it
BATCH = 512  # rows in a step of the fit
PRIORS = {"gain": 1, "gains": 5, "bias": 2, "mixing": 6, "offsets": 1, "gates": 0.3, "masses": 1}
"""The precision of a normal prior about 0 on each kind of term."""
START = 1.0  # the spread of the first offsets; at 0 their gradient would be 0 too
SLACK, GROWTH = 0.1, 4  # dependence may raise a class's doubt from d to SLACK + GROWTH d
_WORST = 1e3  # nats; a row that the probabilities rule out must not swamp the sums


@pytree
class Coupling:
    """From each class's own probability to the joint, by the formula above.

    Attributes:
        gains: (k,), the weight of each group's log probabilities.
        bias: (s,), one for each joint class of the `layout`.
        mixing: (classes, s), the weights of the probabilities; or None.
        offsets: (C, s), ln of R's products. The first is 0: it is R's constant.
        gates: (C,), ln of their weights.
        listed: (m, q), the listed combinations, padded with -1; or None.
        masses: (m,), ln of R's point masses; or None.
        layout: The groups that have one table each. Between them run any trees of rules.
    """

    gains: Array
    bias: Array
    mixing: Array | None
    offsets: Array
    gates: Array
    listed: Array | None
    masses: Array | None
    layout: Grouping = static()

    def logits(
        self, p: Float[Array, "n classes"], logs: Float[Array, "n s"]
    ) -> Float[Array, "n s"]:
        """Return ln u, from the probabilities and the `logs` that `lift` makes of them."""
        logits = logs * repeat_segments(self.gains[None], self.layout.sizes) + self.bias[None]
        logits += 0 if self.mixing is None else matmul(p, self.mixing)
        return segment_log_softmax(jnp.where(logs > ZERO / 2, logits, ZERO), self.layout.sizes)

    def log_weights(self, u: Float[Array, "n s"], evidence: Any = 0) -> list[Array]:
        """Return ln of the mass of R u exp(evidence) in each product, and in each listed row."""
        if forest_of(self.layout.space, self.layout) is None:
            each = log_normalisers(u + evidence, self.offsets, self.layout.sizes)
        else:  # then the constant is the only product
            each = products.reweigh(self.layout, u, jnp.zeros_like(u) + evidence)[1][:, None]
        if self.listed is None or self.masses is None:
            return [self.gates[None] + each]
        picks = one_hot_groups(self.layout, self.listed, u.dtype)
        listed = matmul(products.potentials(self.layout, u) + evidence, picks.T)
        return [self.gates[None] + each, self.masses[None] + listed]

    def __call__(self, p: Float[Array, "n classes"]) -> Joint:
        """Return the joint, with so much of the plain product that no near certainty is overruled.

        R was learned from the combinations that occurred. Where the features speak clearly for a
        new one, it would still prefer an old one. So the rows where it goes that far are moved
        back toward their own probabilities, just until each class's doubt is within bounds.
        """
        layout, plain = self.layout, Joint((lift(self.layout, p),))
        own = plain.parts[0].per_row["logs"]
        u = self.logits(p, own[:, 0])
        gates, *masses = self.log_weights(u)
        tilted = Products(layout, u[:, None] + self.offsets[None], gates)
        mixture = Products(layout, tilted.each(products.normalised), gates)
        listing = [Listing(self.listed, own, layout.space) for own in masses]  # type: ignore[arg-type]
        coupled = Joint((mixture, *listing)).normalised()[0]

        before, after = plain.side_by_side(), coupled.side_by_side()
        lack = 1 - SLACK - GROWTH * (1 - before) - after
        share = jnp.max(jnp.maximum(lack, 0) / jnp.maximum(before - after, SLACK), 1, keepdims=True)
        first, *rest = coupled.with_gates(lambda gates: gates + jnp.log1p(-share)).parts
        logs = jnp.concatenate([mixture.logs, own], axis=1)
        return Joint((Products(layout, logs, jnp.hstack([first.gates, floored_log(share)])), *rest))


def fit_coupling(
    p: Float[Array, "folds n classes"], held: Held, layout: Grouping, across: bool
) -> tuple[Coupling, Coupling]:
    """Fit a coupling by likelihood, with missing labels summed out.

    Args:
        p: The rows' probabilities, by each fold's calibration.
        held: Their labels, weights and folds.
        layout: The groups that have one table each.
        across: Whether to learn R, and so the dependence between those groups.

    Returns:
        The coupling; and for each fold, stacked, one that has not seen the fold's rows.
    """
    (y, weights, _), sizes, dtype = held, layout.sizes, p.dtype
    logs = lift(layout, p.reshape(-1, p.shape[2])).logs.reshape(*p.shape[:2], layout.size)
    evidence = jnp.where(compatible(layout, y, y >= 0, dtype) > 0, 0, IMPOSSIBLE).astype(dtype)
    centre = matmul(weights, p[0])[None] / jnp.maximum(jnp.sum(weights), 1)
    across &= len(sizes) > 1
    lists = across and not layout.space.has_graph
    count = COMPONENTS if across and forest_of(layout.space, layout) is None else 0

    shapes = {"gain": (), "gains": (len(sizes),), "bias": (layout.size,), "gates": (count + 1,)}
    if p.shape[2] * layout.size <= MOST_MIXED:
        shapes["mixing"] = (p.shape[2], layout.size)
    listed, ratios = _list_combinations(logs[0], held, layout) if lists else (None, None)
    if listed is not None:
        shapes["masses"] = (len(listed) + 1,)
    start = {name: jnp.zeros(shape, dtype) for name, shape in shapes.items()}
    start["offsets"] = (2 * START * (uniform(1, (count, layout.size)) - 0.5)).astype(dtype)
    typical = lift(layout, centre).logs[:, 0]

    def build(terms: dict[str, Array], trust: dict[str, Array], fold: Any) -> Coupling:
        mixing = trust["mixing"] * terms["mixing"] if "mixing" in terms else None
        bias = trust["bias"] * terms["bias"] - (0 if mixing is None else matmul(centre, mixing)[0])
        offsets = jnp.pad(terms["offsets"], ((1, 0), (0, 0)))
        # A gate is a product's share in a typical row, whatever its offsets are.
        gates = terms["gates"] - log_normalisers(typical, offsets, sizes)[0]
        gates = gates.at[1:].add(2 * jnp.log(trust["offsets"])) - math.log(count + 1)
        masses = None
        if ratios is not None:  # the first of their terms moves them all
            masses = ratios[fold] + terms["masses"][1:] + 3 * terms["masses"][0] - 2
            masses += 2 * jnp.log(trust["masses"])
        gains = jnp.exp(trust["gain"] * terms["gain"] + trust["gains"] * terms["gains"])
        return Coupling(gains, bias, mixing, offsets, gates, listed, masses, layout)

    def losses(coupling: Coupling, fold: Array, rows: Array) -> Array:
        u = coupling.logits(p[fold, rows], logs[fold, rows])
        total = logsumexp(jnp.hstack(coupling.log_weights(u)), axis=1)
        own = logsumexp(jnp.hstack(coupling.log_weights(u, evidence[rows])), axis=1)
        return jnp.minimum(total - own, _WORST + len(sizes))

    def penalty(terms: dict[str, Array]) -> Any:
        return sum(PRIORS[name] * jnp.sum(term**2) for name, term in terms.items())

    return cross_fit(build, losses, penalty, start, held, BATCH)


def _list_combinations(
    logs: Float[Array, "n s"], held: Held, layout: Grouping
) -> tuple[Int[Array, "m q"], Array]:
    """Return the commonest combinations, and ln of their counts over those that `logs` expect.

    The ratios have a line for each fold, which counts only the other folds' rows, and a last line
    for all the rows. A combination that does not occur twice among those rows has no mass.
    """
    used = (held.weights > 0) & jnp.all(held.y >= 0, axis=1)
    first = first_copies(held.y, used)
    counts = jnp.zeros(len(first), jnp.int32).at[first].add(used)
    most, places = lax.top_k(counts, min(MOST_LISTED, math.prod(layout.space.classes), len(first)))
    listed = jnp.where(most[:, None] > 1, held.y[places], -1)

    picks = one_hot_groups(layout, listed, logs.dtype)
    chances = jnp.exp(matmul(products.potentials(layout, logs), picks.T))
    hits = (first[:, None] == places[None]).astype(logs.dtype)
    weights = held.training() * used[None]
    seen, expected = matmul(weights, hits), matmul(weights, chances)
    twice = matmul((weights > 0).astype(logs.dtype), hits) > 1
    ratios = jnp.log(jnp.maximum(seen - 0.5, 0.1)) - jnp.log(expected + 1e-12)
    return listed, jnp.where(twice, ratios, IMPOSSIBLE)
