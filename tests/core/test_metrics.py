import functools
import inspect
import itertools

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import metrics as reference

import slem_jax as sj
from slem_jax.core.metrics.catalogue import KNOWN_METRICS, direction
from slem_jax.core.metrics.labels import ClassCounts


@pytest.mark.parametrize("name", KNOWN_METRICS)
def test_the_truth_beats_its_opposite_in_each_metrics_direction(name):
    metric, y = KNOWN_METRICS[name], np.array([[0, 1], [1, 1], [1, 0]])

    def score(labels):
        p = [0.1 + 0.8 * np.eye(2)[column] for column in labels.T]
        given = {"labels": labels, "probabilities": p, "joint": sj.Joint.independent(p)}
        return metric.function(y, given[metric.takes])

    assert metric.function is inspect.unwrap(getattr(sj, name))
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
        y, scores > 0.5, average="samples", sample_weight=weights, zero_division=1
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
        with pytest.raises(ValueError, match="needs binary targets"):
            metric(y, given)
    with pytest.raises(ValueError, match="array for each target"):
        sj.roc_auc(y, p[:1])
    assert np.isnan(sj.roc_auc(y, [p[0] * np.nan, p[1]]))


OF_LABELS = [name for name, metric in KNOWN_METRICS.items() if metric.takes == "labels"]
OF_CHANCES = [name for name, metric in KNOWN_METRICS.items() if metric.takes == "probabilities"]


def gappy_problem(n=40):
    """Return binary labels with gaps, chances and weights. Row 0 and target 3 have no label."""
    rng = np.random.default_rng(0)
    chances = rng.uniform(0.05, 0.95, (n, 4)).astype(np.float32)
    y = np.where(rng.random((n, 4)) < 0.3, -1, rng.random((n, 4)) < chances)
    y[0] = y[:, 3] = -1
    return y, chances, rng.uniform(0.5, 2, n)


def answer(name, chances):
    takes = KNOWN_METRICS[name].takes
    if takes == "joint":
        return sj.Joint.independent([jax.numpy.stack([1 - c, c], axis=1) for c in chances.T])
    return 1 * (chances > 0.5) if takes == "labels" else chances


def oracle(name, y, chances, weights):
    """Score by scikit-learn, or by the definition, after taking the missing labels away."""
    known, given = y >= 0, 1 * (chances > 0.5) if name in OF_LABELS else chances
    pooled = {
        "hamming_score": reference.accuracy_score,
        "micro_f1": reference.f1_score,
        "log_loss": reference.log_loss,
        "average_precision": reference.average_precision_score,
    }
    by_target = {
        "balanced_accuracy": reference.balanced_accuracy_score,
        "macro_f1": reference.f1_score,
        "roc_auc": reference.roc_auc_score,
    }
    by_row = {
        "exact_match": lambda t, a: (t == a).all(),
        "sub_exact_match": lambda t, a: (t != a).sum() <= 1,
        "example_f1": lambda t, a: reference.f1_score(t, a, zero_division=1),
        "joint_log_loss": lambda t, a: -np.log(np.where(t, a, 1 - a)).sum(),
        "precision_at_k": lambda t, a: t[a.argmax()],
        "ranking_loss": lambda t, a: len(t) > 1 and reference.label_ranking_loss([t], [a]),
    }
    if name in pooled:
        return pooled[name](y[known], given[known], sample_weight=weights[np.nonzero(known)[0]])
    if name in by_target:
        targets = [(t[k], a[k], weights[k]) for t, a, k in zip(y.T, given.T, known.T) if k.any()]
        return np.mean([by_target[name](t, a, sample_weight=w) for t, a, w in targets])
    each = [by_row[name](t[k], a[k]) for t, a, k in zip(y, given, known) if k.any()]
    return np.average(each, weights=weights[known.any(axis=1)])


@pytest.mark.parametrize("name", KNOWN_METRICS)
def test_a_missing_true_label_is_skipped_in_every_form(name):
    (y, chances, weights), metric = gappy_problem(), getattr(sj, name)
    expected = pytest.approx(oracle(name, y, chances, weights), abs=1e-5)
    given, floats = answer(name, chances), np.where(y < 0, np.nan, y)
    tables = pd.DataFrame(floats), pd.DataFrame(floats).astype("Int64")
    for truth in (y, floats, np.where(y < 0, None, y), scipy.sparse.csr_array(y), *tables):
        assert metric(truth, given, weights=weights) == expected
    for truth in (y, floats):
        assert jax.jit(metric)(truth, given, weights=weights) == expected
    assert np.isnan(metric(np.full_like(y, -1), given))


def test_blanks_of_a_table_are_skipped_but_words_and_minus_one_are_classes():
    truth = pd.DataFrame({"a": ["x", " ", "None", pd.NA], "b": [-1, -1, 1, 1], "c": None})
    found = pd.DataFrame({"a": ["x", "x", "x", "x"], "b": [-1, 1, 1, 1], "c": "z"})
    for given in (found, found.to_numpy()):
        np.testing.assert_array_equal(sj.dimension_scores(truth, given), [0.5, 0.75, np.nan])
    assert sj.hamming_score([["x", np.nan]], [["x", "y"]]) == 1


def test_a_short_row_has_the_precision_of_the_labels_that_it_has():
    assert sj.precision_at_k([[1, -1, -1], [1, 0, -1]], np.full((2, 3), 0.5), k=3) == 0.75


@pytest.mark.parametrize("name", OF_LABELS)
def test_a_declined_prediction_scores_as_the_wrong_label(name):
    y, metric = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.uint8), getattr(sj, name)
    declined = np.array([[1], [0], [1], [0]], bool)
    expected = metric(y, np.where(declined, 1 - y, y))
    for call in (metric, jax.jit(metric)):
        assert call(y, np.where(declined, -1, y.astype(int))) == pytest.approx(expected)
    assert metric(pd.DataFrame(y * 1.0), np.where(declined, np.nan, y)) == pytest.approx(expected)


@pytest.mark.parametrize("name", KNOWN_METRICS)
def test_what_is_no_label_or_no_probability_is_refused_or_gives_nan(name):
    (y, chances, _), metric = gappy_problem(), getattr(sj, name)
    cases = [(chances, answer(name, chances), r"y\[0, 0\].*no label")]
    if name in OF_LABELS:
        cases.append((y, chances, r"y_hat\[0, 0\].*no label"))
        with pytest.raises(ValueError, match="no label"):
            metric(pd.DataFrame(abs(y)), pd.DataFrame(chances))
    if name in OF_CHANCES:
        unnormalised = [np.c_[own, own] for own in chances.T]
        cases += [(y, wrong, "probabilities.*row") for wrong in (9 * chances - 4, unnormalised)]
        cases.append((2 * abs(y), chances, "no column of probabilities"))
    for truth, given, message in cases:
        with pytest.raises(ValueError, match=message):
            metric(truth, given)
        assert np.isnan(jax.jit(metric)(truth, given))


@pytest.mark.parametrize("name", OF_CHANCES)
def test_a_target_with_one_class_is_a_label_that_is_never_on(name):
    (y, p, _), metric = tied_problem(0, (2, 2, 2)), getattr(sj, name)
    y[1:, 2], y[0, 2] = 0, 1
    expected = metric(y, [*p[:2], np.tile([1.0, 0.0], (40, 1))])
    for call in (metric, jax.jit(metric)):
        assert call(y, [*p[:2], np.ones((40, 1))]) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float16, jax.numpy.bfloat16])
def test_half_precision_is_scored_in_single(dtype):
    y, chances, weights = gappy_problem(70_000)
    rounded = chances.astype(dtype)
    expected = oracle("log_loss", y, rounded.astype(float), weights)
    for call in (sj.log_loss, jax.jit(sj.log_loss)):
        assert call(y.astype(dtype), rounded, weights) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", KNOWN_METRICS)
def test_a_large_batch_scores_under_vmap_as_in_a_loop(name):
    batch = [part.reshape(2, 33_000, *part.shape[1:]) for part in gappy_problem(66_000)]

    def score(y, chances, weights):
        return getattr(sj, name)(y, answer(name, chances), weights=weights)

    expected = [score(*parts) for parts in zip(*batch)]
    np.testing.assert_allclose(jax.jit(jax.vmap(score))(*batch), expected, rtol=1e-4)
