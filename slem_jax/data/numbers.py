"""Reading columns of numbers."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from slem_jax.data import cells
from slem_jax.data.schema import Spelling

SAMPLE = 2000


def sample(column: pd.Series, spelling: Spelling) -> list:
    """Up to a few thousand tidied cells from all over a column, none of them missing."""
    is_missing = cells.missing_test(spelling, numeric=True)
    values = column.dropna()
    if len(values) > SAMPLE:
        values = values[values != ""]
    picked = map(cells.tidy, values.iloc[:: max(1, len(values) // SAMPLE)].tolist())
    return [value for value in picked if not is_missing(value)]


def decimal_mark(frame: pd.DataFrame, numeric: Iterable[str]) -> str | None:
    """The decimal mark that the user gave or these columns prove, noted in the frame's `attrs`."""
    if not frame.attrs.get("decimal"):
        marks: set[str] = set()
        for column in filter(cells.is_text, (frame[name] for name in numeric)):
            marks |= cells.decimal_marks(sample(column, Spelling()))
        frame.attrs["decimal"] = marks.pop() if len(marks) == 1 else None
    return frame.attrs["decimal"]


def read_numbers(column: pd.Series, spelling: Spelling, decimal: str | None) -> np.ndarray:
    """A column as float64, with NaN for what is missing or infinite."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if not cells.is_text(column):
        if column.dtype.kind not in "biuf":
            raise ValueError(
                f"column {column.name!r} has type {column.dtype}; turn it into numbers or "
                f"categories, or leave it out with {cells.option('ignore', str(column.name))}"
            )
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, values = cells.distinct(column)
        decimal = decimal or _own_mark(column, codes, values)
        is_missing = cells.missing_test(spelling, numeric=True)
        parsed = [np.nan if is_missing(v) else cells.to_number(v, decimal) for v in values]
        if None in parsed:
            raise _not_a_number(column, codes, values, parsed.index(None), decimal)
        numbers = np.array([*parsed, np.nan], np.float64)[codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _own_mark(column: pd.Series, codes: np.ndarray, values: list) -> str:
    if marks := cells.decimal_marks(values):
        return max(marks)  # "." if both occur; the other is then refused with its line
    # Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
    usual, other = ",." if column.attrs.get("separator") == ";" else ".,"
    for index, value in enumerate(values):
        if isinstance(value, str) and other in value and cells.is_number(value):
            raise ValueError(
                f"{cells.place(column, int(np.argmax(codes == index)))}: the {other!r} in "
                f"{value!r} could be a decimal mark or group thousands; give the decimal mark with "
                f"{cells.option('decimal', ',')} or {cells.option('decimal', '.')}"
            )
    return usual


def _not_a_number(
    column: pd.Series, codes: np.ndarray, values: list, index: int, decimal: str
) -> ValueError:
    where, value = cells.place(column, int(np.argmax(codes == index))), str(values[index])
    if cells.is_number(value):
        return ValueError(
            f"{where}: {value!r} does not use the decimal mark {decimal!r} like the other "
            "numbers; correct it, or give the mark with --decimal (decimal=)"
        )
    return ValueError(
        f"{where}: {value[:40]!r} is not a number, but this column holds numbers; correct it, "
        f"count it as missing with {cells.option('missing', value[:40])}, or train with "
        f"{cells.option('categorical', str(column.name))}"
    )
