"""The ten tables, and their folds. Only an empty cell is missing: "None" and "NA" are values.

Benchmarks also import this module under the last release, so it uses only public names of ours.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import slem_jax as sj

TABLES = pd.read_csv(
    Path(__file__).with_name("catalogue.csv"), index_col="name", converters={"labels": str.split}
)


def read_table(name: str) -> pd.DataFrame:
    """A table, with its text columns as categories."""
    path = Path(os.environ.get("SLEM_DATA_DIR", ""), "tables", f"{name}.csv.gz").expanduser()
    if not path.is_file():
        raise SystemExit(f"no table {name}; run python -m experiments.tables.build $SLEM_DATA_DIR")
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


def as_dataset(name: str, table: pd.DataFrame) -> sj.Dataset:
    """Some rows of a table, ready for `fit`."""
    return sj.read_dataset(table, TABLES.labels[name])


def classes_of(name: str, table: pd.DataFrame) -> np.ndarray:
    """The labels as class numbers, (n, q)."""
    return np.column_stack([table[label].cat.codes for label in TABLES.labels[name]]).astype(int)


def scored_folds(name: str) -> list[np.ndarray]:
    """The rows to score on: each of five folds up to 5,000 rows, and the first above that."""
    folds = np.random.default_rng(0).permutation(TABLES.rows[name]) % 5
    return [folds == fold for fold in range(5 if len(folds) <= 5000 else 1)]
