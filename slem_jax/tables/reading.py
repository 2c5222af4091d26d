"""This module has `read_dataset` and `read_batches`, which read a file or a DataFrame."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from slem_jax.core.checks import check_choice
from slem_jax.core.fitting.batches import Batches
from slem_jax.core.labels.rules import Rule, never
from slem_jax.core.labels.space import check_rules
from slem_jax.core.notices import listing
from slem_jax.tables.cells import Reading, Spelling, is_frame, tidy
from slem_jax.tables.dataset import Dataset, TableBatches
from slem_jax.tables.limits import check_size, chunk_rows
from slem_jax.tables.readers import ENCODING, File, report_unused
from slem_jax.tables.readers.matlab import read_matlab
from slem_jax.tables.schema import Schema
from slem_jax.tables.survey import Roles, learn_schema
from slem_jax.tables.table import Table, column_names, place

OneOrMore = str | Iterable[str]
_PARTLY_LABELLED = "rows that lack some labels train the others, but are not in x and y; they lack"


def read_dataset(
    source: Any,
    labels: OneOrMore | None = None,
    *,
    ignore: OneOrMore = (),
    categorical: OneOrMore = (),
    numeric: OneOrMore = (),
    text: OneOrMore = (),
    tags: Mapping[str, str] | None = None,
    rules: Any = (),
    missing: OneOrMore = (),
    keep: OneOrMore = (),
    case: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str = ENCODING,
    sheet: str | None = None,
) -> Dataset:
    """Read a table. Notices on stderr say how each column is read, and what is left out.

    Args:
        source: A pandas, polars or Arrow table. Or the path of a CSV, TSV, ARFF or JSON lines
            file, which may be compressed; of an .xlsx, Parquet or .mat file; or of a folder of
            Parquet parts.
        labels: The columns to predict. An ARFF file can name its own; a .mat file always does.
            They may be all the columns, but such a data set cannot be fitted.
        ignore: Columns to leave out.
        categorical: Columns to take as categories, whatever they look like.
        numeric: Columns to take as numbers, or as lists of numbers.
        text: Columns to take as free text.
        tags: Columns that hold several tags in a cell, and the separator of each. Among the
            labels, such a column becomes a binary target for each tag.
        rules: From `never`, `implies` and `hierarchy`, by the targets' and the classes' names. A
            hierarchy may name the tags of a label bare, and a row then gets its tags' ancestors.
            A hierarchical ARFF file brings its own rules.
        missing: More words that mean "missing".
        keep: Words such as "NA" to keep as classes.
        case: "fold" to merge `Male` and `male`, or "keep" to tell them apart.
        decimal: "." or ",", for a file that does not show its decimal mark.
        dates: "dmy", "mdy" or "ymd", for dates such as 01/02/2024 that do not show their order.
        encoding: The file's text encoding.
        sheet: The name of a workbook's sheet, where several hold the table.

    Returns:
        A `Dataset`, whose `x` has shape (n, d) and whose `y` has shape (n, q), for the n rows that
        have all q labels.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"size": [1.5, 2.5], "kind": ["a", "b"], "topics": ["p;q", "q"]})
    >>> sj.read_dataset(table, labels=["kind", "topics"], tags={"topics": ";"}).label_names
    ('kind', 'topics=p', 'topics=q')
    """
    roles = Roles(labels, ignore, categorical, numeric, text, tags, rules)
    spelling = make_spelling(missing, keep, case, decimal, dates)
    if is_frame(source):
        report_unused(encoding=encoding != ENCODING, sheet=sheet)
        check_size(len(source), source.shape[1], "the table")
        return build_dataset([Table.of(source)], "the table", roles, spelling)
    file = File(source, encoding, sheet)
    if file.format != ".mat":
        return build_dataset(list(file.read(roles.labels)), file.name, roles, spelling)
    if dataclasses.replace(roles, rules=()) != Roles():
        raise ValueError("a .mat file fixes its own targets and features; name no columns")
    report_unused(**vars(spelling))
    return read_matlab(file.path).with_rules(rules)


def read_batches(path: Any, labels: OneOrMore, **options: Any) -> Batches:
    """Read a Parquet or CSV file of any length, piece by piece, for `fit`.

    One pass over the file types the columns, just as `read_dataset` types them. Text is not
    streamed, nor is a category of over 1,000 levels.

    Args:
        path: The path of the file, or of a folder of Parquet parts.
        labels: The columns to predict.
        **options: The keyword arguments of `read_dataset`, such as `ignore`, `encoding` or `sheet`.

    Returns:
        `Batches` that read the file again on each pass. A batch of b rows has features (b, d),
        classes (b, q) with -1 for a missing label, and weights (b,).

    >>> from slem_jax.tables.benchmarks import PENGUINS
    >>> batches = read_batches(PENGUINS, ["species", "sex"])
    >>> sj.fit(sj.SLEM(regressor=sj.LinearRidge()), key, batches).label_names
    ('species', 'sex')
    """
    file, roles, spelling = open_table(path, labels=labels, **options)
    pieces = functools.partial(file.read, roles.labels, streaming=True)
    schema, passes = _learn(pieces(), file.name, roles, spelling), itertools.count()
    schema.require_features()
    if wide := [column.name for column in schema.columns if column.items]:
        raise ValueError(
            f"column {wide[0]!r} is text or has too many categories to stream; leave it out with "
            f"ignore={wide!r}"
        )

    def source() -> Iterator[tuple]:
        """Yield the features, the classes and the weights of each piece, in one pass."""
        reading = Reading(schema.spelling, schema.spelling.decimal)
        for piece in pieces():
            for table in piece.split(chunk_rows(schema.spans[-1].stop)):
                values, y = _read_rows(table, schema, reading, file.name)
                weights = (y >= 0).any(axis=1) * (1.0 if table.weights is None else table.weights)
                yield schema.code(values), y, weights
        if next(passes) == 0:  # every pass finds the same
            reading.report()

    return TableBatches(source, schema.space, schema=schema)


def build_dataset(pieces: list[Table], name: str, roles: Roles, spelling: Spelling) -> Dataset:
    """Type the columns of a table that is held whole, and read its rows."""
    schema = _learn(pieces, name, roles, spelling)
    reading = Reading(schema.spelling, schema.spelling.decimal)
    values, labels = zip(*(_read_rows(piece, schema, reading, name) for piece in pieces))
    reading.report()
    columns = [np.concatenate(parts) for parts in zip(*values)]
    return Dataset(name, columns, np.concatenate(labels), schema, weights=pieces[0].weights)


def _learn(pieces: Iterable[Table], name: str, roles: Roles, spelling: Spelling) -> Schema:
    """Learn the schema, with the targets that the user or else the file names."""
    rest = iter(pieces)
    first = next(rest)
    if not (labels := roles.labels or first.labels):
        raise ValueError(
            "say which columns to predict, with --labels a,b (labels=['a', 'b']); "
            f"the columns are {listing([repr(name) for name in first.names], 24)}"
        )
    roles = dataclasses.replace(roles, labels=labels)
    return learn_schema(itertools.chain([first], rest), roles, spelling, name)


def _read_rows(table: Table, schema: Schema, reading: Reading, name: str) -> tuple[list, Any]:
    """Read the values and the labels of training rows, and count those that lack labels."""
    y = schema.read_labels(table, reading)
    y[y >= np.array(schema.space.classes)] = -1  # a word for "missing" that a source declared
    check_rules(schema.space, y, name, functools.partial(place, table.frame))
    some = (y >= 0).any(axis=1)
    reading.tally("dropping", {"the rows that have no label": int(np.sum(~some))})
    lacking = dict(zip(map(repr, schema.names.labels), np.sum(y[some] < 0, axis=0)))
    reading.tally(_PARTLY_LABELLED, lacking)
    if some.all():
        return schema.read_features(table, reading), y
    # A row with no label is not read, since it may be a note. It keeps its place, as a gap.
    values = schema.read_features(dataclasses.replace(table, frame=table.frame[some]), reading)
    blanks = (np.full((1, *own.shape[1:]), np.nan, own.dtype) for own in values)
    places = np.where(some, np.cumsum(some) - 1, -1)
    return [np.concatenate(pair)[places] for pair in zip(values, blanks)], y


def open_table(
    path: Any, encoding: str = ENCODING, sheet: str | None = None, **options: Any
) -> tuple[File, Roles, Spelling]:
    """Check `read_dataset`'s arguments, and sort them by file, columns and cells."""
    of_cells = {name: options.pop(name) for name in vars(Spelling()) if name in options}
    roles, spelling = Roles(**options), make_spelling(**of_cells)
    return File(path, encoding, sheet), roles, spelling


def make_spelling(
    missing: Any = (), keep: Any = (), case: Any = None, decimal: Any = None, dates: Any = None
) -> Spelling:
    """Check the options that say how cells are written."""
    check_choice("case", case or "fold", ("fold", "keep"))
    check_choice("decimal", decimal or ".", (".", ","))
    check_choice("dates", dates or "dmy", ("dmy", "mdy", "ymd"))
    return Spelling(column_names(missing), column_names(keep), case, dates, decimal)


def read_rules(path: Path, encoding: str) -> list[Rule]:
    """Make a rule of each row of a table: its classes never go together. A blank is any class."""
    rules = []
    for table in File(path, encoding).read():
        table.require(table.names, "a target in a rule")
        for row, cells in enumerate(table.frame.astype(object).fillna("").to_dict("records")):
            if classes := {name: tidy(cell) for name, cell in cells.items() if tidy(cell) != ""}:
                text = f"{never(classes)} ({path.name}, {place(table.frame, row)})"
                rules.append(dataclasses.replace(never(classes), text=text))
    if not rules:
        raise ValueError(f"{path} holds no rule; write classes under a header of targets")
    return rules
