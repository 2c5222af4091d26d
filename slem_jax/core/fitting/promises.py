"""These functions make promises about new rows, from rows that a model did not train on.

Sets and recall are split conformal prediction: a threshold is a quantile of the held-out rows'
scores, with the new row counted as one more miss. Declining rows is a test of a binomial share
(Angelopoulos et al., "Learn then Test"). All assume that new rows are drawn like the held-out ones.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc

from slem_jax.core import Array, Float
from slem_jax.core.joint.decisions import best_labels
from slem_jax.core.joint.distribution import Distribution, log_prob
from slem_jax.core.joint.likeliest import top
from slem_jax.core.labels.segments import segment_argmax
from slem_jax.core.labels.space import LabelSpace, class_layout
from slem_jax.core.pytree import numpy_for, pytree
from slem_jax.core.rows import effective_share

LEVELS = 1000  # a threshold is kept for each thousandth of coverage
EVEN = 0.8  # weights that are worth this share of their rows count as they are
RISK = 0.1  # the chance that the held-out rows mislead, so that an exact match is not reached
CUTS, STARTS = 200, (1, 7, 31, 79, 139)  # for declining: 1%, 4%, 16%, 40% and 70% of the rows
_ALWAYS = 2.0  # the score of the likeliest class, which is past every threshold
_ROUNDING = 1 - 1e-4  # one probability, computed in two ways, must not fall on both sides


@pytree
class Thresholds:
    """These tables hold the cut-offs that keep the promises.

    Line i of each table of `LEVELS` lines misses at most i / LEVELS of new rows' true labels. A
    model that was loaded from a file may have only `targets`.

    Attributes:
        targets: (LEVELS, q), cut-offs for a class's probability, found over all the rows.
        classes: (LEVELS, classes), cut-offs for a class's probability, found over its own rows.
        rows: (LEVELS,), cut-offs for the probability of a whole row of labels.
        recall: (LEVELS,), cut-offs for the chance of a 1, where all the targets are binary.
        confident: (3, CUTS): falling probabilities of the likeliest row, how many held-out rows
            reach each, and how many of those were right.
    """

    targets: Array
    classes: Array | None = None
    rows: Array | None = None
    recall: Array | None = None
    confident: Array | None = None


def check_rows(joint: Distribution, y: Array) -> tuple[Array, ...]:
    """Compare a joint with its n rows' true labels y, in which -1 marks a missing one.

    Returns:
        What `fit_thresholds` takes: y; the class probabilities side by side, (n, classes); each
        row's probability of its true labels, and that of its likeliest ones; and whether the
        likeliest are all true.
    """
    labels, best = top(joint, 1)
    right = jnp.all(labels[:, 0] == y, axis=1)
    return y, joint.side_by_side(), jnp.exp(log_prob(joint, y)), best[:, 0], right


def fit_thresholds(space: LabelSpace, checked: tuple, weights: Float[Array, " n"]) -> Thresholds:
    """Find every promise's thresholds from `check_rows` of held-out rows, and their weights.

    The thresholds that concern whole rows count only the rows that have every label.
    """
    y, p, truth, best, right = jax.lax.stop_gradient(checked)
    starts = np.cumsum([0, *space.classes[:-1]], dtype=np.int32)
    targets, classes = class_layout(space)
    own = jnp.take_along_axis(p, y + starts[None], axis=1)
    whole = (weights * jnp.all(y >= 0, axis=1))[:, None]

    scores = jnp.where(segment_argmax(p, space.classes) == y, _ALWAYS, own)
    scores = jnp.hstack([scores, _ROUNDING * truth[:, None]])
    counts = jnp.hstack([weights[:, None] * (y >= 0), whole])
    scores, counts, labels = jax.lax.sort((scores, counts, jnp.pad(y, ((0, 0), (0, 1)))), 0)
    # One table has a column for each target, for the whole row, and then for each class.
    of_class = counts[:, targets] * (labels[:, targets] == classes[None])
    scores, counts = jnp.hstack([scores, scores[:, targets]]), jnp.hstack([counts, of_class])
    table = _weighted_quantiles(scores, counts)

    recall, q = None, space.n_dims
    if set(space.classes) == {2}:  # each row that has a 1 counts once, shared among its 1s
        ones = jnp.sum(y == 1, axis=1, keepdims=True)
        shares = _effective(whole * (ones > 0)) * (y == 1) / jnp.maximum(ones, 1)
        recall = _quantiles(*jax.lax.sort((own.reshape(-1, 1), shares.reshape(-1, 1)), 0))[:, 0]
    confident = _count_confident(best, right, _effective(whole)[:, 0])
    return Thresholds(table[:, :q], table[:, q + 1 :], table[:, q], recall, confident)


def _effective(counts: Array) -> Array:
    """Scale down each column of uneven weights, which tell less than their number of rows would."""
    rows = jnp.sum(counts > 0, axis=0, keepdims=True, dtype=counts.dtype)
    mean = jnp.sum(counts, axis=0, keepdims=True) / jnp.maximum(rows, 1)
    return counts * jnp.minimum(effective_share(counts) / EVEN, 1) / jnp.maximum(mean, 1)


def _weighted_quantiles(scores: Array, counts: Array) -> Array:
    """Return thresholds that cover the rows both with their weights and, if uneven, without.

    The heavy rows have swayed the model, so that their scores flatter it.
    """
    alike = jnp.where(effective_share(counts) < EVEN, counts > 0, _effective(counts))
    return jnp.minimum(_quantiles(scores, _effective(counts)), _quantiles(scores, alike))


def _quantiles(
    scores: Float[Array, "n c"], counts: Float[Array, "n c"]
) -> Float[Array, "levels c"]:
    """Return each column's conformal threshold at every level, from its scores in rising order.

    A score stands for `counts` rows. The new row may be a miss too, which adds 1 both to the rows
    below a score and to the total.
    """
    below, total = jnp.cumsum(counts, axis=0) - counts, jnp.sum(counts, axis=0, keepdims=True)
    level = jnp.ceil((below + 1) / (total + 1) * LEVELS).astype(jnp.int32)
    table, columns = jnp.zeros((LEVELS, scores.shape[1]), scores.dtype), np.arange(scores.shape[1])
    return jax.lax.cummax(table.at[level, columns[None]].max(scores * (counts > 0), mode="drop"), 0)


def _count_confident(best: Array, right: Array, counts: Array) -> Array:
    """Return `Thresholds.confident`, with cuts at equal steps through the rows."""
    falling, ordered = jax.lax.sort((-best, counts))
    sums = jnp.cumsum(ordered)
    steps = np.arange(1, CUTS + 1, dtype=best.dtype)[:, None] / CUTS * _ROUNDING
    cuts = -falling[jnp.argmax(sums[None] >= steps * sums[-1], axis=1)]
    reached = jnp.where(best[None] >= cuts[:, None], counts[None], 0)
    hits = jnp.where(right[None], reached, 0)
    return jnp.stack([cuts, jnp.sum(reached, axis=1), jnp.sum(hits, axis=1)])


def _at(table: Any, level: Any) -> Any:
    """Return the line of a table that misses at most 1 - level."""
    xp = numpy_for(table, level)
    line = xp.floor((1 - xp.asarray(level)) * LEVELS + 1e-3)  # 0.1 may round to 0.0999
    return xp.asarray(table)[xp.clip(line.astype(int), 0, len(table) - 1)]


def sets_at(space: LabelSpace, thresholds: Thresholds, p: Any, coverage: Any, per: str) -> Any:
    """Tell which classes are in their sets: the likeliest, and any that reaches its threshold.

    `p` holds all the targets' class probabilities side by side, (n, classes), and the mask has that
    shape. The `coverage` holds for each class if `per` is "class", and otherwise for each target.
    """
    xp = numpy_for(thresholds, p, coverage)
    (targets, classes), p, ends = class_layout(space), xp.asarray(p), np.cumsum(space.classes)
    table = thresholds.classes if per == "class" else xp.asarray(thresholds.targets)[:, targets]
    least = _at(table, coverage)
    best = xp.stack([part.argmax(axis=1) for part in xp.split(p, ends[:-1], axis=1)], axis=1)
    return ((best[:, targets] == classes[None]) | (p >= least[None])) & ~xp.isnan(p)


@dataclasses.dataclass(frozen=True)
class Combinations:
    """This promise asks for a set of whole rows of labels, of which at most `most` are listed."""

    most: int

    def __call__(self, joint: Distribution, thresholds: Thresholds, level: Any) -> tuple:
        """List the likeliest combination of labels, and all that reach the threshold of `level`.

        Returns:
            The combinations, (n, most, q), padded with -1, and whether each list is complete, (n,).
        """
        labels, p = top(joint, self.most + 1)
        inside = (p >= _at(thresholds.rows, level)).at[:, 0].set(True) & (labels[..., 0] >= 0)
        return jnp.where(inside[..., None], labels, -1)[:, :-1], ~inside[:, -1]


def at_exact_match(joint: Distribution, thresholds: Any, level: Any) -> Array:
    """Return the likeliest labels of the rows that are sure enough, and -1 for the others.

    A cut passes if so many right rows would be too lucky for an exact match of `level`. From each
    of five starts, which share the risk, cuts are tried downwards until one fails.
    """
    cuts, rows, right = thresholds.confident
    passes = (right > 0) & (betainc(right, rows - right + 1, level) <= RISK / len(STARTS))
    runs = [jnp.where(jnp.cumsum(~passes[at:]) == 0, cuts[at:], jnp.inf).min() for at in STARTS]
    labels, best = top(joint, 1)
    return jnp.where(best >= jnp.min(jnp.stack(runs)), labels[:, 0], -1)


def at_recall(joint: Distribution, thresholds: Thresholds, level: Any) -> Array:
    """Turn on the labels that reach the threshold, and as few others as the rules then require."""
    space, p = joint.space, joint.side_by_side()
    gains = jnp.where(p >= _ROUNDING * _at(thresholds.recall, level), 2 * space.n_dims, p - 2)
    is_on = class_layout(space)[1][None].astype(p.dtype)
    return jnp.where(joint.undefined(), -1, best_labels(space, gains * is_on))
