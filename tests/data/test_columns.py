"""Column types, and values that mean the same however they travel."""

import dataclasses
import datetime
import itertools
from decimal import Decimal

import jax
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.data.advice import Tally
from slem_jax.data.coding import code_new_rows
from slem_jax.data.columns.date import _seconds
from slem_jax.data.frontend import TableFrontend
from slem_jax.data.label_coding import code_labels, name_labels
from slem_jax.data.reading import open_table
from slem_jax.estimators import SLEMClassifier
from slem_jax.persist.tree import flatten, rebuild
from tests.problems import KEY

METHOD = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), decoder="projection")
CODE = np.arange(12) % 2
DAYS = pd.Series(pd.to_datetime(["2024-01-31", "2024-03-01"])[CODE])
FAMILIES = {
    "numbers": [
        *(
            pd.Series(CODE).astype(kind)
            for kind in (int, "f4", bool, "Int8", "boolean", "category")
        ),
        *(pd.Series(CODE).astype(kind) for kind in ("int64[pyarrow]", "Sparse[int]", str)),
        *(pd.Series(map(kind, CODE.tolist()), dtype=object) for kind in (Decimal, np.int16)),
    ],
    "fractions": [pd.Series(CODE + 0.1).astype(kind) for kind in (float, "f4", "Float64", str)],
    "dates": [DAYS, DAYS.dt.date, DAYS.astype(str), DAYS.dt.to_period("D")],
    "durations": [DAYS - DAYS[0], (DAYS - DAYS[0]).astype(str)],
    "intervals": [pd.Series(pd.cut(CODE, edges)) for edges in ([-1, 0, 1], [-1.0, 0.0, 1.0])],
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"categorical": "a"}], ids=["found", "categorical"])
def test_any_form_of_a_value_reads_as_any_other(family, options, tmp_path):
    """Equal inputs to a model are equal predictions, so no model is fitted."""
    sources = [pd.DataFrame({"a": column, "y": column}) for column in FAMILIES[family]]
    for index, frame in enumerate(list(sources)):
        frame.to_csv(path := tmp_path / f"{index}.csv", index=False)
        sources.append(path)
    tables = [open_table(source)[0] for source in sources]
    for source in sources:
        data = sj.read_dataset(source, "y", **options)
        saved = rebuild(flatten(data.schema, []), [], None, 2)
        for schema, table in itertools.product((data.schema, saved), tables):
            np.testing.assert_allclose(code_new_rows(table, schema, Tally()), data.inputs(), 1e-6)
            np.testing.assert_array_equal(code_labels(table, schema, Tally()), data.y)
        answer = pd.DataFrame(name_labels(data.y, saved))
        assert all(sj.exact_match(f[["y"]], answer) == 1 for f in sources[: len(sources) // 2])


def test_scores_match_columns_by_name_and_refuse_class_numbers():
    polars = pytest.importorskip("polars")
    truth = pd.DataFrame({"a": ["x", "y"], "b": [1, 2]})
    assert sj.macro_f1(truth, polars.DataFrame({"b": ["1", "2"], "a": ["x", "y"]})) == 1
    with pytest.raises(ValueError, match="class numbers"):
        sj.exact_match(np.array([[0], [1]]), truth[["b"]].astype(str))


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%y %H:%M",
        "%d/%m/%Y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%A, %B %d, %Y %H:%M",
    ],
)
def test_dates_agree_with_the_standard_library(pattern):
    for minutes in np.random.default_rng(0).integers(0, 3e7, 50).tolist():
        moment = datetime.datetime.fromtimestamp(60 * minutes, datetime.UTC)
        assert _seconds(moment.strftime(pattern), "dmy", True) == 60 * minutes
    assert _seconds("1970-01-01 02:00:00+01:00", None, True) == 3600


def test_dates_of_unknown_order_are_not_guessed(caplog):
    table = pd.DataFrame({"day": ["01/02/2024", "03/02/2024"], "y": ["a", "b"]})
    assert sj.read_dataset(table, "y").schema.columns[0].levels and "--dates 'dmy'" in caplog.text
    assert np.ptp(sj.read_dataset(table, "y", dates="dmy").inputs()[:, 0]) == 2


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
    assert data.cells.coded is None and data.label_names[-2:] == ("topics=p", "topics=q")
    sj.save(sj.fit(METHOD, KEY, data), tmp_path / "m")
    model = sj.load(tmp_path / "m")
    scores = sj.dimension_scores(new[labels], sj.predict(model, new))
    assert scores.min() > 0.9
    assert sj.dimension_scores(new[labels], sj.predict(model, new.drop(columns="note")))[0] < 0.6

    # A fold learns its words and its categories' effects from its own training rows.
    folds = np.arange(len(table)) % 2
    result = sj.cross_validate(METHOD, KEY, data, folds=folds)
    alone = sj.fit(METHOD, KEY, data.take(folds == 1))
    held = sj.predict_proba(alone, table[folds == 0])
    np.testing.assert_allclose(result.probabilities[4][folds == 0], held[4], atol=2e-3)


def test_a_training_row_never_sees_its_own_label_in_its_categorys_effect():
    from slem_jax._core.rows import Rows
    from slem_jax.features.encoding import Encoder, Items, encode_rows

    rng = np.random.default_rng(0)
    x, y = rng.integers(500, size=(1000, 1)).astype("f4"), rng.integers(2, size=(1000, 1))
    encoder = Encoder(1, (), ((0, Items(1, 500, 2)),))
    encoding, rows = encode_rows(encoder, Rows(x, y, np.ones(1000, "f4")), sj.LabelSpace([2]))
    crossed, naive = (np.corrcoef(own[:, 3], y[:, 0])[0, 1] for own in (rows.x, encoding(x)))
    assert abs(crossed) < 0.1 and naive > 0.5


def test_the_plain_array_keeps_its_columns_and_still_predicts():
    days = ["2024-01-06", "2024-01-08", "2024-02-03"] * 20
    table = pd.DataFrame({"day": days, "n": 1e9 + np.arange(60) / 8, "y": ["a", "b", "a"] * 20})
    data = sj.read_dataset(table, "y")
    assert data.feature_names == (*(f"day={day}" for day in days[:3]), "n")
    frontend = TableFrontend(data.schema)
    np.testing.assert_allclose(frontend.read(data.x), data.inputs())
    np.testing.assert_allclose(jax.jit(frontend.read)(data.x)[:, :-1], data.inputs()[:, :-1], 1e-5)
    fewer = dataclasses.replace(data, coded=data.coded[:9], y=data.y[:9])
    np.testing.assert_allclose(fewer.inputs(), data.inputs()[:9])


def test_the_decimal_mark_travels_with_the_schema(tmp_path):
    (path := tmp_path / "t.csv").write_text("n,y\n5.126,a\n4.001,b\n")
    data = sj.read_dataset(path, "y", decimal=",")
    assert code_new_rows(open_table(path)[0], data.schema, Tally()).tolist() == [[5126], [4001]]


def test_advice_suits_its_reader_and_too_many_classes_are_refused_when_read():
    with pytest.raises(ValueError, match=r"\.str\.lower") as error:
        SLEMClassifier().fit(pd.DataFrame({"a": ["Up", "up"]}), [0, 1])
    assert "case=" not in str(error.value)
    wide = pd.DataFrame({f"c{j}": pd.Categorical([0, 1], range(1000)) for j in range(22)})
    with pytest.raises(ValueError, match="21,000 classes"):
        sj.read_dataset(wide, list(wide)[1:])


def test_classes_that_only_look_alike_stay_apart_and_folded_ones_score_alike():
    assert sj.exact_match([["3.10"], ["01"], ["x "]], [["3.1"], ["1"], ["x"]]) == pytest.approx(
        1 / 3
    )
    truth = pd.DataFrame({"a": ["x", "y"], "b": ["u", "v"]})
    assert sj.exact_match(truth, truth[["b", "a"]].rename(columns={"a": "guess"})) == 1
    table = pd.DataFrame(
        {
            "f": pd.Categorical(np.array(["a", "a "])[CODE]),
            "typed": ["Yes", "no", "yes", "no"] * 3,
            "listed": [[1.0, None], [2]] * 6,
        }
    )
    data = sj.read_dataset(table, ["typed", "listed"], case="fold")
    found = sj.predict(sj.fit(METHOD, KEY, data), table)
    assert data.label_names[1:] == ("listed=1", "listed=2")
    assert sj.exact_match(table[["typed", "listed"]], found) == 1


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["24-03-15", "24-04-02", "25-04-28"], {}, None),
        (["24-03-15", "24-04-02", "25-04-28"], {"dates": "ymd"}, "2024-03-15"),
        (["24-03-15", "25-04-15", "02-04-16"], {}, "2015-03-24"),
        (["1.13.10", "2.14.11", "1.20.12"], {}, None),
        (["45:10", "1:02:03", "59:59"], {}, None),
    ],
)
def test_what_only_resembles_a_date_is_not_misread(cells, options, first):
    data = sj.read_dataset(pd.DataFrame({"d": cells * 4, "y": CODE}), ["y"], **options)
    dated = type(data.schema.columns[0]).__name__ == "Date"
    assert (str(np.int64(data.cells.values[0][0]).astype("M8[s]"))[:10] if dated else None) == first


def test_new_dates_in_the_other_order_are_refused():
    table = pd.DataFrame({"d": ["25/03/2024", "01/04/2024"] * 6, "y": CODE})
    model = sj.fit(METHOD, KEY, sj.read_dataset(table, ["y"]))
    with pytest.raises(ValueError, match="order mdy, where dmy is expected"):
        sj.predict(model, pd.DataFrame({"d": ["03/25/2024", "04/01/2024"]}))
