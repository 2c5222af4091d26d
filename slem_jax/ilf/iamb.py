"""IAMB finds each target's Markov boundary (Tsamardinos, Aliferis and Statnikov, 2003).

The boundary of a target Y is a smallest set M of the features X for which Y is independent of X - M
given M. IAMB grows M by the feature that depends most on Y given M, until none does. It then drops
each member that is independent of Y given the rest.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool
from slem_jax.core.checks import check_choice
from slem_jax.core.programs import program
from slem_jax.core.pytree import Scalar, is_traced
from slem_jax.ilf.counts import (
    Columns,
    bounded_codes,
    check_table,
    make_columns,
    no_strata,
    refine,
    refine_all,
    test_columns,
)
from slem_jax.ilf.independence import TESTS

_TIE = 1e-5  # log p-values this close, relatively, differ by rounding alone
_LONG = 2**20  # cells times labels; past it, a second more of compiling saves a third of each call


def markov_boundaries(
    x_codes: Any, y: Any, alpha: Scalar = 1e-3, test: str = "sp-mi", *, levels: int | None = None
) -> Array:
    """Find, for each target, the features that make it independent of the other features.

    One compiled program serves all targets and all sizes of boundary; there is no cap on the size.

    Args:
        x_codes: Integer features, (n, d).
        y: Integer labels, (n, q).
        alpha: The level of each test.
        test: "mi", "mi-adf" or "sp-mi": how degrees of freedom are counted. `ci_test` defines them.
        levels: A number that all the codes lie below. It is needed only under jit and vmap.

    Returns:
        Booleans, (q, d), which are True where a feature is in a target's boundary.

    >>> markov_boundaries(np.column_stack([y[:, 0], np.arange(60) % 2]), y[:, :1]).tolist()
    [[True, False]]
    """
    check_test(alpha, test)
    x_codes, x_bound = bounded_codes(x_codes, "x_codes", levels)
    y, y_bound = bounded_codes(y, "y", levels)
    check_table(x_codes, y, x_bound, y_bound)
    work = "heavy" if x_codes.size * y.shape[1] > _LONG else "medium"
    return _markov_boundaries(x_codes, y, alpha, x_bound, y_bound, test, work=work)


def check_test(alpha: Scalar, test: str) -> None:
    """Check the settings of the tests."""
    check_choice("test", test, TESTS)
    if not is_traced(alpha) and not (np.ndim(alpha) == 0 and 0 < np.asarray(alpha) < 1):
        raise ValueError(f"alpha must be a number between 0 and 1, not {alpha}")


@program("x_bound", "y_bound", "test")
def _markov_boundaries(
    x: Array, y: Array, alpha: Scalar, x_bound: int, y_bound: int, test: str
) -> Bool[Array, "q d"]:
    """Run `boundaries_of` as one program, on codes that lie below the two bounds."""
    return boundaries_of(make_columns(x, x_bound), make_columns(y, y_bound), alpha, test)


def boundaries_of(
    features: Columns, labels: Columns, alpha: Scalar, test: str
) -> Bool[Array, "q d"]:
    """Run IAMB for each target in turn. Under vmap, all would take as long as the slowest."""
    log_alpha, each = jnp.log(alpha), jnp.arange(len(labels.levels))
    return lax.map(lambda index: _iamb(labels.one(index), features, log_alpha, test), each)


def _iamb(label: Columns, features: Columns, log_alpha: Array, test: str) -> Bool[Array, "d"]:
    """Find one target's boundary, by growing it and then shrinking it."""
    d = len(features.levels)

    def grow(state: tuple) -> tuple:
        """Add the feature with the least p-value given the boundary, if that is at most alpha."""
        inside, order, strata, _ = state
        log_p = jnp.where(inside, 1, test_columns(label, features, strata, test).log_p)
        best = jnp.argmax(log_p <= jnp.min(log_p) * (1 - _TIE)).astype(jnp.int32)
        enters = log_p[best] <= log_alpha
        order = order.at[jnp.sum(inside)].set(best, mode="drop")
        return inside.at[best].max(enters), order, refine(strata, features, best), enters

    start = (jnp.zeros(d, bool), jnp.zeros(d, jnp.int32), no_strata(features), jnp.array(True))
    inside, order, _, _ = lax.while_loop(lambda state: state[-1], grow, start)

    def shrink(turn: Array, inside: Array) -> Array:
        """Drop the feature that entered at this turn, if the others make it irrelevant."""
        others = inside.at[order[turn]].set(False)
        strata = refine_all(no_strata(features), features, others)
        result = test_columns(label, features.one(order[turn]), strata, test)
        return jnp.where(result.log_p[0] > log_alpha, others, inside)

    return lax.fori_loop(0, jnp.sum(inside) - 1, shrink, inside)
