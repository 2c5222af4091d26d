"""A smooth link from learners' class scores to probabilities, fitted by likelihood.

It is fitted to held-out scores: on the rows that it was trained on, a learner is too sure.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core import Array, Float
from slem_jax.core.fitting.descent import cross_fit
from slem_jax.core.fitting.holdout import Held
from slem_jax.core.labels.grouping import Grouping, one_hot_groups
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    repeat_segments,
    segment_log_softmax,
    segment_totals,
)
from slem_jax.core.linalg import matmul, row_dots
from slem_jax.core.pytree import pytree, static

CALIBRATION_ROWS = 2048  # for a ridge regression each costs a solve with the whole factor
BATCH = 1024  # rows in a step of the fit
KNEE = 0.1  # under this score, the logarithm bends so as to accept negative scores
REGRESSION_GAINS = (2.0, 0.7)  # the prior's centre for the weights of scores and their logarithm
MIXING_PRIOR = 2.0  # a precision; tighter than the others' 1, since the mixing has many numbers
# The precision of the gap between two regressions' log weights. One that was tuned on these rows
# looks better on them than it is, so their weights are held together.
ALIKE_PRIOR = 3.0
FEW_ROWS = 30  # the doubt is 1 up to a quarter of this many rows, and 0 from five quarters
MOST_MIXED = 256  # classes; past this the mixing has far more numbers than there are rows


@pytree
class Calibrator:
    """Softmax of a weighted sum of terms, plus a bias, with weights for each segment.

    A learner's log probabilities are one term. A regression's scores give two, themselves and
    their logarithm.

    Attributes:
        gains: (terms, segments), the logarithms of the weights.
        bias: One a class.
        mixing: (classes, classes), a linear term in the first learner's scores about `mean`,
            if that is a regression.
        allowed: The outputs that may have any probability.
        doubt, shares: This much of the probability goes to the classes' overall shares.
        in_logs: For each learner, whether its scores are log probabilities.
    """

    gains: Array
    bias: Array
    mean: Array | None
    mixing: Array | None
    allowed: Array
    doubt: Array
    shares: Array
    sizes: tuple[int, ...] = static()
    in_logs: tuple[bool, ...] = static()
    knee: float = static(default=KNEE)

    def _logs(self, scores: Sequence[Array]) -> Array:
        """Before the doubt."""
        terms = []
        for own, in_logs in zip(scores, self.in_logs):
            terms += [own] if in_logs else [own, jnp.arcsinh(own / self.knee)]
        weights = repeat_segments(jnp.exp(self.gains), self.sizes)[:, None]
        logits = sum((weight * term for weight, term in zip(weights, terms)), self.bias[None])
        if self.mixing is not None and self.mean is not None:
            logits += matmul(scores[0] - self.mean[None], self.mixing)
        return segment_log_softmax(jnp.where(self.allowed[None], logits, IMPOSSIBLE), self.sizes)

    def __call__(self, scores: Sequence[Array]) -> Float[Array, "n s"]:
        return (1 - self.doubt) * jnp.exp(self._logs(scores)) + self.doubt * self.shares[None]


@pytree
class Link:
    """What is known about some scores before a `Calibrator` is fitted to them.

    Attributes:
        allowed: (s,), the joint classes that may have any probability.
        layout: The groups whose joint classes are scored. Mostly each target is one.
        in_logs: For each learner, whether its scores are log probabilities.
        mixes: Whether a first learner that is a regression gets a `mixing`.
        foreign: Whether they are another model's probabilities, which may be right as they are.
            They are then changed only as far as left-out rows bear out. Our own learners' scores
            always need the whole fit, and on very few rows a `doubt` too.
    """

    allowed: Array
    layout: Grouping = static()
    in_logs: tuple[bool, ...] = static(default=(False,))
    mixes: bool = static(default=False)
    foreign: bool = static(default=False)


def calibrate(link: Link, scores: Sequence[Array], held: Held) -> tuple[Calibrator, Array]:
    """Fit a `Calibrator` by likelihood, under normal priors. A missing label counts for nothing.

    Returns:
        The calibrator; and the rows' probabilities, (folds, n, s), by one that lacks each fold.
    """
    weights, dtype = held.weights, held.weights.dtype
    sizes, in_logs = link.layout.sizes, link.in_logs
    total, width = jnp.maximum(jnp.sum(weights), 1), sum(sizes)
    targets = one_hot_groups(link.layout, held.y, dtype)
    centres = [gain for logs in in_logs for gain in ([1.0] if logs else REGRESSION_GAINS)]
    prior_gains = jnp.log(jnp.array(centres, dtype) / len(scores))[:, None]
    shapes, mean = {"gains": (len(centres), len(sizes)), "bias": (width,)}, None
    if link.foreign:  # one more gain, which all the targets share
        shapes["gain"] = (1, 1)
    if link.mixes and not in_logs[0] and width <= MOST_MIXED:
        mean = matmul(weights, scores[0]) / total
        shapes["mixing"] = (width, width)
    counts = matmul(weights, targets) + link.allowed.astype(dtype) / 2
    shares = counts / segment_totals(counts[None], sizes)[0]
    doubt = jnp.clip(1.25 - total / FEW_ROWS, 0, 1) ** 2 * (not link.foreign)

    # For each regression, the places of its two terms.
    regressions = np.flatnonzero(~np.repeat(in_logs, 2 - np.array(in_logs))).reshape(-1, 2)

    def build(terms: dict[str, Array], trust: dict[str, Array], _: Array) -> Calibrator:
        terms = {name: trust[name] * term for name, term in terms.items()}
        gains = prior_gains + terms.get("gain", 0) + terms["gains"]
        fitted = gains, terms["bias"], mean, terms.get("mixing")
        return Calibrator(*fitted, link.allowed, doubt, shares, sizes, in_logs)

    def losses(calibrator: Calibrator, _: Array, rows: Array) -> Array:
        return -row_dots(targets[rows], calibrator._logs([own[rows] for own in scores]))

    def penalty(terms: dict[str, Array]) -> Any:
        # Other learners leave the mixing less to find.
        precisions = {"mixing": MIXING_PRIOR * len(scores)}
        prior = sum(precisions.get(name, 1) * jnp.sum(term**2) for name, term in terms.items())
        if len(regressions) > 1:
            gains = terms["gains"][regressions]
            prior += ALIKE_PRIOR * 2 * jnp.sum((gains - jnp.mean(gains, 0, keepdims=True)) ** 2)
        return prior

    start = {name: jnp.zeros(shape, dtype) for name, shape in shapes.items()}
    calibrator, members = cross_fit(build, losses, penalty, start, held, BATCH, link.foreign)
    return calibrator, jax.lax.map(lambda member: member(scores), members)
