import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import slem_jax as sj
from slem_jax.core.rows import Rows
from slem_jax.evaluate.splits import make_splits
from tests.problems import KEY, SPACE, problem, slow

X, Y = problem(60)
GROUPS, WEIGHTS = np.arange(60) % 7, np.random.default_rng(0).uniform(0.2, 2, 60)
METHOD = sj.baselines.BR(LogisticRegression())


@pytest.mark.parametrize("splitter", [GroupKFold(3), TimeSeriesSplit(2)], ids=str)
@pytest.mark.parametrize("method", [slow(METHOD), sj.SLEM()], ids=["host", "traced"])
def test_each_fold_of_a_splitter_is_a_weighted_fit(splitter, method):
    groups = GROUPS if isinstance(splitter, GroupKFold) else None
    mine = {"mine": lambda y, y_hat, weights: weights @ (y == y_hat)[:, 0], "loss": sj.log_loss}
    options = {"groups": groups, "weights": WEIGHTS, "metrics": mine | {"joint": "joint_log_loss"}}
    result = sj.cross_validate(method, KEY, X, Y, splitter, **options)
    for fold, (train, held) in enumerate(splitter.split(X, groups=groups)):
        model = sj.fit(method, KEY, X[train], Y[train], space=SPACE, weights=WEIGHTS[train])
        labels, p, w = (
            np.asarray(sj.predict(model, X[held])),
            sj.predict_proba(model, X[held]),
            WEIGHTS[held],
        )
        np.testing.assert_allclose(result.probabilities[2][held], p[2], atol=1e-3)
        guess = DummyClassifier().fit(X[train], Y[train], WEIGHTS[train]).predict(X[held])
        found = [result.scores[name][fold] for name in ("exact_match", "mine", "loss", "joint")]
        expected = [sj.exact_match(Y[held], labels, w), w @ (Y[held] == labels)[:, 0]]
        expected += [
            sj.log_loss(Y[held], p, w),
            sj.joint_log_loss(Y[held], sj.predict_joint(model, X[held]), w),
        ]
        np.testing.assert_allclose(found, expected, rtol=1e-2)
        assert result.majority["hamming_score"][fold] == pytest.approx(
            sj.hamming_score(Y[held], guess, w)
        )
        assert (result.folds[held] == fold).all()
    assert ((result.folds < 0) == (result.predictions[:, 0] < 0)).all()


def test_the_report_is_scikit_learns():
    result = sj.cross_validate(METHOD, KEY, X, Y, list(KFold(3).split(X)))
    report = result.report().query("label == 'y2'")[["precision", "recall", "f1", "support"]]
    expected = metrics.precision_recall_fscore_support(Y[:, 2], result.predictions[:, 2])
    np.testing.assert_allclose(report.T, expected)
    assert "majority guess" in repr(result) and len(repr(result)) < 300


def test_rows_held_out_twice_gain_an_axis_and_a_count_keeps_groups_whole():
    result = sj.cross_validate(METHOD, KEY, X, Y, ShuffleSplit(3, test_size=0.5, random_state=0))
    assert result.predictions.shape == (3, 60, 3) and result.probabilities[0].shape == (3, 60, 3)
    assert len({*zip(GROUPS, sj.cross_validate(METHOD, KEY, X, Y, 3, groups=GROUPS).folds)}) == 7


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ([([0, 1], [1, 2])], "both trains on row 1"),
        ([([0], [60])], "from 0 to 59"),
        ([([0, 0], [1])], "twice"),
    ],
)
def test_bad_pairs(folds, message):
    with pytest.raises(ValueError, match=message):
        sj.cross_validate(METHOD, KEY, X, Y, folds)


def test_partly_labelled_rows_never_train_from_a_held_out_group_or_period():
    rows, partial = Rows(X[:9], Y[:9], np.ones(9)), np.array([1, 2, 6])  # six are scored
    assert make_splits(KEY, rows, partial, TimeSeriesSplit(2), 1).train[:, 6:].tolist() == [
        [True, False, False],
        [True, True, False],
    ]
    rows = rows._replace(groups=np.array([0, 0, 0, 1, 1, 1, 0, 1, 2]))
    splits = make_splits(KEY, rows, partial, GroupKFold(2), 1)
    assert (splits.train[:, 6:8] == splits.train[:, [0, 3]]).all() and splits.train[:, 8].all()


def test_the_shortcut_equals_direct_solves_forward_in_time_with_missing_labels(x64):
    table = pd.DataFrame(X).join(pd.DataFrame(Y, columns=list("abc")))
    table.loc[::7, "b"] = np.nan
    data, method = sj.read_dataset(table, list("abc")), sj.SLEM(gamma1=0, decoder="projection")
    folds = TimeSeriesSplit(2, test_size=10)
    results = [
        sj.sweep(method, {"lam": [1, 9]}, KEY, data, folds=folds, spectral=s) for s in (False, True)
    ]
    np.testing.assert_array_equal(*(result.predictions for result in results))


def test_a_loss_is_best_when_lowest():
    result = sj.sweep(
        sj.SLEM(),
        {"lam": [1e-6, 1]},
        KEY,
        X,
        Y,
        3,
        metrics={"own_loss": lambda y, g: (y != g).mean()},
    )
    assert result.best_settings("own_loss") == {"lam": 1}
    methods = {"good": METHOD, "blind": sj.baselines.BR(DummyClassifier())}
    compared = sj.compare(methods, KEY, X, Y, 5, metrics=["log_loss"])
    assert compared.to_frame("wins").loc["log_loss", "blind"] == "1/0/0"
    assert "majority guess" in compared.to_markdown()
