"""Columns of dates, times of day and durations."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slem_jax._core.checks import rounds_away
from slem_jax.tables.advice import option
from slem_jax.tables.cells import Reading, Spelling, distinct, missing_test
from slem_jax.tables.columns.base import Column
from slem_jax.tables.limits import FEW, QUOTED
from slem_jax.tables.table import place

if TYPE_CHECKING:
    import pandas as pd

DAY = 86_400  # seconds
ISO = r"\d{4}-\d\d"  # how a date of ISO 8601 starts
_THURSDAY = 3  # the weekday of 1 January 1970, counted from Monday
_MOST = 0.9  # of a column's cells must be dates; the rest may be slips, or words such as "soon"
# The forms of a day, once spaces part its fields. Those of the first line show their own order.
_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_MOMENT = (  # an optional weekday, the day, and an optional clock and zone
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<day>[-/., \w]+?)(?:(?:,? |t)"
    r"(?P<clock>\d+:[\d:.]+(?: ?[ap]m)?)(?: ?(?:z|utc|gmt))?"
    r"(?: ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?| utc| gmt)?$"
)
_DURATION = (
    r"^(?:(?P<days>-?\d+) days?,? ?\+?|(?P<sign>[-−]))?"
    r"(?:(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?$"
)
_CLOCK, _ZONE = r".*(?::|\dt)\d\d", r".*(?::\d\d|t\d+)[\d.,]* ?(?:[ap]m )?(?:z|utc|gmt|[-+]\d\d)"
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d),?( .+)?")
_VERSION = r"(?=[\d.]{0,7}$)\d+\.\d+\.\d\d$"  # such as 1.13.10, which is too short for a date
# A date and a time with the name of a zone, or a duration as ISO 8601 writes it.
_UNREAD = r"(?=.{0,50}$).*\d{4}.*:\d\d [A-Z][A-Za-z/_]+$|.{8,22}:\d\d [A-Z]+ \d{4}$|-?PT?\d+[DHMS]"
_TIMELIKE = r"\d[-/.:]\d|\d day|^-?pt?\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W+\d"
_PARTS = ("time", "month", "season sine", "season cosine", "day", "weekday", "weekend")
_CLOCK_PARTS = ("hour", "hour sine", "hour cosine")


@dataclasses.dataclass(frozen=True)
class Date(Column):
    """A column of moments or durations. A cell's value is its seconds since 1970, or its length.

    It is coded as that time in days, and as its places in the year, the week and the day. A moment
    with a time zone counts in UTC.

    Attributes:
        order: One of `ORDERS`, if the training rows showed one or the user gave it.
        calendar, clock: Whether the cells have dates, and times of day. A duration has no date.
        zoned: Whether the training times had a time zone. It is None if that is not known.
    """

    name: str
    origin: float = 0.0
    coarse: bool = False
    order: str | None = None
    calendar: bool = True
    clock: bool = True
    zoned: bool | None = None
    title: ClassVar[str] = "dates and times"

    @classmethod
    def learn(cls, name: str, counts: Mapping[Any, int], spelling: Spelling) -> Date | None:
        """Type a column from some of its distinct cells, if nine in ten are dates or durations.

        Raises:
            ValueError: If the cells are plainly meant as such, and cannot be read beyond doubt.
        """
        values = [value for value in counts if not missing_test(spelling, numeric=True)(value)]
        if 2 * sum(
            bool(re.search(_TIMELIKE, str(value)[:QUOTED].lower())) for value in values
        ) <= len(values):
            return None
        texts, rows = _texts(values), [counts[value] for value in values]
        moments = ~np.isnan([_moments(texts, order) for order in ORDERS]).all(axis=0)
        for calendar, parsed in ((True, moments), (False, ~np.isnan(_durations(texts)))):
            if max(parsed.mean(), np.average(parsed, weights=rows)) >= _MOST:
                return cls(name, calendar=calendar)._fitted(texts[parsed], spelling)
        meant = moments | np.array([bool(re.match(_UNREAD, str(value))) for value in values])
        if meant.mean() >= _MOST or (meant.mean() > 0.5 and len(values) > FEW):
            raise ValueError(
                f"column {name!r} looks like dates, but cells such as "
                f"{str(values[moments.argmin()])[:QUOTED]!r} are not read as any; write them as "
                "2024-01-31 09:30-05:00, with an offset in place of a time zone's name, or as "
                f"-1:30:00; or use {option('categorical', name)}"
            )
        return None

    def _fitted(self, texts: pd.Series, spelling: Spelling) -> Date:
        """Fill in the fields from cells that are all dates in some order, or all durations."""
        if not self.calendar and {1, 2} <= {*texts.str.count(":")}:
            raise ValueError(
                f"column {self.name!r} has times of two parts and of three; write them all as "
                f"hours:minutes:seconds, or use {option('categorical', self.name)}"
            )
        order = spelling.dates or proved_order(texts)
        seconds = _moments(texts, order) if self.calendar else _durations(texts)
        days = (
            np.nan_to_num(seconds[~np.isnan(seconds)] if (seconds == seconds).any() else seconds)
            / DAY
        )
        timed = texts[texts.str.match(_CLOCK)]
        zoned = bool(timed.str.match(_ZONE).mean() > 0.5) if self.calendar and len(timed) else None
        origin, coarse = float(np.median(days)), bool(rounds_away(days.min(), days.max()))
        return Date(self.name, origin, coarse, order, self.calendar, bool((days % 1).any()), zoned)

    @property
    def coded_names(self) -> tuple[str, ...]:
        parts = (_PARTS if self.calendar else _PARTS[:1]) + (_CLOCK_PARTS if self.clock else ())
        return tuple(f"{self.name}: {part}" for part in parts)

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        codes, values = distinct(cells)
        texts = _texts(values)
        order = self._order(texts, reading)
        seconds = _moments(texts, order) if self.calendar else _durations(texts)
        if self.zoned is not None:
            self._check_zones(cells, codes, texts.where(~np.isnan(seconds), ""))
        is_missing = missing_test(reading.spelling, numeric=True)
        if bad := [i for i in np.flatnonzero(np.isnan(seconds)) if not is_missing(texts.iloc[i])]:
            self._report_unread(cells, codes, texts.iloc[bad], np.isfinite(seconds), order, reading)
        return np.append(seconds, np.nan)[codes]

    def _order(self, texts: pd.Series, reading: Reading) -> str | None:
        """Return the order of day and month in these cells, and refuse any that contradicts it."""
        proved = proved_order(texts)
        order = reading.spelling.dates or self.order or reading.shown.get(self.name) or proved
        if proved and order not in (proved, "ymd"):
            raise ValueError(
                f"column {self.name!r} has dates in the order {proved}, where {order} is expected; "
                f"correct them, or use {option('dates', proved)}"
            )
        return order and reading.shown.setdefault(self.name, order)

    def _check_zones(self, cells: pd.Series, codes: np.ndarray, texts: pd.Series) -> None:
        """Refuse a time with a zone among times without, or the reverse: its hour would shift."""
        if (odd := texts.str.match(_CLOCK) & (texts.str.match(_ZONE) != self.zoned)).any():
            own, others = ("no", "have one") if self.zoned else ("a", "have none")
            raise ValueError(
                f"{place(cells, np.argmax(codes == odd.argmax()))}: this time has {own} time zone, "
                f"and the training times {others}, so their hours cannot be compared; give all a "
                "zone or none, as .dt.tz_localize does"
            )

    def _report_unread(
        self,
        cells: pd.Series,
        codes: np.ndarray,
        bad: pd.Series,
        read: np.ndarray,
        order: str | None,
        reading: Reading,
    ) -> None:
        """Count a few cells that are no dates as gaps. Refuse many, or any of unknown order."""
        rows = np.bincount(codes[codes >= 0], minlength=len(read))
        doubtful = bad[bad.str.fullmatch(_YEAR_LAST.pattern) & (order is None)]
        if len(doubtful) or rows[bad.index].sum() > rows[read].sum():
            index = (doubtful if len(doubtful) else bad).index[0]
            row = np.argmax(codes == index)
            text = str(cells.iloc[row])[:QUOTED]
            fault = f"does not show which part is the day; give the order, as with {option('dates', 'dmy')}"
            if not len(doubtful):
                fault = (
                    "is no date or time like those of the training rows, and nor are most of this "
                    f"column's cells; correct them, or use {option('missing', text)}"
                )
            raise ValueError(f"{place(cells, row)}: {text!r} {fault}")
        notice = f"column {self.name!r}: no date or time like the others, so imputed:"
        reading.tally.add(notice, {repr(text[:QUOTED]): rows[i] for i, text in bad.items()})

    def code(self, values: np.ndarray) -> np.ndarray:
        days, seconds = np.divmod(np.nan_to_num(values), DAY)
        parts: list[Any] = [values / DAY]
        if self.calendar:
            dates = days.astype(np.int64).astype("M8[D]")
            months, weekday = dates.astype("M8[M]"), (days + _THURSDAY) % 7
            season = (dates - dates.astype("M8[Y]")).astype(int) * (2 * np.pi / 365.25)
            parts += [months.astype(int) % 12 + 1, np.sin(season), np.cos(season)]
            parts += [(dates - months).astype(int) + 1, weekday, weekday >= 5]
        if self.clock:
            turn = seconds * (2 * np.pi / DAY)
            parts += [seconds / 3600, np.sin(turn), np.cos(turn)]
        return np.where(np.isnan(values)[:, None], np.nan, np.column_stack(parts))

    def spell(self, values: np.ndarray) -> Any:
        import pandas as pd

        times = np.round(values * 1e6).astype("M8[us]" if self.calendar else "m8[us]")
        return pd.array(times).tz_localize("UTC") if self.zoned else times


def proved_order(texts: pd.Series) -> str | None:
    """Return the order that dates such as 25/03/2024 prove, by a part too large to be a month."""
    found = list(filter(None, map(_YEAR_LAST.fullmatch, texts[~texts.str.match(ISO)])))
    first = any(12 < int(match[1]) <= 31 for match in found)
    second = any(12 < int(match[3]) <= 31 for match in found)
    if first and all(len(match[4]) == 2 and 0 < int(match[4]) <= 31 for match in found):
        # 24-03-15 may start with its year. Days are the part that varies more.
        first = len({match[1] for match in found}) > len({match[4] for match in found})
    return None if first == second else "dmy" if first else "mdy"


def _texts(values: Any) -> pd.Series:
    import pandas as pd

    return pd.Series(list(map(str, values)), dtype=str).str.lower()


def _moments(texts: pd.Series, order: str | None) -> np.ndarray:
    """Return each text's seconds since 1970, or NaN if it is no moment in this order of parts."""
    seconds = _seconds(texts.str.upper().where(texts.str.match(ISO)), "ISO8601")
    if (rest := np.isnan(seconds) & (texts != "") & ~texts.str.match(_VERSION)).any():
        parts = texts[rest].str.extract(_MOMENT)
        # Ordinals' endings go, and all but the first three letters of a month.
        days = parts["day"].str.replace(
            r"(?<=\d)(st|nd|rd|th)\b|(?<=[a-z]{3})[a-z]+", "", regex=True
        )
        numeric = days.str.fullmatch(r"\d+([-/.])\d+\1\d+") | days.str.contains("[a-z]")
        days = days.where(numeric).str.replace(r"[-/., ]+", " ", regex=True)
        found = [_seconds(days, form) for form in (*_FORMATS, *ORDERS.get(order or "", ()))]
        if order is None:  # a day such as 03/03/2024 is the same in either order
            first, second = (
                np.fmax(*(_seconds(days, f) for f in ORDERS[o])) for o in ("dmy", "mdy")
            )
            found.append(np.where(first == second, first, np.nan))
        clocks = np.where(parts["clock"].isna(), 0, _durations(parts["clock"].fillna("")))
        offsets = parts[["hours", "minutes"]].astype(float).fillna(0).to_numpy() @ [3600, 60]
        seconds[rest] = (
            np.fmax.reduce(found) + clocks - np.where(parts["sign"] == "-", -offsets, offsets)
        )
    return seconds


def _seconds(texts: pd.Series, form: str) -> np.ndarray:
    import pandas as pd

    moments = pd.to_datetime(texts, format=form, utc=True, errors="coerce").dt.tz_localize(None)
    return (moments.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _durations(texts: pd.Series) -> np.ndarray:
    """Return the seconds in each duration or time of day, or NaN. 1:30 is an hour and a half.

    `pandas.to_timedelta` reads neither that, nor 2:00 pm.
    """
    parts = texts.str.extract(_DURATION)
    numbers = parts[["days", "hours", "minutes", "seconds"]].astype(float)
    twelve = numbers["hours"] % 12 + 12 * (parts["half"] == "pm")
    numbers["hours"] = numbers["hours"].where(parts["half"].isna(), twelve)
    seconds = (numbers * [DAY, 3600, 60, 1]).sum(axis=1, min_count=1)
    return seconds.where(parts["sign"].isna(), -seconds).to_numpy()
