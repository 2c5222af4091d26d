"""Every format in and out, and nothing lost on the way."""

import gzip
import os
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.data.writers import table_writer
from tests.problems import KEY

TABLE = pd.DataFrame(
    {
        "size": [1.5, 2.25, np.nan, 4.0],
        "town": ["Köln", "Nîmes", "Köln", "a, b"],
        "kind": ["=1+1", "a;b", "x\ry", "'=q"],
    }
)
FORMS = ["t.csv", "t.tsv", "t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.csv.zip", "t.parquet", "t.xlsx"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, text, labels=("a", "b")):
    with open(name, "w") as file:
        file.write(text)
    return sj.read_dataset(name, labels)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("columns", [list(TABLE), ["kind"]])
def test_what_we_write_reads_back(name, columns, tmp_path):
    from slem_jax.data.reading import read_file

    table = TABLE[columns].replace("x\ry", "x\ny" if name.endswith("xlsx") else "x\ry")
    cells = [[None if v != v else v for v in table[column]] for column in table]
    with table_writer(tmp_path / name, columns) as write:
        write([column[:2] for column in cells])
        write([column[2:] for column in cells])
    (found,) = read_file(tmp_path / name, "utf-8", ["kind"])
    assert found["kind"].cells() == list(table["kind"])
    if len(columns) > 1:
        expected = sj.read_dataset(table, "kind").coded
        np.testing.assert_array_equal(sj.read_dataset(name, "kind").coded, expected)


def test_other_programs_files_and_frames_give_the_same_arrays():
    polars = pytest.importorskip("polars")
    table = TABLE.assign(kind=[1, 2, 1, 2])
    table.to_csv("t.csv.gz", index=False)
    table.set_index("town").to_parquet("t.parquet", index=True)
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"note": ["see the next sheet"]}).to_excel(book, sheet_name="cover")
        table.to_excel(book, sheet_name="rows", index=False, startrow=2)
    arrow, expected = table.convert_dtypes(dtype_backend="pyarrow"), sj.read_dataset(table, "kind")
    for source in ("t.csv.gz", "t.parquet", "t.xlsx", arrow, polars.from_pandas(table)):
        data = sj.read_dataset(source, "kind")
        order = [data.feature_names.index(name) for name in expected.feature_names]
        np.testing.assert_array_equal(data.coded[:, order], expected.coded)
        np.testing.assert_array_equal(data.y, expected.y)


@pytest.mark.parametrize(("name", "package"), [("t.xlsx", "openpyxl"), ("t.parquet", "pyarrow")])
def test_a_damaged_file_or_a_missing_package_is_named(name, package, monkeypatch):
    with pytest.raises(ValueError, match="damaged|not a readable"):
        read(name, "a,b\n")
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        sj.read_dataset(name, "a")


def test_a_cut_archive_and_an_uncomputed_formula_are_refused(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"n,a\n" + b"1,p\n" * 999)[:-12])
    with pytest.raises(ValueError, match="cut short"):
        sj.read_dataset("t.csv.gz", "a")
    book = openpyxl.Workbook()
    for row in (["n", "a"], [1, "p"], ["=A2+1", "q"]):
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.raises(ValueError, match="A3: a formula with no saved result"):
        sj.read_dataset("t.xlsx", "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('t,a,b\nAsh,p,u\n",q,v\n",q,u\nOak,p,u\n', "line 3: an unclosed quote, or a ditto"),
        ('t,a,b\n"Ash,p,u\nElm,q,v\nOak 12",q,u\n', "line 2: an unclosed quote"),
        ('t,a,b\nAsh,p,"u\nElm,q,v\nOak,q,u\n', "line 2: an unclosed quote"),
        ('n,a,b\n1,"p\n\np",u\n2,q,v\n3,q,v\noops,q,v\n', "line 7: 'oops'"),
        ("n,a,b\n1,Gentoo,u\n2,Adelie,v\nGentoo,u\n4,Adelie,u\n", "line 4 has too few cells"),
        ("n,a,b\n1,p,u\n2,q,v\nz,u\n4,q,u\n", "line 4 .which has too few cells.*numbers$"),
    ],
)
def test_rows_that_do_not_line_up_are_refused_with_their_line(text, message):
    with pytest.raises(ValueError, match=message):
        read("t.csv", text)


def test_prose_over_several_lines_and_row_names_are_read():
    assert len(read("t.csv", 'n,a,b\n1,"p, q\nr, s",u\n2,q,v\n').y) == 2
    assert read("t.csv", '"n","a","b"\n"x",5,"p","u"\n"y",7,"q","v"\n').x.tolist() == [[5], [7]]


def test_arff_as_weka_reads_it():
    text = r"""@RELATION 't: -C 1'
@attribute a{p,'it\'s'}
@attribute 'owl\'s call' integer [1,5]
@attribute when date "dd/MM/yyyy 'at' HH:mm"
@attribute mark {'?', b}
@data
p	1	'02/01/2020 at 10:30' '?' {3}
'it\'s', 2, ?, ? % why
{1 4, 2 '03/01/2020 at 22:30', 3 b}, {0.5}
"""
    data = read("t.arff", text, None)
    assert data.class_names == (("p", "it's"),) and data.weights.tolist() == [3, 1, 0.5]
    frame = data.to_frame()
    assert frame["owl's call"].tolist() == [1, 2, 4] and frame["mark"].tolist()[::2] == ["?", "b"]
    assert frame["when"][2] == pd.Timestamp("2020-01-03 22:30") and frame.iloc[1].isna().sum() == 2
    np.testing.assert_allclose(sj.fit(sj.SLEM(), KEY, data).class_shares, [7 / 9, 2 / 9], 1e-5)


def test_a_read_only_file_is_kept():
    model = sj.load(os.path.dirname(__file__) + "/../persist/version_1/slem.npz")
    with open("m.npz", "w") as file:
        file.write("mine")
    os.chmod("m.npz", 0o444)
    with pytest.raises(PermissionError, match="read-only"):
        sj.save(model, "m.npz")
    assert os.path.getsize("m.npz") == 4


@pytest.mark.parametrize("flaw", ["", "\n", '7,"a\nb",p\n', "7,x\n", '7, "x, y",p\n'])
def test_long_files_read_as_the_csv_module_reads_them(flaw, tmp_path):
    import csv

    from slem_jax.data.reading import read_file

    lines = [f'0{i % 9}, {"NA" * (i % 2)},"q,""{i % 5}"\r\n' for i in range(900)]
    text = "n,t,a\n" + "".join(lines[:500]) + flaw + "".join(lines[500:])
    (tmp_path / "t.csv").write_bytes(text.encode())
    (table,) = read_file(tmp_path / "t.csv", "utf-8")
    rows = [[*r, ""][:3] for r in csv.reader(text.splitlines(True), skipinitialspace=True) if r]
    assert list(map(list, zip(*(column.cells() for column in table.columns)))) == rows[1:]
    assert table.places.index[-1] == text.count("\n")


def test_a_workbook_keeps_its_last_row_of_empty_text(tmp_path):
    from slem_jax.data.reading import read_file

    with table_writer(tmp_path / "t.xlsx", ["tags"]) as write:
        write([["a;b", "", ""]])
    (table,) = read_file(tmp_path / "t.xlsx", "utf-8", ["tags"], keep_empty=True)
    assert table["tags"].cells() == ["a;b", "", ""]
