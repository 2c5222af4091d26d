"""These functions predict labels, probabilities, joints and sets from any model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import (
    FitError,
    as_features,
    check_choice,
    check_count,
    raise_if_failed,
)
from slem_jax.core.fitting.answers import (
    JOINT,
    PROBABILITIES,
    Decision,
    answer_checked,
    as_decision,
    blocks_of,
    join_answers,
    precision_of,
)
from slem_jax.core.fitting.batches import BLOCK_CELLS
from slem_jax.core.fitting.promises import Combinations, at_exact_match, at_recall, sets_at
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.joint.joint import Joint, as_known
from slem_jax.core.labels.space import check_rules, split_targets
from slem_jax.core.pytree import is_traced
from slem_jax.tables.model import TableModel

MOST_COMBINATIONS = 4096  # in a set; the search holds a table of the classes for each


def predict(
    model: Any,
    x: Any,
    *,
    loss: str = "subset",
    known: Any = None,
    balance: Any = (),
    costs: Any = None,
    at_least: Mapping[str, float] | None = None,
    mesh: Mesh | None = None,
) -> Any:
    """Predict labels, (n, q).

    Args:
        model: The result of `fit` or `load`.
        x: Features, (n, d). A model fitted on a `Dataset` also takes a DataFrame, matches its
            columns by name, and returns a DataFrame of class names. It also answers a dict,
            which is one row, with a dict, and a list of dicts with a list.
        loss: What to be best at: "subset" (exact match), "hamming", or "f1" for binary targets.
        known: Labels that are known already, which then inform the others: (n, q) integers with
            -1 where unknown, or some label columns by name, as x has them, blank where unknown.
        balance: Targets, by number or name, in which to be best at balanced accuracy, so that
            rare classes are found. The other targets' labels do not change.
        costs: Pick the labels of least expected cost. For some targets, by number or name, a
            matrix of true class by predicted class, or a dict such as `{"fatal": 10}` of what
            missing a class costs. Any other error costs 1.
        at_least: A promise about new rows like those that the model held out. With
            `{"exact_match": 0.9}` it declines the rows that it is least sure of, so that the others
            are right 90% of the time, with 90% confidence. A declined row is -1, or blank in a
            table. With `{"recall": 0.9}` it turns on enough binary labels to find 90% of a row's
            own, on average over the rows that have any. It goes with none of the four above.
        mesh: Devices to spread the rows over.

    Under jit and vmap nothing can raise, so a failed model or a row with NaN gives -1.

    >>> sj.predict(model, x, loss="hamming").shape
    (60, 3)
    """
    check_model(model)
    decision, costs = as_decision(model.space, model.names, loss, balance, costs)
    if decision.balance and model.class_shares is None:
        raise ValueError("this model's file is too old to hold the classes' shares; fit it again")
    if at_least is None:
        labels = _answer(model, x, decision, known, mesh, costs)
    elif decision != Decision() or costs is not None or known is not None:
        raise ValueError("at_least decides by itself: give it no loss, known, balance or costs")
    else:
        query, level = as_promise(model, at_least)
        labels = _answer(model, x, query, None, mesh, level)[0]
    return model.present(labels, x) if isinstance(model, TableModel) else labels


def predict_proba(
    model: Any, x: Any, *, known: Any = None, mesh: Mesh | None = None
) -> list[Array]:
    """Return the classes' probabilities, as one (n, K_j) array for each target.

    Under jit and vmap, a failed model or a row with NaN gives NaN, where `predict` gives -1.

    Args:
        model: The result of `fit` or `load`.
        x: Features, (n, d), or a table or dicts of them, as `predict` takes.
        known: Labels that are known already, which then inform the others: (n, q) integers with -1
            where unknown, or some targets' columns by name, blank where unknown.
        mesh: Devices to spread the rows over.

    >>> [p.shape for p in sj.predict_proba(model, x)]
    [(60, 3), (60, 2), (60, 4)]
    """
    check_model(model)
    with precision_of(model):
        return split_targets(model.space, _answer(model, x, PROBABILITIES, known, mesh))


def probability_table(model: Any, x: Any, *, known: Any = None) -> Any:
    """Return `predict_proba` as a DataFrame, with columns (label, class) and the index of x.

    Args:
        model: The result of `fit` or `load`.
        x: Features, (n, d), or a table or dicts of them, as `predict` takes.
        known: Labels that are known already, which then inform the others: (n, q) integers with -1
            where unknown, or some targets' columns by name, blank where unknown.

    >>> sj.probability_table(model, x)["y2"].shape
    (60, 4)
    """
    import pandas as pd

    values = np.hstack(predict_proba(model, x, known=known))
    names = [(label, c) for label, own in zip(model.label_names, model.class_names) for c in own]
    index = x.index if isinstance(x, pd.DataFrame) else None
    return pd.DataFrame(values, index, pd.MultiIndex.from_tuples(names, names=["label", "class"]))


def predict_joint(model: Any, x: Any, *, known: Any = None, mesh: Mesh | None = None) -> Joint:
    """Return the joint distribution of each row's labels. It works under jit, vmap and grad.

    The joint's `decide` may differ from `predict` where the model has its own decoder, as LOMP is.

    Args:
        model: The result of `fit` or `load`.
        x: Features, (n, d), or a table or dicts of them, as `predict` takes.
        known: Labels that are known already, which then inform the others: (n, q) integers with -1
            where unknown, or some targets' columns by name, blank where unknown.
        mesh: Devices to spread the rows over.

    >>> sj.predict_joint(model, x).log_prob(y).shape
    (60,)
    """
    check_model(model)
    names = model.names if isinstance(model, TableModel) else model.space.names
    return dataclasses.replace(_answer(model, x, JOINT, known, mesh), named=names)


def predict_sets(
    model: Any, x: Any, coverage: float = 0.9, *, per: str = "target", mesh: Mesh | None = None
) -> list[Array]:
    """Return the classes that cannot be ruled out: one boolean (n, K_j) array for each target.

    No set is empty. With too few held-out rows for the coverage, a set holds every class.

    Args:
        model: A model that held rows out from itself, such as a `Calibrated` or an `AutoSLEM`.
        x: Features, (n, d), or a table or dicts of them, as `predict` takes.
        coverage: The chance that a set holds the true class, over new rows like the held-out ones.
        per: With "target" that holds on average over all rows. With "class" it holds among the
            rows of each class, so that rare classes are covered too.
        mesh: Devices to spread the rows over.

    >>> calibrated = sj.fit(sj.SLEM(calibrate=True), key, x, y)
    >>> bool(sj.predict_sets(calibrated, x, coverage=0.9)[0].any(axis=1).all())
    True
    """
    check_choice("per", per, ("target", "class"))
    check_promise(model, "coverage", coverage, "targets" if per == "target" else "classes")
    with precision_of(model):
        p = _answer(model, x, PROBABILITIES, None, mesh)
        return split_targets(model.space, sets_at(model.space, model.thresholds, p, coverage, per))


def predict_combinations(
    model: Any, x: Any, coverage: float = 0.9, most: int = 100, *, mesh: Mesh | None = None
) -> tuple[Array, Array]:
    """Return the whole rows of labels that cannot be ruled out, likeliest first.

    Args:
        model: A model that held rows out from itself, such as a `Calibrated` or an `AutoSLEM`.
        x: Features, (n, d), or a table or dicts of them, as `predict` takes.
        coverage: The chance that a set holds the true row, over new rows like the held-out ones.
        most: The most combinations to list for a row.
        mesh: Devices to spread the rows over.

    Returns:
        The class numbers, (n, most, q), padded with -1; and for each row whether its set is whole.
        Where it is not, `most` has cut it, and the promise does not hold for what is listed.

    >>> calibrated = sj.fit(sj.SLEM(calibrate=True), key, x, y)
    >>> [part.shape for part in sj.predict_combinations(calibrated, x, most=5)]
    [(60, 5, 3), (60,)]
    """
    check_promise(model, "coverage", coverage, "rows")
    check_count("most", most)
    if most > MOST_COMBINATIONS:
        raise ValueError(f"most is {most:,}, past the limit of {MOST_COMBINATIONS:,}")
    return _answer(model, x, Combinations(most), None, mesh, coverage)[0]


def as_promise(model: Any, at_least: Any) -> tuple[Any, Any]:
    """Check the `at_least` of `predict`. Return the query that keeps the promise, and its level."""
    if not isinstance(at_least, Mapping) or len(at_least) != 1:
        raise ValueError("at_least takes one promise: {'exact_match': 0.9} or {'recall': 0.9}")
    ((name, level),), space = at_least.items(), model.space
    check_choice("the promise of at_least", name, ("exact_match", "recall"))
    if name == "exact_match":
        check_promise(model, name, level, "confident")
        return at_exact_match, level
    with jax.core.eval_context():
        if set(space.classes) != {2} or not space.allows(np.ones(space.n_dims, int)):
            raise ValueError("a recall needs binary targets, and rules that let all be on at once")
    check_promise(model, name, level, "recall")
    return at_recall, level


def check_promise(model: Any, name: str, level: Any, table: str) -> None:
    """Require a share between 0 and 1, and a model that has this table of `Thresholds`."""
    check_model(model)
    if not is_traced(level) and not 0 < level < 1:
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.9, not {level}")
    if model.thresholds is None:
        raise ValueError(
            "a promise needs a model that held training rows out from itself, and this one has no "
            "record of any; fit Calibrated(method), AutoSLEM(), SLEM or ILFCompo with "
            "calibrate=True, or NeuralSLEM with validation=0.2"
        )
    if getattr(model.thresholds, table) is None:
        raise ValueError(
            "this model's file is too old to hold what that promise needs; fit it again"
        )


def check_model(model: Any) -> None:
    """Require one model, whose fit succeeded."""
    if not isinstance(model, Model | TableModel) or model.space is None:
        raise TypeError(f"model must be the result of fit or load, not {type(model).__name__}")
    if np.ndim(model.status) != 0:
        raise ValueError("this is a batch of models; use jax.vmap(lambda m: predict(m, x))(models)")
    if not is_traced(model.status):
        raise_if_failed(model.status, "this model's fit failed: ")


def _failed(answer: Any) -> Any:
    """Tell on the host which rows of an answer are NaN, or have labels of -1."""
    if isinstance(answer, Joint):
        return np.isnan(np.asarray(answer.parts[0].gates)[:, 0])
    if isinstance(answer, tuple):  # a promise, in which -1 means something else
        return np.asarray(answer[1])
    return ~(np.asarray(answer) >= 0).all(axis=1)


def _answer(model: Any, x: Any, what: Any, known: Any, mesh: Mesh | None, costs: Any = None) -> Any:
    """Check x and the known labels, and return the model's answer to the query `what`.

    A large sparse x is answered in blocks. `costs` holds the query's numbers: a decision's costs,
    or a promise's level. Unless it is traced, an answer that is not finite raises `FitError`.
    """
    if scipy.sparse.issparse(x) and x.shape[0] > (size := BLOCK_CELLS // x.shape[-1] + 1):
        blocks = blocks_of((x.tocsr(), known), size)
        with precision_of(model):
            return join_answers([_answer(model, b, what, own, mesh, costs) for b, own in blocks])
    if isinstance(model, TableModel):
        model, x, known = model.inner, model.read(x), model.read_known(known, x)
    x = as_features(model.accept(x), dtype=np.dtype(model.dtype), missing=True)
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
