"""Times, lists, bytes and emoji; and options that cannot be followed."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

import slem_jax as sj
from slem_jax.cli.app import main
from slem_jax.data.columns.date import _seconds
from slem_jax.data.columns.tokens import words_of
from slem_jax.data.frontend import TableFrontend
from slem_jax.estimators import SLEMClassifier
from tests.problems import KEY

METHOD = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), decoder="projection")
CODE = np.arange(60) % 2
MOMENTS = pd.date_range("2023-01-01", periods=60, freq="31h")
VECTORS = np.random.default_rng(0).normal(size=(60, 3)) + 9 * CODE[:, None]


def table(column):
    return pd.DataFrame({"c": column, "z": np.cos(np.arange(60)), "y": CODE})


def read(column, **options):
    return sj.read_dataset(table(column), "y", **options)


@pytest.mark.parametrize("zoned", [MOMENTS.tz_localize("Asia/Tokyo"), MOMENTS.strftime("%FT%TZ")])
def test_a_zone_on_one_side_only_is_named(zoned, caplog):
    for train, new, rows in ((zoned, MOMENTS, "without"), (MOMENTS, zoned, "with")):
        caplog.clear()
        frontend = TableFrontend(read(train).schema)
        frontend.read(table(train))
        assert "zone" not in caplog.text
        frontend.read(table(new))
        assert f"rows {rows} a zone (60)" in caplog.text


@pytest.mark.parametrize(
    ("text", "calendar", "seconds"),
    [
        ("1970-01-01 02:00:00 GMT", True, 7200),
        ("Thu, 01 Jan 1970 02:00:00 GMT", True, 7200),
        ("Thu, 01 Jan 1970 02:00:00 +0100", True, 3600),
        ("1970-01-01 02:00:00 UTC+01:00", True, 3600),
        ("1970-01-01 2:00 PM UTC", True, 50400),
        ("-01:30:00", False, -5400),
        ("-0:30", False, -1800),
        ("-1 days +23:00:00", False, -3600),
    ],
)
def test_greenwich_and_negative_durations_are_read(text, calendar, seconds):
    assert _seconds(text, None, calendar) == seconds


@pytest.mark.parametrize(
    "form", ["%F %T EST", "%F %T Europe/Paris", "%a %b %d %T CET %Y", "-PT%HH"]
)
def test_times_that_are_not_read_are_named(form, caplog):
    read(MOMENTS.strftime(form))
    assert f"{MOMENTS[0].strftime(form)!r} are not read as dates" in caplog.text


@pytest.mark.parametrize("kind", [np.array, list, tuple])
def test_lists_of_floats_are_numbers_and_keep_their_gaps(kind, caplog):
    expected = VECTORS.copy()
    expected[1, 1] = expected[0] = np.nan
    data = read([None, *map(kind, expected[1:])])
    assert data.feature_names[:3] == ("c[0]", "c[1]", "c[2]") and "'c' (2)" in caplog.text
    np.testing.assert_array_equal(data.coded[:, :3], expected)
    np.testing.assert_array_equal(TableFrontend(data.schema).read(data.to_frame()), data.inputs())


def test_an_embedding_is_streamed_saved_and_predicted_from(tmp_path, capsys):
    table(list(VECTORS.astype("f4"))).to_parquet(path := tmp_path / "t.parquet")
    sj.save(model := sj.fit(METHOD, KEY, sj.read_batches(path, "y")), tmp_path / "m.npz")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(tmp_path / "m.npz"), str(path)])
    assert capsys.readouterr().out.split() == ["y", *map(str, CODE)]
    with pytest.raises(ValueError, match="'c', row 0: expected a list of 3 numbers"):
        sj.predict(model, table(list(VECTORS[:, :1])))


def test_lists_of_whole_numbers_are_tags_unless_declared():
    lists = [[1, 2], [2, 3]] * 30
    assert read(lists).feature_names == ("c=1", "c=2", "c=3", "z")
    assert read([["a"], [np.nan]] * 30).feature_names == ("c=a", "z")
    assert read(lists, numeric="c").x[:, :2].tolist() == lists
    with pytest.raises(ValueError, match="'c', row 1: expected a list of 2"):
        read([[0.5, 1.5], [0.5]] * 30)


@pytest.mark.parametrize("cell", [{"a": 1}, [{"a": 1}], [[1, 2], [3]], np.eye(2), [("k", 1)]])
def test_other_nested_cells_are_ignored_or_refused_by_name(cell, caplog):
    assert read([cell] * 60).feature_names == ("z",) and "ignoring column 'c'" in caplog.text
    with pytest.raises(ValueError, match="label 'c' holds records"):
        sj.read_dataset(table([cell] * 60), "c")


def test_bytes_are_text():
    towns = ["Köln", "Nîmes"] * 30
    encoded = [town.encode() for town in towns]
    for column in (encoded, pd.Categorical(encoded), [[town] for town in encoded]):
        assert "c=Nîmes" in read(column).feature_names
    assert read([b"1.5", b"2"] * 30).x[:2, 0].tolist() == [1.5, 2]
    assert sj.exact_match(table(encoded)[["c"]], table(towns)[["c"]]) == 1


def test_an_emoji_is_a_word():
    assert words_of("Good👍👍 ❤️ 🇫🇷🇩🇪") == ["good", "👍", "👍", "❤", "🇫🇷", "🇩🇪"]
    assert {"👍", "so 👎"} < set(read(["so 👍", "so 👎"] * 30, text="c").schema.columns[0].levels)


def test_options_that_cannot_be_followed_are_named(tmp_path, caplog):
    read(pd.Categorical(["a", "none"] * 30), missing="none", encoding="cp1252", numeric="y")
    for notice in ("'c' declares its categories", "table: encoding", "ignoring numeric for 'y'"):
        assert notice in caplog.text
    scipy.io.savemat(tmp_path / "t.mat", {"data": {"norm": VECTORS}, "target": CODE[:, None]})
    sj.read_dataset(tmp_path / "t.mat", missing="-999", decimal=",")
    assert "table: missing, decimal" in caplog.text
    SLEMClassifier(auto=True, lam=3, gamma1=1, grouping=[[0], [1, 2]])._method()
    assert caplog.messages[-1].endswith("ignores lam, grouping")


def test_importances_need_two_rows_and_a_label(caplog):
    rows = table(VECTORS[:, 0]).assign(w=CODE[::-1])
    model = sj.fit(METHOD, KEY, sj.read_dataset(rows, ["y", "w"]))
    with pytest.raises(ValueError, match="2 rows or more, and got 1"):
        sj.importances(model, KEY, rows[:1])
    found = sj.importances(model, KEY, rows.assign(w=None))
    assert found["w"].isna().all() and found["y"]["c"] > 0.1 and "NaN for 'w'" in caplog.text
