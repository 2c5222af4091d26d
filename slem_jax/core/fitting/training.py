"""These functions lead from checked rows to a model. `fit`, folds and sweeps all go through them.

Once problem.py has checked the input, `fit_rows` encodes any table's columns, plans on the host,
and then scales and trains on the device. `fit_batches` takes those steps for `Batches`.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import Status, first_failure
from slem_jax.core.devices import devices_of, is_eager, require_memory, training_size
from slem_jax.core.fitting.batches import Batches, block_rows
from slem_jax.core.fitting.problem import (
    Problem,
    features_of,
    fit_features,
    in_turn,
    not_a_pytree,
    require_probabilities,
    usable_rows,
)
from slem_jax.core.fitting.protocol import FEW_CLASSES, M, Method, Model
from slem_jax.core.labels.grouping import NeedsRowsError
from slem_jax.core.labels.segments import segment_totals
from slem_jax.core.labels.space import LabelSpace, in_space, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import program
from slem_jax.core.pytree import cast, is_traced
from slem_jax.core.rows import Rows, gather, replicate, rows_over, shard_rows, with_mean_one
from slem_jax.features import Features, Transform

_NEARLY = 1.1  # a workspace that grows in proportion to the rows still has a fixed part


def fit_rows(
    method: Method[M], key: Array, problem: Problem, mesh: Mesh | None = None, planned: bool = False
) -> M:
    """Fit a method to a checked problem, and return a model that takes unprepared rows.

    Rows of weight 0 are dropped if the weights can be read. With `planned`, the method has been
    through `plan` already, as when one plan serves several folds.
    """
    if (assembled := method.assemble(key, problem, mesh)) is not None:
        return assembled

    rows, space, preparation = problem.rows, problem.space, problem.preparation
    n_features, dtype = rows.x.shape[1], rows.x.dtype
    if rows.observed is not None:
        rows = usable_rows(method, rows)
    if not is_traced(rows.weights) and 0 < np.count_nonzero(rows.weights) < len(rows.x):
        rows = rows.take(np.flatnonzero(rows.weights))
    encoding, rows = preparation.encode(rows, space)

    if not planned:
        readable = None if is_traced(rows[1:]) else rows
        method = plan(method, key, space, rows.x.shape, dtype, readable, mesh=mesh)
    if method.supports.tracing:
        model, transform = _train_traceable(method, key, rows, space, preparation.default, mesh)
    else:
        model, transform = _train_on_host(method, key, rows, space, preparation.default)
    return finished(model, space, n_features, dtype, in_turn(encoding, transform))


def finished(model: M, space: LabelSpace, n_features: int, dtype: Any, transform: Any) -> M:  # type: ignore[misc]
    """Turn a model that was trained on prepared rows into one that takes the rows themselves."""
    fixed = {"space": space, "n_features": n_features, "dtype": dtype.name}
    return dataclasses.replace(model, transform=in_turn(transform, model.transform), **fixed)


def space_for(method: Method, space: LabelSpace) -> LabelSpace:
    """Return the space in which a method plans and trains."""
    return space if method.supports.rules else space.without_rules


def plan(
    method: Method[M],
    key: Array,
    space: LabelSpace,
    shape: tuple[int, ...],
    dtype: Any,
    rows: Rows | None = None,
    *,
    mesh: Mesh | None = None,
    held: int | None = None,
) -> Method[M]:
    """Return the method with its shapes and its settings' float type fixed.

    This raises `MemoryError` if the fit is too large for the device. `shape` is that of x, and
    `held` is the number of rows that are in memory at once, if not all are.
    """
    n, d = shape
    space = space_for(method, space)
    method = cast(method.plan(key, space, (n, d), rows), dtype)
    n = min(n, held or n)
    numbers = method.workspace(space, (n, d)) + n * d
    if mesh is not None:
        # Devices share the rows, but not an exact kernel, which grows faster than they do.
        share = -(-n // mesh.size)
        each = method.workspace(space, (share, d)) + share * d
        if numbers <= _NEARLY * mesh.size * each:
            numbers = each
    require_memory(
        numbers * np.dtype(dtype).itemsize,
        f"this fit of {n:,} rows, {d:,} features and {sum(space.classes):,} classes",
        "for many rows use regressor=NystromRidge(), or AutoSLEM(), which moves to it by itself",
    )
    return method


def _train_traceable(
    method: Method[M],
    key: Array,
    rows: Rows,
    space: LabelSpace,
    default: Features | None,
    mesh: Mesh | None,
) -> tuple[M, Transform | None]:
    """Train a method that can be traced, and return its model and the transform that scales x.

    An eager fit pads the rows if the method allows it. The fit is then one compiled program, unless
    the method compiles its own `stages`.
    """
    eager = is_eager() and not is_traced(rows)
    pads = method.supports.padding
    if eager and pads:
        rows = rows.padded(training_size(len(rows.x)))
    on_one_device = mesh is None and len(devices_of((method, key, rows))) <= 1
    if eager and on_one_device and method.supports.stages:
        rows = jax.device_put(rows)
        model, transform = _train(method, key, rows, space, default)
        marks = _judge(method, model.status, rows, space, work="brief")
        return dataclasses.replace(model, **marks), transform

    count, work = len(rows.x), "light" if pads and sum(space.classes) <= FEW_CLASSES else "medium"
    if mesh is not None:
        (method, key), rows = replicate((method, key), mesh), shard_rows(rows, mesh)
    return train_on_device(method, key, rows, space, default, mesh, count, work=work)


@program("space", "mesh", "count")
def train_on_device(
    method: Method[M],
    key: Array,
    rows: Rows,
    space: LabelSpace,
    default: Features | None,
    mesh: Mesh | None,
    count: int,
) -> tuple[M, Transform | None]:
    """Scale the features, train the planned method and check the fit, as one compiled program.

    Only the first `count` rows are used, since the rest only fill the devices' shares. It returns
    the model and the transform that scales x.
    """
    # Under a user's jit the rows may be constants, and XLA takes minutes to fold large ones.
    rows = jax.tree.map(lambda part: part[:count], jax.lax.optimization_barrier(rows))
    with rows_over(mesh):
        model, transform = gather(_train(method, key, rows, space, default))
    marks = _judge(method, model.status, rows, space)
    return dataclasses.replace(model, **marks), transform


def _train(
    method: Method[M], key: Array, rows: Rows, space: LabelSpace, default: Features | None
) -> tuple[M, Transform | None]:
    """Scale the weights, prepare x and call `train`. Return the model and the transform of x."""
    features = features_of(method, default)
    rows = rows._replace(weights=with_mean_one(rows.weights))
    transform, prepared = (None, rows) if features is None else fit_features(features, rows, space)
    if not method.supports.tracing:
        prepared = jax.device_get(prepared)
    model = method.train(key, prepared, space_for(method, space))
    if jax.tree_util.all_leaves([model]):
        raise not_a_pytree(model)
    if space.rules and type(model).joint is Model.joint:
        raise ValueError(f"a {type(model).__name__} has no joint, so it cannot obey the rules")
    return model, transform


@program()
def _judge(method: Method, status: Array, rows: Rows, space: LabelSpace) -> dict[str, Any]:
    """Check the input and the settings on the device, and return the fields of `_marks`.

    The status tells of any bad input that tracing hid from the host, or else is the `status` given.
    """
    x, weights, valid = rows.x, rows.weights, in_space(space, rows.y)
    status = first_failure(
        (~jnp.any(jnp.isinf(x)), Status.BAD_FEATURES),
        (jnp.all(valid if rows.observed is None else valid | ~rows.observed), Status.BAD_LABELS),
        (jnp.all((weights >= 0) & (weights < jnp.inf)) & jnp.any(weights > 0), Status.BAD_WEIGHTS),
        (not space.rules or jnp.all(space.allows(rows.y) | (weights == 0)), Status.BROKEN_RULE),
        (method.check(), Status.BAD_SETTINGS),
        (status == Status.OK, status),
    )
    return _marks(status, rows, space)


def _train_on_host(
    method: Method[M], key: Array, rows: Rows, space: LabelSpace, default: Features | None
) -> tuple[M, Transform | None]:
    """Train a method that cannot be traced, and return its model and the transform of x."""
    name = type(method).__name__
    if is_traced((method, key, rows)):
        raise ValueError(f"{name} with a host learner cannot run under jit or vmap")
    if not method.supports.weights and np.ptp(np.asarray(rows.weights)) > 0:
        raise ValueError(f"{name} takes only weights of 0 and 1")
    model, transform = _train(method, key, rows, space, default)
    return dataclasses.replace(model, **_marks(model.status, rows, space)), transform


def _marks(status: Any, rows: Rows, space: LabelSpace) -> dict[str, Any]:
    """Return a model's `status` and `class_shares` fields, the latter counted from the rows."""
    counts = matmul(rows.weights, one_hot_classes(space, rows.y, rows.x.dtype))[None]
    shares = (counts / segment_totals(counts, space.classes))[0]
    return {"class_shares": shares, "status": jnp.int32(status)}


def fit_batches(method: Method[M], key: Array, batches: Batches, mesh: Mesh | None) -> M:
    """Fit a method block by block if it can stream, and else to all the rows at once.

    A streamed fit takes its preparation from the moments that the first pass found.
    """
    survey, preparation = batches.survey, batches.preparation
    space, columns, encoding = survey.space, survey.columns, None
    require_probabilities(method, space)
    if not method.supports.streaming:
        return fit_rows(method, key, Problem(batches.gather(), space, preparation), mesh)

    if preparation.encoder is not None:
        encoding, columns = preparation.encoder.fit_stream(columns)
    scaler = columns.scaler(features_of(method, preparation.default), survey.dtype)
    prepare = in_turn(encoding, scaler)

    width = len(columns.mean)
    given = (method, key, space, (survey.count, width), survey.dtype)
    try:
        planned: Any = plan(*given, held=block_rows(width))
    except NeedsRowsError:  # for a large group's table of joint classes
        planned = plan(*given, batches.combinations(), held=block_rows(width))
    model = planned.train_batches(key, batches, prepare, mesh)
    return finished(model, space, len(survey.columns.mean), survey.dtype, prepare)
