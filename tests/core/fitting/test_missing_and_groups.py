import numpy as np
import pytest
from sklearn.linear_model import Ridge

import slem_jax as sj
from slem_jax.core.fitting.holdout import make_holdout
from slem_jax.core.rows import Rows
from tests.problems import KEY, SPACE, problem, slow
from tests.test_contract import METHODS

X, Y = problem(400)
OBSERVED = np.random.default_rng(0).random((120, 3)) < 0.5


@pytest.mark.parametrize("name", ["nystrom", "auto", "neural", "ilf tree", "br"])
def test_learns_from_half_the_labels_and_ignores_the_rest(name):
    found = [
        sj.predict(
            sj.fit(
                METHODS[name][0], KEY, X[:120], np.where(OBSERVED, Y[:120], junk), observed=OBSERVED
            ),
            X[120:],
        )
        for junk in (0, np.nan)
    ]
    np.testing.assert_array_equal(*found)
    assert sj.hamming_score(Y[120:], found[0]) > 0.6


def test_a_ridge_with_missing_labels_is_one_ridge_a_label_on_its_own_rows(x64):
    x, labelled = X[:120].astype(np.float64), OBSERVED.any(axis=1)
    x = x / x[labelled].std(axis=0)
    method = sj.SLEM(
        0.5, 0, regressor=sj.LinearRidge(), grouping="singletons", codebook="orthogonal"
    )
    model = sj.fit(method, KEY, x, Y[:120], observed=OBSERVED)
    expected = [
        Ridge(1.0).fit(x[known], np.eye(count)[y[known]]).predict(x)
        for y, known, count in zip(Y[:120].T, OBSERVED.T, SPACE.classes)
    ]
    np.testing.assert_allclose(
        model.predictor(x) @ model.codebook.matrix, np.hstack(expected), atol=2e-3
    )


def test_a_method_that_needs_every_label_says_so(caplog):
    whole, method = OBSERVED.all(axis=1), sj.baselines.CP()
    masked = sj.fit(method, KEY, X[:120], Y[:120], observed=OBSERVED)
    alone = sj.fit(method, KEY, X[:120][whole], Y[:120][whole], space=SPACE)
    np.testing.assert_array_equal(sj.predict(masked, X), sj.predict(alone, X))
    assert "CP learns only from the rows that have every label" in caplog.text


def test_groups_and_copies_lie_in_one_fold():
    groups = np.random.default_rng(0).integers(40, size=400)
    for rows in (Rows(X, Y, np.ones(400), None, groups), Rows(X[groups], Y[groups], np.ones(400))):
        folds = np.asarray(make_holdout(rows, 99).folds)
        assert len({*zip(groups, folds)}) == 40 and len({*folds}) == 10


@pytest.mark.parametrize(
    "method", [slow(sj.AutoSLEM(steps=10)), sj.ILFCompo(factors="singletons", calibrate=True)]
)
def test_with_groups_it_is_not_sure_of_new_subjects(method):
    rng, subject = np.random.default_rng(0), np.arange(400) // 5
    x = rng.normal(size=(80, 4))[subject] + rng.normal(0, 0.01, (400, 4))
    y = rng.integers(2, size=(80, 2))[subject]
    models = [sj.fit(method, KEY, x[:200], y[:200], groups=g) for g in (None, subject[:200])]
    blind, told = (sj.log_loss(y[200:], sj.predict_proba(model, x[200:])) for model in models)
    assert told < 0.85 < blind


def test_balancing_one_dimension_finds_its_rare_class_and_leaves_the_others():
    y = np.column_stack([X[:, 0] + np.random.default_rng(1).normal(size=400) > 2, Y[:, 1]])
    model = sj.fit(sj.SLEM(regressor=sj.LinearRidge(), calibrate=True), KEY, X, y)
    plain, balanced = sj.predict(model, X), sj.predict(model, X, balance=[0])
    before, after = (sj.balanced_accuracy(y[:, :1], found[:, :1]) for found in (plain, balanced))
    assert after > before + 0.1 and (plain[:, 1] == balanced[:, 1]).all()
    with pytest.raises(ValueError, match="calibrate=True"):
        sj.predict_sets(sj.fit(sj.SLEM(), KEY, X[:60], Y[:60]), X)


@pytest.mark.slow
def test_a_network_validates_on_whole_groups():
    subject = np.arange(120) // 6
    x, y = X[subject], np.random.default_rng(0).integers(2, size=(20, 3))[subject]
    method = sj.NeuralSLEM(epochs=20, validation=0.3, patience=20)
    blind, told = (sj.fit(method, KEY, x, y, groups=g) for g in (None, subject))
    assert told.validation_losses[-1] > told.validation_losses[0] > blind.validation_losses[-1]
    assert sj.predict_sets(told, x)[0].any(axis=1).all()
