"""Deciding what a column is: numbers, categories, an identifier, or no label at all."""

import re

import numpy as np

from slem_jax._core.notices import notify
from slem_jax.data.advice import option
from slem_jax.data.columns import cells
from slem_jax.data.columns.base import Reading
from slem_jax.data.columns.category import missing_cells
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.number import read_numbers, sample
from slem_jax.data.columns.tokens import words_of
from slem_jax.data.limits import MAX_LEVELS
from slem_jax.data.readers.table import Raw

FEW = 20  # up to this many distinct values are never an identifier, nor a count
_NEARLY_ALL = 0.9  # of the rows have a value of their own in an identifier; some may be duplicates
_PROSE_WORDS = 3  # names of people and places seldom have so many
_PROSE_ROWS = 5  # rows for each distinct value; with more, the values are categories
_PROSE_SAMPLE = 500  # values, which give their mean length closely enough
_CLASS_SPAN = 1.25  # class numbers span little more than their count, since few are skipped
_LEADING_ZERO = re.compile(r"0\d+")
_ANY_LEADING_ZERO = re.compile(r"^ *0\d", re.MULTILINE)
_WITH_UNIT = re.compile(r"[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]|-?[\d.,]+ ?[A-Za-z°µ]{1,3}")
_ID_NAME = re.compile(r"(.*[\W_])?(id|index|key|no|nr)\.?|column 1|unnamed: 0", re.IGNORECASE)


def is_plainly_numeric(raw: Raw) -> bool:
    """Whether a column is declared as numbers, or has nothing but the likes of 12 and -1.5e3."""
    if raw.plain is None:
        return raw.kind == "number"
    return not _ANY_LEADING_ZERO.search("\n".join(raw.values))


def holds_numbers(raw: Raw, spelling: Spelling) -> bool:
    """Whether most cells of a feature are numbers. Reading it then refuses the others."""
    if is_plainly_numeric(raw):
        return True
    if raw.kind != "any":
        return False
    values = sample(raw, spelling)
    words = [value for value in values if isinstance(value, str)]
    if 2 * sum(map(cells.is_number, values)) <= len(values) and values:
        with_units = {word for word in words if _WITH_UNIT.fullmatch(word)}
        if len(with_units) > max(FEW, len(set(words)) / 2):
            raise ValueError(
                f"column {raw.name!r} holds numbers with units, such as {min(with_units)!r}; "
                f"remove the units, or use {option('categorical', raw.name)}"
            )
        return False
    if code := next(filter(_LEADING_ZERO.fullmatch, words), None):
        notify(
            f"column {raw.name!r} holds codes such as {code!r}, so it is categorical; "
            f"for numbers use {option('numeric', raw.name)}"
        )
        return False
    return True


def is_serial_number(name: str, numbers: np.ndarray, reading: Reading) -> bool:
    """Whether a numeric feature only tells the rows apart: it counts them, or is named as an ID."""
    if len(numbers) <= FEW or (numbers != np.round(numbers)).any():
        return False
    named = _ID_NAME.fullmatch(name)
    if reading.reread and (named or (np.diff(numbers) > 0).all()):  # a sample cannot tell
        numbers = np.concatenate([read_numbers(raw, reading) for raw, _ in reading.reread(name)])
    if named:
        return len(np.unique(numbers[numbers == np.round(numbers)])) == len(numbers)
    return numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def is_identifier(name: str, codes: np.ndarray, reading: Reading) -> bool:
    """Whether nearly every row of a categorical feature has a category of its own."""
    found = _nearly_all_differ(codes[codes >= 0])
    if not reading.reread or not (found or codes.max() >= MAX_LEVELS):
        return found
    hashes = []  # which take far less memory than the texts
    for raw, labelled in reading.reread(name):
        each = raw.spread([hash(str(value)) for value in raw.distinct[1]], 0, np.int64)
        hashes.append(each[labelled & ~missing_cells(raw, reading.spelling)])
    return _nearly_all_differ(np.concatenate(hashes))


def _nearly_all_differ(codes: np.ndarray) -> bool:
    return len(np.unique(codes)) > max(FEW, _NEARLY_ALL * len(codes))


def is_prose(raw: Raw) -> bool:
    """Whether a column has many distinct values, of several words on average."""
    values = raw.distinct[1]
    rows = np.count_nonzero(raw.spread([value != "" for value in values], False))
    some = [value for value in values[:: max(len(values) // _PROSE_SAMPLE, 1)] if value != ""]
    many = len(values) > max(FEW, min(rows / _PROSE_ROWS, MAX_LEVELS))
    return many and np.mean([len(words_of(value)) for value in some]).item() >= _PROSE_WORDS


def check_label(name: str, codes: np.ndarray, levels: tuple) -> None:
    """Refuse a label that is a measurement or an identifier."""
    numbers = [cells.to_number(level, ".") or cells.to_number(level, ",") for level in levels]
    values = np.array([number for number in numbers if number is not None])
    problem = None
    if 2 * len(values) > len(levels):
        whole = (values == np.round(values)).all()
        counts_up = whole and values.min() <= 1 and np.ptp(values) < _CLASS_SPAN * len(values)
        if len(levels) > (FEW if whole else FEW // 2) and not counts_up:
            problem = "looks continuous"
    if problem is None and _nearly_all_differ(codes):
        problem = "looks like an identifier"
    if problem:
        raise ValueError(
            f"label {name!r} {problem}, with {len(levels):,} distinct values in {len(codes):,} "
            f"rows; cut it into classes, or if these are classes use "
            f"{option('categorical', name)}"
        )
