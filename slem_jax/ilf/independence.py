"""One test of conditional independence, for any codes, in memory proportional to the rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax._core.checks import as_codes, check_choice
from slem_jax._core.pytree import is_traced
from slem_jax._core.shapes import Array, Int
from slem_jax.ilf.statistics import TESTS, Test, conclude, deviance, expected_deviance

MAX_ROWS = 2**24  # float32 counts exactly up to here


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
