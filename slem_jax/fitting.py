"""`fit` makes a model from arrays, a table or batches, and is the one place to tell them apart."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import Status, check_key, raise_if_failed
from slem_jax.core.devices import following
from slem_jax.core.fitting.batches import Batches, as_batches
from slem_jax.core.fitting.problem import require_method
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.fitting.training import fit_batches, fit_rows
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import has_tracer, is_traced
from slem_jax.tables.dataset import Dataset, TableBatches, as_problem, named_probabilities
from slem_jax.tables.model import with_columns


def fit(
    method: Method,
    key: Array,
    x: Any,
    y: Any = None,
    *,
    space: LabelSpace | None = None,
    weights: Any = None,
    observed: Any = None,
    groups: Any = None,
    mesh: Mesh | None = None,
) -> Any:
    """Train `method` and return its model.

    Args:
        method: The way to learn, such as `SLEM()` or `AutoSLEM()`.
        key: A PRNG key, the only source of randomness.
        x: Features, (n, d), which are scaled unless you gave the method a kernel, a network or a
            learner. Or a `Dataset`, without `y`: then the model predicts from tables, in their own
            class names, and partly labelled rows train too. Or `Batches`, for more rows than fit in
            memory.
        y: Classes numbered from 0, (n, q).
        space: Each target's number of classes. It is read from `y` by default, so it must be
            given when `y` is traced.
        weights: A weight for each row, (n,). Only their ratios count, and a weight of 0 drops the
            row. With a `Dataset`, this and the next two may follow either `data.y` or the table
            that was read.
        observed: Booleans, (n, q), False where a label is missing. There `y` is ignored.
        groups: A value for each row, (n,), such as its subject. Where a method holds rows out to
            tune or calibrate itself, rows of one group stay together.
        mesh: Devices to share out the rows, for all but an exact kernel's solve. The rows may be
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
    x, y, space = named_probabilities(method, x, y, space)
    if y is None or scipy.sparse.issparse(x):
        batches = _batches_to_read(method, key, x, y, space, weights, observed, groups)
    if batches is None:
        with following(x):
            method, problem = as_problem(method, x, y, space, weights, observed, groups)
            model, preparation = fit_rows(method, key, problem, mesh), problem.preparation
        if has_tracer(given := problem.rows.x):  # as `check_columns` does for readable rows
            blank = jnp.isnan(given).all(axis=0).any()
            status = jnp.where(blank, Status.BAD_FEATURES, model.status)
            model = dataclasses.replace(model, status=status.astype(jnp.int32))
    else:
        with jax.core.eval_context():  # the host drives this fit, even inside a user's jit
            model, preparation = fit_batches(method, key, batches, mesh), batches.preparation
    if not is_traced(model.status):
        raise_if_failed(model.status)
        model.report()
    if isinstance(x, TableBatches):
        ranges = x.survey.columns.low, x.survey.columns.high
    elif isinstance(x, Dataset):
        ranges = np.fmin.reduce(given), np.fmax.reduce(given)
    else:  # the space that was given may have names
        return dataclasses.replace(model, space=space) if isinstance(space, LabelSpace) else model
    return with_columns(model, x.schema, preparation.encoder, ranges)


def _batches_to_read(
    method: Method, key: Array, x: Any, y: Any, space: Any, weights: Any, *per_row: Any
) -> Batches | None:
    """Return the given batches, or those of a large sparse x that can be streamed, or else None."""
    batches = as_batches(x, y, space, weights)
    plain = all(part is None for part in per_row) and not is_traced((method, key, y, weights))
    if y is not None:
        return batches if plain and method.supports.streaming else None
    if batches is not None and (weights is not None or not plain):
        raise ValueError("a fit on batches cannot be traced, and takes its weights from them")
    return batches
