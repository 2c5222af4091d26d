"""A random forest steadies the kernel on very small tables.

There the kernel's weights are fitted to the very rows that it is then calibrated on, so that it
trusts them too far. A forest fits no setting, and its out-of-bag scores are honest.
"""

import dataclasses
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax.auto.histograms import Bins, Tree, add_trees, fit_bins, grow
from slem_jax.auto.learner import Learned, Learner, Scorer, Task
from slem_jax.auto.trees import FEWEST_BINS, SKETCH
from slem_jax.core import Array, Float
from slem_jax.core.checks import Status
from slem_jax.core.hashing import mix, seed_of, uniform
from slem_jax.core.labels.segments import segment_totals
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul, weighted_mean
from slem_jax.core.programs import Stages, program
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows, spread_rows

TREES, MOST_LEVELS = 192, 7  # more of either adds little on a few hundred rows
TURNS = 3  # a tree serves one part in so many of the targets: the fewer, the better it suits them
COLUMNS, LEVEL_SHARE = 16, 0.3  # a tree draws so many features, and each level this share of them


@pytree
class RandomForest(Learner):
    """This learner grows trees that each see some of the rows, features and targets.

    Attributes:
        depth: The most splits from a tree's root to a leaf.
    """

    depth: int = static(default=MOST_LEVELS)
    takes_padding: ClassVar[bool] = True

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        """Lower the depth, so that a tree has no more leaves than the rows can fill."""
        levels = max(math.ceil(math.log2(shape[0])) - 1, 1)
        return dataclasses.replace(self, depth=min(self.depth, levels))

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        return TREES * (2**self.depth + shape[0]) * (sum(space.classes) + 2) + 2048 * shape[1]

    def stage(self, stages: Stages, key: Array, task: Task, bags: list[Learned]) -> Learned:
        return stages.add(_plant, self, key, task, work=task.work)


@program()
def _plant(forest: RandomForest, key: Array, task: Task) -> Learned:
    """Grow the forest, and score each held-out row by the trees that did not draw it."""
    rows, space, holdout = task
    rows = rows._replace(weights=holdout.merged(rows.weights))  # copies are drawn as one
    # With the rows of no weight moved to the end, the draws do not depend on where those lie.
    order, valid = spread_rows(rows.weights, len(rows.x))
    units = holdout.folds[order] if holdout.grouped else jnp.arange(len(order))
    x, weights, dtype = rows.x[order], rows.weights[order] * valid, rows.x.dtype
    one_hot, targets = one_hot_classes(space, rows.y[order], dtype), class_layout(space)[0]
    bins, varies = fit_bins(x, one_hot, weights)
    levels, turns, d = bins(x), min(space.n_dims, TURNS), x.shape[1]
    known = segment_totals(one_hot, space.classes)
    shares = _ratio(weighted_mean(one_hot, weights), weighted_mean(known, weights))
    centred = (one_hot - shares[None]) * known

    def one_tree(index: Array) -> tuple[Tree, Array, Array, Array]:
        """Grow a tree. Return it, its votes, each row's leaf, and which scores are out of bag."""
        seed = mix(seed_of(key), index)
        places = jnp.argsort(uniform(mix(seed_of(key), TREES + index // turns), (space.n_dims,)))
        served = (places % turns == index % turns)[targets]
        drawn = mix(mix(seed, 1), units) % 3 > 0  # about the share that a bootstrap draws
        own = (weights * drawn)[:, None]
        projection = served[:, None] * (uniform(mix(seed, 2), (len(targets), SKETCH)) - 0.5)
        sketch = own * jnp.hstack([matmul(centred, projection.astype(dtype)), jnp.ones_like(own)])

        count = min(COLUMNS, d)
        _, picked = lax.top_k(uniform(mix(seed, 3), (d,)) + varies, count)
        offsets, penalty = uniform(mix(seed, 4), (count,)), jnp.asarray(0.01, dtype)
        draws = uniform(mix(seed, 5), (forest.depth, count)) + varies[picked][None]
        allowed = draws >= lax.top_k(draws, math.ceil(count * LEVEL_SHARE))[0][:, -1:]
        splits, leaf, _ = grow(
            levels[picked], offsets, sketch, forest.depth, penalty, FEWEST_BINS, allowed
        )
        members = jax.nn.one_hot(leaf, 2**forest.depth, dtype=dtype, axis=0)
        votes = _ratio(matmul(members, own * centred), matmul(members, own * known)) * served[None]
        unseen = ~drawn[:, None] & served[None]
        return splits._replace(features=picked[splits.features]), votes, leaf, unseen

    splits, votes, leaf, unseen = lax.map(one_tree, jnp.arange(TREES))
    out_of_bag = jnp.sum(unseen * jnp.take_along_axis(votes, leaf[:, :, None], axis=1), axis=0)
    scores = shares[None] + _ratio(out_of_bag, jnp.sum(unseen, axis=0, dtype=dtype))
    scorer = ForestScorer(bins, shares, splits.features, splits.thresholds, votes * (turns / TREES))
    held = jnp.cumsum(rows.weights > 0)[holdout.originals[holdout.rows]] - 1
    return Learned(scorer, scores[held], jnp.int32(Status.OK))


def _ratio(part: Array, whole: Array) -> Array:
    """Divide `part` by `whole`, or by 1 where that is not positive."""
    return part / jnp.where(whole > 0, whole, 1)


@pytree
class ForestScorer(Scorer):
    """This scorer is a fitted `RandomForest`. It adds a leaf of each tree to the classes' shares.

    Attributes:
        bins: The map from features to levels.
        shares: (classes,), each class's share of its target in training.
        features: (trees, inner nodes), the feature that each node splits on.
        thresholds: (trees, inner nodes), the level past which a row goes right.
        leaves: (trees, leaves, classes), what each leaf adds.
    """

    bins: Bins
    shares: Array
    features: Array
    thresholds: Array
    leaves: Array

    in_logs: ClassVar[bool] = False

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n classes"]:
        levels, splits = self.bins(lax.stop_gradient(x)), Tree(self.features, self.thresholds)
        return add_trees(levels, self.shares, splits, self.leaves, len(self.leaves))
