"""No key ruins a fit."""

import jax
import numpy as np
import pytest

import slem_jax as sj
from tests.problems import KEY, problem

KEYS, SPACE = jax.random.split(KEY, 20), sj.LabelSpace((3, 3, 3))
_rng = np.random.default_rng(0)
X = _rng.normal(size=(64, 4)).astype(np.float32)
Y = np.digitize(X[:, :3] + 0.5 * _rng.normal(size=(64, 3)), [1.5, 2]).astype(np.int32)


def recovered(codebook, y=Y, decoder="lomp"):
    return float(sj.exact_match(y, sj.decode(codebook, sj.encode(codebook, y), decoder)))


@pytest.fixture(scope="module")
def plain():
    return [sj.fit(sj.SLEM(decoder="lomp", redraw=False), key, X, Y, space=SPACE) for key in KEYS]


def test_a_bad_draw_is_replaced_and_a_good_one_kept_also_under_vmap(plain):
    shares = np.array([recovered(model.codebook) for model in plain])
    assert (shares < 0.3).any() and (shares > 0.8).any()
    batch = jax.jit(
        jax.vmap(lambda key, y: sj.fit(sj.SLEM(decoder="lomp"), key, X, y, space=SPACE), (0, None))
    )
    for key, first, share, matrix in zip(KEYS, plain, shares, batch(KEYS, Y).codebook.matrix):
        model = sj.fit(sj.SLEM(decoder="lomp"), key, X, Y, space=SPACE)
        assert float(model.recovered) == pytest.approx(recovered(model.codebook), abs=1e-6)
        assert model.recovered >= 0.8 and sj.exact_match(Y, sj.predict(model, X)) > 0.7
        assert np.allclose(model.codebook.matrix, first.codebook.matrix, atol=1e-6) == (
            share >= 0.8
        )
        np.testing.assert_allclose(matrix, model.codebook.matrix, atol=1e-6)


def test_streams_networks_and_partly_labelled_rows_redraw_too(plain):
    key = KEYS[np.argmin([recovered(model.codebook) for model in plain])]
    linear, seen = (
        sj.SLEM(decoder="lomp", regressor=sj.LinearRidge()),
        np.arange(192).reshape(64, 3) % 7 > 0,
    )
    network = sj.NeuralSLEM(epochs=1, loss="slem", decoder="lomp", codebook="gaussian")
    streamed = sj.fit(linear, key, [(X[:30], Y[:30]), (X[30:], Y[30:])], space=SPACE)
    whole = sj.fit(sj.SLEM(decoder="lomp"), key, X, Y, space=SPACE)
    np.testing.assert_allclose(streamed.codebook.matrix, whole.codebook.matrix, atol=1e-6)
    for method, given in ((network, {}), (linear, {"observed": seen})):
        assert recovered(sj.fit(method, key, X, Y, space=SPACE, **given).codebook) > 0.7


@pytest.mark.slow
def test_with_no_good_draw_the_projection_is_named(caplog):
    x, y = problem(64, (2,) * 24, features=24)
    model = sj.fit(sj.SLEM(decoder="lomp"), KEY, x, y)
    first = sj.make_codebook(KEY, model.space)
    assert recovered(first, y) <= model.recovered < 0.75 and "projection" in caplog.text
    assert recovered(model.codebook, y, "projection") == 1
    caplog.clear()
    sj.cross_validate(
        sj.SLEM(decoder="lomp"),
        KEY,
        np.vstack([x, x]),
        np.vstack([y, y]),
        folds=np.arange(128) // 64,
    )
    assert caplog.text.count("projection") == 1
