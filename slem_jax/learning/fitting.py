"""`fit`, and the one road from checked rows to a model, which folds and sweeps take too.

The steps are: check (problem.py), encode, plan on the host, and then scale and train on the device.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from slem_jax._core.checks import check_key
from slem_jax._core.devices import devices_of, following
from slem_jax._core.linalg import matmul
from slem_jax._core.memory import require_memory
from slem_jax._core.padding import training_size
from slem_jax._core.programs import is_eager, program
from slem_jax._core.pytree import cast, is_traced
from slem_jax._core.rows import Rows, gather, replicate, rows_over, shard_rows
from slem_jax._core.status import Status, first_failure, raise_if_failed
from slem_jax._core.weights import with_mean_one
from slem_jax.features.base import Features, Transform
from slem_jax.features.encoding import Encoding
from slem_jax.features.scaling import Standardise
from slem_jax.labels.grouping import NeedsRowsError
from slem_jax.labels.segments import segment_totals
from slem_jax.labels.space import LabelSpace, in_space, one_hot_classes
from slem_jax.learning.batches import Batches, as_batches, block_rows
from slem_jax.learning.extras import FEW_CLASSES, Chooses, CompilesItself, Pads, Streams, space_for
from slem_jax.learning.preparation import Preparation, Prepared, features_of, fit_features
from slem_jax.learning.problem import (
    Problem,
    check_problem,
    not_a_pytree,
    require_method,
    require_probabilities,
    usable_rows,
)
from slem_jax.learning.protocol import M, Method, Model

_NEARLY = 1.1  # a workspace that grows in proportion to the rows still has a fixed part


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
        x: Features, (n, d), which are scaled unless you gave the method a kernel, a network or a
            learner. Or a `Dataset`, without `y`: then the model predicts from tables, in their own
            class names, and partly labelled rows train too. Or `Batches`, for more rows than fit in
            memory.
        y: Classes numbered from 0, (n, q).
        space: Each dimension's number of classes. It is read from `y` by default, so it must be
            given when `y` is traced.
        weights: One a row. Only their ratios count, and a weight of 0 drops the row. With a
            `Dataset`, this and the next two may follow either `data.y` or the table that was read.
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
    key, batches = check_key(key), None
    require_method(method)
    if y is None or scipy.sparse.issparse(x):
        batches = _batches_to_read(method, key, x, y, space, weights, observed, groups)
    if batches is None:
        with following(x):
            method, problem = check_problem(method, x, y, space, weights, observed, groups)
            model, frontend = fit_rows(method, key, problem, mesh), problem.frontend
            if frontend is None and is_traced(given := problem.rows.x):  # as `check_columns` does
                blank = jnp.isnan(given).all(axis=0).any()
                model = dataclasses.replace(
                    model, status=jnp.where(blank, jnp.int32(Status.BAD_FEATURES), model.status)
                )
    else:
        with jax.core.eval_context():  # the host drives this fit, even inside a user's jit
            model, frontend = _fit_batches(method, key, batches, mesh), batches.frontend
    if not is_traced(model.status):
        raise_if_failed(model.status)
        model._report()
    return model if frontend is None else frontend.attach(model)


def fit_rows(
    method: Method[M], key: Array, problem: Problem, mesh: Mesh | None = None, planned: bool = False
) -> M:
    """Fit a method to checked rows. It may have been `planned` already, for several folds."""
    if isinstance(method, Chooses):
        best, chosen = method.choose(key, problem)
        model = fit_rows(best, key, problem, mesh)
        return dataclasses.replace(model, choices=(*model.choices, *chosen.items()))

    rows, space, preparation = problem.rows, problem.space, problem.preparation
    n_features, dtype, encoding = rows.x.shape[1], rows.x.dtype, None
    if rows.observed is not None:
        rows = usable_rows(method, rows)
    if not is_traced(rows.weights) and 0 < np.count_nonzero(rows.weights) < len(rows.x):
        rows = rows.take(np.flatnonzero(rows.weights))
    if preparation.encoder is not None:
        encoding, rows = preparation.encode(rows, space)

    if not planned:
        readable = None if is_traced(rows[1:]) else rows
        method = plan(method, key, space, rows.x.shape, dtype, readable, mesh=mesh)
    if method.supports.tracing:
        model, transform = _train_traceable(method, key, rows, space, preparation.default, mesh)
    else:
        model, transform = _train_on_host(method, key, rows, space, preparation.default)
    prepared = Prepared(encoding, transform, n_features)
    return prepared.attach(model, space, dtype)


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
    """Fix the shapes and the settings' float type, and refuse a fit that is too large.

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
    """Train as one program, or let the method compile its own."""
    eager = is_eager() and not is_traced(rows)
    pads = isinstance(method, Pads) and method.takes_padding
    if eager and pads:
        rows = rows.padded(training_size(len(rows.x)))
    on_one_device = mesh is None and len(devices_of((method, key, rows))) <= 1
    if eager and on_one_device and isinstance(method, CompilesItself) and method.compiles_itself:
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
    """Train on the first `count` rows."""
    # Under a user's jit the rows may be constants, and XLA takes minutes to fold large ones.
    rows = jax.tree.map(lambda part: part[:count], jax.lax.optimization_barrier(rows))
    with rows_over(mesh):
        model, transform = gather(_train(method, key, rows, space, default))
    marks = _judge(method, model.status, rows, space)
    return dataclasses.replace(model, **marks), transform


def _train(
    method: Method[M], key: Array, rows: Rows, space: LabelSpace, default: Features | None
) -> tuple[M, Transform | None]:
    features, rows = (
        features_of(method, default),
        rows._replace(weights=with_mean_one(rows.weights)),
    )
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
    """A model's classes' shares, and its status, which tells of any bad input that tracing hid."""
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
    name = type(method).__name__
    if is_traced((method, key, rows)):
        raise ValueError(f"{name} with a host learner cannot run under jit or vmap")
    if not method.supports.weights and np.ptp(np.asarray(rows.weights)) > 0:
        raise ValueError(f"{name} takes only weights of 0 and 1")
    model, transform = _train(method, key, rows, space, default)
    return dataclasses.replace(model, **_marks(model.status, rows, space)), transform


def _marks(status: Any, rows: Rows, space: LabelSpace) -> dict[str, Any]:
    counts = matmul(rows.weights, one_hot_classes(space, rows.y, rows.x.dtype))[None]
    shares = (counts / segment_totals(counts, space.classes))[0]
    return {"class_shares": shares, "status": jnp.int32(status)}


def _batches_to_read(
    method: Method, key: Array, x: Any, y: Any, space: Any, weights: Any, *per_row: Any
) -> Batches | None:
    """The batches that were given; or those of a large sparse x, if the method can stream it."""
    batches = as_batches(x, y, space, weights)
    plain = all(part is None for part in per_row) and not is_traced((method, key, y, weights))
    if y is not None:
        return batches if plain and isinstance(method, Streams) and method.streams else None
    if batches is not None and (weights is not None or not plain):
        raise ValueError("a fit on batches cannot be traced, and takes its weights from them")
    return batches


def _fit_batches(method: Method[M], key: Array, batches: Batches, mesh: Mesh | None) -> M:
    """`fit_rows`, with the preparation taken from the survey's moments; or on all the rows."""
    survey, preparation = batches.survey, Preparation()
    space, columns, n_features = survey.space, survey.columns, len(survey.columns.mean)
    if batches.frontend is not None:
        preparation = Preparation.of_table(batches.frontend, Standardise(), columns.gaps > 0)
    require_probabilities(method, space)
    if not (isinstance(method, Streams) and method.streams):
        return fit_rows(method, key, Problem(batches.gather(), space, preparation), mesh)

    encoding = None
    if (encoder := preparation.encoder) is not None:  # which only flags gaps: text is not streamed
        columns, encoding = columns.flagged(np.array(encoder.gappy)), Encoding((), (), encoder)
    transform = columns.scaler(features_of(method, preparation.default), survey.dtype)
    prepared = Prepared(encoding, transform, n_features)

    width = len(columns.mean)
    given = (method, key, space, (survey.count, width), survey.dtype)
    try:
        planned: Any = plan(*given, held=block_rows(width))
    except NeedsRowsError:  # for a large group's table of joint classes
        planned = plan(*given, batches.combinations(), held=block_rows(width))
    return prepared.attach(planned.train_batches(key, batches, prepared, mesh), space, survey.dtype)
