"""Files as people save them."""

import io
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.data import limits
from tests.problems import KEY

CLEAN = """size,weight,town,colour,sex
1.5,3750,Zürich,red,male
2.25,,Köln,blue,female
-0.5,4100,Köln,red,female
4,2900,Nîmes,green,male
"""
LABELS = ["colour", "sex"]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, labels=LABELS, saved_as="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(saved_as))
        return sj.read_dataset(tmp_path / "table.csv", labels, **options)

    return read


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
        *(
            CLEAN.replace(",,", f",{word},")
            for word in ("NA", "n/a", "?", "-", "NULL", "None", "#N/A")
        ),
        CLEAN + "9,9,Köln,,male\n",
    ],
)
def test_every_form_gives_the_clean_result(read, text):
    data = read(text)
    expected = [
        [1.5, 3750, 0, 0, 1],
        [2.25, np.nan, 1, 0, 0],
        [-0.5, 4100, 1, 0, 0],
        [4, 2900, 0, 1, 0],
    ]
    np.testing.assert_array_equal(data.coded, expected)
    assert data.feature_names == ("size", "weight", "town=Köln", "town=Nîmes", "town=Zürich")
    assert data.class_names == (("blue", "green", "red"), ("female", "male"))
    assert data.y.tolist() == [[2, 1], [0, 0], [2, 0], [1, 1]] and np.isfinite(data.x).all()


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        (CLEAN.replace("green,male", "green,Male"), "'Male' .*--case", {"case": "fold"}),
        (
            CLEAN.replace("4100", "heavy"),
            "'weight', line 4: 'heavy'.*--missing",
            {"missing": "heavy"},
        ),
        (
            re.sub(r"-?\d\.\d+", "1", CLEAN).replace("3750", '"3,750"'),
            "--decimal",
            {"decimal": "."},
        ),
        (CLEAN.replace("green,male", "green,male."), "'male.' .*--case", {"case": "fold"}),
        (CLEAN.replace("4100", "4,100"), "line 4: more cells", None),
        (CLEAN.replace("town", "size"), "2 columns are named 'size'", None),
        (CLEAN.replace("colour", "color"), "no column 'colour'.*did you mean 'color'", None),
        (CLEAN.replace("red", '"red', 1), "unclosed quote", None),
        (CLEAN.splitlines()[0], "no rows", None),
        ("\n \n", "is empty", None),
    ],
)
def test_an_ambiguous_file_names_the_cause_and_the_remedy(read, text, message, remedy):
    with pytest.raises(ValueError, match=message):
        read(text)
    if remedy:
        assert read(text, **remedy).coded.shape == (4, 5)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(CLEAN, saved_as=encoding)
    assert "town=Köln" in read(CLEAN, saved_as=encoding, encoding=encoding).feature_names


def test_na_is_missing_unless_kept_and_nothing_is_merged(read, caplog):
    text = "x,c\n1,NA\n2,None\n3,01\n4,1\n"
    assert read(text, "c").class_names == (("01", "1", "None"),)
    assert "--keep 'NA'" in caplog.text and "dropping 1 of 4 rows" in caplog.text
    assert "'01' and '1' are separate" in caplog.text
    assert read(text, "c", keep="NA").class_names == (("01", "1", "NA", "None"),)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    size, town = rng.normal(50, 10, 60), rng.choice(["a", "b", "c"], 60)
    columns = {
        "id": rng.permutation(60),
        "name": [f"n{i}" for i in range(60)],
        "size": size,
        "town": town,
    }
    labels = {"level": np.where(size > 50, "hi", "lo"), "code": np.where(town == "a", 7, 3)}
    return pd.DataFrame(columns | labels, index=rng.permutation(60))


def test_identifiers_are_reported_and_continuous_labels_refused(frame, caplog):
    assert sj.read_dataset(frame, ["level", "code"]).feature_names == (
        "size",
        "town=a",
        "town=b",
        "town=c",
    )
    assert "'id', which looks like an identifier" in caplog.text and "'name', which" in caplog.text
    assert "id" in sj.read_dataset(frame, "level", numeric="id", ignore="size").feature_names
    with pytest.raises(ValueError, match="label 'size' looks continuous"):
        sj.read_dataset(frame, "size")


def test_predictions_come_back_in_the_users_values_matched_by_name(frame, caplog):
    model = sj.fit(sj.SLEM(decoder="projection"), KEY, sj.read_dataset(frame, ["level", "code"]))
    found = sj.predict(model, frame[["town", "size"]])
    assert (
        found.index.equals(frame.index)
        and (found == frame[["level", "code"]]).mean(axis=None) > 0.95
    )
    new = pd.read_csv(io.StringIO("size,town\n80,z\n,a\n"))
    assert sj.predict(model, new).values.diagonal().tolist() == ["hi", 7]
    assert "not seen in training" in caplog.text and "'size' (1)" in caplog.text
    with pytest.raises(ValueError, match="no column 'town'"):
        sj.predict(model, frame[["size"]])


def test_preprocessing_is_learned_on_each_folds_training_rows(frame):
    frame = frame.reset_index(drop=True)
    folds, labels = np.arange(60) % 2, ["level", "code"]
    frame.loc[[0, 2, 3], "size"], frame.loc[4, "town"] = [1e4, np.nan, np.nan], "only held out"
    data = sj.read_dataset(frame, labels)
    result = sj.cross_validate(sj.SLEM(), KEY, data, folds=folds)
    model = sj.fit(sj.SLEM(), KEY, sj.read_dataset(frame[folds == 1], labels))
    assert model.transform.mean[0] == pytest.approx(frame["size"][folds == 1].mean())
    alone = sj.predict(model, frame[folds == 0]).drop(4)["level"]
    assert np.take(
        data.class_names[0], np.delete(result.predictions[folds == 0, 0], 2)
    ).tolist() == list(alone)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,c\n" + "1,a\n" * 101, "rows, past the limit"),
        (",".join(["c", *map(str, range(20_000))]) + "\n", "columns, past the limit"),
    ],
    ids=["rows", "columns"],
)
def test_a_table_past_the_limits_is_refused_before_it_is_parsed(read, monkeypatch, text, message):
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    monkeypatch.setattr("slem_jax.data.readers.grid.Grid.table", None)
    with pytest.raises(ValueError, match=message):
        read(text, "c")


def test_too_many_classes():
    frame = pd.DataFrame({"x": np.ones(3003), "c": np.arange(3003) % 1001})
    with pytest.raises(ValueError, match="1,001 categories, past the limit"):
        sj.read_dataset(frame, "c")


def test_partly_labelled_rows_ride_beside_the_others(frame):
    frame = frame.reset_index(drop=True).drop(columns=["id", "name"]).astype({"code": object})
    frame.loc[:19, "level"], frame.loc[20, ["level", "code"]] = None, None
    frame.loc[:19, "code"], frame.loc[:19, "size"] = 1, 200 + np.arange(20) / 7
    data, whole = (sj.read_dataset(t, ["level", "code"]) for t in (frame, frame.dropna()))
    np.testing.assert_array_equal(data.x, whole.x)
    np.testing.assert_array_equal(data.y, whole.y)
    assert data.class_names[1] == (3, 7, 1) and "20 more rows" in repr(data)
    method = sj.SLEM(decoder="projection")
    assert (sj.predict(sj.fit(method, KEY, data), frame[:20])["code"] == 1).all()
    muted = sj.fit(method, KEY, data, weights=frame.index >= 20)
    assert (sj.predict(muted, frame[:20])["code"] != 1).all()
    assert sj.cross_validate(method, KEY, data, folds=2).predictions.shape == (39, 2)


def test_a_loaded_model_knows_its_names_and_which_columns_matter(frame, tmp_path):
    data = sj.read_dataset(frame, ["level", "code"])
    sj.save(sj.fit(sj.SLEM(decoder="projection"), KEY, data), tmp_path / "m")
    model = sj.load(tmp_path / "m")
    assert (model.feature_names, model.class_names) == (data.feature_names, data.class_names)
    assert repr(model) == "SLEMModel(4 features; labels 'level' (2), 'code' (2))"
    table = sj.probability_table(model, frame)
    assert ((table["code", 7] > 0.5) == (frame["town"] == "a")).all()
    for source in (data, frame, sj.read_dataset(frame[frame.town != "c"], ["level", "code"])):
        assert sj.importances(model, KEY, source).idxmax().to_dict() == {
            "level": "size",
            "code": "town",
        }
    told = sj.predict(model, frame, known=pd.DataFrame({"code": [7, None] * 30}))
    assert (told["code"].iloc[::2] == 7).all() and (told["code"] == frame["code"]).iloc[1::2].all()
    with pytest.raises(ValueError, match="'8' is not a class"):
        sj.predict(model, frame, known=pd.DataFrame({"code": [8] * 60}))
