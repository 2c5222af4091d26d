"""From a `Table` to a `Dataset`. Every format comes through here."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from slem_jax._core.notices import listing, notify
from slem_jax._core.values import caseless
from slem_jax.data.coding import count_gaps, read_columns
from slem_jax.data.columns import cells, kinds
from slem_jax.data.columns.base import Reading, Reread
from slem_jax.data.columns.category import (
    Category,
    match_categories,
    missing_cells,
    read_categories,
    report_missing_words,
)
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.choice import Roles, choose_types, report_types
from slem_jax.data.columns.number import start_reading
from slem_jax.data.columns.tokens import Tags
from slem_jax.data.columns.vector import vector_of
from slem_jax.data.dataset import Cells, Dataset
from slem_jax.data.label_coding import with_tag_labels
from slem_jax.data.limits import MAX_LEVELS, check_size
from slem_jax.data.readers.table import Places, Raw, Table
from slem_jax.data.schema import Schema
from slem_jax.labels.rules import Rule, hierarchy, number_rules
from slem_jax.labels.space import LabelSpace, check_rules


def build_dataset(
    table: Table, name: str, roles: Roles, spelling: Spelling, reread: Reread | None = None
) -> Dataset:
    """Interpret a table, or with `reread` a sample of one. What is dropped or guessed is said."""
    check_size(len(table), len(table.columns), name)
    features = _features(table, roles)
    _check_roles(table, roles, spelling)
    lists = [n for n in roles.labels if table[n].kind == "list" and n not in roles.categorical]
    roles = dataclasses.replace(roles, tags=dict.fromkeys(lists, ";") | dict(roles.tags))
    if not len(table):
        raise ValueError(f"{name} has a header but no rows")
    numeric, reading = _start(table, features, roles, spelling)
    reading.reread, spelling = reread, reading.spelling
    tagged = {n: _tag_label(table[n], roles, reading) for n in roles.labels if n in roles.tags}
    table = with_tag_labels(table, tagged.values(), reading)
    names: list[str] = []
    for label in roles.labels:
        names += tagged[label].coded_names if label in tagged else [label]
    table.require(names, "a label")
    observed: Any = _observed(table, names, spelling)
    whole, some = observed.all(axis=1), observed.any(axis=1)
    # The columns are those of the complete rows, so that x does not depend on the others.
    basis = whole if whole.any() else some
    labels, codes = zip(*(_label(table[label], basis, roles, spelling) for label in names))
    LabelSpace([len(label.levels) for label in labels])  # which refuses too many classes
    schema, found = _typed(features, basis, numeric, roles, reading)
    schema = dataclasses.replace(schema, labels=labels, tag_labels=tuple(tagged.values()))
    y, partial = np.stack(codes, axis=1).astype(np.int32), None
    if (some & ~whole).any():
        rest = table.take(some & ~whole)
        # What is new in these rows is reported once, for the columns that a model takes.
        views = (column for column in schema.features if column.name in found.categories)
        categories = {view.name: view.read(rest[view.name], Reading(spelling)) for view in views}
        own = Cells(read_columns(rest, schema, reading.tally), categories)
        partial = Dataset(name, None, y[some & ~whole], schema, cells=own)
    reading.tally.report()
    data = Dataset(
        name, None, y[whole], schema, partial=partial, label_counts=observed.sum(axis=1),
        weights=table.weights, cells=found if whole.any() else found.take(slice(0)),
    )  # fmt: skip
    return with_rules(data, [_hierarchy(table.parents, set(names)), roles.rules], table.places)


def _hierarchy(parents: dict[str, str], labels: set[str]) -> list[Rule]:
    """Each of the nodes that are labels, under its nearest ancestor that is one too."""
    links = {}
    for node, parent in parents.items():
        while parent and parent not in labels:
            parent = parents[parent]
        if node in labels and parent:
            links[node] = parent
    return hierarchy(links)


def learn_features(table: Table) -> tuple[Schema, Cells]:
    """The columns and the values of a table of features alone. Declared types are kept."""
    table.require(table.names, "a feature")
    roles = Roles(
        categorical={raw.name for raw in table.columns if raw.kind == "category"},
        numeric={raw.name for raw in table.columns if raw.kind == "number"},
    )
    numeric, reading = _start(table, table.columns, roles, Spelling())
    found = _typed(table.columns, np.ones(len(table), bool), numeric, roles, reading)
    reading.tally.report()
    return found


def _features(table: Table, roles: Roles) -> list[Raw]:
    if not roles.labels:
        raise ValueError(
            "say which columns to predict, with --labels a,b (labels=['a', 'b']); "
            f"the columns are {listing([repr(name) for name in table.names], 24)}"
        )
    typed = [*roles.categorical, *roles.numeric, *roles.text, *roles.tags]
    table.require(roles.labels, "given as a label")
    table.require([name for name in roles.ignore if name not in table], "given to ignore")
    table.require(typed, "given a type")
    for given in ([*roles.labels, *roles.ignore], typed, [*roles.labels, *roles.text]):
        if twice := [name for name, count in collections.Counter(given).items() if count > 1]:
            raise ValueError(f"column {twice[0]!r} is named twice; give each column one role")
    taken = {table[name].name for name in (*roles.labels, *roles.ignore)}
    taken |= table.parents.keys()  # a hierarchy's other nodes would give its labels away
    features = [raw for raw in table.columns if raw.name not in taken]
    table.require((raw.name for raw in features), "a feature")
    return features


def _check_roles(table: Table, roles: Roles, spelling: Spelling) -> None:
    """Refuse a label that has no classes, and name the options that a column cannot follow."""
    for raw in (table[n] for n in roles.labels if n not in (*roles.categorical, *roles.tags)):
        if raw.kind == "nested" or vector_of(raw):
            raise ValueError(
                f"label {raw.name!r} holds records, nested lists or lists of floats; give each "
                "target a column of its own"
            )
        if raw.name in roles.numeric:
            notify(f"ignoring numeric for {raw.name!r}, since a label's values are classes")
    words = set(map(caseless, spelling.missing))
    for raw in (c for c in table.columns if c.kind == "category" and c.name not in roles.ignore):
        folded = set(map(caseless, raw.values))
        if words & folded or (spelling.case == "fold" and len(folded) < len(raw.values)):
            notify(f"column {raw.name!r} declares its categories, so missing and case do not apply")


def _start(
    table: Table, features: list[Raw], roles: Roles, spelling: Spelling
) -> tuple[set[str], Reading]:
    """The numeric columns, and what they show of how the table is written.

    A word such as "-" that stands for a missing number means the same in the other columns.
    """
    others = {*roles.categorical, *roles.text, *roles.tags}
    words: set[str] = set()
    numeric = {
        raw.name
        for raw in features
        if raw.name in roles.numeric
        or (raw.name not in others and kinds.holds_numbers(raw, spelling))
    }
    for raw in features:
        if raw.name in numeric and raw.kind == "any" and raw.plain is None:
            written = (value.casefold() for value in raw.distinct[1] if isinstance(value, str))
            words |= cells.MISSING_IF_NUMERIC.intersection(written)
    missing = (*spelling.missing, *sorted(words))
    reading = start_reading(table, numeric, spelling)
    reading.spelling = dataclasses.replace(
        spelling, missing=missing, decimal=table.decimal, separator=table.separator
    )
    return numeric, reading


def _typed(
    features: list[Raw], rows: np.ndarray, numeric: set[str], roles: Roles, reading: Reading
) -> tuple[Schema, Cells]:
    typed = choose_types(features, rows, numeric, roles, reading)
    columns, values = tuple(t.column for t in typed), [t.values for t in typed]
    if any(raw.kind in ("any", "list") for raw in features):  # else every type was declared
        report_types(columns)
    for column, value in zip(columns, values):
        count_gaps(column, value, reading.tally)
    categories = {t.column.name: t.categories for t in typed if t.categories is not None}
    return Schema(columns, (), reading.spelling), Cells(values, categories)


def _tag_label(raw: Raw, roles: Roles, reading: Reading) -> Tags:
    tags = Tags(raw.name, separator=roles.tags[raw.name]).learn(raw, reading)
    if not tags.levels:
        raise ValueError(f"the label {raw.name!r} has no tag in any row")
    LabelSpace([2] * len(tags.levels))
    notify(f"label {raw.name!r}: {len(tags.levels):,} tags, each a binary label; a blank has none")
    return dataclasses.replace(tags, slots=0)


def _observed(table: Table, labels: Sequence[str], spelling: Spelling) -> np.ndarray:
    for label in labels:
        report_missing_words(table[label], spelling)
    missing = np.column_stack([missing_cells(table[label], spelling) for label in labels])
    if (blank := missing.all(axis=0)).any():
        raise ValueError(f"the label {labels[int(blank.argmax())]!r} is missing in every row")
    where = listing([f"{label!r} ({n:,})" for label, n in zip(labels, missing.sum(axis=0)) if n])
    none, some = missing.all(axis=1).sum(), missing.any(axis=1).sum()
    if none:
        notify(f"dropping {none:,} of {len(table):,} rows that have no label")
    if some > none:
        notify(
            f"{some - none:,} of {len(table):,} rows lack some labels: {where}; they train for "
            "those that they have, but are not in x and y, and cross-validation does not score them"
        )
    return ~missing


def _label(
    raw: Raw, first: np.ndarray, roles: Roles, spelling: Spelling
) -> tuple[Category, np.ndarray]:
    """A label and each row's class. Classes that the `first` rows lack are numbered last."""
    codes, levels = np.full(len(raw), -1, np.int32), ()
    codes[first], levels = read_categories(raw.take(first), spelling)
    if not first.all():
        others = raw.take(~first)
        rest = match_categories(others, levels, spelling)[0]
        more, extra = read_categories(others.take(rest < 0), spelling)
        rest[rest < 0] = np.where(more < 0, -1, len(levels) + more)
        codes[~first], levels = rest, levels + (extra if (more >= 0).any() else ())
    if raw.name not in roles.categorical and raw.kind != "category":
        kinds.check_label(raw.name, codes[codes >= 0], levels)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"label {raw.name!r} has {len(levels):,} categories, past the limit of "
            f"{MAX_LEVELS:,}; merge the rare ones"
        )
    return Category(raw.name, levels), codes


def with_rules(
    data: Dataset, rules: Any, places: Places | None = None, by_value: bool = False
) -> Dataset:
    """The data with more rules, which its rows must obey. `places` has those of the table read."""
    numbered = number_rules(rules, data.label_names, data.class_names, by_value)
    if not numbered:
        return data
    schema = dataclasses.replace(data.schema, rules=data.schema.rules + numbered)
    q = len(schema.labels)
    counts = np.full(len(data.y), q) if data.label_counts is None else data.label_counts
    y = np.full((len(counts), q), -1, np.int32)
    y[counts == q] = data.y
    if data.partial is not None:
        y[(counts > 0) & (counts < q)] = data.partial.y
    check_rules(schema.space, y, data.name, places.of_row if places else 0)
    return dataclasses.replace(data, schema=schema, coded=vars(data)["coded"])
