"""Finding a benchmark's file: in `SLEM_DATA_DIR`, in the cache, or at its public source."""

import csv
import functools
import io
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

from slem_jax._core.notices import notify

DATA = Path(__file__).parents[1] / "data"  # the files that come with the package
DATA_DIR = "SLEM_DATA_DIR"
ADDRESS = "https://raw.githubusercontent.com/{github_repo}/{commit}/{path}"


def sources() -> dict[str, dict[str, str]]:
    """Each file's repository, pinned commit, checksum and credit. A "#" names a zip's member."""
    with (DATA / "sources.csv").open(encoding="utf-8") as table:
        return {row["file"]: row for row in csv.DictReader(table)}


def cache_dir() -> Path:
    """Where downloads are kept."""
    import pooch

    return Path(pooch.os_cache("slem_jax"))


def find_local(file: str) -> Path | None:
    """The file under `SLEM_DATA_DIR`, in its own subfolder or at the top."""
    if not (folder := os.environ.get(DATA_DIR)):
        return None
    root = Path(folder).expanduser()
    return next((path for path in (root / file, root / Path(file).name) if path.is_file()), None)


def fetch(file: str) -> Path:
    """The path of a benchmark file, downloading it and checking its SHA-256 if need be."""
    if local := find_local(file):
        return local
    import pooch

    source = sources()[file]
    (address, _, member), target = ADDRESS.format(**source).partition("#"), cache_dir() / file
    if not target.exists():
        notify(f"downloading {file} (for research use; credit: {source['credit']})")
    try:
        pooch.retrieve(
            address, f"sha256:{source['sha256']}", target.name, target.parent,
            downloader=functools.partial(_download_member, member) if member else None,
        )  # fmt: skip
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        reason = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        if (response := getattr(error, "response", None)) is not None:
            reason = f"HTTP status {response.status_code} {response.reason}"
        raise FileNotFoundError(
            f"could not download {file} ({reason}). Get it from {address}"
            f"{member and f', where it is {member!r},'} and save it as {target}, "
            f"or as {file} in the folder that {DATA_DIR} names"
        ) from error
    return target


def _download_member(member: str, address: str, target: str, *_: Any) -> None:
    """Save one file of a zip, so that it is that file's checksum which is checked."""
    import pooch

    packed = io.BytesIO()
    pooch.HTTPDownloader()(address, packed, None)
    with zipfile.ZipFile(packed).open(member) as source, Path(target).open("wb") as file:
        shutil.copyfileobj(source, file)
