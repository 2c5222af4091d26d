"""This learner runs gradient boosting, with trees that all the targets share."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.auto.histograms import Bins, Tree, add_trees, fit_bins, grow, rows_of, sum_by
from slem_jax.auto.learner import Bag, Scorer, Task, floored_logs
from slem_jax.core import Array, Float, Int
from slem_jax.core.checks import in_range
from slem_jax.core.hashing import mix, seed_of, uniform
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.rows import Rows, sum_rows

FEWEST_BINS, MOST_BINS = 32, 128  # of a histogram; fine ones find sharp edges in fewer trees
SKETCH = 3  # with the curvature, four numbers; more would slow the search for splits
PATIENCE = 20  # trees grown for a target with no new best, after which it stops
LEAST_GAIN = 1e-5  # in nats a row: a smaller one counts as a new best, but is no reason to go on
ROW_SHARE, COLUMN_SHARE = 0.8, 0.6  # of each tree; less makes trees differ more, and each weaker
MAX_DEPTH = 12  # every tree is stored in full, so its size doubles with each level
MAX_LOGIT = 40  # its exponential is far from overflowing float32
TURN_ROWS = 2**22  # rows times trees in a member's turn, which then takes about half a second
TINY = 1e-9  # keeps logarithms and ratios finite
MAX_STEP = 3  # in logits; where there is little curvature, a Newton step overshoots
LEAF_PENALTY, SPLIT_PENALTY = 0.3, 0.05  # curvature added, so that a near-empty node counts little
SPLIT_SMOOTHING = 5  # splits are smoothed so many times less than leaves, to allow small nodes
RARE = 0.01  # a class with less curvature than this gains little more say in a split
FORGETTING = 0.2  # the newest tree's part in a feature's usefulness: quick to follow, but noisy
FIRST_USEFULNESS, LEAST_USEFULNESS = 0.2, 1e-3  # so that every feature is tried early, and again


@pytree
class BoostedTrees(Bag):
    """This learner boosts trees whose splits are chosen on a random projection of the gradients.

    That is SLEM's compression, and SketchBoost's idea. Each tree is grown for one target, drawn
    from those that still improve on the held-out rows. Its leaves take a Newton step for every
    target, shrunk for the others by how little more than noise they find in it. Settings left at
    None follow the number of rows.

    Attributes:
        members: The number of runs of boosting, each of which holds out its own rows.
        rounds: The most trees in a run.
        depth: The number of splits from a tree's root to a leaf, up to 12.
        columns: The most features that one tree may split on. Useful ones are drawn more often.
        learning_rate: The share of the Newton step that is taken.
        smoothing: Each leaf is shrunk as if it held this many more rows with no gradient.

    >>> method = sj.BoostedTrees(members=4, depth=5, learning_rate=0.05)
    """

    _: dataclasses.KW_ONLY
    members: int | None = static(default=None)
    rounds: int | None = static(default=None)
    depth: int | None = static(default=None)
    columns: int | None = static(default=None)
    learning_rate: Scalar | None = None
    smoothing: Scalar = 60.0

    def usual_sizes(self, rows: int, effort: float) -> dict[str, Any]:
        levels, haste = math.log2(rows), min(effort, 1)
        rounds: float  # these figures are tuned, and trade accuracy for time
        if rows <= 20_000:  # few are held out by each member, so there are more members
            members, columns, rate, rounds, depth = 3, 32, 0.1, 1000, max(levels - 6.5, 3)
        elif rows <= 80_000:
            members, columns, rounds, depth = 2, 12, 1400, min(levels - 6.3, 8)
            rate = min(rows / 160_000, 0.26)
        else:  # here time is the limit
            members, columns, rate, depth = 2, 12, 0.22, 8
            rounds = min(max(2e5 / math.sqrt(rows), 200), 330)
        return {
            "members": max(round(members * effort), 2),
            "rounds": max(round(rounds * haste), 10),
            "depth": int(depth),
            "columns": columns,
            "learning_rate": min(rate / math.sqrt(haste), 0.5),
        }

    def check(self) -> Array | bool:
        valid = super().check() & in_range("smoothing", self.smoothing, zero=True)
        if (self.depth or 0) > MAX_DEPTH:
            raise ValueError(f"depth must be at most {MAX_DEPTH}, not {self.depth}")
        return valid & (self.learning_rate is None or in_range("learning_rate", self.learning_rate))

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        (n, d), classes, leaves = shape, sum(space.classes), 2 ** (self.depth or 0)
        trees = (self.members or 0) * (self.rounds or 0) * leaves * (classes + 2)
        return 2 * n * (d + 4 * classes) + trees + 8 * leaves * MOST_BINS * (self.columns or 0)

    def prepare(self, key: Array, task: Task) -> tuple["_State", tuple]:
        rows, space, holdout = task
        one_hot = one_hot_classes(space, rows.y, rows.x.dtype)
        bins, varies = fit_bins(rows.x, one_hot, rows.weights)
        base = jnp.log((matmul(rows.weights, one_hot) + 0.5) / jnp.sum(rows.weights))
        q, rounds, width = space.n_dims, self.rounds or 0, 2 ** (self.depth or 0)
        zeros, nodes = jnp.zeros(q, jnp.int32), jnp.zeros((rounds, width - 1), jnp.int32)

        def start(member: Array) -> _State:
            """Return one member's state before any tree, when every row has the logits `base`."""
            return _State(
                mix(seed_of(key), member), holdout.split(rows, member)[0], jnp.int32(0),
                jnp.broadcast_to(base, one_hot.shape),
                jnp.tile(FIRST_USEFULNESS * varies.astype(base.dtype) + TINY, (q, 1)),
                jnp.full(q, jnp.inf, base.dtype), zeros, zeros, Tree(nodes, nodes),
                jnp.zeros((rounds, width, len(base)), jnp.float16),
            )  # fmt: skip

        states = jax.vmap(start)(jnp.arange(self.members or 0))
        return states, (bins, base, bins(rows.x), varies, one_hot)

    def turns(self, rows: int) -> int:
        return -(-(self.rounds or 0) * rows // TURN_ROWS)

    def advance(self, states: "_State", fixed: tuple, task: Task) -> tuple["_State", Array]:
        booster = _Booster(self, task.space, task.rows, *fixed[2:])
        trees = -(-TURN_ROWS // len(task.rows.x))

        def boost(state: _State) -> tuple[_State, Array]:
            """Add one turn's trees to a member, and tell whether it wants more."""
            stop = state.round + trees
            state = lax.while_loop(
                lambda own: booster.goes_on(own) & (own.round < stop), booster.add_tree, state
            )
            return state, booster.goes_on(state)

        states, go_on = lax.map(boost, states)
        return states, jnp.any(go_on)

    def finish(self, states: "_State", fixed: tuple, task: Task) -> tuple[Scorer, Array]:
        (bins, base, levels, *_), space = fixed, task.space
        # A target's leaves are 0 after its best round.
        best = states.best_round[:, None, None, class_layout(space)[0]]
        leaves = states.leaves * (jnp.arange(self.rounds or 0)[None, :, None, None] < best)
        used = jnp.max(states.best_round, axis=1)
        scorer = TreesScorer(bins, base, *states.splits, leaves, used, space.classes)
        return scorer, scorer.each_member(levels[:, task.holdout.rows])


def bins_for(rows: int, columns: int) -> int:
    """Choose so many bins that searching the histograms takes about as long as filling them."""
    return min(max(2 ** round(math.log2(rows / (8 * columns) + 1)), FEWEST_BINS), MOST_BINS)


class _State(NamedTuple):
    """This is one member's state after `round` trees.

    It holds the member's seed and training weights, the rows' logits and the trees so far. For each
    target it also holds the best held-out loss, the round of that loss, and the number of its own
    trees that it has `waited` for a gain.
    """

    seed: Array
    weights: Array
    round: Array
    logits: Array
    usefulness: Array  # (q, d), each feature's recent share of the gain in each target's trees
    best_loss: Array
    best_round: Array
    waited: Array
    splits: Tree
    leaves: Array


class _Booster(NamedTuple):
    """A booster holds what stays fixed while the members grow."""

    settings: Any
    space: LabelSpace
    rows: Rows
    levels: Array
    varies: Array
    one_hot: Array

    def goes_on(self, state: _State) -> Array:
        """Tell whether rounds remain and some target still gains."""
        return (state.round < self.settings.rounds) & jnp.any(state.waited < PATIENCE)

    def add_tree(self, state: _State) -> _State:
        """Score the held-out rows, grow a tree for one target that still gains, and apply it."""
        dtype, q, targets = self.one_hot.dtype, self.space.n_dims, class_layout(self.space)[0]
        seed, held_weights = mix(state.seed, state.round), self.rows.weights - state.weights
        owners = np.eye(q, dtype=dtype)[targets]
        odds = jnp.exp(jnp.clip(state.logits, -MAX_LOGIT, MAX_LOGIT))
        p = odds / matmul(matmul(odds, owners), owners.T)
        losses = -jnp.log(matmul(p * self.one_hot, owners) + TINY)
        if (observed := self.rows.observed) is not None:
            p, losses = p * observed[:, targets], losses * observed
        loss = matmul(held_weights, losses)
        gained = loss < state.best_loss - LEAST_GAIN * jnp.sum(held_weights)
        waited = jnp.where(gained, 0, state.waited)
        active = state.waited < PATIENCE
        chosen = jnp.arange(q) == jnp.argmax(uniform(mix(seed, 1), (q,)) * active)

        weights = state.weights * (uniform(mix(seed, 2), state.weights.shape) < ROW_SHARE)
        gradient, curvature = (self.one_hot - p) * weights[:, None], p * (1 - p) * weights[:, None]
        # As whole numbers, these have the same sums in any order, and so on any number of devices.
        unit = len(weights) * 2.0**-30  # the weights add up to no more than their number
        counts = [jnp.round(part * (1 / unit)).astype(jnp.int32) for part in (gradient, curvature)]
        typical = jnp.sum(counts[1], axis=0) * unit / jnp.maximum(jnp.sum(weights), 1)
        sketch, penalty = self._sketch(seed, chosen[targets], gradient, curvature, typical)
        splits, leaf, usefulness = self._grow(state, seed, jnp.argmax(chosen), sketch, penalty)

        pull, mass = (self._by_leaf(leaf, part).astype(dtype) * unit for part in counts)
        damped = mass + LEAF_PENALTY + self.settings.smoothing * typical[None]
        # James and Stein's factor: 1 less the share of a target's gain that noise alone would give.
        gain, noise = (matmul(jnp.sum(part / damped, axis=0), owners) for part in (pull**2, mass))
        trust = jnp.where(chosen, 1, jnp.clip(1 - noise / (gain + TINY), 0, 1)) * active
        newton = jnp.clip(pull / damped, -MAX_STEP, MAX_STEP)
        leaves = (newton * (self.settings.learning_rate * trust[targets])[None]).astype(jnp.float16)

        return state._replace(
            round=state.round + 1,
            logits=state.logits + rows_of(leaves.astype(dtype), leaf),
            usefulness=usefulness,
            best_loss=jnp.minimum(loss, state.best_loss),
            best_round=jnp.where(loss < state.best_loss, state.round, state.best_round),
            waited=waited + chosen,
            splits=jax.tree.map(
                lambda old, new: old.at[state.round].set(new), state.splits, splits
            ),
            leaves=state.leaves.at[state.round].set(leaves),
        )

    def _by_leaf(self, leaf: Int[Array, "n"], counts: Int[Array, "n m"]) -> Int[Array, "_ m"]:
        """Add up the rows' counts by leaf. Under a mesh each device adds its own rows."""
        zeros = jnp.zeros((2**self.settings.depth, counts.shape[1]), jnp.int32)
        return sum_rows(lambda own, zeros: sum_by(own[0], own[1], zeros), (leaf, counts), 1, zeros)

    def _sketch(
        self, seed: Array, own: Array, gradient: Array, curvature: Array, typical: Array
    ) -> tuple[Float[Array, "n _"], Float[Array, ""]]:
        """Project the `own` classes' gradients at random. Return that and the splits' penalty."""
        scales = own * (typical + RARE) ** -0.25  # halfway to giving rare classes an equal say
        scales = scales / jnp.linalg.norm(scales)
        # Mere signs would often be alike for two classes, whose gradients would then cancel.
        projection = (uniform(mix(seed, 3), (len(own), SKETCH)) - 0.5) * scales[:, None]
        sketch = jnp.hstack([matmul(gradient, projection), matmul(curvature, scales[:, None] ** 2)])
        smoothing = self.settings.smoothing / SPLIT_SMOOTHING * matmul(typical, scales**2)
        return sketch, SPLIT_PENALTY + smoothing

    def _grow(
        self, state: _State, seed: Array, target: Array, sketch: Array, penalty: Array
    ) -> tuple[Tree, Int[Array, "n"], Float[Array, "q d"]]:
        """Grow a tree for the target. Return it, each row's leaf, and the new usefulness."""
        d = len(self.levels)
        # Gumbel noise draws features in proportion to the root of their usefulness.
        noise = -jnp.log(-jnp.log(uniform(mix(seed, 4), (d,))))
        odds = jnp.where(self.varies, jnp.log(state.usefulness[target]) / 2 + noise, -jnp.inf)
        count = min(self.settings.columns, math.ceil(COLUMN_SHARE * d + 0.5), d)
        _, picked = lax.top_k(odds, count)
        drawn = jnp.arange(len(picked)) < COLUMN_SHARE * jnp.sum(self.varies) + 0.5
        levels = self.levels[picked] * drawn[:, None]
        offsets = uniform(mix(seed, 5), picked.shape)
        n_bins = bins_for(len(sketch), count)
        splits, leaf, gains = grow(levels, offsets, sketch, self.settings.depth, penalty, n_bins)

        shares = gains / (jnp.sum(gains) + TINY) + LEAST_USEFULNESS
        change = FORGETTING * drawn * (shares - state.usefulness[target, picked])
        usefulness = state.usefulness.at[target, picked].add(change.astype(sketch.dtype))
        return splits._replace(features=picked[splits.features]), leaf, usefulness


@pytree
class TreesScorer(Scorer):
    """This scorer is a fitted `BoostedTrees`. It averages the members' log probabilities.

    Attributes:
        bins: The map from features to levels.
        base: (classes,), the logits before any tree.
        features: (members, most rounds, inner nodes), the feature that each node splits on.
        thresholds: (members, most rounds, inner nodes), the level past which a row goes right.
        leaves: (members, most rounds, leaves, classes), what each leaf adds, in float16.
        rounds: (members,), how many of each member's trees count.
        classes: Each target's number of classes.
    """

    bins: Bins
    base: Array
    features: Array
    thresholds: Array
    leaves: Array
    rounds: Array
    classes: tuple[int, ...] = static()

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n classes"]:
        return jnp.mean(self.each_member(self.bins(lax.stop_gradient(x))), axis=0)

    def each_member(self, levels: Int[Array, "d n"]) -> Float[Array, "members n classes"]:
        """Return each member's log probabilities, from the levels `bins(x)`."""

        def one_member(trees: tuple[Array, ...]) -> Array:
            """Add up one member's trees, and normalise each target's logits."""
            features, thresholds, leaves, rounds = trees
            logits = add_trees(levels, self.base, Tree(features, thresholds), leaves, rounds)
            return floored_logs(logits, self.classes)

        return lax.map(one_member, (self.features, self.thresholds, self.leaves, self.rounds))
