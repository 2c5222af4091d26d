"""Between a table's label columns and class numbers."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from slem_jax._core.checks import suggest
from slem_jax.data.advice import Tally
from slem_jax.data.columns.base import Reading
from slem_jax.data.columns.category import match_categories, missing_cells
from slem_jax.data.columns.tokens import Tags
from slem_jax.data.readers.table import Raw, Table
from slem_jax.data.schema import Schema


def with_tag_labels(table: Table, columns: Iterable[Tags], reading: Reading) -> Table:
    """The table with a column of 0 and 1 for each tag of these columns."""
    added = []
    for tags in (tags for tags in columns if tags.name in table):
        flags = np.nan_to_num(tags.read(table[tags.name], reading), nan=-1).astype(np.int8)
        for name, codes in zip(tags.coded_names, flags.T):
            added.append(Raw(name, [0, 1], codes, table.places, "category"))
    return dataclasses.replace(table, columns=table.columns + added) if added else table


def code_labels(table: Table, schema: Schema, tally: Tally) -> np.ndarray:
    """A table's labels as classes: -1 for a blank or an absent column, and K_j for a new class."""
    table = with_tag_labels(table, schema.tag_labels, Reading(schema.spelling, tally=tally))
    y = np.full((len(table), len(schema.labels)), -1, np.int32)
    for classes, label in zip(y.T, schema.labels):
        if label.name in table:
            table.require([label.name], "a label of the model")
            found, unseen = match_categories(table[label.name], label.levels, schema.spelling)
            blank = missing_cells(table[label.name], schema.spelling)
            classes[:] = np.where((found < 0) & ~blank, len(label.levels), found)
            tally.add(f"label {label.name!r}: not a class of the model:", unseen)
    return y


def code_all_labels(table: Table, schema: Schema, tally: Tally) -> np.ndarray:
    """`code_labels` for a table that must have every label column."""
    table.require(schema.label_columns, "a label of the model")
    return code_labels(table, schema, tally)


def code_known_labels(table: Table, schema: Schema, tally: Tally) -> np.ndarray:
    """`code_labels` for a table of nothing but labels, each a class of the model or blank."""
    labels = {*schema.label_columns, *schema.names.labels}
    if others := [name for name in table.names if name not in labels]:
        raise ValueError(f"{others[0]!r} is known, but is no label; {suggest(others[0], labels)}")
    y = code_labels(table, schema, tally)
    for tags in (tags for tags in schema.tag_labels if tags.name in table):
        blank = missing_cells(table[tags.name], schema.spelling)
        y[np.ix_(blank, np.array(schema.label_columns[tags.name]))] = -1
    for classes, label in zip(y.T, schema.labels):
        if (new := classes == len(label.levels)).any():
            raw, row = table[label.name], int(new.argmax())
            raise ValueError(
                f"{raw.place(row)}: {str(raw.cells()[row])!r} is not a class of the model; "
                "correct it, or leave the cell blank"
            )
    return y


def name_labels(labels: np.ndarray, schema: Schema) -> dict[str, Any]:
    """Class numbers as the user's own columns and values."""
    import pandas as pd

    tagged, named = {tags.name: tags for tags in schema.tag_labels}, {}
    for name, dims in schema.label_columns.items():
        if name in tagged:
            named[name] = pd.Series(tagged[name].spell(labels[:, dims]), dtype=str).array
        else:
            named[name] = pd.Series(schema.labels[dims[0]].levels).array.take(labels[:, dims[0]])
    return named
