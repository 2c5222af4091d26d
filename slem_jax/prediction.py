"""Labels, probabilities, joints and sets, for every model."""

from typing import Any

import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import FitError, as_features, raise_if_failed, refuse_blank
from slem_jax.core.fitting.answers import (
    JOINT,
    PROBABILITIES,
    Decision,
    answer_checked,
    as_decision,
    join_answers,
    precision_of,
)
from slem_jax.core.fitting.batches import BLOCK_CELLS
from slem_jax.core.fitting.promises import sets_at
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.joint.joint import Joint, as_known
from slem_jax.core.labels.space import check_rules, split_targets
from slem_jax.core.pytree import is_traced
from slem_jax.tables.cells import is_frame
from slem_jax.tables.model import TableModel

BLANK_ROWS = 32  # among fewer rows, a column may well be missing in every one


def predict(
    model: Model,
    x: Any,
    *,
    loss: str = "subset",
    known: Any = None,
    balance: Any = (),
    costs: Any = None,
    mesh: Mesh | None = None,
) -> Any:
    """Predict labels, (n, q).

    Args:
        model: From `fit` or `load`.
        x: Features, (n, d). A model fitted on a `Dataset` also takes a DataFrame, matches its
            columns by name, and returns a DataFrame of class names. Likewise it answers a dict,
            which is one row, with a dict, and a list of dicts with a list.
        loss: What to be best at: "subset" (exact match), "hamming", or "f1" for binary labels.
        known: Labels that are known already, which then inform the others: (n, q) integers with
            -1 where unknown, or some label columns by name, as x has them, blank where unknown.
        balance: Targets, by number or name, in which to be best at balanced accuracy, so that
            rare classes are found. The other targets' labels do not change.
        costs: Pick the labels of least expected cost. For some targets, by number or name, a
            matrix of true class by predicted class, or a dict such as `{"fatal": 10}` of what
            missing a class costs. Any other error costs 1.
        mesh: Devices to spread the rows over.
    Under jit and vmap nothing can raise, so a failed model or a row with NaN gives -1.

    >>> sj.predict(model, x, loss="hamming").shape
    (60, 3)
    """
    check_model(model)
    decision, costs = as_decision(model.space, model.names, loss, balance, costs)
    if decision.balance and model.class_shares is None:
        raise ValueError("this model's file is too old to hold the classes' shares; fit it again")
    labels = _answer(model, x, decision, known, mesh, costs)
    return model.present(labels, x) if isinstance(model, TableModel) else labels


def predict_proba(
    model: Model, x: Any, *, known: Any = None, mesh: Mesh | None = None
) -> list[Array]:
    """Class probabilities: one (n, K_j) array a target. NaN where `predict` gives -1.

    >>> [p.shape for p in sj.predict_proba(model, x)]
    [(60, 3), (60, 2), (60, 4)]
    """
    check_model(model)
    with precision_of(model):
        return split_targets(model.space, _answer(model, x, PROBABILITIES, known, mesh))


def probability_table(model: Model, x: Any, *, known: Any = None) -> Any:
    """`predict_proba` as a DataFrame, with columns (label, class) and the index of x.

    >>> sj.probability_table(model, x)["y2"].shape
    (60, 4)
    """
    import pandas as pd

    values = np.hstack(predict_proba(model, x, known=known))
    names = [(label, c) for label, own in zip(model.label_names, model.class_names) for c in own]
    index = x.index if isinstance(x, pd.DataFrame) else None
    return pd.DataFrame(values, index, pd.MultiIndex.from_tuples(names, names=["label", "class"]))


def predict_joint(model: Model, x: Any, *, known: Any = None, mesh: Mesh | None = None) -> Joint:
    """The joint distribution of each row's labels. It works under jit, vmap and grad.

    Its `decide` may differ from `predict` where the model has a way of its own, as LOMP is.

    >>> sj.predict_joint(model, x).log_prob(y).shape
    (60,)
    """
    check_model(model)
    return _answer(model, x, JOINT, known, mesh)


def predict_sets(
    model: Model, x: Any, coverage: float = 0.9, *, mesh: Mesh | None = None
) -> list[Array]:
    """For each target, the classes that cannot be ruled out: one bool (n, K_j) array each.

    Over new rows like the training rows, each target's sets hold the true class with a chance
    of about `coverage`, or more if the likeliest class alone does better. No set is empty.

    >>> calibrated = sj.fit(sj.SLEM(calibrate=True), key, x, y)
    >>> bool(sj.predict_sets(calibrated, x, coverage=0.9)[0].any(axis=1).all())
    True
    """
    check_model(model)
    check_coverage(model, coverage)
    assert model.thresholds is not None
    with precision_of(model):
        p = _answer(model, x, PROBABILITIES, None, mesh)
        return split_targets(model.space, sets_at(model.space, model.thresholds, p, coverage))


def check_coverage(model: Model, coverage: float) -> None:
    """Require a model that can give sets, and a share."""
    if not is_traced(coverage) and not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage}")
    if model.thresholds is None:
        raise ValueError(
            "sets need a model that held training rows out from itself, and this one has no record "
            "of any; fit AutoSLEM(), SLEM or ILFCompo with calibrate=True, or NeuralSLEM with "
            "validation=0.2"
        )


def check_model(model: Model) -> None:
    """Require one model, whose fit succeeded."""
    if not isinstance(model, Model | TableModel) or model.space is None:
        raise TypeError(f"model must be the result of fit or load, not {type(model).__name__}")
    if np.ndim(model.status) != 0:
        raise ValueError("this is a batch of models; use jax.vmap(lambda m: predict(m, x))(models)")
    if not is_traced(model.status):
        raise_if_failed(model.status, "this model's fit failed: ")


def _failed(answer: Any) -> np.ndarray:
    """Tell on the host which rows of an answer are NaN, or have labels of -1."""
    if isinstance(answer, Joint):
        return np.isnan(np.asarray(answer.parts[0].gates)[:, 0])
    return ~(np.asarray(answer) >= 0).all(axis=1)


def _answer(
    model: Model, x: Any, what: Decision | str, known: Any, mesh: Mesh | None, costs: Any = None
) -> Any:
    if (
        scipy.sparse.issparse(x)
        and x.ndim == 2
        and x.shape[0] > (size := BLOCK_CELLS // x.shape[1] + 1)
    ):
        x, spans = x.tocsr(), (slice(at, at + size) for at in range(0, x.shape[0], size))
        with precision_of(model):
            each = ((x[span], None if known is None else known[span]) for span in spans)
            return join_answers(
                [_answer(model, block, what, own, mesh, costs) for block, own in each]
            )
    is_array = hasattr(x, "shape") and not is_frame(x)
    if isinstance(model, TableModel):
        model, x, known = model.inner, model.read(x), model.read_known(known, x)
    x = as_features(model.accept(x), dtype=np.dtype(model.dtype), missing=True)
    if is_array:
        refuse_blank(x, BLANK_ROWS)
    if x.shape[1] != model.n_features:
        raise ValueError(f"x has {x.shape[1]} features, but the model has {model.n_features}")
    if known is not None:
        check_rules(model.space, known := as_known(known, model.space, x.shape[:1]), "known")
    with precision_of(model):
        answer = answer_checked(model, x, what, known, mesh, costs)
    if not is_traced(answer) and (bad := _failed(answer)).any():
        also = "" if known is None else ", or are its known labels a combination that it lacks"
        raise FitError(
            f"the model's output for row {int(bad.argmax())} is not finite; "
            f"are its features far outside the range of the training rows{also}?"
        )
    return answer
