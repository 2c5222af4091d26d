import numpy as np
import pytest
from sklearn import metrics as reference

import slem_jax as sj
from slem_jax.metrics import KNOWN_METRICS, ClassCounts, direction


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
