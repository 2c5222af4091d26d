import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss

import slem_jax as sj
from tests.problems import KEY, SPACE, problem

X, Y = problem()


def spoiled(array, value):
    array = array.astype(np.result_type(array, np.min_scalar_type(value)))
    array[5, 2] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X - spoiled(X, np.nan).mean(axis=0)}, "column 2.*nanmean"),
        ({"x": spoiled(X, np.inf)}, "infinity.* at row 5, column 2"),
        ({"x": X[:, 0]}, "shape"),
        ({"x": X[1:]}, "59 rows, but y has 60"),
        ({"x": X.astype(str)}, "real numbers"),
        ({"y": Y + 1}, "numbered from 1"),
        ({"y": spoiled(Y, -1)}, "class -1 at row 5, target 2"),
        ({"y": spoiled(Y, 4), "space": SPACE}, "from 0 to 3"),
        ({"y": spoiled(Y, 0.5)}, "integer codes"),
        ({"y": spoiled(Y, 10**6)}, "past the limit"),
        ({"y": Y[:, 0]}, r"y\[:, None\]"),
        ({"weights": -np.ones(60)}, "not negative"),
        ({"weights": np.zeros(60)}, "every weight is zero"),
        ({"method": sj.SLEM(lam=0)}, "lam must be"),
        ({"method": sj.SLEM(decoder="omp")}, "decoder must be"),
        ({"method": sj.SLEM(regressor=sj.KernelRidge(sj.RBF(-1.0)))}, "bandwidth must be"),
        ({"method": sj.SLEM}, r"SLEM\(\)\?"),
        ({"observed": np.ones(60, bool)}, "booleans of y's shape"),
        ({"observed": np.tile([True, False, True], (60, 1))}, "no row has a label in target 1"),
        ({"groups": np.zeros(60)}, "one group"),
        ({"groups": [None] + ["a"] * 59}, "no value at row 0"),
        ({"method": sj.AutoSLEM(effort=0)}, "effort must be"),
        ({"method": sj.Portfolio([sj.SLEM()])}, "learners must be"),
        ({"method": sj.BoostedTrees(depth=30)}, "at most 12"),
        ({"key": 0}, "jax.random.key"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sj.fit(**{"method": sj.SLEM(), "key": KEY, "x": X, "y": Y} | changes)


def test_under_jit_bad_input_marks_the_model():
    run = jax.jit(lambda x, y, w: sj.fit(sj.SLEM(), KEY, x, y, space=SPACE, weights=w).status)
    ones = np.ones(60)
    assert run(spoiled(X, np.nan), Y, ones) == sj.Status.OK
    assert run(spoiled(X, np.inf), Y, ones) == sj.Status.BAD_FEATURES
    assert run(X * [1, np.nan, 1, 1], Y, ones) == sj.Status.BAD_FEATURES
    assert run(X, spoiled(Y, 4), ones) == sj.Status.BAD_LABELS
    assert run(X, Y, -ones) == sj.Status.BAD_WEIGHTS


def test_predict_checks_its_rows():
    model = sj.fit(sj.SLEM(), jax.random.PRNGKey(0), jnp.asarray(X), jnp.asarray(Y))
    with pytest.raises(ValueError, match="infinity.* at row 5"):
        sj.predict(model, spoiled(X, np.inf))
    filled = spoiled(X, X[:, 2].mean())
    np.testing.assert_array_equal(sj.predict(model, spoiled(X, np.nan)), sj.predict(model, filled))
    with pytest.raises(ValueError, match="3 features, but the model has 4"):
        sj.predict(model, X[:, :3])
    labels = jax.jit(lambda x: sj.predict(model, x))(spoiled(X, np.inf))
    assert np.flatnonzero((labels < 0).any(axis=1)).tolist() == [5]


def test_predicting_in_blocks_changes_nothing(monkeypatch):
    model = sj.fit(sj.SLEM(), KEY, X, Y)
    whole = sj.predict(model, X)
    monkeypatch.setattr("slem_jax.core.rows.BLOCK_ELEMENTS", 250)
    np.testing.assert_array_equal(sj.predict(model, X[:59]), whole[:59])


def test_a_kernel_too_large_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"needs about 7,4\d\d.\d GiB.*NystromRidge"):
        sj.fit(sj.SLEM(), KEY, np.zeros((10**6, 1), np.float32), np.zeros((10**6, 1), int))


def test_metrics():
    truth, guess = [[0, 2], [1, 1]], [[0, 2], [1, 0]]
    metrics = (sj.hamming_score, sj.exact_match, sj.sub_exact_match)
    assert [metric(truth, guess) for metric in metrics] == [0.75, 0.5, 1]
    assert sj.dimension_scores(truth, guess, weights=[3, 1]).tolist() == [1, 0.75]
    with pytest.raises(ValueError, match="one shape"):
        sj.exact_match(truth, guess[:1])
    proba = [np.random.default_rng(0).dirichlet(np.ones(k), 60) for k in SPACE.classes]
    assert sj.log_loss(Y, proba) == pytest.approx(np.mean([*map(log_loss, Y.T, proba)]), rel=1e-5)


@pytest.mark.parametrize("traced", [False, True])
def test_the_scores_by_class_equal_scikit_learns(traced):
    rng, wrap = np.random.default_rng(0), jax.jit if traced else lambda metric: metric
    guess, weights = np.where(rng.random(Y.shape) < 0.4, 1, Y), rng.random(60)

    def each(peer, **options):
        return np.mean([peer(a, b, sample_weight=weights, **options) for a, b in zip(Y.T, guess.T)])

    cases = [(sj.balanced_accuracy, Y, guess, each(balanced_accuracy_score))]
    for ours, kind in ((sj.macro_f1, "macro"), (sj.micro_f1, "micro")):
        a, b = Y % 2 * [1, 1, 0], guess % 2 * [1, 1, 0]  # the last label is never positive
        expected = f1_score(a, b, average=kind, sample_weight=weights, zero_division=0)
        cases += [(ours, Y, guess, each(f1_score, average=kind)), (ours, a, b, expected)]
    for metric, truth, found, expected in cases:
        assert wrap(metric)(truth, found, weights) == pytest.approx(expected, rel=1e-5)


def test_joint_log_loss_is_the_log_loss_of_whole_rows():
    p = np.random.default_rng(0).dirichlet(np.ones(24), 60)
    joint = sj.Joint.product(sj.make_grouping(SPACE, "powerset"), p)
    expected = log_loss(np.ravel_multi_index(Y.T, SPACE.classes), p, labels=range(24))
    assert sj.joint_log_loss(Y, joint) == pytest.approx(expected, rel=1e-5)
