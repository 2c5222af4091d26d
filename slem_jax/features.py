"""These classes prepare the features: they fill gaps, standardise, or replace values by ranks.

Each `Features` is fitted once, to the training rows, and gives a transform that is saved with the
model. `Moments` lets a streamed fit get the same scalers without holding the rows.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core import Array, Bool, Float
from slem_jax.core.devices import platform
from slem_jax.core.labels.space import LabelSpace, one_hot_classes
from slem_jax.core.linalg import column_range, matmul, safe_sqrt, weighted_mean
from slem_jax.core.pytree import pytree, select
from slem_jax.core.rows import Rows, count_below, spread_rows

_TINY = 1e-300  # in float64, keeps a column with no weight from dividing 0 by 0
_FAR = 1e6  # ranges from a column's values; float32 still holds the square
_SPARSE = 0.2  # a column with a smaller share of entries is mostly zeros
_BOUND = 1.001  # 1, with room for rounding
_SHORT = 0.25  # a mean squared length; rows of unit length pass even if some are empty
_NARROW = 1 / 8  # of the widest range; the columns of an embedding differ by less
SAMPLE = 4096  # rows that are sorted, which give a rank to about 1%
_WIDE = 64  # features; more are mostly flags, so a CPU ranks them one by one
KNOTS = 256  # for each feature: finer than that error, and small enough to save


Transform: TypeAlias = Callable[[Array], Array]
"""A fitted pytree that maps (n, d) features, with NaN for what is missing, to finite ones."""


class Features(abc.ABC):
    """A `Features` is a way to prepare features, held in a frozen pytree."""

    @abc.abstractmethod
    def fit(self, rows: Rows, space: LabelSpace) -> Transform:
        """Learn the transform. This must be a pure function, so that it can be traced.

        Args:
            rows: The training rows, with x of shape (n, d). A row of weight 0 must change nothing.
            space: The label space.

        Returns:
            A pytree that maps (n, d) features, with NaN for a missing value, to finite ones.
        """


@pytree
class Scaler:
    """A scaler maps x to (x - mean) scale, and a missing value to `fill`. All three are (d,)."""

    mean: Array
    scale: Array
    fill: Array

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Scale the rows, and fill their gaps."""
        missing = jnp.isnan(x)
        scaled = (jnp.where(missing, 0, x) - self.mean[None]) * self.scale[None]
        return jnp.where(missing, self.fill[None], scaled)


@pytree
class Impute(Features):
    """Put a column's mean in place of a missing value, and leave the others as they are."""

    def fit(self, rows: Rows, space: LabelSpace) -> Scaler:
        mean = fit_scaler(rows.x, rows.weights).mean
        return Scaler(jnp.zeros_like(mean), jnp.ones_like(mean), mean)


@pytree
class Standardise(Features):
    """Centre each column and give it unit variance, or a step of 1 if it has two values.

    A missing value stands at the mean.
    """

    def fit(self, rows: Rows, space: LabelSpace) -> Scaler:
        return fit_scaler(rows.x, rows.weights)


@pytree
class Rescale(Features):
    """Standardise a bare array, except where that is known to do harm; `temper` says where."""

    def fit(self, rows: Rows, space: LabelSpace) -> Scaler:
        known = ~jnp.isnan(rows.x) & (rows.weights[:, None] > 0)
        squares = weighted_mean(jnp.where(known, jnp.clip(rows.x, -1, 1), 0) ** 2, rows.weights)
        filled = weighted_mean((rows.x != 0).astype(rows.x.dtype), rows.weights)
        return temper(fit_scaler(rows.x, rows.weights), *extremes(rows.x, known), squares, filled)


@pytree
class WeighFlags(Features):
    """Standardise, and then weight each two-valued column by its correlation with the labels."""

    def fit(self, rows: Rows, space: LabelSpace) -> Scaler:
        one_hot = one_hot_classes(space, rows.y, rows.x.dtype)
        return weigh_flags(fit_scaler(rows.x, rows.weights), rows.x, one_hot, rows.weights)


def fit_scaler(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Scaler:
    """Give each column unit variance, or a two-valued column a step of 1.

    By its variance a rare flag would outweigh every other feature. A column that is constant in
    training gets scale 0, so a category that only later rows have does not count.
    """
    known = ~jnp.isnan(x) & (weights[:, None] > 0)
    low, high, two_valued = extremes(x, known)
    varies = high > low
    low, span = jnp.where(jnp.isfinite(low), low, 0), jnp.where(varies, high - low, 1)
    # In units of its range a column's squares neither overflow nor vanish.
    # A row of weight 0 may lie far outside it, and takes part only for the gradient in its weight.
    unit = (jnp.where(jnp.isnan(x), 0, x) - low[None]) / span[None]
    unit, share = jnp.clip(unit, -_FAR, _FAR), ~jnp.isnan(x) * weights[:, None]
    share = share / jnp.maximum(jnp.sum(share, axis=0, keepdims=True), jnp.finfo(x.dtype).tiny)
    mean = jnp.sum(share * unit, axis=0)
    spread = safe_sqrt(jnp.sum(share * (unit - mean[None]) ** 2, axis=0))
    scale = 1 / (span * jnp.where(two_valued, 1, spread))
    return Scaler(low + span * mean, jnp.where(varies, scale, 0), jnp.zeros_like(mean))


def temper(
    scaler: Scaler, low: Any, high: Any, two_valued: Any, squares: Any, filled: Any
) -> Scaler:
    """Undo a standard scaler for two kinds of array in which unit variances would do harm.

    A column that is mostly zeros, such as the count of a rare word, has so small a variance that
    its few entries would swamp the other columns. Like a flag, it gets entries of about 1.

    An array whose entries lie within 1 of zero, and whose rows are not short, is taken to be scaled
    already, as embeddings, tf-idf rows and the benchmarks are. It stays as it is, except that a
    column far narrower than the widest is stretched to match.

    Args:
        scaler: The standard scaler, from `fit_scaler`.
        low: (d,), each column's lowest value.
        high: (d,), each column's highest value.
        two_valued: (d,), whether a column has no values but those two.
        squares: (d,), each column's mean square. It is read only if no entry is past 1.
        filled: (d,), each column's share of entries that are not zero.
    """
    sparse = (filled < _SPARSE) & ~two_valued
    scale = scaler.scale * jnp.sqrt(jnp.where(sparse, filled, 1))
    span = jnp.where(high > low, high - low, 0)
    narrow = (span < _NARROW * jnp.max(span)) & (scaler.scale > 0) & ~sparse & ~two_valued
    stretch = jnp.where(narrow, jnp.max(span) / jnp.where(narrow, span, 1), 1)
    unchanged = Scaler(narrow * scaler.mean, stretch, ~narrow * scaler.mean)
    bounded = jnp.all(jnp.maximum(-low, high) <= _BOUND) & (jnp.sum(squares) >= _SHORT)
    return select(bounded, unchanged, Scaler(scaler.mean, scale, scaler.fill))


def weigh_flags(scaler: Scaler, x: Float[Array, "n d"], one_hot: Array, weights: Array) -> Scaler:
    """Rescale each two-valued column by its strongest correlation with a class.

    Among thousands of flags, such as words, distances would otherwise be mostly noise. Together
    the flags keep their variance, so other columns count as much as before.
    """
    used = weights[:, None] > 0
    flags = extremes(x, used & ~jnp.isnan(x))[2] & (scaler.scale > 0)
    scaled, centred = jnp.where(used, scaler(x), 0), one_hot - weighted_mean(one_hot, weights)[None]
    variance, class_variance = (weighted_mean(a**2, weights) for a in (scaled, centred))
    covariance = matmul(scaled.T * (weights / jnp.sum(weights))[None], centred)
    squares = covariance**2 / (jnp.outer(variance, class_variance) + 1e-12)
    # The level of chance is added, so that a flag which acts only jointly is not lost.
    strength = jnp.max(squares, axis=1) + 1 / jnp.sum(used, dtype=x.dtype)
    gain = strength / weighted_mean(strength, jnp.where(flags, variance, 0) + 1e-20)
    return Scaler(scaler.mean, scaler.scale * jnp.sqrt(jnp.where(flags, gain, 1)), scaler.fill)


def extremes(x: Float[Array, "n d"], known: Array) -> tuple[Array, Array, Bool[Array, "d"]]:
    """Return each column's lowest and highest known value, and whether it has no others."""
    low, high = column_range(x, known)
    return low, high, jnp.all(~known | (x == low[None]) | (x == high[None]), axis=0)


@pytree
class Rank(Features):
    """Replace each feature by its rank, which makes units, skew and outliers irrelevant.

    A missing value stands at the mean rank.
    """

    def fit(self, rows: Rows, space: LabelSpace) -> "Ranks":
        return fit_ranks(rows.x, rows.weights)


@pytree
class Ranks:
    """This transform maps each feature to its rank, with about zero mean and unit variance.

    The map rises, is piecewise linear, and is flat past the training range.

    Attributes:
        knots: (d, knots), rising quantiles of each feature.
        values: (d, knots), the scaled rank at each knot.
    """

    knots: Array
    values: Array

    def __call__(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        """Rank the rows' features. A missing value gets 0."""
        missing = jnp.isnan(x)
        columns = (jnp.where(missing, 0, x).T, self.knots, self.values)
        if platform() == "cpu" and len(self.knots) > _WIDE:
            return jnp.where(missing, 0, jax.lax.map(_rank_column, columns).T)
        return jnp.where(missing, 0, jax.vmap(jnp.interp)(*columns).T)


def _rank_column(column: tuple[Array, Array, Array]) -> Array:
    """Interpolate one feature's values. A flag's knots are all at its ends, and need no search."""
    x, knots, ranks = column
    ends = np.array([0, -1])
    return jax.lax.cond(
        jnp.all((knots == knots[0]) | (knots == knots[-1])),
        lambda: jnp.interp(x, knots[ends], ranks[ends]),
        lambda: jnp.interp(x, knots, ranks),
    )


def fit_ranks(x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Ranks:
    """Estimate the ranks from a sample of the rows. Tied values share their middle rank."""
    rows, valid = spread_rows(weights, SAMPLE)
    # The extremes come from all the rows, so that a flag too rare for the sample still counts.
    lows, highs = column_range(x, (weights[:, None] > 0) & ~jnp.isnan(x))

    def one_column(sample: Array, low: Array, high: Array) -> Ranks:
        """Place one feature's knots at quantiles of its sample, and rank them."""
        known = valid & ~jnp.isnan(sample)
        ordered, count = jnp.sort(jnp.where(known, sample, jnp.inf)), jnp.sum(known)
        inner = jnp.minimum(ordered[jnp.arange(1, KNOTS - 1) * (count - 1) // (KNOTS - 1)], high)
        knots = jnp.where(low <= high, jnp.hstack([low, inner, high]), 0)
        below, through = (count_below(ordered, knots, side) for side in ("left", "right"))
        middle = (below + through - count).astype(x.dtype)
        middle /= jnp.maximum(2 * count, 1).astype(x.dtype)
        return Ranks(knots, math.sqrt(12) * middle)  # a uniform rank has a variance of 1 / 12

    return jax.vmap(one_column)(x[rows].T, lows, highs)


class Moments(NamedTuple):
    """These sums describe each column, on the host, in a form that adds up over batches.

    Attributes:
        weight: (d,), the total weight of the rows that have a value.
        mean: (d,), the weighted mean of those values.
        squares: (d,), their weighted sum of squares about the mean.
        low: (d,), the lowest value.
        high: (d,), the highest value.
        two_valued: (d,), whether there are no values but those two.
        gaps: (d,), the total weight of the rows that have no value.
        zeros: (d,), the total weight of the rows whose value is 0.
    """

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    two_valued: np.ndarray
    gaps: np.ndarray
    zeros: np.ndarray

    @classmethod
    def of(cls, x: Any, weights: Any) -> "Moments":
        """Return the moments of one batch of rows, (n, d), with weights (n,)."""
        gaps, weights = np.isnan(x), weights.astype(np.float64)
        low, high = np.fmin.reduce(x, initial=np.inf), np.fmax.reduce(x, initial=-np.inf)
        values, weight = np.where(gaps, 0, x).astype(np.float64), weights.sum() - weights @ gaps
        mean = weights @ values / np.maximum(weight, _TINY)
        squares = weights @ np.where(gaps, 0, values - mean) ** 2
        two = (gaps | (x == low) | (x == high)).all(axis=0)
        return cls(weight, mean, squares, low, high, two, weights @ gaps, weights @ (x == 0))

    def merged(self, other: "Moments | None") -> "Moments":
        """Return the moments of these rows and the `other` rows together."""
        if other is None:
            return self
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.maximum(weight, _TINY)
        squares = self.squares + other.squares + gap**2 * share * self.weight
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        ends = np.stack([self.low, self.high, other.low, other.high])
        two = ((ends == low) | (ends == high) | np.isinf(ends)).all(axis=0)
        two &= self.two_valued & other.two_valued
        mean = self.mean + gap * share
        gaps, zeros = self.gaps + other.gaps, self.zeros + other.zeros
        return Moments(weight, mean, squares, low, high, two, gaps, zeros)

    def flagged(self, columns: np.ndarray) -> "Moments":
        """Append the moments of a flag for the gaps of each of these columns."""
        weight, ones = (self.weight + self.gaps)[columns], np.ones(len(columns))
        share = self.gaps[columns] / weight
        zeros = self.weight[columns]
        flags = (weight, share, zeros * share, 0 * ones, ones, ones > 0, 0 * ones, zeros)
        return Moments(*map(np.concatenate, zip(self, flags)))

    def scaler(self, features: Features | None, dtype: np.dtype) -> Scaler:
        """Return what `Standardise`, `Rescale` or `Impute` would fit to all the rows."""
        variance = self.squares / np.maximum(self.weight, _TINY)
        spread = np.where(self.two_valued, self.high - self.low, np.sqrt(variance))
        scale = np.divide(1, spread, out=np.zeros_like(spread), where=self.high > self.low)
        scaler = Scaler(self.mean, scale, 0 * scale)  # type: ignore[arg-type]
        if isinstance(features, Rescale):
            squares, filled = variance + self.mean**2, 1 - self.zeros / (self.weight + self.gaps)
            scaler = temper(scaler, self.low, self.high, self.two_valued, squares, filled)
        elif isinstance(features, Impute):
            scaler = Scaler(0 * scale, 1 + 0 * scale, self.mean)  # type: ignore[arg-type]
        return jax.tree.map(lambda part: jnp.asarray(part, dtype), scaler)


__all__ = ["Impute", "Rank", "Standardise"]
