"""This module tests one column against many at once, for independence within strata.

It counts each cell n_abz exactly, for the statistic G = 2 sum n_abz ln(n_abz n_z / (n_az n_bz)).
Only strata z in which the one column varies add to G or to its mean, so only their rows are
visited. Loops of dynamic length take the place of shapes that would grow with the conditioning set.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool, Int, Shaped
from slem_jax.core.checks import as_codes, check_choice
from slem_jax.core.devices import require_memory
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import is_traced, pytree, static
from slem_jax.core.rows import BLOCK_ELEMENTS
from slem_jax.ilf.independence import TESTS, Test, conclude, deviance, expected_deviance

STRATA_AT_ONCE, ROWS_AT_ONCE = 32, 256  # larger tiles take fewer steps, and waste more on padding
MAX_ROWS = 2**24  # float32 counts exactly up to here


def ci_test(a: Any, b: Any, given: Any = None, test: str = "sp-mi", *, levels: int = 16) -> Test:
    """Test whether a and b are independent within each stratum of `given`.

    Args:
        a: Integer codes, (n,).
        b: Integer codes, (n,).
        given: Integer codes, (n, c). Rows that agree in all c columns form a stratum. With None or
            c = 0, the test is of plain independence.
        test: How the G statistic's degrees of freedom are counted. "mi" takes the textbook count,
            "mi-adf" counts only the levels seen in each stratum, and "sp-mi" takes the exact mean
            of G under permutation within strata.
        levels: Under jit and vmap, a and b cannot be read, so their codes must lie in
            `range(levels)`. If one does not, the result is NaN. An eager call ignores this.

    Returns:
        A `Test`, with the scalars `statistic`, `df`, `log_p` and `p_value`.

    >>> result = ci_test([0, 0, 1, 1] * 10, [0, 0, 1, 1] * 10, test="mi")
    >>> round(float(result.statistic), 2), float(result.df)
    (55.45, 1.0)
    """
    check_choice("test", test, TESTS)
    a, b = as_codes(a, "a"), as_codes(b, "b")
    empty = given is None or np.size(given) == 0
    given = np.zeros(np.size(a), np.int32) if empty else as_codes(given, "given")
    given = given[:, None] if given.ndim == 1 else given
    if a.ndim != 1 or a.shape != b.shape or given.ndim != 2 or len(given) != len(a):
        raise ValueError(
            f"a, b and given must have shapes (n,), (n,) and (n, c), "
            f"not {a.shape}, {b.shape} and {given.shape}"
        )
    a, a_bound = bounded_codes(a[:, None], "a", levels)
    b, b_bound = bounded_codes(b[:, None], "b", levels)
    check_table(a, b, a_bound, b_bound)
    return _ci_test(a, b, bounded_codes(given, "given", levels)[0], a_bound, b_bound, test)


@jax.jit(static_argnames=("a_bound", "b_bound", "test"))
def _ci_test(a: Array, b: Array, given: Array, a_bound: int, b_bound: int, test: str) -> Test:
    """Run `ci_test` on checked columns. Sorting finds the strata, whatever their levels."""
    numbers = jnp.unique(given, axis=0, size=len(given), return_inverse=True)[1]
    levels = 1 + jnp.sum(jnp.diff(jnp.sort(given, axis=0), axis=0) != 0, axis=0, dtype=float)
    strata = Strata(numbers.ravel().astype(jnp.int32), jnp.prod(levels))
    found = test_columns(make_columns(a, a_bound), make_columns(b, b_bound), strata, test)
    valid = jnp.all((a >= 0) & (a < a_bound) & (b >= 0) & (b < b_bound))
    return jax.tree.map(lambda part: jnp.where(valid, part[0], jnp.nan), found)


def bounded_codes(codes: Any, name: str, levels: int | None) -> tuple[Any, int]:
    """Check a table of codes, and return it with a number that all its codes lie below.

    Each column's distinct values are numbered from 0. Traced codes must lie below `levels` already.
    """
    codes = as_codes(codes, name)
    if codes.ndim != 2 or codes.shape[1] == 0:
        raise ValueError(f"{name} must have shape (rows, columns), not {codes.shape}")
    if not 0 < len(codes) <= MAX_ROWS:
        raise ValueError(f"the tests need from 1 to {MAX_ROWS:,} rows, not {len(codes):,}")
    if is_traced(codes):
        if levels is None:
            raise ValueError(f"under jit or vmap {name} cannot be read: give its number of levels")
        return codes, levels
    codes = np.asarray(codes)
    if codes.min() < 0 or codes.max() > 1:
        codes = np.column_stack([np.unique(own, return_inverse=True)[1] for own in codes.T])
    return codes, max(int(codes.max()) + 1, 2)


def check_table(x: Array, y: Array, x_bound: int, y_bound: int) -> None:
    """Require the tables x and y to have the same rows, and their counts to fit in memory."""
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
    bound, columns = max(x_bound, y_bound), max(x.shape[1], y.shape[1])
    needed = 32 * (len(x) * bound + y_bound * bound * columns)
    require_memory(needed, f"testing columns of {bound:,} levels", "cut them into fewer levels")


@pytree
class Columns:
    """This table holds integer codes, in the two layouts that the tests read.

    Attributes:
        by_row: (n, d), the codes.
        by_column: (d, n), their transpose.
        levels: (d,), the number of distinct values in each column.
        count: The number of real rows. The rest are padding: copies of one row.
        bound: A number that all the codes lie below.
    """

    by_row: Array
    by_column: Array
    levels: Array
    count: Array
    bound: int = static()

    def one(self, index: Array) -> "Columns":
        """Return the table of a single column."""
        column, levels = self.by_column[index], self.levels[index]
        return Columns(column[:, None], column[None], levels[None], self.count, self.bound)


def make_columns(codes: Shaped[Array, "n d"], bound: int, count: Array | None = None) -> Columns:
    """Prepare codes that lie below `bound` for testing. Rows past `count` are padding."""
    codes = jnp.asarray(codes).astype(np.min_scalar_type(bound))
    every_level = jnp.arange(bound, dtype=codes.dtype)
    seen = lax.map(lambda level: jnp.any(codes == level, axis=0), every_level)
    count = jnp.asarray(len(codes) if count is None else count)
    return Columns(codes, codes.T, jnp.sum(seen, axis=0, dtype=float), count, max(bound, 2))


class Strata(NamedTuple):
    """Strata are the sets of rows that agree in all the columns conditioned on.

    Attributes:
        numbers: (n,), each row's stratum, numbered without gaps.
        possible: L, the product of those columns' numbers of levels.
    """

    numbers: Array
    possible: Array


def no_strata(columns: Columns) -> Strata:
    """Put all the rows in one stratum. The padding has its own, in which nothing varies."""
    is_padding = jnp.arange(len(columns.by_row)) >= columns.count
    return Strata(is_padding.astype(jnp.int32), jnp.ones(()))


def refine(strata: Strata, columns: Columns, index: Int[Array, ""]) -> Strata:
    """Condition on one more column. Renumbering keeps the strata fewer than the rows."""
    cells = strata.numbers * columns.bound + columns.by_column[index]
    used = jnp.zeros(len(cells) * columns.bound, jnp.int32).at[cells].set(1)
    return Strata(jnp.cumsum(used)[cells] - 1, strata.possible * columns.levels[index])


def refine_all(strata: Strata, columns: Columns, chosen: Bool[Array, "d"]) -> Strata:
    """Condition on every column that `chosen` marks."""
    (indices,) = jnp.nonzero(chosen, size=len(chosen))
    return lax.fori_loop(0, jnp.sum(chosen), lambda i, s: refine(s, columns, indices[i]), strata)


def test_columns(label: Columns, candidates: Columns, strata: Strata, test: str) -> Test:
    """Test the one column of `label` against each of the d candidates, within the strata."""
    n, d = candidates.by_row.shape
    r_a, r_b = label.bound, candidates.bound
    width = int(np.clip(BLOCK_ELEMENTS // (r_a * r_b * d), 1, min(STRATA_AT_ONCE, n)))
    height = int(np.clip(BLOCK_ELEMENTS // (r_b * d), 1, min(ROWS_AT_ONCE, n)))
    classes = label.by_column[0].astype(jnp.int32)

    # Renumber the mixed strata from 0, and sort their rows to the front.
    margins = jnp.zeros((n, r_a), jnp.int32).at[strata.numbers, classes].add(1)
    mixed = jnp.sum(margins > 0, axis=1) > 1
    number = jnp.where(mixed, jnp.cumsum(mixed, dtype=jnp.int32) - 1, n + width)
    margins = jnp.zeros((n + width, r_a), jnp.int32).at[number].set(margins, mode="drop")
    sizes = jnp.sum(margins, axis=1, dtype=jnp.int32)
    starts = jnp.cumsum(sizes) - sizes
    cells = number[strata.numbers] * r_a + classes
    if (n + width + 1) * r_a * n < 2**31:  # one key sorts several times quicker than a pair
        cells, order = jnp.divmod(jnp.sort(cells * n + jnp.arange(n), stable=False), n)
    else:
        cells, order = lax.sort((cells, jnp.arange(n)), num_keys=1, is_stable=False)

    if test == "sp-mi" and d > 1:
        # Given the label's margins, a level's mean share of G depends only on its count m in the
        # stratum. So one table, with an entry a row, serves all the candidates.
        own = jnp.minimum(cells // r_a, n)
        count = jnp.arange(n) - starts[own] + 1
        shares = expected_deviance(*map(_real, (sizes[own][None], margins[own].T, count[None])))
        table = jnp.sum(shares, axis=0)

    def add_strata(block: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        """Add one block of strata to each candidate's G and degrees of freedom."""
        first = block * width
        n_az, n_z, offsets = (
            lax.dynamic_slice_in_dim(v, first, width) for v in (margins, sizes, starts)
        )

        def add_rows(tile: Array, counts: Array) -> Array:
            """Count one tile of the block's rows, at each of the candidates' levels but 0."""
            places = offsets[0] + tile * height + jnp.arange(height)
            local = cells.at[places].get(mode="fill", fill_value=-1) - first * r_a
            codes = candidates.by_row[order.at[places].get(mode="clip")]
            hot = codes[:, None] == jnp.arange(1, r_b, dtype=codes.dtype)[None, :, None]
            member = jax.nn.one_hot(local, width * r_a, dtype=jnp.float32, axis=0)
            return counts + matmul(member, hot.reshape(height, -1).astype(jnp.float32))

        empty = jnp.zeros((width * r_a, (r_b - 1) * d), jnp.float32)
        above = lax.fori_loop(0, -(-jnp.sum(n_z) // height), add_rows, empty)
        above = _real(above).reshape(width, r_a, r_b - 1, d)
        n_a = _real(n_az)[:, :, None, None]
        joint = jnp.concatenate([n_a - jnp.sum(above, axis=2, keepdims=True), above], axis=2)
        n_bz = jnp.sum(joint, axis=1)
        expected = n_a * n_bz[:, None] / _real(jnp.maximum(n_z, 1))[:, None, None, None]
        if test == "sp-mi" and d == 1:
            total = _real(n_z)[:, None, None, None]
            df = jnp.sum(expected_deviance(total, n_a, n_bz[:, None]), axis=(0, 1, 2))
        elif test == "sp-mi":
            entries = table[offsets[:, None, None] + jnp.maximum(n_bz.astype(jnp.int32) - 1, 0)]
            df = jnp.sum(jnp.where(n_bz > 0, entries, 0), axis=(0, 1))
        else:
            free_a = jnp.maximum(jnp.sum(n_az > 0, axis=1, keepdims=True) - 1, 0)
            df = _real(jnp.sum(free_a * (jnp.sum(n_bz > 0, axis=1) - 1), axis=0))
        return totals[0] + jnp.sum(deviance(joint, expected).reshape(-1, d), axis=0), totals[1] + df

    blocks = -(-jnp.sum(mixed) // width)
    statistic, df = lax.fori_loop(0, blocks, add_strata, (jnp.zeros(d), jnp.zeros(d)))
    levels = (label.levels, candidates.levels, strata.possible)
    return conclude(test, statistic, df, label.count, levels)


def _real(counts: Array) -> Array:
    """Convert counts to JAX's default float type."""
    return counts.astype(float)
