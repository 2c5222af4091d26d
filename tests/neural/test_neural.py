import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import slem_jax as sj
from slem_jax.neural.model import run_network
from tests.problems import KEY, SPACE, problem

X, Y = problem(120)
LOSSES = [functools.partial(sj.slem_loss, gamma2=0.3), sj.cross_entropy_loss]


def linear_init(key, n_features, n_outputs):
    return {"w": jnp.zeros((n_features, n_outputs)), "b": jnp.zeros(n_outputs)}


def linear_apply(params, x):
    return x @ params["w"] + params["b"]


LINEAR = sj.NeuralSLEM(linear_init, linear_apply, learning_rate=0.05, epochs=30)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.newest
def test_gradients_match_finite_differences(x64, loss):
    codebook, rng = sj.make_codebook(KEY, SPACE), np.random.default_rng(0)
    outputs, direction = rng.normal(size=(2, 120, codebook.code_size))
    mask = rng.random(Y.shape) < 0.8
    value = jax.jit(
        lambda h: loss(codebook, h, np.where(mask, Y, -1), mask=mask, weights=X[:, 0] ** 2)
    )
    slope = (value(outputs + 1e-5 * direction) - value(outputs - 1e-5 * direction)) / 2e-5
    assert np.sum(jax.grad(value)(outputs) * direction) == pytest.approx(float(slope), rel=1e-4)


def test_cross_entropy_is_the_log_of_the_decoded_probability_and_sums_out_what_is_missing():
    codebook = sj.make_codebook(KEY, SPACE, kind="orthogonal")
    outputs = jax.random.normal(KEY, (120, codebook.code_size))
    first = sj.decode_proba(codebook, outputs, temperature=0.5)[0]
    mask = np.tile([True, False, False], (120, 1))
    found = sj.cross_entropy_loss(codebook, outputs, Y, mask=mask, temperature=0.5)
    assert found == pytest.approx(float(sj.log_loss(Y[:, :1], [first])), rel=1e-5)


def test_a_missing_label_costs_the_slem_loss_nothing():
    codebook = sj.make_codebook(KEY, SPACE)
    wrong = np.column_stack([(Y[:, 0] + 1) % 3, Y[:, 1:]])
    mask, outputs = np.tile([False, True, True], (120, 1)), sj.encode(codebook, wrong)
    assert sj.slem_loss(codebook, outputs, Y, mask=mask) < 1e-6 < sj.slem_loss(codebook, outputs, Y)


@pytest.mark.parametrize("loss", LOSSES)
def test_losses_take_vmap_bfloat16_and_zero_weights(loss):
    codebook = sj.make_codebook(KEY, SPACE)
    outputs = jax.random.normal(KEY, (2, 120, codebook.code_size), jnp.bfloat16)
    batched = jax.vmap(
        jax.value_and_grad(lambda h, c: loss(c, h, Y, weights=np.arange(120) < 50)), (0, None)
    )
    values, gradients = jax.jit(batched)(outputs, codebook)
    assert values.dtype == jnp.float32 and gradients.dtype == jnp.bfloat16
    assert values[1] == pytest.approx(float(loss(codebook, outputs[1, :50], Y[:50])), rel=1e-4)
    with pytest.raises(ValueError, match="output has width 3"):
        loss(codebook, outputs[0, :, :3], Y)


def test_a_linear_network_converges_to_the_closed_form(x64):
    x, lam = X.astype(np.float64), 0.05
    x = (x - x.mean(axis=0)) / x.std(axis=0)  # as SLEM scales it, and a network of our own does not

    def optimizer(rate):
        decay = optax.add_decayed_weights(1 / (lam * len(x)), {"w": True, "b": False})
        return optax.chain(decay, optax.sgd(rate, momentum=0.7))

    shared = {"gamma2": 0.5, "codebook": "gaussian"}
    method = sj.NeuralSLEM(linear_init, linear_apply, optimizer, 0.1, 300, loss="slem", **shared)
    closed = sj.SLEM(lam, regressor=sj.LinearRidge(), max_rounds=100, tolerance=1e-10, **shared)
    expected = sj.fit(closed, KEY, x, Y).predictor(x)
    np.testing.assert_allclose(sj.fit(method, KEY, x, Y).codes(x), expected, atol=1e-5)


def test_early_stopping_keeps_the_best_epoch():
    noise = np.random.default_rng(0).permutation(Y)
    method = dataclasses.replace(LINEAR, validation=0.3, patience=3)
    model = sj.fit(method, KEY, X, noise)
    best = int(np.nanargmin(model.validation_losses))
    assert model.epochs == best + 4 < 30 and np.isnan(model.losses[best + 4 :]).all()
    shorter = sj.fit(dataclasses.replace(method, epochs=best + 1), KEY, X, noise)
    np.testing.assert_allclose(model.params["w"], shorter.params["w"], atol=1e-6)


def test_the_progress_bar_changes_nothing(capsys):
    shown = sj.fit(dataclasses.replace(LINEAR, progress=True), KEY, X, Y)
    assert "30/30" in capsys.readouterr().err
    np.testing.assert_allclose(shown.losses, sj.fit(LINEAR, KEY, X, Y).losses, rtol=1e-5)
    assert shown.losses[-1] < shown.losses[0]


def test_a_wrong_width_and_a_diverged_run_say_so():
    with pytest.raises(ValueError, match=r"width must be the n_outputs = 10"):
        sj.fit(dataclasses.replace(LINEAR, apply=lambda params, x: x), KEY, X, Y)
    for rate in (1e3, 1e30):
        with pytest.raises(sj.FitError, match="diverged"):
            sj.fit(sj.NeuralSLEM(learning_rate=rate, epochs=5), KEY, X, Y)


def test_sweeps_learning_rates_and_keys():
    grid = {"learning_rate": [1e-4, 0.1, 1e38], "key": jax.random.split(KEY, 2)}
    result = sj.sweep(LINEAR, grid, KEY, X, Y, folds=3)
    assert result.failed[2].all() and not result.failed[:2].any()
    assert result.best_method().learning_rate == 0.1


def test_a_network_with_dropout_and_statistics_on_rows_of_any_shape(tmp_path):
    x, y = problem(200)
    images = (100 + 5 * x).reshape(-1, 2, 2)

    def init(key, shape, width):
        assert shape == (2, 2)
        return {"w": jnp.zeros((*shape, width))}, {"mean": jnp.zeros(shape), "steps": jnp.int32(0)}

    def apply(params, x, *, state, key, train):
        mean = x.mean(axis=0) if train else state["mean"]
        kept = jax.random.bernoulli(key, 0.95, x.shape) if train else 1
        new = {"mean": 0.9 * state["mean"] + 0.1 * mean, "steps": state["steps"] + 1}
        return jnp.einsum("nij,ijk->nk", (x - mean) * kept, params["w"]), new

    method = sj.NeuralSLEM(
        init, apply, learning_rate=0.02, epochs=30, batch_size=50, codebook="learned"
    )
    images[0] = 1e6
    sj.save(sj.fit(method, KEY, images, y, weights=np.arange(200) > 0), tmp_path / "m")
    model = sj.load(tmp_path / "m", apply=apply)
    np.testing.assert_allclose(model.params[1]["mean"], images[1:].mean(axis=0), atol=0.5)
    assert model.params[1]["steps"] == 120 and sj.hamming_score(y, sj.predict(model, images)) > 0.7
    with pytest.raises(ValueError, match=r"rows of shape \(2, 2\)"):
        sj.predict(model, x)


def test_the_default_is_no_surer_than_it_should_be():
    x, y = problem(1500, noise=3)
    model = sj.fit(sj.NeuralSLEM(), KEY, x[:300], y[:300])
    assert sj.log_loss(y[300:], sj.predict_proba(model, x[300:])) < np.log([3, 2, 4]).mean()


def test_arguments_that_the_user_has_set_are_left_alone():
    def apply(params, x, train, key="w"):
        return (x @ params[key]) * train

    found = run_network(functools.partial(apply, train=2), {"w": np.eye(4)}, X, None, 4)[0]
    np.testing.assert_allclose(found, 2 * X)
