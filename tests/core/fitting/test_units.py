"""A fit on bare arrays does not depend on their units, unless the user brought a part."""

import jax
import numpy as np
import pytest
import scipy.sparse
from sklearn.neighbors import KNeighborsClassifier

import slem_jax as sj
from tests.problems import KEY, problem

X, Y = problem(64)
UNITS = np.float32([1e-3, 1, 40, 1e4])
LINEAR = sj.SLEM(regressor=sj.LinearRidge())


def labels(method, x):
    return np.asarray(sj.predict(sj.fit(method, KEY, x, Y), x))


@pytest.mark.parametrize(
    "method",
    [sj.SLEM(), LINEAR, sj.NeuralSLEM(epochs=15), sj.baselines.CP(), sj.baselines.GMML()],
    ids=["kernel", "linear", "neural", "cp", "gmml"],
)
def test_default_parts_ignore_units(method):
    expected = labels(method, X)
    for x in (X * UNITS + 5 * UNITS, X * 1e-5):
        assert np.mean(labels(method, x) == expected) > 0.98


def own_network():
    return sj.NeuralSLEM(lambda key, d, k: np.zeros((d, k), "f"), lambda w, x: x @ w, epochs=1)


@pytest.mark.parametrize(
    "method",
    [
        sj.SLEM(regressor=sj.KernelRidge(sj.RBF())),
        sj.SLEM(regressor=sj.KernelRidge(sj.Mixture(3.0))),
        sj.baselines.BR(KNeighborsClassifier()),
        own_network(),
    ],
    ids=["kernel", "bandwidth", "learner", "network"],
)
def test_what_the_user_brings_gets_the_array_as_it_is(method):
    np.testing.assert_array_equal(sj.fit(method, KEY, 3 * X, Y).transform(3 * X), 3 * X)


def test_embeddings_and_scaled_arrays_stay_as_they_are_but_for_a_far_narrower_column():
    unit_rows = X / np.linalg.norm(X, axis=1, keepdims=True)
    from_0_to_1 = (X - X.min(axis=0)) / np.ptp(X, axis=0)
    for x in (unit_rows, from_0_to_1):
        np.testing.assert_array_equal(sj.fit(LINEAR, KEY, x, Y).transform(x), x)
    narrow = from_0_to_1 * np.float32([1e-4, 1, 1, 1])
    assert np.mean(labels(LINEAR, narrow) == labels(LINEAR, from_0_to_1)) > 0.98


def test_a_rare_count_does_not_swamp_the_other_columns_in_memory_or_in_batches():
    x = np.c_[X[:, :3], np.r_[20, 30, np.zeros(62)]].astype(np.float32)
    whole, streamed = (
        sj.fit(LINEAR, KEY, x, Y),
        sj.fit(LINEAR, KEY, [(x[:9], Y[:9]), (x[9:], Y[9:])]),
    )
    assert 1 < np.ptp(whole.transform(x)[:, 3]) < 1.5
    for other in (streamed, sj.fit(LINEAR, KEY, scipy.sparse.csr_array(x), Y)):
        np.testing.assert_allclose(other.transform(x), whole.transform(x), atol=1e-4)


def test_a_sweep_scales_as_a_fit_does_with_and_without_the_shortcut():
    found = [
        sj.sweep(sj.SLEM(gamma1=0.0), {"lam": [1.0]}, KEY, x, Y, 2, spectral=spectral).predictions
        for x, spectral in ((X, False), (X * UNITS, True))
    ]
    assert np.mean(np.equal(*found)) > 0.98


def test_codes_are_predicted_from_the_array_that_was_given():
    model = sj.fit(sj.SLEM(), KEY, X * UNITS, Y)
    decoded = jax.jit(lambda x: sj.decode(model.codebook, model.predictor(x)))(X * UNITS)
    np.testing.assert_array_equal(decoded, sj.predict(model, X * UNITS))
