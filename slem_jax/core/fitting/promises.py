"""Prediction sets, by split conformal prediction on rows that a method held out from itself.

A class is in the set if it is the likeliest, or if its probability reaches a threshold.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.segments import segment_argmax
from slem_jax.core.labels.space import LabelSpace, class_layout
from slem_jax.core.pytree import is_traced
from slem_jax.core.rows import effective_share
from slem_jax.core.shapes import Array, Float, Int

LEVELS = 1000  # a threshold is kept for each thousandth of coverage
EVEN = 0.8  # weights that are worth this share of their rows count as they are
_ALWAYS = 2.0  # the score of the likeliest class, which is past every threshold


def fit_thresholds(joint: Joint, y: Int[Array, "n q"], weights: Array) -> Float[Array, "levels q"]:
    """Line i is the highest threshold that misses at most i / LEVELS of new labels."""
    classes, p = joint.space.classes, joint.side_by_side()
    own = jnp.take_along_axis(p, y + (np.cumsum(classes) - classes).astype(np.int32)[None], axis=1)
    scores = jnp.where(segment_argmax(p, classes) == y, _ALWAYS, own)
    counts = weights[:, None] * (y >= 0)
    order = jnp.argsort(scores, axis=0)
    scores, counts = (jnp.take_along_axis(part, order, axis=0) for part in (scores, counts))

    # Uneven weights tell less than their number of rows would. The heavy rows have also swayed the
    # calibration, so that their scores flatter it: the sets must then cover the others too.
    worth = jnp.minimum(effective_share(counts) / EVEN, 1)
    mean = jnp.sum(counts, 0, keepdims=True) / jnp.maximum(jnp.sum(counts > 0, 0, keepdims=True), 1)
    alike = jnp.where(worth < 1, mean * (counts > 0), counts)
    return jnp.minimum(_quantiles(scores, worth * counts), _quantiles(scores, alike))


def _quantiles(
    scores: Float[Array, "n q"], counts: Float[Array, "n q"]
) -> Float[Array, "levels q"]:
    """From scores in rising order. The new row may be a miss too, which is the 1 on each side."""
    below, total = jnp.cumsum(counts, axis=0) - counts, jnp.sum(counts, axis=0, keepdims=True)
    level = jnp.ceil((below + 1) / (total + 1) * LEVELS).astype(jnp.int32)
    table, targets = jnp.zeros((LEVELS, scores.shape[1]), scores.dtype), np.arange(scores.shape[1])
    return jax.lax.cummax(table.at[level, targets[None]].max(scores * (counts > 0), mode="drop"), 0)


def sets_at(space: LabelSpace, thresholds: Any, p: Any, coverage: Any) -> Any:
    """Which of the side-by-side probabilities p are in their sets."""
    xp: Any = jnp if is_traced((thresholds, p, coverage)) else np  # which compiles nothing
    (targets, classes), p, ends = class_layout(space), xp.asarray(p), np.cumsum(space.classes)
    level = xp.floor((1 - xp.asarray(coverage)) * LEVELS + 1e-3)  # 0.1 may round to 0.0999
    threshold = xp.asarray(thresholds)[xp.clip(level.astype(int), 0, len(thresholds) - 1)][targets]
    best = xp.stack([part.argmax(axis=1) for part in xp.split(p, ends[:-1], axis=1)], axis=1)
    return ((best[:, targets] == classes[None]) | (p >= threshold[None])) & ~xp.isnan(p)
