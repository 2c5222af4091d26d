import jax
import numpy as np
import pytest

import slem_jax as sj
from slem_jax.slem.alternation import apg, lipschitz
from tests.problems import KEY, SPACE, problem
from tests.reference import slem as reference


def run_apg(seed, gamma2):
    rng = np.random.default_rng(seed)
    a = np.array(sj.make_codebook(jax.random.key(seed), SPACE).matrix)
    v = np.eye(a.shape[1])[rng.integers(a.shape[1], size=20)]
    h = v @ a.T + rng.normal(size=(20, len(a)))
    shift, _ = jax.jit(apg)(a, h - v @ a.T, gamma2, 0 * v, lipschitz(a), 50_000, 1e-12)
    return a, h, v, np.asarray(shift)


def test_apg_is_algorithm_1(x64):
    a, h, v, shift = run_apg(0, 0.5)
    np.testing.assert_allclose(v + shift, reference.apg(a, h, v, 0.5, 20_000), atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_apg_meets_its_optimality_conditions(x64, seed):
    gamma2 = 0.05 * 3.0**seed
    a, h, v, shift = run_apg(seed, gamma2)
    gradient = 2 * ((v + shift) @ a.T - h) @ a
    assert (np.abs(gradient) <= gamma2 + 1e-8).all() and shift.any()
    np.testing.assert_allclose(
        gradient[shift != 0], -gamma2 * np.sign(shift[shift != 0]), atol=1e-8
    )


@pytest.mark.parametrize(
    ("regressor", "solve"),
    [(sj.LinearRidge(), reference.linear_solve), (sj.KernelRidge(), reference.kernel_solve)],
)
@pytest.mark.parametrize("gamma1", [0.0, 1.5])
@pytest.mark.newest
def test_training_follows_the_paper(x64, regressor, solve, gamma1):
    x, y = problem(dtype=np.float64)
    method = sj.SLEM(2.0, gamma1, 0.4, regressor, max_rounds=3, max_steps=20_000, tolerance=1e-12)
    model = sj.fit(method, KEY, x[:40], y[:40])
    scaled = (x - x[:40].mean(axis=0)) / x[:40].std(axis=0)
    v = reference.one_hot(y[:40], SPACE.classes, model.grouping.groups)
    h, history = reference.train(
        solve, scaled[:40], v, np.array(model.codebook.matrix), 2.0, gamma1, 0.4, 3
    )
    np.testing.assert_allclose(model.predictor(x[40:]), h(scaled[40:]), atol=1e-6)
    np.testing.assert_allclose(model.objective, history, rtol=1e-7)
    assert model.rounds == (3 if gamma1 else 1)


@pytest.mark.parametrize("steps", [3, 1000])
def test_the_objective_never_rises(x64, steps):
    for seed in range(8):
        lam, gamma1, gamma2 = 10 ** np.random.default_rng(seed).uniform([-1, -1, -2], [1, 1, -0.5])
        x, y = problem(seed=seed, dtype=np.float64)
        model = sj.fit(sj.SLEM(lam, gamma1, gamma2, max_steps=steps), jax.random.key(seed), x, y)
        assert (np.diff(model.objective) <= 1e-9).all() and model.objective[-1] < model.objective[0]


def test_jura_scores_as_in_the_paper(data_dir):
    keys = {"key": [jax.random.key(seed) for seed in range(5)]}
    scores = sj.sweep(
        sj.SLEM(gamma2=0.1, decoder="lomp"), keys, KEY, sj.load_dataset("jura")
    ).scores
    assert [s.mean() for s in scores.values()] == pytest.approx([0.717, 0.552, 0.883], abs=0.03)


def test_awkward_problems_give_sound_models():
    x, y = problem(12, features=30)
    x[:, 0], y[:, 1] = 7, 0
    x, y = np.tile(x, (2, 1)), np.tile(y, (2, 1))
    for labels in (y, y[:, :1]):  # odd q with a constant target; q = 1
        model = sj.fit(sj.SLEM(decoder="projection"), KEY, x, labels)
        np.testing.assert_array_equal(sj.predict(model, x), labels)


@pytest.mark.parametrize("decoder", ["lomp", "projection"])
def test_a_class_without_training_rows_keeps_its_column_and_is_never_predicted(decoder):
    x, y = problem()
    model = sj.fit(sj.SLEM(decoder=decoder), KEY, x, y, space=SPACE, weights=y[:, 2] != 3)
    assert (sj.predict(model, x)[:, 2] != 3).all()
    last = sj.predict_proba(model, x)[2]
    assert last.shape == (60, 4) and (last[:, 3] == 0).all()


def test_features_far_from_zero_predict_as_when_centred():
    x, y = problem()
    far = x + np.float32(2000)
    near = far - np.float32(2000)
    labels = [sj.predict(sj.fit(sj.SLEM(), KEY, part, y), part) for part in (near, far)]
    np.testing.assert_array_equal(*labels)


@pytest.mark.newest
def test_a_solve_past_float32_fails_alone_and_says_so():
    x, y = problem(300, features=2)
    models = jax.vmap(lambda lam: sj.fit(sj.SLEM(lam=lam), KEY, x, y))(np.array([1, 1e6, -1.0]))
    assert models.status.tolist() == [sj.Status.OK, sj.Status.SOLVE_FAILED, sj.Status.BAD_SETTINGS]
    labels = jax.vmap(lambda model: sj.predict(model, x))(models)
    assert (labels[0] >= 0).all() and (labels[1:] == -1).all()
    with pytest.raises(sj.FitError, match="lower lam"):
        sj.predict(jax.tree.map(lambda a: a[1], models), x)
    with pytest.raises(sj.FitError, match="float64"):
        sj.fit(sj.SLEM(lam=1e6), KEY, x, y)


def test_a_linear_solve_past_float32_says_so():
    with pytest.raises(sj.FitError, match="lost its accuracy"):
        sj.fit(sj.SLEM(lam=1e6, regressor=sj.LinearRidge()), KEY, *problem(20, features=50))


@pytest.mark.parametrize("method", [sj.SLEM, lambda **k: sj.ILFCompo(factors="pairs", **k)])
def test_calibration_lowers_the_log_loss(method):
    x, y = problem(600, noise=1.0)
    models = [sj.fit(method(calibrate=flag), KEY, x[:300], y[:300]) for flag in (False, True)]
    plain, calibrated = (sj.log_loss(y[300:], sj.predict_proba(m, x[300:])) for m in models)
    assert calibrated < plain - 0.02


def test_the_default_decoder_loses_no_row_of_many_targets():
    y = np.random.default_rng(0).integers(2, size=(60, 10))
    codebook = sj.make_codebook(KEY, sj.LabelSpace((2,) * 10))
    codes = sj.encode(codebook, y)
    assert sj.exact_match(y, sj.decode(codebook, codes)) == 1
    assert sj.exact_match(y, sj.decode(codebook, codes, "lomp")) < 0.9
