"""What the text in a cell means: a missing value, a number or a category."""

import dataclasses
import decimal as decimals
import functools
import re
from collections.abc import Callable, Iterable

MISSING = frozenset({"na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "null", "?", "\\n"})
MISSING_IF_NUMERIC = frozenset(
    {"none", "nil", "missing", "unknown", "nd", "n.d.", "n/d", ".", "..", "-", "--", "–", "—"}
    | {"(blank)", "#div/0!", "#value!", "#num!", "#null!", "#ref!"}
)
"""Missing among numbers, but each could be a real category."""


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How the cells of a table were read, so that later tables are read alike.

    Attributes:
        missing: More words that mean "missing".
        keep: Words that do not, although they usually would.
        case: "fold" or "keep", for categories that differ only in case. None refuses them.
        dates: The order of day, month and year, if the user said it.
        decimal, separator: The training file's. Its mark holds for a file with that separator
            which proves none of its own.
        verbatim: Whether bytes, a workbook's `_x000D_` and lists of floats stay as they are stored,
            which is how the models in older files learned them.
    """

    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    case: str | None = None
    dates: str | None = None
    decimal: str | None = None
    separator: str | None = None
    verbatim: bool = False


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '’\u00a0\u202f]\d{{3}})+)"
    mark = re.escape(decimal)
    return re.compile(rf"[-+−]?(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:[eE][-+]?\d+)?", re.ASCII)


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE)
_TO_PYTHON = {
    mark: str.maketrans({mark: ".", "−": "-"} | dict.fromkeys(other + " '’\u00a0\u202f"))
    for mark, other in (".,", ",.")
}
_NUMBERS = int | float | decimals.Decimal


@functools.lru_cache
def missing_numbers(spelling: Spelling) -> frozenset[float]:
    """The numbers, such as -999, among the words that mean "missing"."""
    return frozenset(n for word in spelling.missing if (n := to_number(word, ".")) is not None)


@functools.lru_cache
def missing_test(spelling: Spelling, numeric: bool) -> Callable[[object], bool]:
    """A test of whether a tidied cell means "missing"."""
    words = MISSING | {word.casefold() for word in spelling.missing} | {""}
    if numeric:
        words |= MISSING_IF_NUMERIC
    else:
        words -= {word.casefold() for word in spelling.keep}
    codes = missing_numbers(spelling)

    def is_missing(value: object) -> bool:
        if isinstance(value, str) and value.casefold() in words:
            return True
        return bool(codes) and to_number(value, ".") in codes

    return is_missing


def is_number(value: object) -> bool:
    """Whether a tidied cell is a number with either decimal mark."""
    if not isinstance(value, str):
        return isinstance(value, _NUMBERS) and not isinstance(value, bool)
    return any(p.fullmatch(value) for p in (*NUMBER.values(), _INFINITY))


def decimal_marks(values: Iterable[object]) -> set[str]:
    """The decimal marks that some value proves. `1,234` proves neither."""
    marks = set()
    for value in values:
        if isinstance(value, str) and ("." in value or "," in value):
            fits = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(value)]
            if len(fits) == 1:
                marks.add(fits[0])
    return marks


def to_number(value: object, decimal: str) -> float | None:
    """A tidied cell as a number, or None if it is not one with this decimal mark."""
    if not isinstance(value, str):
        return float(value) if isinstance(value, _NUMBERS) else None
    plain = value.isascii() and value.replace(decimal, "", 1).removeprefix("-").isdigit()
    if plain:  # most cells, and several times quicker than the pattern
        return float(value.replace(",", "."))
    if NUMBER[decimal].fullmatch(value) or _INFINITY.fullmatch(value):
        return float(value.translate(_TO_PYTHON[decimal]))
    return None
