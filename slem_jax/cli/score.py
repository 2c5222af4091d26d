"""`slem score`."""

import numpy as np

from slem_jax import prediction
from slem_jax.cli import options
from slem_jax.cli.options import start_reading, table_pieces
from slem_jax.cli.output import Verdict, print_json, print_table, print_verdict, score_by_hamming
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, available
from slem_jax.core.metrics.labels import ClassCounts
from slem_jax.core.notices import notify
from slem_jax.evaluate import results
from slem_jax.persist.archive import load
from slem_jax.tables.model import as_table_model
from slem_jax.tables.readers import ENCODING


def score(
    model_file: options.ModelFile,
    data: options.Data,
    loss: options.Loss = "subset",
    balance: options.Balance = None,
    cost: options.Costs = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    encoding: options.Encoding = ENCODING,
    sheet: options.Sheet = None,
    as_json: options.Json = False,
) -> None:
    """Score a saved model on a file that has the labels, beside the majority guess."""
    model = as_table_model(load(model_file))
    schema, classes = model.schema, np.array(model.space.classes)
    balanced = model.names.targets(options.split_list(balance or []))
    costs = options.numbered_costs(cost, model, str(loss))
    truths, blocks, reading = [], [], start_reading(schema, missing, decimal, dates)
    for table in table_pieces(data, schema, encoding, sheet):
        table.require(schema.label_columns, "a label of the model")
        y, x = schema.read_labels(table, reading), model.code(table, reading)
        joint = prediction.predict_joint(model.inner, x)
        log_prob = np.array(joint.log_prob(np.minimum(y, classes - 1)))
        log_prob[(y == classes).any(axis=1)] = -np.inf
        labels = prediction.predict(model.inner, x, loss=str(loss), balance=balanced, costs=costs)
        blocks.append((labels, np.hstack(joint.marginals()), log_prob))
        truths.append(y)
    reading.tally.report()
    y, ours = np.concatenate(truths), results.Outputs(*map(np.concatenate, zip(*blocks)))
    if not (n_rows := int((y >= 0).any(axis=1).sum())):
        raise ValueError(f"no row of {data} has a label")

    by_hamming = score_by_hamming(model.space, y, ours.probabilities, np.ones(len(y)))

    # Where labels occur that the model has never seen, one more class stands for them all.
    unseen = (y == classes).any(axis=0)
    space, ends = LabelSpace(classes + unseen), np.cumsum(classes)[unseen]
    metrics = {name: KNOWN_METRICS[name] for name in available(space.classes, True)}
    ours = ours._replace(probabilities=np.insert(ours.probabilities, ends, 0, axis=1))
    if model.class_shares is None:
        notify("this model's file is too old to hold its classes' shares, so these are the data's")
        shares = results.class_shares(space, y, np.ones(len(y)))
    else:
        shares = np.insert(np.asarray(model.class_shares), ends, 0)
    guess = results.majority_outputs(space, shares, y)

    def scores_of(outputs: results.Outputs) -> dict[str, float]:
        scored = y, outputs, np.ones(len(y))
        return {n: results.score(metric, space, *scored) for n, metric in metrics.items()}

    scores, majority = scores_of(ours), scores_of(guess)
    counts = list(map(results.confusion, y.T, ours.labels.T, space.classes))
    guessed = list(map(results.confusion, y.T, guess.labels.T, space.classes))
    if as_json:
        accuracy = {n: ClassCounts.of(c).accuracy for n, c in zip(model.label_names, counts)}
        about = {"accuracy": accuracy, "rows": n_rows}
        print_json({"scores": scores, "majority": majority, **about})
        return
    lines = [
        [m.title, m.better, f"{scores[n]:.3f}", f"{majority[n]:.3f}"] for n, m in metrics.items()
    ]
    title = f"{model_file} on {data}: {n_rows:,} rows"
    print_table(title, ["metric", "better if", "score", "majority guess"], lines)
    traded = {*balanced, *(costs or {})}
    print_verdict(Verdict(model.label_names, counts, guessed, str(loss), traded, by_hamming))
