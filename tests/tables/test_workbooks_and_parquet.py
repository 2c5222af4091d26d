"""What workbooks and Parquet say about themselves, and the files that the command writes."""

import datetime
import os
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
from openpyxl.worksheet.table import Table

import slem_jax as sj
from tests.tables.helpers import feature, fitted, noticed, refused, says, seconds, slem

ROWS = [[i + 0.5, "pq"[i % 2]] for i in range(6)]
FRAME = pd.DataFrame(ROWS, columns=["n", "y"])
FORMS = ["t.csv", "t.tsv", "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip", "t.parquet", "t.xlsx"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The file of a model that predicts p for a small `n`, and q for a large one."""
    path = tmp_path_factory.mktemp("model") / "m.npz"
    sj.save(fitted(FRAME.assign(y=list("pppqqq"))), path)
    return path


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


def test_merged_cells_are_filled_and_totals_left_out(caplog):
    sheet = sheet_of([["title"], ["n", "y"], *ROWS, ["=SUM(A3:A8)", "Total"]])
    sheet.add_table(Table(displayName="T", ref="A2:B9", totalsRowCount=1))
    for span in ("A1:B1", "A3:A4", "B6:B8"):
        sheet.merge_cells(span)
    data = sj.read_dataset(saved(sheet), "y")
    assert data.x[:, 0].tolist() == [0.5, 0.5, 2.5, 3.5, 4.5, 5.5]
    assert data.y[:, 0].tolist() == [0, 1, 0, 1, 1, 1] and noticed(caplog, "totals", "9")


def with_formulas(result, recalculate):
    sheet = sheet_of([["n", "y", "f"], *([*row, "=A2"] for row in ROWS)])
    results = [(blank, f"<v>{result}</v>") for blank in ("<v />", "<v/>", "<v></v>")]
    return saved(sheet, *results, ('OnLoad="1"', f'OnLoad="{recalculate}"'))


@pytest.mark.parametrize(("result", "recalculate"), [(0, 0), (7, 1)])
def test_a_formula_counts_as_its_saved_result(result, recalculate):
    assert (
        feature(sj.read_dataset(with_formulas(result, recalculate), "y"), "f").tolist()
        == [result] * 6
    )


@pytest.mark.parametrize("result", ["", 0])
def test_uncalculated_formulas_are_refused_unless_ignored(result):
    path = with_formulas(result, 1)
    with refused("'f'", "formula", "ignore"):
        sj.read_dataset(path, "y")
    assert sj.read_dataset(path, "y", ignore="f").feature_names == ("n",)


def test_one_uncalculated_formula_among_numbers_is_refused():
    with refused("'n'", "formula"):
        sj.read_dataset(saved(sheet_of([["n", "y"], [1, "p"], ["=A2+1", "q"]])), "y")


def test_of_two_sheets_that_hold_the_table_one_must_be_named(model, capsys):
    with pd.ExcelWriter("t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="spring", index=False)
        FRAME.assign(n=FRAME["n"] + 9).to_excel(book, sheet_name="autumn", index=False)
    with refused("spring", "autumn", "sheet"):
        sj.read_dataset("t.xlsx", "y")
    with refused("winter"):
        sj.read_dataset("t.xlsx", "y", sheet="winter")
    assert sj.read_dataset("t.xlsx", "y", sheet="autumn").x[0, 0] == 9.5
    for command in ("score", "predict"):
        assert slem(command, model, "t.xlsx") == 1 and "--sheet" in capsys.readouterr().err
        assert slem(command, model, "t.xlsx", "--sheet", "autumn") == 0
    assert capsys.readouterr().out.split() == ["y", *"qqqqqq"]


def test_a_carriage_return_is_unescaped_and_an_unreadable_workbook_is_named():
    sheet = sheet_of([["n", "y"], [1, "a_x000D_\nb"], [2, "c_x000D_"]])
    assert sj.read_dataset(saved(sheet), "y").class_names == (("a\r\nb", "c"),)
    for change in (("<fill>", '<fill odd="1"><odd/>'), ("<v>1</v>", "<v>x</v>")):
        with refused("workbook", "openpyxl"):
            sj.read_dataset(saved(sheet, change, ("<sheet ", '<sheet odd="1" ')), "y")


def test_a_stray_cell_costs_nothing_or_is_refused(model, capsys):
    sheet = sheet_of([["n", "y", *(f"c{j}" for j in range(198))], *ROWS])
    sheet["A99000"] = 1
    assert feature(sj.read_dataset(saved(sheet), "y"), "n").tolist() == list(FRAME["n"])
    assert slem("predict", model, "t.xlsx") == 1 and says(capsys.readouterr().err, "99,?000")
    sheet = sheet_of([["n", "y"], *ROWS * 100])
    sheet["XFD1"] = "note"
    with refused("16,?384|XFD"):
        sj.read_dataset(saved(sheet), "y")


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


def test_a_folder_of_parts_is_one_table(model, capsys):
    FRAME.to_parquet("parts", partition_cols=["y"])
    Path("parts/_SUCCESS").touch()
    FRAME[["n"]][:0].to_parquet("parts/y=p/0-empty.parquet")
    data = sj.read_dataset("parts", "y")
    assert data.to_frame().sort_values("n").to_numpy().tolist() == ROWS
    assert sj.read_batches("parts", "y").space == data.space
    assert slem("predict", model, "parts", "-o", "parts/y=p/0-empty.parquet") == 1
    assert "input" in capsys.readouterr().err
    FRAME[["n"]].assign(more=1).to_parquet("parts/y=q/wider.parquet")
    with refused("parts", "'more'"):
        sj.read_dataset("parts", "y")
    Path("parts/_delta_log").mkdir()
    with refused("delta|plain Parquet"):
        sj.read_dataset("parts", "y")


def test_parts_come_in_natural_order_and_their_keys_are_text_as_written():
    for key, part in (("007", 2), ("007", 10), ("007", 9), ("08", 1)):
        Path(f"parts/y={key}").mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"n": [part + 0.5]}).to_parquet(f"parts/y={key}/part-{part}.parquet")
    data = sj.read_dataset("parts", "y")
    assert data.x[:, 0].tolist() == [2.5, 9.5, 10.5, 1.5] and data.class_names == (("007", "08"),)


@pytest.mark.parametrize(
    ("kind", "number"),
    [
        (pyarrow.list_(pyarrow.float32()), float),
        (pyarrow.large_list(pyarrow.float64()), float),
        (pyarrow.list_(pyarrow.float64(), 2), float),
        (pyarrow.list_(pyarrow.decimal128(5, 2)), Decimal),
    ],
)
def test_arrows_lists_are_numbers(kind, number):
    lists = [[n, -n] for n in FRAME["n"]]
    cells = pyarrow.array([[*map(number, row)] for row in lists], kind)
    frame = FRAME.assign(n=pd.arrays.ArrowExtensionArray(cells))
    frame.to_parquet("t.parquet")
    for source in (frame, "t.parquet", pyarrow.table({"n": cells, "y": FRAME["y"]})):
        data = sj.read_dataset(source, "y")
        assert data.feature_names == ("n[0]", "n[1]") and data.x.tolist() == lists


def test_sparks_last_day_stays_in_its_year():
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(2024, 1, 1)]
    table = pyarrow.table({"c": days, "y": ["p", "q"]})
    pyarrow.parquet.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True)
    expected = [day.replace(tzinfo=datetime.UTC).timestamp() for day in days]
    assert seconds(sj.read_dataset("t.parquet", "y")) == expected


@pytest.mark.parametrize("rows", [30, 40_000])
@pytest.mark.parametrize("index", [pd.RangeIndex, np.arange], ids=["ends alone", "stored"])
def test_a_named_parquet_index_is_a_column_at_any_length(index, rows, model):
    depth = pd.Index(index(10, 10 + 2 * rows, 2), name="depth")
    table = pd.DataFrame({"n": np.arange(rows) % 7 / 2, "y": np.arange(rows) % 2}, depth)
    table.to_parquet("t.parquet")
    assert feature(sj.read_dataset("t.parquet", "y", numeric="depth"), "depth").tolist() == list(
        depth
    )
    assert slem("predict", model, "t.parquet", "--carry", "depth", "-o", "out.csv") == 0
    assert pd.read_csv("out.csv")["depth"].tolist() == list(depth)
    table.rename_axis(None).to_parquet("t.parquet")
    assert sj.read_dataset("t.parquet", "y").feature_names == ("n",)


def test_other_programs_files_and_frames_give_the_same_arrays():
    polars = pytest.importorskip("polars")
    towns = ["Köln", "Nîmes", "Köln", "a, b"]
    table = pd.DataFrame({"size": [1.5, 2.25, np.nan, 4.0], "town": towns, "kind": [1, 2, 1, 2]})
    table.to_csv("t.csv.gz", index=False)
    table.set_index("town").to_parquet("t.parquet", index=True)
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="cover")
        table.to_excel(book, sheet_name="rows", index=False, startrow=2)
    arrow, expected = table.convert_dtypes(dtype_backend="pyarrow"), sj.read_dataset(table, "kind")
    for source in ("t.csv.gz", "t.parquet", "t.xlsx", arrow, polars.from_pandas(table)):
        data = sj.read_dataset(source, "kind")
        order = [data.feature_names.index(name) for name in expected.feature_names]
        np.testing.assert_array_equal(data.x[:, order], expected.x)
        np.testing.assert_array_equal(data.y, expected.y)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_named(name):
    Path(name).write_text("a,b\n")
    with refused(name, "damaged|not a readable"):
        sj.read_dataset(name, "a")


def test_a_workbook_names_the_package_that_it_needs(monkeypatch):
    path = saved(sheet_of(ROWS))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match="pip install openpyxl"):
        sj.read_dataset(path, "a")


@pytest.mark.parametrize("name", FORMS)
def test_what_the_command_writes_reads_back(name, model):
    kinds = ["=1+1", "a;b", "x\ny" if name.endswith("xlsx") else "x\ry", "'=q", "Köln", "c, d"]
    FRAME.assign(kind=kinds).to_parquet("in.parquet")
    assert slem("predict", model, "in.parquet", "--carry", "n,kind", "-o", name) == 0
    found = sj.read_dataset(name, ["kind", "y"]).to_frame()
    assert found["kind"].tolist() == kinds and found["y"].tolist() == list("pppqqq")
    assert found["n"].tolist() == list(FRAME["n"])


def test_a_workbook_keeps_its_last_rows_of_no_tags():
    sj.save(fitted(FRAME.assign(y=["a;b"] * 3 + [""] * 3), tags={"y": ";"}), "tags.npz")
    FRAME.to_csv("in.csv", index=False)
    assert slem("predict", "tags.npz", "in.csv", "-o", "t.xlsx") == 0
    cells = [cell or "" for (cell,) in openpyxl.load_workbook("t.xlsx").active.values]
    assert cells == ["y", "a;b", "a;b", "a;b", "", "", ""]


def test_a_read_only_file_is_kept(model):
    Path("m.npz").write_text("mine")
    os.chmod("m.npz", 0o444)
    with pytest.raises(PermissionError, match="read-only"):
        sj.save(sj.load(model), "m.npz")
    assert Path("m.npz").read_text() == "mine"
