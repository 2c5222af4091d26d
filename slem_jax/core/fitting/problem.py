"""This module turns what `fit` and the evaluations are given into a checked `Problem`.

A problem includes its `Preparation`: the two steps that x goes through before a method sees it. The
first encodes a table's columns, and the second fills gaps and scales. A fit, a fold and a stream
all take their steps from here.
"""

import inspect
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from slem_jax.core.checks import as_array, as_codes, as_features, check_columns, is_blank
from slem_jax.core.fitting.protocol import M, Method
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.space import LabelSpace, as_labels, check_rules
from slem_jax.core.notices import notify
from slem_jax.core.pytree import is_traced, numpy_for, pytree, static
from slem_jax.core.rows import Rows, as_weights
from slem_jax.features import Features, Impute, Moments, Transform

_NUMBERS = (Array, np.ndarray, np.generic, float, int)
_EXTREME = 1e12  # the squares of weights within this factor of 1 add up in float32


class Expander(Protocol):
    """An expander is a first step of preparation that adds columns.

    It codes the training rows otherwise than it does new ones. A table's `Encoder` is one: it codes
    a word by its effect on the labels of the *other* rows.
    """

    def sources(self, space: LabelSpace) -> Any:
        """Return, for each column of the result, the column of x that it comes from."""

    def fit(self, rows: Rows, space: LabelSpace) -> tuple[Transform, Rows]:
        """Return the step for new rows, and these rows with their own coding."""

    def fit_stream(self, columns: Moments) -> tuple[Transform, Moments]:
        """Return the step, and the moments of its result, from the moments of x alone."""


@pytree
class Preparation:
    """A preparation holds the two steps that x goes through. Bare arrays have neither.

    Attributes:
        encoder: The first step, which every method gets.
        default: The second step, unless the method picks its own `features`. It fills gaps, and
            mostly standardises too.
    """

    encoder: Expander | None = static(default=None)
    default: Features | None = None

    def width(self, n_features: int, space: LabelSpace) -> int:
        """Return the number of columns that a method sees."""
        return n_features if self.encoder is None else len(self.encoder.sources(space))

    def encode(self, rows: Rows, space: LabelSpace) -> tuple[Transform | None, Rows]:
        """Fit the first step, and apply it to these rows."""
        return (None, rows) if self.encoder is None else self.encoder.fit(rows, space)


class Problem(NamedTuple):
    """A problem holds checked rows, and says what is to be done with them.

    Attributes:
        rows: The rows, before any preparation.
        space: The label space, without its names.
        preparation: The steps that prepare x.
        names: The names of the columns, targets and classes, if the rows came with any.
        partial_places: Some partly labelled rows may come last, and are never scored. This has the
            place among the others where each stood.
    """

    rows: Rows
    space: LabelSpace
    preparation: Preparation = Preparation()
    names: Names | None = None
    partial_places: np.ndarray = np.zeros(0, int)


def check_problem(
    method: Method[M],
    x: Any,
    y: Any,
    space: LabelSpace | None,
    weights: Any,
    observed: Any,
    groups: Any,
    coded: bool = False,
) -> tuple[Method[M], Problem]:
    """Check `fit`'s arguments, as far as they can be read, and return the method and a `Problem`.

    The method comes back because the form of x may change it; see `Method.accept`. If x was `coded`
    by us from a table, a column of it may be empty.
    """
    method, x, space = method.accept(x, space)
    x = as_features(given := as_array(x, "x"), missing=True)
    if len(x) == 0:
        raise ValueError("x has no rows")
    if not coded:
        check_columns(given, x)
    if observed is None:
        y, space = as_labels(y, space)
    else:
        y, observed, space = _partial_labels(y, observed, space)
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
    if observed is not None and not method.supports.missing_labels:
        notify(f"{type(method).__name__} learns only from the rows that have every label")
    groups = None if groups is None else _numbered_groups(groups, len(x))
    weights = _weights(weights, x)
    if space.rules:
        require_probabilities(method, space)
        if not is_traced((y, weights)):
            check_rules(space, np.where(weights[:, None] > 0, y, -1))
    rows = Rows(x, y, weights, observed, groups)
    return method, Problem(rows, space.unnamed, names=space.names)


def require_probabilities(method: Method, space: LabelSpace) -> None:
    """Refuse rules for a method on which they cannot be imposed."""
    if space.rules and not method.supports.probabilities:
        raise ValueError(
            f"{type(method).__name__} gives no probabilities here, so it cannot obey the rules of "
            "the label space; use a method or a learner that does"
        )


def require_method(method: Method) -> None:
    """Refuse anything but a method whose readable settings are in range. Name any it ignores."""
    if not isinstance(method, Method):
        hint = f"; did you mean {method.__name__}()?" if isinstance(method, type) else ""
        raise TypeError(f"method must be one such as SLEM(), not {method!r}{hint}")
    method.check()
    for leaf in jax.tree.leaves(method):  # which is the method itself, if it is no pytree
        if not isinstance(leaf, _NUMBERS):
            raise not_a_pytree(leaf)
    report_ignored(method, method.ignored)


def report_ignored(owner: Any, reasons: dict[str, str]) -> None:
    """Give a notice for each ignored setting of `owner` whose value is not its default.

    `reasons` maps the names of the ignored settings to the reasons why they have no effect.
    """
    for name, reason in reasons.items():
        default = inspect.signature(type(owner)).parameters[name].default
        if not is_traced(value := getattr(owner, name)) and value != default:
            notify(f"{type(owner).__name__} ignores {name}, since {reason}")


def _weights(weights: Any, x: Any) -> Any:
    """Check the weights. They keep their scale if float32 can carry it, as reports count by it."""
    weights = np.ones(len(x)) if weights is None else as_array(weights, "weights")
    moderate = not is_traced(weights) and 1 / _EXTREME < np.max(weights, initial=0) < _EXTREME
    return as_weights(weights, len(x), x.dtype, relative=not moderate)


def not_a_pytree(node: Any) -> TypeError:
    """Return the error, with its remedy, for an object that JAX cannot see into."""
    return TypeError(
        f"a {type(node).__name__} is neither a number nor a pytree; decorate its class with "
        "extend.pytree, or declare the field that holds it with extend.static"
    )


def _partial_labels(y: Any, observed: Any, space: LabelSpace | None) -> tuple[Any, Any, LabelSpace]:
    """Check labels of which some are missing, and return y, the mask `observed` and the space.

    In y, each missing label becomes -1. The mask becomes None if it can be read and is all True.
    """
    y, observed = as_array(y, "y"), as_array(observed, "observed")
    if observed.shape != y.shape or observed.dtype != bool:
        raise ValueError(
            f"observed must be booleans of y's shape {y.shape}, not {observed.dtype} of shape "
            f"{observed.shape}"
        )
    xp = numpy_for(y, observed)
    y, space = as_labels(xp.where(observed, y, 0), space)
    if not is_traced(observed):
        observed = np.asarray(observed)
        if observed.all():
            return y, None, space
        if not (each := observed.any(axis=0)).all():
            raise ValueError(f"no row has a label in target {int(each.argmin())}")
    return xp.where(observed, y, np.int32(-1)), observed, space


def _numbered_groups(groups: Any, count: int) -> Any:
    """Check the rows' groups, which may have any type, and number them from 0 in sorted order."""
    groups = as_codes(groups, "groups") if is_traced(groups) else np.asarray(groups)
    if groups.shape != (count,):
        raise ValueError(f"groups must have shape ({count},), one a row, not {groups.shape}")
    if is_traced(groups):
        return groups
    blank = list(map(is_blank, groups.tolist()))
    if any(blank):
        raise ValueError(f"groups has no value at row {blank.index(True)}")
    groups = groups.astype(str) if groups.dtype == object else groups
    found, codes = np.unique(groups, return_inverse=True)
    if len(found) < 2:
        raise ValueError("all the rows are in one group, so none can be held out")
    if 2 * (most := np.bincount(codes).max()) > count and len(found) > 2:
        notify(
            f"one group holds {most / count:.0%} of the rows, so a method that holds groups out to "
            "calibrate itself has little to go on"
        )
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


def features_of(method: Method, default: Features | None) -> Features | None:
    """Return the second step of preparation for a method, or None if there is none.

    If the method takes an array as it is and does not support gaps, the step only fills them.
    """
    features = method.features(default)
    keeps_gaps = features is None and default is None
    return Impute() if keeps_gaps and not method.supports.gaps else features


@jax.jit(static_argnames="space")
def fit_features(features: Features, rows: Rows, space: LabelSpace) -> tuple[Transform, Rows]:
    """Fit the second step of preparation, and return it with the rows that it has prepared."""
    transform = features.fit(rows, space)
    return transform, rows._replace(x=transform(rows.x))


@pytree
class InTurn:
    """This transform applies `first`, and then `second`."""

    first: Transform
    second: Transform

    def __call__(self, x: Array) -> Array:
        """Apply both transforms to x."""
        return self.second(self.first(x))


def in_turn(first: Transform | None, second: Transform | None) -> Transform | None:
    """Join two transforms, of which either may be absent."""
    return InTurn(first, second) if first is not None and second is not None else first or second
