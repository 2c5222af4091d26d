"""Testing one label against many columns at once, from exact counts.

Only strata in which the label varies add to G or to its mean, so only their rows are visited.
Loops of dynamic length take the place of shapes that would grow with the conditioning set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import BLOCK_ELEMENTS
from slem_jax.core.shapes import Array, Bool, Int, Shaped
from slem_jax.ilf.independence import Test, conclude, deviance, expected_deviance

STRATA_AT_ONCE, ROWS_AT_ONCE = 32, 256  # larger tiles take fewer steps, and waste more on padding


@pytree
class Columns:
    """Codes below `bound`, both row by row (n, d) and column by column, and their levels seen.

    Past the first `count`, the rows are padding: copies of one row.
    """

    by_row: Array
    by_column: Array
    levels: Array
    count: Array
    bound: int = static()

    def one(self, index: Array) -> "Columns":
        """A single column."""
        column, levels = self.by_column[index], self.levels[index]
        return Columns(column[:, None], column[None], levels[None], self.count, self.bound)


def make_columns(codes: Shaped[Array, "n d"], bound: int, count: Array | None = None) -> Columns:
    """Prepare codes for testing."""
    codes = jnp.asarray(codes).astype(np.min_scalar_type(bound))
    every_level = jnp.arange(bound, dtype=codes.dtype)
    seen = lax.map(lambda level: jnp.any(codes == level, axis=0), every_level)
    count = jnp.asarray(len(codes) if count is None else count)
    return Columns(codes, codes.T, jnp.sum(seen, axis=0, dtype=float), count, max(bound, 2))


class Strata(NamedTuple):
    """Each row's stratum, numbered without gaps, and L, the product of the columns' levels."""

    numbers: Array
    possible: Array


def no_strata(columns: Columns) -> Strata:
    """All rows in one stratum. The padding has its own, where no label varies."""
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
    """Test a single column against each of the d candidates, within the strata."""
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
        first = block * width
        n_az, n_z, offsets = (
            lax.dynamic_slice_in_dim(v, first, width) for v in (margins, sizes, starts)
        )

        def add_rows(tile: Array, counts: Array) -> Array:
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
    return counts.astype(float)
