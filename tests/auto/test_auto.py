import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

import slem_jax as sj
from slem_jax.auto.search import fit_measures
from slem_jax.core.ridge.kernels import manhattan, quick_manhattan
from slem_jax.core.rows import spread_rows
from slem_jax.features import fit_ranks
from tests.problems import KEY


@pytest.fixture(scope="module")
def task():
    """Features 0 and 1 matter. Labels 0 and 2 share a hidden cause."""
    rng = np.random.default_rng(0)
    x, hidden = rng.normal(size=(700, 8)), rng.normal(size=700)
    y = np.stack([x[:, 0] + hidden > 0, np.abs(x[:, 1]) > 0.7, x[:, 0] - hidden > 0], axis=1)
    return x.astype(np.float32), y.astype(np.int32), sj.fit(sj.AutoSLEM(), KEY, x[:300], y[:300])


def test_learns_relevances_and_grouping(task):
    model = task[2]
    assert set(np.argsort(model.relevances)[-2:].tolist()) == {0, 1}
    assert model.relevances.sum() == pytest.approx(1)
    assert model.grouping.groups == ((0, 2), (1,))


def test_is_accurate_and_calibrated(task):
    x, y, model = task
    assert sj.dimension_scores(y[300:], sj.predict(model, x[300:], loss="hamming"))[1] > 0.93
    first = np.asarray(sj.predict_proba(model, x[300:])[0])
    assert first.max(axis=1).mean() == pytest.approx(
        np.mean(first.argmax(1) == y[300:, 0]), abs=0.05
    )
    assert sj.hamming_score(y[300:], sj.predict(model, x[300:], loss="f1")) > 0.75


def test_units_do_not_matter(task):
    x, y, model = task
    rescaled = x * 10.0 ** np.arange(-4, 12, 2) + [0, 5, 0, 0, 0, 0, 0, 0]
    other = sj.fit(sj.AutoSLEM(), KEY, rescaled[:300], y[:300])
    assert sj.hamming_score(sj.predict(model, x), sj.predict(other, rescaled)) > 0.99


def test_ranks_match_scipy():
    x = np.random.default_rng(0).lognormal(size=(200, 2)).round(1).astype(np.float32)
    found = jax.jit(lambda x: fit_ranks(x, jnp.ones(200))(x))(x)
    np.testing.assert_allclose(
        found, 12**0.5 * ((rankdata(x, axis=0) - 0.5) / 200 - 0.5), atol=1e-5
    )


def test_the_hand_written_gradients_match_autodiff(x64):
    rng = np.random.default_rng(0)
    x, targets, weights = rng.normal(size=(12, 19)), rng.normal(size=(12, 2)), rng.random(19) / 9
    np.testing.assert_allclose(
        manhattan(weights, x, x[:5]), cdist(x, x[:5], "cityblock", w=weights)
    )

    def ours(w, t):
        errors, volume, misfit = fit_measures(jnp.exp(-quick_manhattan(w, x, x)) + np.eye(12), t)
        return (errors**3).sum() + 2 * volume + jnp.log(misfit)

    def plain(w, t):
        system = jnp.exp(-np.abs(x[:, None] - x) @ w) + np.eye(12)
        inverse = jnp.linalg.inv(system)
        errors, volume = inverse @ t / jnp.diag(inverse)[:, None], jnp.linalg.slogdet(system)[1]
        return (errors**3).sum() + 2 * volume + jnp.log(jnp.trace(t.T @ inverse @ t))

    found, expected = (
        jax.tree.leaves(jax.jit(jax.value_and_grad(f, (0, 1)))(weights, targets))
        for f in (ours, plain)
    )
    for a, b in zip(found, expected):
        np.testing.assert_allclose(a, b, rtol=1e-8)


def test_flags_take_a_product_and_give_the_same_distances_and_gradient(x64):
    rng = np.random.default_rng(0)
    b = np.where(
        np.arange(90) % 4 > 0, 3.0 * rng.integers(2, size=(12, 90)) - 1, rng.normal(size=(12, 90))
    )
    a, weights, cotangent = rng.normal(size=(5, 90)), rng.random(90), rng.normal(size=(5, 12))
    found, back = jax.vjp(lambda w: quick_manhattan(w, a, b), weights)
    np.testing.assert_allclose(found, cdist(a, b, "cityblock", w=weights))
    np.testing.assert_allclose(
        back(cotangent)[0], np.einsum("ij,ijk", cotangent, abs(a[:, None] - b))
    )


def test_finds_the_parity_of_four_flags_among_others():
    x = np.random.default_rng(0).integers(2, size=(700, 8)).astype(np.float32)
    y = np.column_stack([x[:, :4].sum(axis=1) % 2, x[:, 0], x[:, 1]]).astype(np.int32)
    model = sj.fit(sj.AutoSLEM(), KEY, x[:300], y[:300])
    assert sj.exact_match(y[300:], sj.predict(model, x[300:])) > 0.97


@pytest.mark.slow
def test_on_ten_rows_it_is_no_worse_than_the_class_shares(task):
    x, y, _ = task
    for start in (0, 20, 40):
        rows = slice(start, start + 10)
        model = sj.fit(sj.AutoSLEM(), KEY, x[rows], y[rows])
        shares = [np.tile(np.bincount(column) / 10, (400, 1)) for column in y[rows].T]
        ours = sj.log_loss(y[300:], sj.predict_proba(model, x[300:]))
        assert ours < sj.log_loss(y[300:], shares) + 0.02


def test_rows_in_a_regular_order_are_sampled_fairly():
    for period in (2, 3, 4):
        rows = np.asarray(spread_rows(np.ones(2048 * period), 2048)[0])
        np.testing.assert_allclose(np.bincount(rows % period) / 2048, 1 / period, atol=0.04)


def test_a_kernel_too_sharp_for_float32_is_solved_with_more_ridge(task):
    x, y, _ = task
    model = sj.fit(sj.LearnedKernel(steps=0, trend=3000.0), KEY, x[:300], y[:300])
    assert model.ridge > 1 and sj.dimension_scores(y, sj.predict(model, x))[0] > 0.7


@pytest.mark.slow
def test_doubled_rows_change_nothing(task):
    x, y, _ = task
    models = [
        sj.fit(sj.AutoSLEM(), KEY, x[rows], y[rows], weights=np.arange(300) < used)
        for rows, used in ((np.arange(300), 150), (np.arange(300) // 2, 300))
    ]
    np.testing.assert_allclose(*(np.hstack(sj.predict_proba(m, x)) for m in models), atol=0.02)


def test_a_known_label_informs_another(task):
    x, y, model = task
    known = np.where([True, False, False], y, -1)[300:]
    alone, told = (sj.predict_proba(model, x[300:], known=k) for k in (None, known))
    assert sj.log_loss(y[300:, 2:], told[2:]) < sj.log_loss(y[300:, 2:], alone[2:]) - 0.03
    assert (sj.predict(model, x[300:], known=known)[:, 0] == y[300:, 0]).all()


def test_sets_cover_and_are_never_empty(task):
    x, y, model = task
    for coverage in (0.3, 0.9):
        sets = [np.asarray(s) for s in sj.predict_sets(model, x[300:], coverage)]
        assert all(s.any(axis=1).all() for s in sets)
    assert 0.86 < sets[0][np.arange(400), y[300:, 0]].mean() < 0.95
    assert all(s.all() for s in sj.predict_sets(model, x[300:], 0.9999))


@pytest.mark.slow
def test_a_taxonomy_is_kept_across_groups_and_the_unseen_stays_possible():
    rng = np.random.default_rng(0)
    species = rng.integers(20, size=700)
    x = rng.normal(size=(20, 8))[species] + 1.5 * rng.normal(size=(700, 8))
    y = np.column_stack([species // 4, species // 2, species])  # too many to form one group
    joint = sj.predict_joint(sj.fit(sj.AutoSLEM(), KEY, x[:300], y[:300]), x[300:])
    found = np.asarray(joint.decide())
    assert (found[:, :2] == found[:, 2:] // [4, 2]).all()
    unreal = joint.log_prob(np.tile([4, 0, 10], (400, 1)))
    assert np.isfinite(unreal).all() and unreal.max() < np.log(1e-3)


@pytest.mark.slow
def test_with_more_features_than_rows_it_does_not_believe_their_noise():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(128, 64)).astype(np.float32), rng.integers(2, size=(128, 1))
    model = sj.fit(sj.LearnedKernel(), KEY, x[:64], y[:64])
    assert sj.log_loss(y[64:], sj.predict_proba(model, x[64:])) < np.log(2) + 0.1


def test_padding_does_not_decide_whether_the_search_is_repeated():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 15)).astype(np.float32), rng.integers(2, size=(60, 1))

    def run(x):
        model = sj.fit(sj.LearnedKernel(steps=10), KEY, x, y, space=sj.LabelSpace((2,)))
        return model.calibrator.gains

    np.testing.assert_allclose(run(x), jax.jit(run)(x), atol=0.01)
