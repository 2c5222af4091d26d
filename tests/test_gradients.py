"""Every differentiable public function against finite differences, in each argument."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import slem_jax as sj
from slem_jax.evaluate.study import replace_settings
from tests.problems import KEY, SPACE, problem, slow
from tests.test_contract import METHODS

X, Y = problem(64, dtype=np.float64)
RNG = np.random.default_rng(0)
MASK = RNG.random(Y.shape) < 0.8


def check(fn, *args, forward=False, step=1e-6, rel=1e-3):
    """Along a random direction in each float array of the arguments."""
    rng, (leaves, tree) = np.random.default_rng(1), jax.tree.flatten(args)
    places = [i for i, leaf in enumerate(leaves) if jnp.result_type(leaf).kind == "f"]
    directions = {i: rng.normal(size=np.shape(leaves[i])) for i in places}

    def moved(amounts):
        new = list(leaves)
        for place, amount in zip(places, amounts):
            new[place] = leaves[place] + amount * directions[place]
        out = jnp.hstack([jnp.ravel(part) for part in jax.tree.leaves(fn(*tree.unflatten(new)))])
        return out @ np.cos(np.arange(len(out)))

    found = jax.jit((jax.jacfwd if forward else jax.grad)(moved))(np.zeros(len(places)))
    value = jax.jit(moved)
    expected = [(value(e) - value(-e)) / (2 * step) for e in step * np.eye(len(places))]
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(found, expected, rtol=rel, atol=1e-6)


@pytest.mark.parametrize("name", ["nystrom", slow("auto"), "ilf given", "neural"])
def test_predictions_in_x_and_in_the_model(x64, name):
    model = sj.fit(METHODS[name][0], KEY, X, Y)

    def outputs(model, x):
        joint = sj.predict_joint(model, x)
        return sj.predict_proba(model, x), jnp.exp(joint.log_prob(Y[:9]))

    new = 0.5 * np.random.default_rng(0).normal(size=(9, 4))
    if name == "auto":  # its knots must stay in order, so the model is not moved
        check(lambda x: outputs(model, x), new)
    else:
        check(outputs, model, new)
    at_training_rows = jax.jit(jax.grad(lambda x: sj.predict_proba(model, x)[0][:, 0].sum()))(X)
    assert np.isfinite(at_training_rows).all()


def test_a_gap_spoils_no_gradient():
    model, x = (
        sj.fit(sj.SLEM(), KEY, sj.load_dataset("penguins")),
        np.float32([[45, np.nan] * 2 + [2008]]),
    )
    gradients = jax.grad(lambda m, x: sj.predict_proba(m, x)[2][0, 0], (0, 1), allow_int=True)(
        model, x
    )
    assert (
        np.isfinite(gradients[0].transform.second.scale).all() and np.isfinite(gradients[1]).all()
    )


@pytest.mark.parametrize(
    "kernel", [sj.Mixture(2.0), 0.5 * sj.Laplace(2.0) + sj.RBF(1.0) * sj.Linear()]
)
def test_kernels(x64, kernel):
    check(lambda kernel, a, b: (kernel(a, b), kernel(X, X)), kernel, X[:5], X[5:9])


@pytest.mark.parametrize("layout", [{"kind": "orthogonal"}, {"code_size": 6}])
def test_codes_and_losses(x64, layout):
    def outputs(codebook, z, weights, temperature, gamma1, gamma2):
        options = {"weights": weights, "mask": MASK}
        return (
            sj.encode(codebook, Y),
            sj.decode_proba(codebook, z),
            sj.decode_proba(codebook, z, temperature=temperature),
            sj.cross_entropy_loss(codebook, z, Y, temperature=temperature, **options),
            sj.slem_loss(codebook, z, Y, gamma1=gamma1, gamma2=gamma2, **options),
        )

    codebook = sj.make_codebook(KEY, SPACE, **layout)
    z = np.random.default_rng(0).normal(size=(64, codebook.code_size))
    check(outputs, codebook, z, 1 + X[:, 0] ** 2, 0.7, 1.5, 0.3)


def test_scores(x64):
    def scores(p, weights):
        return sj.log_loss(Y, p, weights), sj.hamming_score(Y, Y[::-1], weights)

    check(scores, [RNG.dirichlet([3] * k, 64) for k in SPACE.classes], 1 + X[:, 0] ** 2)


@pytest.mark.parametrize("name", ["kernel", slow("nystrom")])
def test_a_fit_in_both_modes(x64, name):
    regressor = sj.KernelRidge() if name == "kernel" else sj.NystromRidge(rank=12)
    method = sj.SLEM(regressor=regressor, max_rounds=3, tolerance=1e-13, max_steps=20_000)

    def outputs(value, x, weights):
        chosen = replace_settings(method, {"lam": value, "gamma1": 2 * value, "gamma2": value / 2})
        return sj.fit(chosen, KEY, x, Y, weights=weights * (np.arange(len(Y)) > 0)).predictor(
            X[:9] / 2
        )

    check(outputs, 0.5, X, 1 + X[:, 0] ** 2, forward=name == "kernel")


def test_the_slope_in_gamma1_at_zero(x64):
    def output(gamma1):
        method = sj.SLEM(gamma1=gamma1, gamma2=0.1, regressor=sj.LinearRidge(), max_rounds=2)
        return sj.fit(method, KEY, X, Y).predictor(X[:1])[0, 0]

    both = jax.jit(jax.value_and_grad(output))
    (start, slope), (end, _) = both(0.0), both(1e-6)
    assert slope == pytest.approx(float(end - start) / 1e-6, rel=1e-3)


@pytest.mark.parametrize(
    "method",
    [
        sj.SLEM(gamma2=0.1, regressor=sj.KernelRidge(sj.RBF(2.0)), max_rounds=3),
        sj.SLEM(gamma2=0.1, regressor=sj.LinearRidge(), max_rounds=3),
    ],
    ids=["dual", "primal"],
)
def test_the_slope_at_a_weight_of_zero_is_the_limit_of_those_above(method):
    def output(weight):
        weights = jnp.ones(len(Y)).at[3].set(weight)
        return sj.fit(method, KEY, X, Y, weights=weights).predictor(np.float32(X[3:4])).sum()

    slope = jax.jit(jax.grad(output))
    # The two differ a little, since a row of any weight at all counts in the weights' mean.
    assert abs(slope(0.0)) > 0.01 and slope(0.0) == pytest.approx(float(slope(1e-4)), rel=0.03)
