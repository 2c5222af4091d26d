import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, hamming_loss, roc_auc_score

import slem_jax as sj
from tests.problems import KEY, problem

X, CLASSES = problem(64)
Y = np.minimum(CLASSES, 1)
METHODS = {"fits": sj.SLEM(), "does not": sj.SLEM(lam=1e-6)}
WRONG = sj.Metric(lambda y, y_hat: (y != y_hat).mean(), better="lower")


@pytest.mark.parametrize("y", [Y, CLASSES])
def test_a_metric_that_asks_for_scores_gets_them(y):
    stated = sj.Metric(lambda y, p: roc_auc_score(y, p), takes="scores")
    metrics = {"theirs": roc_auc_score, "stated": stated, "ours": "roc_auc"}
    scores = sj.cross_validate(sj.SLEM(), KEY, X, y, folds=2, metrics=metrics).scores
    np.testing.assert_allclose([scores["theirs"], scores["stated"]], [scores["ours"]] * 2, 1e-5)


def test_every_choice_and_table_follows_a_metrics_direction():
    metrics = {"wrong": WRONG, "theirs": hamming_loss, "order": "ranking_loss"}
    result = sj.compare(METHODS, KEY, X, Y, folds=2, metrics=metrics)
    swept = sj.sweep(sj.SLEM(), {"lam": [1e-6, 1]}, KEY, X, Y, folds=2, metrics=metrics)
    for name in metrics:
        assert result.better[name] == "lower" and f"{name} ↓" in repr(result)
    for name in ("wrong", "theirs"):
        assert result.ranks(name).means == {"fits": 1, "does not": 2}
        assert swept.best_settings(name) == {"lam": 1}
    assert sj.fit(sj.Tuned(sj.SLEM(), {"lam": [1e-6, 1]}, 2, metric=WRONG), KEY, X, Y).chosen == {
        "lam": 1
    }


def test_what_cannot_be_scored_is_refused_by_name_before_anything_runs():
    methods, ran = {"first": sj.SLEM(), "last": sj.baselines.GMML()}, []
    options = {"folds": 2, "progress": lambda *done: ran.append(done)}
    with pytest.raises(ValueError, match=r"'last' gives no probabilities.*roc_auc"):
        sj.compare(methods, KEY, X, Y, metrics=["roc_auc"], **options)
    with pytest.raises(ValueError, match=r"'last' gives no probabilities.*auc"):
        sj.sweep(methods, {}, KEY, X, Y, metrics={"auc": roc_auc_score}, **options)
    with pytest.raises(ValueError, match="example_f1 needs binary targets"):
        sj.compare(methods, KEY, X, CLASSES, metrics=["example_f1"], **options)
    assert not ran


def test_a_papers_table_has_chosen_metrics_bold_marks_and_ranks():
    good, bad = np.array([0.1, 0.2, 0.15]), np.array([0.5, 0.61, 0.54])
    runs = {"A": {"exact_match": bad, "risk": good}, "B_1": {"exact_match": good, "risk": bad}}
    result = dataclasses.replace(sj.Comparison({"u": runs, "v": runs}), better={"risk": "lower"})
    lines = result.to_latex(metrics=["risk"]).splitlines()
    assert lines[2] == r"metric & data set & A & B\_1 \\"
    assert lines[4] == (
        r"risk $\downarrow$ & u & \textbf{0.150} $\pm$ 0.050 & 0.550 $\pm$ 0.056 $\bullet$ \\"
    )
    assert lines[6] == r" & mean rank & \textbf{1.00} & 2.00 \\"
    assert "exact" not in "".join(lines)
    with pytest.raises(ValueError, match="must be one of"):
        result.to_latex(metrics=["log_loss"])


@pytest.mark.parametrize("constant", [0, 1])
def test_a_label_that_is_never_or_always_on_is_scored_as_such(constant):
    labels = pd.DataFrame({"a": Y[:, 0], "b": constant})
    data = sj.read_dataset(pd.DataFrame(X).add_prefix("x").join(labels), labels=["a", "b"])
    metrics, folds = ["micro_f1", "precision_at_k", "ranking_loss"], [(range(32), range(32, 64))]
    result = sj.cross_validate(sj.SLEM(), KEY, data, folds=folds, metrics=metrics)
    found = labels.assign(a=result.predictions[:, 0])[32:]
    assert result.scores["micro_f1"] == pytest.approx(f1_score(labels[32:], found, average="micro"))
    assert result.scores["precision_at_k"] == pytest.approx(labels[32:].max(axis=1).mean())
    assert result.scores["ranking_loss"] == 0
