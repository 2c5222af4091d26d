import io
import json
import re
from decimal import Decimal
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.cli.app import main
from slem_jax.tables.benchmarks import PENGUINS
from tests.problems import slow

TARGETS = ["species", "island", "sex"]
MODEL = Path(__file__).parents[1] / "persist" / "version_1" / "auto.npz"
ROWS = MODEL.with_name("rows.csv")


@pytest.fixture
def slem(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("slem_jax.cli.sweep.cache_dir", lambda: tmp_path / "cache")

    def run(*args, code=0):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, args)])
        out, err = capsys.readouterr()
        assert stop.value.code == code, err
        return err if code else out

    return run


@pytest.mark.slow
def test_demo_beats_the_majority_class(slem):
    line = next(line for line in slem("demo").splitlines() if line.strip().startswith("exact"))
    ours, _, _, majority = line.split()[3:]
    assert float(ours) > 0.5 > float(majority)


@pytest.mark.parametrize("method", ["slem", slow("ilf"), "br", "cp", "bcc", "esc", "gmml"])
def test_cv_prints_json(slem, method):
    out = slem(
        "cv", PENGUINS, "--labels", "species,sex", "--method", method, "--folds", 2, "--json"
    )
    scores = json.loads(out)["scores"]["hamming_score"]
    assert scores["mean"] == pytest.approx(np.mean(scores["folds"])) and scores["mean"] > 0.8


@pytest.mark.slow
def test_cv_weighs_costs(slem):
    command = ("cv", "penguins", "--method", "slem", "--folds", 2, "--json")
    plain, wary = (json.loads(slem(*command, *more)) for more in ((), ("--cost", "sex=male:99")))
    assert wary["accuracy"]["sex"] < plain["accuracy"]["sex"] - 0.05


def test_cv_prints_a_table_for_repeated_splits(slem):
    out = slem("cv", "penguins", "--method", "slem", "--set", "lam=3", "--folds", 2, "--repeats", 5)
    assert "10 folds" in out and out.count("±") == 4 and "island" in out


def test_fit_and_predict_keep_rows_and_match_columns_by_name(slem, monkeypatch):
    slem("fit", PENGUINS, "--labels", "species,island,sex", "--method", "slem", "-o", "m.npz")
    table = pd.read_csv(PENGUINS)
    table.iloc[:, ::-1].drop(columns=TARGETS).to_csv("new.csv", sep=";", decimal=",", index=False)
    monkeypatch.setattr("slem_jax.tables.limits.CHUNK_ROWS", 100)
    slem("predict", "m.npz", "new.csv", "-o", "out.csv", "--loss", "hamming", "--proba")
    found = pd.read_csv("out.csv")
    assert found[TARGETS].equals(sj.predict(sj.load("m.npz"), table, loss="hamming"))
    assert ((found["sex=male"] > 0.5) == (found["sex"] == "male")).all()


def test_users_text_stays_text(slem):
    names = ["=SUM(A1)", "[red]$x_{$\x1b[2J"]
    table = pd.DataFrame(
        {"x": np.arange(40) / 7, names[0]: ["=1+1"] * 20 + ["-1"] * 20, names[1]: ["@a", "b"] * 20}
    )
    table.to_csv("t.csv", index=False)
    labels = ("--labels", ",".join(names))
    slem("fit", "t.csv", *labels, "--method", "ilf", "-o", "m.npz")
    found = pd.read_csv(io.StringIO(slem("predict", "m.npz", "t.csv", "--proba")), dtype=str)
    assert (
        set(found["'=SUM(A1)"]) == {"'=1+1", "-1"} and not found.columns.str.startswith("=").any()
    )
    out = slem("factors", "t.csv", *labels, "--plot", "g.svg")
    assert "[red]$x_{$\\x1b[2J" in out and "[red]$x_{$" in Path("g.svg").read_text()


def test_sweep_resumes_by_itself(slem, monkeypatch, caplog):
    command = (
        "sweep",
        "penguins",
        "--lam",
        "0.01,1",
        "--gamma2",
        1,
        "--folds",
        2,
        "--plot",
        "h.png",
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            "slem_jax.evaluate.sweeps.Sweep", lambda **_: (_ for _ in ()).throw(OSError("cut"))
        )
        slem(*command, code=1)
    assert "--set lam=1 --set gamma2=1" in slem(*command) and "4 of 4 cells are done" in caplog.text
    assert Path("h.png").stat().st_size > 1000 and not list(Path("cache/sweeps").iterdir())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("cv", PENGUINS, "--labels", "speceis"), "did you mean 'species'"),
        (("cv", PENGUINS, "--labels", "sex,body_mass_g"), "looks continuous"),
        (("cv", PENGUINS), "--labels"),
        (("cv", "empty.csv", "--labels", "a"), "is empty"),
        (("cv", "absent.csv", "--labels", "a"), "no file"),
        (("cv", "penguins", "--set", "lam=1"), "not a numeric setting"),
        (("cv", "penguins", "--method", "ilf", "--set", "regressor=1"), "not a numeric setting"),
        (("fit", "penguins", "--method", "br", "-o", "m"), "cannot be saved"),
        (("fit", "empty.csv", "-o", "empty.csv"), "also an input"),
        (("fit", "penguins", "-o", "nowhere/m"), "no folder"),
        (("predict", "empty.csv", PENGUINS), "not a slem_jax model"),
        (("predict", MODEL, PENGUINS, "--known", "sexx"), "did you mean 'sex'"),
        (("predict", MODEL, ROWS, "--coverage", 90), "between 0 and 1"),
        (("predict", MODEL, ROWS, "--at-least", "exact_match"), "needs a number"),
        (("predict", MODEL, ROWS, "--at-least", "exact=0.9"), "exact_match"),
        (("predict", MODEL, ROWS, "--carry", "sex,sex"), "two columns named 'true sex'"),
        (("cv", "penguins", "--tags", "year:;"), "COLUMN=SEPARATOR"),
        (("cv", "penguins", "--tags", "year"), "COLUMN=SEPARATOR"),
        (("cv", "penguins", "-o", "both.csv", "--report", "both.csv"), "the same file"),
        (("cv", "penguins", "--never", "empty.csv", "-o", "empty.csv"), "also an input"),
        (("cv", "jura", "--ignore", "a"), "fixes its own columns"),
        (("cv", "penguins", "--group", "sex"), "is a target"),
        (("predict", MODEL, "empty.csv"), "is empty"),
        (("predict", MODEL, ROWS, "--loss", "f1"), "binary"),
    ],
)
def test_a_mistake_gets_one_line(slem, caplog, args, message):
    Path("empty.csv").touch()
    error = slem(*args, code=1)
    assert message in error and error.count("\n") == 1 and not caplog.text


@pytest.fixture
def visits():
    """Subjects with a label of their own, and a label that changes with the date."""
    rng, subject = np.random.default_rng(0), np.arange(120) % 20
    table = pd.DataFrame(rng.normal(size=(20, 3))[subject] + rng.normal(0, 0.01, (120, 3)))
    table["who"], table["day"] = subject, np.datetime64("2024-01-01") + rng.permutation(120) // 2
    table["<b>"] = np.array(["=1+1", "<i>|"])[rng.integers(2, size=20)[subject]]
    table["age"] = np.where(table["day"] < "2024-01-16", "early", "late")
    return table


def test_cv_by_group_and_by_time(slem, visits):
    visits.assign(age0=visits.index % 2).to_csv("t.csv", index=False)
    command = ("cv", "t.csv", "--labels", "<b>,age", "--method", "br", "--folds", 3, "--json")
    shuffled = json.loads(slem(*command, "--ignore", "day,who,age0"))
    grouped = json.loads(slem(*command, "--ignore", "day,age0", "--group", "who"))
    timed = json.loads(slem(*command, "--time", "day"))
    assert shuffled["accuracy"]["<b>"] > grouped["accuracy"]["<b>"] + 0.15
    # The first period is all early, so the second, which is all late, is missed in full.
    assert timed["scores"]["exact_match"]["folds"][0] == 0
    assert "there are 2" in slem("cv", "t.csv", "--labels", "<b>", "--time", "age0", code=1)
    visits.assign(day="01/02/2024").to_csv("t.csv", index=False)
    assert "line 2: '01/02/2024' does not show" in slem(*command, "--time", "day", code=1)


def test_the_report_is_one_page_in_which_names_stay_text(slem, visits):
    visits.drop(columns="day").to_csv("t.csv", index=False)
    out = slem(
        "cv", "t.csv", "--labels", "<b>,age", "--method", "ilf", "--folds", 2, "--report", "r.html"
    )
    page = Path("r.html").read_text("utf-8")
    assert "&lt;b&gt;" in page and not re.search("<b>|<i>|<script|http|src=", page)
    assert page.count("<svg") == 2 and "Importances" in page and "Dependence" in page
    assert re.search(r"(Worse|Hardly better) than that guess on 1 of . targets: 'age'", out)


def test_a_saved_model_takes_known_labels_gives_sets_and_is_scored(slem):
    out = slem("fit", "penguins", "-o", "m.npz")
    assert re.search(r"species: bill_length_mm", out)
    table = pd.read_csv(PENGUINS)
    out = slem("predict", "m.npz", PENGUINS, "--known", "sex", "--coverage", 0.95, "--proba")
    found, told = pd.read_csv(io.StringIO(out)), table["sex"].notna()
    assert found["sex"][told].equals(table["sex"][told]) and found["sex"].notna().all()
    assert found["sex set"][told].equals(table["sex"][told])
    assert all(a in b.split("|") for a, b in zip(found["island"], found["island set"]))
    joint = sj.predict_joint(sj.load("m.npz"), table, known=table[["sex"]])
    np.testing.assert_allclose(found["joint probability"], joint.top(1)[1][:, 0], rtol=1e-3)

    table.loc[:9, "species"] = "Emperor"
    table.to_csv("new.csv", index=False)
    scored = json.loads(slem("score", "m.npz", "new.csv", "--json"))
    hits = (sj.predict(sj.load("m.npz"), table) == table[TARGETS]) | table[TARGETS].isna()
    assert scored["scores"]["exact_match"] == pytest.approx(hits.all(axis=1).mean())
    assert scored["majority"]["exact_match"] < 0.2 and "majority" in slem(
        "score", "m.npz", "new.csv"
    )


def test_predictions_keep_empty_rows_carry_columns_and_give_each_notice_once(
    slem, monkeypatch, caplog
):
    rows = pd.read_csv(ROWS).head(6).assign(id="007")
    rows.iloc[[1, 4]] = None
    rows.to_csv("new.csv", index=False)
    monkeypatch.setattr("slem_jax.tables.limits.CHUNK_ROWS", 3)
    slem("predict", MODEL, "new.csv", "--carry", "id\n", "-o", "out.parquet")
    found = pd.read_parquet("out.parquet")
    assert found["id"].tolist() == ["007", "", "007"] * 2 and caplog.text.count("imputing") == 1
    assert sj.exact_match(found.drop(columns="id"), sj.predict(sj.load(MODEL), rows)) == 1
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert "also an input" in slem("predict", MODEL, "~/new.csv", "-o", "new.csv", code=1)
    assert "cannot write" in slem("predict", MODEL, "new.csv", "-o", "out.xls", code=1)


def test_carried_columns_keep_their_types(slem, monkeypatch):
    rows = pd.read_csv(ROWS).head(6)
    extra = {
        "price": [Decimal(text) for text in ("1.5", "2", "3", "12345.678", "5", "6")],
        "parts": [[], [], [], [1, 2], None, [3]],
        "share": np.full(6, 0.1, np.float32),
    }
    rows.assign(**extra).to_parquet("new.parquet")
    monkeypatch.setattr("slem_jax.tables.limits.CHUNK_ROWS", 3)
    for name in ("out.parquet", "out.csv"):
        slem("predict", MODEL, "new.parquet", "--carry", ",".join(extra), "-o", name)
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(name, columns=list(extra)) for name in ("new.parquet", "out.parquet"))
    )
    assert pd.read_csv("out.csv", dtype=str)["share"][0] == "0.1"


def read(name):
    """Read a written table so that only an empty cell is missing."""
    if name.endswith(".parquet"):
        return pd.read_parquet(name)
    reader = pd.read_excel if name.endswith(".xlsx") else pd.read_csv
    return reader(name, keep_default_na=False, na_values=[""])


@pytest.fixture
def topics(slem):
    """A file with a label of text, one of numbers and one of tags. Row 6 lacks a label."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
    on = table.to_numpy() + rng.normal(0, 0.5, (400, 3)) > 0
    table["kind"], table["grade"] = np.where(on[:, 0], "yes", "no"), 3 + 4 * on[:, 1]
    table["topics"] = [";".join(["p"] * p + ["q"] * q + ["r"] * (not p)) for _, p, q in on.tolist()]
    table["day"] = rng.permutation(400)
    table.loc[5, "kind"] = None
    table.to_csv("t.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("o.csv", ("--time", "day")),
        slow("o.xlsx", ("--repeats", 2)),
        ("o.parquet", ("--time", "day")),
    ],
)
def test_cv_writes_each_rows_answer_in_the_files_order(slem, topics, name, more):
    command = ("cv", "t.csv", "--labels", "kind,grade", "--ignore", "topics", "--method", "slem")
    slem(*command, "--folds", 2, "-o", name, *more)
    found, held = read(name), topics["kind"].notna()
    if "--time" in more:
        held &= topics["day"].where(held).rank() > held.sum() // 3
    assert found["row"].tolist() == list(range(1, 401))
    for label in ("kind", "grade"):
        assert found[f"true {label}"].astype(str).equals(topics[label].astype(str))
        assert found[label].notna().equals(held)
        checks, right = found[f"{label} leave-one-out"], found[label] == found[f"true {label}"]
        assert checks.dtype.kind == "f" and checks.notna().equals(held)
        assert right[held].mean() > 0.75 and checks[right].mean() > 0.6 > checks[~right].mean()


def test_cv_writes_what_cross_validate_gives(slem, topics):
    reading = ("t.csv", "--labels", "topics", "--tags", "topics=;", "--folds", 2, "-o", "o.csv")
    slem("cv", *reading, "--method", "slem", "--repeats", 2)
    data = sj.read_dataset("t.csv", "topics", tags={"topics": ";"})
    result = sj.cross_validate(sj.SLEM(), jax.random.key(0), data, folds=2, repeats=2)
    found = read("o.csv")
    np.testing.assert_allclose(found.filter(like="leave-one-out"), result.leave_one_out[0], 1e-5)
    assert found["topics"].str.contains("q").tolist() == (result.predictions[0, :, 1] == 1).tolist()
    slem("cv", *reading, "--method", "gmml")  # which has no probabilities
    assert list(read("o.csv")) == ["row", "true topics", "topics"]


def save_calibrated(data):
    sj.save(sj.fit(sj.SLEM(calibrate=True), jax.random.key(0), data), "m.npz")
    return sj.load("m.npz")


@pytest.mark.parametrize("name", ["o.csv", "o.xlsx", "o.parquet"])
def test_a_declined_row_is_blank_beside_its_carried_truth(slem, topics, caplog, name):
    model = save_calibrated(sj.read_dataset(topics.drop(columns="topics"), ["kind", "grade"]))
    promise = ("--at-least", "exact_match=0.75", "--carry", "kind,day", "--proba")
    slem("predict", "m.npz", "t.csv", *promise, "-o", name)
    found, expected = read(name), sj.predict(model, topics, at_least={"exact_match": 0.75})
    kept = expected["kind"].notna()
    assert 0 < kept.sum() < 400 and found["kind=yes"].notna().all()
    assert f"too unsure to promise ({400 - kept.sum()})" in caplog.text
    for column in ("kind", "grade", "joint probability"):
        assert found[column].notna().equals(kept)
    assert found["grade"][kept].tolist() == expected["grade"][kept].tolist()
    assert found["true kind"].fillna("").tolist() == topics["kind"].fillna("").tolist()


def test_a_promised_recall_turns_more_tags_on(slem, topics):
    model = save_calibrated(sj.read_dataset("t.csv", "topics", tags={"topics": ";"}))
    slem(
        "predict", "m.npz", "t.csv", "--at-least", "recall=0.98", "--carry", "topics", "-o", "o.csv"
    )
    found = read("o.csv")
    assert found["true topics"].equals(topics["topics"])
    assert found["topics"].equals(sj.predict(model, topics, at_least={"recall": 0.98})["topics"])
    assert found["topics"].str.len().sum() > sj.predict(model, topics)["topics"].str.len().sum()


@pytest.mark.parametrize("name", ["n.csv", "n.xlsx", "n.parquet"])
def test_a_column_far_outside_its_training_range_is_named_once(
    slem, topics, caplog, monkeypatch, name
):
    save_calibrated(sj.read_dataset(topics.drop(columns="topics"), ["kind", "grade"]))
    slem("predict", "m.npz", "t.csv")
    assert "far outside" not in caplog.text
    write = {"n.csv": "to_csv", "n.xlsx": "to_excel", "n.parquet": "to_parquet"}[name]
    getattr(topics.assign(b=1000 * topics["b"]), write)(name, index=False)
    monkeypatch.setattr("slem_jax.tables.limits.CHUNK_ROWS", 200)
    for command in ("predict", "score"):
        caplog.clear()
        slem(command, "m.npz", name)
        (notice,) = [line for line in caplog.messages if "far outside" in line]
        assert "'b'" in notice and "'a'" not in notice


def test_a_column_may_be_blank_throughout_a_file(slem, topics):
    save_calibrated(sj.read_dataset(topics.drop(columns="topics"), ["kind", "grade"]))
    topics.assign(c=None).to_csv("n.csv", index=False)
    assert len(slem("predict", "m.npz", "n.csv").splitlines()) == 401
