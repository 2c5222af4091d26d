"""Checking what `fit` and the evaluations are given."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_array, as_codes, as_features, as_weights
from slem_jax._core.notices import notify
from slem_jax._core.pytree import cast, is_traced
from slem_jax._core.rows import Rows
from slem_jax.features.base import Features
from slem_jax.features.encoding import Encoder
from slem_jax.features.scaling import Impute
from slem_jax.labels.space import LabelSpace, as_labels
from slem_jax.learning.protocol import Frontend, M, Method, Source

_LEAVES = (Array, np.ndarray, np.generic, float, int)


class Problem(NamedTuple):
    """Checked rows. For a table, also its usual preparation and its names.

    Attributes:
        riders: The last so many rows are a table's partly labelled ones, which are never scored.
            For each, the place among the others where it stood.
    """

    rows: Rows
    space: LabelSpace
    usual: Features | None
    frontend: Frontend | None
    riders: np.ndarray
    encoder: Encoder | None


def check_problem(
    method: Method[M],
    x: Any,
    y: Any,
    space: LabelSpace | None,
    weights: Any,
    observed: Any,
    groups: Any,
) -> tuple[Method[M], Problem]:
    """Check everything that can be read, and give the settings the features' float type."""
    require_method(method)
    if isinstance(x, Problem):
        return cast(method, x.rows.x.dtype), x
    usual = frontend = encoder = None
    riders = np.zeros(0, int)
    if isinstance(x, Source):
        if y is not None or space is not None:
            raise ValueError("a Dataset brings its own y and space; pass it alone, or pass data.x")
        space, usual, frontend = x.describe()
        rows, riders = x.unpack(weights, observed, groups, method.supports.missing_labels)
        x, y, weights, observed, groups = rows
        # Features that came scaled are used as they are, so their gaps get no flags.
        encoder = frontend.encoder(np.isnan(x).any(axis=0) & (not isinstance(usual, Impute)))
    elif y is None:
        raise TypeError("y is required unless x is a Dataset or Batches")
    x = as_array(x, "x")
    if x.ndim > 2 and (shaped := method.for_rows_of(x.shape[1:])):
        method, x = shaped, x.reshape(len(x), math.prod(x.shape[1:]))
    x = as_features(x, missing=usual is not None)
    if len(x) == 0:
        raise ValueError("x has no rows")
    y, observed, space = _labels(y, observed, space)
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
    rows = Rows(x, y, as_weights(weights, len(x), x.dtype), observed, _groups(groups, len(x)))
    return cast(method, x.dtype), Problem(rows, space, usual, frontend, riders, encoder)


def require_method(method: Method) -> None:
    """Require a method whose readable settings are in range."""
    if not isinstance(method, Method):
        hint = f"; did you mean {method.__name__}()?" if isinstance(method, type) else ""
        raise TypeError(f"method must be one such as SLEM(), not {method!r}{hint}")
    require_pytree(method)
    method.check()
    require_pytree(*jax.tree.leaves(method))


def require_pytree(*nodes: Any) -> None:
    """Name the remedy for an object that JAX cannot see into."""
    for node in nodes:
        if jax.tree_util.all_leaves([node]) and not isinstance(node, _LEAVES):
            raise TypeError(
                f"a {type(node).__name__} is neither a number nor a pytree; decorate its class "
                "with extend.pytree, or declare the field that holds it with extend.static"
            )


def _labels(y: Any, observed: Any, space: LabelSpace | None) -> tuple[Any, Any, LabelSpace]:
    """y with -1 for each missing label, the mask unless it is all True, and the space."""
    if observed is None:
        y, space = as_labels(y, space)
        return y, None, space
    y, observed = as_array(y, "y"), as_array(observed, "observed")
    if observed.shape != y.shape or observed.dtype != bool:
        raise ValueError(
            f"observed must be booleans of y's shape {y.shape}, not {observed.dtype} of shape "
            f"{observed.shape}"
        )
    xp: Any = jnp if is_traced((y, observed)) else np
    y, space = as_labels(xp.where(observed, y, 0), space)
    if not is_traced(observed):
        observed = np.asarray(observed)
        if observed.all():
            return y, None, space
        if not (each := observed.any(axis=0)).all():
            raise ValueError(f"no row has a label in dimension {int(each.argmin())}")
    return xp.where(observed, y, np.int32(-1)), observed, space


def _groups(groups: Any, count: int) -> Any:
    """Groups of any type as numbers from 0, in their sorted order."""
    if groups is None:
        return None
    groups = as_codes(groups, "groups") if is_traced(groups) else np.asarray(groups)
    if groups.shape != (count,):
        raise ValueError(f"groups must have shape ({count},), one a row, not {groups.shape}")
    if is_traced(groups):
        return groups
    import pandas as pd

    codes, found = pd.factorize(groups, sort=True)
    if (codes < 0).any():
        raise ValueError(f"groups has no value at row {int(codes.argmin())}")
    if len(found) < 2:
        raise ValueError("all the rows are in one group, so none can be held out")
    return codes.astype(np.int32)


def usable_rows(method: Method, rows: Rows) -> Rows:
    """Give no weight to the rows that the method cannot learn from."""
    if rows.observed is None:
        return rows
    if method.supports.missing_labels:
        return rows._replace(weights=rows.weights * rows.observed.any(axis=1))
    weights = rows.weights * rows.observed.all(axis=1)
    if not is_traced(weights) and not weights.any():
        raise ValueError(f"{type(method).__name__} needs rows that have every label")
    return rows._replace(y=rows.y * rows.observed, weights=weights, observed=None)


def report_dropped(method: Method, rows: Rows) -> None:
    """Say so if `usable_rows` leaves partly labelled rows out."""
    if rows.observed is not None and not method.supports.missing_labels:
        notify(f"{type(method).__name__} learns only from the rows that have every label")
