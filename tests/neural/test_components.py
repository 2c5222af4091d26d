"""A head with components or rules keeps all that a plain head does."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

import slem_jax as sj
from tests.problems import KEY

PARENTS = [-1, 0, 0, 1, 1, 2, 2, 3, 3, 3]
SPACE = sj.LabelSpace((2,) * 10 + (3,), sj.hierarchy(PARENTS))
_rng = np.random.default_rng(0)
Y = np.zeros((48, 11), np.int32)
for _node, _parent in enumerate(PARENTS):
    Y[:, _node] = (_rng.random(48) < 0.7) & (_parent < 0 or Y[:, _parent] == 1)
Y[:, 10] = _rng.integers(3, size=48)
MASK = _rng.random(Y.shape) < 0.7


@pytest.fixture(scope="module")
def head():
    return sj.Head(KEY, SPACE, Y, components=4)


@pytest.fixture(scope="module")
def outputs(head):
    return np.random.default_rng(1).normal(size=(48, head.width)).astype(np.float32)


def test_components_learn_what_independent_labels_cannot():
    y = np.repeat(np.arange(48)[:, None] % 2, 6, axis=1)
    losses = []
    for components in (None, 2):
        head = sj.Head(KEY, (2,) * 6, y, components=components)
        losses.append(float(head.loss(np.tile(head.bias, (48, 1)), y)))
    # Each component's 24 rows are shrunk by 4 towards a half.
    np.testing.assert_allclose(losses, [6 * np.log(2), np.log(2) - 6 * np.log(26 / 28)], rtol=1e-3)
    assert head.width == 8


def test_the_bias_of_a_hierarchy_gives_its_classes_shares():
    head = sj.Head(KEY, SPACE, np.tile(Y, (20, 1)))
    found = np.exp([p[1] for p in head.log_probabilities(head.bias)])
    np.testing.assert_allclose(found, np.mean(Y == 1, axis=0), atol=2e-3)


def test_leading_axes_bfloat16_row_weights_and_padding(head, outputs):
    logs, weights = np.asarray(head.log_prob(outputs, Y)), np.arange(48) % 3 * 1.0
    padded = np.where(weights[:, None] > 0, Y, 7), np.where(weights[:, None] > 0, outputs, np.nan)
    for given in ({"weights": weights}, {"weights": np.tile(weights[:, None], 11)}):
        value, gradient = jax.value_and_grad(head.loss)(padded[1], padded[0], **given)
        assert float(value) == pytest.approx(-weights @ logs / 48, rel=1e-5)
        assert np.isfinite(gradient).all()
    shaped = outputs.reshape(4, 12, -1)
    assert float(
        head.loss(shaped.astype(jnp.bfloat16), Y.reshape(4, 12, 11) * 1.0)
    ) == pytest.approx(-logs.mean(), rel=0.01)
    known = np.where(MASK, Y, -1)
    labels = head.joint(shaped).given(known.reshape(4, 12, 11)).decide()
    np.testing.assert_array_equal(labels.reshape(48, 11), head.joint(outputs).given(known).decide())
    np.testing.assert_array_equal(head.joint(outputs[0]).decide(), head.joint(outputs).decide()[0])


@pytest.mark.parametrize("mask", [None, MASK[:4]])
def test_gradients(head, outputs, mask, x64):
    check_grads(
        jax.jit(lambda z: head.loss(z, Y[:4], mask=mask)), [outputs[:4].astype(float)], 1, ["rev"]
    )


def test_extreme_outputs_stay_finite_and_obey(head, outputs):
    assert np.isfinite(jax.grad(head.loss)(300 * outputs, Y)).all()
    joint = head.joint(300 * outputs)
    assert SPACE.allows(joint.decide()).all() and np.isfinite(head.log_prob(300 * outputs, Y)).all()
    np.testing.assert_allclose([p.sum(axis=1) for p in joint.marginals()], 1, atol=1e-3)


def test_what_has_no_meaning_is_refused(head, outputs):
    for y, given, message in (
        (Y, {"label_weights": np.arange(11) + 1}, "no label_weights"),
        (Y, {"weights": 1.0 + MASK}, "unequal weights within a row"),
        (Y / 2, {}, "no soft labels"),
        (head.joint(outputs).marginals(), {}, "no soft labels"),
        (np.roll(Y, 1, axis=1) % 2, {}, "breaks the rule"),
    ):
        with pytest.raises(ValueError, match=message):
            head.loss(outputs, y, **given)
    for y in (np.roll(Y, 1, axis=1) % 2 * 1.0, 0.9 * Y + 0.05):
        value, gradient = jax.jit(jax.value_and_grad(head.loss))(outputs, y)
        assert np.isnan(value) and np.isnan(gradient).all()
    with pytest.raises(ValueError, match="give y="):
        sj.Head(KEY, SPACE, components=4)


def test_in_a_module_it_is_saved_and_never_trained(head, outputs, tmp_path):
    from flax import nnx

    gradient = jax.grad(lambda own: own.loss(outputs, Y))(head)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradient))
    decayed = optax.tree_utils.tree_scale(0.5, head)
    assert float(decayed.loss(outputs, Y)) == pytest.approx(float(head.loss(outputs, Y)))

    class Net(nnx.Module):
        def __init__(self, seed):
            self.head = sj.Head(jax.random.key(seed), SPACE, Y, components=4)

    other = Net(1)
    eqx.tree_serialise_leaves(tmp_path / "head", head)
    restored = eqx.tree_deserialise_leaves(tmp_path / "head.eqx", other.head)
    assert other.head.loss(outputs, Y) != head.loss(outputs, Y) == restored.loss(outputs, Y)
    nnx.update(other, nnx.state(Net(0)))
    assert other.head.loss(outputs, Y) == head.loss(outputs, Y)


@pytest.mark.newest
def test_it_exports_at_any_batch_size(head, outputs):
    def serve(z, y):
        joint = head.joint(z)
        return joint.decide(), joint.decide("hamming"), joint.top(2)[1], head.loss(z, y)

    n = jax.export.symbolic_shape("n")[0]
    shapes = (
        jax.ShapeDtypeStruct((n, head.width), np.float32),
        jax.ShapeDtypeStruct((n, 11), np.int32),
    )
    exported = jax.export.export(jax.jit(serve), platforms=("cpu", "cuda", "tpu"))(*shapes)
    for found, expected in zip(exported.call(outputs, Y), serve(outputs, Y)):
        np.testing.assert_allclose(found, expected, atol=1e-5)
