"""The groups of options that commands share, and what they read, build and decide."""

import contextlib
import csv
import dataclasses
import enum
import functools
import inspect
import io
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from slem_jax import baselines
from slem_jax.auto.method import AutoSLEM
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.joint.decisions import LOSSES, as_costs
from slem_jax.core.labels.names import Named
from slem_jax.core.notices import LOGGER
from slem_jax.evaluate.study import check_grid, replace_settings
from slem_jax.ilf.classifier import ILFCompo
from slem_jax.neural.method import NeuralSLEM
from slem_jax.slem.method import SLEM
from slem_jax.tables.benchmarks import NAMES, PENGUIN_LABELS, PENGUINS, load_dataset
from slem_jax.tables.cells import Reading
from slem_jax.tables.columns import Column
from slem_jax.tables.columns.category import Category
from slem_jax.tables.columns.date import Date
from slem_jax.tables.columns.number import Number
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.limits import chunk_rows
from slem_jax.tables.model import TableModel
from slem_jax.tables.profile import Profile
from slem_jax.tables.readers import ENCODING, File
from slem_jax.tables.reading import (
    build_dataset,
    make_spelling,
    open_table,
    read_dataset,
    read_rules,
)
from slem_jax.tables.table import Table, place

METHODS: dict[str, Callable[[], Method]] = {
    "auto": AutoSLEM,
    "slem": SLEM,
    "ilf": ILFCompo,
    "neural": NeuralSLEM,
    "br": baselines.BR,
    "cp": baselines.CP,
    "bcc": baselines.BCC,
    "esc": baselines.ESC,
    "gmml": baselines.GMML,
}


def choice(words: Any, text: str) -> Any:
    """Make the type of an option that takes one of some words, with `text` as its help."""
    return Annotated[enum.StrEnum("Choice", {w: w for w in words}), typer.Option(help=text)]


def option(text: str, metavar: str | None = None, *flags: str) -> Any:
    """Declare an option that is None unless it is given, with `text` as its help."""
    return typer.Option(None, *flags, metavar=metavar, help=text)


Several = list[str] | None  # the values of an option that may be repeated
MethodName: Any = choice(METHODS, "auto is AutoSLEM; slem is SLEM.")
Loss: Any = choice(LOSSES, "What the predictions should be best at.")
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds the folds and the method.")]
Folds = Annotated[int, typer.Option(min=2, help="A benchmark's own folds are used if they match.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Plot = Annotated[Path | None, typer.Option(help="Draw the result in this .png, .svg or .pdf file.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `slem fit`.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread a command's dataclass parameters into options, one for each of their fields."""
    own = inspect.signature(command).parameters
    groups: Any = {n: p.annotation for n, p in own.items() if is_dataclass(p.annotation)}

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        """Put the options back into their groups, and run the command."""
        for name, group in groups.items():
            given[name] = group(**{f.name: given.pop(f.name) for f in dataclasses.fields(group)})
        command(**given)

    flat = []
    for name, parameter in own.items():
        each = inspect.signature(groups[name]).parameters if name in groups else {name: parameter}
        flat += [part.replace(kind=part.KEYWORD_ONLY) for part in each.values()]
    gathered.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gathered.__annotations__ = {part.name: part.annotation for part in flat}
    return gathered


@dataclasses.dataclass
class Source:
    """A file or a benchmark, with the options that say how its cells are written."""

    data: str = typer.Argument(
        help="A CSV, .xlsx, Parquet, JSON lines, ARFF or .mat file; a benchmark."
    )
    missing: Several = option("More words that mean 'missing'.", "A,B")
    decimal: str | None = option("The decimal mark, if the file does not show it.")
    dates: str | None = option("dmy, mdy or ymd, for dates such as 01/02/2024.")
    encoding: str = typer.Option(ENCODING, help="The file's text encoding.", show_default="UTF-8")
    sheet: str | None = option("A workbook's sheet, if several hold the table.")

    @property
    def is_benchmark(self) -> bool:
        """Tell whether the data is a benchmark's name, and not that of a file."""
        return self.data.lower() in NAMES and not Path(self.data).is_file()

    @property
    def table(self) -> Any:
        """Give the path of the data as a table, or None if the data fixes its own columns."""
        if self.is_benchmark:
            return PENGUINS if self.data.lower() == "penguins" else None
        return None if Path(self.data).suffix.lower() == ".mat" else self.data

    def rows_for(self, model: TableModel) -> Iterator[tuple[Table, Reading]]:
        """Yield the data in pieces for a saved model, each with the way to read its cells.

        The cells are read as the model's own table was, except where the options say otherwise.
        The notices of all the pieces come once, after the last.
        """
        schema = model.schema
        given = make_spelling(split_list(self.missing), decimal=self.decimal, dates=self.dates)
        words = schema.spelling.missing + given.missing
        spelling = dataclasses.replace(schema.spelling, missing=words, dates=self.dates)
        reading = Reading(spelling, self.decimal)
        if self.table is None:
            dataset = load_dataset(self.data)
            if dataset.feature_names != schema.names.features:
                raise ValueError(f"{self.data} does not have the features of the model")
            pieces = iter([Table.of(dataset.to_frame())])
        else:
            file = File(self.table, self.encoding, self.sheet)
            pieces = file.read([c.name for c in schema.columns], streaming=True, keep_empty=True)
        for piece in pieces:
            yield from ((part, reading) for part in piece.split(chunk_rows(schema.spans[-1].stop)))
        reading.report()


@dataclasses.dataclass
class Labelled(Source):
    """A source of rows to learn from, with the options of `read_dataset` about its columns."""

    labels: Several = option("The columns to predict.", "A,B")
    ignore: Several = option("Columns to leave out.", "A,B")
    categorical: Several = option("Columns to take as categories.", "A,B")
    numeric: Several = option("Columns to take as numbers.", "A,B")
    text: Several = option("Columns to take as free text.", "A,B")
    tags: Several = option("A column of tags, and what separates them.", "COLUMN=;")
    never: Path | None = option("A table of forbidden combinations; a blank is any class.", "FILE")
    keep: Several = option("Words such as NA to keep as classes.", "A,B")
    case: str | None = option("fold or keep, for 'Male' beside 'male'.")

    def read(self) -> Dataset:
        """Read the data."""
        options, path = self._options(), Path(self.data).expanduser()
        with _holding_notices():
            if not self.is_benchmark and (path.suffix or path.exists()):
                return read_dataset(self.data, **options)
            if self.is_benchmark and options.keys() - {"rules"}:
                return self._read_table()[0]
            return load_dataset(self.data).with_rules(options.get("rules"))

    def read_apart(self, column: str, categorical: bool) -> tuple[Dataset, np.ndarray]:
        """Read the data without one column, and number each row's group or time by that column."""
        with _holding_notices():
            data, pieces = self._read_table(column)
            return data, _splitting_values(pieces, column, categorical, data)

    def _read_table(self, *apart: str) -> tuple[Dataset, list[Table]]:
        """Read the data as a table, leaving some columns apart. Return its raw pieces too."""
        if self.table is None:
            raise ValueError(f"{self.data} fixes its own columns; to name any, give a table's file")
        options = self._options()
        options.setdefault("labels", PENGUIN_LABELS if self.is_benchmark else None)
        file, roles, spelling = open_table(self.table, **options)
        pieces = list(file.read(roles.labels))
        pieces[0].require(apart, "given to split by")
        for column in {*apart} & {*(roles.labels or pieces[0].labels)}:
            raise ValueError(f"{column!r} is a target, so it cannot also split the rows")
        roles = dataclasses.replace(roles, ignore=(*roles.ignore, *({*apart} - {*roles.ignore})))
        return build_dataset(pieces, file.name, roles, spelling), pieces

    def _options(self) -> dict[str, Any]:
        """Turn the options that were given into arguments of `read_dataset`."""
        given = {n: split_list(v) if isinstance(v, list) else v for n, v in vars(self).items()}
        given |= {"data": None, "never": None, "tags": dict(map(_tag_column, self.tags or ()))}
        given["rules"] = self.never and read_rules(self.never, self.encoding)
        return {n: v for n, v in given.items() if v and (n, v) != ("encoding", ENCODING)}


@dataclasses.dataclass
class Training:
    """The options that choose a method and say how it is fitted."""

    method: MethodName = "auto"
    settings: Several = option("A setting, such as lam=10.", "NAME=NUMBER", "--set")
    effort: float | None = option("For auto: 0.3 is quicker, 3 more accurate.")
    group: str | None = option("Rows that share it stay together. It is no feature.", "COLUMN")
    seed: Seed = 0

    def build(self) -> Method:
        """Build the named method, with its effort and any `--set` values."""
        if self.effort is not None and self.method != "auto":
            raise ValueError("--effort belongs to --method auto")
        method = METHODS[self.method]() if self.effort is None else AutoSLEM(effort=self.effort)
        pairs = (setting.partition("=") for setting in self.settings or ())
        values = {name.strip(): number(f"--set {name}", text) for name, _, text in pairs}
        if "key" in values:
            raise ValueError("set the key with --seed")
        check_grid(method, {name: [value] for name, value in values.items()}, float)
        return replace_settings(method, values)


@dataclasses.dataclass
class Deciding:
    """The options that say how probabilities become predicted labels."""

    loss: Loss = "subset"
    balance: Several = option("Labels in which rare classes count as much as common ones.", "A,B")
    cost: Several = option("What missing a class costs; others, 1.", "LABEL=CLASS:10")

    def arguments(self, named: Named) -> dict[str, Any]:
        """Turn the options into arguments of `predict`, by the names of a data set or a model."""
        costs: dict[str, Any] = {}
        for text in self.cost or ():
            where, _, cost = text.rpartition(":")
            if "=" not in where:
                raise ValueError(f"--cost takes LABEL=CLASS:COST, as injury=fatal:10, not {text!r}")
            # A target's own name may hold "=", as a tag's does.
            fitting = [label for label in named.label_names if where.startswith(f"{label}=")]
            label = max(fitting, key=len, default=where.partition("=")[0])
            costs.setdefault(label, {})[where.removeprefix(f"{label}=")] = number("--cost", cost)
        loss, balance = str(self.loss), named.names.targets(split_list(self.balance))
        matrices = as_costs(costs or None, named.names, loss)
        return {"loss": loss, "balance": balance, "costs": matrices}


def _tag_column(given: str) -> tuple[str, str]:
    """Split a value of `--tags`, such as "topics=|", into the column and the separator."""
    if found := re.fullmatch(r"(.+?)=(\W+)", given, re.DOTALL):
        return found[1], found[2]
    raise ValueError(f"--tags takes COLUMN=SEPARATOR, such as 'topics=;', not {given!r}")


def split_list(given: Several) -> list[str]:
    """Split a repeatable option's values at commas and line ends, except in double quotes."""
    rows = csv.reader(io.StringIO("\n".join(given or ()), newline=""), skipinitialspace=True)
    return [item.strip() for row in rows for item in row if item]


def number(flag: str, text: str) -> float:
    """Read a number that was given to the option `flag`."""
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{flag} needs a number, such as 0.5, where it has {text!r}") from None


def _splitting_values(pieces: list[Table], name: str, categorical: bool, data: Dataset) -> Any:
    """Read the column that splits the rows, as categories or else as numbers or dates."""
    import pandas as pd

    cells = pd.concat([piece[name] for piece in pieces])
    spelling, profile = data.schema.spelling, Profile(name, count_all=True)
    profile.add(cells, np.ones(len(cells), bool))
    column: Column
    if categorical:
        column = Category.learn(name, profile.counts, spelling, profile.declared)
    else:
        column = Date.learn(name, profile.sample, spelling) or Number(name)
    reading = Reading(spelling, spelling.decimal, spelling.separator)
    values = column.read(cells, reading)
    if (blank := np.isnan(values) & (data.labels >= 0).any(axis=1)).any():
        what = "group" if categorical else "time"
        raise ValueError(f"{place(cells, blank.argmax())} is blank, so the row has no {what}")
    return np.unique(values, return_inverse=True)[1]


@contextlib.contextmanager
def _holding_notices() -> Iterator[None]:
    """Hold notices back until the block succeeds, so that a refusal is the only line."""
    held: list[logging.LogRecord] = []
    LOGGER.addFilter(held.append)  # type: ignore[arg-type]
    try:
        yield
    finally:
        LOGGER.removeFilter(held.append)  # type: ignore[arg-type]
    for record in held:
        LOGGER.handle(record)


def folds_of(dataset: Dataset, count: int, repeats: int = 1) -> Any:
    """Give a benchmark's own folds if there are that many, and else the count."""
    own = dataset.folds
    return own if own is not None and own.max() + 1 == count and repeats == 1 else count
