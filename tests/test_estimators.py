import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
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


@parametrize_with_checks(
    [SLEMClassifier(), ILFClassifier()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_own_checks(estimator, check):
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
