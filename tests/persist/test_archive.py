import dataclasses
import json
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.persist import archive
from tests.persist import frozen_problems
from tests.problems import KEY, problem

FROZEN = Path(__file__).with_name("version_1")
"""Files written by the first release. They are never regenerated: every release must read them."""


def own_apply(params, x):
    return x @ params["w"] + params["b"][0]


@pytest.mark.parametrize("name", ["slem", "slem_nystrom", "auto", "ilf", "neural", "own_network"])
@pytest.mark.newest
def test_version_1_files_predict_what_they_did(name):
    model = sj.load(FROZEN / f"{name}.npz", apply=own_apply if name == "own_network" else None)
    rows, expected = pd.read_csv(FROZEN / "rows.csv"), pd.read_csv(FROZEN / f"{name}.csv")
    labels = sj.predict(model, rows)
    assert labels.to_dict("list") == expected.iloc[:, :3].to_dict("list")
    np.testing.assert_allclose(
        np.hstack(sj.predict_proba(model, rows)), expected.iloc[:, 3:], atol=2e-4
    )


@pytest.mark.parametrize("name", ["portfolio", "slem", "ilf", "neural"])
@pytest.mark.newest
def test_version_2_files_predict_what_they_did(name):
    folder, rows = FROZEN.with_name("version_2"), pd.read_csv(FROZEN / "rows.csv")
    model, expected = sj.load(folder / f"{name}.npz"), pd.read_csv(folder / f"{name}.csv")
    assert sj.predict(model, rows).to_dict("list") == expected.iloc[:, :3].to_dict("list")
    found = np.hstack([*sj.predict_proba(model, rows), *sj.predict_sets(model, rows)])
    np.testing.assert_allclose(found, expected.iloc[:, 3:], atol=2e-4)


VERSION_3 = FROZEN.with_name("version_3")


@pytest.mark.parametrize("name", [p.stem[:-8] for p in sorted(VERSION_3.glob("*_answers.npz"))])
@pytest.mark.newest
def test_version_3_files_give_the_answers_that_they_gave(name):
    model = sj.load(VERSION_3 / f"{name}.npz", apply=own_apply)
    as_text = {"dtype": str, "keep_default_na": False}
    rows = pd.read_csv(VERSION_3 / "rows.csv")
    if name == "columns":
        rows = pd.read_csv(VERSION_3 / "columns_rows.csv", **as_text)
    expected = np.load(VERSION_3 / f"{name}_answers.npz")
    labels = pd.read_csv(VERSION_3 / f"{name}.csv", **as_text)
    assert sj.predict(model, rows).astype(str).to_dict("list") == labels.to_dict("list")
    found = np.hstack(sj.predict_proba(model, rows))
    np.testing.assert_allclose(found, expected["probabilities"], atol=2e-4)
    logs = frozen_problems.log_chances(sj.predict_joint(model, rows), len(rows))
    np.testing.assert_allclose(np.exp(logs), np.exp(expected["log_chances"]), atol=2e-4)
    if "sets" in expected:
        np.testing.assert_array_equal(np.hstack(sj.predict_sets(model, rows)), expected["sets"])


HEADS = np.load(VERSION_3 / "heads.npz")


@pytest.mark.parametrize("name", frozen_problems.heads(HEADS))
def test_the_same_arguments_build_a_head_that_reads_outputs_alike(name):
    key, space, options = frozen_problems.heads(HEADS)[name]
    head, outputs = sj.Head(key, space, **options), HEADS[f"{name}.outputs"]
    found = {
        "bias": head.bias,
        "log_probabilities": np.hstack(head.log_probabilities(outputs)),
        "log_chances": frozen_problems.log_chances(head.joint(outputs), len(outputs)),
    }
    for part, values in found.items():
        np.testing.assert_allclose(values, HEADS[f"{name}.{part}"], atol=5e-3, err_msg=part)


def test_a_file_with_two_lists_of_columns_reads_tables_as_it_did(tmp_path):
    """Its table had text, dates, tags, gaps and a number far from zero."""
    folder = FROZEN.with_name("version_2")
    rows, expected = pd.read_csv(folder / "columns_rows.csv"), pd.read_csv(folder / "columns.csv")
    old = sj.load(folder / "columns.npz")
    sj.save(old, tmp_path / "m")
    for model in (old, sj.load(tmp_path / "m")):
        assert sj.predict(model, rows).to_dict("list") == expected.iloc[:, :3].to_dict("list")
        found = np.hstack(sj.predict_proba(model, rows))
        np.testing.assert_allclose(found, expected.iloc[:, 3 : 3 + found.shape[1]], atol=2e-4)
        with pytest.raises(ValueError, match="'note', 'remark'.* no place for text"):
            sj.predict(model, np.zeros((1, len(model.feature_names))))


def test_an_older_file_reads_what_it_read_rightly_and_refuses_what_it_garbled(tmp_path):
    """Its release skipped emoji, and learned the words of bytes from Python's escapes."""
    folder = FROZEN.with_name("version_2")
    rows, old = pd.read_parquet(folder / "cells_rows.parquet"), sj.load(folder / "cells.npz")
    as_seen = rows.assign(
        blob=rows.blob.map(str), note=rows.note.str.replace("[👍👎]", "", regex=True)
    )
    sj.save(old, tmp_path / "m")
    for model in (old, sj.load(tmp_path / "m")):
        found = sj.predict_proba(model, as_seen)[0][1:]  # it missed the first row's date, in GMT
        np.testing.assert_allclose(found, pd.read_csv(folder / "cells.csv")[1:], atol=1e-5)
        with pytest.raises(ValueError, match="'blob' holds bytes.*fit the model again"):
            sj.predict(model, rows)


def test_a_version_1_model_can_be_saved_again(tmp_path):
    rows, model = pd.read_csv(FROZEN / "rows.csv"), sj.load(FROZEN / "auto.npz")
    sj.save(model, tmp_path / "m")
    assert sj.probability_table(sj.load(tmp_path / "m"), rows).equals(
        sj.probability_table(model, rows)
    )
    assert model.grouping.groups and model.ridge > 0 and model.relevances.sum() == pytest.approx(1)


def test_a_new_process_predicts_exactly_the_same_even_in_float64(tmp_path, x64):
    x, y = problem(dtype=np.float64)
    model = sj.fit(sj.SLEM(), KEY, x, y)
    sj.save(model, tmp_path / "model.npz")
    np.save(tmp_path / "x.npy", x)
    code = (
        "import numpy as np, slem_jax as sj;"
        "np.save('p.npy', np.hstack(sj.predict_proba(sj.load('model.npz'), np.load('x.npy'))))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(
        np.load(tmp_path / "p.npy"), np.hstack(sj.predict_proba(model, x))
    )


def test_an_own_network_needs_its_apply_and_plain_parameters(tmp_path):
    with pytest.raises(ValueError, match="apply=apply"):
        sj.load(FROZEN / "own_network.npz")
    model, path = sj.load(FROZEN / "own_network.npz", apply=own_apply).inner, tmp_path / "m"
    narrow = model.params | {"w": model.params["w"].astype(jnp.bfloat16)}
    sj.save(dataclasses.replace(model, params=narrow), path)
    with pytest.raises(ValueError, match="cannot save a set"):
        sj.save(dataclasses.replace(model, params={1}), path)
    assert sj.load(path, apply=own_apply).params["w"].dtype == jnp.bfloat16


def test_bad_files_are_refused(tmp_path, monkeypatch):
    good, path = dict(np.load(FROZEN / "slem.npz")), tmp_path / "m.npz"
    newer = json.loads(good["header"].tobytes()) | {"version": 5, "model": "anything"}
    cases = [
        ({"a": 1}, "not a slem_jax model"),
        (good | {"array_1": np.zeros((2, 2, 2))}, "damaged"),
        (good | {"array_1": np.array([object()])}, "damaged"),
        (
            good | {"header": np.frombuffer(json.dumps(newer).encode(), np.uint8)},
            "version 5.*upgrade",
        ),
    ]
    for entries, message in cases:
        np.savez(path, **entries)
        with pytest.raises(ValueError, match=message):
            sj.load(path)
    for content in (b"", b"a,b\n", (FROZEN / "slem.npz").read_bytes()[:-99]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a slem_jax model, or it is damaged or cut short"):
            sj.load(path)
    monkeypatch.setattr(archive, "MAX_UNPACKED", 2**20)
    np.savez_compressed(path, **good | {"array_1": np.zeros(2**18)})
    with pytest.raises(ValueError, match="when unpacked, past the limit"):
        sj.load(path)


def test_a_kill_during_the_write_leaves_the_earlier_model_whole(tmp_path):
    earlier, path = (FROZEN / "slem.npz").read_bytes(), tmp_path / "m.npz"
    path.write_bytes(earlier)
    code = (
        "import os, sys; from slem_jax.cli.app import main;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "main(['fit', 'penguins', '--method', 'slem', '-o', sys.argv[1]])"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == earlier


def test_the_changelogs_reader_opens_pickled_heads_and_save_keeps_them(tmp_path):
    text = (Path(__file__).parents[2] / "CHANGELOG.md").read_text("utf-8")
    names = {}
    exec(text[text.index("import pickle") : text.index('with open("head.pickle"')], names)
    with (VERSION_3 / "heads.pickle").open("rb") as file:
        heads = names["OldHeads"](file).load()
    assert len(heads) > 1
    for name, old in heads.items():
        sj.save(old, tmp_path / "head")
        head, outputs = sj.load(tmp_path / "head"), HEADS[f"{name}.outputs"]
        found = frozen_problems.log_chances(head.joint(outputs), len(outputs))
        np.testing.assert_allclose(found, HEADS[f"{name}.log_chances"], atol=1e-4)


def test_a_codebook_is_saved(tmp_path):
    codebook, y = sj.make_codebook(KEY, sj.LabelSpace((3, 2, 4))), problem()[1]
    sj.save(codebook, tmp_path / "c")
    np.testing.assert_array_equal(sj.decode(sj.load(tmp_path / "c"), sj.encode(codebook, y)), y)
