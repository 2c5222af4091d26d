"""Sweeps of whole methods and several data sets, and methods that choose for themselves."""

import jax
import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY, problem

X, Y = problem()
FOLDS, GRID = np.arange(60) % 2, {"lam": [1e-4, 1.0]}
LINEAR = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), decoder="projection")
METHODS = {"short": sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), code_size=2), "full": LINEAR}


def dataset(seed):
    table = pd.DataFrame(np.hstack(problem(seed=seed)), columns=list("abcdefg"))
    return sj.read_dataset(table, list("efg"))


def test_each_method_on_each_set_equals_its_own_sweep():
    sets = {"one": dataset(0), "two": dataset(1)}
    result = sj.sweep(METHODS, GRID, KEY, sets, folds=FOLDS)
    alone = sj.sweep(LINEAR, GRID, KEY, sets["two"], folds=FOLDS)
    np.testing.assert_array_equal(result.scores["exact_match"][1, 1], alone.scores["exact_match"])
    np.testing.assert_array_equal(result.predictions["two"][1], alone.predictions)
    assert result.best_settings() == {"method": "full", "lam": 1.0}
    assert result.best_method() == LINEAR and "2 methods" in repr(result)
    frame = result.to_frame().set_index(["data", "method", "lam"])
    assert frame["exact_match"]["two", "full", 1.0] == alone.scores["exact_match"][1].mean()
    assert (frame["seconds"] > 0).all() and result.heat_map().get_xlabel() == "method"


def test_tuned_chooses_inside_each_fold_and_is_saved_with_its_choice(tmp_path):
    tuned = sj.Tuned(list(METHODS.values()), GRID, folds=2)
    model = sj.fit(tuned, KEY, X, Y)
    sj.save(model, tmp_path / "m")
    assert sj.load(tmp_path / "m").chosen == {"method": 1, "lam": 1.0}
    np.testing.assert_array_equal(sj.predict(model, X), sj.predict(sj.fit(LINEAR, KEY, X, Y), X))

    # The held-out labels cannot sway the choice.
    tuned, pair = sj.Tuned(LINEAR, GRID, folds=2), [(np.arange(40), np.arange(40, 60))]
    other = np.vstack([Y[:40], Y[:39:-1]])
    found = [sj.cross_validate(tuned, KEY, X, y, pair).predictions[40:] for y in (Y, other)]
    np.testing.assert_array_equal(*found)
    np.testing.assert_array_equal(found[0], sj.predict(sj.fit(tuned, KEY, X[:40], Y[:40]), X[40:]))
    with pytest.raises(ValueError, match="under jit or vmap"):
        jax.jit(lambda x: sj.fit(tuned, KEY, x, Y))(X)


def test_the_grouping_ilf_is_found_from_each_folds_training_rows(monkeypatch):
    from slem_jax.ilf import factors as grouping

    seen, find = [], grouping.label_factors
    monkeypatch.setattr(grouping, "label_factors", lambda x, y: seen.append(x) or find(x, y))
    method, y = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), grouping="ilf"), Y[:, [0, 0]]
    assert sj.fit(method, KEY, X[:30], y[:30]).grouping.groups == ((0, 1),)
    sj.cross_validate(method, KEY, X, y, FOLDS)
    np.testing.assert_array_equal(seen[1:], [X[FOLDS == 1], X[FOLDS == 0]])


def test_scikit_learns_wrappers_are_taken_as_they_are():
    from sklearn.linear_model import LogisticRegression
    from sklearn.multioutput import ClassifierChain, MultiOutputClassifier

    from slem_jax.baselines.decompositions import as_method

    one = MultiOutputClassifier(LogisticRegression())
    found = sj.predict_proba(sj.fit(as_method(one), KEY, X, Y[:, :1]), X)
    np.testing.assert_allclose(found, one.fit(X, Y[:, :1]).predict_proba(X), atol=1e-4)
    with pytest.raises(NotImplementedError):  # a chain has probabilities for binary labels only
        sj.predict_proba(sj.fit(as_method(ClassifierChain(LogisticRegression())), KEY, X, Y), X)
