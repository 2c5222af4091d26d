"""Columns of numbers."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from slem_jax._core.values import TRUTH
from slem_jax.data.advice import option
from slem_jax.data.columns import cells
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.limits import QUOTED
from slem_jax.data.readers.table import Raw, Table

SAMPLE = 2000  # cells: enough to show what a column holds, and quick to parse one by one
_EXACT, _LONGEST = 2**53, 2**64  # whole numbers between these fit 64 bits, but not a float64
_FAR = 256  # ranges from zero: there float32 would keep under five digits of the differences


@dataclasses.dataclass(frozen=True)
class Number(Column):
    """A numeric column. Its `origin` is taken off before it is narrowed to float32."""

    name: str
    origin: float = 0.0
    levels = None

    @property
    def coded_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def in_x(self) -> Column:
        return Number(self.name)

    def read(self, raw: Raw, reading: Reading) -> np.ndarray:
        return read_numbers(raw, reading)

    def code(self, values: np.ndarray) -> np.ndarray:
        return (values - self.origin)[:, None]

    def centred(self, values: np.ndarray) -> "Number":
        """With an origin, if most of these values lie close together and far from zero."""
        known = values[:: max(len(values) // SAMPLE, 1)]
        known = np.sort(known[known == known])
        if not len(known):
            return self
        low, middle, high = (known[(len(known) - 1) * tenths // 10] for tenths in (1, 5, 9))
        spread = high - low or known[-1] - known[0]
        return Number(self.name, float(middle)) if abs(middle) > _FAR * spread > 0 else self


def sample(raw: Raw, spelling: Spelling) -> list:
    """Up to a few thousand tidied cells from all over a column, none of them missing."""
    is_missing, (codes, values) = cells.missing_test(spelling, numeric=True), raw.distinct
    codes = codes[codes >= 0]
    if len(codes) > SAMPLE and "" in values:
        codes = codes[codes != values.index("")]
    if len(codes) > SAMPLE:
        codes = codes[np.sort(np.random.default_rng(0).choice(len(codes), SAMPLE, False))]
    return [values[code] for code in codes.tolist() if not is_missing(values[code])]


def start_reading(table: Table, numeric: Iterable[str], spelling: Spelling) -> Reading:
    """Note in the table the decimal mark that these columns prove, unless one is known."""
    table.decimal = table.decimal or proved_mark(table[name] for name in numeric)
    return Reading(spelling, table.decimal, table.separator, table.date_orders)


def proved_mark(columns: Iterable[Raw]) -> str | None:
    """The decimal mark of these columns of numbers, if they show just one."""
    marks: set[str] = set()
    for raw in columns:
        if raw.kind == "any" and raw.plain is None:
            marks |= cells.decimal_marks(set(sample(raw, Spelling())))
        elif raw.kind == "any" and "." not in marks:
            marks |= cells.decimal_marks(raw.values[:SAMPLE])
    return marks.pop() if len(marks) == 1 else None


def read_numbers(raw: Raw, reading: Reading) -> np.ndarray:
    """A column as float64, or wider if it needs more digits; NaN for the missing or infinite."""
    if raw.codes is None:
        numbers = raw.values.astype(np.float64)
    else:
        numbers = np.append(_parse(raw, reading), np.nan)[raw.codes]
    if ((np.abs(numbers) >= _EXACT) & (np.abs(numbers) <= _LONGEST)).any():
        exact = [int(v) if str(v).removeprefix("-").isdigit() else np.nan for v in raw.distinct[1]]
        whole = raw.spread(list(map(np.longdouble, exact)), np.nan, np.longdouble)
        numbers = np.where(np.isnan(whole), numbers, whole)
    numbers[np.isinf(numbers)] = np.nan
    if codes := cells.missing_numbers(reading.spelling):
        numbers[np.isin(numbers, list(codes))] = np.nan
    return numbers


def _parse(raw: Raw, reading: Reading) -> Any:
    """Each distinct value as a number."""
    decimal = reading.decimal or _own_mark(raw, reading)
    if raw.plain is not None and decimal == ".":
        return raw.plain
    is_missing, values = cells.missing_test(reading.spelling, numeric=True), raw.distinct[1]
    parsed = [np.nan if is_missing(v) else cells.to_number(v, decimal) for v in values]
    for index in [index for index, number in enumerate(parsed) if number is None]:
        parsed[index] = TRUTH.get(str(values[index]).casefold())
        if parsed[index] is None:
            raise _not_a_number(raw, index, decimal)
    return np.array(parsed, np.float64)


def _own_mark(raw: Raw, reading: Reading) -> str:
    values, spelling = raw.distinct[1], reading.spelling
    if marks := cells.decimal_marks(values):
        return max(marks)  # "." if both occur; the other is then refused with its line
    if spelling.decimal and reading.separator in (None, spelling.separator):
        return spelling.decimal
    # Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
    likely, other = ",." if reading.separator == ";" else ".,"
    for index, value in enumerate(values):
        if isinstance(value, str) and other in value and cells.is_number(value):
            raise ValueError(
                f"{raw.place_of(index)}: the {other!r} in {value!r} could be a decimal mark or "
                f"group thousands; give the decimal mark with {option('decimal', ',')} or "
                f"{option('decimal', '.')}"
            )
    return likely


def _not_a_number(raw: Raw, index: int, decimal: str) -> ValueError:
    where, value = raw.place_of(index), str(raw.distinct[1][index])[:QUOTED]
    if cells.is_number(value):
        other = "." if decimal == "," else ","
        return ValueError(
            f"{where}: {value!r} does not use the decimal mark {decimal!r} like the other "
            f"numbers; correct it, or give the mark with {option('decimal', other)}"
        )
    fault = f"{where}: {value!r} is not a number, but this column holds numbers"
    if raw.places.index[np.argmax(raw.distinct[0] == index)] in raw.places.short:
        return ValueError(fault)
    return ValueError(
        f"{fault}; correct it, count it as missing with {option('missing', value)}, or train with "
        f"{option('categorical', raw.name)}"
    )
