"""This module loads the benchmarks by name.

Their files are found in `SLEM_DATA_DIR`, in the cache, or at their public source.
"""

import csv
import dataclasses
import functools
import io
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from slem_jax.core.checks import suggest
from slem_jax.core.notices import notify
from slem_jax.tables.cells import Spelling
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.readers import File
from slem_jax.tables.reading import build_dataset, read_dataset
from slem_jax.tables.survey import Roles

_WITH_FOLDS = ("Jura", "Edm", "Enb", "BeLaE", "Oes10", "Rf1", "Adult")
_MULTILABEL = ("emotions", "image", "yeast", "slashdot", "genbase", "medical", "enron", "bibtex")
FILES: dict[str, tuple[str, ...]] = {
    **{n.lower(): (f"mdc/{n}.mat",) for n in _WITH_FOLDS},
    "solar_flare": ("mdc/solar_flare.arff",),
    "thyroid": ("mdc/thyroid-L7.arff",),
    "oes10-q3": ("regression/oes10.arff",),
    "scm20d-q4": ("regression/scm20d.arff",),
    **{n: (f"multilabel/{n}.arff", f"multilabel/{n}.xml") for n in _MULTILABEL},
    "scene": ("multilabel/scene-train.arff", "multilabel/scene-test.arff", "multilabel/scene.xml"),
    "imclef07a": ("hierarchy/ImCLEF07A_Train.arff", "hierarchy/ImCLEF07A_Test.arff"),
    "diatoms": ("hierarchy/Diatoms_train.arff", "hierarchy/Diatoms_test.arff"),
    "cellcycle_fun": tuple(f"hierarchy/cellcycle_FUN.{n}.arff" for n in ("train", "valid", "test")),
    "cellcycle_go": tuple(f"hierarchy/cellcycle_GO.{n}.arff" for n in ("train", "valid", "test")),
    "corel5k": ("multilabel/Corel5k-sparse.arff", "multilabel/Corel5k.xml"),
}
UNHOSTED = {
    name.lower(): f"mdc/{name}.mat"
    for name in ("Voice", "Scm20d", "Scm1d", "CoIL2000", "Flickr", "Disfa", "Fera")
}
"""We know of no public copy of the SLEM paper's other sets, but they load if the user has them."""

_CUT_INTO = {"oes10-q3": 3, "scm20d-q4": 4}
_CUT_TARGETS = 16  # both sets end with so many regression targets
DATA = Path(__file__).parents[1] / "data"  # the files that come with the package


PENGUINS = DATA / "penguins.csv"
PENGUIN_LABELS = ("species", "island", "sex")
NAMES = ("penguins", *FILES, *UNHOSTED)


def load_dataset(name: str | os.PathLike[str]) -> Dataset:
    """Load a benchmark by its name, or a .mat or ARFF file by its path.

    Files come from the folder that `SLEM_DATA_DIR` names, or else are downloaded once and checked.
    "penguins" is bundled. docs/data.md lists the names.

    Args:
        name: A benchmark's name, in any case, or the path of a file that names its own targets.

    Returns:
        A `Dataset`, whose `x` has shape (n, d) and whose `y` has shape (n, q).

    >>> sj.load_dataset("penguins").label_names
    ('species', 'island', 'sex')
    """
    key = os.fspath(name).lower()
    if key not in NAMES:
        if Path(name).suffix or Path(name).exists():
            return read_dataset(name)
        raise ValueError(f"{name!r} is neither a file nor a benchmark; {suggest(key, NAMES)}")
    return dataclasses.replace(_load(key), name=key)


def _load(name: str) -> Dataset:
    """Read the files of the benchmark with this lower-case name as one `Dataset`."""
    if name == "penguins":
        return read_dataset(PENGUINS, PENGUIN_LABELS)
    if name in UNHOSTED:
        if path := find_local(UNHOSTED[name]):
            return read_dataset(path)
        raise FileNotFoundError(
            f"{name} has no public download; save the authors' file as {UNHOSTED[name]} "
            f"in the folder that {DATA_DIR} names"
        )
    paths = [fetch(file) for file in FILES[name]]
    if paths[0].suffix == ".mat":
        return read_dataset(paths[0])
    parts = [table for path in paths if path.suffix == ".arff" for table in File(path).read()]
    if name in _CUT_INTO:
        frame = parts[0].frame
        parts[0].labels = tuple(frame.columns[-_CUT_TARGETS:])
        for label in parts[0].labels:
            edges = np.quantile(frame[label], np.linspace(0, 1, _CUT_INTO[name] + 1)[1:-1])
            frame[label] = np.searchsorted(edges, frame[label])
    data = build_dataset(parts, name, Roles(), Spelling())
    if not parts[0].parents:
        return data
    in_test_file = np.arange(len(data.y)) >= len(data.y) - len(parts[-1])
    return dataclasses.replace(data, folds=in_test_file.astype(np.int32))


DATA_DIR = "SLEM_DATA_DIR"
ADDRESS = "https://raw.githubusercontent.com/{github_repo}/{commit}/{path}"


def sources() -> dict[str, dict[str, str]]:
    """Return each file's repository, pinned commit, checksum and credit.

    A "#" in a path names a member of a zip.
    """
    with (DATA / "sources.csv").open(encoding="utf-8") as table:
        return {row["file"]: row for row in csv.DictReader(table)}


def cache_dir() -> Path:
    """Return the folder in which downloads are kept."""
    import pooch

    return Path(pooch.os_cache("slem_jax"))


def find_local(file: str) -> Path | None:
    """Return a file's path under `SLEM_DATA_DIR`, in its subfolder or at the top, or None."""
    if not (folder := os.environ.get(DATA_DIR)):
        return None
    root = Path(folder).expanduser()
    return next((path for path in (root / file, root / Path(file).name) if path.is_file()), None)


def fetch(file: str) -> Path:
    """Return the path of a benchmark's file, which is downloaded and checked if need be."""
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
