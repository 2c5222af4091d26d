"""`read_dataset`: any table, from a file or a DataFrame."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from slem_jax._core.checks import check_choice
from slem_jax.data.dataset import Dataset
from slem_jax.data.matlab import read_matlab
from slem_jax.data.preprocessing import is_frame
from slem_jax.data.schema import Spelling

ENCODING = "utf-8-sig"  # UTF-8, with or without a byte-order mark
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".npz", ".gz", ".zip")


def read_dataset(
    source: Any,
    labels: str | Iterable[str] | None = None,
    *,
    ignore: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    numeric: str | Iterable[str] = (),
    missing: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    case: str | None = None,
    decimal: str | None = None,
    encoding: str = ENCODING,
) -> Dataset:
    """Read a table. What is dropped, imputed or guessed is reported on stderr.

    Args:
        source: A DataFrame, or the path of a CSV, TSV, ARFF or .mat file.
        labels: The columns to predict. An ARFF file can name its own; a .mat file always does.
        ignore: Columns to leave out.
        categorical: Columns to take as categories, whatever they look like.
        numeric: Columns to take as numbers, whatever they look like.
        missing: More words that mean "missing".
        keep: Words such as "NA" to keep as classes.
        case: "fold" to merge `Male` and `male`, or "keep" to tell them apart.
        decimal: "." or ",", for a file that does not show its decimal mark.
        encoding: The file's text encoding.
    """
    if case is not None:
        check_choice("case", case, ("fold", "keep"))
    roles = [_names(given) for given in (labels, ignore, categorical, numeric)]
    if is_frame(source):
        frame, name = source.copy(deep=False), "the table"
        set_decimal(frame, decimal)
    else:
        path = existing_file(source)
        if path.suffix.lower() == ".mat":
            if any(roles):
                raise ValueError("a .mat file fixes its own labels and features; name no columns")
            return read_matlab(path)
        frame, own = read_frame(path, encoding, roles[0], decimal)
        roles[0], name = roles[0] or own, path.stem
    from slem_jax.data.frames import Roles, build_dataset

    return build_dataset(frame, name, Roles(*roles), Spelling(_names(missing), _names(keep), case))


def read_frame(
    path: Path, encoding: str, wanted: Collection[str], decimal: str | None = None
) -> tuple[Any, tuple[str, ...]]:
    """An ARFF or delimited file as a DataFrame, and the labels that it names."""
    if path.suffix.lower() == ".arff":
        from slem_jax.data.arff_files import find_xml, mulan_labels, read_arff

        frame, labels = read_arff(path, encoding)
        if xml := find_xml(path):
            labels = mulan_labels(xml)
            # In the table's order, as Mulan reads them; an unknown name goes on to be refused.
            labels = [n for n in frame if n in labels] + [n for n in labels if n not in frame]
        return frame, tuple(labels)
    from slem_jax.data.delimited import read_table

    frame = read_table(path, encoding, wanted)
    set_decimal(frame, decimal)
    return frame, ()


def set_decimal(frame: Any, decimal: str | None) -> None:
    """Record the decimal mark that the user gave, for whatever reads the frame's numbers."""
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
        frame.attrs["decimal"] = decimal


def existing_file(source: Any) -> Path:
    """The path of a file in a format that we read."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"expected a DataFrame or a path, not {type(source).__name__}")
    path = Path(source).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise ValueError(f"{path}: save it as CSV, or read it with pandas and pass the DataFrame")
    return path


def _names(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    from slem_jax.data.cells import tidy

    return tuple(str(tidy(name)) for name in ([given] if isinstance(given, str) else given))
