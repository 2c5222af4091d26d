"""A row is read the same way whatever file, frame or batch it comes in."""

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.cli.tables import table_chunks
from slem_jax.data.advice import Tally
from slem_jax.data.coding import code_new_rows
from slem_jax.data.reading import ENCODING, open_table, read_file

N = 3000
ROWS = np.arange(N)
SHUFFLED = np.random.default_rng(0).permutation(N)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("slem_jax.data.limits.CHUNK_ROWS", 128)
    monkeypatch.setattr("slem_jax.data.streams.SAMPLE_CELLS", 120)


def but(column, value, row=N - 7):
    column = list(column)
    column[row] = value
    return column


def write(table, path):
    table.to_csv(path, index=False) if path.suffix == ".csv" else table.to_parquet(path)
    return path


def assert_streams_as_it_reads(path, labels="y", **options):
    data = sj.read_dataset(path, labels, **options)
    batches = sj.read_batches(path, labels, **options)
    assert batches.frontend.names == data.schema.names
    rows = batches.gather()
    np.testing.assert_allclose(rows.x, data.inputs(), 1e-6)
    np.testing.assert_array_equal(rows.y, data.y)
    return data


COLUMNS = {  # the column's name, its cells, the options, and how many columns of x it gives
    "counter": ("row", ROWS + 1, {}, 0),
    "counter asked for": ("row", ROWS, {"numeric": "row"}, 1),
    "count that skips": ("row", but(ROWS, N, -1), {}, 1),
    "id": ("user_id", 7 * SHUFFLED, {}, 0),
    "id with a duplicate": ("user_id", but(SHUFFLED, SHUFFLED[2000]), {}, 1),
    "identifier": ("name", [f"n{i}" for i in SHUFFLED], {}, 0),
    "many categories": ("town", [f"t{i % 900}" for i in ROWS], {}, 900),
    "rare code": ("zip", but(["007", "120"] * (N // 2), "450"), {}, 3),
    "rare number as a category": ("k", but(ROWS % 2, 5), {"categorical": "k"}, 3),
    "one value": ("dose", but([None] * N, 1.5), {}, 1),
    "truth with a gap": ("ok", but((ROWS % 3 == 0).tolist(), None), {}, 1),
    "rare tag": (
        "t",
        but([";".join(f"t{bit}" for bit in range(12) if (i + 1) >> bit & 1) for i in ROWS], "z"),
        {"tags": {"t": ";"}},
        13,
    ),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("case", COLUMNS)
def test_batches_type_a_column_as_the_whole_table_does(case, suffix, tmp_path):
    name, cells, options, width = COLUMNS[case]
    table = pd.DataFrame({name: cells, "a": SHUFFLED / 8, "y": ROWS % 2})
    data = assert_streams_as_it_reads(write(table, tmp_path / f"t.{suffix}"), **options)
    assert len(data.feature_names) == width + 1


def test_batches_keep_parquets_declared_categories_and_lists(tmp_path):
    table = pd.DataFrame(
        {
            "grade": pd.Categorical(np.array(["1", "2"])[ROWS % 2], ["2", "1", "3"]),
            "land": pd.Categorical(np.array(["NA", "DE", "FR"])[ROWS % 3]),
            "topics": [["p", "q"], ["q"], None] * (N // 3),
            "y": pd.Categorical(np.array(["low", "high"])[ROWS % 2], ["low", "high"]),
        }
    )
    data = assert_streams_as_it_reads(write(table, tmp_path / "t.parquet"))
    assert {"grade=1", "land=NA", "topics=p"} < set(data.feature_names)
    assert data.class_names == (("low", "high"),)


def test_batches_see_past_blank_rows_and_rows_that_lack_a_label(tmp_path):
    lines = [f"{i},{'ab'[i % 2]},{i % 2}" for i in ROWS]
    lines[2000], lines[2500] = "2000,late,", "2500,late,1\n,,"
    (path := tmp_path / "t.csv").write_text("\n".join(["row,town,y", *lines]))
    assert assert_streams_as_it_reads(path).feature_names == ("town=a", "town=b", "town=late")


@pytest.mark.parametrize("rows", [30, 128, 300])
@pytest.mark.parametrize("index", [pd.RangeIndex, np.arange], ids=["ends alone", "stored"])
def test_a_named_parquet_index_is_a_column_at_any_length(index, rows, tmp_path):
    table = pd.DataFrame({"a": 1.5}, pd.Index(index(10, 10 + 2 * rows, 2), name="depth"))
    table.to_parquet(path := tmp_path / "t.parquet")
    for streaming in (False, True):
        pieces = read_file(path, ENCODING, streaming=streaming)
        assert [cell for piece in pieces for cell in piece["depth"].cells()] == list(table.index)
    table.rename_axis(None).to_parquet(path)
    assert all(list(piece.names) == ["a"] for piece in read_file(path, ENCODING, streaming=True))


@pytest.mark.parametrize(
    ("trained", "early", "late", "first"),
    [
        (["1.5", "2.5"], "1,234", "2,5", 1.234),
        (["2024-01-30", "2024-02-01"], "01/02/2024", "25/02/2024", 1),  # a day past the median
    ],
)
def test_what_a_late_row_shows_holds_for_the_early_pieces(trained, early, late, first, tmp_path):
    table = pd.DataFrame({"v": trained, "y": [0, 1]})
    schema = sj.read_dataset(write(table, tmp_path / "old.csv"), "y").schema
    path = write(pd.DataFrame({"v": but([early] * N, late), "b": 0}), tmp_path / "new.csv")
    pieces = table_chunks(str(path), schema, ENCODING, None)
    x = np.vstack([code_new_rows(piece, schema, Tally()) for piece in pieces])
    np.testing.assert_array_equal(x, code_new_rows(open_table(path)[0], schema, Tally()))
    assert x[0, 0] == first


def test_a_value_is_read_alike_whatever_stands_beside_it():
    table = pd.DataFrame({"n": 2**62 + np.arange(4), "note": ["5", "5", "0", "0"], "y": [0, 1] * 2})
    _, _, frontend = sj.read_dataset(table, "y", text="note").describe()
    alone = frontend.read(pd.DataFrame({"n": [str(2**62 + 3)], "note": [5]}))
    beside = frontend.read(pd.DataFrame({"n": [str(2**62 + 3), "inf"], "note": [5, None]}))
    np.testing.assert_array_equal(alone, beside[:1])
    np.testing.assert_array_equal(alone, [[3, 1, np.nan]])  # the origin is rounded to 2**62
