"""A quick trial of whether the exact kernel, whose time grows as the rows' cube, is worth it."""

import jax
import jax.numpy as jnp

from slem_jax._core.hashing import uniform
from slem_jax._core.linalg import matmul, safe_log
from slem_jax._core.programs import program
from slem_jax._core.rows import pad_rows
from slem_jax._core.shapes import Array, Float
from slem_jax.auto.learner import Task
from slem_jax.calibration.calibrator import calibrate
from slem_jax.calibration.ridge import RidgeFit
from slem_jax.kernels.relevance import Relevance
from slem_jax.labels.space import one_hot_classes
from slem_jax.regression.dual import KernelRidge

SLAB = 2048  # rows in each of the trial's fits
LEAST_GAIN = 0.002  # the share of the held-out log loss that the trial must take off


@program()
def try_kernel(kernel: Relevance, penalty: Array, task: Task) -> Float[Array, "held classes"]:
    """The held-out rows' scores, each from a fit to the slab of the feature space that it lies in.

    A random sample of the rows would do as well for trends, but would thin out each row's close
    neighbours, which are often all that the kernel has to add.
    """
    rows, space, holdout = task
    # The fits lack the held-out rows' copies, which have given their weight to one, and groups.
    units = holdout.folds if holdout.grouped else holdout.originals
    weights = rows.weights * ~jnp.zeros(len(units), bool).at[units[holdout.rows]].set(True)[units]
    signs = jnp.sign(uniform(0, kernel.local.shape) - 0.5).astype(weights.dtype)
    order, held = jnp.argsort(matmul(rows.x, kernel.local * signs)), rows.x[holdout.rows]
    count = -(-len(order) // SLAB)
    size = -(-len(order) // count)
    slabs = pad_rows((order, weights[order]), count * size)

    def scores_by(slab: tuple[Array, Array]) -> Array:
        own = rows.take(slab[0])
        factor = KernelRidge(kernel).factor(jax.random.key(0), own.x, slab[1], penalty)
        return RidgeFit.solve(factor, one_hot_classes(space, own.y, held.dtype)).predictor(held)

    scores = jax.lax.map(scores_by, tuple(part.reshape(count, size) for part in slabs))
    return scores[jnp.argsort(order)[holdout.rows] // size, jnp.arange(len(held))]


@program()
def adds_to(scores: Array, others: list[Array], task: Task) -> Array:
    """Whether a regression's held-out scores improve on other learners' log probabilities."""
    rows, space, holdout = task
    targets = one_hot_classes(space, rows.y[holdout.rows], scores.dtype)
    allowed, kinds = jnp.ones(scores.shape[1], bool), (False, *[True] * len(others))

    def loss(own: Array) -> Array:
        given = [own, *others]
        link = calibrate(given, targets, holdout.share, space.classes, allowed, in_logs=kinds)
        logs = jnp.where(targets > 0, safe_log(link(given)), 0)
        return -jnp.sum(matmul(holdout.share, logs))

    without, with_it = jax.lax.map(loss, jnp.stack([jnp.zeros_like(scores), scores]))
    return ~(with_it > (1 - LEAST_GAIN) * without)  # so a trial that failed drops nothing
