import functools
import itertools

import jax
import numpy as np
import pytest
from sklearn import metrics as reference

import slem_jax as sj
from slem_jax.metrics.catalogue import KNOWN_METRICS, direction
from slem_jax.metrics.labels import ClassCounts


@pytest.mark.parametrize("name", KNOWN_METRICS)
def test_the_truth_beats_its_opposite_in_each_metrics_direction(name):
    metric, y = KNOWN_METRICS[name], np.array([[0, 1], [1, 1], [1, 0]])

    def score(labels):
        p = [0.1 + 0.8 * np.eye(2)[column] for column in labels.T]
        given = {"labels": labels, "probabilities": p, "joint": sj.Joint.independent(p)}
        return metric.function(y, given[metric.takes])

    assert metric.function is getattr(sj, name)
    assert direction(name) * (score(y) - score(1 - y)) > 0


def test_a_users_metric_is_a_loss_by_its_name():
    assert (direction("hinge_loss"), direction("kappa")) == (-1, 1)


def test_scores_from_counts_match_scikit_learns():
    truth, found = [0, 0, 1, 1, 1, 2], [0, 1, 1, 1, 0, 1]  # 2 is never predicted, 3 never seen
    counts = ClassCounts.of(reference.confusion_matrix(truth, found, labels=range(4)))
    expected = reference.precision_recall_fscore_support(
        truth, found, labels=range(4), zero_division=0
    )
    np.testing.assert_allclose(
        [counts.precision, counts.recall, counts.f1, counts.support], expected
    )
    assert counts.accuracy == reference.accuracy_score(truth, found)
    assert np.isclose(counts.balanced_accuracy, reference.balanced_accuracy_score(truth, found))


def tied_problem(seed, classes):
    rng = np.random.default_rng(seed)
    y = np.column_stack([rng.integers(k, size=40) for k in classes])
    p = [rng.integers(1, 4, size=(40, k)) + 2.0 * np.eye(k)[c] for k, c in zip(classes, y.T)]
    p = [np.float32(own / own.sum(axis=1, keepdims=True)) for own in p]
    return y, p, rng.integers(0, 4, 40) if seed else None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("average", ["micro", "macro"])
@pytest.mark.parametrize("name", ["average_precision", "roc_auc"])
def test_areas_equal_scikit_learns_with_ties_and_weights(name, average, seed):
    y, p, weights = tied_problem(seed, (2, 3, 2))
    truth = np.hstack([y[:, :1], np.eye(3, dtype=int)[y[:, 1]], y[:, 2:]])
    scores = np.hstack([p[0][:, 1:], p[1], p[2][:, 1:]])
    theirs = getattr(reference, f"{name}_score")
    expected = theirs(truth, scores, average=average, sample_weight=weights)
    for ours in (getattr(sj, name), jax.jit(getattr(sj, name), static_argnums=2)):
        assert ours(y, p, average, weights) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_scores_of_each_rows_labels_equal_their_oracles(seed):
    y, p, weights = tied_problem(seed, (2, 2, 2))
    scores = np.column_stack([own[:, 1] for own in p])
    loss = reference.label_ranking_loss(y, scores, sample_weight=weights)
    f1 = reference.f1_score(
        y, scores > 0.5, average="samples", sample_weight=weights, zero_division=0
    )
    # The mean over every way of breaking the ties.
    orders = [np.argsort(-scores + 1e-6 * np.array(o)) for o in itertools.permutations(range(3))]
    top = np.mean([np.take_along_axis(y, order[:, :2], 1).mean(axis=1) for order in orders], 0)
    for wrap in (lambda f: f, jax.jit):
        assert wrap(sj.ranking_loss)(y, p, weights) == pytest.approx(loss, abs=1e-6)
        assert wrap(sj.example_f1)(y, scores > 0.5, weights) == pytest.approx(f1, abs=1e-6)
        at_two = wrap(functools.partial(sj.precision_at_k, k=2))(y, p, weights=weights)
        assert at_two == pytest.approx(np.average(top, weights=weights), abs=1e-6)


def test_a_class_with_no_positive_row_is_left_out_of_a_mean():
    y, p, _ = tied_problem(0, (2, 2))
    y[:, 1] = 0
    for metric in (sj.average_precision, sj.roc_auc):
        assert metric(y, p, "macro") == pytest.approx(metric(y[:, :1], p[:1], "macro"))
        assert np.isnan(metric(y[:, 1:], p[1:], "macro"))


def test_ranking_scores_refuse_what_they_cannot_score():
    y, p, _ = tied_problem(0, (2, 3))
    for metric, given in ((sj.ranking_loss, p), (sj.precision_at_k, p), (sj.example_f1, y)):
        with pytest.raises(ValueError, match="needs binary labels"):
            metric(y, given)
    with pytest.raises(ValueError, match="array a dimension"):
        sj.roc_auc(y, y)
    assert np.isnan(sj.roc_auc(y, [p[0] * np.nan, p[1]]))
