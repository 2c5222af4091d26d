"""Deciding what a column is: numbers, categories, an identifier, or no label at all."""

import re

import numpy as np

from slem_jax._core.notices import notify
from slem_jax.data.advice import option
from slem_jax.data.columns import cells
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.number import sample
from slem_jax.data.columns.tokens import words_of
from slem_jax.data.limits import MAX_LEVELS
from slem_jax.data.readers.table import Raw

FEW = 20  # up to this many distinct values are never an identifier, nor a count
_LEADING_ZERO = re.compile(r"0\d+")
_ANY_LEADING_ZERO = re.compile(r"^ *0\d", re.MULTILINE)
_WITH_UNIT = re.compile(r"[$€£¥]\s?-?[\d.,]+|-?[\d.,]+\s?[%$€£¥]|-?[\d.,]+ ?[A-Za-z°µ]{1,3}")
_ID_NAME = re.compile(r"(.*[\W_])?(id|index|key|no|nr)\.?|column 1|unnamed: 0", re.IGNORECASE)


def holds_numbers(raw: Raw, spelling: Spelling) -> bool:
    """Whether most cells of a feature are numbers. Reading it then refuses the others."""
    if raw.kind != "any":
        return raw.kind == "number"
    if raw.plain is not None and not _ANY_LEADING_ZERO.search("\n".join(raw.values)):
        return True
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


def is_serial_number(name: str, numbers: np.ndarray) -> bool:
    """Whether a numeric feature only tells the rows apart: it counts them, or is named as an ID."""
    if len(numbers) <= FEW or (numbers != np.round(numbers)).any():
        return False
    if _ID_NAME.fullmatch(name):
        return len(np.unique(numbers)) == len(numbers)
    return numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def is_identifier(codes: np.ndarray) -> bool:
    """Whether nearly every row of a categorical feature has a category of its own."""
    present = codes[codes >= 0]
    return int(np.count_nonzero(np.bincount(present))) > max(FEW, 0.9 * len(present))


def is_prose(raw: Raw) -> bool:
    """Whether a column has many distinct values, of three words or more on average."""
    values = raw.distinct[1]
    rows = np.count_nonzero(raw.spread([value != "" for value in values], False))
    some = [value for value in values[:: max(len(values) // 500, 1)] if value != ""]
    many = len(values) > max(FEW, min(rows / 5, MAX_LEVELS))
    return many and np.mean([len(words_of(value)) for value in some]).item() >= 3


def check_label(name: str, codes: np.ndarray, levels: tuple) -> None:
    """Refuse a label that is a measurement or an identifier."""
    numbers = [cells.to_number(level, ".") or cells.to_number(level, ",") for level in levels]
    values = np.array([number for number in numbers if number is not None])
    problem = None
    if 2 * len(values) > len(levels):
        whole = (values == np.round(values)).all()
        counts_up = whole and values.min() <= 1 and np.ptp(values) < 1.25 * len(values)
        if len(levels) > (FEW if whole else FEW // 2) and not counts_up:
            problem = "looks continuous"
    if problem is None and is_identifier(codes):
        problem = "looks like an identifier"
    if problem:
        raise ValueError(
            f"label {name!r} {problem}, with {len(levels):,} distinct values in {len(codes):,} "
            f"rows; cut it into classes, or if these are classes use "
            f"{option('categorical', name)}"
        )


def check_levels(name: str, levels: tuple) -> None:
    """Refuse a label with more categories than the limit."""
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"label {name!r} has {len(levels):,} categories, past the limit of {MAX_LEVELS:,}; "
            "merge the rare ones"
        )
