"""This module scores labels that are tables or class names, as well as class numbers.

The two sides are first coded as numbers that are equal exactly where the labels are. Columns match
by name, and cells by meaning, so that 1, 1.0 and "1" are one class.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from slem_jax.core.metrics import labels
from slem_jax.core.metrics.labels import check_shapes, no_label
from slem_jax.core.notices import listing
from slem_jax.tables.cells import (
    Reading,
    Spelling,
    answer,
    as_pandas,
    caseless,
    distinct,
    identity,
    is_frame,
    spelled,
    spread,
)
from slem_jax.tables.columns.number import Vector
from slem_jax.tables.columns.tokens import Tags
from slem_jax.tables.table import Table

SCORING = "slem_jax"
"""Under this key, a predicted frame's `attrs` say how its cells are to be compared.

Its value is plain JSON, so that it survives a copy, a pickle and Parquet: "fold" says whether case
counts, and "tags" has the separator and the joined tags of each column of tags.
"""


def check_indexes(first: Any, second: Any, names: str) -> None:
    """Refuse two pandas frames with different indexes, whose rows may then not belong together."""
    indexed = all(is_frame(side) and hasattr(side, "index") for side in (first, second))
    if indexed and not first.index.equals(second.index):
        raise ValueError(
            f"{names} have different indexes, so their rows may not be in one order; line them up "
            "with .loc, or pair them by position with .reset_index(drop=True)"
        )


def class_numbers(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Code true and predicted labels alike, with -1 for a blank. Arrays of numbers stay."""
    if not (_needs_coding(y) or _needs_coding(y_hat)):
        return y, y_hat
    import pandas as pd

    check_indexes(y, y_hat, "y and y_hat")
    sides = [as_pandas(s) if is_frame(s) else np.asarray(s, object) for s in (y, y_hat)]
    check_shapes(*sides)
    truth, found = (Table.of(pd.DataFrame(side)).frame for side in sides)
    numbered = list(map(str, range(truth.shape[1])))
    if list(truth) != list(found) and numbered not in (list(truth), list(found)):
        if sorted(truth) != sorted(found):
            raise ValueError(
                f"y has the columns {listing(list(truth))}, and y_hat has {listing(list(found))}; "
                "give them the same names"
            )
        found = found[list(truth)]
    how = (getattr(y_hat, "attrs", {}) | getattr(y, "attrs", {})).get(SCORING, {})
    framed = [is_frame(y), is_frame(y_hat)]
    pairs = zip(truth.items(), found.items())
    columns = [_numbered(true, predicted, how, framed) for (_, true), (_, predicted) in pairs]
    return tuple(np.concatenate(columns, axis=2))


def _needs_coding(side: Any) -> bool:
    """Tell whether labels are a table, or an array of anything but numbers."""
    if is_frame(side) or isinstance(side, jax.Array):
        return is_frame(side)
    return (side.dtype if hasattr(side, "dtype") else np.asarray(side).dtype).kind in "OUS"


def _numbered(true: Any, predicted: Any, how: dict, framed: list[bool]) -> np.ndarray:
    """Return the (2, n, k) class numbers of the k targets that a pair of columns stands for."""
    spelling = Spelling(case="fold" if how.get("fold") else "keep")
    coded = [distinct(true), distinct(predicted)]
    first = next(iter(coded[1][1]), None)
    if tags := how.get("tags", {}).get(predicted.name):
        cells = dict.fromkeys([tags[1], *coded[0][1], *coded[1][1]], 1)
        levels = Tags(true.name, separator=tags[0]).learn(cells, spelling).levels
        column: Any = Tags(true.name, levels, separator=tags[0])
    elif isinstance(first, tuple) and isinstance(predicted.iloc[0], list | np.ndarray):
        column = Vector(true.name, len(first))
    else:
        return _classes(true.name, coded, spelling, framed)[:, :, None]
    flags = np.array([column.read(side, Reading(spelling)) for side in (true, predicted)])
    return np.nan_to_num(flags, nan=-1).astype(int)


def _classes(name: str, coded: list, spelling: Spelling, framed: list[bool]) -> np.ndarray:
    """Number one target's classes on both sides. A no is 0 and a yes is 1, as F1 needs."""
    (_, true), (_, found) = coded
    # In a table -1 is a class. In an array it is a blank, unless it predicts that class of a table.
    true = [value for value in true if value != "" and (framed[0] or value != -1)]
    found = [value for value in found if value != "" and (framed[1] or -1 in true or value != -1)]
    for value in found if true and {*true} <= {0, 1} else ():  # elsewhere 0.5 may be a class
        if isinstance(value, float) and not value.is_integer():
            raise no_label(f"a cell of y_hat's column {name}", value)
    texts = [any(isinstance(value, str) for value in side) for side in (true, found)]
    if texts[0] != texts[1] and true and found:
        words, others = (true, found) if texts[0] else (found, true)
        if not framed[texts[0]] or (_has_numbers(others) and not _has_numbers(words)):
            raise ValueError("one of y and y_hat holds class names, and the other class numbers")
    meanings = {value: _meaning(value, spelling, all(texts)) for value in true + found}
    answers = {meaning: answer(meaning) for meaning in meanings.values()}
    are_answers = len(set(answers.values()) - {None}) == len(answers)
    numbers: dict[Any, Any] = answers if are_answers else {0: 0, 1: 1}
    sides = []
    for (codes, values), classes in zip(coded, (true, found)):
        own = {value: numbers.setdefault(meanings[value], len(numbers)) for value in classes}
        sides.append(spread((own.get(value, -1) for value in values), codes, -1, int))
    return np.array(sides)


def _has_numbers(values: list) -> bool:
    """Tell whether any of these values is a number, or spells one."""
    return any(isinstance(identity(value), int | float) for value in values)


def _meaning(value: Any, spelling: Spelling, as_written: bool) -> Any:
    """Return what a cell is compared by. If digits count `as_written`, 3.10 is not 3.1."""
    text = caseless(value) if spelling.case == "fold" else spelled(value)
    meaning = identity(text)
    rewritten = isinstance(meaning, int | float) and not text.isalpha() and str(meaning) != text
    return text if as_written and rewritten else meaning


def _for_tables(score: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Let a score of class numbers take tables and class names too."""

    @functools.wraps(score)
    def matched(y: Any, y_hat: Any, weights: Any = None) -> jax.Array:
        """Code both sides as class numbers, and score those."""
        return score(*class_numbers(y, y_hat), weights)

    matched.__module__ = __name__  # so that it pickles
    return matched


hamming_score = _for_tables(labels.hamming_score)
exact_match = _for_tables(labels.exact_match)
sub_exact_match = _for_tables(labels.sub_exact_match)
dimension_scores = _for_tables(labels.dimension_scores)
balanced_accuracy = _for_tables(labels.balanced_accuracy)
macro_f1 = _for_tables(labels.macro_f1)
micro_f1 = _for_tables(labels.micro_f1)
example_f1 = _for_tables(labels.example_f1)
