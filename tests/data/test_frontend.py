"""What a model says of the columns that it is not given, and the frames that it returns."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY

METHOD = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), decoder="projection")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = rng.choice(["cat", "dog"], 200)
    note = [" ".join([label, *rng.choice(list("abcdefgh"), 4)]) for label in y]
    when = pd.date_range("2022-01-01", periods=200).astype(str)
    return pd.DataFrame({"noise": rng.normal(size=200), "note": note, "when": when, "y": y})


@pytest.fixture(scope="module")
def data(table):
    return sj.read_dataset(table, "y", text="note")


@pytest.fixture(scope="module")
def model(data):
    return sj.fit(METHOD, KEY, data)


@pytest.mark.parametrize("name", ["note", "when"])
def test_an_absent_column_outside_x_is_named_and_counts_as_missing(name, table, model, caplog):
    blank = sj.predict_proba(model, table.assign(**{name: None}))
    assert "absent" not in caplog.text
    for new, hint in (
        (table.rename(columns={name: name.title()}), f"did you mean {name.title()!r}"),
        (table.set_index(name), "it is the frame's index"),
    ):
        np.testing.assert_array_equal(sj.predict_proba(model, new), blank)
        assert f"column {name!r} is absent ({hint}" in caplog.text


def test_an_absent_column_of_x_is_refused(table, model):
    with pytest.raises(ValueError, match=r"absent: 'noise'.*did you mean 'Noise'"):
        sj.predict(model, table.rename(columns={"noise": "Noise"}))
    with pytest.raises(ValueError, match=r"absent: 'noise'.*the frame's index"):
        sj.predict(model, table.set_index("noise"))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_the_array_is_said_to_lack_text_and_dates(wrap, table, data, model, caplog):
    found = wrap(lambda x: sj.predict_proba(model, x))(data.x)
    assert "absent from the array x, and count as missing: 'note', 'when'" in caplog.text
    np.testing.assert_allclose(found, sj.predict_proba(model, table[["noise"]]), atol=1e-5)


def test_relevances_leave_out_the_share_of_columns_outside_x(table, data):
    method = sj.BoostedTrees(rounds=10)
    relevances = sj.fit(method, KEY, data).relevances
    assert relevances.shape == (1,) and relevances[0] < 0.1
    coded = table.assign(note=table["y"], when=table["when"].str[:7] + "-01")
    assert sj.fit(method, KEY, sj.read_dataset(coded, "y")).relevances.sum() == pytest.approx(1)


def test_predicted_tags_and_folded_classes_score_by_their_cells_alone(tmp_path):
    table = pd.DataFrame(
        {"f": list("abc") * 4, "ok": ["Yes", "no", "yes"] * 4, "t": ["q|p", "q", "r"] * 4}
    )
    data = sj.read_dataset(table, ["ok", "t"], tags={"t": "|"}, case="fold")
    found = sj.predict(sj.fit(METHOD, KEY, data), table)
    assert not found.attrs and found["t"].tolist()[:3] == ["p|q", "q", "r"]
    assert found["t"].dtype.name == pd.Series(["a"], dtype=str).dtype.name
    truth = pd.DataFrame({"ok": ["YES", "No"], "t": ["q | p", "p|q"]})
    stored, joined = pickle.loads(pickle.dumps(found)), pd.concat([found[:1], found[1:2]])
    for own in (found[:2], stored[:2], joined):
        # The tag r counts, although neither of these rows has it.
        assert sj.dimension_scores(truth, own).tolist() == [1, 0.5, 1, 1]
    found.to_parquet(tmp_path / "p.parquet")
    assert pd.read_parquet(tmp_path / "p.parquet").to_dict("list") == found.to_dict("list")
    again = sj.read_dataset(found.astype("category").assign(f=table["f"]), ["ok", "t"])
    sj.save(sj.fit(METHOD, KEY, again), tmp_path / "m")
    assert sj.load(tmp_path / "m").class_names == again.class_names
