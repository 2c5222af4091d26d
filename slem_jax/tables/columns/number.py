"""This module reads columns of numbers, and of equally long lists of numbers."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slem_jax.core.checks import rounds_away
from slem_jax.tables.cells import (
    TRUTH,
    Reading,
    as_list,
    cast,
    distinct,
    is_number,
    missing_numbers,
    missing_test,
    option,
    spread,
    to_number,
)
from slem_jax.tables.columns import Column
from slem_jax.tables.limits import QUOTED, check_size
from slem_jax.tables.table import place

if TYPE_CHECKING:
    import pandas as pd

_EXACT, _LONGEST = 2**53, 2**64  # whole numbers between these fit 64 bits, but not a float64
_FAR = 256  # ranges from zero: there float32 would keep under five digits of the differences


@dataclasses.dataclass(frozen=True)
class Number(Column):
    """This column holds one number in each cell."""

    name: str
    origin: float = 0.0
    coarse: bool = False
    title: ClassVar[str] = "numbers"

    @classmethod
    def learn(cls, name: str, values: list, mark: str) -> Number:
        """Find the origin from some distinct cells. It is their median, or 0 if that will do."""
        known = np.array([_exactly(value, mark) for value in values], np.longdouble)
        if not len(known := np.sort(known[np.isfinite(known)])):
            return cls(name)
        low, middle, high = (known[(len(known) - 1) * tenths // 10] for tenths in (1, 5, 9))
        if not abs(middle) > _FAR * (high - low or np.ptp(known)) > 0:
            return cls(name)
        return cls(name, float(middle), bool(rounds_away(known[0], known[-1])))

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return each cell's number. Arrow reads the plain ones, and Python any others."""
        mark = reading.decimal or reading.shown.get(self.name)
        may_be_comma = reading.separator == ";" or reading.spelling.decimal == ","
        numbers = None
        if cells.dtype.kind in "biuf":
            numbers = cells.to_numpy(np.float64, na_value=np.nan)
        elif mark == "." or not (mark or may_be_comma):
            numbers = cast(cells, "float64")
        if numbers is None or _is_long(numbers).any():
            numbers = self._parse(cells, reading)
        return without_sentinels(numbers, reading)

    def _parse(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Read each distinct cell in Python, which knows thousands, commas and long integers."""
        codes, values = distinct(cells)
        settled = reading.mark_of(self.name, values)
        # Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
        mark = settled or ("," if reading.separator == ";" else ".")
        other = "." if mark == "," else ","
        is_missing, parsed = missing_test(reading.spelling, numeric=True), []
        for index, value in enumerate(values):
            number = np.nan if is_missing(value) else _exactly(value, mark)
            number = TRUTH.get(str(value).casefold()) if number is None else number
            in_doubt = not settled and isinstance(value, str) and other in value
            if number is None or (in_doubt and is_number(value)):
                raise _not_a_number(place(cells, np.argmax(codes == index)), value, self.name)
            parsed.append(number)
        return spread(parsed, codes, np.nan)  # as float64, unless a number needs more digits


def without_sentinels(numbers: np.ndarray, reading: Reading) -> np.ndarray:
    """Return a copy with NaN for infinities, and for the numbers that mean "missing"."""
    gaps = np.isinf(numbers)
    for sentinel in missing_numbers(reading.spelling):
        gaps |= numbers == sentinel
    return np.where(gaps, np.nan, numbers)


def _is_long(numbers: Any) -> Any:
    """Tell which numbers lie where 64-bit integers have more digits than a float64 keeps."""
    return (abs(numbers) >= _EXACT) & (abs(numbers) <= _LONGEST)


def _exactly(value: Any, mark: str) -> Any:
    """Read a cell as `to_number` does, but keep every digit of a 64-bit integer."""
    number = to_number(value, mark)
    is_long = number and _is_long(number) and str(value).lstrip("-").isdigit()
    return np.longdouble(int(value)) if is_long else number


def _not_a_number(where: str, value: Any, name: str) -> ValueError:
    """Build the error for a cell that is no number, or whose decimal mark is in doubt."""
    text = str(value)[:QUOTED]
    if is_number(text):
        return ValueError(
            f"{where}: the other numbers do not show how to read {text!r}; correct it, or give the "
            f"decimal mark with {option('decimal', ',')} or {option('decimal', '.')}"
        )
    return ValueError(
        f"{where}: {text!r} is not a number, but this column holds numbers; correct it, count it "
        f"as missing with {option('missing', text)}, or train with {option('categorical', name)}"
    )


@dataclasses.dataclass(frozen=True)
class Vector(Column):
    """This column holds lists of `width` numbers, such as embeddings. An empty list is a gap."""

    name: str
    width: int
    title: ClassVar[str] = "lists of numbers"

    @property
    def coded_names(self) -> tuple[str, ...]:
        """Each place in the lists gives the name "column[place]"."""
        return tuple(f"{self.name}[{index}]" for index in range(self.width))

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return the lists as an (n, width) array, and refuse a list of another length."""
        check_size(len(cells), self.width, f"column {self.name!r}, coded,")
        (codes, values), is_missing = distinct(cells), missing_test(reading.spelling, numeric=True)
        each = np.full((len(values) + 1, self.width), np.nan)
        for index, value in enumerate(values):
            try:
                if not is_missing(value) and (items := as_list(value)) != ():
                    each[index] = np.array(items or value, np.float64).reshape(self.width)
            except (TypeError, ValueError):
                raise ValueError(
                    f"{place(cells, np.argmax(codes == index))}: expected a list of {self.width:,} "
                    "numbers, as in the other rows; make the lists equally long, or leave the "
                    "column out"
                ) from None
        return without_sentinels(each, reading)[codes]

    def spell(self, values: np.ndarray) -> Any:
        """Turn the rows back into lists."""
        return values.tolist()
