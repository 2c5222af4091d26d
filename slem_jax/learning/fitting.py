"""`fit`: check the inputs, plan on the host, prepare the features and train on the device."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh
from jax.tree_util import Partial

from slem_jax._core.checks import check_key
from slem_jax._core.linalg import matmul
from slem_jax._core.memory import require_memory
from slem_jax._core.padding import repeat_row, training_size
from slem_jax._core.programs import is_eager, program
from slem_jax._core.progress import reporting
from slem_jax._core.pytree import cast, is_traced
from slem_jax._core.rows import Rows, gather, replicate, rows_over, shard_rows
from slem_jax._core.status import Status, first_failure, raise_if_failed
from slem_jax.features.base import Features, Transform
from slem_jax.features.encoding import Encoder, Encoding, encode_rows
from slem_jax.features.scaling import Standardise
from slem_jax.labels.segments import repeat_segments, segment_sums
from slem_jax.labels.space import LabelSpace, in_space, one_hot_classes
from slem_jax.learning.batches import BLOCK_CELLS, BLOCK_ROWS, Batches, as_batches
from slem_jax.learning.problem import (
    Problem,
    check_problem,
    report_dropped,
    require_method,
    require_pytree,
    usable_rows,
)
from slem_jax.learning.protocol import Fitted, M, Method

_FEW_CLASSES = 32


def fit(
    method: Method[M],
    key: Array,
    x: Any,
    y: Any = None,
    *,
    space: LabelSpace | None = None,
    weights: Any = None,
    observed: Any = None,
    groups: Any = None,
    mesh: Mesh | None = None,
) -> M:
    """Train `method` and return its model.

    Args:
        method: Such as `SLEM()` or `AutoSLEM()`.
        key: A PRNG key, the only source of randomness.
        x: Features, (n, d). Or a `Dataset`, without `y`: then imputing and scaling are learned
            too, and the model predicts from tables, in their own class names. Its partly
            labelled rows train too. Or `Batches`, for more rows than fit in memory.
        y: Classes numbered from 0, (n, q).
        space: Each dimension's number of classes. It is read from `y` by default, so it must be
            given when `y` is traced.
        weights: One a row, 1 by default. A weight of 0 drops the row. With a `Dataset`, this
            and the next two may follow either `data.y` or the table that was read.
        observed: (n, q), False where a label is missing. There `y` is ignored.
        groups: One value a row, such as its subject. Where a method holds rows out to tune or
            calibrate itself, rows of one group stay together.
        mesh: Devices to share out the rows, for a linear, Nystrom or neural fit. The rows may be
            global arrays, of which each process holds only its own part.

    Raises:
        ValueError: For bad input, with its place.
        MemoryError: At once, if the fit cannot be held.
        FitError: If training failed. Under jit and vmap, `model.status` says so instead.

    >>> sj.fit(sj.SLEM(), key, x, y).space
    LabelSpace(classes=(3, 2, 4))
    """
    key, batches = check_key(key), _batches(method, x, y, space, weights, observed, groups)
    if batches is not None and method.streams:
        model, frontend = _fit_batches(method, key, batches, mesh), batches.frontend
    else:
        x = x if batches is None else _gathered(batches)
        method, problem = check_problem(method, x, y, space, weights, observed, groups)
        report_dropped(method, problem.rows)
        model, frontend = fit_checked(method, key, problem, mesh), problem.frontend
    if not is_traced(model.status):
        raise_if_failed(model.status)
    return model if frontend is None else frontend.attach(model)


def fit_checked(method: Method[M], key: Array, problem: Problem, mesh: Mesh | None = None) -> M:
    """Choose, pad, encode, plan and train."""
    own, chosen = method.choose(key, problem)
    if chosen is not None:
        model = fit_checked(cast(own, problem.rows.x.dtype), key, problem, mesh)
        return dataclasses.replace(model, choices=(*model.choices, *chosen.items()))
    rows, space = usable_rows(method, problem.rows), problem.space
    count, size = len(rows.x), training_size(len(rows.x))
    paddable = not is_traced(rows) and is_eager((method, key))
    if paddable and size > count and method.takes_padding(space, (size, rows.x.shape[1])):
        rows = repeat_row(rows, size, int(np.argmax(np.asarray(rows.weights) > 0)))
        rows = rows._replace(weights=rows.weights * (np.arange(size) < count))
    encoding, rows = encode_rows(problem.encoder, rows, space)
    planned = plan(method, key, space, rows, 1 if mesh is None else mesh.size)
    return with_encoding(train_planned(planned, key, rows, space, problem.usual, mesh), encoding)


def _batches(
    method: Method, x: Any, y: Any, space: Any, weights: Any, *others: Any
) -> Batches | None:
    """The batches that were given; or those of a large sparse x, if the method can stream it."""
    require_method(method)
    plain = all(other is None for other in others)
    if y is not None:
        large = scipy.sparse.issparse(x) and math.prod(x.shape) > BLOCK_CELLS
        eager = large and not is_traced((y, weights)) and is_eager(method)
        return Batches([(x, y, weights)], space) if eager and plain and method.streams else None
    if (batches := as_batches(x)) is not None:
        if weights is not None or not plain or not is_eager(method):
            raise ValueError("a fit on batches cannot be traced, and takes its weights from them")
        return batches if space is None else dataclasses.replace(batches, space=space)
    return None


def _table_parts(batches: Batches) -> tuple[Features | None, Encoder | None]:
    """As for a `Dataset`: the usual preparation, and flags for the gaps."""
    if batches.frontend is None:
        return None, None
    return Standardise(), batches.frontend.encoder(batches.survey.columns.gaps > 0)


def _gathered(batches: Batches) -> Problem:
    usual, encoder = _table_parts(batches)
    return Problem(
        batches.gather(), batches.survey.space, usual, batches.frontend, np.zeros(0, int), encoder
    )


def _fit_batches(method: Method[M], key: Array, batches: Batches, mesh: Mesh | None) -> M:
    survey, (usual, encoder) = batches.survey, _table_parts(batches)
    space, columns, encoding = survey.space, survey.columns, None
    if encoder is not None:
        columns, encoding = columns.flagged(np.array(encoder.gappy)), Encoding((), (), encoder)
    shape = (min(survey.count, BLOCK_CELLS // len(columns.mean)), len(columns.mean))
    method = cast(method.plan(key, space, (survey.count, shape[1]), None), survey.dtype)
    require_room(method, space, (min(shape[0], BLOCK_ROWS), shape[1]), survey.dtype)
    transform = None if usual is None else columns.scaler(survey.dtype)
    model = method.train_batches(key, batches, Partial(_prepared, encoding, transform), mesh)
    model = dataclasses.replace(
        model, space=space, n_features=shape[1], dtype=survey.dtype.name, transform=transform,
        takes_missing=usual is not None,
    )  # fmt: skip
    return with_encoding(model, encoding)


def _prepared(encoding: Encoding | None, transform: Transform | None, x: Array) -> Array:
    x = x if encoding is None else encoding(x)
    return x if transform is None else transform(x)


def with_encoding(model: Fitted, encoding: Encoding | None) -> Fitted:
    """A model that was trained on encoded rows, as one that takes the rows themselves."""
    if encoding is None:
        return model
    return dataclasses.replace(model, encoding=encoding, n_features=encoding.encoder.width)


def plan(
    method: Method[M], key: Array, space: LabelSpace, rows: Rows, devices: int = 1
) -> Method[M]:
    """Fix the shapes, and refuse a fit that is too large."""
    shape = (len(rows.x), rows.x.shape[1])
    readable = not is_traced(rows[1:])
    method = method.plan(key, space, shape, used_rows(rows) if readable else None)
    # Devices share the rows, but not an exact kernel, whose workspace grows faster than they do.
    share = (-(-shape[0] // devices), shape[1])
    spread = devices > 1 and method.workspace(space, shape) <= 1.1 * devices * method.workspace(
        space, share
    )
    require_room(method, space, share if spread else shape, rows.x.dtype)
    return cast(method, rows.x.dtype)


def require_room(method: Method, space: LabelSpace, shape: tuple[int, int], dtype: Any) -> int:
    """The bytes that one fit needs, if the device has them."""
    needed = (method.workspace(space, shape) + shape[0] * shape[1]) * np.dtype(dtype).itemsize
    require_memory(
        needed,
        f"this fit of {shape[0]:,} rows, {shape[1]:,} features and {sum(space.classes):,} classes",
        "for many rows use regressor=NystromRidge(), or AutoSLEM(), which moves to it by itself",
    )
    return needed


def used_rows(rows: Rows) -> Rows:
    """The rows of positive weight."""
    used = np.asarray(rows.weights) > 0
    return rows if used.all() else rows.take(used)


def train_planned(
    method: Method[M],
    key: Array,
    rows: Rows,
    space: LabelSpace,
    usual: Features | None,
    mesh: Mesh | None = None,
) -> M:
    """Train on the device, or on the host if the method does not trace."""
    if method.supports.tracing:
        (method, key), eager = replicate((method, key), mesh), is_eager((method, key, rows))
        brief = (
            method.takes_padding(space, (len(rows.x), rows.x.shape[1]))
            and sum(space.classes) <= _FEW_CLASSES
        )
        given = (method, key, shard_rows(rows, mesh), space, usual, mesh, eager, len(rows.x))
        return train_traced(*given, brief=brief)
    if is_traced((method, key, rows)):
        raise ValueError(
            f"{type(method).__name__} with a host learner cannot run under jit or vmap"
        )
    rows = jax.device_get(used_rows(rows))
    if not method.supports.weights and (rows.weights != 1).any():
        raise ValueError(f"{type(method).__name__} takes only weights of 0 and 1")
    transform, prepared = prepare(method.features(usual), rows, space)
    model = method.train(key, jax.device_get(prepared), space)
    return _finished(model, model.status, rows, space, usual, transform)


@program("space", "mesh", "eager", "count")
def train_traced(
    method: Method[M],
    key: Array,
    rows: Rows,
    space: LabelSpace,
    usual: Features | None,
    mesh: Mesh | None = None,
    eager: bool = False,
    count: int | None = None,
) -> M:
    """Train, and mark the model for any bad input that tracing hid from the eager checks."""
    # Under a user's jit the rows may be constants, and XLA takes minutes to fold large ones.
    rows = jax.lax.optimization_barrier(rows).take(slice(count))
    with rows_over(mesh), reporting(eager):
        transform, prepared = prepare(method.features(usual), rows, space)
        model, transform = gather((method.train(key, prepared, space), transform))
    x, weights, valid = rows.x, rows.weights, in_space(space, rows.y)
    status = first_failure(
        (~jnp.any(~jnp.isfinite(x) if usual is None else jnp.isinf(x)), Status.BAD_FEATURES),
        (jnp.all(valid if rows.observed is None else valid | ~rows.observed), Status.BAD_LABELS),
        (jnp.all((weights >= 0) & (weights < jnp.inf)) & jnp.any(weights > 0), Status.BAD_WEIGHTS),
        (method.check(), Status.BAD_SETTINGS),
        (model.status == Status.OK, model.status),
    )
    return _finished(model, status, rows, space, usual, transform)


@jax.jit(static_argnames="space")
def _fit_features(features: Features, rows: Rows, space: LabelSpace) -> tuple[Transform, Array]:
    transform = features.fit(rows, space)
    return transform, transform(rows.x)


def prepare(features: Features | None, rows: Rows, space: LabelSpace) -> tuple[Any, Rows]:
    """The fitted transform, if any, and the rows that it gives."""
    if features is None:
        return None, rows
    transform, x = _fit_features(features, rows, space)
    return transform, rows._replace(x=x)


def _finished(
    model: Any, status: Any, rows: Rows, space: LabelSpace, usual: Features | None, transform: Any
) -> Any:
    require_pytree(model)
    counts = matmul(rows.weights, one_hot_classes(space, rows.y, rows.x.dtype))[None]
    totals = repeat_segments(segment_sums(counts, space.classes), space.classes)
    return dataclasses.replace(
        model,
        class_shares=(counts / totals)[0],
        status=jnp.int32(status),
        space=space,
        n_features=rows.x.shape[1],
        dtype=rows.x.dtype.name,
        takes_missing=usual is not None,
        transform=model.transform if transform is None else transform,
    )
