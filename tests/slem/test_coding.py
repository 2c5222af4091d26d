import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import slem_jax as sj
from slem_jax.slem.decoding import lomp
from tests.problems import KEY
from tests.reference import slem as reference

SPACE = sj.LabelSpace((4, 5, 3))


def random_labels(space, rows=200, seed=0):
    return np.random.default_rng(seed).integers(space.classes, size=(rows, space.n_dims))


@pytest.mark.parametrize(
    ("classes", "groups"),
    [
        ((3,), ((0,),)),
        ((4, 5, 3), ((2, 0), (1,))),
        ((4, 4, 3, 4, 4, 3, 4, 3), ((2, 6), (5, 4), (7, 3), (0, 1))),
        ((300, 300), ((0,), (1,))),
    ],
)
def test_pairs_smallest_with_largest(classes, groups):
    assert sj.make_grouping(sj.LabelSpace(classes)).groups == groups


@pytest.mark.parametrize(
    "groups", [[(0, 1)], [(0, 1), (1, 2)], [(0, 1, 2), ()], "triples", [0, 1, 2]]
)
def test_a_grouping_must_be_a_partition(groups):
    with pytest.raises(ValueError, match="grouping"):
        sj.make_grouping(SPACE, groups)


def test_a_large_group_keeps_the_combinations_seen():
    space = sj.LabelSpace([3] * 40)
    y = random_labels(space, 20)
    with pytest.raises(ValueError, match="make_grouping"):
        sj.make_grouping(space, "powerset")
    codebook = sj.make_codebook(KEY, space, grouping=sj.make_grouping(space, "powerset", y))
    assert codebook.matrix.shape == (19, 20)
    np.testing.assert_array_equal(sj.decode(codebook, sj.encode(codebook, y)), y)
    with pytest.raises(ValueError, match="not in the grouping's table"):
        sj.encode(codebook, random_labels(space, 20, seed=1))


@pytest.mark.parametrize("kind", ["gaussian", "bernoulli", "orthogonal"])
@pytest.mark.parametrize("size", [6, 20])
def test_codes_are_sums_of_unit_columns(kind, size):
    codebook, y = sj.make_codebook(KEY, SPACE, kind=kind, code_size=size), random_labels(SPACE)
    matrix = np.asarray(codebook.matrix)
    assert matrix.shape == (size, 17)
    np.testing.assert_allclose(np.linalg.norm(matrix, axis=0), 1, rtol=1e-5)
    one_hot = reference.one_hot(y, SPACE.classes, codebook.grouping.groups)
    np.testing.assert_allclose(sj.encode(codebook, y), one_hot @ matrix.T, atol=1e-6)


def test_blocks_encode_each_group_alone():
    matrix = np.asarray(sj.make_codebook(KEY, sj.LabelSpace((2, 2, 2)), blocks=True).matrix)
    assert matrix.shape == (5, 6)
    assert not matrix[:3, 4:].any() and not matrix[3:, :4].any() and matrix[3:, 4:].all()


@pytest.mark.parametrize("classes", [(2,), (1, 3), (4, 5, 3), (2,) * 6, (20, 20)])
def test_decoding_inverts_encoding(classes):
    space = sj.LabelSpace(classes)
    for seed in range(3):
        y, key = random_labels(space, seed=seed).astype(np.uint8), jax.random.key(seed)
        for kind, decoder in (("orthogonal", "lomp"), ("gaussian", "projection")):
            codebook = sj.make_codebook(key, space, kind=kind)
            np.testing.assert_array_equal(sj.decode(codebook, sj.encode(codebook, y), decoder), y)


@pytest.mark.parametrize(("classes", "rate"), [((4, 5, 3), 0.93), ((2,) * 6, 0.66)])
def test_lomp_misses_noiseless_rows_at_the_documented_rate(classes, rate):
    space = sj.LabelSpace(classes)
    y = random_labels(space)

    def recovered(key):
        codebook = sj.make_codebook(key, space)
        return sj.exact_match(y, sj.decode(codebook, sj.encode(codebook, y), "lomp"))

    rates = jax.jit(jax.vmap(recovered))(jax.random.split(KEY, 200))
    assert rates.mean() == pytest.approx(rate, abs=0.04)


@pytest.mark.parametrize(("repeats", "size"), [(1, None), (1, 8), (5, 40)])
@pytest.mark.newest
def test_lomp_is_algorithm_2(x64, repeats, size):
    space = sj.LabelSpace((4, 2, 3, 3, 2, 5, 2) * repeats)
    codebook = sj.make_codebook(KEY, space, code_size=size)
    codes = np.random.default_rng(0).normal(size=(200, codebook.code_size))
    expected = [
        reference.lomp(np.array(codebook.matrix), z, codebook.grouping.sizes) for z in codes
    ]
    np.testing.assert_array_equal(jax.jit(lomp)(codebook, codes), expected)


@pytest.mark.parametrize("decoder", ["lomp", "projection"])
def test_zero_codes_and_repeated_columns_still_give_one_class_a_group(decoder):
    codebook = sj.make_codebook(KEY, SPACE)
    repeated = dataclasses.replace(codebook, matrix=codebook.matrix[:, np.arange(17) % 2])
    codes = np.vstack([np.zeros(16), codebook.matrix[:, 0]])
    for book in (codebook, repeated):
        labels = np.asarray(sj.decode(book, codes, decoder))
        assert ((labels >= 0) & (labels < SPACE.classes)).all()


def test_bad_codes_never_become_labels():
    codebook, codes = sj.make_codebook(KEY, SPACE), np.full((2, 16), np.nan)
    with pytest.raises(ValueError, match="NaN at row 0"):
        sj.decode(codebook, codes)
    with pytest.raises(ValueError, match="width 15.*width 16"):
        sj.decode(codebook, np.zeros((2, 15)))
    assert (jax.jit(sj.decode)(codebook, codes) == -1).all()
    assert jnp.isnan(jax.jit(sj.encode)(codebook, np.array([[4, 0, 0]]))).all()


def marginals_of(p):
    pair = p[:, :12].reshape(-1, 3, 4)
    return np.hstack([pair.sum(axis=1), p[:, 12:], pair.sum(axis=2)])


@pytest.mark.parametrize("size", [None, 15])
def test_projection_recovers_planted_distributions(x64, size):
    codebook, rng = sj.make_codebook(KEY, SPACE, code_size=size), np.random.default_rng(0)
    p = np.hstack([rng.dirichlet(np.ones(k), 30) for k in (12, 5)])
    found = sj.decode_proba(codebook, p @ codebook.matrix.T)
    np.testing.assert_allclose(np.hstack(found), marginals_of(p), atol=1e-10)


def test_under_compression_projection_is_least_squares_on_the_simplices(x64):
    codebook = sj.make_codebook(KEY, SPACE, code_size=9)
    matrix, codes = np.array(codebook.matrix), np.random.default_rng(0).normal(size=(5, 9))
    sums = {"type": "eq", "fun": lambda p: [p[:12].sum() - 1, p[12:].sum() - 1]}
    options = {"bounds": [(0, 1)] * 17, "constraints": sums, "tol": 1e-13}
    best = [
        minimize(lambda p, z: np.sum((matrix @ p - z) ** 2), np.zeros(17), z, **options).x
        for z in codes
    ]
    found = np.hstack(sj.decode_proba(codebook, codes))
    np.testing.assert_allclose(found, marginals_of(np.array(best)), atol=1e-4)


@pytest.mark.parametrize(("size", "temperature"), [(None, None), (9, 0.5)])
def test_projection_is_differentiable(x64, size, temperature):
    codebook = sj.make_codebook(KEY, SPACE, code_size=size)
    codes, direction = np.random.default_rng(0).normal(size=(2, 4, codebook.code_size))

    def value(z):
        return sum((p**2).sum() for p in sj.decode_proba(codebook, z, temperature=temperature))

    slope = (value(codes + 1e-6 * direction) - value(codes - 1e-6 * direction)) / 2e-6
    assert np.sum(jax.grad(value)(codes) * direction) == pytest.approx(float(slope), rel=1e-4)
    assert abs(slope) > 1e-3
