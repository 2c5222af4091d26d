"""Opening a text file that may be compressed."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from slem_jax.data.advice import option
from slem_jax.data.limits import LONGEST_LINE, check_packing

COMPRESSED: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zip": zipfile}


def kind_of(path: Path) -> str:
    """The suffix that names the format: ".csv" for "table.CSV.gz"."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()


@contextlib.contextmanager
def open_text(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    """The file's lines, with their endings as they are. Errors name their remedy."""
    library = COMPRESSED.get(path.suffix.lower(), io)
    try:
        with contextlib.ExitStack() as stack:
            if library is zipfile:
                file = _only_member(stack.enter_context(zipfile.ZipFile(path)), path)
            else:
                file = stack.enter_context(library.open(path, "rb"))
            yield _lines(stack.enter_context(io.TextIOWrapper(file, encoding, newline="")), path)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text; save it as UTF-8, or name its "
            f"encoding, as with {option('encoding', 'cp1252')} or --encoding utf-16"
        ) from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise ValueError(str(error)) from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if library is io or getattr(error, "errno", None):
            raise
        raise ValueError(f"{path} is damaged, cut short or not compressed: {error}") from error


def _lines(file: IO[str], path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
        if len(line) > LONGEST_LINE:
            raise ValueError(
                f"{path}, line {number}: past the limit of {LONGEST_LINE:,} characters"
            )
        yield line


def next_lines(lines: Iterable[str], most: int, characters: int = LONGEST_LINE) -> list[str]:
    """The next `most` lines, or as few as reach that many characters."""
    block = []
    for line in itertools.islice(lines, most):
        block.append(line)
        if (characters := characters - len(line)) <= 0:
            break
    return block


def _only_member(archive: zipfile.ZipFile, path: Path) -> IO[bytes]:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
        raise ValueError(f"{path} must hold one table, with no password; unpack it and name one")
    member = archive.getinfo(names[0])
    if member.compress_type != zipfile.ZIP_DEFLATED:  # zipfile unpacks only those bit by bit
        check_packing(member.compress_size, member.file_size, path)
    return archive.open(member)
