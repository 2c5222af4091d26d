"""The arguments that several commands share.

Reading the rows that a saved model is to predict or to be scored on.
"""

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
from slem_jax.tables.profile import Profile
from slem_jax.tables.readers import ENCODING, File
from slem_jax.tables.reading import (
    build_dataset,
    make_spelling,
    read_dataset,
    read_rules,
    split_options,
)
from slem_jax.tables.schema import Schema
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


def choice(words: Any, text: str, *flags: str) -> Any:
    """The type of an option that takes one of some words."""
    return Annotated[enum.StrEnum("Choice", {w: w for w in words}), typer.Option(*flags, help=text)]


def list_of(text: str) -> Any:
    return Annotated[list[str] | None, typer.Option(metavar="A,B", help=text)]


Data = Annotated[
    str, typer.Argument(help="A CSV, .xlsx, Parquet, JSON lines, ARFF or .mat file; a benchmark.")
]
MethodName: Any = choice(METHODS, "auto is AutoSLEM; slem is SLEM.")
Loss: Any = choice(LOSSES, "What the predictions should be best at.")
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds the folds and the method.")]
Folds = Annotated[int, typer.Option(min=2, help="A benchmark's own folds are used if they match.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Plot = Annotated[Path | None, typer.Option(help="Draw the result in this .png, .svg or .pdf file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=NUMBER", help="A setting, such as lam=10."),
]
Decimal = Annotated[
    str | None, typer.Option(help="The decimal mark, if the file does not show it.")
]
Dates = Annotated[str | None, typer.Option(help="dmy, mdy or ymd, for dates such as 01/02/2024.")]
Tags = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=;", help="A column of tags, and what separates them."),
]
Encoding = Annotated[str, typer.Option(help="The file's text encoding.", show_default="UTF-8")]
Sheet = Annotated[str | None, typer.Option(help="A workbook's sheet, if several hold the table.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `slem fit`.")]
Effort = Annotated[float | None, typer.Option(help="For auto: 0.3 is quicker, 3 more accurate.")]
Group = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="Rows that share its value stay together. It is no feature."
    ),
]
Never = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A table of labels that never go together; a blank is any."),
]
Costs = Annotated[
    list[str] | None,
    typer.Option("--cost", metavar="LABEL=CLASS:10", help="What missing a class costs; others, 1."),
]
Balance: Any = list_of("Labels in which rare classes should count as much as common ones.")
Missing: Any = list_of("More words that mean 'missing'.")

_READING = {
    "labels": list_of("The columns to predict."),
    "ignore": list_of("Columns to leave out."),
    "categorical": list_of("Columns to take as categories."),
    "numeric": list_of("Columns to take as numbers."),
    "text": list_of("Columns to take as free text."),
    "tags": Tags,
    "never": Never,
    "missing": Missing,
    "keep": list_of("Words such as NA to keep as classes."),
    "case": Annotated[str | None, typer.Option(help="fold or keep, for 'Male' beside 'male'.")],
    "decimal": Decimal,
    "dates": Dates,
    "encoding": Encoding,
    "sheet": Sheet,
}


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options of `read_dataset` to a command, and pass it `read`, which applies them."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        options = {name: given.pop(name) for name in _READING}
        options["tags"] = dict(map(_tag_column, options["tags"] or ()))
        options = {k: split_list(v) if isinstance(v, list) else v for k, v in options.items() if v}
        if "never" in options:
            options["rules"] = read_rules(options.pop("never"), options["encoding"])
        command(read=Reader(given["data"], options), **given)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "read"]
    defaults, keyword = {"encoding": ENCODING}, inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter(name, keyword, default=defaults.get(name), annotation=kind)
        for name, kind in _READING.items()
    ]
    with_options.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
    return with_options


def _tag_column(given: str) -> tuple[str, str]:
    """Of the form "topics=|" or "topics:|"; a name alone has semicolons."""
    found = re.fullmatch(r"(.+?)[=:](\W+)", given, re.DOTALL)
    return (found[1], found[2]) if found else (given, ";")


def split_list(given: list[str]) -> list[str]:
    """The items of a repeatable option, between commas or lines. Double quotes keep either."""
    rows = (csv.reader(io.StringIO(text, newline=""), skipinitialspace=True) for text in given)
    return [item.strip() for each in rows for row in each for item in row if item]


@dataclasses.dataclass
class Reader:
    """Reads a command's data, holding notices back so that a refusal is the only line."""

    data: str
    options: dict[str, Any]

    def __call__(self) -> Dataset:
        with _holding_notices():
            return _read(self.data, self.options)

    def apart(self, column: str, categorical: bool) -> tuple[Dataset, np.ndarray]:
        """Return the data without one column, and a number for each row's group or its time."""
        source, options = Path(self.data), dict(self.options)
        if self.data.lower() == "penguins" and not source.is_file():
            source, options = PENGUINS, {"labels": PENGUIN_LABELS} | options
        elif source.suffix == ".mat" or (self.data.lower() in NAMES and not source.is_file()):
            raise ValueError(f"{self.data} fixes its own columns; to split by one, give a table")
        with _holding_notices():
            file = File.at(source, options.pop("encoding"), options.pop("sheet", None))
            roles, spelling = split_options(options.pop("labels", None), options)
            pieces = list(file.read(roles.labels))
            pieces[0].require([column], "given to split by")
            if column in (roles.labels or pieces[0].labels):
                raise ValueError(f"{column!r} is a label, so it cannot also split the rows")
            roles = dataclasses.replace(roles, ignore=tuple({*roles.ignore, column}))
            data = build_dataset(pieces, file.name, roles, spelling)
            return data, _splitting_values(pieces, column, categorical, data)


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
    held: list[logging.LogRecord] = []
    LOGGER.addFilter(held.append)  # type: ignore[arg-type]
    try:
        yield
    finally:
        LOGGER.removeFilter(held.append)  # type: ignore[arg-type]
    for record in held:
        LOGGER.handle(record)


def _read(data: str, options: dict[str, Any]) -> Dataset:
    path = Path(data).expanduser()
    if path.is_file() or ((path.suffix or path.is_dir()) and data.lower() not in NAMES):
        return read_dataset(data, **options)
    others = {name: value for name, value in options.items() if name != "rules"}
    if others == {"encoding": ENCODING} or data.lower() not in NAMES:
        return load_dataset(data).with_rules(options.get("rules"))
    if data.lower() == "penguins":
        return read_dataset(PENGUINS, **options)
    raise ValueError(f"the benchmark {data} fixes its own columns; to choose others, give its file")


def build_method(name: str, settings: list[str] | None, effort: float | None = None) -> Method:
    """The named method, with any `--set` values."""
    method, values = METHODS[name](), {}
    if effort is not None:
        if name != "auto":
            raise ValueError("--effort belongs to --method auto")
        method = AutoSLEM(effort=effort)
    for setting in settings or ():
        key, _, number = setting.partition("=")
        (values[key.strip()],) = numbers(f"--set {key}", [number], most=1)
    if "key" in values:
        raise ValueError("set the key with --seed")
    check_grid(method, {key: [value] for key, value in values.items()}, float)
    return replace_settings(method, values)


def numbered_costs(given: list[str] | None, model: Named, loss: str) -> dict[int, Any] | None:
    """`--cost` values, as matrices. A label's own name may hold "=", as a tag's does."""
    costs: dict[str, Any] = {}
    for text in given or ():
        named, _, number = text.rpartition(":")
        if "=" not in named:
            raise ValueError(
                f"--cost takes LABEL=CLASS:COST, such as injury=fatal:10, not {text!r}"
            )
        fitting = [label for label in model.label_names if named.startswith(f"{label}=")]
        label = max(fitting, key=len, default=named.partition("=")[0])
        (cost,) = numbers("--cost", [number], most=1)
        costs.setdefault(label, {})[named.removeprefix(f"{label}=")] = cost
    return as_costs(costs or None, model.names, loss)


def numbers(option: str, given: list[str], most: int | None = None) -> list[float]:
    """An option's numbers."""
    try:
        values = [float(item) for item in split_list(given)]
    except ValueError:
        values = []
    if not values or len(values) > (most or len(values)):
        wanted = "one number" if most else "numbers such as 0.1,1,10"
        raise ValueError(f"{option} takes {wanted}, not {','.join(given)!r}")
    return values


def folds_of(dataset: Dataset, count: int, repeats: int = 1) -> Any:
    """A benchmark's own folds if there are that many, or else the count."""
    own = dataset.folds
    return own if own is not None and own.max() + 1 == count and repeats == 1 else count


def start_reading(
    schema: Schema, missing: list[str] | None, decimal: str | None, dates: str | None
) -> Reading:
    """Start to read a new table as the model's own was read, but with the command's options."""
    given = make_spelling(split_list(missing or []), decimal=decimal, dates=dates)
    words = schema.spelling.missing + given.missing
    return Reading(dataclasses.replace(schema.spelling, missing=words, dates=dates), decimal)


def table_pieces(data: str, schema: Schema, encoding: str, sheet: str | None) -> Iterator[Table]:
    """Yield a file or a benchmark in pieces that are small enough to code."""
    benchmark = data.lower() if data.lower() in NAMES and not Path(data).is_file() else None
    if benchmark not in (None, "penguins") or Path(data).suffix == ".mat":
        dataset = load_dataset(data)
        if dataset.feature_names != schema.names.features:
            raise ValueError(f"{data} does not have the features that the model was trained on")
        pieces = iter([Table.of(dataset.to_frame())])
    else:
        file = File.at(PENGUINS if benchmark else data, encoding, sheet)
        pieces = file.read([c.name for c in schema.columns], streaming=True, keep_empty=True)
    for piece in pieces:
        yield from piece.split(chunk_rows(schema.spans[-1].stop))
