import csv
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_ndtr, xlogy
from scipy.stats import chi2, hypergeom

import slem_jax as sj
from slem_jax.ilf import counts
from slem_jax.ilf.independence import TESTS, expected_deviance, log_tail
from tests.reference.ilf import g_test


def as_tuple(result):
    return np.array([result.statistic, result.df, result.log_p])


@pytest.mark.parametrize("test", TESTS)
def test_sorted_and_refined_strata_both_match_the_definition(test):
    @jax.jit
    def batched(a, b, given):
        columns = counts.make_columns(given, 12)
        strata = counts.refine_all(counts.no_strata(columns), columns, jnp.ones(2, bool))
        label = counts.make_columns(a[:, None], 4)
        return counts.test_columns(label, counts.make_columns(b[:, None], 5), strata, test)

    for seed, levels in enumerate([1, 2, 3, 12]):
        rng = np.random.default_rng(seed)
        a = rng.choice(4, 700, p=[0.7, 0.2, 0.09, 0.01])
        b = np.where(rng.random(700) < 0.1, a, rng.integers(2 + seed, size=700))
        given = rng.integers(levels, size=(700, 2))
        expected = pytest.approx(g_test(a, b, given, test), rel=5e-4, abs=1e-4)
        assert as_tuple(sj.ilf.ci_test(a, b, given, test)) == expected
        assert as_tuple(batched(a, b, given))[:, 0] == expected


def test_agrees_with_bnlearn(oracles):
    data = sj.load_dataset("emotions")
    tables = {"x": data.x > np.median(data.x, axis=0), "y": data.y}
    with (oracles / "emotions-ci-tests.csv").open() as file:
        cases = list(csv.DictReader(file))
    assert len(cases) > 50
    for case in cases:
        names = [case["a"], case["b"], *case["given"].split()]
        codes = np.stack([tables[name[0]][:, int(name[1:])] for name in names], axis=1)
        result = sj.ilf.ci_test(codes[:, 0], codes[:, 1], codes[:, 2:], case["test"])
        assert result.statistic == pytest.approx(float(case["statistic"]), rel=1e-4, abs=1e-4)
        if case["test"] == "sp-mi":
            assert result.df == pytest.approx(float(case["df"]), rel=0.02)
        else:
            assert result.p_value == pytest.approx(float(case["p"]), rel=1e-3)


@pytest.mark.newest
def test_sp_mi_is_accurate_in_float32_at_100000_rows():
    rng = np.random.default_rng(0)
    a, b = (rng.random((2, 100_000)) < [[0.4], [0.002]]).astype(int)
    given = rng.choice(3, (100_000, 1), p=[0.9, 0.099, 0.001])
    for other in (b, rng.integers(2, size=100_000)):
        result = sj.ilf.ci_test(a, other, given)
        assert result.df.dtype == np.float32
        assert as_tuple(result) == pytest.approx(g_test(a, other, given, "sp-mi"), rel=1e-3)


@pytest.mark.parametrize("n", [100, 3600, 1_000_000])
def test_the_mean_of_g_is_right_for_rare_and_nearly_constant_margins(n):
    margins = np.array([1, 2, 7, 15, 40, n // 2, n - 40, n - 15, n - 7, n - 1])
    a, b = (m.ravel() for m in np.meshgrid(margins, margins))
    a, b = a[a * b < 16 * n], b[a * b < 16 * n]
    k, mean = np.arange(100)[:, None], a * b / n
    expected = np.sum(hypergeom.pmf(k, n, a, b) * 2 * (xlogy(k, k / mean) - k + mean), axis=0)
    found = expected_deviance(*(jnp.asarray(m, jnp.float32) for m in (n, a, b)))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=2e-5)


def test_sp_mi_finds_that_two_rare_labels_go_together():
    a, b = (np.arange(10_000) < np.array([[16], [15]])).astype(int)
    expected = g_test(a, b, np.zeros((10_000, 1), int), "sp-mi")
    assert as_tuple(sj.ilf.ci_test(a, b)) == pytest.approx(expected, rel=1e-3)


def test_sp_mi_rejects_independent_data_at_about_alpha():
    rng = np.random.default_rng(0)
    given = rng.integers(2, size=(1500, 300, 3))
    a, b = (rng.random((2, 1500, 300)) < 0.25 + 0.4 * given[..., 0]).astype(np.int32)
    rate = np.mean(
        jax.vmap(functools.partial(sj.ilf.ci_test, levels=2))(a, b, given).p_value < 0.05
    )
    assert 0.03 < rate < 0.07


def test_the_tail_is_a_true_logarithm():
    g, df = np.meshgrid([0.1, 5, 90, 170, 400, 1200], [0.02, 1, 7.5, 300])
    found = log_tail(jnp.asarray(g), jnp.asarray(df))
    np.testing.assert_allclose(found, chi2.logsf(g, df), rtol=3e-4, atol=1e-5)
    far = log_tail(jnp.array(1e5), jnp.array(1.0))
    assert far == pytest.approx(np.log(2) + log_ndtr(-np.sqrt(1e5)), rel=1e-5)


@pytest.mark.parametrize("test", TESTS)
def test_a_constant_column_and_empty_strata_give_p_of_one(test):
    given = np.array([[0, 0], [1, 1]] * 20)
    assert sj.ilf.ci_test(np.zeros(40, int), np.arange(40) % 3, given, test).log_p == 0


def test_seventy_conditioning_columns_keep_their_strata_apart():
    given = np.zeros((100, 70), int)
    given[50:, 0] = 1  # a 64-bit stratum number would shift this column out
    given[::2, 1:] = 1
    assert sj.ilf.ci_test(given[:, 0], given[:, 0], given).statistic == 0
    assert sj.ilf.ci_test(given[:, 0], given[:, 0], given[:, 1:]).statistic > 100


def test_codes_may_be_any_integers_but_not_fractions():
    a, b = np.random.default_rng(0).integers(3, size=(2, 50))
    wide = sj.ilf.ci_test(a * 2**40 - 7, b.astype(float), test="mi")
    np.testing.assert_allclose(as_tuple(wide), as_tuple(sj.ilf.ci_test(a, b, test="mi")))
    with pytest.raises(ValueError, match="integer codes"):
        sj.ilf.ci_test(a + 0.5, b)
    with pytest.raises(ValueError, match="shapes"):
        sj.ilf.ci_test(a[1:], b)


def test_traced_codes_past_the_levels_give_nan():
    a, b, given = np.random.default_rng(0).integers(3, size=(3, 50))
    traced = jax.jit(sj.ilf.ci_test)
    expected = as_tuple(sj.ilf.ci_test(a, b, given))
    np.testing.assert_allclose(as_tuple(traced(a, b, 1000 * given)), expected, rtol=1e-5)
    assert np.isnan(as_tuple(traced(a + 15, b, given))).all()
