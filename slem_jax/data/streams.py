"""`read_batches`: a table on disk that is too long for memory."""

import collections
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from slem_jax._core.values import split_tags
from slem_jax.data.advice import Tally
from slem_jax.data.building import build_dataset
from slem_jax.data.coding import code_new_rows
from slem_jax.data.columns.base import Reading
from slem_jax.data.columns.category import missing_cells
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.choice import Roles
from slem_jax.data.columns.date import YEAR_LAST, Date, proved_order
from slem_jax.data.columns.kinds import is_plainly_numeric
from slem_jax.data.columns.number import Number, proved_mark, read_numbers
from slem_jax.data.frontend import TableFrontend
from slem_jax.data.label_coding import code_labels
from slem_jax.data.limits import MAX_LEVELS, MAX_ROWS
from slem_jax.data.readers.table import Raw, Table, join_tables
from slem_jax.data.reading import (
    ENCODING,
    existing_file,
    make_roles,
    make_spelling,
    read_file,
    report_unused,
)
from slem_jax.data.schema import Schema
from slem_jax.labels.space import check_rules
from slem_jax.learning.batches import Batches

SAMPLE_CELLS = 2**17  # all of the first so many are sampled, and 0.7 as many from each doubling
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a fraction, or thousands


def read_batches(
    path: Any, labels: Any, *, tags: Any = None, encoding: str = ENCODING, **options: Any
) -> Batches:
    """A Parquet or CSV file of any length, for `fit`. The options are those of `read_dataset`.

    One pass finds the classes, categories and tags, and draws a sample on which the columns are
    typed. A column that may be an identifier takes one more. A row that lacks a label is left out.
    Text is not streamed, nor are categories of over 1,000 levels.

    >>> from slem_jax.data.benchmarks import PENGUINS
    >>> batches = read_batches(PENGUINS, ["species", "sex"])
    >>> sj.fit(sj.SLEM(regressor=sj.LinearRidge()), key, batches).label_names
    ('species', 'sex')
    """
    path = existing_file(path)
    roles, spelling = make_roles(labels, tags, options), make_spelling(options)
    report_unused(path, encoding)
    read = functools.partial(read_file, path, encoding, roles.labels, streaming=True)

    def reread(name: str) -> Iterator[tuple[Raw, np.ndarray]]:
        done = 0
        for table in read():
            yield table[name], _labelled(table, roles, spelling)
            done += len(table)
            if done >= MAX_ROWS:  # which bounds the memory, and is all that `read_dataset` takes
                break

    sample, is_whole = _sample(read(), roles, spelling)
    sample.decimal = spelling.decimal
    data = build_dataset(sample, path.stem, roles, spelling, None if is_whole else reread)
    schema, reported = data.schema, False
    if wide := [column.name for column in schema.columns if column.items]:
        raise ValueError(
            f"column {wide[0]!r} is text or has too many categories to stream; leave it out with "
            f"ignore={wide!r}"
        )

    def source() -> Iterator[tuple]:
        nonlocal reported
        tally = Tally()
        for table in as_one_file(read, schema, sample.decimal):
            y = code_labels(table, schema, tally)
            whole: Any = ((y >= 0) & (y < np.array(data.space.classes))).all(axis=1)
            check_rules(data.space, np.where(whole[:, None], y, -1), path.name, table.places.of_row)
            tally.add("leaving out", {"the rows that lack a label": int(np.sum(~whole))})
            weights = whole if table.weights is None else whole * table.weights
            yield code_new_rows(table, schema, tally), y * whole[:, None], weights
        if not reported:  # every pass finds the same
            tally.report()
            reported = True

    return Batches(source, data.space, TableFrontend(schema))


def as_one_file(
    read: Callable[[], Iterator[Table]], schema: Schema, decimal: str | None
) -> Iterator[Table]:
    """A file's pieces, each with the decimal mark and the orders of dates that the file shows.

    If a piece needs either before it has been shown, the file is searched ahead, once.
    """
    numbers = [column.name for column in schema.columns if isinstance(column, Number)]
    dates = [c.name for c in schema.columns if isinstance(c, Date) and not c.order]
    orders: dict[str, str] = {}

    def learn_from(table: Table) -> None:
        nonlocal decimal
        decimal = decimal or proved_mark(table[name] for name in numbers if name in table)
        for name in dates:
            if name in table and (order := proved_order(table[name].distinct[1])):
                orders.setdefault(name, order)

    def in_doubt(table: Table) -> bool:
        if decimal is None and any(_has(table, name, _EITHER_MARK) for name in numbers):
            return True
        return any(_has(table, name, YEAR_LAST) for name in dates if name not in orders)

    ahead = read()
    for table in read():
        learn_from(table)
        while in_doubt(table) and (later := next(ahead, None)) is not None:
            learn_from(later)
        table.decimal, table.date_orders = decimal, orders
        yield table


def _has(table: Table, name: str, pattern: re.Pattern[str]) -> bool:
    """Whether some cell of a column is a text of this pattern."""
    values = table[name].distinct[1] if name in table and table[name].kind != "number" else ()
    return any(isinstance(value, str) and pattern.fullmatch(value) for value in values)


def _labelled(table: Table, roles: Roles, spelling: Spelling) -> np.ndarray:
    """Which rows have every label. Among tags, a blank is the empty set."""
    labelled = np.ones(len(table), bool)
    for raw in (table[name] for name in roles.labels if name in table):
        missing = missing_cells(raw, spelling)
        if raw.name in roles.tags or raw.kind == "list":
            missing &= raw.spread([value != "" for value in raw.distinct[1]], False)
        labelled &= ~missing
    return labelled


def _sample(tables: Iterator[Table], roles: Roles, spelling: Spelling) -> tuple[Table, bool]:
    """Rows from all over, ever more thinly, and the first with each class, category and tag.

    Also whether these are all the rows.
    """
    random, done = np.random.default_rng(0), 0
    parts: list[Table] = []
    seen: dict[str, set] = collections.defaultdict(set)
    for table in tables:
        cells_so_far = (done + 1 + np.arange(len(table))) * len(table.columns)
        picked = random.random(len(table)) * cells_so_far < SAMPLE_CELLS
        labelled = _labelled(table, roles, spelling)
        for raw in table.columns:
            picked[_first_rows(raw, labelled, roles, seen[raw.name])] = True
        if picked.any() or not parts:
            parts.append(table.take(picked))
        done += len(table)
    sample = join_tables(parts)
    return sample, len(sample) == done


def _first_rows(raw: Raw, labelled: np.ndarray, roles: Roles, seen: set) -> list[int]:
    """The rows that first show a value or a tag, until there are too many to be categories.

    Rows that lack a label count apart, since the categories are those of the others.
    """
    discrete = raw.name in (*roles.labels, *roles.categorical, *roles.tags)
    if not discrete and seen <= {float} and is_plainly_numeric(raw):
        if seen:
            return []
        filled = labelled & ~np.isnan(read_numbers(raw, Reading(Spelling(), ".")))
        if filled.any():
            seen.add(float)  # one number will do for all, lest the column seem empty
        return np.flatnonzero(filled)[:1].tolist()
    codes, values = raw.distinct
    rows = []
    if len(seen) <= 2 * MAX_LEVELS:
        pairs = 2 * codes + labelled  # one number for a value and whether its row has every label
        for row in np.unique(pairs, return_index=True)[1].tolist():
            items = ["" if codes[row] < 0 else values[codes[row]]]
            if raw.name in roles.tags or raw.kind == "list":
                items = split_tags(items[0], roles.tags.get(raw.name, ";"))
            if new := {(item, labelled[row]) for item in items} - seen:
                seen |= new
                rows.append(row)
    return rows
