"""This module opens text files, which may be compressed, and checks for openpyxl."""

import bz2
import contextlib
import gzip
import importlib
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from slem_jax.tables.cells import option
from slem_jax.tables.limits import LONGEST_LINE, check_packing

COMPRESSED: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zip": zipfile}


def unpacked(path: Path) -> Path:
    """Return a file's path without the suffix of its compression."""
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def kind_of(path: Path) -> str:
    """Return the suffix that names the format: ".csv" for "table.CSV.gz"."""
    return unpacked(path).suffix.lower()


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a file as text, with its line endings as they are. Errors name their remedy."""
    library = COMPRESSED.get(path.suffix.lower(), io)
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ValueError(str(error)) from error
    try:
        with contextlib.ExitStack() as stack:
            if library is zipfile:
                file = _only_member(stack.enter_context(zipfile.ZipFile(path)), path)
            else:
                file = stack.enter_context(library.open(path, "rb"))
            yield stack.enter_context(io.TextIOWrapper(file, encoding, newline=""))
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as UTF-8, or name its "
            f"encoding, as with {option('encoding', 'cp1252')} or --encoding utf-16"
        ) from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if library is io or getattr(error, "errno", None):
            raise
        raise ValueError(f"{path} is damaged, cut short or not compressed: {error}") from error


def next_line(file: IO[str], path: Path, number: Any) -> str:
    """Read up to the end of a line, unless it is too long. `number` is the line's, or gives it."""
    if len(line := file.readline(LONGEST_LINE + 1)) > LONGEST_LINE:
        where = f"{path}, line {number() if callable(number) else number}"
        raise ValueError(f"{where}: past the limit of {LONGEST_LINE:,} characters")
    return line


def numbered_lines(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield each line of a file that is not blank, without its padding, after its number."""
    with open_text(path, encoding) as file:
        numbered = ((number, next_line(file, path, number)) for number in itertools.count(1))
        lines = itertools.takewhile(lambda pair: pair[1], numbered)
        yield from ((number, line.strip()) for number, line in lines if not line.isspace())


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    """Open the one file in a zip, and refuse a zip that has several or a password."""
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise ValueError(f"{path} must hold one table, with no password; unpack it and name one")
    member = archive.getinfo(names[0])
    if member.compress_type != zipfile.ZIP_DEFLATED:  # zipfile unpacks only those bit by bit
        check_packing(member.compress_size, member.file_size, path)
    return archive.open(member)


class MissingPackageError(ImportError):
    """An optional package is not installed. The message gives the command."""


def require_openpyxl(purpose: str) -> None:
    """Say how to install openpyxl for this purpose, unless it is there."""
    try:
        importlib.import_module("openpyxl")
    except ImportError as error:
        advice = f"{purpose} needs the package openpyxl: pip install openpyxl"
        raise MissingPackageError(advice) from error
