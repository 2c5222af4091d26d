"""This module says what a cell means: a missing value, a number, a list or a word.

It tells when two cells hold the same value, whatever type or file each came through. It also holds
the state of a pass over a table, and words the advice that errors give.
"""

from __future__ import annotations

import ast
import contextlib
import contextvars
import dataclasses
import datetime
import decimal
import functools
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from slem_jax.core.notices import listing, notify

TRUTH = {"true": 1, "false": 0}
_ANSWERS: dict[Any, bool] = dict.fromkeys((1, "yes", "y", "present"), True)
_ANSWERS |= dict.fromkeys((0, "no", "n", "absent"), False)
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_")  # a control character, or the underscore itself
_ANY_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d{1,3})?", re.ASCII)
_SIGNED = re.compile(r"[-+]?\d+([.,]\d+)?")
_FORMULA = re.compile(r"'*(\s*(=|[-+@].)|[\t\r])", re.DOTALL)
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def tidy(value: Any) -> Any:
    """Return a cell without its padding, and with its accents in one form."""
    return unicodedata.normalize("NFC", value).strip() if isinstance(value, str) else value


def decoded(value: Any) -> Any:
    """Decode bytes as UTF-8, with any other byte spelled out. Other values stay as they are."""
    is_bytes = isinstance(value, bytes | bytearray)
    return value.decode(errors="backslashreplace") if is_bytes else value


def unescaped(text: str) -> str:
    """Return a text with the control characters that a workbook spells as _x000D_ and the like."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)


def inert(value: Any) -> Any:
    """Put an apostrophe before a CSV cell that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _SIGNED.fullmatch(value)
    return f"'{value}" if risky else value


def unmarked(text: str) -> str:
    """Take off the apostrophe that `inert` puts before a formula."""
    return text[1:] if text.startswith("'") and inert(text[1:]) == text else text


def spelled(value: Any) -> str:
    """Spell a category as a file would, so that 2007, 2007.0 and "2007.0" are one."""
    text = str(int(value)) if isinstance(value, float) and value.is_integer() else tidy(str(value))
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def caseless(value: Any) -> str:
    """Strip a category of what typing varies: case, spacing, letter width and a last full stop."""
    text = " ".join(unicodedata.normalize("NFKC", spelled(value)).casefold().split())
    return text.removesuffix(".") or text


def identity(value: Any) -> Hashable:
    """Return a key that is equal for all the spellings of one value.

    1, 1.0, True, Decimal(1) and "1.0" share a key, and so do a date or an interval and its text.
    """
    text = unmarked(tidy(unescaped(str(decoded(value)))))
    if _ANY_NUMBER.fullmatch(text):
        exact = decimal.Decimal(text.replace(",", "."))
        if exact == exact.to_integral_value():
            return int(exact)
        number = float(exact)
        # Widened, a float32 0.1 gains digits that its file never had.
        return float(str(np.float32(number))) if float(np.float32(number)) == number else number
    if ends := _INTERVAL.fullmatch(text):
        return ends[1], identity(ends[2]), identity(ends[3]), ends[4]
    if _ISO_DATE.match(text):
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
    return TRUTH.get(text.casefold(), text.removesuffix(" 00:00:00"))


def answer(value: Any) -> bool | None:
    """Tell whether a class says yes, as 1, true and present do, or says no. Else return None."""
    return _ANSWERS.get(identity(caseless(value)))


def is_frame(x: Any) -> bool:
    """Tell whether x is a table of pandas, polars or Arrow, without importing any of them."""
    kinds = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(isinstance(x, getattr(sys.modules.get(module), name, ())) for module, name in kinds)


def as_pandas(frame: Any) -> Any:
    """Convert a polars or Arrow table to pandas. Whole numbers stay whole beside a null."""
    return frame.to_pandas(integer_object_nulls=True) if hasattr(frame, "to_pandas") else frame


if TYPE_CHECKING:
    import pandas as pd

MISSING = frozenset({"na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "null", "?", "\\n"})
MISSING_IF_NUMERIC = frozenset(
    {"none", "nil", "missing", "unknown", "nd", "n.d.", "n/d", ".", "..", "-", "--", "–", "—"}
    | {"(blank)", "#div/0!", "#value!", "#num!", "#null!", "#ref!"}
)
"""These words are missing among numbers, but each could be a real category."""

LISTS = tuple | list | set | np.ndarray
_NUMBERS = int | float | decimal.Decimal
_GAPS = " '’\u00a0\u202f"  # which may stand between thousands, as the other decimal mark may
_NUMBER = {
    mark: re.compile(
        rf"[-+−]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in (".,", ",.")
}
_TO_PYTHON = {m: str.maketrans(m + "−", ".-", other + _GAPS) for m, other in (".,", ",.")}
# An item of a list as Python, NumPy or JSON writes it: a quoted text, a number or a truth value.
_ITEM = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|-?\d+\.?\d*(?:e[-+]?\d+)?|True|False"""
_ITEMS = re.compile(rf"\s*(?:(?>{_ITEM})(?:\s*,\s*|\s+|$))*+")


@dataclasses.dataclass(frozen=True)
class Spelling:
    """A spelling records how the training cells were read, so that later tables are read alike.

    Attributes:
        missing: More words that mean "missing".
        keep: Words that do not mean "missing", although they usually would.
        case: "fold" or "keep", for categories that differ only in case. None refuses them.
        dates: The order of day, month and year, if the user gave it.
        decimal: The training file's decimal mark. It holds for a file with the same separator that
            proves no mark of its own.
        separator: The training file's separator.
    """

    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    case: str | None = None
    dates: str | None = None
    decimal: str | None = None
    separator: str | None = None


@dataclasses.dataclass
class Reading:
    """A reading carries the state of one pass over a table from each piece to the next.

    Attributes:
        decimal: The table's decimal mark, once the user has given it or its cells have proved it.
        separator: The separator of a delimited file.
        shown: The decimal mark or the order of dates that each column has shown so far.
        counts: For each notice to give at the end, the rows that each of its items concerns.
    """

    spelling: Spelling
    decimal: str | None = None
    separator: str | None = None
    shown: dict[str, str] = dataclasses.field(default_factory=dict)
    counts: dict[str, Counter] = dataclasses.field(default_factory=lambda: defaultdict(Counter))

    def tally(self, notice: str, items: Mapping[str, int]) -> None:
        """Add some rows to the count of each of a notice's items."""
        for item, count in items.items():
            if count:
                known = self.counts[notice]
                known[item if item in known or len(known) < _MOST_VALUES else "others"] += count

    def report(self) -> None:
        """Give each notice once."""
        for notice, counts in self.counts.items():
            items = [f"{item} ({count:,})" for item, count in counts.items()]
            total = f"; {counts.total():,} cells in all" if len(items) > 1 else ""
            notify(f"{notice} {listing(items)}{total}")

    def mark_of(self, name: str, values: list) -> str | None:
        """Return the decimal mark of a column with these distinct cells, or None if it is open.

        The table's mark comes first. Next comes what the column itself proves, and then the mark of
        a training file with the same separator. Those two then hold for the column's later pieces.
        """
        alike = self.separator in (None, self.spelling.separator)
        mark = self.decimal or self.shown.get(name) or proved_mark(values)
        if not mark and alike and any({".", ","} & set(v) for v in values if isinstance(v, str)):
            mark = self.spelling.decimal
        return mark and self.shown.setdefault(name, mark)


def distinct(cells: pd.Series) -> tuple[np.ndarray, list]:
    """Return each cell's place among the column's distinct values, or -1 for a null; and those.

    Whatever is done cell by cell is done once for each of these values. Text is tidied, except in
    declared categories, and a list becomes a tuple.
    """
    import pandas as pd

    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.array.codes, list(map(decoded, cells.dtype.categories.tolist()))
    if cells.dtype.kind == "c":
        raise ValueError(f"column {cells.name!r} holds complex numbers; split it in two")
    try:
        codes, values = pd.factorize(cells.array)
    except (TypeError, NotImplementedError):  # the cells hold lists, arrays or records
        codes, values = pd.factorize(np.fromiter(map(_hashable, cells.tolist()), object))
    plain = (v if isinstance(v, str) else _hashable(v) for v in np.asarray(values, object))
    return codes, list(map(tidy, plain))


def _hashable(cell: Any) -> Any:
    """Turn a cell into plain Python: a list into a tuple, a record or bytes into text."""
    if isinstance(cell, np.number | np.bool_) or hasattr(cell, "__array_namespace__"):
        cell = np.asarray(cell).tolist()
    if isinstance(cell, LISTS):
        return tuple(map(_hashable, cell))
    return str(cell) if isinstance(cell, dict) else decoded(cell)


def cast(cells: pd.Series, kind: Any) -> np.ndarray | None:
    """Read a column of text at Arrow's speed, as one of its types. Return None if a cell is none.

    Only a blank or NA may stand for a gap. Columns with other spellings are read cell by cell.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    if cells.dtype.type is not str or getattr(cells.dtype, "storage", None) != "pyarrow":
        return None
    texts = cells.array.__arrow_array__()
    if pc.min(pc.binary_length(texts)).as_py() in (0, 1, 2):  # else no cell is a gap
        gaps = pc.is_in(texts, pa.array(["", "NA"], texts.type))
        texts = pc.if_else(gaps, None, texts) if pc.any(gaps).as_py() else texts
    try:
        return texts.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None


def spread(each: Iterable[Any], codes: np.ndarray, null: Any, dtype: Any = None) -> np.ndarray:
    """Give each row what its distinct value has in `each`, or `null` if its cell is a null."""
    return np.array([*each, null], dtype)[codes]


@functools.lru_cache
def missing_numbers(spelling: Spelling) -> frozenset[float]:
    """Return the numbers, such as -999, that the user named among the words for "missing"."""
    return frozenset(n for word in spelling.missing if (n := to_number(word)) is not None)


@functools.lru_cache
def missing_test(spelling: Spelling, numeric: bool = False) -> Callable[[object], bool]:
    """Return a test of whether a tidied cell means "missing", in a `numeric` column or another."""
    words = MISSING | {word.casefold() for word in spelling.missing} | {""}
    kept = {word.casefold() for word in spelling.keep}
    words = words | MISSING_IF_NUMERIC if numeric else words - kept
    codes = missing_numbers(spelling)

    def is_missing(value: object) -> bool:
        """Tell whether a tidied cell is one of the words or the numbers for a gap."""
        if isinstance(value, str) and value.casefold() in words:
            return True
        return bool(codes) and to_number(value) in codes

    return is_missing


def to_number(value: Any, mark: str = ".") -> float | None:
    """Read a tidied cell as a number with this decimal mark. Return None if it is not one."""
    if not isinstance(value, str):
        return float(value) if isinstance(value, _NUMBERS) else None
    return float(value.translate(_TO_PYTHON[mark])) if _NUMBER[mark].fullmatch(value) else None


def is_number(value: object) -> bool:
    """Tell whether a tidied cell is a number with either decimal mark."""
    if isinstance(value, str):
        return bool(_NUMBER["."].fullmatch(value) or _NUMBER[","].fullmatch(value))
    return isinstance(value, _NUMBERS) and not isinstance(value, bool)


def numbers_among(values: Iterable[object]) -> np.ndarray:
    """Return those of some tidied cells that are numbers with either decimal mark, as numbers."""
    return np.array([to_number(v) or to_number(v, ",") or 0 for v in values if is_number(v)])


def proved_mark(values: Iterable[object]) -> str | None:
    """Return the decimal mark that some of these values prove, unless others prove the other.

    `1,234` proves neither.
    """
    texts = {value for value in values if isinstance(value, str) and not value.isdigit()}
    point, comma = (set(filter(_NUMBER[mark].fullmatch, texts)) for mark in ".,")
    return "." if point > comma else "," if comma > point else None


def as_list(value: Any) -> tuple | None:
    """Return the items of a tidied cell that is a list, or a list written as text; else None."""
    if not isinstance(value, str):
        return value if isinstance(value, tuple) else None
    if value[:1] + value[-1:] not in ("[]", "()", "{}") or not _ITEMS.fullmatch(value[1:-1]):
        return None
    try:
        return tuple(map(ast.literal_eval, re.findall(_ITEM, value)))
    except SyntaxError:  # such as a code with a leading zero
        return None


_LISTED = ("missing", "keep", "ignore", "categorical", "numeric", "text")
_IN_A_FRAME = {
    "case": "the frame's .str.lower() or .astype('category')",
    "categorical": "the frame's .astype('category')",
    "keep": "the frame's .astype('category')",
    "numeric": "pandas.to_numeric",
    "decimal": "pandas.read_csv(decimal={!r})",
    "dates": "pandas.to_datetime",
    "missing": "the frame's .replace({!r}, None)",
    "ignore": "the frame's .drop(columns={!r})",
}
_HAS_OPTIONS = contextvars.ContextVar("has_options", default=True)
_MOST_VALUES = 10_000  # counted apart in one notice, so that an endless file takes bounded memory


def option(name: str, value: str) -> str:
    """Say how to give an option; or tell a caller that has none how to change the frame."""
    if not _HAS_OPTIONS.get():
        return _IN_A_FRAME[name].format(value)
    return f"--{name} {value!r} ({name}={[value] if name in _LISTED else value!r})"


@contextlib.contextmanager
def without_options() -> Iterator[None]:
    """Open a scope for `predict` and the estimators, which take a frame and no reading options."""
    token = _HAS_OPTIONS.set(False)
    try:
        yield
    finally:
        _HAS_OPTIONS.reset(token)
