"""`vmap` against a loop, past the 32,768 rows at which XLA on a CPU starts a second tile.

jaxlib 0.10.2 gets later tiles wrong in some sums of products, depending on which factor is mapped.
So each argument is mapped in turn. Each answer has a program of its own, because answers that share
their work are fused differently, which hides the fault.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import slem_jax as sj
from slem_jax.core.labels.segments import segment_sums
from slem_jax.core.linalg import matmul, row_dots
from tests.problems import KEY

MEMBERS, ROWS = 54, 700
RANDOM = np.random.default_rng(0)
CLASSES = (2, 2, 5, 3)
Y = RANDOM.integers(0, CLASSES, (MEMBERS, ROWS, 4))
Y[..., 1] *= Y[..., 0]


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def assert_vmap_is_a_loop(fn, *batches):
    """Map each argument in turn, while the members share the others."""
    alone = jax.jit(fn)
    for mapped, batch in enumerate(batches):
        before, after = [b[0] for b in batches[:mapped]], [b[0] for b in batches[mapped + 1 :]]
        axes = tuple(0 if place == mapped else None for place in range(len(batches)))
        found = jax.jit(jax.vmap(fn, axes))(*before, batch, *after)
        loop = [alone(*before, member, *after) for member in batch]
        expected = jax.tree.map(lambda *parts: np.stack(parts), *loop)
        for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            np.testing.assert_allclose(a, b, 1e-3, 1e-4, err_msg=f"argument {mapped} is mapped")


@functools.cache
def head_and_outputs(kind):
    space = sj.LabelSpace(CLASSES, sj.hierarchy([-1, 0]) if kind == "rules" else ())
    head = sj.Head(KEY, space, Y[0], components=None if kind == "plain" else 3)
    return head, normal(MEMBERS, ROWS, head.width)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_of_products(dtype):
    with jax.enable_x64(dtype == np.float64):
        factors = normal(2, MEMBERS, ROWS, 6).astype(dtype)
        assert_vmap_is_a_loop(lambda a, b: -row_dots(a, b), *factors)
        assert_vmap_is_a_loop(lambda a, b: -segment_sums(a * b, (3, 3)), *factors)
        matrix, rows = normal(3, 3).astype(dtype), normal(MEMBERS * ROWS, 3).astype(dtype)
        squares = jax.jit(jax.vmap(lambda row, m: (matmul(m, row) ** 2).sum(), (0, None)))
        expected = np.sum((rows @ matrix.T) ** 2, axis=1)
        np.testing.assert_allclose(squares(rows, matrix), expected, 1e-3, 1e-4)


@pytest.mark.parametrize("kind", ["plain", "components", "rules"])
def test_heads(kind):
    head, outputs = head_and_outputs(kind)
    assert_vmap_is_a_loop(head.loss, outputs, Y)
    assert_vmap_is_a_loop(head.log_prob, outputs, Y)
    assert_vmap_is_a_loop(lambda z: ROWS * jax.grad(head.loss)(z, Y[0]), outputs)
    assert_vmap_is_a_loop(lambda z: head.loss(z, Y[0], mask=Y[0] != 2), outputs)
    assert_vmap_is_a_loop(head.log_probabilities, outputs)


@pytest.mark.parametrize("loss", [sj.cross_entropy_loss, sj.slem_loss])
def test_the_losses_of_codes(loss):
    codebook = sj.make_codebook(KEY, sj.LabelSpace(CLASSES), kind="orthogonal")
    outputs = normal(MEMBERS, ROWS, codebook.code_size)
    assert_vmap_is_a_loop(lambda z: loss(codebook, z, Y[0]), outputs)


@pytest.mark.parametrize("kind", ["plain", "rules"])
def test_the_queries_of_a_joint(kind):
    head, outputs = head_and_outputs(kind)
    joint, known = head.joint, np.where(np.arange(4) == 2, Y, -1)
    assert_vmap_is_a_loop(lambda z: joint(z).marginals(), outputs)
    assert_vmap_is_a_loop(lambda z, y: joint(z).log_prob(y), outputs, Y)
    assert_vmap_is_a_loop(lambda z, y: joint(z).given(y).marginals(), outputs, known)
    # Rounding may break a tie either way, so a combination is judged by its probability.
    assert_vmap_is_a_loop(lambda z: joint(z).log_prob(joint(z).decide()), outputs)
    assert_vmap_is_a_loop(lambda z: joint(z).top(2)[1], outputs)


@pytest.mark.parametrize(
    "score",
    [
        sj.hamming_score,
        sj.exact_match,
        sj.sub_exact_match,
        sj.dimension_scores,
        sj.micro_f1,
        sj.example_f1,
    ],
)
def test_scores_of_labels(score):
    weights = RANDOM.random(ROWS, np.float32)
    assert_vmap_is_a_loop(lambda y_hat: score(Y[0] % 2, y_hat, weights), Y % 2)


def whole_rows_log_loss(y, probabilities):
    return sj.joint_log_loss(y, sj.Joint.independent(probabilities))


@pytest.mark.parametrize(
    "score",
    [
        sj.log_loss,
        whole_rows_log_loss,
        sj.average_precision,
        sj.roc_auc,
        sj.precision_at_k,
        sj.ranking_loss,
    ],
)
def test_scores_of_probabilities(score):
    def scored(y, chances):
        return score(y, [jnp.stack([1 - p, p], axis=1) for p in chances.T])

    assert_vmap_is_a_loop(scored, Y % 2, RANDOM.random(Y.shape, np.float32))
