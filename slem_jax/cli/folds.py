"""Folds by a column of the table: by group, or forward in time."""

import itertools
from typing import Any

import numpy as np

from slem_jax.data.advice import option
from slem_jax.data.columns.base import Reading
from slem_jax.data.columns.category import read_categories
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.date import learn_date
from slem_jax.data.columns.kinds import holds_numbers
from slem_jax.data.columns.number import read_numbers, start_reading
from slem_jax.data.readers.table import Table


def read_groups(table: Table, name: str, spelling: Spelling) -> tuple[Table, np.ndarray]:
    """The table, and a number for each row's group."""
    codes = read_categories(table[name], spelling)[0]
    _require_all(table, name, codes >= 0, "is blank, so the row has no group")
    return table, codes


def sort_by_time(table: Table, name: str, spelling: Spelling) -> tuple[Table, np.ndarray]:
    """The table in order of time, and a number for each row's moment."""
    raw, times, reading = table[name], np.full(len(table), np.nan), Reading(spelling)
    if holds_numbers(raw, spelling):
        times = read_numbers(raw, start_reading(table, [name], spelling))
    elif date := learn_date(raw, reading):
        times = date.read(raw, reading)
    fault = (
        f"is no number, nor a date such as 2024-01-31 or, with {option('dates', 'dmy')}, 01/02/2024"
    )
    _require_all(table, name, ~np.isnan(times), fault)
    reading.tally.report()
    moments = np.unique(times, return_inverse=True)[1]
    order = np.argsort(moments, kind="stable")
    return table.take(order), moments[order]


def forward_folds(moments: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut sorted rows into `count` + 1 periods; each but the first is predicted from those before.

    Rows of one moment stay together.
    """
    starts = np.unique(np.searchsorted(moments, moments))
    if len(starts) <= count:
        raise ValueError(
            f"{count} folds forward in time need {count + 1} different times, and there are "
            f"{len(starts)}; give fewer --folds"
        )
    wanted = np.searchsorted(starts, len(moments) * np.arange(1, count + 1) // (count + 1))
    # Each period keeps at least one moment, however unevenly the rows fall.
    slack = np.clip(np.maximum.accumulate(wanted - np.arange(count)), 1, len(starts) - count)
    edges = [*starts[slack + np.arange(count)], len(moments)]
    return [(np.arange(start), np.arange(start, stop)) for start, stop in itertools.pairwise(edges)]


def _require_all(table: Table, name: str, sound: Any, fault: str) -> None:
    if not sound.all():
        raw, row = table[name], int(sound.argmin())
        raise ValueError(f"{raw.place(row)}: {str(raw.cells()[row])!r} {fault}")
