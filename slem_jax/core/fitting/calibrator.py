"""A smooth link from learners' class scores to probabilities, fitted by likelihood.

It is fitted to held-out scores: on the rows that it was trained on, a learner is too sure.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from slem_jax.core.fitting.descent import descend
from slem_jax.core.labels.segments import (
    IMPOSSIBLE,
    repeat_segments,
    segment_log_softmax,
    segment_sums,
)
from slem_jax.core.linalg import matmul, row_dots
from slem_jax.core.pytree import pytree, static
from slem_jax.core.shapes import Array, Bool, Float

CALIBRATION_ROWS = 2048  # for a ridge regression each costs a solve with the whole factor
STEPS, RATE = 80, 0.15  # of Adam; more steps would come nearer the optimum, and cost time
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


def calibrate(
    scores: Sequence[Array],
    targets: Float[Array, "n s"],
    weights: Float[Array, "n"],
    sizes: tuple[int, ...],
    allowed: Bool[Array, "s"],
    *,
    in_logs: tuple[bool, ...] = (False,),
    mix: bool = False,
) -> Calibrator:
    """Fit a `Calibrator` to one-hot targets, or zeros for missing ones, under normal priors."""
    total, width, dtype = jnp.maximum(jnp.sum(weights), 1), sum(sizes), weights.dtype
    centres = [gain for logs in in_logs for gain in ([1.0] if logs else REGRESSION_GAINS)]
    prior_gains = jnp.log(jnp.array(centres, dtype) / len(scores))[:, None]
    shapes: dict[str, tuple[int, ...]] = {"gains": (len(centres), len(sizes)), "bias": (width,)}
    mean = None
    if mix and not in_logs[0] and width <= MOST_MIXED:
        mean = matmul(weights, scores[0]) / total
        shapes["mixing"] = (width, width)
    counts = matmul(weights, targets) + allowed.astype(dtype) / 2
    shares = counts / repeat_segments(segment_sums(counts[None], sizes), sizes)[0]
    # On very few rows even held-out scores mislead, since the learner was tuned on those rows.
    doubt = jnp.clip(1.25 - total / FEW_ROWS, 0, 1) ** 2

    mixing_prior = MIXING_PRIOR * len(scores)  # other learners leave it less to find

    # For each regression, the places of its two terms.
    regressions = np.flatnonzero(~np.repeat(in_logs, 2 - np.array(in_logs))).reshape(-1, 2)

    def build(terms: dict[str, Array]) -> Calibrator:
        fitted = (prior_gains + terms["gains"], terms["bias"], mean, terms.get("mixing"))
        return Calibrator(*fitted, allowed, doubt, shares, sizes, in_logs)

    def cost(terms: dict[str, Array], _: Array) -> Array:
        log_p = build(terms)._logs(scores)
        likelihood = matmul(weights, row_dots(targets, log_p))
        prior = sum(
            (mixing_prior if name == "mixing" else 1) * jnp.sum(value**2)
            for name, value in terms.items()
        )
        if len(regressions) > 1:
            gains = terms["gains"][regressions]
            prior += ALIKE_PRIOR * 2 * jnp.sum((gains - jnp.mean(gains, 0, keepdims=True)) ** 2)
        return (prior / 2 - likelihood) / total

    start = {name: jnp.zeros(shape, dtype) for name, shape in shapes.items()}
    return build(descend(cost, start, STEPS, RATE))
