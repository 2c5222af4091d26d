"""The records of a table's columns. As in `model_records`, names and fields are the format."""

import dataclasses
from typing import Any

from slem_jax.data.columns.category import Category, Codes
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.date import Date
from slem_jax.data.columns.number import Number
from slem_jax.data.columns.tokens import Tags, Text
from slem_jax.data.columns.vector import Vector
from slem_jax.data.frontend import TableFrontend
from slem_jax.data.schema import Schema
from slem_jax.persist.records import Record, add_record


def _upgrade(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """A version 1 schema listed the columns of x as `features`, and a model's apart as "rich".

    The two differed in one thing that a model's column did not say: the `categories` that x gave
    to dates and text. Those records had no such field, and get it here.

    Older dates and text lack `zoned` and `emoji`, whose defaults read as they did. An older
    spelling is marked `verbatim`.
    """
    if "features" in fields:
        features = fields.pop("features")
        levels = {view.name: view.levels for view in features if isinstance(view, Category)}
        fields["columns"] = tuple(
            dataclasses.replace(column, categories=levels.get(column.name, ()))
            if isinstance(column, Date | Text)
            else column
            for column in fields.pop("rich", None) or features
        )
    if "keep" in fields:
        fields["verbatim"] = True
    return fields


for name, cls, version, fields in (
    ("table", TableFrontend, 1, "schema"),
    ("schema", Schema, 2, "columns labels spelling tag_labels rules"),
    ("number", Number, 1, "name origin"),
    ("category", Category, 1, "name levels"),
    ("spelling", Spelling, 2, "missing keep case dates decimal separator verbatim"),
    ("codes", Codes, 1, "name levels"),
    ("date", Date, 3, "name origin order calendar clock strict categories zoned"),
    ("tags", Tags, 1, "name levels slots separator"),
    ("text", Text, 3, "name levels slots separator categories emoji"),
    ("vector", Vector, 1, "name width"),
):
    add_record(Record(name, cls, tuple(fields.split()), version, _upgrade))
