import json
import logging

import jax
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY

LINEAR = sj.SLEM(regressor=sj.LinearRidge(), calibrate=True)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    rng = np.random.default_rng(0)
    size, kind = rng.normal(size=64), rng.choice([7, 2**60, 2**60 + 1], 64)
    rows = pd.DataFrame({"size": size, "kind": pd.Categorical(kind)})
    labels = {"big": size > 0, "grade": kind % 2 + 3, "name": np.where(size > 1, "a", "b")}
    path = tmp_path_factory.mktemp("served") / "model.npz"
    sj.save(sj.fit(LINEAR, KEY, sj.read_dataset(rows.assign(**labels), list(labels))), path)
    return sj.load(path), rows


def test_dicts_get_what_a_frame_gets_as_plain_values(served):
    model, rows = served
    requests = rows.to_dict("records")
    expected = sj.predict(model, rows).to_dict("records")
    assert json.loads(json.dumps(sj.predict(model, requests))) == expected
    assert sj.predict(model, requests[3]) == expected[3]
    # A gap in one row must not turn another's whole number into a float.
    with_gap = [*requests, {"size": None, "kind": None}]
    assert sj.predict(model, with_gap)[:-1] == expected
    assert sj.predict(model, requests[0], known={"name": "a"})["name"] == "a"
    assert sj.predict(model, []) == []


def test_a_misspelt_key_is_refused_in_any_row(served):
    model, rows = served
    good = rows.to_dict("records")[0]
    with pytest.raises(ValueError, match=r"row 1 lacks 'size'.*did you mean 'sise'"):
        sj.predict(model, [good, {"sise": 1.0, "kind": 7}])
    with pytest.raises(TypeError, match="every row must be a dict"):
        sj.predict(model, [good, 5])
    with pytest.raises(ValueError, match="A dict is one row"):
        sj.predict(model, rows.to_dict("list"))


@pytest.mark.parametrize("answer", [sj.predict, sj.predict_proba, sj.predict_sets])
def test_two_programs_serve_every_batch_size(served, answer, caplog):
    model, rows = served
    requests = rows.to_dict("records") * 40
    for size in (1, 1000):
        answer(model, requests[:size])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        answers = [answer(model, requests[:size]) for size in (2, 33, 64, 65, 513, 2500)]
    assert "Compiling" not in caplog.text
    if answer is sj.predict_proba:
        np.testing.assert_allclose(answers[-1][0][-64:], np.roll(answers[2][0], -4, 0), atol=1e-5)
