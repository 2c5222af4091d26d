"""What workbooks and Parquet say about themselves, and small files that unpack to much."""

import datetime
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
from openpyxl.worksheet.table import Table

import slem_jax as sj
from slem_jax.cli.options import Reader
from slem_jax.cli.output import check_output
from slem_jax.data import limits
from slem_jax.data.reading import read_file

ROWS = [[i + 0.5, "pq"[i % 2]] for i in range(6)]
FRAME = pd.DataFrame(ROWS, columns=["n", "y"])


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sheet_of(rows):
    sheet = openpyxl.Workbook().active
    for row in rows:
        sheet.append(row)
    return sheet


def saved(sheet, *changes):
    """The workbook's path, after some replacements in its XML."""
    sheet.parent.save("draft.xlsx")
    with zipfile.ZipFile("draft.xlsx") as draft, zipfile.ZipFile("t.xlsx", "w") as book:
        for name in draft.namelist():
            text = draft.read(name).decode()
            for old, new in changes:
                text = text.replace(old, new)
            book.writestr(name, text)
    return Path("t.xlsx")


def test_merged_cells_are_named_and_totals_left_out(caplog):
    sheet = sheet_of([["title"], ["n", "y"], *ROWS, ["=SUM(A3:A8)", "Total"]])
    sheet.add_table(Table(displayName="T", ref="A2:B9", totalsRowCount=1))
    for span in ("A1:B1", "A3:A4"):
        sheet.merge_cells(span)
    data = sj.read_dataset(saved(sheet), "y")
    np.testing.assert_array_equal(data.coded[:, 0], [0.5, np.nan, 2.5, 3.5, 4.5, 5.5])
    assert "merged cells A3:A4," in caplog.text and "totals in row 9" in caplog.text


@pytest.mark.parametrize(("result", "flag", "named"), [(0, 1, True), (0, 0, False), (7, 1, False)])
def test_formulas_that_were_never_calculated_are_named(result, flag, named, caplog):
    sheet = sheet_of([["n", "y", "f"], *([*row, "=A2"] for row in ROWS)])
    results = [(blank, f"<v>{result}</v>") for blank in ("<v />", "<v/>", "<v></v>")]
    path = saved(sheet, *results, ('OnLoad="1"', f'OnLoad="{flag}"'))
    assert (sj.read_dataset(path, "y").x[:, 1] == result).all()
    assert ("every formula in 'f' is saved as 0" in caplog.text) == named


def test_a_carriage_return_is_unescaped_and_an_unreadable_workbook_is_named():
    sheet = sheet_of([["n", "y"], [1, "a_x000D_\nb"], [2, "c_x000D_"]])
    assert sj.read_dataset(saved(sheet), "y").class_names == (("a\r\nb", "c"),)
    for change in (("<fill>", '<fill odd="1"><odd/>'), ("<v>1</v>", "<v>x</v>")):
        with pytest.raises(ValueError, match="workbook that openpyxl can read"):
            sj.read_dataset(saved(sheet, change, ("<sheet ", '<sheet odd="1" ')), "y")


@pytest.mark.parametrize("name", ["t", "t.pq", "t.csv", "t.json", "t.mat"])
def test_parquet_is_known_by_its_content(name):
    FRAME.to_parquet(name)
    assert sj.read_dataset(name, "y").x[:, 0].tolist() == list(FRAME["n"])
    Path("text.csv").write_text("PAR1,y\n1,p\n2,q\n")
    assert sj.read_dataset("text.csv", "y").feature_names == ("PAR1",)


def test_one_file_takes_no_column_from_its_folder_and_may_repeat_a_name():
    Path("k=1").mkdir()
    table = pyarrow.table([FRAME[name] for name in "nyyy"], ["n", "y", "twice", "twice"])
    pyarrow.parquet.write_table(table, "k=1/t.parquet")
    assert sj.read_dataset("k=1/t.parquet", "y", ignore="twice").feature_names == ("n",)


def test_a_folder_of_parts_is_one_table():
    FRAME.to_parquet("parts", partition_cols=["y"])
    Path("parts/_SUCCESS").touch()
    FRAME[["n"]][:0].to_parquet("parts/y=p/0-empty.parquet")
    data = Reader("parts", {"labels": "y"})()
    assert data.to_frame().sort_values("n").to_numpy().tolist() == ROWS
    assert sj.read_batches("parts", "y").space == data.space
    with pytest.raises(ValueError, match="also an input"):
        check_output(Path("parts/y=p/0-empty.parquet"), "parts")
    FRAME[["n"]].assign(more=1).to_parquet("parts/y=q/wider.parquet")
    with pytest.raises(ValueError, match="only some parts have the column 'more'"):
        sj.read_dataset("parts", "y")
    Path("parts/_delta_log").mkdir()
    with pytest.raises(ValueError, match="not one of plain Parquet parts"):
        sj.read_dataset("parts", "y")


def test_sparks_last_day_stays_in_its_year():
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 1)]
    table = pyarrow.table({"until": days, "y": ["p", "q"]})
    pyarrow.parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    assert sj.read_dataset("t.parquet", "y").to_frame()["until"].tolist() == days


def test_a_stray_cell_costs_nothing_or_is_refused():
    names = [f"c{j}" for j in range(198)]
    sheet = sheet_of([["n", "y", *names], *ROWS])
    sheet["A99000"] = 1
    (table,) = read_file(saved(sheet), "utf-8")
    assert table.places.index.tolist() == [2, 3, 4, 5, 6, 7, 99000]
    with pytest.raises(ValueError, match="stray cell in row 99000"):
        list(read_file(Path("t.xlsx"), "utf-8", keep_empty=True))
    sheet = sheet_of([["n", "y"], *ROWS * 100])
    sheet["XFD1"] = "note"
    with pytest.raises(ValueError, match="in column 16384 of the header"):
        sj.read_dataset(saved(sheet), "y")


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
    Path(name).write_bytes(pack(start.encode()) + 16 * pack(b"a" * limits.LONGEST_LINE))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"line {start.count(chr(10)) + 1}: past the limit"):
            sj.read_dataset(name, "y")
        assert tracemalloc.get_traced_memory()[1] < 4 * limits.LONGEST_LINE
    finally:
        tracemalloc.stop()


def test_long_lines_within_the_limit_are_all_read():
    Path("t.csv").write_text("t,y\n" + ("a" * 2**21 + ",p\n") * 20)
    pieces = [len(table) for table in read_file(Path("t.csv"), "utf-8", streaming=True)]
    assert pieces == [8, 8, 4]


def test_files_that_unpack_hugely_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "FREELY_UNPACKED", 2**20)
    pd.DataFrame({"t": ["a" * 2**12] * 2**10}).to_parquet("texts.parquet")
    pd.DataFrame({"t": [np.zeros(2**20)]}).to_parquet("lists.parquet")
    contents = {"data": {"norm": np.zeros((2**10, 2**10))}, "target": np.ones((2**10, 1))}
    scipy.io.savemat("t.mat", contents, do_compression=True)
    with zipfile.ZipFile("t.csv.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("t.csv", "a" * 2**22)
    sheet_of([["a"]]).parent.save("t.xlsx")
    with zipfile.ZipFile("t.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/more.xml", "a" * 2**23)
    for name in ("texts.parquet", "lists.parquet", "t.mat", "t.csv.zip", "t.xlsx"):
        with pytest.raises(ValueError, match=f"{name} unpacks to .* 200 times its size"):
            sj.read_dataset(name)
