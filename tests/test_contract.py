"""What every method promises, as far as its `supports` says."""

import dataclasses
import functools
import re

import jax
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import slem_jax as sj
from slem_jax.core.fitting.training import train_on_device
from slem_jax.evaluate.study import replace_settings
from tests.problems import KEY, SPACE, problem, slow

TREES = sj.BoostedTrees(members=2, rounds=20, depth=2)
NETWORKS = sj.Networks(members=2, epochs=15, width=16)
# Each method, and a numeric setting of it.
METHODS = {
    "kernel": (sj.SLEM(), "lam"),
    "linear": (sj.SLEM(regressor=sj.LinearRidge(), decoder="projection", code_size=7), "lam"),
    "nystrom": (sj.SLEM(regressor=sj.NystromRidge(rank=24), calibrate=True), "lam"),
    "auto": (sj.AutoSLEM(steps=5), None),
    "bags": (sj.Portfolio([TREES, NETWORKS], grouping="singletons"), None),
    "ilf given": (sj.ILFCompo(factors=[(0, 2), (1,)]), "ridge"),
    "neural": (sj.NeuralSLEM(epochs=15), "learning_rate"),
    "ilf": (sj.ILFCompo(), None),
    "ilf tree": (sj.ILFCompo(learner=DecisionTreeClassifier()), None),
    "br": (sj.baselines.BR(), None),
    "cp": (sj.baselines.CP(), None),
    "bcc": (sj.baselines.BCC(), None),
    "esc": (sj.baselines.ESC(members=3), None),
    "gmml": (sj.baselines.GMML(), None),
}
ON_NEWEST = ("kernel", "bags", "ilf", "neural")  # the README runs AutoSLEM there
X, Y = problem(64)
every = pytest.mark.parametrize("name", METHODS)
TRACED = [name for name, (method, _) in METHODS.items() if method.supports.tracing]


def tracing(*costly):
    return pytest.mark.parametrize("name", [slow(n) if n in costly else n for n in TRACED])


def outputs(model, method):
    """Probabilities where there are any, since they show more than labels."""
    return (
        np.hstack(sj.predict_proba(model, X))
        if method.supports.probabilities
        else sj.predict(model, X)
    )


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.newest] * (n in ON_NEWEST)) for n in METHODS]
)
def test_learns_and_depends_on_the_key_alone(name):
    method, results = METHODS[name][0], []
    for seed in (1, 2):
        np.random.seed(seed)  # noqa: NPY002
        model = sj.fit(method, KEY, X, Y)
        results.append(outputs(model, method))
    np.testing.assert_array_equal(*results)
    labels = sj.predict(model, X)
    assert labels.dtype == np.int32 and sj.hamming_score(Y, labels) > 0.6
    assert sj.predict(model, X[:0]).shape == (0, 3)
    if method.supports.probabilities:
        assert results[0].dtype == np.float32 and results[0].min() >= 0
        np.testing.assert_allclose(np.add.reduceat(results[0], [0, 3, 5], axis=1), 1, atol=1e-5)
    else:
        with pytest.raises(NotImplementedError, match="no probabilities"):
            sj.predict(model, X, loss="hamming")


@every
def test_zero_weight_drops_a_row(name):
    method, kept = METHODS[name][0], np.arange(80) % 5 != 0
    x, y = np.full((80, 4), 9, np.float32), np.zeros((80, 3), np.int32)
    x[kept], y[kept] = X, Y
    weighted, dropped = sj.fit(method, KEY, x, y, weights=kept), sj.fit(method, KEY, X, Y)
    np.testing.assert_array_equal(outputs(weighted, method), outputs(dropped, method))


@tracing("auto", "linear")
def test_jit_and_vmap_equal_eager_fits_which_compile_once(name):
    method, setting = METHODS[name]
    usual = float(getattr(method, setting)) if setting else 1.0
    values, keys = np.linspace(1, 2, 20, dtype=np.float32) * usual, jax.random.split(KEY, 20)

    def run(value, key, x, y, weights=None):
        own = replace_settings(method, {setting: value})
        return sj.predict_proba(sj.fit(own, key, x, y, space=SPACE, weights=weights), X)[2]

    first = run(usual, keys[0], X, Y)
    compiled = train_on_device.traces
    eager = [run(kind(v), k, X, Y) for v, k, kind in zip(values, keys, [float, np.float64] * 10)]
    assert train_on_device.traces == compiled
    batched = functools.partial(
        jax.jit(jax.vmap(run, (0, 0, None, None, None))), values[::19], keys[::19]
    )
    kept = np.ones(64, bool)
    np.testing.assert_allclose(batched(X, Y, kept), [first, eager[-1]], atol=5e-3)

    kept = np.arange(64) % 4 != 0  # traced, these rows stay, and may hold anything
    x, y = np.where(kept[:, None], X, 9), np.where(kept[:, None], Y, 0)
    np.testing.assert_allclose(batched(x, y, kept), batched(X, Y, kept), atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("bag", "setting"), [(TREES, "smoothing"), (NETWORKS, "learning_rate")])
def test_a_bags_setting_can_be_mapped_over(bag, setting):
    def run(value):
        own = replace_settings(bag, {setting: value})
        return sj.predict_proba(sj.fit(own, KEY, X, Y), X)[2]

    values = np.float32([1, 2]) * (getattr(bag, setting) or 1)
    np.testing.assert_allclose(jax.jit(jax.vmap(run))(values), list(map(run, values)), atol=5e-3)


@tracing("auto", "bags")
def test_float64_stays_float64_and_agrees(name):
    method = METHODS[name][0]
    single = outputs(sj.fit(method, KEY, X, Y), method)
    with jax.enable_x64(True):
        double = outputs(sj.fit(method, KEY, X.astype(np.float64), Y), method)
        narrow = jax.eval_shape(lambda x: sj.predict_proba(sj.fit(method, KEY, x, Y), x), X)
    assert double.dtype == np.float64 and narrow[0].dtype == np.float32
    np.testing.assert_allclose(single, double, atol=0.02)


@tracing()
def test_exports_for_accelerators_with_every_product_at_highest_precision(name):
    def run(x, y):
        model = sj.fit(METHODS[name][0], KEY, x, y, space=sj.LabelSpace((2, 2, 2)))
        return [sj.predict(model, x, loss=loss) for loss in ("subset", "hamming", "f1")]

    text = jax.export.export(jax.jit(run), platforms=("tpu", "cuda"))(X, Y).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot_general|dot|convolution)\b.*", text)
    assert products and [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []


@pytest.mark.parametrize("name", [n for n, (m, *_) in METHODS.items() if not m.supports.tracing])
def test_the_others_refuse_tracing(name):
    with pytest.raises(ValueError, match="under jit or vmap"):
        jax.jit(lambda x: sj.fit(METHODS[name][0], KEY, x, Y))(X)


@every
def test_saves_or_refuses_as_declared(name, tmp_path):
    method, path = METHODS[name][0], tmp_path / "model"
    model = sj.fit(method, KEY, X, Y)
    if method.supports.saving:
        sj.save(model, path)
        np.testing.assert_array_equal(outputs(sj.load(path), method), outputs(model, method))
    else:
        with pytest.raises(ValueError, match="cannot save"):
            sj.save(model, path)
        assert list(tmp_path.iterdir()) == []


def test_methods_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        sj.SLEM().lam = 2


def test_classes_with_the_same_fields_never_share_a_compiled_program():
    for a, b in ((sj.RBF(1.0), sj.Laplace(1.0)), (sj.features.Rank(), sj.features.Impute())):
        assert jax.tree.structure(a) != jax.tree.structure(b)


@tracing("bags", "nystrom")
def test_a_fold_a_cell_and_a_fit_agree(name):
    """On random folds of one length, with random weights of which some are 0."""
    (method, setting), rng = METHODS[name], np.random.default_rng(list(name.encode()))
    x, y = problem(100)
    weights = rng.uniform(0.5, 2, 100).astype(np.float32)
    weights[:8] = 0
    orders = (8 + rng.permutation(92) for _ in range(2))
    folds = [(np.r_[:8, np.sort(order[:64])], np.sort(order[64:])) for order in orders]
    given = {"folds": folds, "weights": weights, "metrics": ["log_loss"]}
    result = sj.cross_validate(method, KEY, x, y, **given, memory=1)
    grid = {setting: [getattr(method, setting)]} if setting else {}
    swept = sj.sweep(method, grid, KEY, x, y, **given, memory=1)
    for fold, (train, test) in enumerate(folds):
        model = sj.fit(method, KEY, x[train], y[train], weights=weights[train], space=SPACE)
        alone = sj.predict_proba(model, x[test])
        found = np.hstack([p[fold, test] for p in result.probabilities])
        np.testing.assert_allclose(found, np.hstack(alone), atol=5e-3)
        loss = float(sj.log_loss(y[test], alone, weights[test]))
        assert swept.scores["log_loss"].ravel()[fold] == pytest.approx(loss, rel=0.02)


def test_esc_keeps_its_groups_small_enough_to_learn():
    """Every target's errors go with every other's, and hardly any combination repeats."""
    random = np.random.default_rng(0)
    x = random.normal(size=(240, 2))
    y = np.digitize(
        x[:, :1] + random.normal(size=(240, 1)) + random.normal(size=(240, 12)), [-1, 1]
    )
    plain, esc = (
        sj.hamming_score(y[160:], sj.predict(sj.fit(method, KEY, x[:160], y[:160]), x[160:]))
        for method in (sj.baselines.BR(), sj.baselines.ESC(members=3))
    )
    assert esc > plain - 0.03
