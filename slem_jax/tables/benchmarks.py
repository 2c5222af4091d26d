"""`load_dataset`: the papers' benchmarks, by name."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from slem_jax._core.checks import suggest
from slem_jax.tables.cells import Spelling
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.download import DATA, DATA_DIR, fetch, find_local
from slem_jax.tables.readers.files import File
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
    "corel5k": ("multilabel/Corel5k-sparse.arff", "multilabel/Corel5k.xml"),
}
UNHOSTED = {
    name.lower(): f"mdc/{name}.mat"
    for name in ("Voice", "Scm20d", "Scm1d", "CoIL2000", "Flickr", "Disfa", "Fera")
}
"""The SLEM paper's other sets. We know of no public copy, but they load if the user has them."""

_CUT_INTO = {"oes10-q3": 3, "scm20d-q4": 4}
_CUT_TARGETS = 16  # both sets end with so many regression targets
PENGUINS = DATA / "penguins.csv"
PENGUIN_LABELS = ("species", "island", "sex")
NAMES = ("penguins", *FILES, *UNHOSTED)


def load_dataset(name: str | os.PathLike[str]) -> Dataset:
    """A benchmark by name, or a .mat or ARFF file by path.

    Files come from the folder that `SLEM_DATA_DIR` names, or else are downloaded once and checked.
    "penguins" is bundled. docs/data.md lists the names.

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
    parts = [table for path in paths if path.suffix == ".arff" for table in File.at(path).read()]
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
