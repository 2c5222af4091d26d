import functools

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.svm import SVC

import slem_jax as sj
from slem_jax.evaluate import runs as cells
from slem_jax.evaluate import shortcut
from slem_jax.evaluate.checkpoint import fingerprint
from slem_jax.evaluate.study import replace_settings
from tests.problems import KEY, SPACE, problem, slow

X, Y = problem(62)
FOLDS = np.arange(62) % 3
FIXED = sj.SLEM(gamma1=0, regressor=sj.KernelRidge(sj.RBF(2.0)))


@pytest.mark.parametrize("method", [sj.SLEM(), sj.baselines.BR()])
def test_each_fold_is_a_fit_on_the_other_rows(method):
    result = sj.cross_validate(method, KEY, X, Y, folds=FOLDS + 1)
    held = FOLDS == 2
    labels = sj.predict(sj.fit(method, KEY, X[~held], Y[~held], space=SPACE), X[held])
    np.testing.assert_array_equal(result.predictions[held], labels)
    assert result.scores["exact_match"][2] == pytest.approx(
        (Y[held] == labels).all(axis=1).mean().item()
    )


def test_repeated_splits():
    result = sj.cross_validate(sj.SLEM(), KEY, X, Y, folds=2, repeats=5)
    assert result.scores["hamming_score"].shape == (10,) and result.predictions.shape == (5, 62, 3)
    assert (result.folds.sum(axis=1) == 31).all() and len(np.unique(result.folds, axis=0)) == 5


@pytest.mark.parametrize("folds", [1, 63, np.zeros(62), np.arange(5), FOLDS - 1])
def test_bad_folds(folds):
    with pytest.raises(ValueError, match="fold"):
        sj.cross_validate(sj.SLEM(), KEY, X, Y, folds=folds)


@pytest.mark.parametrize(
    ("dtype", "spectral", "memory", "axis"),
    [
        (np.float64, False, 1, "bandwidth"),
        slow(np.float64, False, 600_000, "gamma1"),
        (np.float64, True, 200_000, "bandwidth"),
        (np.float64, True, None, "gamma1"),
        slow(np.float32, True, None, "bandwidth"),
    ],
)
def test_every_cell_equals_its_own_cross_validation(dtype, spectral, memory, axis, monkeypatch):
    grid = {"gamma2": [0.1, 1], "lam": [0.3, 30], "key": jax.random.split(KEY, 2), axis: [0.7, 2]}
    with jax.enable_x64(dtype == np.float64):
        x = X.astype(dtype)
        with monkeypatch.context() as patch:
            if spectral:  # no cell may fall back
                patch.setattr(cells, "_fit_and_predict", None)
            result = sj.sweep(sj.SLEM(), grid, KEY, x, Y, FOLDS, memory=memory, spectral=spectral)
        assert result.scores["exact_match"].shape == (2, 2, 2, 2, 3)
        agreement = []
        for place in np.ndindex(2, 2, 2, 2):
            values = {name: grid[name][i] for name, i in zip(grid, place)}
            alone = sj.cross_validate(
                replace_settings(sj.SLEM(), values), values["key"], x, Y, FOLDS
            )
            agreement.append(sj.exact_match(alone.predictions, result.predictions[place]))
    assert np.mean(agreement) >= (1 if dtype == np.float64 else 0.99)


@pytest.mark.parametrize("spectral", [False, True])
@pytest.mark.newest
def test_a_fold_does_not_see_its_own_labels(spectral):
    changed = np.where(FOLDS[:, None] == 0, (Y + 1) % SPACE.classes, Y)
    before, after = (
        sj.sweep(FIXED, {"lam": [1, 100]}, KEY, X, y, FOLDS, spectral=spectral).predictions
        for y in (Y, changed)
    )
    np.testing.assert_array_equal(before[:, FOLDS == 0], after[:, FOLDS == 0])
    assert (before[:, FOLDS == 1] != after[:, FOLDS == 1]).any()


def test_a_wrong_eigendecomposition_is_caught_and_solved_directly(monkeypatch):
    decompose = shortcut._decompose
    wrong = lambda *a: jax.tree.map(lambda v: v * 1.1 if v.ndim == 1 else v, decompose(*a))  # noqa: E731
    monkeypatch.setattr(shortcut, "_decompose", wrong)
    direct, checked = (
        sj.sweep(FIXED, {"lam": [1, 100]}, KEY, X, Y, FOLDS, spectral=s) for s in (False, True)
    )
    np.testing.assert_array_equal(checked.predictions, direct.predictions)


@pytest.mark.parametrize("spectral", [False, True])
def test_a_failed_cell_is_marked_and_never_chosen(spectral):
    grid = {"lam": [1e12, 1, -1], "bandwidth": [30, 40]}
    result = sj.sweep(FIXED, grid, KEY, X, Y, FOLDS, spectral=spectral)
    assert result.failed.all(axis=(1, 2)).tolist() == [True, False, True]
    assert np.isnan(result.scores["exact_match"][0]).all() and result.best_method().lam == 1
    assert result.to_frame()["failed"].tolist() == [3, 3, 0, 0, 3, 3]
    assert [text.get_text() for text in result.heat_map().texts].count("failed") == 4


def test_cross_validate_raises_on_a_failed_fold_and_sweep_on_an_unknown_name():
    with pytest.raises(sj.FitError, match="fold 0"):
        sj.cross_validate(sj.SLEM(1e12, regressor=sj.KernelRidge(sj.RBF(30.0))), KEY, X, Y, FOLDS)
    with pytest.raises(ValueError, match="did you mean 'lam'"):
        sj.sweep(sj.SLEM(), {"lamb": [1]}, KEY, X, Y)


def test_resumes_after_an_interruption_and_compiles_once(tmp_path):
    def run(progress, lams=(1, 2, 3)):
        options = {
            "memory": 1,
            "spectral": False,
            "progress": progress,
            "checkpoint": tmp_path / "c",
        }
        return sj.sweep(FIXED, {"lam": lams}, KEY, X, Y, FOLDS, **options)

    def interrupt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    compiled, seen = cells._fit_and_predict.traces, []
    with pytest.raises(KeyboardInterrupt):
        run(interrupt)
    resumed = run(lambda done, total: seen.append(done))
    assert seen == [4, 5, 6, 7, 8, 9] and cells._fit_and_predict.traces == compiled + 1
    with pytest.raises(ValueError, match="not a checkpoint of this sweep"):
        run(None, lams=(1, 2, 4))
    (tmp_path / "c").unlink()
    np.testing.assert_array_equal(resumed.predictions, run(None).predictions)


def test_the_shortcut_carries_a_small_ridge_in_float32(monkeypatch):
    """A plain `eigh` of the Gram matrix is several times less accurate, and would fall back."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 5)).astype(np.float32), rng.integers(3, size=(600, 2))
    method = sj.SLEM(lam=400.0, gamma1=0, regressor=sj.KernelRidge(sj.RBF(3.0)))
    alone = sj.cross_validate(method, KEY, x, y, folds=3)
    monkeypatch.setattr(cells, "_fit_and_predict", None)
    shared = sj.sweep(method, {}, KEY, x, y, 3, spectral=True)
    assert sj.exact_match(alone.predictions, shared.predictions) >= 0.99


def test_settings_by_path_reach_one_kernel_of_several():
    method = sj.SLEM(gamma1=0, regressor=sj.KernelRidge(0.5 * sj.Laplace(1.0) + sj.RBF(1.0)))
    grid = {"regressor.kernel.right.bandwidth": [0.05, 3], "scale": [0.01]}
    results = [sj.sweep(method, grid, KEY, X, Y, FOLDS, spectral=s) for s in (False, True)]
    np.testing.assert_array_equal(*(result.predictions for result in results))
    best = results[0].best_method().regressor.kernel
    assert best == 0.01 * sj.Laplace(1.0) + sj.RBF(3.0)
    both = replace_settings(method, {"bandwidth": 2, "right.bandwidth": 4}).regressor.kernel
    assert both == 0.5 * sj.Laplace(2) + sj.RBF(4)


def test_a_table_takes_the_shortcut_with_each_folds_own_scaling(monkeypatch, x64):
    table = pd.DataFrame(X * [1, 10, 100, 1000]).join(pd.DataFrame(Y, columns=list("abc")))
    table.iloc[0, 0], table.iloc[1, 1] = 50, np.nan
    data, grid = sj.read_dataset(table, list("abc")), {"lam": [1, 100]}
    direct = sj.sweep(FIXED, grid, KEY, data, folds=FOLDS, spectral=False)
    monkeypatch.setattr(cells, "_fit_and_predict", None)
    shared = sj.sweep(FIXED, grid, KEY, data, folds=FOLDS, spectral=True)
    np.testing.assert_array_equal(shared.predictions, direct.predictions)


def test_a_checkpoint_refuses_other_code(tmp_path):
    def run(optimizer):
        method = sj.NeuralSLEM(optimizer=optimizer, epochs=1)
        return sj.sweep(method, {}, KEY, X, Y, FOLDS, checkpoint=tmp_path / "c")

    run(lambda rate: optax.adam(rate))
    run(lambda rate: optax.adam(rate))
    with pytest.raises(ValueError, match="not a checkpoint of this sweep"):
        run(lambda rate: optax.sgd(rate))


@pytest.mark.parametrize(
    "make",
    [
        lambda v: lambda x: x * v,
        lambda v: lambda x, scale=v: x * scale,
        lambda v: eval(f"lambda x: x * {v}"),
        lambda v: eval("lambda x: [scale * i for i in x]", {"scale": v}),
        lambda v: jax.jit(lambda x: x * v),
        lambda v: functools.partial(optax.adamw, weight_decay=v),
        lambda v: optax.adam(v),
        lambda v: functools.partial(np.dot, np.where(np.arange(5000) == 2500, v, 0)),
        lambda v: SVC(class_weight={i: v if i == 200 else 1 for i in range(400)}),
        lambda v: type("Network", (), {"__call__": lambda self, x: x * v})(),
    ],
)
def test_a_fingerprint_sees_every_way_that_code_holds_a_number(make):
    assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))
