"""`predict` and `predict_proba`, for every model."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax._core.checks import as_features
from slem_jax._core.pytree import is_traced
from slem_jax._core.rows import gather, map_rows, replicate, rows_over
from slem_jax._core.status import FitError, Status, raise_if_failed
from slem_jax.labels.decisions import check_loss, decide
from slem_jax.labels.grouping import marginals
from slem_jax.labels.space import split_dims
from slem_jax.learning.protocol import Model

PROBABILITIES = "probabilities"  # asked for in place of a loss
_HOST_BLOCK = 4096


def predict(model: Model, x: Any, *, loss: str = "subset", mesh: Mesh | None = None) -> Any:
    """Predict labels, (n, q).

    Args:
        model: From `fit` or `load`.
        x: Features, (n, d). A model fitted on a `Dataset` also takes a DataFrame, matches its
            columns by name, and returns a DataFrame of class names.
        loss: What to be best at: "subset" (exact match), "hamming", or "f1" for binary labels.
        mesh: Devices to spread the rows over.

    Under jit and vmap nothing can raise, so a failed model or a row with NaN gives -1.
    """
    check_model(model)
    check_loss(loss, model.space)
    labels = _answer(model, x, loss, mesh)
    return labels if model.frontend is None else model.frontend.present(labels, x)


def predict_proba(model: Model, x: Any, *, mesh: Mesh | None = None) -> list[Array]:
    """Class probabilities: one (n, K_j) array a dimension. NaN where `predict` gives -1."""
    check_model(model)
    with precision_of(model):
        return split_dims(model.space, _answer(model, x, PROBABILITIES, mesh))


def check_model(model: Model) -> None:
    """Require one model, whose fit succeeded."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be the result of fit or load, not {type(model).__name__}")
    if np.ndim(model.status) != 0:
        raise ValueError("this is a batch of models; use jax.vmap(lambda m: predict(m, x))(models)")
    if not is_traced(model.status):
        raise_if_failed(model.status, "this model's fit failed: ")


def precision_of(model: Model) -> contextlib.AbstractContextManager:
    """A float64 model stays one, even when loaded where float64 is off."""
    return jax.enable_x64(True) if model.dtype == "float64" else contextlib.nullcontext()


def _answer(model: Model, x: Any, what: str, mesh: Mesh | None) -> Array:
    if model.frontend is not None:
        x = model.frontend.read(x)
    x = as_features(x, dtype=np.dtype(model.dtype), missing=model.frontend is not None)
    if x.shape[1] != model.n_features:
        raise ValueError(f"x has {x.shape[1]} features, but the model has {model.n_features}")
    with precision_of(model):
        if not model.runs_on_host:
            model, x = replicate((model, x), mesh)
        answer = answer_checked(model, x, what, mesh)
        if not is_traced(answer) and (bad := ~(np.asarray(answer) >= 0).all(axis=1)).any():
            raise FitError(
                f"the model's output for row {int(bad.argmax())} is not finite; "
                "are its features far outside the range of the training rows?"
            )
    return answer


def answer_checked(model: Model, x: Array, what: str, mesh: Mesh | None = None) -> Array:
    """Labels under the loss `what`, or side-by-side probabilities, for checked inputs."""
    if len(x) == 0:
        if what == PROBABILITIES:
            return jnp.zeros((0, sum(model.space.classes)), model.dtype)
        return jnp.zeros((0, model.space.n_dims), jnp.int32)
    if not model.runs_on_host:
        return _answer_traced(model, x, what, mesh)
    if is_traced(x):
        raise ValueError("a model with a host learner cannot predict under jit or vmap")
    starts = range(0, len(x), _HOST_BLOCK)
    return jnp.concatenate([_answer_block(model, x[i : i + _HOST_BLOCK], what) for i in starts])


@functools.partial(jax.jit, static_argnames=("what", "mesh"))
def _answer_traced(model: Model, x: Array, what: str, mesh: Mesh | None) -> Array:
    with rows_over(mesh):
        answer = map_rows(
            lambda block: _answer_block(model, block, what), x, sum(model.layout.sizes)
        )
        answer = gather(answer)
    return jnp.where(model.status == Status.OK, answer, jnp.nan if what == PROBABILITIES else -1)


def _answer_block(model: Model, x: Array, what: str) -> Array:
    if model.frontend is not None:
        x = model.frontend.transform(x)
    if what == "subset":
        answer = model.decide(x)
    elif what == PROBABILITIES:
        answer = jnp.minimum(marginals(model.layout, model.distribution(x)), 1)
    else:
        answer = decide(model.layout, model.distribution(x), what)
    finite = jnp.all(jnp.isfinite(x), axis=1, keepdims=True)
    return jnp.where(finite, answer, jnp.nan if what == PROBABILITIES else -1)
