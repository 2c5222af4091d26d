"""Which of the user's columns each target depends on."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from slem_jax.baselines.chains import host_random
from slem_jax.core.checks import as_features, check_count, check_key
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.labels.space import as_labels
from slem_jax.core.notices import listing, notify
from slem_jax.prediction import check_model, predict, predict_proba
from slem_jax.tables.cells import is_frame
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.model import TableModel, as_table_model, read_frame
from slem_jax.tables.table import Table

BUDGET = 2**16  # about how many altered rows are predicted, by default
_FEWEST_ROWS, _MOST_ROWS = 64, 4096  # fewer give mostly noise, and more add little
_FLOOR = 1e-4  # on probabilities, so that a few rows cannot decide


def importances(
    model: Model, key: Array, data: Any, y: Any = None, *, rows: int | None = None
) -> Any:
    """Measure how much each target's log loss rises when one column is shuffled among the rows.

    A category's one-hot columns move together. Columns that stand in for each other share their
    importance. Prefer rows that the model has not seen: on its own, memorised noise counts too.

    Args:
        model: A fitted model. If it has no probabilities, the rise in its error rate is given.
        key: A PRNG key, which picks and shuffles the rows.
        data: A `Dataset`, a DataFrame that has the labels too, or an array of features, (n, d).
        y: The classes, (n, q), if `data` is an array.
        rows: How many rows to use. By default up to 4,096 are, and fewer with many columns.

    Returns:
        A DataFrame with a row for each of your columns and a column for each target, which is NaN
            if no row has its label.

    >>> sj.importances(model, key, x, y).shape
    (4, 3)
    """
    import pandas as pd

    check_model(model)
    schema = as_table_model(model).schema
    columns, random = schema.columns, host_random(check_key(key))
    x, y = _coded(model, data, y)
    labels, model = list(model.label_names), as_table_model(model).inner
    if rows is None:
        rows = min(max(BUDGET // len(columns), _FEWEST_ROWS), _MOST_ROWS)
    check_count("rows", rows, 2)
    if len(x) < 2:
        raise ValueError(f"importances shuffle a column among 2 rows or more, and got {len(x)}")
    picked = random.permutation(len(x))[:rows]
    x, y = x[picked], y[picked]
    counted = (y >= 0) & (y < np.array(model.space.classes))
    scored = counted.any(axis=0)
    if blank := [repr(label) for label, has_rows in zip(labels, scored) if not has_rows]:
        notify(f"importances are NaN for {listing(blank)}: no row has a class that the model knows")

    def losses(x: np.ndarray) -> np.ndarray:
        """Give each target's mean loss on these features, (q,)."""
        try:
            each = zip(jax.device_get(predict_proba(model, x)), np.where(counted, y, 0).T)
            values = -np.log(np.maximum([p[np.arange(len(x)), c] for p, c in each], _FLOOR)).T
        except NotImplementedError:
            values = np.asarray(predict(model, x)) != y
        return np.sum(values * counted, axis=0) / np.maximum(counted.sum(axis=0), 1)

    baseline, other, rises = losses(x), np.roll(x, 1, axis=0), []
    for span in schema.spans:
        altered = x.copy()
        altered[:, span] = other[:, span]
        rises.append(losses(altered) - baseline)
    index = pd.Index([column.name for column in columns], name="column")
    return pd.DataFrame(np.where(scored, rises, np.nan), index, labels)


def _coded(model: Any, data: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Give the features and the labels of the rows as the model codes them."""
    schema, of_table = as_table_model(model).schema, isinstance(model, TableModel)
    if isinstance(data, Dataset):
        if not of_table:
            return _coded(model, data.x, data.y)
        if dataclasses.replace(data.schema, spelling=schema.spelling) == schema and len(data.y):
            return schema.code(data.take(slice(None)).values), data.y
        data = data.to_frame()
    if is_frame(data) and y is None:
        Table.of(data).require(schema.label_columns, "a target of the model")
        x = schema.code(read_frame(schema.read_features, data, schema))
        return x, read_frame(schema.read_labels, data, schema)
    if y is None:
        raise TypeError("y is required unless data is a Dataset or a DataFrame")
    x = model.read(data) if of_table else model.accept(data)
    if getattr(model, "row_shape", None):
        raise ValueError("importances are for the columns of a table, and x has more axes")
    x, y = np.asarray(as_features(x, missing=True)), as_labels(y, model.space)[0]
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows, but y has {len(y)}")
    return x, y
