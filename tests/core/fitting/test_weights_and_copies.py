"""The weights' scale, uneven weights, repeated rows, and sums over very many rows."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

import slem_jax as sj
from slem_jax.auto.histograms import SAMPLE, fit_bins
from slem_jax.core.clusters import clusters_on_host, split_on_host
from slem_jax.core.fitting.holdout import make_holdout, split_validation
from slem_jax.core.fitting.promises import check_rows, fit_thresholds
from slem_jax.core.rows import Rows, spread_ranks
from slem_jax.tables.encoding import Encoder, Items
from tests.problems import KEY, SPACE, problem

X, Y = problem(64)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 1.5, 64)
THRICE = Rows(np.tile(X, (3, 1)), np.tile(Y, (3, 1)), np.ones(192, np.float32))


def probabilities(method, **given):
    return np.hstack(sj.predict_proba(sj.fit(method, KEY, X, Y, **given), X))


@pytest.mark.parametrize(
    "method",
    [
        sj.AutoSLEM(steps=5),
        sj.NeuralSLEM(epochs=2, codebook="sparse"),
        sj.SLEM(),
        sj.ILFCompo(factors="pairs"),
        sj.baselines.BR(LogisticRegression()),
    ],
)
def test_only_the_ratios_of_weights_matter(method, caplog):
    expected = probabilities(method, weights=WEIGHTS)
    for scale in (1e-60, 1 / 64, 3e3, 1e37, 1e60):
        np.testing.assert_allclose(
            probabilities(method, weights=scale * WEIGHTS), expected, atol=2e-3
        )
    assert "weights" not in caplog.text


def test_equal_weights_give_the_unweighted_model_on_every_road():
    linear, tiny = sj.SLEM(regressor=sj.LinearRidge()), np.full(64, 1e-3)
    streamed = sj.fit(linear, KEY, [(X[:20], Y[:20], tiny[:20]), (X[20:], Y[20:], tiny[20:])])
    traced = jax.jit(lambda w: sj.fit(linear, KEY, X, Y, weights=w))(tiny)
    for model in (streamed, traced):
        np.testing.assert_allclose(
            np.hstack(sj.predict_proba(model, X)), probabilities(linear), atol=2e-3
        )
    unweighted = (sj.fit(sj.baselines.GMML(), KEY, X, Y, weights=w) for w in (None, tiny))
    np.testing.assert_array_equal(*(sj.predict(model, X) for model in unweighted))


def test_shuffled_folds_keep_copies_together_and_supplied_folds_stay():
    noise = np.tile(np.random.default_rng(0).integers(2, size=(64, 3)), (3, 1))
    nearest, given = sj.baselines.BR(KNeighborsClassifier(1)), np.repeat([0, 1, 2], 64)
    shuffled = sj.cross_validate(nearest, KEY, THRICE.x, noise, 3, repeats=2)
    assert (shuffled.folds.reshape(2, 3, 64) == shuffled.folds[:, None, :64]).all()
    assert shuffled.scores["hamming_score"].mean() < 0.62
    supplied = sj.cross_validate(nearest, KEY, THRICE.x, noise, given)
    assert supplied.folds.tolist() == given.tolist() and supplied.scores["exact_match"].min() == 1


@pytest.mark.parametrize("folds", [3, KFold(3, shuffle=True, random_state=0)])
def test_tuning_is_not_misled_by_copies(folds):
    y = np.tile(problem(64, noise=1.5)[1], (3, 1))
    methods = {k: sj.baselines.BR(KNeighborsClassifier(k)) for k in (1, 21)}
    tuned = sj.Tuned(methods, folds=folds, metric="log_loss")
    assert sj.fit(tuned, KEY, THRICE.x, y).chosen == {"method": 21}


@pytest.mark.parametrize("scale", [1e-36, 1e37])
def test_scores_and_losses_take_any_scale(scale):
    head, guess = sj.Head(KEY, SPACE), np.roll(Y, 1, axis=0)
    for score in (
        lambda w: sj.hamming_score(Y, guess, w),
        lambda w: sj.balanced_accuracy(Y, guess, w),
        lambda w: head.loss(0.1 * head.encode(guess), Y, weights=w),
    ):
        scaled = (scale * WEIGHTS).astype(np.float32)
        np.testing.assert_allclose([score(scaled), jax.jit(score)(scaled)], score(WEIGHTS), 1e-5)


def test_sets_count_effective_rows():
    p = np.linspace(0.01, 0.49, 200, dtype=np.float32)
    joint, y = sj.Joint.independent([np.c_[p, 1 - p]]), np.zeros((200, 1), np.int32)
    thresholds = functools.partial(fit_thresholds, joint.space, check_rows(joint, y))
    assert thresholds(np.ones(200, np.float32)).targets[100, 0] == pytest.approx(p[19])
    # Five rows have nearly all the weight, and five cannot promise 90%.
    weights = np.where(np.arange(200) % 40 == 20, 39.9, 0.002).astype(np.float32)
    assert thresholds(weights).targets[100, 0] == 0


@pytest.mark.parametrize("regressor", [sj.KernelRidge(sj.RBF(1.0)), sj.LinearRidge()])
def test_leaving_one_out_leaves_its_copies_out(regressor, x64):
    x, targets = THRICE.x.astype(float), THRICE.y.astype(float)
    weights, originals = np.tile(WEIGHTS, 3) * np.repeat([1, 2, 3], 64), np.tile(np.arange(64), 3)
    factor = regressor.factor(KEY, x, weights, 0.1)
    found = factor.leave_one_out(targets, factor.solve(targets), np.array([7]), originals)
    rest = regressor.factor(KEY, x, weights * (originals != 7), 0.1)
    np.testing.assert_allclose(found, rest.predictor(rest.solve(targets))(x[7:8]), atol=1e-8)


def test_copies_stay_together_in_every_inner_split():
    def together(values):
        return (np.reshape(values, (3, 64, -1)) == np.reshape(values, (3, 64, -1))[0]).all()

    assert together(make_holdout(THRICE, 99).folds)
    kept = split_validation(KEY, THRICE, 0.25)[0].weights
    assert together(kept) and np.sum(kept) == 144
    drawn = split_on_host(np.random.default_rng(0), clusters_on_host(THRICE), 40)[0]
    assert together(np.isin(np.arange(192), drawn)) and len(drawn) == 42
    # Each row has a word of its own, which only a copy could teach.
    words = THRICE._replace(x=np.c_[THRICE.x, np.tile(np.arange(64), 3)].astype(np.float32))
    encoded = Encoder(5, (), ((4, Items(1, 64, 1)),)).fit(words, SPACE)[1]
    assert not np.any(encoded.x[:, 5:])


def test_twins_that_are_new_draws_are_no_copies():
    category = np.arange(192, dtype=np.float32)[:, None] % 64
    relabelled = THRICE._replace(y=np.random.default_rng(0).permutation(THRICE.y))
    for rows in (relabelled, THRICE._replace(x=category)):
        assert len(np.unique(clusters_on_host(rows))) == 192
    assert len(np.unique(clusters_on_host(THRICE._replace(x=category / 64)))) == 64


def test_a_split_by_groups_depends_on_neither_their_names_nor_their_order():
    groups, order = np.minimum(np.arange(64) // 2, 14), np.random.default_rng(0).permutation(64)
    rows = Rows(X, Y, np.ones(64, np.float32), None, groups)
    other = rows._replace(groups=(5 * groups) % 17).take(order)
    folds = make_holdout(rows, 99).folds
    np.testing.assert_array_equal(make_holdout(other, 99).folds, folds[order])
    for key in jax.random.split(KEY, 5):
        kept = split_validation(key, rows, 0.2)[0].weights
        np.testing.assert_array_equal(split_validation(key, other, 0.2)[0].weights, kept[order])
        assert kept[groups == 14].all() and not kept.all()


def test_trees_keep_every_value_of_a_column_that_has_few():
    n = 8 * SAMPLE
    x = np.c_[np.arange(n) % 3, np.arange(n) % 2 * 9, 2**24 + np.arange(n) % 3 * 2].astype(
        np.float32
    )
    x[np.arange(1, 9) * 1001, 1] = np.arange(1, 9)  # each too rare for the sample
    levels = fit_bins(x, np.ones((n, 1), np.float32), np.ones(n, np.float32))[0](x)
    assert [len(np.unique(own)) for own in levels] == [3, 10, 3]


@pytest.mark.slow
def test_sums_stay_right_past_what_float32_counts():
    n = 21_000_000
    y = np.zeros((n, 1), np.int8)
    guess, weights = (np.arange(n) % 5 == 0).astype(np.int8)[:, None], np.ones(n, np.float32)
    assert float(sj.balanced_accuracy(y, guess)) == pytest.approx(0.8, abs=1e-4)
    both = sj.dimension_scores(np.c_[y, y], np.c_[guess, y], weights)
    np.testing.assert_allclose(both, [0.8, 1], atol=1e-4)


@pytest.mark.parametrize(("rows", "count"), [(99_999, 50_000), (2**31 - 1, 1_000_003), (100, 7)])
def test_one_rank_is_picked_from_each_stretch(rows, count):
    edges, ranks = np.arange(count + 1) * rows // count, np.asarray(spread_ranks(rows, count, None))
    assert (edges[:-1] <= ranks).all() and (ranks < edges[1:]).all()


def test_what_the_user_gave_is_used_or_named(caplog):
    x, y = problem(128, noise=9)
    assert sj.fit(sj.NeuralSLEM(patience=3), KEY, x, y).epochs < 20
    sj.fit(sj.ILFCompo(alpha=0.5, factors=[(0, 2), (1,)]), KEY, X, Y)
    assert "ILFCompo ignores alpha" in caplog.text and "rule" not in caplog.text
    model = sj.fit(sj.SLEM(), KEY, sj.read_dataset(pd.DataFrame({"x": X[:, 0], "a": Y[:, 1]}), "a"))
    with pytest.raises(ValueError, match="balance takes a list"):
        sj.predict(model, X[:, :1], balance={"a": {1: 10}})


def test_label_weights_mean_the_same_for_any_number_of_rows():
    head, weights = sj.Head(KEY, SPACE), np.array([2.0, 1, 0])
    outputs = np.random.default_rng(0).normal(size=(1, head.width)).astype(np.float32)
    each = [-float(p[0, c]) for p, c in zip(head.log_probabilities(outputs), Y[0])]
    for n in (2, 3):
        given = np.tile(outputs, (n, 1)), np.tile(Y[0], (n, 1))
        assert float(head.loss(*given, label_weights=weights)) == pytest.approx(
            each[0] + each[1] / 2
        )
