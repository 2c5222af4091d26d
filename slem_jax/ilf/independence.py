"""One test of conditional independence, for any codes, in memory proportional to the rows.

The G statistic's terms, their mean under permutation, and the chi-square tail.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaincc, gammaln

from slem_jax.core.checks import as_codes, check_choice
from slem_jax.core.pytree import is_traced, pytree, select
from slem_jax.core.shapes import Array, Float, Int, Shaped

MAX_ROWS = 2**24  # float32 counts exactly up to here
TESTS = ("mi", "mi-adf", "sp-mi")


@pytree
class Test:
    """The result of a test: G, its degrees of freedom, and the natural log of its p-value."""

    statistic: Array
    df: Array
    log_p: Array

    @property
    def p_value(self) -> Array:
        """exp(log_p), which is 0 where the p-value is too small for the float type."""
        return jnp.exp(self.log_p)


def ci_test(a: Any, b: Any, given: Any = None, test: str = "sp-mi") -> Test:
    """Test whether a and b are independent within each stratum of `given`. It traces.

    Args:
        a, b: Integer codes, (n,), with any number of levels.
        given: Integer codes, (n, c). None or c = 0 tests plain independence.
        test: All use the G statistic and differ in its degrees of freedom. "mi" takes the
            textbook count, "mi-adf" counts only the levels seen in each stratum, and "sp-mi" takes
            the exact mean of G under permutation within strata.

    >>> result = ci_test([0, 0, 1, 1] * 10, [0, 0, 1, 1] * 10, test="mi")
    >>> round(float(result.statistic), 2), float(result.df)
    (55.45, 1.0)
    """
    check_choice("test", test, TESTS)
    a, b = as_codes(a, "a"), as_codes(b, "b")
    empty = given is None or (np.ndim(given) == 1 and len(given) == 0)
    given = np.zeros((np.size(a), 0), np.int32) if empty else as_codes(given, "given")
    given = given[:, None] if given.ndim == 1 else given
    if a.ndim != 1 or a.shape != b.shape or given.ndim != 2 or len(given) != len(a):
        raise ValueError(
            f"a, b and given must have shapes (n,), (n,) and (n, c), "
            f"not {a.shape}, {b.shape} and {given.shape}"
        )
    check_rows(len(a))
    columns = [c if is_traced(c) else renumber(c) for c in (a[:, None], b[:, None], given)]
    return _ci_test(*(c.astype(np.int32) for c in columns), test)


def check_rows(count: int) -> None:
    """Refuse more rows than can be counted exactly."""
    if not 0 < count <= MAX_ROWS:
        raise ValueError(f"the tests need from 1 to {MAX_ROWS:,} rows, not {count:,}")


def renumber(codes: Any) -> np.ndarray:
    """Number each column's distinct values from 0."""
    codes = np.asarray(codes)
    if codes.size == 0 or (codes.min() >= 0 and codes.max() <= 1):
        return codes
    return np.stack([np.unique(column, return_inverse=True)[1] for column in codes.T], axis=1)


def _cross(first: Int[Array, "n"], second: Int[Array, "n"]) -> Int[Array, "n"]:
    """Number the distinct pairs from 0, in order of `first`, so never past the number of rows."""
    first, second, order = lax.sort((first, second, jnp.arange(len(first))), num_keys=2)
    is_new = (jnp.diff(first) != 0) | (jnp.diff(second) != 0)
    return jnp.zeros_like(first).at[order[1:]].set(jnp.cumsum(is_new, dtype=first.dtype))


@functools.partial(jax.jit, static_argnames="test")
def _ci_test(
    a: Int[Array, "n 1"], b: Int[Array, "n 1"], given: Int[Array, "n c"], test: str
) -> Test:
    n, (a, b) = len(a), (a[:, 0], b[:, 0])
    zeros = jnp.zeros(n, jnp.int32)

    def levels(column: Array) -> Array:
        return 1 + jnp.sum(jnp.diff(jnp.sort(column)) != 0, dtype=float)

    def sizes(cells: Array) -> Array:
        return zeros.at[cells].add(1).astype(float)

    z, given_levels = lax.scan(lambda z, col: (_cross(z, col), levels(col)), zeros, given.T)
    az, bz = _cross(z, a), _cross(z, b)
    n_z, n_az, n_bz = sizes(z), sizes(az), sizes(bz)

    # Each (b, z) cell meets its stratum's (a, z) cells in turn. They are numbered in a run.
    stratum = zeros.at[bz].set(z)
    first_a = jnp.full(n, n, jnp.int32).at[z].min(az)
    count_a = zeros.at[z].max(az) - first_a + 1

    def meet(turn: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        joint = zeros.at[bz].add((az == first_a[z] + turn).astype(jnp.int32)).astype(float)
        cell = jnp.minimum(first_a[stratum] + turn, n - 1)
        margin = jnp.where(turn < count_a[stratum], n_az[cell], 0)
        statistic = jnp.sum(deviance(joint, margin * n_bz / n_z[stratum]))
        mean = jnp.sum(expected_deviance(n_z[stratum], margin, n_bz)) if test == "sp-mi" else 0
        return totals[0] + statistic, totals[1] + mean

    statistic, df = lax.fori_loop(0, jnp.max(count_a), meet, (jnp.zeros(()), jnp.zeros(())))
    if test == "mi-adf":
        count_b = zeros.at[stratum].add((n_bz > 0).astype(jnp.int32))
        df = jnp.sum(jnp.where(n_z > 0, (count_a - 1.0) * (count_b - 1), 0))
    return conclude(test, statistic, df, n, (levels(a), levels(b), jnp.prod(given_levels)))


_SUM_BELOW = 16  # a cell expected to hold fewer rows than this is summed term by term
_TERMS = 48  # which reaches 8 standard deviations past such a mean
_ROWS_A_CELL = 5  # with fewer on average, "mi-adf" declares independence, as bnlearn's does
_FAR_TAIL = 1e-20  # under this, well before float32 underflows, Legendre's fraction takes over
_FRACTION_TERMS = 32  # it converges quickly just where the tail is so tiny


def deviance(count: Float[Array, "*#cells"], expected: Float[Array, "*#cells"]) -> Array:
    """A cell's share of G: 2 (k ln(k / mu) - k + mu).

    The added terms cancel over a table, and keep each share small, positive and accurate.
    """
    excess = count - expected
    return 2 * (count * jnp.log1p(jnp.where(count > 0, excess / expected, 0)) - excess)


def expected_deviance(n: Array, a: Array, b: Array) -> Array:
    """The mean of `deviance` for a cell with margins a and b, under permutation of n rows.

    The count is hypergeometric. No log-gamma appears: in float32 its differences lose every digit
    in a large stratum.
    """
    free = (a > 0) & (a < n) & (b > 0) & (b < n)
    n, a, b = jnp.where(free, n, 2), jnp.where(free, a, 1), jnp.where(free, b, 1)
    mean = a * b / n
    value = jnp.where(mean < _SUM_BELOW, _by_terms(n, a, b, mean), _by_moments(n, a, b, mean))
    return jnp.where(free, value, 0)


def _by_terms(n: Array, a: Array, b: Array, mean: Array) -> Array:
    counts = np.arange(_TERMS)
    entropies = jnp.asarray(counts * np.log(np.maximum(counts, 1)) - counts, mean.dtype)
    log_mean = jnp.log(mean)

    def fold(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """From the largest count down: given k or more, the chance of k, and the mean share.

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
    """The Taylor series in the count's central moments, with a relative error near 1 / mu^3."""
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
    """Finish a test. `df` is its sum over strata; `levels` is (r_a, r_b, L)."""
    r_a, r_b, strata = levels
    if test == "mi":
        free = (r_a - 1) * (r_b - 1)
        df = jnp.where(free > 0, free * strata, 0)
    elif test == "mi-adf":
        statistic = jnp.where(rows < _ROWS_A_CELL * r_a * r_b * strata, 0, statistic)
    statistic = jnp.maximum(statistic, 0)
    return Test(statistic, df, log_tail(statistic, df))


def log_tail(statistic: Float[Array, "*#tests"], df: Shaped[Array, "*#tests"]) -> Array:
    """ln P(chi-square with df > statistic), also where the probability itself underflows."""
    a, x = df / 2, statistic / 2
    certain = (a <= 0) | (x <= 0) | ((a > 200) & (x < a / 2))  # there the tail rounds to 1
    a, x = jnp.where(certain, 1, a), jnp.where(certain, 1, x)
    tail = gammaincc(a, x)

    def fold(index: Array, rest: Array) -> Array:
        i = (_FRACTION_TERMS - index).astype(x.dtype)
        return i * (i - a) / (x + 2 * i + 1 - a - rest)

    fraction = x + 1 - a - lax.fori_loop(0, _FRACTION_TERMS, fold, jnp.zeros_like(tail))
    far = a * jnp.log(x) - x - gammaln(a) - jnp.log(fraction)
    return jnp.where(certain, 0, jnp.where(tail > _FAR_TAIL, jnp.minimum(jnp.log(tail), 0), far))
