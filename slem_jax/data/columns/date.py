"""Columns of dates, times of day and durations."""

import dataclasses
import datetime
import re
from typing import Any

import numpy as np

from slem_jax._core.notices import notify
from slem_jax.data.advice import option
from slem_jax.data.columns.base import Column, Reading
from slem_jax.data.columns.category import Category
from slem_jax.data.columns.cells import missing_test
from slem_jax.data.limits import QUOTED
from slem_jax.data.readers.table import Raw

ORDERS = ("dmy", "mdy", "ymd")
DAY = 86_400  # seconds
_EPOCH = datetime.date(1970, 1, 1)
_PIVOT = 69  # as in POSIX, a year of two digits is in the 1900s from this one on
_MOST = 0.9  # of a column's values must be dates; the rest may be slips, or words such as "soon"
_PROBES = 200  # values that are tried in every order, before all are parsed
_CLOCK = r"(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?"
_DURATION = re.compile(rf"(?:(-?\d+) days?,? ?\+?)?(?:{_CLOCK})?", re.IGNORECASE)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)([ T].+)?|(\d{4})-(\d\d)")
YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d),?( .+)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WORDED = re.compile(
    rf"(?:[a-z]+day,? )?(?:(\d\d?)\w*[-. ]+)?({'|'.join(_MONTHS)})[a-z]*[-. ]+"
    r"(?(1)|(\d\d?)\w*,? )(\d{4}|\d\d),?( .+)?"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun),? ", re.IGNORECASE)
_GREENWICH = re.compile(r" ?(?:GMT|UTC)([-+]\d\d(?::?\d\d)?)?$", re.IGNORECASE)
_ZONE = re.compile(r"(?::\d\d|T\d+)[\d.,]* ?(?:[ap]m )?(?:Z|UTC|GMT|[-+]\d\d)", re.IGNORECASE)
# A short text with a clock in it, a date and a zone's name, or a duration as ISO 8601 writes it.
_TIMELIKE = re.compile(r".{0,30}\d:[0-5]\d.{0,60}|\d{4}-\d\d-\d\d [A-Z]{3,4}|-?PT?\d+[DHMS]\S*")
_PARTS = ("time", "month", "season sine", "season cosine", "day", "weekday", "weekend")
_CLOCK_PARTS = ("hour", "hour sine", "hour cosine")


@dataclasses.dataclass(frozen=True)
class Date(Column):
    """Moments, as the time since `origin` and their places in the year, the week and the day.

    Attributes:
        origin: Seconds since 1970. A moment with a time zone counts in UTC.
        order: One of `ORDERS`, if the training rows showed one or the user gave it.
        calendar, clock: Whether the cells have dates, and times of day. A duration has no date.
        strict: Whether a cell that is no date is refused, rather than reported and imputed.
            Only then does `data.x` hold the column as a model takes it.
        categories: The values, if they are few enough for `data.x` to one-hot code them.
        zoned: Whether most training cells had a time zone. Older files do not say, and their
            models read neither "GMT", "Mon," nor a minus before a clock.
    """

    name: str
    origin: float
    order: str | None
    calendar: bool
    clock: bool
    strict: bool = False
    categories: tuple[Any, ...] = ()
    zoned: bool | None = None
    levels = None

    @property
    def coded_names(self) -> tuple[str, ...]:
        parts = (_PARTS if self.calendar else _PARTS[:1]) + (_CLOCK_PARTS if self.clock else ())
        return tuple(f"{self.name}: {part}" for part in parts)

    @property
    def in_x(self) -> Column | None:
        if self.categories:
            return Category(self.name, self.categories)
        return self if self.strict else None

    def read(self, raw: Raw, reading: Reading) -> np.ndarray:
        values, is_missing = raw.distinct[1], missing_test(reading.spelling, numeric=True)
        proved = proved_order(values)
        order = reading.spelling.dates or self.order or reading.date_orders.get(self.name) or proved
        if proved and order not in (proved, "ymd"):
            raise ValueError(
                f"column {self.name!r} has dates in the order {proved}, where {order} is expected; "
                f"correct them, or use {option('dates', proved)}"
            )
        parse = _plain_seconds if self.zoned is None else _seconds
        seconds = [np.nan if is_missing(v) else parse(v, order, self.calendar) for v in values]
        if self.calendar and self.zoned is not None:
            self._count_other_zones(raw, seconds, reading)
        if bad := [index for index, value in enumerate(seconds) if value is None]:
            text = str(values[bad[0]])[:QUOTED]
            fault = f"no {'date' if self.calendar else 'time'} like the others"
            if YEAR_LAST.fullmatch(text):
                fault = f"no date in a known order (see {option('dates', 'dmy')})"
            if self.strict:
                raise ValueError(
                    f"{raw.place_of(bad[0])}: {text!r} is {fault}; correct it, or count it as "
                    f"missing with {option('missing', text)}"
                )
            found = {repr(str(values[index])[:QUOTED]): raw.counts[index] for index in bad}
            reading.tally.add(f"column {self.name!r}: {fault}, so imputed:", found)
        return raw.spread(seconds, np.nan, np.float64)

    def _count_other_zones(self, raw: Raw, seconds: list, reading: Reading) -> None:
        dated = np.isfinite(np.array(seconds, np.float64))
        other = dated & (_have_zones(raw.distinct[1]) != self.zoned)
        notice = (
            f"column {self.name!r}: most training times had {'a' if self.zoned else 'no'} time "
            "zone, and a time without one counts as UTC, so the hours may be shifted in"
        )
        rows = f"rows {'without' if self.zoned else 'with'} a zone"
        reading.tally.add(notice, {rows: int(np.dot(other, raw.counts))})

    def code(self, values: np.ndarray) -> np.ndarray:
        days, seconds = np.divmod(np.nan_to_num(values), DAY)
        parts: list[Any] = [(values - self.origin) / DAY]
        if self.calendar:
            dates = days.astype(np.int64).astype("M8[D]")
            months, weekday = dates.astype("M8[M]"), (days + _EPOCH.weekday()) % 7
            season = (dates - dates.astype("M8[Y]")).astype(int) * (2 * np.pi / 365.25)
            parts += [months.astype(int) % 12 + 1, np.sin(season), np.cos(season)]
            parts += [(dates - months).astype(int) + 1, weekday, weekday >= 5]
        if self.clock:
            turn = seconds * (2 * np.pi / DAY)
            parts += [seconds / 3600, np.sin(turn), np.cos(turn)]
        return np.where(np.isnan(values)[:, None], np.nan, np.column_stack(parts))

    def uncode(self, coded: np.ndarray) -> np.ndarray:
        return np.round(coded[:, 0] * DAY + self.origin, 3)

    def spell(self, values: np.ndarray) -> Any:
        return np.round(values * 1e6).astype("M8[us]" if self.calendar else "m8[us]")


def learn_date(raw: Raw, reading: Reading) -> Date | None:
    """A lenient `Date`, if nine in ten distinct values are dates or times beyond doubt."""
    is_missing = missing_test(reading.spelling, numeric=True)
    values = [value for value in raw.distinct[1] if not is_missing(value)]
    head = values[:: max(len(values) // _PROBES, 1)]
    for calendar in (True, False):
        parsed = (any(_seconds(v, order, calendar) is not None for order in ORDERS) for v in head)
        if not head or sum(parsed) < _MOST * len(head):
            continue
        if not calendar and {1, 2} <= {v.count(":") for v in values if isinstance(v, str)}:
            notify(
                f"column {raw.name!r}: some cells have two parts and some three, so it is not "
                "read as times; write them all as hours:minutes:seconds"
            )
            return None
        order = reading.spelling.dates or proved_order(values)
        seconds = np.array([_seconds(value, order, calendar) for value in values], np.float64)
        if np.mean(~np.isnan(seconds)) < _MOST:
            notify(
                f"column {raw.name!r}: {str(values[np.isnan(seconds).argmax()])!r} does not show "
                f"which part is the day, so the column is not read as dates; give the order "
                f"({', '.join(ORDERS)}) with {option('dates', 'dmy')}"
            )
            return None
        seconds = seconds[~np.isnan(seconds)]
        clock = bool((seconds % DAY).any())
        zoned = calendar and 2 * int(_have_zones(head).sum()) > len(head)
        return Date(raw.name, float(np.median(seconds)), order, calendar, clock, zoned=zoned)
    if head and sum(bool(_TIMELIKE.fullmatch(str(value))) for value in head) >= _MOST * len(head):
        unread = (v for v in head if _seconds(v, "dmy", True) is None)
        notify(
            f"column {raw.name!r}: values such as {str(next(unread, head[0]))!r} are not read as "
            "dates or durations; write them as 2024-01-31 09:30-05:00, with an offset in place of "
            "a time zone's name, or as -1:30:00"
        )
    return None


def _have_zones(values: list) -> np.ndarray:
    return np.array([_ZONE.search(str(value)) is not None for value in values], bool)


def proved_order(values: list) -> str | None:
    """The order that dates such as 25/03/2024 show, by a part too large to be a month."""
    found = [match for value in values if (match := YEAR_LAST.fullmatch(str(value)))]
    first = any(12 < int(match[1]) <= 31 for match in found)
    second = any(12 < int(match[3]) <= 31 for match in found)
    if first and all(len(match[4]) == 2 and 0 < int(match[4]) <= 31 for match in found):
        # 24-03-15 may start with its year. Days are the part that varies more.
        first = len({match[1] for match in found}) > len({match[4] for match in found})
    if first == second:
        return None
    return "dmy" if first else "mdy"


def _seconds(value: Any, order: str | None, calendar: bool) -> float | None:
    """A moment's seconds since 1970, or without `calendar` a duration's; None if it is none."""
    text = str(value)
    if calendar:
        text = _GREENWICH.sub(lambda found: found[1] or "", _WEEKDAY.sub("", text))
    elif text.startswith(("-", "−")) and "day" not in text.lower():  # "-1 days +23:00" is -1 hour
        return None if (length := _duration(text[1:])) is None else -length
    return _plain_seconds(text, order, calendar)


def _plain_seconds(value: Any, order: str | None, calendar: bool) -> float | None:
    text = str(value)
    if not calendar:
        return _duration(text)
    if found := _YEAR_FIRST.fullmatch(text):
        year, month, day, rest = found[1] or found[6], found[3] or found[7], found[4] or 1, found[5]
    elif (found := YEAR_LAST.fullmatch(text)) and found[2] == "." and len(text.split()[0]) < 8:
        return None  # a version, such as 1.13.10
    elif found and order == "ymd" and len(found[4]) == 2:
        year, month, day, rest = found.group(1, 3, 4, 5)
    elif found and (order in ORDERS[:2] or int(found[1]) == int(found[3])):
        day, month = (found[1], found[3]) if order == "dmy" else (found[3], found[1])
        year, rest = found[4], found[5]
    elif found := _WORDED.fullmatch(text.lower()):
        day, month = found[1] or found[3], _MONTHS.index(found[2]) + 1
        year, rest = found[4], found[5]
    else:
        return None
    if len(year) == 2:
        year = ("20" if int(year) < _PIVOT else "19") + year
    try:
        days = (datetime.date(int(year), int(month), int(day)) - _EPOCH).days
        if (clock := _duration(rest[1:]) if rest else 0) is not None:
            return days * DAY + clock
        zoned = rest[1:].replace(" UTC", "Z").upper()
        moment = datetime.datetime.fromisoformat(f"1970-01-01T{zoned}")
    except ValueError:
        return None
    return days * DAY + moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _duration(text: str) -> float | None:
    if not text or not (found := _DURATION.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in found.groups()[:4])
    if found[5]:
        hours = hours % 12 + (12 if found[5].lower() == "pm" else 0)
    return days * DAY + hours * 3600 + minutes * 60 + seconds
