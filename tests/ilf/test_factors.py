import jax
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components as scipy_components
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import slem_jax as sj
from slem_jax.core.labels.grouping import partition_of
from slem_jax.ilf.factors import connected_components, split_at_median
from tests.problems import KEY
from tests.reference.ilf import iamb


def flip(rng, bits, rate):
    return bits ^ (rng.random(bits.shape) < rate)


def planted(seed, rows=800):
    """Labels 0 and 2 share noise. Labels 1 and 3 share only a cause. Label 4 is never positive."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, 6)) < 0.5
    first = flip(rng, x[:, 0], 0.3)
    y = [
        first,
        flip(rng, x[:, 1], 0.1),
        flip(rng, first, 0.1),
        flip(rng, x[:, 1], 0.1),
        first & False,
    ]
    return x.astype(np.float32), np.stack(y, axis=1).astype(np.int32)


FACTORS = ((0, 2), (1,), (3,), (4,))


@pytest.mark.parametrize("test", ["mi", "mi-adf", "sp-mi"])
def test_iamb_matches_its_definition(test):
    rng = np.random.default_rng(1)
    x = rng.integers(3, size=(500, 6))
    x[:, 0] = np.where(rng.random(500) < 0.8, (x[:, 1] + x[:, 2]) // 2, x[:, 0])  # enters, leaves
    y = np.stack([(x[:, 1] + x[:, 2]) // 2, x[:, 3] > 0, x[:, 4] * 0], axis=1)
    y = np.where(rng.random(y.shape) < 0.05, 0, y)
    found = sj.ilf.markov_boundaries(x, y, 0.01, test)
    assert [np.flatnonzero(row).tolist() for row in found] == [iamb(x, c, 0.01, test) for c in y.T]
    assert found[:2].any(axis=1).all()


@pytest.mark.parametrize("name", ["emotions", "yeast"])
def test_boundaries_agree_with_bnlearn(oracles, name):
    data = sj.load_dataset(name)
    found = sj.ilf.markov_boundaries(data.x > np.median(data.x, axis=0), data.y, test="mi")
    lines = (oracles / f"{name}-iamb-mi.txt").read_text().splitlines()
    assert [{f"x{j}" for j in np.flatnonzero(row)} for row in found] == [
        set(line.split()) for line in lines
    ]


def test_iamb_takes_the_stronger_of_two_candidates_whose_p_underflows():
    rng = np.random.default_rng(0)
    strong = rng.random(1000) < 0.5
    label, weak = flip(rng, strong, 0.2), flip(rng, strong, 0.11)
    x = np.stack([weak, strong], axis=1)
    g = [float(sj.ilf.ci_test(label, column).statistic) for column in x.T]
    assert 175 < g[0] < g[1]
    # A copy of the stronger column ties with it, and the first of the two wins.
    found = sj.ilf.markov_boundaries(x[:, [0, 1, 1]], label[:, None])
    assert found.tolist() == [[False, True, False]]


@pytest.mark.parametrize("rule", ["or", "and"])
def test_finds_planted_factors(rule):
    result = sj.ilf.label_factors(*planted(0), rule=rule)
    assert result.factors == FACTORS
    assert result.boundaries[1].tolist() == [False, True, False, False, False, False]
    assert (result.p_values[4] == 1).all() and (result.graph == result.graph.T).all()


def test_the_rules_differ_when_only_one_test_rejects():
    rng, alpha = np.random.default_rng(0), 0.3
    x, y = rng.normal(size=(800, 6)), rng.integers(2, size=(800, 5))
    either, both = (sj.ilf.label_factors(x, y, alpha, rule=rule) for rule in ("or", "and"))
    rejects = np.asarray(either.log_p) <= np.log(alpha)
    assert (either.graph == (rejects | rejects.T)).all() and (
        both.graph == (rejects & rejects.T)
    ).all()
    assert (either.graph != both.graph).any()


def test_components_trace_under_vmap():
    xs, ys = map(np.stack, zip(*map(planted, range(3))))
    space = sj.LabelSpace([2] * 5)
    found = jax.vmap(lambda x, y: sj.ilf.label_factors(x, y, space=space).components)(xs, ys)
    assert found.tolist() == [[0, 1, 0, 3, 4]] * 3


@pytest.mark.slow
def test_xor_is_seen_only_without_composition_even_beside_50_irrelevant_features():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1000, 50)), rng.integers(2, size=(1000, 4))
    y[:, 3] = y[:, 0] ^ y[:, 2]
    assert sj.ilf.label_factors(x, y).factors == ((0,), (1,), (2,), (3,))
    assert sj.ilf.label_factors(x, y, assume_composition=False).factors == ((0, 2, 3), (1,))


def test_thin_strata_are_reported():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="little power"):
        sj.ilf.label_factors(rng.random((40, 2)), rng.integers(2, size=(40, 9)), 1e-3, False)


def test_a_single_label_is_one_factor():
    x, y = planted(0)
    assert sj.ilf.label_factors(x, y[:, :1]).factors == ((0,),)


def test_components_match_scipy():
    for seed in range(10):
        graph = np.random.default_rng(seed).random((30, 30)) < 0.03
        expected = partition_of(scipy_components(graph, directed=False)[1])
        assert partition_of(connected_components(graph | graph.T)) == expected


def test_a_binary_feature_stays_as_it_is():
    x = np.array([[1, 0, 1.0], [1, 0, 2], [1, 1, 3], [0, 0, 4]])
    assert split_at_median(x).astype(int).tolist() == [[1, 0, 0], [1, 0, 0], [1, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize("learner", [None, RandomForestClassifier(10)])
def test_ilfcompo_learns_each_factor(learner):
    (x, y), (x_new, y_new) = planted(0), planted(1)
    model = sj.fit(sj.ILFCompo(learner=learner), KEY, x, y)
    assert model.factors == FACTORS
    scores = sj.dimension_scores(y_new, sj.predict(model, x_new))
    assert (scores > np.array([0.6, 0.85, 0.55, 0.85, 0.999])).all()


def test_fixed_partitions_are_binary_relevance_and_label_powerset():
    x, y = planted(0)
    tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    br, lp = (
        sj.predict(sj.fit(sj.ILFCompo(factors=f, learner=tree), KEY, x, y), x)
        for f in ("singletons", "powerset")
    )
    np.testing.assert_array_equal(br, np.stack([tree.fit(x, c).predict(x) for c in y.T], axis=1))
    powers = 2 ** np.arange(5)[::-1]
    np.testing.assert_array_equal(lp @ powers, tree.fit(x, y @ powers).predict(x))


def test_slem_takes_the_factors_as_its_grouping():
    x, y = planted(0, 400)
    model = sj.fit(sj.SLEM(grouping=sj.ilf.label_factors(x, y), decoder="projection"), KEY, x, y)
    assert model.grouping.groups == FACTORS
    assert sj.hamming_score(y, sj.predict(model, x)) > 0.75


def test_finding_factors_under_jit_names_the_remedy():
    x, y = planted(0)
    with pytest.raises(ValueError, match="factors="):
        jax.jit(lambda x: sj.fit(sj.ILFCompo(), KEY, x, y))(x)
