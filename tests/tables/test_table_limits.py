"""Tables past the limits of docs/limits.md, and small files that unpack to much."""

import gzip
import lzma
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import scipy.io

import slem_jax as sj
from tests.tables.helpers import refused

LINE, UNPACKED = 2**24, 136 * 2**20  # the longest line, and a little more than may be unpacked


def test_too_many_rows_or_columns_are_refused():
    Path("t.csv.gz").write_bytes(gzip.compress(b"x,c\n") + 101 * gzip.compress(b"1,a\n" * 10**5))
    with refused("rows", "limit"):
        sj.read_dataset("t.csv.gz", "c")
    Path("t.csv").write_text(",".join(["c", *map(str, range(20_000))]) + "\n")
    with refused("columns", "limit"):
        sj.read_dataset("t.csv", "c")


def test_too_many_classes_are_refused():
    with refused("'c'", "1,001", "limit"):
        sj.read_dataset(pd.DataFrame({"x": np.ones(3003), "c": np.arange(3003) % 1001}), "c")
    wide = pd.DataFrame({f"c{j}": pd.Categorical([0, 1], range(1000)) for j in range(22)})
    with refused("21,000 classes"):
        sj.read_dataset(wide, list(wide)[1:])


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("t.csv.gz", ""),
        ("t.csv.xz", "n,y\n" + "1,p\n" * 300),
        ("t.arff.gz", "@attribute n real\n@attribute y {p}\n@data\n"),
    ],
    ids=["header", "later", "arff"],
)
def test_a_long_line_is_refused_before_it_is_held(name, start):
    pack = gzip.compress if name.endswith("gz") else lambda data: lzma.compress(data, preset=0)
    Path(name).write_bytes(pack(start.encode()) + 16 * pack(b"a" * LINE))
    tracemalloc.start()
    try:
        with refused(f"line {start.count(chr(10)) + 1}", "limit"):
            sj.read_dataset(name, "y")
        assert tracemalloc.get_traced_memory()[1] < 4 * LINE
    finally:
        tracemalloc.stop()


def test_long_lines_within_the_limit_are_all_read():
    Path("t.csv").write_text(
        "t,n,y\n" + "".join(f"{'a' * 2**21},{i}.5,{i % 2}\n" for i in range(20))
    )
    assert sj.read_dataset("t.csv", "y", ignore="t").x[:, 0].tolist() == list(np.arange(20) + 0.5)


def repeated_texts(name):
    texts = pyarrow.DictionaryArray.from_arrays(np.zeros(2**11, "i4"), ["a" * 2**17])
    pyarrow.parquet.write_table(pyarrow.table({"t": texts}), name, store_schema=False)


def long_list(name):
    pd.DataFrame({"t": [np.zeros(UNPACKED // 8)]}).to_parquet(name)


def zeros(name):
    contents = {
        "data": {"norm": np.zeros((2**10, UNPACKED // 2**13))},
        "target": np.ones((2**10, 1)),
    }
    scipy.io.savemat(name, contents, do_compression=True)


def bzip(name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("t.csv", b"a" * UNPACKED)


def padded_workbook(name):
    openpyxl.Workbook().save(name)
    with zipfile.ZipFile(name, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", b"a" * UNPACKED)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.parquet", repeated_texts),
        ("t.parquet", long_list),
        ("t.mat", zeros),
        ("t.csv.zip", bzip),
        ("t.xlsx", padded_workbook),
    ],
)
def test_files_that_unpack_hugely_are_refused(name, write):
    write(name)
    with refused(name, "unpacks"):
        sj.read_dataset(name, None if name == "t.mat" else "t")
