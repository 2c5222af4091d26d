"""These functions check input at the entry points, and report what became of a fit.

Shapes are always checked, and values whenever the host can read them. Traced code cannot raise, so
a failure is a `Status` under jit and an exception outside it.
"""

import difflib
import enum
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.typing import ArrayLike

from slem_jax.core.devices import without_explicit_axes
from slem_jax.core.notices import listing
from slem_jax.core.pytree import is_traced, numpy_for

NULLS = ("", "None", "nan", "<NA>", "NaT")  # how Python spells the kinds of missing value
_FEWEST_STEPS = 64  # of float32, across a column's range
_NOISE = 1e-14  # of a value: a range that is smaller is float64's own rounding
_PROBABILITY_SLACK = 2e-3  # allows for probabilities that were written with a few decimals


def as_array(values: Any, name: str) -> Any:
    """Return a JAX array as one, and anything else as a dense numeric NumPy array."""
    if isinstance(values, jax.Array):
        return without_explicit_axes(values)
    array = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
    if array.dtype.kind in "biuf" or array.dtype == jnp.bfloat16:
        return array
    if array.dtype.kind == "O" and all(isinstance(v, numbers.Real | np.bool_) for v in array.flat):
        return array.astype(float)
    raise ValueError(
        f"{name} must hold real numbers, not {array.dtype}; read_dataset codes text columns"
    )


def as_features(x: Any, name: str = "x", *, dtype: Any = None, missing: bool = False) -> Any:
    """Check features, and return them as a finite (rows, columns) array of floats.

    With `missing`, NaN passes too. Messages call the argument `name`.
    """
    x = as_array(x, name)
    if x.ndim != 2 or x.shape[1] == 0:
        raise ValueError(f"{name} must have shape (rows, columns), not {x.shape}")
    if dtype is None:  # float64 stays so only where JAX has it enabled
        dtype = jax.dtypes.canonicalize_dtype(np.float64 if x.dtype == np.float64 else np.float32)
    if x.dtype != dtype:
        with np.errstate(over="ignore"):
            x = x.astype(dtype)
    if not is_traced(x):
        values = np.asarray(x)
        bad = np.isinf(values) if missing else ~np.isfinite(values)
        if bad.any():
            row, column = divmod(int(bad.argmax()), x.shape[1])
            found = "NaN" if np.isnan(values[row, column]) else f"infinity (as {x.dtype})"
            raise ValueError(f"{name} holds {found} at row {row}, column {column}")
    return x


def rounds_away(low: Any, high: Any) -> Any:
    """Tell whether float32 has too few steps between a column's ends to keep its values apart."""
    with np.errstate(over="ignore", invalid="ignore"):
        step = np.spacing(np.maximum(np.abs(low), np.abs(high)).astype(np.float32))
    return (high - low < _FEWEST_STEPS * step) & (high - low > _NOISE * np.abs(high))


def refuse_blank(x: Any) -> None:
    """Refuse readable features in which a column is all NaN."""
    if (blank := np.isnan(x).all(axis=0)).any():
        raise ValueError(
            f"column {blank.argmax()} of x is NaN in every row. One gap does that to "
            "x - x.mean(axis=0); use np.nanmean and np.nanstd, or leave the column out"
        )


def check_columns(given: Any, x: Any) -> None:
    """Refuse features in which a column is all NaN, or loses its differences to float32.

    `given` is the user's array, and x is that array in the float type of the fit.
    """
    if is_traced(x):
        return
    refuse_blank(given := np.asarray(given))
    low, high = np.fmin.reduce(given).astype(float), np.fmax.reduce(given).astype(float)
    for column in np.flatnonzero(rounds_away(low, high)):
        if not np.array_equal(given[:, column], np.asarray(x)[:, column], equal_nan=True):
            raise ValueError(
                f"float32 would round away the differences in column {column} of x, which lies far "
                "from zero; subtract its mean first, fit to a Dataset, or use jax.enable_x64"
            )


def is_blank(value: Any) -> bool:
    """Tell whether a value is None, NaN or the like. A string never counts as blank."""
    return not isinstance(value, str) and str(value) in NULLS


def as_codes(values: Any, name: str) -> Any:
    """Check that the values are whole numbers, and return them in an integer type."""
    codes = as_array(values, name)
    if jnp.issubdtype(codes.dtype, jnp.integer):
        return codes
    if codes.dtype != bool:
        if is_traced(codes):
            raise ValueError(f"{name} must be an integer array, not {codes.dtype}")
        codes = np.asarray(codes)
        bad = ~(np.abs(codes) <= np.iinfo(np.int32).max) | (codes != np.round(codes))
        if bad.any():
            place = [int(i) for i in np.argwhere(bad)[0]]
            raise ValueError(
                f"{name} must hold integer codes, but {name}{place} is {codes[tuple(place)]}"
            )
    return codes.astype(np.int32)


def as_probabilities(values: Any, name: str) -> list[Any]:
    """Check class probabilities, and return an (n, K_j) array for each target, in float32 or wider.

    Args:
        values: One (n, K_j) array for each target. Or one (n, q) array with each binary target's
            chance of a 1. A row may be NaN, as that of a failed prediction is.
        name: What messages call the argument.

    Raises:
        ValueError: If values that can be read lie outside [0, 1], or a row does not sum to 1.
    """
    is_list = isinstance(values, list | tuple)
    one_array = not is_list or (len(values) > 0 and np.ndim(values[0]) == 1)
    parts = [as_array(part, name) for part in ([values] if one_array else values)]
    if not parts or any(part.ndim != 2 or part.shape[0] != parts[0].shape[0] for part in parts):
        raise ValueError(
            f"{name} must be one (rows, classes) array of probabilities for each target, or one "
            f"(rows, targets) array for binary targets, not {[part.shape for part in parts]}"
        )
    # Half precision rounds each probability, and so their sum, by far more than float32 does.
    slack = 0.02 if any(part.dtype.itemsize == 2 for part in parts) else _PROBABILITY_SLACK
    parts = [p if p.dtype == np.float64 else p.astype(np.float32) for p in parts]
    xp = numpy_for(parts)
    if one_array:
        parts = [xp.stack([1 - chances, chances], axis=1) for chances in xp.asarray(parts[0]).T]
    for target, part in enumerate(() if is_traced(parts) else map(np.asarray, parts)):
        bad = (part < -_PROBABILITY_SLACK).any(axis=1) | (np.abs(part.sum(axis=1) - 1) > slack)
        if bad.any():
            row = int(bad.argmax())
            found = part[row, 1] if one_array else np.array2string(part[row], threshold=8)
            raise ValueError(
                f"{name} must hold probabilities, which lie from 0 to 1 and sum to 1 over a "
                f"target's classes, but target {target} has {found} in row {row}; logits need a "
                "softmax or a sigmoid first"
            )
    return parts


def in_range(name: str, value: Any, *, zero: bool = False) -> Any:
    """Tell whether a numeric setting is finite and positive. With `zero`, it may be 0 too.

    A value that the host can read raises if it is out of range, so only a traced one gives False.
    """
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number; use sweep or jax.vmap for several")
    valid = ((value >= 0) if zero else (value > 0)) & (value < np.inf)
    if not is_traced(valid) and not valid:
        raise ValueError(f"{name} must be finite and {'>=' if zero else '>'} 0, not {value}")
    return valid


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse a setting that is not a whole number of at least `least`."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Refuse a setting that is not one of the `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_key(key: Any) -> jax.Array:
    """Check that this is one PRNG key, in either of JAX's two forms, and return the typed form."""
    if getattr(key, "shape", None) == (2,) and key.dtype == np.uint32:
        return jax.random.wrap_key_data(key)
    if getattr(key, "shape", None) == () and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        return key
    raise TypeError(
        f"key must be one PRNG key, such as jax.random.key(0), not {type(key).__name__}"
    )


def is_key(array: Any) -> bool:
    """Tell whether this is an array of typed PRNG keys."""
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def suggest(word: str, known: Collection[str]) -> str:
    """Return the end of a message about an unknown name: its near matches, or else the choices."""
    by_case = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(word.casefold(), by_case):
        return "did you mean " + " or ".join(repr(by_case[name]) for name in near) + "?"
    return f"the choices are {listing([repr(name) for name in known], most=24)}"


class FitError(RuntimeError):
    """This error says that training gave no model that can be trusted, and names the remedy."""


class Status(enum.IntEnum):
    """A status tells what became of a fit. Traced code cannot raise, so each model carries one.

    Attributes:
        OK: The fit succeeded.
        BAD_FEATURES: x holds infinity, or a column that is all NaN.
        BAD_LABELS: y holds a class outside the label space, or a combination that is not in the
            grouping's table.
        BAD_WEIGHTS: A weight is negative or not finite, or all of them are zero.
        BAD_SETTINGS: A numeric setting of the method is outside its range.
        SOLVE_FAILED: The ridge solve failed or lost its accuracy.
        DIVERGED: Training diverged.
        BROKEN_RULE: A row of y breaks a rule of the label space.
    """

    OK = 0
    BAD_FEATURES = 1
    BAD_LABELS = 2
    BAD_WEIGHTS = 3
    BAD_SETTINGS = 4
    SOLVE_FAILED = 5
    DIVERGED = 6
    BROKEN_RULE = 7

    @property
    def message(self) -> str:
        """Return a message that gives the cause and says what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "the fit succeeded",
    Status.BAD_FEATURES: "x holds infinity, or a column that is all NaN; drop those values",
    Status.BAD_LABELS: (
        "y holds a class outside the label space (classes are numbered from 0), or a combination "
        "that is not in the grouping's table"
    ),
    Status.BAD_WEIGHTS: "the weights must be finite, not negative, and not all zero",
    Status.BAD_SETTINGS: "a numeric setting of the method is outside its range",
    Status.SOLVE_FAILED: (
        "the ridge solve failed or lost its accuracy; regularise more (a lower lam), standardise "
        "the features for a kernel of your own, or use float64 "
        "(`with jax.enable_x64(True):` and float64 features)"
    ),
    Status.BROKEN_RULE: "a row of y breaks a rule of the label space; space.allows(y) shows which",
    Status.DIVERGED: "training diverged; lower the learning rate or standardise the features",
}


def first_failure(*checks: tuple[ArrayLike, ArrayLike]) -> Array:
    """Return the status of the first `(passed, status)` pair that did not pass, or else `OK`."""
    status = jnp.int32(Status.OK)
    for passed, failure in reversed(checks):
        status = jnp.where(passed, status, jnp.int32(failure))
    return status


def raise_if_failed(status: ArrayLike, context: str = "") -> None:
    """Raise `FitError` unless the concrete status is `OK`. Its message starts with `context`."""
    code = Status(int(np.asarray(status)))
    if code != Status.OK:
        raise FitError(context + code.message)
