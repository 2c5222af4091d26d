"""This module reads Jia and Zhang's MATLAB layout: `data.norm`, `target` and any `idx_folds`."""

import contextlib
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from slem_jax.core.checks import as_array, as_codes
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.limits import check_packing, check_size
from slem_jax.tables.schema import Schema

_HEADER, _COMPRESSED = 128, 15  # the format's: bytes before the variables, and a packed one's type
_PEEK = 1024  # packed bytes, which reach past zlib's tables to a variable's size


def read_matlab(path: Path) -> Dataset:
    """Read a benchmark. Its classes and row numbers start at 1; ours start at 0."""
    check_packing(path.stat().st_size, _unpacked(path), path)
    try:
        contents = scipy.io.loadmat(path)
    except Exception as error:  # SciPy raises half a dozen types for a damaged file
        raise ValueError(f"{path} is not a readable MATLAB 7 file ({error})") from error
    x, target = _features(contents, path), as_codes(contents["target"], "target")
    if x.ndim != 2 or target.ndim != 2 or len(x) != len(target) or target.size == 0:
        raise ValueError(f"{path}: data.norm {x.shape} and target {target.shape} differ in rows")
    x = np.where(np.isfinite(x), x, np.nan).astype(np.float64)
    levels, codes = zip(*(np.unique(column, return_inverse=True) for column in target.T))
    schema = Schema.unnamed(x.shape[1], [tuple(found.tolist()) for found in levels])
    folds = _folds(contents["idx_folds"], len(x), path) if "idx_folds" in contents else None
    labels = np.stack(codes, axis=1).astype(np.int32)
    return Dataset(path.stem, list(x.T), labels, schema, folds, scaled=True)


def _unpacked(path: Path) -> int:
    """Return the bytes that the compressed variables declare. SciPy would have to load them."""
    total = 0
    # The file's end stops the search, and so does damage, which loading then reports.
    with path.open("rb") as file, contextlib.suppress(struct.error, zlib.error):
        tag = struct.Struct(">II" if file.read(_HEADER).endswith(b"MI") else "<II")
        while True:
            (kind, size), start = tag.unpack(file.read(tag.size)), file.tell()
            if kind == _COMPRESSED:
                total += tag.unpack(zlib.decompressobj().decompress(file.read(_PEEK), tag.size))[1]
            file.seek(start + size)
    return total


def _features(contents: dict[str, Any], path: Path) -> np.ndarray:
    """Return `data.norm`, and refuse a file that has another layout or is too large."""
    data = contents.get("data", np.empty(0))
    if "target" not in contents or "norm" not in (data.dtype.names or ()):
        found = ", ".join(name for name in contents if not name.startswith("__"))
        raise ValueError(f"{path} must hold data.norm and target, but it holds: {found}")
    norm = data["norm"].item()
    for matrix in (norm, contents["target"]):  # before a sparse or narrow one is widened
        check_size(matrix.shape[0], math.prod(matrix.shape[1:]), str(path))
    return as_array(norm, "data.norm")


def _folds(entries: np.ndarray, count: int, path: Path) -> np.ndarray:
    """Turn the test sets of `idx_folds` into each row's fold."""
    problem = ValueError(f"{path}: idx_folds must list each row, from 1, in exactly one test set")
    try:
        # A cell array of structs wraps each `test` once more than a struct array does.
        tests = [entry["test"] for entry in entries.ravel()]
        tests = [np.ravel(t.item() if t.dtype == object else t).astype(np.int64) - 1 for t in tests]
        rows = np.concatenate(tests)
    except (IndexError, ValueError):
        raise problem from None
    if not np.array_equal(np.sort(rows), np.arange(count)):
        raise problem
    return np.repeat(np.arange(len(tests), dtype=np.int32), list(map(len, tests)))[rows.argsort()]
