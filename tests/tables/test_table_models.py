"""Models of tables: what they learn from, what they predict from, and how answers are scored."""

import json
import pickle
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY
from tests.tables.helpers import (
    CODE,
    METHOD,
    NOISE,
    chances,
    fitted,
    noticed,
    read,
    refused,
    table,
)

LABELS = ["level", "code"]
FEW = CODE[:12]
DAYS = pd.Series(pd.to_datetime(["2024-01-31", "2024-03-01"])[FEW])
FAMILIES = {
    "numbers": [
        *(pd.Series(FEW).astype(kind) for kind in (int, "f4", bool, "Int8", "boolean", "category")),
        *(pd.Series(FEW).astype(kind) for kind in ("int64[pyarrow]", "Sparse[int]", str)),
        *(pd.Series(map(kind, FEW.tolist()), dtype=object) for kind in (Decimal, np.int16)),
    ],
    "fractions": [pd.Series(FEW + 0.1).astype(kind) for kind in (float, "f4", "Float64", str)],
    "dates": [DAYS, DAYS.dt.date, DAYS.astype(str), DAYS.dt.to_period("D")],
    "durations": [DAYS - DAYS[0], (DAYS - DAYS[0]).astype(str)],
    "intervals": [pd.Series(pd.cut(FEW, edges)) for edges in ([-1, 0, 1], [-1.0, 0.0, 1.0])],
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"categorical": "a"}], ids=["found", "categorical"])
def test_any_form_of_a_value_reads_as_any_other(family, options):
    frames = [pd.DataFrame({"a": column, "y": column}) for column in FAMILIES[family]]
    paths = [f"{index}.csv" for index in range(len(frames))]
    for frame, path in zip(frames, paths):
        frame.to_csv(path, index=False)
    for source in (*frames, *paths):
        sj.save(model := fitted(source, **options), "m.npz")
        loaded = sj.load("m.npz")
        for frame, path in zip(frames, paths):
            assert sj.exact_match(frame[["y"]], sj.predict(model, frame)) == 1
            assert (
                sj.exact_match(frame[["y"]], sj.predict(loaded, pd.read_csv(path, dtype=str))) == 1
            )


def test_a_value_is_read_alike_whatever_stands_beside_it():
    rows = pd.DataFrame({"n": 2**62 + CODE, "note": ["5", "5", "0"] * 20, "y": CODE})
    model = fitted(rows, text="note")
    alone = chances(model, pd.DataFrame({"n": [str(2**62 + 1)], "note": [5]}))
    beside = chances(model, pd.DataFrame({"n": [str(2**62 + 1), "inf"], "note": [5, None]}))
    np.testing.assert_allclose(np.r_[alone, beside[:1]], chances(model, rows)[[1, 1]], atol=1e-5)
    assert alone[0, 1] > 0.5


def test_an_emoji_is_a_word():
    model = fitted(table(["so 👎 🇩🇪", "so 👍 ❤️"] * 30), text="c")
    assert sj.predict(model, table(["Well👎👎", "Well👍👍", "🇫🇷🇩🇪", "❤"] * 15))[
        "y"
    ].tolist() == list(CODE)


def visits(seed, n=3000):
    """Each label can be told from just one column."""
    rng = np.random.default_rng(seed)
    hurt, shop, gap = rng.integers(2, size=n), rng.integers(1500, size=n), rng.integers(2, size=n)
    words = rng.choice([f"w{i}" for i in range(40)], (n, 4))
    when = pd.Series(pd.to_datetime(rng.integers(1e9, 1.6e9, n), unit="s"))
    stamp, topics = rng.integers(100, size=n), rng.choice(["p;q", "q; p", "q", ""], n)
    columns = {
        "note": [" ".join(w) + (" No damage.", " DENT found")[h] for w, h in zip(words, hurt)],
        "when": when.astype(str),
        "stamp": 2**62 + stamp,
        "seen": np.where(gap, 1.0, np.nan),
        "shop": [f"s{code}" for code in shop],
        "marks": [topic.replace(";", "|") for topic in topics],
    }
    labels = {"hurt": hurt, "weekend": when.dt.day_of_week > 4, "late": stamp > 49, "gap": gap}
    return pd.DataFrame(columns | labels | {"odd": shop % 2, "topics": topics})


def test_text_dates_tags_gaps_offsets_and_many_levels_all_carry_information(tmp_path):
    table, new = visits(0), visits(1)
    labels, tags = list(table)[6:], {"marks": "|", "topics": ";"}
    data = sj.read_dataset(table, labels, tags=tags)
    assert data.label_names[-2:] == ("topics=p", "topics=q")
    sj.save(sj.fit(METHOD, KEY, data), tmp_path / "m")
    model = sj.load(tmp_path / "m")
    scores = sj.dimension_scores(new[labels], sj.predict(model, new))
    assert scores.min() > 0.9
    assert sj.dimension_scores(new[labels], sj.predict(model, new.assign(note=None)))[0] < 0.6

    # A fold learns its words and its categories' effects from its own training rows.
    folds = np.arange(len(table)) % 2
    result = sj.cross_validate(METHOD, KEY, data, folds=folds)
    alone = sj.fit(METHOD, KEY, data.take(folds == 1))
    held = sj.predict_proba(alone, table[folds == 0])
    np.testing.assert_allclose(result.probabilities[4][folds == 0], held[4], atol=2e-3)


def test_a_training_row_never_sees_its_own_label_in_its_categorys_effect():
    """If it did, the model would trust the shops, which are noise, over the number."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=(2, 3000))
    shops = [f"s{i % 1500}" for i in range(3000)]
    old, new = (
        pd.DataFrame({"shop": shops, "n": own + rng.normal(size=3000), "y": own}) for own in y
    )
    model = fitted(old)
    assert sj.hamming_score(new[["y"]], sj.predict(model, new)) > 0.65
    with refused("'shop'"):
        sj.predict(model, sj.read_dataset(old, "y").x)


@pytest.fixture(scope="module")
def notes():
    rng = np.random.default_rng(0)
    note = [" ".join([("cat", "dog")[y], *rng.choice(list("abcdefgh"), 4)]) for y in CODE]
    when = pd.date_range("2022-01-01", periods=60).astype(str)
    return table(list("pqr") * 20).assign(note=note, when=when)


@pytest.mark.parametrize("name", ["z", "c", "note", "when"])
def test_an_absent_column_of_any_type_is_refused(name, notes):
    model = fitted(notes, text="note")
    with refused(repr(name), f"did you mean {name + 's'!r}" if len(name) > 1 else "column"):
        sj.predict(model, notes.rename(columns={name: name + "s"}))
    with refused(repr(name), "index"):
        sj.predict(model, notes.set_index(name))
    assert np.isfinite(chances(model, notes.assign(**{name: None}))).all()


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_an_array_predicts_as_its_table_does_unless_it_lacks_the_text(wrap, notes):
    data = sj.read_dataset(notes, "y", text="note")
    model = sj.fit(METHOD, KEY, data)
    with refused("'note'"):
        wrap(lambda x: sj.predict(model, x))(data.x)
    rows = notes.drop(columns="note").assign(z=np.where(CODE, np.nan, NOISE))
    data = sj.read_dataset(rows, "y")
    model = sj.fit(METHOD, KEY, data)
    found = wrap(lambda x: sj.predict_proba(model, x))(data.x)
    np.testing.assert_allclose(found[0], chances(model, rows), atol=1e-3)
    assert np.argmax(found[0], axis=1).tolist() == list(CODE)


@pytest.mark.slow
def test_relevances_leave_out_the_share_of_text(notes):
    data = sj.read_dataset(notes[["z", "note", "y"]], "y", text="note")
    relevances = sj.fit(sj.BoostedTrees(rounds=10), KEY, data).relevances
    assert relevances.shape == (1,) and relevances[0] < 0.1


def test_float32_that_would_round_a_columns_spread_away_is_refused():
    data = read(1.7e9 + CODE + NOISE / 9)
    model = sj.fit(METHOD, KEY, data)
    np.testing.assert_array_equal(sj.predict(model, data.x), data.y)
    with refused("'c'", "float32"):
        sj.predict(model, data.x.astype("f4"))
    with refused("float32"):
        sj.fit(METHOD, KEY, data.x, data.y)


def test_a_fit_on_arrays_fills_gaps_from_its_training_rows():
    data = read(np.r_[np.nan, (CODE + NOISE / 9)[1:]])
    model = sj.fit(METHOD, KEY, data.x, data.y)
    assert np.isnan(data.x[0, 0]) and sj.hamming_score(data.y, sj.predict(model, data.x)) > 0.95
    new = np.array([[np.nan, 0], [np.nanmean(data.x[:, 0]), 0], [50, 0]])
    np.testing.assert_allclose(*chances(model, new)[:2], atol=1e-4)
    with refused("nanmean"):
        sj.fit(METHOD, KEY, data.x - data.x.mean(axis=0), data.y)


@pytest.mark.parametrize("array", [np.asarray, jnp.asarray])
def test_a_request_may_hold_array_scalars(array):
    model = fitted(table(CODE + NOISE / 9))
    assert [sj.predict(model, {"c": array(c), "z": array(0)})["y"] for c in (0.0, 1.0)] == [0, 1]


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


def test_predictions_come_back_in_the_users_values_matched_by_name(frame, caplog):
    model = fitted(frame, LABELS)
    found = sj.predict(model, frame[["town", "size"]])
    assert found.index.equals(frame.index) and (found == frame[LABELS]).mean(axis=None) > 0.9
    caplog.clear()
    new = pd.DataFrame({"size": [80, None], "town": ["z", "a"]})
    assert sj.predict(model, new).values.diagonal().tolist() == ["hi", 7]
    assert noticed(caplog, "seen", "'town'") and noticed(caplog, "'size'")


def test_preprocessing_is_learned_on_each_folds_training_rows(frame):
    frame = frame.reset_index(drop=True)
    folds, labels = np.arange(60) % 2, ["level", "code"]
    frame.loc[[0, 2, 3], "size"], frame.loc[4, "town"] = [1e4, np.nan, np.nan], "only held out"
    data = sj.read_dataset(frame, labels)
    result = sj.cross_validate(METHOD, KEY, data, folds=folds)
    model = sj.fit(METHOD, KEY, sj.read_dataset(frame[folds == 1], labels))
    assert model.transform.second.mean[0] == pytest.approx(frame["size"][folds == 1].mean())
    alone = sj.predict(model, frame[folds == 0]).drop(4)["level"]
    assert np.take(
        data.class_names[0], np.delete(result.predictions[folds == 0, 0], 2)
    ).tolist() == list(alone)


def test_partly_labelled_rows_train_and_decide_the_features(frame):
    frame = frame.reset_index(drop=True).drop(columns=["id", "name"]).astype({"code": object})
    frame.loc[:19, "level"], frame.loc[20, LABELS] = None, None
    frame.loc[:19, "code"], frame.loc[:19, "town"], frame.loc[20, "town"] = 1, "d", "unlabelled"
    data, whole = (sj.read_dataset(t, LABELS) for t in (frame, frame.dropna()))
    assert data.feature_names == (*whole.feature_names, "town=d")
    np.testing.assert_array_equal(data.x, np.c_[whole.x, np.zeros(39)])
    assert data.to_frame()[LABELS].to_numpy().tolist() == frame[LABELS][21:].to_numpy().tolist()
    np.testing.assert_array_equal(data.take([5, 2]).x, data.x[[5, 2]])
    assert data.class_names[1] == (1, 3, 7) and "20" in repr(data)
    for given in ({}, {"weights": np.ones(39)}, {"groups": np.arange(39) // 3}):
        assert (sj.predict(sj.fit(METHOD, KEY, data, **given), frame[:20])["code"] == 1).all()
    muted = sj.fit(METHOD, KEY, data, weights=frame.index >= 20)
    assert (sj.predict(muted, frame[:20])["code"] != 1).all()
    assert sj.cross_validate(METHOD, KEY, data, folds=2).predictions.shape == (39, 2)


def test_a_loaded_model_knows_its_names_and_which_columns_matter(frame, tmp_path):
    data = sj.read_dataset(frame, ["level", "code"])
    sj.save(sj.fit(METHOD, KEY, data), tmp_path / "m")
    model = sj.load(tmp_path / "m")
    assert (model.feature_names, model.class_names) == (data.feature_names, data.class_names)
    assert repr(model) == "SLEMModel(4 features; targets 'level' (2), 'code' (2))"
    table = sj.probability_table(model, frame)
    assert ((table["code", 7] > 0.5) == (frame["town"] == "a")).all()
    for source in (data, frame, sj.read_dataset(frame[frame.town != "c"], ["level", "code"])):
        assert sj.importances(model, KEY, source).idxmax().to_dict() == {
            "level": "size",
            "code": "town",
        }


def test_known_labels_are_kept_and_must_share_the_tables_index(frame):
    model, known = fitted(frame, LABELS), pd.DataFrame({"code": [7, None] * 30}, frame.index)
    told = sj.predict(model, frame, known=known)
    assert (told["code"].iloc[::2] == 7).all() and (told["code"] == frame["code"]).iloc[1::2].all()
    with refused("8", "not a class"):
        sj.predict(model, frame, known=known.assign(code=8))
    with refused("index"):
        sj.predict(model, frame, known=known.sort_index())


def test_importances_need_two_rows_and_a_label(caplog):
    rows = table(9 * CODE + NOISE[::-1]).assign(w=CODE[::-1])
    model = fitted(rows, ["y", "w"])
    with refused("2 rows"):
        sj.importances(model, KEY, rows[:1])
    found = sj.importances(model, KEY, rows.assign(w=None))
    assert found["w"].isna().all() and found["y"]["c"] > 0.1 and noticed(caplog, "NaN", "'w'")


def test_scores_match_columns_by_name_and_refuse_class_numbers():
    polars = pytest.importorskip("polars")
    truth = pd.DataFrame({"a": ["x", "y"], "b": [1, 2]})
    assert sj.macro_f1(truth, polars.DataFrame({"b": ["1", "2"], "a": ["x", "y"]})) == 1
    with refused("class numbers"):
        sj.exact_match(np.array([[0], [1]]), truth[["b"]].astype(str))


def test_scores_refuse_frames_whose_names_or_indexes_differ():
    truth = pd.DataFrame({"a": ["x", "y"], "b": ["u", "v"]})
    assert sj.exact_match(truth, pd.DataFrame(truth.to_numpy())) == 1
    with refused("guess", "column"):
        sj.exact_match(truth, truth.rename(columns={"a": "guess"}))
    with refused("index"):
        sj.exact_match(truth, truth[::-1])


def test_classes_that_only_look_alike_do_not_score_alike():
    found = sj.exact_match([["3.10"], ["01"], ["x "]], [["3.1"], ["1"], ["x"]])
    assert found == pytest.approx(1 / 3)


def test_predicted_tags_and_folded_classes_still_score_once_stored(tmp_path):
    table = pd.DataFrame(
        {"f": list("abc") * 4, "ok": ["Yes", "no", "yes"] * 4, "t": ["q|p", "q", "r"] * 4}
    )
    data = sj.read_dataset(table, ["ok", "t"], tags={"t": "|"}, case="fold")
    found = sj.predict(sj.fit(METHOD, KEY, data), table)
    assert json.loads(json.dumps(found.attrs)) and found["t"].tolist()[:3] == ["p|q", "q", "r"]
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
