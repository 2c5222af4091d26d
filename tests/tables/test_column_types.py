"""How a column's type is found, for features and for targets."""

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.estimators import SLEMClassifier
from tests.tables.helpers import CODE, NOISE, fitted, noticed, read, refused, table

VECTORS = np.random.default_rng(0).normal(size=(60, 3))
SHUFFLED = np.random.default_rng(0).permutation(60)


def target(column, **options):
    return sj.read_dataset(pd.DataFrame({"z": NOISE, "c": column}), "c", **options)


@pytest.mark.parametrize("kind", [np.array, list, tuple])
def test_lists_of_floats_are_numbers_and_keep_their_gaps(kind):
    expected = VECTORS.copy()
    expected[1, 1] = expected[0] = np.nan
    data = read([None, *map(kind, expected[1:])])
    assert data.feature_names == ("c[0]", "c[1]", "c[2]", "z")
    np.testing.assert_array_equal(data.x[:, :3], expected)
    np.testing.assert_array_equal(sj.read_dataset(data.to_frame(), "y").x, data.x)


def test_lists_of_whole_numbers_are_tags_unless_declared():
    lists = [[1, 2], [2, 3]] * 30
    assert read(lists).feature_names == ("c=1", "c=2", "c=3", "z")
    assert read([["a"], [np.nan]] * 30).feature_names == ("c=a", "z")
    assert read(lists, numeric="c").x[:, :2].tolist() == lists
    assert target([[1.0, None], [2]] * 30).label_names == ("c=1", "c=2")
    with refused("'c'", "row 1", "list"):
        read([[0.5, 1.5], [0.5]] * 30)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([["p", "q"], ["q"], []], {}),
        ([("p", "q"), ("q",), ()], {}),
        (["q; p", "q", ""], {"tags": {"c": ";"}}),
        (["['p', 'q']", "['q']", "[]"], {"tags": {"c": ","}}),
        (['["p", "q"]', '["q"]', "[]"], {}),
        (["p;q", "Q", ""], {"tags": {"c": ";"}, "case": "fold"}),
    ],
)
def test_every_form_of_tags_gives_the_same_flags(cells, options):
    flags = [[1, 1], [0, 1], [0, 0]] * 20
    data = target(cells * 20, **options)
    assert [name.lower() for name in data.label_names] == ["c=p", "c=q"]
    assert data.y.tolist() == flags and read(cells * 20, **options).x[:, :2].tolist() == flags


def test_a_target_of_lists_of_flags_is_a_target_for_each_place():
    flags = (VECTORS > 0).astype(int).tolist()
    data = target(flags)
    assert data.label_names == ("c[0]", "c[1]", "c[2]") and data.y.tolist() == flags
    rows = table(np.c_[CODE, 1 - CODE].tolist())
    found = sj.predict(fitted(rows, "c"), rows)
    assert list(found) == ["c"] and [*map(list, found["c"])] == rows["c"].tolist()
    assert sj.exact_match(rows[["c"]], found) == 1


@pytest.mark.parametrize("cell", [{"a": 1}, [{"a": 1}], [[1, 2], [3]], np.eye(2), [("k", 1)]])
def test_other_nested_cells_are_ignored_or_refused_by_name(cell, caplog):
    assert read([cell] * 60).feature_names == ("z",) and noticed(caplog, "ignor", "'c'")
    with refused("'c'", "records"):
        target([cell] * 60)


def test_bytes_are_text():
    towns = ["Köln", "Nîmes"] * 30
    encoded = [town.encode() for town in towns]
    for column in (encoded, pd.Categorical(encoded), [[town] for town in encoded]):
        assert "c=Nîmes" in read(column).feature_names
    assert read([b"1.5", b"2"] * 30).x[:2, 0].tolist() == [1.5, 2]
    assert sj.exact_match(table(encoded)[["c"]], table(towns)[["c"]]) == 1


def test_declared_categories_that_only_look_alike_stay_apart():
    assert read(pd.Categorical(["a", "a "] * 30)).x[:, 0].tolist() == [0, 1] * 30


@pytest.mark.parametrize("name", ["id", "user_id", "OrderID", "accountId"])
def test_an_identifier_is_ignored_unless_asked_for(name, caplog):
    rows = table(7 * SHUFFLED).rename(columns={"c": name})
    assert sj.read_dataset(rows, "y").feature_names == ("z",)
    assert noticed(caplog, repr(name), "identifier")
    assert sj.read_dataset(rows, "y", numeric=name).feature_names == (name, "z")


@pytest.mark.parametrize("name", ["paid", "Humid", "LIPID"])
def test_a_word_that_ends_in_id_names_no_identifier(name):
    assert (
        name in sj.read_dataset(table(7 * SHUFFLED).rename(columns={"c": name}), "y").feature_names
    )


def test_distinct_names_are_ignored_and_a_continuous_target_is_refused(caplog):
    assert read([f"n{i}" for i in SHUFFLED]).feature_names == ("z",)
    assert noticed(caplog, "'c'", "identifier")
    with refused("'c'", "continuous"):
        target(VECTORS[:, 0])


@pytest.mark.parametrize("words", [("yes", "no"), ("True", "False"), ("present", "absent")])
def test_the_positive_class_is_one_in_any_declared_order(words):
    for order in (words, words[::-1]):
        data = target(pd.Categorical(words * 30, order))
        assert data.class_names == (words[::-1],) and data.y[:2, 0].tolist() == [1, 0]


@pytest.mark.parametrize(("value", "code"), [(0, 0), (1, 1), (True, 1), ("yes", 1), ("no", 0)])
def test_a_constant_flag_has_both_classes(value, code):
    data = target([value] * 60)
    assert data.space.classes == (2,) and data.y[:, 0].tolist() == [code] * 60


@pytest.mark.parametrize("as_file", [False, True])
def test_na_among_codes_like_it_must_be_settled(as_file):
    source = table(["EU", "NA", "AS"] * 20)
    if as_file:
        source.to_csv(source := "t.csv", index=False)
    for labels in ("c", "y"):
        with refused("'c'", "'NA'", "keep", "missing"):
            sj.read_dataset(source, labels)
    assert sj.read_dataset(source, "c", keep="NA").class_names == (("AS", "EU", "NA"),)
    assert len(sj.read_dataset(source, "c", missing="NA").y) == 40


def test_x_holds_no_text_and_no_very_large_category():
    rows = np.arange(3003)
    columns = {"note": "a b c", "shop": [f"s{i % 1001}" for i in rows], "n": 1e9 + rows / 8}
    data = sj.read_dataset(pd.DataFrame(columns | {"y": rows % 2}), "y", text="note")
    assert data.feature_names == ("n",) and data.x[:, 0].tolist() == list(columns["n"])


def test_options_that_cannot_be_followed_are_named(caplog):
    read(pd.Categorical(["a", "none"] * 30), missing="none", encoding="cp1252", numeric="y")
    assert noticed(caplog, "'c'", "declare") and noticed(caplog, "encoding")
    assert noticed(caplog, "numeric", "'y'")


def test_an_estimators_advice_names_no_option_that_it_lacks():
    with pytest.raises(ValueError, match=r"\.str\.lower") as error:
        SLEMClassifier().fit(pd.DataFrame({"a": ["Up", "up"]}), [0, 1])
    assert "case=" not in str(error.value)
