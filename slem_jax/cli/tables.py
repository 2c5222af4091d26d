"""Reading the rows that a saved model is to predict or to be scored on."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

from slem_jax.cli.options import split_list
from slem_jax.tables.benchmarks import NAMES, PENGUINS, load_dataset
from slem_jax.tables.cells import Reading
from slem_jax.tables.limits import chunk_rows
from slem_jax.tables.readers.files import File
from slem_jax.tables.reading import make_spelling
from slem_jax.tables.schema import Schema
from slem_jax.tables.table import Table


def start_reading(
    schema: Schema, missing: list[str] | None, decimal: str | None, dates: str | None
) -> Reading:
    """Start to read a new table as the model's own was read, but with the command's options."""
    given = make_spelling(split_list(missing or []), decimal=decimal, dates=dates)
    words = schema.spelling.missing + given.missing
    return Reading(dataclasses.replace(schema.spelling, missing=words, dates=dates), decimal)


def table_pieces(data: str, schema: Schema, encoding: str, sheet: str | None) -> Iterator[Table]:
    """Yield a file or a benchmark in pieces that are small enough to code."""
    benchmark = data.lower() if data.lower() in NAMES and not Path(data).is_file() else None
    if benchmark not in (None, "penguins") or Path(data).suffix == ".mat":
        dataset = load_dataset(data)
        if dataset.feature_names != schema.names.features:
            raise ValueError(f"{data} does not have the features that the model was trained on")
        pieces = iter([Table.of(dataset.to_frame())])
    else:
        file = File.at(PENGUINS if benchmark else data, encoding, sheet)
        pieces = file.read([c.name for c in schema.columns], streaming=True, keep_empty=True)
    for piece in pieces:
        yield from piece.split(chunk_rows(schema.spans[-1].stop))
