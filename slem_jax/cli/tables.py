"""Reading the rows that a saved model is to predict or to be scored on."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from slem_jax.cli.options import split_list
from slem_jax.data.benchmarks import NAMES, PENGUINS, load_dataset
from slem_jax.data.frontend import schema_of
from slem_jax.data.readers.table import Table
from slem_jax.data.reading import existing_file, format_of, make_spelling, read_file, report_unused
from slem_jax.data.schema import Schema
from slem_jax.data.streams import as_one_file
from slem_jax.learning.protocol import Model


def reading_schema(model: Model, missing: list[str] | None, dates: str | None) -> Schema:
    """The model's own columns, with more words that mean "missing" and any order of dates."""
    schema, order = schema_of(model), make_spelling({"dates": dates}).dates
    words = (*schema.spelling.missing, *split_list(missing or []))
    spelling = dataclasses.replace(schema.spelling, missing=words, dates=order)
    return dataclasses.replace(schema, spelling=spelling)


def table_chunks(data: str, schema: Schema, encoding: str, decimal: str | None) -> Iterator[Table]:
    """A file or a benchmark, in pieces where its format allows."""
    make_spelling({"decimal": decimal})
    benchmark = data.lower() if data.lower() in NAMES and not Path(data).is_file() else None
    if benchmark not in (None, "penguins") or format_of(Path(data).expanduser()) == ".mat":
        from slem_jax.data.readers.columnar import from_frame

        dataset = load_dataset(data)
        if dataset.schema.features != schema.features:
            raise ValueError(f"{data} does not have the features that the model was trained on")
        report_unused(
            frame := dataset.to_frame(), encoding, decimal=decimal, dates=schema.spelling.dates
        )
        yield from_frame(frame)
        return
    path = PENGUINS if benchmark else existing_file(data)
    names = [column.name for column in schema.columns]
    report_unused(path, encoding)
    read = functools.partial(
        read_file,
        path,
        encoding,
        names,
        streaming=True,
        keep_empty=True,
        verbatim=schema.spelling.verbatim,
    )
    yield from as_one_file(read, schema, decimal)
