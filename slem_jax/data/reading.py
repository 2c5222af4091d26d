"""`read_dataset`: any table, from a file or a DataFrame."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from slem_jax._core.checks import check_choice
from slem_jax._core.notices import listing, notify
from slem_jax._core.values import is_frame, tidy
from slem_jax.data.building import build_dataset, with_rules
from slem_jax.data.columns.cells import Spelling
from slem_jax.data.columns.choice import Roles
from slem_jax.data.dataset import Dataset
from slem_jax.data.limits import check_size
from slem_jax.data.readers.arff_files import read_arff
from slem_jax.data.readers.delimited import read_delimited
from slem_jax.data.readers.matlab import read_matlab
from slem_jax.data.readers.table import Table
from slem_jax.data.readers.text_files import COMPRESSED, kind_of
from slem_jax.data.readers.workbook import read_workbook
from slem_jax.labels.rules import Rule, flatten_rules, never

ENCODING = "utf-8-sig"  # UTF-8, with or without a byte-order mark
OTHER_FORMATS = (".xls", ".xlsb", ".ods", ".json", ".npz", ".zst", ".tar", ".feather")
_NOT_TEXT = (".parquet", ".xlsx", ".xlsm", ".mat")
_PARQUET_MARK = b"PAR1"  # at both ends of the file
OneOrMore = str | Iterable[str]


def read_dataset(
    source: Any,
    labels: OneOrMore | None = None,
    *,
    ignore: OneOrMore = (),
    categorical: OneOrMore = (),
    numeric: OneOrMore = (),
    text: OneOrMore = (),
    tags: Mapping[str, str] | None = None,
    rules: Any = (),
    missing: OneOrMore = (),
    keep: OneOrMore = (),
    case: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    encoding: str = ENCODING,
) -> Dataset:
    """Read a table. How each column is read, and what is dropped or imputed, goes to stderr.

    Args:
        source: A pandas or polars DataFrame; or the path of a CSV, TSV or ARFF file, which may be
            compressed, of an .xlsx, Parquet or .mat file, or of a folder of Parquet parts.
        labels: The columns to predict. An ARFF file can name its own; a .mat file always does.
        ignore: Columns to leave out.
        categorical, numeric, text: Columns to take as categories, numbers or free text, whatever
            they look like.
        tags: Columns that hold several tags in a cell, and the separator of each. Among the
            labels, such a column becomes a binary label for each tag.
        rules: From `never`, `implies` and `hierarchy`, by the labels' and the classes' names. A
            hierarchical ARFF file brings its own.
        missing: More words that mean "missing".
        keep: Words such as "NA" to keep as classes.
        case: "fold" to merge `Male` and `male`, or "keep" to tell them apart.
        decimal: "." or ",", for a file that does not show its decimal mark.
        dates: "dmy", "mdy" or "ymd", for dates such as 01/02/2024 that do not show their order.
        encoding: The file's text encoding.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"size": [1.5, 2.5], "kind": ["a", "b"], "topics": ["p;q", "q"]})
    >>> sj.read_dataset(table, labels=["kind", "topics"], tags={"topics": ";"}).label_names
    ('kind', 'topics=p', 'topics=q')
    """
    roles = {"ignore": ignore, "categorical": categorical, "numeric": numeric, "text": text}
    words = {"missing": missing, "keep": keep, "case": case, "decimal": decimal, "dates": dates}
    if not is_frame(source) and format_of(path := existing_file(source)) == ".mat":
        if tags or any(map(_names, (labels, *roles.values()))):
            raise ValueError("a .mat file fixes its own labels and features; name no columns")
        report_unused(path, encoding, **words)
        return with_rules(read_matlab(path), rules)
    return build_dataset(*open_table(source, labels, tags, encoding, rules=rules, **roles, **words))


def open_table(
    source: Any, labels: Any = None, tags: Any = None, encoding: str = ENCODING, **options: Any
) -> tuple[Table, str, Roles, Spelling]:
    """The first half of `read_dataset`: what `build_dataset` takes."""
    spelling = make_spelling(options)
    roles = make_roles(labels, tags, options)
    report_unused(source, encoding)
    if is_frame(source):
        from slem_jax.data.readers.columnar import from_frame

        check_size(len(source), source.shape[1], "the table")
        table, name = from_frame(source), "the table"
    else:
        path = existing_file(source)
        (table,) = read_file(path, encoding, _names(labels))
        name = (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).stem
    table.decimal = spelling.decimal
    return table, name, dataclasses.replace(roles, labels=roles.labels or table.labels), spelling


def make_roles(labels: Any, tags: Any, options: Mapping[str, Any]) -> Roles:
    """The checked options that say what the columns are."""
    kinds = ("categorical", "numeric", "text")
    if unknown := set(options) - {
        *kinds,
        "ignore",
        "rules",
        "missing",
        "keep",
        "case",
        "decimal",
        "dates",
    }:
        raise TypeError(f"there is no option {min(unknown)!r}")
    tags = tags or {}
    if not isinstance(tags, Mapping) or not all(isinstance(s, str) and s for s in tags.values()):
        raise ValueError(f"tags must give each separator, as {{'topics': ';'}} does, not {tags!r}")
    types: Any = {kind: dict.fromkeys(_names(options.get(kind))) for kind in kinds}
    types["tags"] = dict(zip(_names(tags), tags.values()))
    return Roles(
        _names(labels),
        _names(options.get("ignore")),
        rules=flatten_rules(options.get("rules")),
        **types,
    )


def make_spelling(options: Mapping[str, Any]) -> Spelling:
    """The checked options that say how cells are written."""
    choices = {"case": ("fold", "keep"), "decimal": (".", ","), "dates": ("dmy", "mdy", "ymd")}
    given = {name: options[name] for name in choices if options.get(name) is not None}
    for name, value in given.items():
        check_choice(name, value, choices[name])
    return Spelling(_names(options.get("missing")), _names(options.get("keep")), **given)


def read_file(
    path: Path,
    encoding: str,
    wanted: Collection[str] = (),
    streaming: bool = False,
    keep_empty: bool = False,
    verbatim: bool = False,
) -> Iterator[Table]:
    """A file as one table; or for `streaming`, in pieces where the format allows.

    The `wanted` names help to find the header. With `keep_empty`, blank rows keep their place.
    `verbatim` is that of a model's `Spelling`.
    """
    if (kind := format_of(path)) == ".parquet":
        from slem_jax.data.readers.parquet import read_parquet

        yield from read_parquet(path, streaming, verbatim)
    elif kind in (".xlsx", ".xlsm"):
        yield read_workbook(path, wanted, keep_empty, verbatim)
    elif kind == ".arff":
        yield read_arff(path, encoding)
    else:
        yield from read_delimited(path, encoding, wanted, streaming, keep_empty)


def format_of(path: Path) -> str:
    """`kind_of`, except that Parquet is known by its content, and a folder is taken to hold it."""
    if not path.is_file():
        return ".parquet" if path.is_dir() else kind_of(path)
    with path.open("rb") as file:
        start = file.read(len(_PARQUET_MARK))
        file.seek(-len(start), os.SEEK_END)
        return ".parquet" if start == file.read() == _PARQUET_MARK else kind_of(path)


def report_unused(source: Any, encoding: str, **unused: Any) -> None:
    """Name those of these options that were given, and an encoding if the source is not text."""
    if is_frame(source) or format_of(Path(source).expanduser()) in _NOT_TEXT:
        unused["encoding"] = encoding != ENCODING
    if given := [name for name, value in unused.items() if value]:
        notify(f"ignoring options that do not apply to this kind of table: {listing(given)}")


def read_rules(path: Any, encoding: str) -> list[Rule]:
    """A rule for each row of a table of labels: its classes never go together. A blank is any."""
    (table,) = read_file(path := existing_file(path), encoding)
    table.require(table.names, "a label")
    rules = []
    for row, cells in enumerate(zip(*(column.cells() for column in table.columns))):
        named = {name: tidy(cell) for name, cell in zip(table.names, cells)}
        if classes := {name: cell for name, cell in named.items() if cell not in ("", None)}:
            text = f"{never(classes)} ({path.name}, {table.places.of_row(row)})"
            rules.append(dataclasses.replace(never(classes), text=text))
    if not rules:
        raise ValueError(
            f"{path} holds no rule; its first row names labels, and each other classes"
        )
    return rules


def existing_file(source: Any) -> Path:
    """The path of a file in a format that we read, or of a folder."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"expected a DataFrame or a path, not {type(source).__name__}")
    path = Path(source).expanduser()
    if not (path.is_file() or path.is_dir()):
        raise FileNotFoundError(f"there is no file {path}")
    if format_of(path) in OTHER_FORMATS:
        raise ValueError(f"{path}: save it as CSV, .xlsx or Parquet, or pass a DataFrame")
    return path


def _names(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    return tuple(tidy(str(name)) for name in ([given] if isinstance(given, str) else given))
