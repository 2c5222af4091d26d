"""The same rows give the same model, by whatever road they come."""

import jax
import numpy as np
import pytest
import scipy.sparse

import slem_jax as sj
from slem_jax import extend
from tests.problems import KEY, SPACE, problem


@extend.pytree
class Counter(extend.Method):
    """Its model shows how many rows it was planned for."""

    planned: int = extend.static(default=0)

    def plan(self, key, space, shape, rows):
        return Counter(self.planned or shape[0])

    def train(self, key, rows, space):
        return Constant(jax.numpy.float32(self.planned / 1000))


@extend.pytree
class Constant(extend.Model):
    share: jax.Array

    def joint(self, x):
        p = jax.numpy.stack([self.share, 1 - self.share])
        return sj.Joint.independent([jax.numpy.tile(p, (len(x), 1))])


def test_every_road_plans_on_the_rows_that_have_weight():
    x, y = problem(100, (2,))
    weights, rows = np.arange(100) % 5 != 0, np.arange(100)
    assert sj.fit(Counter(), KEY, x, y, weights=weights).share == pytest.approx(0.08)
    traced = jax.jit(lambda x: sj.fit(Counter(), KEY, x, y, weights=weights).share)
    assert traced(x) == pytest.approx(0.08)
    folds = [(rows[:10], rows[90:95]), (rows[:90], rows[95:])]
    result = sj.cross_validate(Counter(), KEY, x, y, folds, weights=weights)
    np.testing.assert_allclose(result.probabilities[0][[91, 96], 0], [0.008, 0.072])


@pytest.mark.slow
def test_auto_runs_its_bags_from_their_size_in_a_fit_and_in_a_fold(monkeypatch):
    monkeypatch.setattr("slem_jax.auto.method.BAG_ROWS", 20)
    monkeypatch.setattr("slem_jax.auto.method.FOREST_ROWS", 0)
    (x, y), rows, method = problem(300), np.arange(300), sj.AutoSLEM(effort=0.25, steps=5)
    long, short = (sj.fit(method, KEY, x[:count], y[:count]) for count in (240, 64))
    assert (len(long.scorers), len(short.scorers)) == (3, 1)
    assert sj.hamming_score(y[240:], sj.predict(long, x[240:])) > 0.7
    result = sj.cross_validate(
        method, KEY, x, y, [(rows[:64], rows[240:270]), (rows[:240], rows[270:])]
    )
    for model, test in ((short, slice(240, 270)), (long, slice(270, 300))):
        found = np.hstack(result.probabilities)[test]
        np.testing.assert_allclose(found, np.hstack(sj.predict_proba(model, x[test])), atol=0.02)


def test_a_large_group_streams_from_sparse_rows_as_it_fits_on_dense_ones(monkeypatch):
    monkeypatch.setattr("slem_jax.core.fitting.batches.BLOCK_CELLS", 200)
    x, y = problem(200, (2,) * 10)
    method = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), grouping="powerset")
    dense, sparse = (sj.fit(method, KEY, own, y) for own in (x, scipy.sparse.csr_array(x)))
    assert sparse.grouping == dense.grouping
    np.testing.assert_allclose(sparse.predictor(x), dense.predictor(x), atol=1e-3)


@pytest.mark.slow
def test_a_fit_that_the_host_drives_works_on_constants_inside_grad():
    x, y = problem()
    method = sj.SLEM(regressor=sj.LinearRidge())

    def loss(scale, method, *rows):
        model = sj.fit(method, KEY, *rows, space=SPACE)
        return sj.log_loss(y, sj.predict_proba(model, scale * x))

    expected = float(jax.grad(loss)(0.5, method, x, y))
    for road in ((method, [(x, y)]), (sj.Tuned(method, {"lam": [1.0]}), x, y)):
        assert float(jax.grad(loss)(0.5, *road)) == pytest.approx(expected, rel=0.01)
