"""This module reads columns of dates, times of day and durations."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from slem_jax.core.checks import rounds_away
from slem_jax.tables.cells import Reading, Spelling, cast, distinct, missing_test, option
from slem_jax.tables.columns import Column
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
    r"(?:(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)?)?$"
)
_CLOCK, _ZONE = r".*(?::|\dt)\d\d", r".*(?::\d\d|t\d+)[\d.,]* ?(?:[ap]m )?(?:z|utc|gmt|[-+]\d\d)"
_ENDINGS = r"(?<=\d)(st|nd|rd|th)\b|(?<=[a-z]{3})[a-z]+"  # of an ordinal, and of a month's name
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d),?( .+)?")
_VERSION = r"(?=[\d.]{0,7}$)\d+\.\d+\.\d\d$"  # such as 1.13.10, which is too short for a date
# A date and a time with the name of a zone, or a duration as ISO 8601 writes it.
_UNREAD = r"(?=.{0,50}$).*\d{4}.*:\d\d [A-Z][A-Za-z/_]+$|.{8,22}:\d\d [A-Z]+ \d{4}$|-?PT?\d+[DHMS]"
_TIMELIKE = r"\d[-/.:]\d|\d day|^-?pt?\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W+\d"
_PARTS = ("time", "month", "season sine", "season cosine", "day", "weekday", "weekend")
_CLOCK_PARTS = ("hour", "hour sine", "hour cosine")


@dataclasses.dataclass(frozen=True)
class Date(Column):
    """This column holds moments, as their seconds since 1970, or durations, as their seconds.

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
        timelike = [value for value in values if re.search(_TIMELIKE, str(value)[:QUOTED].lower())]
        if 2 * len(timelike) <= len(values):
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
        colons = texts.str.count(":")
        if not self.calendar and {1, 2} <= set(colons):
            raise ValueError(
                f"column {self.name!r} has times such as {texts[colons == 1].iloc[0]!r} among "
                f"hours:minutes:seconds; write all alike, or use {option('categorical', self.name)}"
            )
        order = spelling.dates or proved_order(texts)
        seconds = _moments(texts, order) if self.calendar else _durations(texts)
        known = seconds[~np.isnan(seconds)]
        days = known / DAY if len(known) else np.zeros(1)  # `read` refuses dates of unknown order
        timed = texts[texts.str.match(_CLOCK)]
        zoned = bool(timed.str.match(_ZONE).mean() > 0.5) if self.calendar and len(timed) else None
        origin, coarse = float(np.median(days)), bool(rounds_away(days.min(), days.max()))
        return Date(self.name, origin, coarse, order, self.calendar, bool((days % 1).any()), zoned)

    @property
    def coded_names(self) -> tuple[str, ...]:
        """Each part of the calendar and of the clock that the cells have gives one name."""
        parts = (_PARTS if self.calendar else _PARTS[:1]) + (_CLOCK_PARTS if self.clock else ())
        return tuple(f"{self.name}: {part}" for part in parts)

    def read(self, cells: pd.Series, reading: Reading) -> np.ndarray:
        """Return each cell's seconds. Cells that do not parse are gaps, unless most do not."""
        # The user may have named a date, such as 9999-12-31, as a word for "missing".
        is_plain = self.calendar and not any(re.match(ISO, w) for w in reading.spelling.missing)
        if is_plain and (moments := _plain_moments(cells, bool(self.zoned))) is not None:
            return _since_1970(moments)
        codes, values = distinct(cells)
        is_missing = missing_test(reading.spelling, numeric=True)
        texts = _texts("" if is_missing(value) else value for value in values)
        order = self._order(texts, reading)
        seconds = _moments(texts, order) if self.calendar else _durations(texts)
        unread = np.isnan(seconds)

        def refuse(faulty: pd.Series, fault: str) -> None:
            """Raise an error that names the first of the faulty values, if there is one."""
            for index in np.flatnonzero(faulty)[:1]:
                where = place(cells, np.argmax(codes == index))
                raise ValueError(f"{where}: {str(values[index])[:QUOTED]!r} {fault}")

        if self.zoned is not None:  # the hour of a time would shift
            odd = ~unread & texts.str.match(_CLOCK) & (texts.str.match(_ZONE) != self.zoned)
            fault = f"has {'no' if self.zoned else 'a'} time zone, unlike the training times"
            refuse(odd, f"{fault}; give all a zone or none, as .dt.tz_localize does")
        if order is None:
            fault = f"does not show which part is the day; say so with {option('dates', 'dmy')}"
            refuse(unread & texts.str.fullmatch(_YEAR_LAST.pattern), fault)
        bad = unread & (texts != "").to_numpy()
        rows = np.bincount(codes[codes >= 0], minlength=len(values))
        if rows[bad].sum() > rows[~unread].sum():
            remedy = f"correct them, or use {option('missing', str(values[bad.argmax()])[:QUOTED])}"
            refuse(bad, f"is no date or time, and nor are most of this column's cells; {remedy}")
        notice = f"column {self.name!r}: no date or time like the others, so imputed:"
        reading.tally(notice, {repr(values[i])[:QUOTED]: rows[i] for i in np.flatnonzero(bad)})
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

    def code(self, values: np.ndarray) -> np.ndarray:
        """Turn seconds into the time in days, and into the parts of the calendar and the clock."""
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
        """Turn seconds back into timestamps or durations."""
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
    """Return some values as a Series of lower-case text."""
    import pandas as pd

    return pd.Series(list(map(str, values)), dtype=str).str.lower()


def _plain_moments(cells: pd.Series, zoned: bool) -> np.ndarray | None:
    """Read timestamps or ISO 8601 at Arrow's speed, if all are `zoned` or none is, as asked."""
    import pyarrow as pa

    if cells.dtype.kind != "M":
        return cast(cells.astype(str), pa.timestamp("us", "UTC" if zoned else None))
    moments = pa.array(cells)
    has_zone = getattr(moments.type, "tz", None) is not None
    return moments.to_numpy(zero_copy_only=False) if has_zone == zoned else None


def _moments(texts: pd.Series, order: str | None) -> np.ndarray:
    """Return each text's seconds since 1970, or NaN if it is no moment in this order of parts."""
    seconds = _seconds(texts.str.upper().where(texts.str.match(ISO)), "ISO8601")
    if (rest := np.isnan(seconds) & (texts != "") & ~texts.str.match(_VERSION)).any():
        parts = texts[rest].str.extract(_MOMENT)
        clocks = _durations(parts["clock"].fillna("0:00"))
        offsets = parts[["hours", "minutes"]].astype(float).fillna(0).to_numpy() @ [3600, 60]
        offsets[parts["sign"] == "-"] *= -1
        seconds[rest] = _midnights(parts["day"], order) + clocks - offsets
    return seconds


def _midnights(days: pd.Series, order: str | None) -> np.ndarray:
    """Return the seconds since 1970 at which each day starts, or NaN."""
    days = days.str.replace(_ENDINGS, "", regex=True)
    is_day = days.str.fullmatch(r"\d+([-/.])\d+\1\d+") | days.str.contains("[a-z]")
    days = days.where(is_day).str.replace(r"[-/., ]+", " ", regex=True)

    def read(forms: tuple[str, ...]) -> np.ndarray:
        """Parse the days in these formats, and in those that show their own order."""
        return np.fmax.reduce([_seconds(days, form) for form in _FORMATS + forms])

    if order:
        return read(ORDERS[order])
    first, second = read(ORDERS["dmy"]), read(ORDERS["mdy"])
    return np.where(first == second, first, np.nan)  # as 03/03/2024 is the same in either order


def _seconds(texts: pd.Series, form: str) -> np.ndarray:
    """Parse texts of one format into seconds since 1970, with NaN for those that do not fit."""
    import pandas as pd

    moments = pd.to_datetime(texts, format=form, utc=True, errors="coerce")
    return _since_1970(moments.dt.tz_localize(None).to_numpy())


def _since_1970(moments: np.ndarray) -> np.ndarray:
    """Convert NumPy's moments to seconds since 1970, with NaN for NaT."""
    return (moments.astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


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
