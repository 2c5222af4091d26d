"""This module finds the type of each column of a table, in one pass over its pieces.

`read_dataset` and `read_batches` both come through `learn_schema`, so they type alike. The pass
keeps a `Profile` of each column, and every decision is then made from the profiles.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from slem_jax.core.labels.rules import Rule, flatten_rules, hierarchy
from slem_jax.core.notices import listing, notify
from slem_jax.tables import limits
from slem_jax.tables.cells import (
    MISSING_IF_NUMERIC,
    Spelling,
    as_list,
    caseless,
    distinct,
    is_number,
    missing_test,
    numbers_among,
    option,
    proved_mark,
    spelled,
    spread,
)
from slem_jax.tables.columns import Column
from slem_jax.tables.columns.category import Category, Codes
from slem_jax.tables.columns.date import Date
from slem_jax.tables.columns.number import Number, Vector
from slem_jax.tables.columns.tokens import Tags, Text, words_of
from slem_jax.tables.limits import FEW
from slem_jax.tables.profile import SAMPLE, Profile, vector_width
from slem_jax.tables.schema import Schema
from slem_jax.tables.table import Table, column_names, reachable

if TYPE_CHECKING:
    import pandas as pd

_PROSE_WORDS = 3  # names of people and places seldom have so many
_PROSE_ROWS = 5  # rows for each distinct value; with more, the values are categories
_CLASS_SPAN = 1.25  # class numbers span little more than their count, since few are skipped
_WIDE, _LARGE = 256, 2**25  # a category with more levels and more one-hot cells becomes `Codes`
_ANSWERS: list[tuple] = [(False, True), (0, 1), ("0", "1"), ("False", "True"), ("false", "true")]
_ANSWERS += [("no", "yes"), ("No", "Yes")]
_WITH_UNIT = re.compile(r"[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]|-?[\d.,]+ ?[A-Za-z°µ]{1,3}")


@dataclasses.dataclass
class Roles:
    """Roles hold what the user said of the columns. The fields are `read_dataset`'s arguments.

    Each that names columns becomes a tuple of their names.
    """

    labels: Any = ()
    ignore: Any = ()
    categorical: Any = ()
    numeric: Any = ()
    text: Any = ()
    tags: Any = None
    rules: Any = ()

    def __post_init__(self) -> None:
        """Turn the names into tuples and the rules into one list, and check the separators."""
        for role in ("labels", "ignore", "categorical", "numeric", "text"):
            setattr(self, role, column_names(getattr(self, role)))
        tags = self.tags or {}
        if not (isinstance(tags, Mapping) and all(s and isinstance(s, str) for s in tags.values())):
            raise ValueError(f"tags must give separators, as {{'topics': ';'}} does, not {tags!r}")
        self.tags = dict(zip(column_names(tags), tags.values()))
        self.rules = flatten_rules(self.rules)


def learn_schema(pieces: Iterable[Table], roles: Roles, spelling: Spelling, source: str) -> Schema:
    """Type the columns of a table. What is left out or guessed is said in notices.

    Args:
        pieces: The table, in order. It is read once, and no piece is kept.
        roles, spelling: What the user said of its columns and its cells.
        source: What messages call the table.
    """
    rest = iter(pieces)
    first = next(rest)
    names = _feature_names(first, roles)
    discrete = {*roles.labels, *roles.categorical, *roles.text, *roles.tags}
    profiles = {name: Profile(name, name in discrete) for name in (*names, *roles.labels)}
    targets, rows = set(roles.labels), 0
    for table in itertools.chain([first], rest):
        labelled = [_has_label(table[name], roles, spelling) for name in roles.labels]
        some = np.any(labelled, axis=0) if labelled else np.ones(len(table), bool)
        for name, profile in profiles.items():
            # A target is counted in every row, so that its words for "missing" are checked.
            profile.add(table[name], some | (name in targets))
        rows += len(table)
    if not rows:
        raise ValueError(f"{source} has a header but no rows")

    undecided = (name for name in names if name not in discrete)
    numeric = {name for name in undecided if _is_numeric(profiles[name], roles, spelling)}
    spelling = dataclasses.replace(spelling, separator=first.separator)
    spelling = _learn_spelling([profiles[name] for name in numeric], spelling)
    labels = [_target(profiles[name], roles, spelling) for name in roles.labels]
    found = {name: _feature(profiles[name], name in numeric, roles, spelling) for name in names}
    for name, reason in found.items():
        if isinstance(reason, str):
            notify(f"ignoring column {name!r}, which {reason}")
    columns = _within_limits([own for own in found.values() if isinstance(own, Column)], rows)
    _report_types(columns)
    labels, rules = _with_nodes(labels, roles.rules, spelling)
    rules = [*_hierarchy(first.parents, targets), *rules]
    return Schema.of(columns, labels, spelling).with_rules(rules)


def _feature_names(table: Table, roles: Roles) -> list[str]:
    """Check the names that the user gave, and return those of the other columns."""
    typed = [*roles.categorical, *roles.numeric, *roles.text, *roles.tags]
    table.require(roles.labels, "given as a target")
    table.require([n for n in (*roles.ignore, *typed) if n not in table], "named in an option")
    for given in ([*roles.labels, *roles.ignore], typed, [*roles.labels, *roles.text]):
        if twice := [name for name, count in collections.Counter(given).items() if count > 1]:
            raise ValueError(f"column {twice[0]!r} is named twice; give each column one role")
    # The other nodes of a hierarchy would give its labels away.
    taken = {*roles.labels, *roles.ignore, *table.parents}
    return [name for name in table.names if name not in taken]


def _has_label(cells: pd.Series, roles: Roles, spelling: Spelling) -> np.ndarray:
    """Tell which rows have a label in this target. Among tags, a blank is the empty set."""
    codes, values = distinct(cells)
    if cells.dtype == "category":
        return codes >= 0
    is_set = cells.name in roles.tags or any(as_list(v) is not None for v in values[:SAMPLE])
    there = (not missing_test(spelling)(value) or (is_set and value == "") for value in values)
    return spread(there, codes, is_set, bool)


def _is_numeric(profile: Profile, roles: Roles, spelling: Spelling) -> bool:
    """Tell whether most cells of a feature are numbers. Reading it then refuses the others."""
    name, is_missing = profile.name, missing_test(spelling, numeric=True)
    cells = {value: rows for value, rows in profile.sample.items() if not is_missing(value)}
    if name in roles.numeric or profile.typed or profile.declared:
        return profile.typed or (name in roles.numeric and not any(map(as_list, cells)))
    numbers = sum(rows for value, rows in cells.items() if is_number(value))
    if cells and 2 * numbers <= sum(cells.values()):
        with_units = [value for value in cells if _WITH_UNIT.fullmatch(str(value))]
        if len(with_units) > max(FEW, len(cells) / 2):
            raise ValueError(
                f"column {name!r} holds numbers with units, such as {with_units[0]!r}; remove the "
                f"units, or use {option('categorical', name)}"
            )
        return False
    if code := re.search(r"^0\d+$", "\n".join(map(str, profile.counts)), re.MULTILINE):
        notify(
            f"column {name!r} holds codes such as {code[0]!r}, so it is categorical; for numbers "
            f"use {option('numeric', name)}"
        )
    return not code


def _learn_spelling(numeric: list[Profile], spelling: Spelling) -> Spelling:
    """Add what the numeric columns show: the decimal mark, and words such as "-" for a gap."""
    texts = [v for profile in numeric for v in profile.sample if isinstance(v, str)]
    words = MISSING_IF_NUMERIC.intersection(map(str.casefold, texts))
    decimal = spelling.decimal or proved_mark(texts)
    missing = (*spelling.missing, *sorted(words))
    return dataclasses.replace(spelling, missing=missing, decimal=decimal)


def _feature(profile: Profile, numeric: bool, roles: Roles, spelling: Spelling) -> Column | str:
    """Return a feature's type, or else the reason why the column is of no use."""
    name, counts = profile.name, profile.counts
    if all(missing_test(spelling, numeric)(v) or v == () for v, rows in counts.items() if rows):
        return "has no values"
    if name in roles.categorical:
        return _category(profile, spelling)
    if name in roles.text:
        return Text(name).learn(counts, spelling)
    if name in roles.tags:
        return Tags(name, separator=roles.tags[name]).learn(counts, spelling)
    if profile.nested:
        return "holds records or nested lists; flatten it first"
    if numeric:
        if name not in roles.numeric and profile.is_serial_number():
            return f"looks like an identifier; to use it: {option('numeric', name)}"
        return Number.learn(name, list(profile.sample), spelling.decimal or ".")
    if not profile.declared:
        lists = _list_column(profile, spelling, name in roles.numeric)
        if column := lists or Date.learn(name, profile.sample, spelling):
            return column
        if _is_prose(profile) and (text := Text(name).learn(counts, spelling)).levels:
            return text
    if profile.nearly_all_differ(spelling):
        return f"looks like an identifier; to use it: {option('categorical', name)}"
    return _category(profile, spelling)


def _category(profile: Profile, spelling: Spelling) -> Category:
    """Learn a column's categories, and say so if an option cannot change declared ones."""
    if profile.declared:
        folded = set(map(caseless, profile.counts))
        merges = spelling.case == "fold" and len(folded) < len(profile.counts)
        if merges or folded.intersection(map(caseless, spelling.missing)):
            notify(f"column {profile.name!r} declares its categories, so they stay as they are")
    return Category.learn(profile.name, profile.counts, spelling, profile.declared)


def _is_prose(profile: Profile) -> bool:
    """Tell whether a column has many distinct values, of several words on average."""
    rows = profile.counts.total() - profile.counts[""]
    many = len(profile.counts) > max(FEW, min(rows / _PROSE_ROWS, limits.MAX_LEVELS))
    words = (len(words_of(value)) for value in profile.sample if value != "")
    return many and np.mean(list(words)).item() >= _PROSE_WORDS


def _list_column(profile: Profile, spelling: Spelling, as_numbers: bool) -> Tags | Vector | None:
    """Type a column whose cells are mostly lists: as numbers if they are, and else as tags."""
    cells = [value for value in profile.sample if not missing_test(spelling, numeric=True)(value)]
    lists = [items for items in map(as_list, cells) if items is not None]
    if 2 * len(lists) <= len(cells):
        return None
    if width := max(map(len, lists)) if as_numbers else vector_width(lists):
        return Vector(profile.name, width)
    return Tags(profile.name).learn(profile.counts, spelling)


def _target(profile: Profile, roles: Roles, spelling: Spelling) -> Column:
    """Type a column that is to be predicted: one target, or several binary ones."""
    name, counts = profile.name, profile.counts
    if name in roles.numeric:
        notify(f"ignoring numeric for {name!r}, since a target's values are classes")
    if name not in roles.categorical and not profile.declared:
        if several := _binary_targets(profile, roles, spelling):
            notify(f"target {name!r} stands for {len(several.coded_names):,} binary targets")
            return several
        _refuse_measurements(profile, spelling)
    levels = _category(profile, spelling).levels
    if not any(counts[level] for level in levels):
        raise ValueError(f"the target {name!r} is missing in every row")
    if len(levels) > limits.MAX_LEVELS:
        raise ValueError(
            f"target {name!r} has {len(levels):,} categories, past the limit of "
            f"{limits.MAX_LEVELS:,}; merge the rare ones"
        )
    # A target that is always on, or always off, gets its other class too. True is not 1 here.
    pairs = (pair for pair in _ANSWERS if len(levels) == 1 and repr(levels[0]) in map(repr, pair))
    return Category(name, next(pairs, levels))


def _binary_targets(profile: Profile, roles: Roles, spelling: Spelling) -> Tags | Vector | None:
    """Type a target of tags, or of equally long lists of 0 and 1. Return None for any other."""
    name, lists = profile.name, [items for items in map(as_list, profile.counts) if items]
    equally_long = len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    if equally_long and set().union(*lists) <= {0, 1, None}:
        return Vector(name, len(lists[0]))
    if name in roles.tags:
        column: Any = Tags(name, separator=roles.tags[name]).learn(profile.counts, spelling)
    elif profile.nested or isinstance(column := _list_column(profile, spelling, False), Vector):
        raise ValueError(
            f"column {name!r} holds records, nested lists or lists of floats; give each target a "
            "column of its own"
        )
    if column and not column.levels:
        raise ValueError(f"the target {name!r} has no tag in any row")
    return column and dataclasses.replace(column, slots=0)


def _refuse_measurements(profile: Profile, spelling: Spelling) -> None:
    """Refuse a target that is a measurement or an identifier."""
    numbers = numbers_among(profile.counts)
    problem = "looks like an identifier" if profile.nearly_all_differ(spelling) else None
    if 2 * len(numbers) > len(profile.counts):
        whole = (numbers == np.round(numbers)).all()
        counts_up = whole and numbers.min() <= 1 and np.ptp(numbers) < _CLASS_SPAN * len(numbers)
        if len(numbers) > (FEW if whole else FEW // 2) and not counts_up:
            problem = "looks continuous"
    if problem:
        raise ValueError(
            f"target {profile.name!r} {problem}, with {len(profile.counts):,} distinct values in "
            f"{profile.counts.total():,} rows; cut it into classes, or if these are classes use "
            f"{option('categorical', profile.name)}"
        )


def _hierarchy(parents: Mapping[str, list[str]], targets: set[str]) -> Iterator[Rule]:
    """Put each node that is a target under its nearest ancestors that are targets too."""
    skipped = {node: above for node, above in parents.items() if node not in targets}
    for node in filter(targets.__contains__, parents):
        for parent in sorted(reachable(parents[node], skipped) & targets):
            yield from hierarchy({node: parent})


def _with_nodes(targets: list[Column], rules: list[Rule], spelling: Spelling) -> tuple[list, list]:
    """Make a tag of each node of a hierarchy that names no other target.

    Returns:
        The columns to predict, and the rules with each such node named as its target is.
    """
    links = collections.defaultdict(list)
    for rule in rules:
        match rule:
            case Rule(((str(child), None),), ((str(parent), None),)):
                links[child].append(parent)
                links[parent].append(child)
    columns = {own.name: own for own in targets if isinstance(own, Tags)}
    others = Schema.of((), [own for own in targets if own.name not in columns], spelling).names
    key = caseless if spelling.case == "fold" else spelled
    tags = {name: {key(tag): tag for tag in own.levels} for name, own in columns.items()}
    linked = {name: reachable(own.levels + own.coded_names, links) for name, own in columns.items()}
    renamed = {}
    for node in (node for node in links if columns and node not in others.labels):
        owners = [name for name in columns if node.startswith(f"{name}=")]
        owners = owners or [name for name in columns if node in linked[name]] or list(columns)
        if len(owners) > 1:
            raise ValueError(f"{node!r} may be a tag of {listing(owners)}; write it as column=tag")
        tag = spelled(node.removeprefix(f"{owners[0]}="))
        renamed[node] = f"{owners[0]}={tags[owners[0]].setdefault(key(tag), tag)}"
    for name, own in columns.items():
        if added := sorted(set(tags[name].values()).difference(own.levels)):
            notify(f"target {name!r} also has the nodes that no row names: {listing(added)}")
            columns[name] = dataclasses.replace(own, levels=tuple(sorted([*own.levels, *added])))

    def named(side: tuple) -> tuple:
        """Rename the nodes on one side of a rule."""
        return tuple((renamed.get(label, label), classes) for label, classes in side)

    rules = [Rule(named(rule.when), named(rule.then), rule.text) for rule in rules]
    return [columns.get(own.name, own) for own in targets], rules


def _within_limits(columns: list[Column], rows: int) -> tuple[Column, ...]:
    """Give up one-hot coding for large categories, and for more if the table would not fit."""
    width, held = sum(len(column.coded_names) for column in columns), rows <= limits.MAX_ROWS
    room = min(limits.MAX_COLUMNS, limits.MAX_CELLS // rows) if held else limits.MAX_COLUMNS
    categories = {i: c for i, c in enumerate(columns) if isinstance(c, Category)}
    for index, column in sorted(categories.items(), key=lambda item: -len(item[1].levels)):
        size = len(column.levels)
        is_large = size > limits.MAX_LEVELS or (held and size > _WIDE and size * rows > _LARGE)
        if is_large or (width > room and size > 2):
            columns[index], width = Codes(column.name, column.levels), width - size + 1
    limits.check_size(1, width, "the table, once it is coded,")
    return tuple(columns)


def _report_types(columns: tuple[Column, ...]) -> None:
    """Say how each column was read, unless all are numbers."""
    groups = collections.defaultdict(list)
    for column in columns:
        size = f" ({len(column.levels):,})" if isinstance(column, Category | Tags) else ""
        groups[column.title].append(f"{column.name!r}{size}")
    for title, names in groups.items() if list(groups) != [Number.title] else ():
        notify(f"{title}: {listing(names, 24)}")
