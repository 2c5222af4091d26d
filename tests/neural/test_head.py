"""`Head` against SciPy and optax, inside modules, and compressed."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import log_softmax

import slem_jax as sj
from tests.problems import KEY, SPACE, problem

X, Y = problem()
RNG = np.random.default_rng(0)
OUTPUTS = RNG.normal(0, 3, (60, 8)).astype(np.float32)
HEAD = sj.Head(KEY, SPACE, y=Y)
# The binary label's one logit comes first.
LOGS = [
    log_softmax(p, 1) for p in (OUTPUTS[:, 1:4], np.c_[np.zeros(60), OUTPUTS[:, 0]], OUTPUTS[:, 4:])
]
LOSSES = -np.column_stack([logs[np.arange(60), own] for logs, own in zip(LOGS, Y.T)])


@pytest.mark.newest
@pytest.mark.parametrize("shape", [(60,), (5, 12), ()])
def test_any_leading_axes(shape):
    count = int(np.prod(shape))
    outputs, y, losses = (a[:count].reshape(*shape, -1) for a in (OUTPUTS, Y, LOSSES))
    assert HEAD.loss(outputs, y) == pytest.approx(losses.sum(axis=-1).mean(), rel=1e-5)
    joint = HEAD.joint(outputs)
    for found in (joint.log_prob(y), HEAD.log_prob(outputs, y)):
        np.testing.assert_allclose(found, -losses.sum(axis=-1), 1e-4)
    for logs, p, expected in zip(HEAD.log_probabilities(outputs), joint.marginals(), LOGS):
        np.testing.assert_allclose(logs, expected[:count].reshape(*shape, -1), atol=1e-5)
        np.testing.assert_allclose(p, np.exp(logs), atol=1e-6)
    np.testing.assert_array_equal(HEAD.joint(HEAD.encode(y)).decide(), y)
    np.testing.assert_array_equal(joint.given(y).top(1)[0][..., 0, :], y)


def test_weights_masks_and_soft_labels():
    rows, labels, mask = RNG.random(60), np.array([1, 0.5, 0.25]), RNG.random(Y.shape) < 0.5
    assert HEAD.loss(OUTPUTS, Y, weights=rows) == pytest.approx(rows @ LOSSES.sum(1) / rows.sum())
    by_label = HEAD.loss(OUTPUTS, Y, label_weights=labels)
    assert by_label == pytest.approx(LOSSES.mean(axis=0) @ labels)
    masked = HEAD.loss(OUTPUTS, np.where(mask, Y, -1), mask=mask)
    assert masked == pytest.approx((LOSSES * mask).sum() / mask.any(axis=1).sum())
    soft = [RNG.dirichlet(np.ones(count), 60) for count in SPACE.classes]
    expected = -sum(np.sum(p * logs) for p, logs in zip(soft, LOGS)) / 60
    assert (
        HEAD.loss(OUTPUTS, soft) == HEAD.loss(OUTPUTS, np.hstack(soft)) == pytest.approx(expected)
    )
    binary, chances = sj.Head(KEY, [2] * 8), RNG.random((60, 8))
    peer = jax.grad(lambda o: optax.sigmoid_binary_cross_entropy(o, chances).sum(1).mean())
    np.testing.assert_allclose(jax.grad(binary.loss)(OUTPUTS, chances), peer(OUTPUTS), atol=1e-7)


@pytest.mark.parametrize("name", ["weights", "mask"])
def test_weights_and_masks_mean_the_same_in_a_batch_of_any_size(name):
    first = np.array([True, False, False])
    assert HEAD.loss(OUTPUTS[:3], Y[:3], **{name: first}) == pytest.approx(LOSSES[0].sum())
    assert HEAD.loss(OUTPUTS[0], Y[0], **{name: first}) == pytest.approx(LOSSES[0, 0])
    for rows in (3, 4):
        by_entry = HEAD.loss(OUTPUTS[:rows], Y[:rows], **{name: first[None]})
        assert by_entry == pytest.approx(LOSSES[:rows, 0].mean())
    for shape in [(1,), (4,), (3, 3), (4, 3)]:
        outputs, y = (a[: np.prod(shape)].reshape(*shape, -1) for a in (OUTPUTS, Y))
        with pytest.raises(ValueError, match=f"{name} must have shape.*label_weights="):
            HEAD.loss(outputs, y, **{name: first})


def test_a_new_head_refuses_a_mask_that_is_neither_the_rows_nor_the_entries():
    with pytest.raises(ValueError, match=r"a mask of shape \(1, 3\)"):
        sj.Head(KEY, SPACE, Y, mask=[True, False, True])


def test_padding_spoils_no_gradient_and_a_bad_label_is_never_quiet():
    outputs, y, weights = OUTPUTS[:2].copy(), np.array([Y[0], [-1] * 3]), jnp.array([1.0, 0])
    outputs[1] = np.nan
    book = sj.make_codebook(KEY, SPACE, code_size=8)
    for loss in (
        HEAD.loss,
        *(jax.tree_util.Partial(f, book) for f in (sj.cross_entropy_loss, sj.slem_loss)),
    ):
        value, gradient = jax.jit(jax.value_and_grad(loss))(outputs, y, weights=weights)
        assert np.isfinite(gradient).all() and value == pytest.approx(
            float(loss(outputs[:1], y[:1])), 1e-4
        )
    assert np.isnan(jax.jit(HEAD.loss)(OUTPUTS[:2], y))
    assert np.isnan(jax.jit(HEAD.loss)(OUTPUTS[:2], np.full((2, 9), 2.0)))
    ruled_out = np.where(HEAD.encode(Y) > 0, 0, -np.inf)
    assert HEAD.loss(ruled_out, Y) == pytest.approx(np.log(2) * Y[:, 1].mean())
    assert same(sj.Head(KEY, SPACE, Y, mask=np.arange(60) < 9), sj.Head(KEY, SPACE, Y[:9]))
    with pytest.raises(ValueError, match="class -1; to leave missing labels out"):
        HEAD.loss(OUTPUTS[:2], y)
    with pytest.raises(ValueError, match="head.width = 8"):
        HEAD.joint(OUTPUTS[:, :7])


@pytest.mark.parametrize("code_size", [None, 5, 12])
def test_the_bias_gives_the_shares_and_a_code_stands_for_certainty(code_size):
    y = np.column_stack(
        [RNG.choice(k, 900, p=np.arange(1, k + 1) / sum(range(k + 1))) for k in (3, 2, 3)]
    )
    head = sj.Head(KEY, (3, 2, 3), y=y, code_size=code_size)
    for p, own in zip(head.joint(head.bias).marginals(), y.T):
        np.testing.assert_allclose(p, np.bincount(own) / 900, atol=2e-3)
    assert head.width == (code_size or 7) and head.loss(head.encode(y), y) < 1e-4


@pytest.mark.parametrize(("labels", "codebook"), [(374, "learned"), (374, "sparse"), (1100, None)])
def test_few_active_labels_decode_from_a_third_of_the_width(labels, codebook):
    seen, new = (np.random.default_rng(0).random((2, 500, labels)) < 0.01) ^ (np.arange(labels) < 9)
    head = sj.Head(KEY, [2] * labels, y=seen, code_size=128 * labels // 374, codebook=codebook)
    assert sj.exact_match(new, head.joint(head.encode(new)).decide()) >= 0.99


def test_a_code_that_is_too_short_warns():
    with pytest.warns(UserWarning, match="too short.*raise code_size"):
        sj.Head(KEY, SPACE, y=Y, code_size=2)
    with pytest.warns(UserWarning, match="codebook='learned'"):
        sj.fit(sj.NeuralSLEM(code_size=2, epochs=1), KEY, X, Y)


def same(a, b):
    return all(map(np.array_equal, jax.tree.leaves(a), jax.tree.leaves(b)))


@pytest.mark.parametrize("trainable", [eqx.is_array, eqx.is_inexact_array])
def test_in_an_equinox_module_it_is_saved_and_never_trained(trainable, tmp_path):
    class Net(eqx.Module):
        layer: eqx.nn.Linear
        head: sj.Head

    def make(seed):
        return Net(eqx.nn.Linear(4, 6, key=KEY), sj.Head(jax.random.key(seed), SPACE, Y, 6))

    net, optimizer = make(0), optax.adamw(0.1, weight_decay=0.5)
    gradient = eqx.filter_grad(lambda n: n.head.loss(jax.vmap(n.layer)(X), Y))(net)
    params = eqx.filter(net, trainable)
    new = eqx.apply_updates(net, optimizer.update(gradient, optimizer.init(params), params)[0])
    eqx.tree_serialise_leaves(tmp_path / "m.eqx", new)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "m.eqx", make(1))
    np.testing.assert_allclose(
        *(np.hstack(n.head.joint(OUTPUTS[:, :6]).marginals()) for n in (loaded, net)), atol=1e-5
    )
    assert not same(new.layer, net.layer) and not same(make(1).head, net.head)


def test_in_an_nnx_module_it_is_saved_and_never_trained():
    from flax import nnx  # not at the top: Flax may lag the newest JAX, on which others here run

    class Net(nnx.Module):
        def __init__(self, seed):
            self.head = sj.Head(jax.random.key(seed), SPACE, Y, 6)
            self.layer = nnx.Linear(4, 6, rngs=nnx.Rngs(0))

    def loss(net):
        return net.head.loss(net.layer(X), Y)

    net, other = Net(0), Net(1)
    optimizer, before = nnx.Optimizer(net, optax.adamw(0.05), wrt=nnx.Param), loss(net)
    nnx.jit(lambda net, optimizer: optimizer.update(net, nnx.grad(loss)(net)))(net, optimizer)
    nnx.update(other, nnx.state(net))
    assert loss(other) == loss(net) < before and same(other.head, Net(0).head)
    copied = pickle.loads(pickle.dumps(net.head))
    assert type(copied) is type(net.head) and same(copied, net.head)


@pytest.mark.newest
def test_every_decoder_exports_at_any_batch_size():
    book, short = (sj.make_codebook(KEY, sj.LabelSpace([2] * 6), code_size=s) for s in (None, 4))
    code, models = sj.Head(KEY, [2] * 6, code_size=4), [sj.NeuralSLEM(epochs=15), sj.SLEM()]
    models = [sj.fit(method, KEY, X, Y) for method in models]

    def answers(z):
        found = [
            sj.decode(book, z, d, loss=n) for d in ("lomp", "projection") for n in ("subset", "f1")
        ]
        found += [sj.decode_proba(short, z[:, :4]), HEAD.joint(z[:, :8]).decide("hamming")]
        found += [code.joint(z[:, :4]).top(2), code.log_probabilities(z[:, :4])]
        return found + [
            f(model, z[:, :4]) for model in models for f in (sj.predict, sj.predict_proba)
        ]

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 11"), np.float32)
    exported, z = jax.export.export(jax.jit(answers))(spec), RNG.normal(size=(3, 11)).astype("f4")
    for found, expected in zip(*map(jax.tree.leaves, (exported.call(z), jax.jit(answers)(z)))):
        np.testing.assert_allclose(found, expected, atol=1e-4)
