"""Checks at the entry points: shapes always, values whenever the host can read them."""

import difflib
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from slem_jax._core.notices import listing
from slem_jax._core.pytree import is_traced


def as_array(values: Any, name: str) -> Any:
    """A JAX array as it is; anything else as a dense numeric NumPy array."""
    if isinstance(values, jax.Array):
        return values
    array = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
    if array.dtype.kind in "biuf" or array.dtype == jnp.bfloat16:
        return array
    if array.dtype.kind == "O" and all(isinstance(v, numbers.Real | np.bool_) for v in array.flat):
        return array.astype(float)
    raise ValueError(
        f"{name} must hold real numbers, not {array.dtype}; read_dataset codes text columns"
    )


def as_features(x: Any, name: str = "x", *, dtype: Any = None, missing: bool = False) -> Any:
    """A finite (rows, columns) float array. With `missing`, NaN passes."""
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


def as_codes(values: Any, name: str) -> Any:
    """An array of whole numbers, in an integer type."""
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


def in_range(name: str, value: Any, *, zero: bool = False) -> Any:
    """Whether a setting is finite and positive (or zero). A concrete one that is not raises."""
    if np.ndim(value) != 0:
        raise ValueError(f"{name} must be one number; use sweep or jax.vmap for several")
    valid = ((value >= 0) if zero else (value > 0)) & (value < np.inf)
    if not is_traced(valid) and not valid:
        raise ValueError(f"{name} must be finite and {'>=' if zero else '>'} 0, not {value}")
    return valid


def check_count(name: str, value: Any, least: int = 1) -> None:
    """Require a whole number."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Require one of a few words."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_key(key: Any) -> jax.Array:
    """One typed PRNG key, from either of JAX's two forms."""
    if getattr(key, "shape", None) == (2,) and key.dtype == np.uint32:
        return jax.random.wrap_key_data(key)
    if getattr(key, "shape", None) == () and jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        return key
    raise TypeError(
        f"key must be one PRNG key, such as jax.random.key(0), not {type(key).__name__}"
    )


def is_key(array: Any) -> bool:
    """Whether this is an array of typed PRNG keys."""
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def suggest(word: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name: its near matches, else what there is."""
    by_case = {name.casefold(): name for name in known}
    if near := difflib.get_close_matches(word.casefold(), by_case):
        return "did you mean " + " or ".join(repr(by_case[name]) for name in near) + "?"
    return f"the choices are {listing([repr(name) for name in known], most=24)}"
