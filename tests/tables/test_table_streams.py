"""A row is read the same way whatever piece of a file it comes in."""

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY
from tests.tables.helpers import CODE, METHOD, chances, fitted, says, slem, table

N = 40_000  # two pieces of Parquet; with `PAD`, of CSV too
ROWS = np.arange(N)
SHUFFLED = np.random.default_rng(0).permutation(N)
PAD = "x" * 400


def but(column, value, row=N - 7):
    column = list(column)
    column[row] = value
    return column


def assert_streams_as_it_reads(path, rows, labels="y", **options):
    data = sj.read_dataset(path, labels, **options)
    whole = sj.fit(METHOD, KEY, data)
    streamed = sj.fit(METHOD, KEY, sj.read_batches(path, labels, **options))
    assert (streamed.feature_names, streamed.class_names) == (data.feature_names, data.class_names)
    np.testing.assert_allclose(chances(streamed, rows), chances(whole, rows), atol=0.02)
    return data


@pytest.mark.parametrize("path", ["t.csv", "t.parquet"])
def test_batches_type_each_column_as_the_whole_table_does(path):
    columns = {  # the cells, and how many columns of x they give
        "row": (ROWS + 1, 0),
        "asked": (ROWS, 1),
        "skips": (but(ROWS, N, -1), 1),
        "user_id": (7 * SHUFFLED, 0),
        "twice_id": (but(SHUFFLED, SHUFFLED[2000]), 1),
        "name": ([f"n{i}" for i in SHUFFLED], 0),
        "town": ([f"t{i % 50}" for i in SHUFFLED], 50),
        "zip": (but(["007", "120"] * (N // 2), "450"), 3),
        "k": (but(ROWS % 2, 5), 3),
        "dose": (but([None] * N, 1.5), 1),
        "ok": (but((ROWS % 3 == 0).tolist(), None), 1),
        "t": (but([f"t{i % 5};u{i % 7}" for i in ROWS], "z"), 13),
    }
    rows = pd.DataFrame({name: cells for name, (cells, _) in columns.items()})
    rows = rows.assign(pad=PAD, y=ROWS % 2)
    rows.to_csv(path, index=False) if path == "t.csv" else rows.to_parquet(path)
    options = {"numeric": "asked", "categorical": "k", "tags": {"t": ";"}, "ignore": "pad"}
    data = assert_streams_as_it_reads(path, rows[:60], **options)
    owners = [name.split("=")[0] for name in data.feature_names]
    assert {name: owners.count(name) for name in columns} == {
        name: width for name, (_, width) in columns.items()
    }


def test_batches_keep_parquets_declared_categories_and_lists():
    rows = pd.DataFrame(
        {
            "grade": pd.Categorical(np.array(["1", "2"])[ROWS % 2], ["2", "1", "3"]),
            "land": pd.Categorical(np.array(["NA", "DE", "FR"])[ROWS % 3]),
            "topics": [["p", "q"], ["q"], None, []] * (N // 4),
            "y": pd.Categorical(np.array(["low", "high"])[ROWS % 2], ["low", "high"]),
        }
    )
    rows.to_parquet("t.parquet")
    data = assert_streams_as_it_reads("t.parquet", rows[:60])
    assert {"grade=1", "land=NA", "topics=p"} < set(data.feature_names)
    assert data.class_names == (("low", "high"),)


def test_batches_see_past_blank_rows_and_learn_from_partly_labelled_ones():
    lines = [f"{i},{'ab'[i % 2]},{PAD[:150]},{i % 2},{i % 2}" for i in ROWS]
    lines[-900:-300] = [f"{i},late,,2," for i in ROWS[-900:-300]]
    lines[-200], lines[-100] = f"{N - 200},never,,,", lines[-100] + "\n,,,,"
    with open("t.csv", "w") as file:
        file.write("\n".join(["row,town,pad,y,w", *lines]))
    model = sj.fit(METHOD, KEY, sj.read_batches("t.csv", ["y", "w"], ignore="pad"))
    names = sj.read_dataset("t.csv", ["y", "w"], ignore="pad").feature_names
    assert model.feature_names == names == ("town=a", "town=b", "town=late")
    assert sj.predict(model, pd.DataFrame({"town": ["a", "b", "late"]}))["y"].astype(
        int
    ).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("trained", "proof", "unclear"),
    [
        (["1.5", "900.5"], "2,5", "1,234"),
        (["2024-02-01", "2024-01-03"], "25/02/2024", "01/02/2024"),
    ],
)
def test_what_an_early_row_proves_holds_for_the_later_pieces(trained, proof, unclear):
    """Read the other way, as 1234 or as January 2, the unclear cells would be of class 1."""
    table(trained * 30)[["c", "y"]].to_csv("old.csv", index=False)
    sj.save(fitted("old.csv"), "m.npz")
    pd.DataFrame({"c": but([unclear] * 8000, proof, 3), "pad": PAD}).to_csv("new.csv", index=False)
    assert slem("predict", "m.npz", "new.csv", "-o", "out.csv") == 0
    assert pd.read_csv("out.csv")["y"].drop(3).tolist() == [0] * 7999


def test_dates_in_a_piece_before_any_proof_are_refused(capsys):
    sj.save(fitted(table(["2024-02-01", "2024-01-03"] * 30)[["c", "y"]]), "m.npz")
    pd.DataFrame({"c": but(["01/02/2024"] * N, "25/02/2024")}).to_parquet("new.parquet")
    assert slem("predict", "m.npz", "new.parquet") == 1
    assert says(capsys.readouterr().err, "'c'", "dates")


def test_the_decimal_mark_travels_with_the_model(capsys):
    table(["4.001", "5.126"] * 30)[["c", "y"]].to_csv("t.csv", index=False)
    assert sj.read_dataset("t.csv", "y", decimal=",").x[:2, 0].tolist() == [4001, 5126]
    sj.save(fitted("t.csv", decimal=","), "m.npz")
    assert slem("predict", "m.npz", "t.csv") == 0
    assert capsys.readouterr().out.split() == ["y", *map(str, CODE)]


def test_an_embedding_is_streamed_saved_and_predicted_from(capsys):
    vectors = np.random.default_rng(0).normal(size=(60, 3)) + 9 * CODE[:, None]
    table(list(vectors.astype("f4"))).to_parquet("t.parquet")
    sj.save(model := sj.fit(METHOD, KEY, sj.read_batches("t.parquet", "y")), "m.npz")
    assert slem("predict", "m.npz", "t.parquet") == 0
    assert capsys.readouterr().out.split() == ["y", *map(str, CODE)]
    with pytest.raises(ValueError, match="'c'.*3 numbers"):
        sj.predict(model, table(list(vectors[:, :1])))
