"""Two tables of labels, as arrays that are equal exactly where the labels are."""

from typing import Any

import numpy as np
from jax import Array

from slem_jax._core import values
from slem_jax._core.values import Caseless, TagSet, as_pandas, identity, is_frame

_NULLS = ("None", "nan", "<NA>")


def comparable(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Numeric arrays of one shape. Frames match by their columns' names, and values by meaning."""
    framed = [is_frame(side) for side in (y, y_hat)]
    y, y_hat = (as_pandas(side) if is_frame(side) else side for side in (y, y_hat))
    fold = any(is_frame(side) and _cells_of_type(side, Caseless) for side in (y, y_hat))
    if all(framed):
        y, y_hat = _by_name(y, y_hat)
    y, y_hat = (_array(side) for side in (y, y_hat))
    if y.ndim != 2 or y.shape != y_hat.shape or 0 in y.shape:
        raise ValueError(
            f"y and y_hat must have one shape, (rows, dimensions), not {y.shape} and {y_hat.shape}"
        )
    numeric = [side.dtype.kind in "biufV" for side in (y, y_hat)]
    if all(numeric):
        return y, y_hat
    # A bare array of numbers may be class numbers, which must not be taken for the names "1", "2".
    bare = any(own and not is_table for own, is_table in zip(numeric, framed))
    columns = [_codes(a, b, bare, fold) for a, b in zip(np.asarray(y).T, np.asarray(y_hat).T)]
    return tuple(np.stack(columns, axis=-1))


def _array(side: Any) -> Any:
    if is_frame(side) and not all(isinstance(t, np.dtype) and t.kind in "biu" for t in side.dtypes):
        return side.astype(object).to_numpy()
    return side if isinstance(side, Array) else np.asarray(side)


def _by_name(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Columns that have no namesake are compared in order."""
    y, y_hat = (side.rename(columns=lambda name: str(name).strip()) for side in (y, y_hat))
    if list(y) != list(y_hat) and len({*y}) == len({*y_hat}) == y.shape[1] == y_hat.shape[1]:
        spare = iter([name for name in y_hat if name not in y])
        y_hat = y_hat[[name if name in y_hat else next(spare) for name in y]]
    for name, tags in (_cells_of_type(y, TagSet) | _cells_of_type(y_hat, TagSet)).items():
        if name in y and name in y_hat:
            true, found = (_tag_sets(side[name], tags.separator) for side in (y, y_hat))
            every = sorted(set(tags.known).union(*true, *found))
            y, y_hat = _with_flags(y, name, true, every), _with_flags(y_hat, name, found, every)
    return y, y_hat


def _cells_of_type(frame: Any, kind: type) -> dict[str, Any]:
    """A cell of this type from each column that has one."""
    texts = (item for item in frame.items() if item[1].dtype.kind == "O")
    return {name: cell for name, cells in texts for cell in cells.tolist() if type(cell) is kind}


def _tag_sets(column: Any, separator: str) -> list[list[str]]:
    cells = map(values.decoded, column.astype(object).fillna(""))
    return [values.split_tags(cell, separator) for cell in cells]


def _with_flags(frame: Any, name: str, sets: list[list[str]], tags: list[str]) -> Any:
    """The frame with a column of 0 and 1 for each tag, in place of the column that lists them."""
    flags = {f"{name}={tag}": [int(tag in own) for own in sets] for tag in tags}
    return frame.drop(columns=name).assign(**flags)


def _codes(truth: np.ndarray, found: np.ndarray, bare: bool, fold: bool) -> np.ndarray:
    """(2, n) numbers for one dimension's classes; 0 and 1 stay themselves."""
    sides = [list(map(values.decoded, side.tolist())) for side in (truth, found)]
    distinct = [dict.fromkeys(side) for side in sides]
    texts = all(isinstance(v, str) or str(v) in _NULLS for own in distinct for v in own)
    meanings = [{v: _of_text(v, fold) if texts else identity(v) for v in own} for own in distinct]
    if texts and not fold and all(len({*own.values()}) < len(own) for own in meanings):
        meanings = [{value: value for value in own} for own in distinct]  # both keep "a " from "a"
    has_text = [any(isinstance(value, str) for value in own) for own in distinct]
    counts = [[isinstance(m, int | float) for m in own.values()] for own in meanings]
    if has_text[0] != has_text[1]:
        text = has_text.index(True)
        if bare or (all(counts[1 - text]) and not any(counts[text])):
            raise ValueError("one of y and y_hat holds class names, and the other class numbers")
    numbers: dict[Any, int] = {0: 0, 1: 1}
    return np.array(
        [
            [numbers.setdefault(own[v], len(numbers)) for v in side]
            for own, side in zip(meanings, sides)
        ]
    )


def _of_text(value: Any, fold: bool) -> Any:
    """As `identity`, but between two texts digits count as written: "3.10" is not "3.1"."""
    text = values.caseless(value) if fold else values.spelled(value)
    meaning = identity(text)
    rewritten = isinstance(meaning, int | float) and not text.isalpha() and str(meaning) != text
    return text if rewritten else meaning
