"""The command `slem score`."""

import dataclasses

import numpy as np

from slem_jax import prediction
from slem_jax.cli import options
from slem_jax.cli.output import Verdict, print_scores
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import further_metrics
from slem_jax.core.notices import notify
from slem_jax.evaluate.cross_validation import CrossValidation
from slem_jax.evaluate.results import Outputs, Truth, by_target, class_shares
from slem_jax.persist.archive import load
from slem_jax.tables.model import TableModel, as_table_model


def score(
    model_file: options.ModelFile,
    source: options.Source,
    deciding: options.Deciding,
    as_json: options.Json = False,
) -> None:
    """Score a saved model on a file that has the labels, beside the majority guess."""
    model = as_table_model(load(model_file))
    how, classes, blocks = deciding.arguments(model), np.array(model.space.classes), []
    for table, reading in source.rows_for(model):
        table.require(model.schema.label_columns, "a target of the model")
        y, x = model.schema.read_labels(table, reading), model.code(table, reading)
        joint = prediction.predict_joint(model.inner, x)
        log_prob = np.array(joint.log_prob(np.minimum(y, classes - 1)))
        log_prob[(y == classes).any(axis=1)] = -np.inf
        labels = prediction.predict(model.inner, x, **how)
        blocks.append((y, labels, np.hstack(joint.marginals()), log_prob))
    y, *outputs = map(np.concatenate, zip(*blocks))
    if not (n_rows := int((y >= 0).any(axis=1).sum())):
        raise ValueError(f"no row of {source.data} has a label")
    result, title = _as_one_fold(model, y, *outputs), f"{model_file} on {source.data}"
    verdict, about = Verdict.of(result, model.space, **how), {"rows": n_rows} if as_json else None
    print_scores(f"{title}: {n_rows:,} rows", result, verdict, about)


def _as_one_fold(
    model: TableModel, y: np.ndarray, labels: np.ndarray, p: np.ndarray, log_prob: np.ndarray
) -> CrossValidation:
    """Score a model's outputs for rows with the labels y, as if one fold had held them all out.

    Where a target has labels that the model has never seen, one more class stands for them all.
    """
    classes, ones = np.array(model.space.classes), np.ones(len(y))
    unseen = (y == classes).any(axis=0)
    space, ends = LabelSpace(classes + unseen), np.cumsum(classes)[unseen]
    if model.class_shares is None:
        notify("this model's file is too old to hold its classes' shares, so these are the data's")
        shares = class_shares(space, y, ones)
    else:
        shares = np.insert(np.asarray(model.class_shares), ends, 0)
    truth = Truth(space, y[None], ones[None], further_metrics(space.classes, True))
    ours = Outputs(*(own[None, None] for own in (labels, np.insert(p, ends, 0, axis=1), log_prob)))
    guess = truth.guess(shares[None])
    scores, majority = ({n: v[0] for n, v in truth.score(own).items()} for own in (ours, guess))
    names = dataclasses.replace(Names.numbered(space.classes), labels=model.label_names)
    return CrossValidation(
        scores, labels, np.zeros(len(y), int), by_target(model.space, p), majority,
        guess.labels[0, 0], y, ones, names, np.zeros(1),
    )  # fmt: skip
