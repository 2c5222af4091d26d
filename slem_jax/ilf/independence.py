"""This module holds the arithmetic of the G-test of conditional independence.

For columns a and b, and strata z, G = 2 sum n_abz ln(n_abz / mu_abz), where a cell expects mu_abz =
n_az n_bz / n_z rows. The functions give a cell's share of G, that share's mean under permutation,
and the chi-square tail. `counts.py` counts the cells.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaincc, gammaln

from slem_jax.core import Array, Float, Shaped
from slem_jax.core.pytree import pytree, select

TESTS = ("mi", "mi-adf", "sp-mi")
_SUM_BELOW = 16  # a cell expected to hold fewer rows than this is summed term by term
_TERMS = 48  # which reaches 8 standard deviations past such a mean
_ROWS_A_CELL = 5  # with fewer on average, "mi-adf" declares independence, as bnlearn's does
_FAR_TAIL = 1e-20  # under this, well before float32 underflows, Legendre's fraction takes over
_FRACTION_TERMS = 32  # it converges quickly just where the tail is so tiny


@pytree
class Test:
    """A `Test` holds the result of a test of independence.

    Attributes:
        statistic: The G statistic.
        df: Its degrees of freedom.
        log_p: The natural log of its p-value.
    """

    statistic: Array
    df: Array
    log_p: Array

    @property
    def p_value(self) -> Array:
        """Return exp(log_p), which is 0 where the p-value is too small for the float type."""
        return jnp.exp(self.log_p)


def deviance(count: Float[Array, "*#cells"], expected: Float[Array, "*#cells"]) -> Array:
    """Return the share of G of a cell with k rows that expects mu: 2 (k ln(k / mu) - k + mu).

    The added terms cancel over a table, and keep each share small, positive and accurate.
    """
    excess = count - expected
    return 2 * (count * jnp.log1p(jnp.where(count > 0, excess / expected, 0)) - excess)


def expected_deviance(n: Array, a: Array, b: Array) -> Array:
    """Return the mean `deviance` of a cell with margins a and b, as n rows are permuted.

    The count is hypergeometric. No log-gamma appears: in float32 its differences lose every digit
    in a large stratum.
    """
    free = (a > 0) & (a < n) & (b > 0) & (b < n)
    n, a, b = jnp.where(free, n, 2), jnp.where(free, a, 1), jnp.where(free, b, 1)
    mean = a * b / n
    value = jnp.where(mean < _SUM_BELOW, _by_terms(n, a, b, mean), _by_moments(n, a, b, mean))
    return jnp.where(free, value, 0)


def _by_terms(n: Array, a: Array, b: Array, mean: Array) -> Array:
    """Sum the mean deviance over the hypergeometric counts, for a cell that expects few rows."""
    counts = np.arange(_TERMS)
    entropies = jnp.asarray(counts * np.log(np.maximum(counts, 1)) - counts, mean.dtype)
    log_mean = jnp.log(mean)

    def fold(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Step down to the count k. Given k or more, update the chance of k and the mean share.

        Unnormalised masses would overflow float32 where one margin is nearly n.
        """
        k = (_TERMS - 1 - index).astype(mean.dtype)
        slack = n - a - b + k + 1
        here = state[0] * (k + 1) * jnp.maximum(slack, 1)
        above = jnp.maximum((a - k) * (b - k), 0)
        scale = 1 / (here + above)
        share = entropies[_TERMS - 1 - index] - k * log_mean + mean
        return select(slack > 0, (here * scale, (here * share + above * state[1]) * scale), state)

    start = (jnp.ones_like(mean), jnp.zeros_like(mean))
    return 2 * lax.fori_loop(0, _TERMS, fold, start, unroll=8)[1]


def _by_moments(n: Array, a: Array, b: Array, mean: Array) -> Array:
    """Expand the mean deviance in the count's central moments. It errs by about 1 / mu^3."""
    p, r = a / n, b / n
    spread_a, spread_b = p * (n - a) / n, r * (n - b) / n
    second = n * spread_a * spread_b * n / (n - 1)
    third = second * (1 - 2 * p) * (1 - 2 * r) * n / (n - 2)
    both = 6 * spread_a * spread_b * (5 * n - 6) / (n - 1)
    shape = (n + 1) / n - 6 * (spread_a + spread_b) + both
    fourth = 3 * second**2 + second * shape * (n / (n - 2)) * (n / (n - 3))
    ratio = second / mean
    leading = ratio**3 - ratio * third / mean  # of the fifth and sixth moments
    return ratio - third / mean / (3 * mean) + (fourth / mean**2 / 6 + leading / mean) / mean


def conclude(
    test: str, statistic: Array, df: Array, rows: Array | int, levels: tuple[Array, Array, Array]
) -> Test:
    """Turn G into a `Test`, with the degrees of freedom that this kind of `test` takes.

    `df` is their sum over the strata. `levels` is (r_a, r_b, L): the numbers of values of the two
    columns, and the product of those of the conditioning columns.
    """
    r_a, r_b, strata = levels
    if test == "mi":
        free = (r_a - 1) * (r_b - 1)
        df = jnp.where(free > 0, free * strata, 0)
    elif test == "mi-adf":
        statistic = jnp.where(rows < _ROWS_A_CELL * r_a * r_b * strata, 0, statistic)
    statistic = jnp.maximum(statistic, 0)
    return Test(statistic, df, log_tail(statistic, df))


def log_tail(statistic: Float[Array, "*#tests"], df: Shaped[Array, "*#tests"]) -> Array:
    """Return ln P(chi-square with df > statistic), also where the probability underflows."""
    a, x = df / 2, statistic / 2
    certain = (a <= 0) | (x <= 0) | ((a > 200) & (x < a / 2))  # there the tail rounds to 1
    a, x = jnp.where(certain, 1, a), jnp.where(certain, 1, x)
    tail = gammaincc(a, x)

    def fold(index: Array, rest: Array) -> Array:
        """Add the next term of Legendre's continued fraction, from the innermost outwards."""
        i = (_FRACTION_TERMS - index).astype(x.dtype)
        return i * (i - a) / (x + 2 * i + 1 - a - rest)

    fraction = x + 1 - a - lax.fori_loop(0, _FRACTION_TERMS, fold, jnp.zeros_like(tail))
    far = a * jnp.log(x) - x - gammaln(a) - jnp.log(fraction)
    return jnp.where(certain, 0, jnp.where(tail > _FAR_TAIL, jnp.minimum(jnp.log(tail), 0), far))
