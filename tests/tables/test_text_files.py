"""CSV, JSON lines and ARFF files as people save them."""

import csv
import gzip
import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY
from tests.tables.helpers import METHOD, feature, noticed, refused, seconds

CLEAN = """size,weight,town,colour,sex
1.5,3750,Zürich,red,male
2.25,,Köln,blue,female
-0.5,4100,Köln,red,female
4,2900,Nîmes,green,male
"""
LABELS = ["colour", "sex"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(text, labels=LABELS, saved_as="utf-8", name="t.csv", **options):
    Path(name).write_bytes(text.encode(saved_as))
    return sj.read_dataset(name, labels, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("3750", "3.750"),
        CLEAN.replace(",", "\t"),
        EUROPEAN.replace(";", "\t"),
        CLEAN.replace(",", "  ,  ").replace("\n", " \n"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("3750", '"3,750"').replace("red", '"red"'),
        "Survey, 2024\n\n" + CLEAN,
        "Survey;;;;\nMade by;us;;;\n" + EUROPEAN,
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("green", "green\0\0"),
        *(
            CLEAN.replace(",,", f",{word},")
            for word in ("NA", "n/a", "?", "-", "NULL", "None", "#N/A")
        ),
        CLEAN + "9,9,Köln,,male\n",
    ],
)
def test_every_form_gives_the_clean_result(text):
    data = read(text)
    expected = [
        [1.5, 3750, 0, 0, 1],
        [2.25, np.nan, 1, 0, 0],
        [-0.5, 4100, 1, 0, 0],
        [4, 2900, 0, 1, 0],
    ]
    np.testing.assert_array_equal(data.x, expected)
    assert data.feature_names == ("size", "weight", "town=Köln", "town=Nîmes", "town=Zürich")
    assert data.class_names == (("blue", "green", "red"), ("female", "male"))
    assert data.y.tolist() == [[2, 1], [0, 0], [2, 0], [1, 1]] and data.x.dtype == np.float64


@pytest.mark.parametrize(
    ("text", "words", "remedy"),
    [
        (CLEAN.replace("green,male", "green,Male"), ["'Male'", "case"], {"case": "fold"}),
        (CLEAN.replace("green,male", "green,male."), [r"'male\.'", "case"], {"case": "fold"}),
        (
            CLEAN.replace("4100", "heavy"),
            ["'weight'", "line 4", "'heavy'", "missing"],
            {"missing": "heavy"},
        ),
        (
            re.sub(r"-?\d\.\d+", "1", CLEAN).replace("3750", '"3,750"'),
            ["decimal"],
            {"decimal": "."},
        ),
        (CLEAN.replace("4100", "4,100"), ["line 4", "cells"], None),
        (CLEAN.replace("3750", "3,750"), ["line 2", "cells"], None),
        (CLEAN.replace("town", "size"), ["columns", "'size'"], None),
        (CLEAN.replace("colour", "color"), ["'colour'", "did you mean 'color'"], None),
        (CLEAN.replace("red", '"red', 1), ["quote"], None),
        (CLEAN.splitlines()[0], ["no rows"], None),
        ("\n \n", ["empty"], None),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_the_remedy(text, words, remedy):
    with refused(*words):
        read(text)
    if remedy:
        assert read(text, **remedy).x.shape == (4, 5)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_must_be_named(encoding):
    with refused("encoding"):
        read(CLEAN, saved_as=encoding)
    assert "town=Köln" in read(CLEAN, saved_as=encoding, encoding=encoding).feature_names


def test_na_is_missing_unless_kept_and_nothing_is_merged(caplog):
    text = "x,c\n1,NA\n2,None\n3,01\n4,1\n"
    assert read(text, "c").class_names == (("01", "1", "None"),)
    assert noticed(caplog, "keep", "'NA'") and noticed(caplog, r"no label \(1\)")
    assert read(text, "c", keep="NA").class_names == (("01", "1", "NA", "None"),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('t,a,b\nAsh,p,u\n",q,v\n",q,u\nOak,p,u\n', ["line 3", "quote"]),
        ('t,a,b\n"Ash,p,u\nElm,q,v\nOak 12",q,u\n', ["line 2", "quote"]),
        ('t,a,b\nAsh,p,"u\nElm,q,v\nOak,q,u\n', ["line 2", "quote"]),
        ('n,a,b\n1,"p\n\np",u\n2,q,v\n3,q,v\noops,q,v\n', ["line 7", "'oops'"]),
        ("n,a,b\n1,Gentoo,u\n2,Adelie,v\nGentoo,u\n4,Adelie,u\n", ["line 4", "too few"]),
        ("n,a,b\n1,p,u\n2,q,v\nz,u\n4,q,u\n", ["line 4"]),
    ],
)
def test_rows_that_do_not_line_up_are_refused_with_their_line(text, words):
    with refused(*words):
        read(text, ["a", "b"])


def test_a_short_row_ends_in_blanks_with_a_notice(caplog):
    data = read("a,n,m\np,5,1.5\nq,7\np,2,2.5\nq,9,0.5\n", "a")
    np.testing.assert_array_equal(data.x, [[5, 1.5], [7, np.nan], [2, 2.5], [9, 0.5]])
    assert noticed(caplog, "few|short")


def test_prose_over_several_lines_and_row_names_are_read():
    assert read('n,a\n5,"p, q\nr, s"\n2,q\n', "a").class_names == (("p, q\nr, s", "q"),)
    assert read('"n","a"\n"x",5,"p"\n"y",7,"q"\n', "a").x.tolist() == [[5], [7]]


@pytest.mark.parametrize("flaw", ["", "\n", '07,p,"a\nb"\n', "07,p\n", '07, "x, y",p\n'])
def test_long_files_read_as_the_csv_module_reads_them(flaw):
    lines = [f'0{i % 9}, "q,""{i % 5}", {"oak" * (i % 2)}\r\n' for i in range(900)]
    text = "n,a,t\n" + "".join(lines[:500]) + flaw + "".join(lines[500:])
    rows = [[*r, ""][:3] for r in csv.reader(text.splitlines(True), skipinitialspace=True) if r]
    found = read(text, "a").to_frame()[rows[0]].astype(object)
    assert found.where(found.notna(), "").to_numpy().tolist() == rows[1:]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_block_may_end_within_a_quoted_cell(newline, monkeypatch):
    monkeypatch.setattr("slem_jax.tables.limits.CHUNK_ROWS", 1)
    notes = [newline.join(["a line of prose"] * (1 + i % 9)) for i in range(40)]
    text = "n,a" + "".join(f'{newline}{i}.5,"{note}"' for i, note in enumerate(notes))
    assert read(text, "a").to_frame()["a"].tolist() == notes
    with refused(f"line {text.count(newline) + 2}", "'oops'"):
        read(f"{text}{newline}oops,p", "a")
    with refused(f"line {text.count(newline) + 2}", "quote"):
        read(f'{text}{newline}1,"p' + f"{newline}more" * 99, "a")


def test_a_no_break_space_is_a_space():
    data = read("n,a\n5,New York\n2,New\xa0York\n7,New York\n9,Rome\n", "a")
    assert data.class_names == (("New York", "Rome"),) and data.y[:, 0].tolist() == [0, 0, 0, 1]


def test_a_cut_archive_is_refused():
    Path("t.csv.gz").write_bytes(gzip.compress(b"n,a\n" + b"1,p\n" * 999)[:-12])
    with refused("cut short|damaged"):
        sj.read_dataset("t.csv.gz", "a")


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson", "t.json"])
def test_json_lines_are_read(name):
    rows = [
        {"n": 1.5, "zip": "007", "y": ["p", "q"]},
        {"y": ["q"], "zip": "120", "n": None},
        {"zip": "007", "y": [], "n": 4},
    ]
    data = read("".join(json.dumps(row) + "\n" for row in rows), "y", name=name)
    assert data.feature_names == ("n", "zip=120") and data.label_names == ("y=p", "y=q")
    np.testing.assert_array_equal(data.x, [[1.5, 0], [np.nan, 1], [4, 0]])
    assert data.y.tolist() == [[1, 1], [0, 1], [0, 0]]


ARFF = """@relation 'toy: -C {}' % a comment
@attribute a {{ 'a,b' , "c d" , e }}
@attribute b {{1,0}}
@attribute c\tinteger
@attribute d {{no,yes}}
@attribute e {{0,1}}
@data
"""


def arff(count, rows):
    Path("toy.arff").write_text(ARFF.format(count) + rows)
    return sj.load_dataset("toy.arff")


def test_meka_labels_come_first_or_last():
    rows = "'a,b',1,2.5,no,0\n\"c d\",0,?,yes,1 % why\n"
    first, last = arff(2, rows), arff(-2, rows)
    assert first.class_names == (("a,b", "c d", "e"), ("0", "1")) and first.y.tolist() == [
        [0, 1],
        [1, 0],
    ]
    np.testing.assert_array_equal(first.x, [[2.5, 0, 0], [np.nan, 1, 1]])
    assert last.label_names == ("d", "e")


def test_a_sparse_row_omits_the_first_declared_value():
    data = arff(-2, "{2 3, 3 yes}\n{0 e, 1 0, 2 ?}\n")
    np.testing.assert_array_equal(data.x, [[1, 0, 0, 1, 3], [0, 0, 1, 0, np.nan]])
    assert data.y.tolist() == [[1, 0], [0, 0]]


def test_the_xml_wins_over_the_relation():
    Path("toy.xml").write_text(
        '<labels xmlns="urn:m"><label name="e"><label name="b"/></label></labels>'
    )
    assert arff(1, "e,1,2,no,0\n").label_names == ("b", "e")


def test_an_undeclared_value_gives_its_line():
    with refused("maybe", "line 9"):
        arff(2, "e,1,2,no,0\ne,1,2,maybe,0\n")


def test_arff_is_read_as_weka_reads_it():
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
    data = read(text, None, name="t.arff")
    assert data.class_names == (("p", "it's"),) and data.weights.tolist() == [3, 1, 0.5]
    frame = data.to_frame()
    assert frame["owl's call"].tolist() == [1, 2, 4] and frame["mark"].tolist()[::2] == ["?", "b"]
    assert frame["when"][2] == pd.Timestamp("2020-01-03 22:30") and frame.iloc[1].isna().sum() == 2
    np.testing.assert_allclose(sj.fit(METHOD, KEY, data).class_shares, [7 / 9, 2 / 9], 1e-5)


@pytest.mark.parametrize(
    ("java", "python"),
    [
        ("EEE, dd MMM yyyy HH:mm z", "%a, %d %b %Y %H:%M GMT"),
        ("EEEE dd MMMM yyyy HH:mm", "%A %d %B %Y %H:%M"),
        ("yyyy/MM/dd kk:mm", "%Y/%m/%d %H:%M"),
        ("yyyy-MM-dd hh:mm a", "%Y-%m-%d %I:%M %p"),
    ],
)
def test_arff_dates_follow_javas_letters(java, python):
    moments = pd.to_datetime(["2021-09-03 08:15", "2022-11-20 17:40"])
    rows = "".join(f'"{moment.strftime(python)}",{y}\n' for moment, y in zip(moments, "pq"))
    header = f'@relation r\n@attribute c date "{java}"\n@attribute y {{p,q}}\n@data\n'
    assert seconds(read(header + rows, "y", name="t.arff")) == [m.timestamp() for m in moments]


def test_a_weka_filters_option_names_no_labels():
    text = (
        "@relation 'r-weka.filters.unsupervised.attribute.Add-N b -C 1'\n"
        "@attribute a {p,q}\n@attribute n real\n@attribute y {u,v}\n@data\np,1.5,u\nq,2.5,v\n"
    )
    with refused("label|target"):
        read(text, None, name="t.arff")
    assert feature(read(text, "y", name="t.arff"), "a=q").tolist() == [0, 1]
