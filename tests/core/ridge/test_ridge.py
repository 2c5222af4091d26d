import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge

import slem_jax as sj
from slem_jax.core import rows as row_blocks
from slem_jax.core.ridge.dual import Tiled
from tests.problems import KEY, SPACE, problem, slow

RNG = np.random.default_rng(0)
X, TARGETS, WEIGHTS = RNG.normal(size=(40, 3)), RNG.normal(size=(40, 2)), RNG.uniform(0.5, 2, 40)
REGRESSORS = [
    sj.LinearRidge(),
    sj.KernelRidge(sj.RBF(1.0)),
    sj.NystromRidge(sj.RBF(1.0), rank=64),
    sj.KernelRidge(sj.RBF(1.0), solver="iterative"),
]


@jax.jit
def solve(regressor, weights, x=X, targets=TARGETS):
    x, targets = jax.numpy.asarray(x), jax.numpy.asarray(targets)
    factor = regressor.factor(KEY, x, weights, 0.3)
    solution = factor.solve(targets)
    return factor.predictor(solution)(x), factor.leave_one_out(
        targets, solution, np.arange(5), np.arange(len(x))
    )


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        (sj.Linear(), X @ X.T),
        (
            np.float64(0.5) * sj.Laplace(2.0) + sj.RBF(2.0) * sj.Linear() * 3,
            np.exp(-cdist(X, X) / 2) / 2 + 3 * np.exp(-(cdist(X, X) ** 2) / 8) * (X @ X.T),
        ),
        (sj.RBF(2.0), np.exp(-(cdist(X, X) ** 2) / 8)),
        (sj.Laplace(2.0), np.exp(-cdist(X, X) / 2)),
        (sj.Mixture(2.0), (X @ X.T + np.exp(-(cdist(X, X) ** 2) / 8)) / 2),
    ],
)
def test_kernels(x64, kernel, formula):
    np.testing.assert_allclose(kernel(X, X), formula, atol=1e-7)


@pytest.mark.parametrize(
    "regressor",
    [sj.LinearRidge(), sj.KernelRidge(sj.Linear()), sj.KernelRidge(sj.Linear(), "iterative")],
)
def test_weighted_ridge_matches_scikit_learn(x64, regressor):
    expected = Ridge(0.3).fit(X + 50, TARGETS + 9, WEIGHTS).predict(X + 50)
    np.testing.assert_allclose(solve(regressor, WEIGHTS, X + 50, TARGETS + 9)[0], expected)


@pytest.mark.parametrize("regressor", REGRESSORS)
def test_leave_one_out_equals_refitting(x64, regressor):
    refits = [solve(regressor, WEIGHTS * (np.arange(40) != i))[0][i] for i in range(5)]
    np.testing.assert_allclose(solve(regressor, WEIGHTS)[1], refits, atol=1e-7)


def test_nystrom_with_every_row_is_exact_also_in_blocks_and_panels(x64, monkeypatch):
    monkeypatch.setattr(row_blocks, "BLOCK_ELEMENTS", 20_000)
    x, targets, weights = (
        RNG.normal(size=(301, 3)),
        RNG.normal(size=(301, 2)),
        RNG.uniform(1, 2, 301),
    )
    exact, nystrom = (
        solve(regressor, weights, x, targets)[0]
        for regressor in (sj.KernelRidge(sj.Laplace()), sj.NystromRidge(sj.Laplace(), 301))
    )
    np.testing.assert_allclose(nystrom, exact, atol=1e-7)


def test_nystrom_never_holds_a_rows_by_rank_matrix():
    rows, method = 400_000, sj.SLEM(regressor=sj.NystromRidge(rank=512))
    shapes = jax.ShapeDtypeStruct((rows, 4), "float32"), jax.ShapeDtypeStruct((rows, 2), "int32")
    program = jax.jit(lambda x, y: sj.fit(method, KEY, x, y, space=sj.LabelSpace((2, 3))))
    assert program.lower(*shapes).compile().memory_analysis().temp_size_in_bytes < rows * 512


@pytest.mark.parametrize("method", [slow(sj.AutoSLEM(steps=2)), sj.ILFCompo(factors="pairs")])
def test_methods_move_to_nystrom_by_themselves_and_say_so(method, monkeypatch, caplog):
    monkeypatch.setattr("slem_jax.core.ridge.primal.EXACT_ROWS", 50)
    monkeypatch.setattr("slem_jax.core.ridge.primal.RANK", 32)
    x, y = problem(200)
    model = sj.fit(method, KEY, x, y)
    regression = model.scorers[0] if isinstance(method, sj.AutoSLEM) else model
    assert "NystromRidge(rank=32)" in caplog.text and regression.predictor.basis.size == 32
    assert sj.hamming_score(y, sj.predict(model, x)) > 0.7


def test_tiles_solve_as_numpy_does(x64, monkeypatch):
    monkeypatch.setattr("slem_jax.core.ridge.dual.TILE", 8)  # so three and a part
    rng = np.random.default_rng(0)
    x, root, rhs = rng.normal(size=(29, 3)), rng.integers(3, size=29) / 2, rng.normal(size=(29, 2))
    expected = np.linalg.solve(x @ x.T * np.outer(root, root) + 0.3 * np.eye(29), rhs)

    @jax.jit
    def solve(x):
        system = Tiled.build(sj.Linear(), x, root, 0.3)
        return system.solve(rhs), system.norms(rhs)

    found, norms = solve(x)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    np.testing.assert_allclose(norms, np.sum(rhs * expected, axis=0))


def test_panels_give_the_same_fit_and_gradient_as_substitution(x64, monkeypatch):
    x, y = problem(200, dtype=np.float64)

    def fit_and_slope():
        def objective(lam):
            model = sj.fit(sj.SLEM(lam=lam), KEY, x, y, space=SPACE)
            return model.objective[-1], model.regression.coefficients

        jax.clear_caches()
        return jax.tree.leaves(jax.jit(jax.value_and_grad(objective, has_aux=True))(3.0))

    expected = fit_and_slope()
    monkeypatch.setattr("slem_jax.core.ridge.dual.PANEL_ROWS", 100)
    for found, wanted in zip(fit_and_slope(), expected):
        np.testing.assert_allclose(found, wanted, atol=1e-8)


def test_the_learned_kernel_gives_the_same_model_in_tiles(x64, monkeypatch):
    x, y = problem(40, dtype=np.float64)
    expected = sj.fit(sj.LearnedKernel(steps=0), KEY, x, y).scorers[0]
    monkeypatch.setattr("slem_jax.auto.kernel.TILED_ROWS", 10)
    monkeypatch.setattr("slem_jax.core.ridge.dual.TILE", 24)
    jax.clear_caches()
    found = sj.fit(sj.LearnedKernel(steps=0), KEY, x, y).scorers[0]
    np.testing.assert_allclose(found(x), expected(x), atol=1e-8)
