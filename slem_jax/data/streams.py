"""`read_batches`: a table on disk that is too long for memory."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from slem_jax.data.advice import Tally
from slem_jax.data.building import build_dataset
from slem_jax.data.coding import code_new_rows
from slem_jax.data.frontend import TableFrontend
from slem_jax.data.label_coding import code_labels
from slem_jax.data.limits import MAX_LEVELS
from slem_jax.data.readers.grid import Grid
from slem_jax.data.readers.table import Table
from slem_jax.data.reading import ENCODING, existing_file, make_roles, make_spelling, read_file
from slem_jax.learning.batches import Batches

SAMPLE_CELLS = 2**19


def read_batches(
    path: Any, labels: Any, *, tags: Any = None, encoding: str = ENCODING, **options: Any
) -> Batches:
    """A Parquet or CSV file of any length, for `fit`. The options are those of `read_dataset`.

    One pass finds the classes and categories; the columns' types are decided on a sample from all
    over the file. A row that lacks a label is left out. Text is not streamed, nor are categories
    of over 1,000 levels.

    >>> from slem_jax.data.benchmarks import PENGUINS
    >>> batches = read_batches(PENGUINS, ["species", "sex"])
    >>> sj.fit(sj.SLEM(regressor=sj.LinearRidge()), key, batches).label_names
    ('species', 'sex')
    """
    path, roles, spelling = (
        existing_file(path),
        make_roles(labels, tags, options),
        make_spelling(options),
    )

    def tables(decimal: str | None) -> Iterator[Table]:
        for table in read_file(path, encoding, roles.labels, streaming=True):
            table.decimal = decimal
            yield table

    sample = _sample(tables(spelling.decimal), roles.labels)
    data = build_dataset(sample, path.stem, roles, spelling)
    schema, tallies = data.schema, [Tally()]
    if wide := [column.name for column in schema.inputs if column.items]:
        raise ValueError(
            f"column {wide[0]!r} is text or has too many categories to stream; leave it out with "
            f"ignore={wide!r}"
        )

    def source() -> Iterator[tuple]:
        tally = tallies.pop() if tallies else None  # only the first pass reports
        for table in tables(sample.decimal):
            own = tally or Tally()
            y = code_labels(table, schema, own)
            whole: Any = ((y >= 0) & (y < np.array(data.space.classes))).all(axis=1)
            own.add("leaving out", {"the rows that lack a label": int(np.sum(~whole))})
            weights = whole if table.weights is None else whole * table.weights
            yield code_new_rows(table, schema, own), y * whole[:, None], weights
        if tally:
            tally.report()

    return Batches(source, data.space, TableFrontend(schema))


def _sample(tables: Iterator[Table], labels: tuple[str, ...]) -> Table:
    """Rows from all over, ever more thinly; and the first with each class and each category."""
    random, done = np.random.default_rng(0), 0
    for table in tables:
        if not done:
            grid = Grid([column.name for column in table.columns], table.places.unit)
            known: list[set] = [set() for _ in table.columns]
        places = done + 1 + np.arange(len(table))
        picked = random.random(len(table)) * places * len(known) < SAMPLE_CELLS / 4
        for raw, seen in zip(table.columns, known):
            numeric = raw.kind == "number" or raw.plain is not None
            if len(seen) <= MAX_LEVELS and (raw.name in labels or not numeric):
                codes, values = raw.distinct
                found, firsts = np.unique(codes, return_index=True)
                picked[
                    [row for c, row in zip(found, firsts) if c >= 0 and values[c] not in seen]
                ] = True
                seen.update(values[c] for c in found if c >= 0)
        rows, done = table.take(picked), done + len(table)
        cells = (["" if cell is None else cell for cell in raw.cells()] for raw in rows.columns)
        grid.add_columns(((slice(None), own) for own in cells), rows.places.index)
    return dataclasses.replace(
        grid.table(keep_empty=False), decimal=table.decimal, separator=table.separator
    )
