"""Markov boundaries by IAMB (Tsamardinos, Aliferis and Statnikov, 2003)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core.checks import as_codes, check_choice
from slem_jax.core.devices import require_memory
from slem_jax.core.programs import program
from slem_jax.core.pytree import Scalar, is_traced
from slem_jax.core.shapes import Array, Bool
from slem_jax.ilf.counts import Columns, make_columns, no_strata, refine, refine_all, test_columns
from slem_jax.ilf.independence import TESTS, check_rows, renumber

_TIE = 1e-5  # log p-values this close, relatively, differ by rounding alone
_LONG = 2**20  # cells times labels; past it, a second more of compiling saves a third of each call


def markov_boundaries(
    x_codes: Any, y: Any, alpha: Scalar = 1e-3, test: str = "sp-mi", *, levels: int | None = None
) -> Array:
    """For each label, the features that make it independent of the others: bool (q, d).

    One compiled program serves all labels and all sizes of boundary; there is no cap on the size.

    Args:
        x_codes: Integer features, (n, d).
        y: Integer labels, (n, q).
        alpha: The level of each test.
        test: As for `ci_test`.
        levels: Needed only under jit and vmap, where all codes must lie in range(levels).

    >>> markov_boundaries(np.column_stack([y[:, 0], np.arange(60) % 2]), y[:, :1]).tolist()
    [[True, False]]
    """
    check_test(alpha, test)
    x_codes, x_bound = bounded_codes(x_codes, "x_codes", levels)
    y, y_bound = bounded_codes(y, "y", levels)
    check_table(x_codes, y, x_bound, y_bound)
    long = x_codes.size * y.shape[1] > _LONG
    return _markov_boundaries(
        x_codes, y, alpha, x_bound, y_bound, test, work="heavy" if long else "medium"
    )


def check_test(alpha: Scalar, test: str) -> None:
    """Check the settings of the tests."""
    check_choice("test", test, TESTS)
    if not is_traced(alpha) and not (np.ndim(alpha) == 0 and 0 < np.asarray(alpha) < 1):
        raise ValueError(f"alpha must be a number between 0 and 1, not {alpha}")


def bounded_codes(codes: Any, name: str, levels: int | None) -> tuple[Any, int]:
    """A table of codes, and a number that they all lie below."""
    codes = as_codes(codes, name)
    if codes.ndim != 2 or codes.shape[1] == 0:
        raise ValueError(f"{name} must have shape (rows, columns), not {codes.shape}")
    check_rows(len(codes))
    if not is_traced(codes):
        codes = renumber(codes)
        return codes, max(int(codes.max()) + 1, 2)
    if levels is None:
        raise ValueError(f"under jit or vmap {name} cannot be read: give its number of levels")
    return codes, levels


def check_table(x: Array, y: Array, x_bound: int, y_bound: int) -> None:
    """Require the same rows in both, and room for their counts."""
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
    bound, columns = max(x_bound, y_bound), max(x.shape[1], y.shape[1])
    needed = 32 * (len(x) * bound + y_bound * bound * columns)
    require_memory(needed, f"testing columns of {bound:,} levels", "cut them into fewer levels")


@program("x_bound", "y_bound", "test")
def _markov_boundaries(
    x: Array, y: Array, alpha: Scalar, x_bound: int, y_bound: int, test: str
) -> Bool[Array, "q d"]:
    return boundaries_of(make_columns(x, x_bound), make_columns(y, y_bound), alpha, test)


def boundaries_of(
    features: Columns, labels: Columns, alpha: Scalar, test: str
) -> Bool[Array, "q d"]:
    """IAMB for every label. Each stops when it is done, which a vmap over them would not."""
    log_alpha, each = jnp.log(alpha), jnp.arange(len(labels.levels))
    return lax.map(lambda index: _iamb(labels.one(index), features, log_alpha, test), each)


def _iamb(label: Columns, features: Columns, log_alpha: Array, test: str) -> Bool[Array, "d"]:
    d = len(features.levels)

    def grow(state: tuple) -> tuple:
        inside, order, strata, _ = state
        log_p = jnp.where(inside, 1, test_columns(label, features, strata, test).log_p)
        best = jnp.argmax(log_p <= jnp.min(log_p) * (1 - _TIE)).astype(jnp.int32)
        enters = log_p[best] <= log_alpha
        order = order.at[jnp.sum(inside)].set(best, mode="drop")
        return inside.at[best].max(enters), order, refine(strata, features, best), enters

    start = (jnp.zeros(d, bool), jnp.zeros(d, jnp.int32), no_strata(features), jnp.array(True))
    inside, order, _, _ = lax.while_loop(lambda state: state[-1], grow, start)

    def shrink(turn: Array, inside: Array) -> Array:
        others = inside.at[order[turn]].set(False)
        strata = refine_all(no_strata(features), features, others)
        result = test_columns(label, features.one(order[turn]), strata, test)
        return jnp.where(result.log_p[0] > log_alpha, others, inside)

    return lax.fori_loop(0, jnp.sum(inside) - 1, shrink, inside)
