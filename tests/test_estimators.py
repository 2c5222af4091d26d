import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from slem_jax import estimators
from slem_jax.estimators import ILFClassifier, SLEMClassifier
from tests.problems import problem

X, CODES = problem(60, (2, 3))
Y = pd.DataFrame(
    {"level": np.array(["lo", "hi"])[CODES[:, 0]], "code": np.array([3, 7, 9])[CODES[:, 1]]}
)
REPEATS = "the kernel's bandwidth counts a row once, whatever its weight"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": REPEATS,
    "check_sample_weight_equivalence_on_sparse_data": REPEATS,
}


@parametrize_with_checks([SLEMClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([ILFClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learns_own_checks_of_the_label_factors(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", [SLEMClassifier(), ILFClassifier()])
def test_every_container_gives_the_users_own_values(estimator):
    index = np.random.default_rng(0).permutation(60)
    frame = pd.DataFrame(X, index, list("abcd"))
    expected = estimator.fit(X, Y).predict(X)
    assert [c.tolist() for c in estimator.classes_] == [["hi", "lo"], [3, 7, 9]]
    assert np.mean(expected == Y.to_numpy()) > 0.85
    for features in (scipy.sparse.csr_matrix(X), frame):
        fitted = pickle.loads(pickle.dumps(clone(estimator).fit(features, Y.set_index(index))))
        np.testing.assert_array_equal(fitted.predict(features), expected)
    np.testing.assert_array_equal(fitted.predict(frame[list("dcba")]), expected)


@pytest.mark.slow
def test_missing_values_and_categories_are_handled_and_reported(caplog):
    frame = pd.DataFrame({"a": X[:, 0], "kind": Y["level"].str.upper()})
    frame.loc[:1, "a"] = [np.nan, np.inf]
    found = SLEMClassifier(auto=True).fit(frame, Y).predict(frame)
    assert (found[:, 0] == Y["level"]).all() and "'a' (2)" in caplog.text


def test_works_in_model_selection():
    for targets in (CODES, Y.astype(str)):
        assert (cross_val_score(SLEMClassifier(), X, targets, cv=2) > 0.5).all()
    # Given a bare count, scikit-learn itself fails to sort targets that mix text and numbers.
    scoring = {
        name: getattr(estimators, f"{name}_scorer")
        for name in ("hamming", "exact_match", "sub_exact_match")
    }
    pipeline, grid = (
        make_pipeline(StandardScaler(), SLEMClassifier()),
        {"slemclassifier__lam": [1e-4, 1]},
    )
    search = GridSearchCV(pipeline, grid, scoring=scoring, refit="hamming", cv=KFold(2)).fit(X, Y)
    assert search.best_params_ == {"slemclassifier__lam": 1}
    hamming, exact, sub_exact = (search.cv_results_[f"mean_test_{name}"][1] for name in scoring)
    assert exact < hamming < sub_exact


@pytest.mark.parametrize("scoring", [None, estimators.hamming_scorer])
@pytest.mark.parametrize("routing", [False, True])
def test_a_search_fits_and_scores_with_the_row_weights(routing, scoring):
    rng = np.random.default_rng(0)
    y, weights = rng.integers(2, size=60), rng.exponential(size=60)
    found = SLEMClassifier().fit(X[:40], y[:40], weights[:40]).predict(X[40:])
    folds = [(np.arange(40), np.arange(40, 60))]
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(SLEMClassifier(), {}, scoring=scoring, cv=folds, refit=False)
        search.fit(X, y, sample_weight=weights)
    assert search.best_score_ == pytest.approx(np.average(found == y[40:], weights=weights[40:]))


def test_targets_match_by_name_through_searches_and_pipelines():
    inner = make_pipeline(StandardScaler(), SLEMClassifier())
    outer = make_pipeline(StandardScaler(), GridSearchCV(inner, {}, cv=KFold(2))).fit(X, Y)
    expected = np.mean(outer.predict(X) == Y.to_numpy())
    assert estimators.hamming_scorer(outer, X, Y[["code", "level"]]) == pytest.approx(expected)


def test_arrays_match_numbered_columns_by_position():
    frame = pd.DataFrame(X, columns=[3, 1, 0, 7]).replace({7: dict.fromkeys(X[:, 3], "same")})
    targets = pd.DataFrame(2 * CODES - 1, columns=[1, 0])
    fitted = SLEMClassifier().fit(frame, targets)
    expected = np.mean((fitted.predict(frame) == targets).all(axis=1))
    assert fitted.score(frame.to_numpy(), targets.to_numpy()) == pytest.approx(expected)


def test_probabilities_are_offered_only_if_the_learner_has_them():
    assert hasattr(ILFClassifier(learner=LogisticRegression()), "predict_proba")
    without = ILFClassifier(learner=RidgeClassifier())
    assert not hasattr(without, "predict_proba")
    assert not hasattr(without.fit(X, Y), "predict_proba")


@pytest.mark.parametrize("estimator", [SLEMClassifier(), ILFClassifier()])
@pytest.mark.parametrize("classes", [[0, 1], [False, True], [-1, 1]])
def test_a_flag_that_is_constant_in_training_keeps_both_classes(estimator, classes):
    y = np.array(classes)[np.c_[CODES[:, 0], np.zeros(60, int), np.ones(60, int)]]
    fitted = estimator.fit(X, y)
    assert [own.tolist() for own in fitted.classes_] == [classes] * 3
    np.testing.assert_array_equal(fitted.predict(X)[:, 1:], y[:, 1:])
    y[0, 1:] = classes[::-1]
    assert 0 < get_scorer("average_precision")(fitted, X, y) <= 1


@pytest.mark.parametrize("estimator", [SLEMClassifier(), ILFClassifier()])
@pytest.mark.parametrize("target", [1, "code"])
def test_costs_name_a_class_by_its_value(estimator, target):
    y = Y.assign(code=CODES[:, 1] + 1)
    fitted = clone(estimator).set_params(costs={target: {1: 30}}).fit(X, y)
    risks = fitted.predict_proba(X)[1] @ ((1 - np.eye(3)) * [[30], [1], [1]])
    np.testing.assert_array_equal(fitted.predict(X)[:, 1], risks.argmin(axis=1) + 1)
    with pytest.raises(ValueError, match="has no class 0"):
        fitted.set_params(costs={target: {0: 30}}).fit(X, y)
