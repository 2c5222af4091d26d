"""The records of a table's columns. As in `model_records`, names and fields are the format."""

from slem_jax.data.columns.category import Category, Codes
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.date import Date
from slem_jax.data.columns.number import Number
from slem_jax.data.columns.tokens import Tags, Text
from slem_jax.data.frontend import TableFrontend
from slem_jax.data.schema import Schema
from slem_jax.persist.records import Record, add_record

for name, cls, fields in (
    ("table", TableFrontend, "schema"),
    ("schema", Schema, "features labels spelling rich tag_labels"),
    ("number", Number, "name origin"),
    ("category", Category, "name levels"),
    ("spelling", Spelling, "missing keep case dates decimal separator"),
    ("codes", Codes, "name levels"),
    ("date", Date, "name origin order calendar clock strict"),
    ("tags", Tags, "name levels slots separator"),
    ("text", Text, "name levels slots separator"),
):  # fmt: skip
    add_record(Record(name, cls, tuple(fields.split())))
