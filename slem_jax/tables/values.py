"""When two cells hold the same value, whatever type or file each came through."""

import datetime
import decimal
import re
import sys
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np

TRUTH = {"true": 1, "false": 0}
_ANSWERS: dict[Any, bool] = dict.fromkeys((1, "yes", "y", "present"), True)
_ANSWERS |= dict.fromkeys((0, "no", "n", "absent"), False)
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F)_")  # a control character, or the underscore itself
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|\d+,(\d\d?|\d{4,}))([eE][-+]?\d{1,3})?", re.ASCII)
_SIGNED = re.compile(r"[-+]?\d+([.,]\d+)?")
_FORMULA = re.compile(r"'*(\s*(=|[-+@].)|[\t\r])", re.DOTALL)
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def tidy(value: Any) -> Any:
    """A cell without its padding, and with accents in one form."""
    return unicodedata.normalize("NFC", value).strip() if isinstance(value, str) else value


def decoded(value: Any) -> Any:
    """Bytes as their UTF-8 text, in which any other byte is spelled out. Other values stay."""
    return (
        value.decode(errors="backslashreplace") if isinstance(value, bytes | bytearray) else value
    )


def unescaped(text: str) -> str:
    """Return a text with the control characters that a workbook spells as _x000D_ and the like."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)


def inert(value: Any) -> Any:
    """A CSV cell that a spreadsheet will not run: a leading apostrophe marks it as text."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _SIGNED.fullmatch(value)
    return f"'{value}" if risky else value


def unmarked(text: str) -> str:
    """The inverse of `inert`."""
    return text[1:] if text.startswith("'") and inert(text[1:]) == text else text


def spelled(value: Any) -> str:
    """A category as a file would spell it, so that 2007, 2007.0 and "2007.0" are one."""
    text = str(int(value)) if isinstance(value, float) and value.is_integer() else tidy(str(value))
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def caseless(value: Any) -> str:
    """A category without what typing varies: case, spacing, letter width and a final full stop."""
    text = " ".join(unicodedata.normalize("NFKC", spelled(value)).casefold().split())
    return text.removesuffix(".") or text


def identity(value: Any) -> Hashable:
    """Equal for 1, 1.0, True, Decimal(1) and "1.0"; and for a date or an interval and its text."""
    text = unmarked(tidy(unescaped(str(decoded(value)))))
    if _NUMBER.fullmatch(text):
        exact = decimal.Decimal(text.replace(",", "."))
        if exact == exact.to_integral_value():
            return int(exact)
        number = float(exact)
        # Widened, a float32 0.1 gains digits that its file never had.
        return float(str(np.float32(number))) if float(np.float32(number)) == number else number
    if ends := _INTERVAL.fullmatch(text):
        return ends[1], identity(ends[2]), identity(ends[3]), ends[4]
    if _ISO_DATE.match(text):
        try:
            return datetime.datetime.fromisoformat(text)
        except ValueError:
            return text
    return TRUTH.get(text.casefold(), text.removesuffix(" 00:00:00"))


def answer(value: Any) -> bool | None:
    """Tell whether a class says yes, as 1, true and present do, or says no. Else return None."""
    return _ANSWERS.get(identity(caseless(value)))


def is_frame(x: Any) -> bool:
    """Whether x is a table of pandas, polars or Arrow, without importing any to find out."""
    kinds = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return any(isinstance(x, getattr(sys.modules.get(module), name, ())) for module, name in kinds)


def as_pandas(frame: Any) -> Any:
    """Such a table as pandas's own. Whole numbers stay whole beside a null."""
    return frame.to_pandas(integer_object_nulls=True) if hasattr(frame, "to_pandas") else frame
