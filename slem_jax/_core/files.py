"""Writing a file all at once or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any


def check_writable(path: str | os.PathLike[str]) -> Path:
    """The real path of a file to be written, if it can be and is not read-only."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; name a file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        return target
    target = target.resolve()
    for place in (place for place in (target, target.parent) if place.exists()):
        if not place.stat().st_mode & 0o222 or not os.access(place, os.W_OK):
            raise PermissionError(f"cannot write {target}: {place} is read-only")
    try:
        (trial := _draft(target)).touch()
    except OSError as error:
        raise OSError(f"cannot write {target}: {error.strerror}") from error
    trial.unlink()
    return target


def _draft(target: Path) -> Path:
    return target.with_name(f".{target.name[:60]}.{secrets.token_hex(4)}.tmp")


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Write beside `path` and swap the result in, so that a crash leaves the old file whole."""
    target = check_writable(path)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        with target.open(mode, **options) as file:
            yield file
        return
    draft = _draft(target)
    try:
        with draft.open(mode, **options) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
