"""`fit`: check the inputs, plan on the host, train on the device."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax._core.checks import as_features, as_weights, check_key
from slem_jax._core.memory import require_memory
from slem_jax._core.pytree import cast, is_traced
from slem_jax._core.rows import gather, replicate, rows_over
from slem_jax._core.status import Status, first_failure, raise_if_failed
from slem_jax.labels.space import LabelSpace, as_labels, in_space
from slem_jax.learning.protocol import Method, Model, Rows, Source


def fit(
    method: Method,
    key: Array,
    x: Any,
    y: Any = None,
    *,
    space: LabelSpace | None = None,
    weights: Any = None,
    mesh: Mesh | None = None,
) -> Any:
    """Train `method` and return its model.

    Args:
        method: Such as `SLEM()` or `AutoSLEM()`.
        key: A PRNG key, the only source of randomness.
        x: Features, (n, d). Or a `Dataset`, without `y`: then imputing and scaling are learned
            too, and the model predicts from tables, in their own class names.
        y: Classes numbered from 0, (n, q).
        space: Each dimension's number of classes. It is read from `y` by default, so it must be
            given when `y` is traced.
        weights: One a row, 1 by default. A weight of 0 drops the row.
        mesh: Devices to spread the rows over, for a linear, Nystrom or neural fit.

    Raises:
        ValueError: For bad input, with its place.
        MemoryError: At once, if the fit cannot be held.
        FitError: If training failed. Under jit and vmap, `model.status` says so instead.
    """
    method, rows, space = check_problem(method, x, y, space, weights, keep_names=True)
    key = check_key(key)
    method = plan(method, key, space, rows)
    model = train_planned(method, key, rows, space, mesh)
    if not is_traced(model.status):
        raise_if_failed(model.status)
    return model


def check_problem(
    method: Method, x: Any, y: Any, space: LabelSpace | None, weights: Any, keep_names: bool
) -> tuple[Method, Rows, LabelSpace]:
    """Check everything that can be read, and give the settings the features' float type."""
    if not isinstance(method, Method):
        hint = f"; did you mean {method.__name__}()?" if isinstance(method, type) else ""
        raise TypeError(f"method must be one such as SLEM(), not {method!r}{hint}")
    if isinstance(x, Source):
        if y is not None or space is not None:
            raise ValueError("a Dataset brings its own y and space; pass it alone, or pass data.x")
        method, x, y, space = x.unpack(method, keep_names)
    elif y is None:
        raise TypeError("y is required unless x is a Dataset")
    x = as_features(x, missing=method.takes_missing)
    if len(x) == 0:
        raise ValueError("x has no rows")
    y, space = as_labels(y, space)
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
    weights = as_weights(weights, len(x), x.dtype)
    method.check()
    return cast(method, x.dtype), Rows(x, y, weights), space


def plan(method: Method, key: Array, space: LabelSpace, rows: Rows) -> Method:
    """Fix the shapes, and refuse a fit that is too large."""
    shape = (len(rows.x), rows.x.shape[1])
    readable = not is_traced((rows.y, rows.weights))
    method = method.plan(key, space, shape, used_rows(rows) if readable else None)
    require_room(method, space, shape, rows.x.dtype)
    return cast(method, rows.x.dtype)


def require_room(method: Method, space: LabelSpace, shape: tuple[int, int], dtype: Any) -> int:
    """The bytes that one fit needs, if the device has them."""
    needed = method.workspace(space, shape) * np.dtype(dtype).itemsize
    require_memory(
        needed,
        f"this fit of {shape[0]:,} rows, {shape[1]:,} features and {sum(space.classes):,} classes",
        "for many rows use regressor=NystromRidge(), or AutoSLEM(), which moves to it by itself",
    )
    return needed


def used_rows(rows: Rows) -> Rows:
    """The rows of positive weight."""
    used = np.asarray(rows.weights) > 0
    return rows if used.all() else Rows(*(part[used] for part in rows))


def train_planned(
    method: Method, key: Array, rows: Rows, space: LabelSpace, mesh: Mesh | None = None
) -> Model:
    """Train on the host or the device, whichever the method runs on."""
    if not method.runs_on_host:
        method, key, rows = replicate((method, key, rows), mesh)
        train = train_traced.__wrapped__ if method.shows_progress else train_traced  # type: ignore[attr-defined]
        return train(method, key, rows, space, mesh)
    if is_traced((method, key, rows)):
        raise ValueError(
            f"{type(method).__name__} with a host learner cannot run under jit or vmap"
        )
    rows = Rows(*map(np.asarray, used_rows(rows)))  # type: ignore[arg-type]
    if not method.supports.weights and (rows.weights != 1).any():
        raise ValueError(f"{type(method).__name__} takes only weights of 0 and 1")
    return method.train(key, rows, space)


@functools.partial(jax.jit, static_argnames=("space", "mesh"))
def train_traced(
    method: Method, key: Array, rows: Rows, space: LabelSpace, mesh: Mesh | None = None
) -> Model:
    """Train, and mark the model for any bad input that tracing hid from the eager checks."""
    # Under a user's jit the rows may be constants, and XLA takes minutes to fold large ones.
    rows = jax.lax.optimization_barrier(rows)
    with rows_over(mesh):
        model = gather(method.train(key, rows, space))
    x, y, weights = rows
    status = first_failure(
        (~jnp.any(jnp.isinf(x) if method.takes_missing else ~jnp.isfinite(x)), Status.BAD_FEATURES),
        (jnp.all(in_space(space, y)), Status.BAD_LABELS),
        (jnp.all((weights >= 0) & (weights < jnp.inf)) & jnp.any(weights > 0), Status.BAD_WEIGHTS),
        (method.check(), Status.BAD_SETTINGS),
        (model.status == Status.OK, model.status),
    )
    return dataclasses.replace(model, status=status)
