import re

import jax
import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import slem_jax as sj
from slem_jax.auto.histograms import grow, leaf_of
from slem_jax.features.bins import LEVELS, fit_bins
from tests.problems import KEY, SPACE, problem


def test_a_tree_splits_as_scikit_learns_does():
    rng = np.random.default_rng(0)
    values, targets = rng.integers(9, size=(500, 4)), rng.normal(size=(500, 2)).astype(np.float32)
    levels, sketch = (values.T * 500).astype(np.int16), np.column_stack([targets, np.ones(500)])
    splits, leaf, _ = jax.jit(grow, static_argnums=3)(levels, rng.random(4), sketch, 3, 1e-6)
    expected = DecisionTreeRegressor(max_depth=3).fit(values, targets).apply(values)
    assert len({*zip(leaf.tolist(), expected)}) == len({*expected}) == len({*leaf.tolist()})
    np.testing.assert_array_equal(leaf_of(jax.numpy.asarray(levels), splits), leaf)


def test_bins_keep_order_and_gaps_and_bundle_one_hot_columns_by_their_classes():
    rng = np.random.default_rng(0)
    kind, size = rng.integers(4, size=400), rng.normal(size=400)
    x = np.column_stack([size, np.eye(4)[kind], rng.random(400) < 0.5, np.ones(400)])
    x[0, 0] = np.nan
    one_hot = np.eye(2)[1 * (rng.random(400) < np.array([0.4, 0.95, 0.05, 0.7])[kind])]
    bins, varies = jax.jit(fit_bins)(x, one_hot, np.ones(400))
    levels = np.asarray(bins(x))
    assert np.flatnonzero(varies).tolist() == [0, 1, 5] and levels.max() < LEVELS
    assert levels[0, 0] == -1 and (np.diff(levels[0, 1:][np.argsort(size[1:])]) > 0).all()
    order = np.argsort([levels[1, kind == k][0] for k in range(4)]).tolist()
    assert order in ([2, 0, 3, 1], [1, 3, 0, 2])


def test_each_target_leans_on_the_learner_that_suits_it(capsys, monkeypatch):
    monkeypatch.setattr("slem_jax.auto.portfolio.LONG_ROWS", 100)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 6)).astype(np.float32)
    y = np.column_stack([x.sum(axis=1) > 0, (x[:, 0] > 0.3) & (x[:, 1] < 0.5)]).astype(np.int32)
    learners = [sj.Networks(members=3, epochs=15, width=32), sj.BoostedTrees(rounds=100)]
    model = sj.fit(sj.Portfolio(learners), KEY, x[:1000], y[:1000])
    networks, trees = np.asarray(model.calibrator.gains)
    assert networks[0] - trees[0] > networks[1] - trees[1] + 0.5
    assert sj.dimension_scores(y[1000:], sj.predict(model, x[1000:])).min() > 0.95
    assert set(np.argsort(model.relevances)[-2:].tolist()) == {0, 1} and np.isnan(model.ridge)
    progress = capsys.readouterr().err
    assert "15/15" in progress and "300/300" in progress


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (4999, {}, "LearnedKernel"),
        (2500, {"effort": 2}, "LearnedKernel Networks BoostedTrees"),
        (20_001, {}, "Networks BoostedTrees"),
        (20_001, {"rank": 64}, "LearnedKernel Networks BoostedTrees"),
    ],
)
def test_the_size_decides_which_learners_run(rows, settings, expected):
    learners = sj.AutoSLEM(**settings).portfolio(SPACE, (rows, 4)).learners
    assert [type(learner).__name__ for learner in learners] == expected.split()


def test_the_bags_trace_under_vmap_with_missing_labels_and_lower_for_accelerators():
    method = sj.Portfolio([sj.Networks(epochs=2), sj.BoostedTrees(rounds=2, depth=2)])
    x, y = problem(64)

    def run(key, x, observed):
        return sj.predict_proba(sj.fit(method, key, x, y, space=SPACE, observed=observed), x)

    batched = jax.jit(jax.vmap(run, (0, None, None)))
    exported = jax.export.export(batched, platforms=("tpu", "cuda"))(
        jax.random.split(KEY), x, y > 0
    )
    assert [out.shape for out in exported.out_avals] == [(2, 64, k) for k in SPACE.classes]
    products = re.findall(r"stablehlo\.dot_general.*", exported.mlir_module())
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
