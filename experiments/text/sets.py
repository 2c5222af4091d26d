"""The three sets of labelled text, with their splits."""

from typing import NamedTuple

import numpy as np
import pandas as pd

import slem_jax as sj
from experiments.common import cached_arrays
from experiments.text.encoder import embed
from slem_jax.tables.benchmarks import DATA_DIR, find_local


class Texts(NamedTuple):
    """Texts with their classes, and masks of the rows for training, validation and testing."""

    name: str
    texts: list[str]
    y: np.ndarray
    space: sj.LabelSpace
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def embeddings(self) -> np.ndarray:
        """Return the frozen encoder's embedding of every text."""
        return cached_arrays(f"embeddings_{self.name}", lambda: {"x": embed(self.texts)})["x"]


def read_texts(name: str) -> Texts:
    """Read a set. NLU++ is tested on its folds 0 to 3, and validated on folds 4 to 6."""
    if (path := find_local(f"text/{name}.csv.gz")) is None:
        raise SystemExit(f"no text/{name}.csv.gz in the folder that {DATA_DIR} names")
    table = pd.read_csv(path, keep_default_na=False)
    labels = table.drop(columns=["split", "text", "fold"], errors="ignore")
    y = np.column_stack([pd.factorize(column, sort=True)[0] for _, column in labels.items()])
    train, test = (table["split"] == split for split in ("train", "test"))
    if "fold" in table:
        train, test = table["fold"] > 6, table["fold"] < 4
    masks = (mask.to_numpy() for mask in (train, ~train & ~test, test))
    return Texts(name, list(table["text"]), y, sj.LabelSpace(y.max(axis=0) + 1), *masks)
