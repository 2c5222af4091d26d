"""Two tables of labels, as arrays that are equal exactly where the labels are."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from slem_jax._core import values
from slem_jax._core.checks import as_array
from slem_jax._core.pytree import is_traced
from slem_jax._core.values import Caseless, TagSet, as_pandas, identity, is_frame

_NULLS = ("None", "nan", "NaN", "<NA>", "NaT")


def comparable(y: Any, y_hat: Any) -> tuple[Any, Any]:
    """Code true and predicted labels as integer arrays of one shape, with -1 where there is none.

    Frames match by their columns' names, and values by meaning. Where the true label is missing,
    the prediction is -1 too. If traced values are no labels, every label comes back as missing,
    which makes any score NaN.
    """
    framed = [is_frame(side) for side in (y, y_hat)]
    y, y_hat = (as_pandas(side) if is_frame(side) else side for side in (y, y_hat))
    fold = any(is_frame(side) and _cells_of_type(side, Caseless) for side in (y, y_hat))
    if all(framed):
        y, y_hat = _by_name(y, y_hat)
    y, y_hat = (_array(side) for side in (y, y_hat))
    if y.ndim != 2 or y.shape != y_hat.shape or 0 in y.shape:
        raise ValueError(
            f"y and y_hat must have one shape, (rows, targets), not {y.shape} and {y_hat.shape}"
        )
    if any(side.dtype.kind not in "biufV" for side in (y, y_hat)):
        # A bare array of numbers may be class numbers, which are not the names "1" and "2".
        bare = any(a.dtype.kind in "biufV" and not table for a, table in zip((y, y_hat), framed))
        pairs = enumerate(zip(np.asarray(y).T, np.asarray(y_hat).T))
        columns = [_codes(*_cells(target, *pair, framed), bare, fold) for target, pair in pairs]
        y, y_hat = np.stack(columns, axis=-1)
    (y, true_sound), (y_hat, sound) = as_classes(y, "y"), as_classes(y_hat, "y_hat")
    xp = jnp if is_traced((y, y_hat)) else np
    known = (y != -1) & true_sound & sound
    return xp.where(known, y, -1), xp.where(known, y_hat, -1)


def as_classes(labels: Any, name: str) -> tuple[Any, Any]:
    """Return class numbers, with -1 for each blank, and whether all of them were whole numbers.

    Raises:
        ValueError: If a value that can be read is a fraction or infinite.
    """
    labels = _array(as_pandas(labels) if is_frame(labels) else labels)
    if labels.dtype == object:
        labels = np.where(np.vectorize(_is_blank, otypes=[bool])(labels), -1, labels)
    labels = as_array(labels, f"the labels {name}")
    xp = jnp if is_traced(labels) else np
    labels = xp.asarray(labels)
    if labels.dtype.kind in "biu":
        return labels.astype(int), True
    whole = xp.isfinite(labels) & (labels == xp.round(labels))
    bad = ~whole & ~xp.isnan(labels)
    if not is_traced(bad) and bad.any():
        place = np.argwhere(bad)[0].tolist()
        raise _no_label(f"{name}{place}", labels[tuple(place)])
    return xp.where(whole, labels, -1).astype(int), ~bad.any()


def _no_label(place: str, value: Any) -> ValueError:
    return ValueError(
        f"{place} is {value}, which is no label; give classes, as predict does, and not "
        "probabilities or scores"
    )


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else str(cell) in _NULLS


def _array(side: Any) -> Any:
    """Make an array. It holds objects unless its numbers mean what they would in a bare array."""
    if is_frame(side):
        whole = all(isinstance(t, np.dtype) and t.kind in "biu" for t in side.dtypes)
        return np.asarray(side if whole and (side >= 0).all(axis=None) else side.astype(object))
    if isinstance(side, Array) or scipy.sparse.issparse(side):
        return as_array(side, "the labels")
    array = np.asarray(side)
    return np.asarray(side, object) if array.dtype.kind == "U" else array  # NaN is not "nan"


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


def _cells(target: int, truth: np.ndarray, found: np.ndarray, framed: list[bool]) -> list[list]:
    """List one target's true and predicted cells, with None for each that holds no label.

    In a table -1 is a class. In an array it is a blank, unless it predicts that class of a table.
    """
    sides = [list(map(values.decoded, side.tolist())) for side in (truth, found)]
    true, predicted = ([None if _is_blank(cell) else cell for cell in side] for side in sides)
    if not framed[0]:
        true = [None if cell == -1 else cell for cell in true]
    if not framed[1] and -1 not in true:
        predicted = [None if cell == -1 else cell for cell in predicted]
    if {*true} - {None} and {*true} <= {0, 1, None}:  # in other targets, 0.5 may be a class
        for row, cell in enumerate(predicted):
            if isinstance(cell, float) and not cell.is_integer():
                raise _no_label(f"y_hat[{row}, {target}]", cell)
    return [true, predicted]


def _codes(truth: list, found: list, bare: bool, fold: bool) -> np.ndarray:
    """Number one target's classes, (2, n). The classes 0 and 1 stay themselves, and None is -1."""
    sides = [truth, found]
    distinct = [dict.fromkeys(v for v in side if v is not None) for side in sides]
    texts = all(isinstance(v, str) for own in distinct for v in own)
    meanings = [{v: _of_text(v, fold) if texts else identity(v) for v in own} for own in distinct]
    if texts and not fold and all(len({*own.values()}) < len(own) for own in meanings):
        meanings = [{value: value for value in own} for own in distinct]  # both keep "a " from "a"
    has_text = [any(isinstance(value, str) for value in own) for own in distinct]
    counts = [[isinstance(m, int | float) for m in own.values()] for own in meanings]
    if has_text[0] != has_text[1] and all(distinct):
        text = has_text.index(True)
        if bare or (all(counts[1 - text]) and not any(counts[text])):
            raise ValueError("one of y and y_hat holds class names, and the other class numbers")
    numbers: dict[Any, int] = {0: 0, 1: 1}
    return np.array(
        [
            [-1 if v is None else numbers.setdefault(own[v], len(numbers)) for v in side]
            for own, side in zip(meanings, sides)
        ]
    )


def _of_text(value: Any, fold: bool) -> Any:
    """As `identity`, but between two texts digits count as written: "3.10" is not "3.1"."""
    text = values.caseless(value) if fold else values.spelled(value)
    meaning = identity(text)
    rewritten = isinstance(meaning, int | float) and not text.isalpha() and str(meaning) != text
    return text if rewritten else meaning
