import re

import jax
import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import slem_jax as sj
from slem_jax.auto.histograms import LEVELS, fit_bins, grow, leaf_of
from slem_jax.auto.learner import Task
from slem_jax.auto.random_forest import RandomForest
from slem_jax.core.fitting.holdout import make_holdout
from slem_jax.core.programs import Stages
from slem_jax.core.rows import Rows
from tests.problems import KEY, SPACE, problem, slow


def test_a_tree_splits_as_scikit_learns_does():
    rng = np.random.default_rng(0)
    values, targets = rng.integers(9, size=(9000, 4)), rng.normal(size=(9000, 2)).astype(np.float32)
    targets += np.sign(values[:, :2] - 4) + 0.5 * np.sign(values[:, 2:] - 3)  # no node is tiny
    levels, sketch = (values.T * 500).astype(np.int16), np.column_stack([targets, np.ones(9000)])
    splits, leaf, _ = jax.jit(grow, static_argnums=(3, 5))(
        levels, rng.random(4), sketch, 6, 1e-6, 32
    )
    expected = DecisionTreeRegressor(max_depth=6).fit(values, targets).apply(values)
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
    assert re.search(r"fitting \[#+\] (\d+)/\1", progress)


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (512, {}, "LearnedKernel RandomForest"),
        (4999, {}, "LearnedKernel"),
        (6000, {"effort": 0.1}, "Networks"),
        (2500, {"effort": 2}, "LearnedKernel Networks BoostedTrees"),
        (20_001, {}, "Networks BoostedTrees"),
        (20_001, {"rank": 64}, "LearnedKernel Networks BoostedTrees"),
    ],
)
def test_the_size_decides_which_learners_run(rows, settings, expected):
    learners = sj.AutoSLEM(**settings).portfolio(SPACE, (rows, 4)).learners
    assert [type(learner).__name__ for learner in learners] == expected.split()


@pytest.mark.slow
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


def test_a_forest_learns_and_its_held_out_scores_are_honest():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(628, 4)).astype(np.float32)
    y = np.column_stack([x[:, 0] > 0, rng.random(628) < 0.5]).astype(np.int32)
    rows = Rows(x[:64], y[:64], np.ones(64, np.float32))
    holdout = jax.jit(make_holdout, static_argnums=1)(rows, 64)
    task, stages = Task(rows, sj.LabelSpace((2, 2)), holdout), Stages()
    fit = stages.finish(RandomForest(depth=5).stage(stages, KEY, task, []))
    scores = jax.jit(lambda scorer: scorer(x))(fit.scorer)

    def accuracy(scores, y):
        return np.mean(np.reshape(scores, (-1, 2, 2)).argmax(axis=2) == y, axis=0)

    assert accuracy(scores[64:], y[64:])[0] > 0.9 and accuracy(fit.held_out, y[:64])[0] > 0.9
    assert accuracy(scores[:64], y[:64])[1] > 0.85 and accuracy(fit.held_out, y[:64])[1] < 0.65


def test_networks_stop_when_held_out_rows_gain_no_more():
    x, y = problem(64)
    noise = np.random.default_rng(0).permutation(y)
    # A million epochs would outlast any test run.
    model = sj.fit(sj.Networks(members=2, epochs=1_000_000, width=16), KEY, x, noise)
    assert model.status == sj.Status.OK


@pytest.mark.parametrize("smooth", [slow(True), False])
def test_a_trial_drops_the_kernel_only_where_it_adds_nothing(smooth, monkeypatch):
    monkeypatch.setattr("slem_jax.auto.kernel.TRIED_ROWS", 100)
    x = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)
    signal = x.sum(axis=1) if smooth else np.cos(np.arange(1000))
    y = (signal > 0).astype(np.int32)[:, None]
    method = sj.Portfolio([sj.LearnedKernel(steps=0), sj.BoostedTrees(depth=1)])

    def run(x):
        model = sj.fit(method, KEY, x, y, space=sj.LabelSpace((2,)))
        return model.ridge, sj.predict_proba(model, x)[0]

    ridge, p = run(x)
    assert (ridge > 0) == smooth
    if not smooth:
        traced = jax.jit(run)(x)
        assert traced[0] == 0
        np.testing.assert_allclose(traced[1], p, atol=0.02)
