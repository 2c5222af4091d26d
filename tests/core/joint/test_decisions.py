import itertools

import jax
import numpy as np
import pytest

import slem_jax as sj
from tests.problems import KEY
from tests.reference.slem import one_hot

GAINS = {
    "subset": lambda y, guess: (y == guess).all(),
    "hamming": lambda y, guess: (y == guess).mean(),
    "f1": lambda y, guess: (
        2 * (y @ guess) / (y.sum() + guess.sum()) if y.any() or guess.any() else 1
    ),
}
BINARY = ((2,) * 5, [(3, 0, 1), (2,), (4,)])


@pytest.mark.parametrize(
    ("loss", "classes", "groups"),
    [(loss, *BINARY) for loss in GAINS]
    + [(loss, (3, 2, 4), [(2, 0), (1,)]) for loss in ("subset", "hamming")],
)
def test_decisions_equal_brute_force(x64, loss, classes, groups):
    grouping, rng = sj.make_grouping(sj.LabelSpace(classes), groups), np.random.default_rng(0)
    joint = np.hstack(
        [rng.dirichlet([0.5 + size] + [0.5] * (size - 1), 300) for size in grouping.sizes]
    )
    joint[150:] = np.hstack([rng.dirichlet([0.5] * size, 150) for size in grouping.sizes])
    outcomes = np.array(list(itertools.product(*map(range, classes))))
    chances = np.exp(np.log(joint) @ one_hot(outcomes, classes, groups).T)
    gains = np.array([[GAINS[loss](y, guess) for guess in outcomes] for y in outcomes])
    found = jax.jit(sj.Joint.decide, static_argnums=1)(sj.Joint.product(grouping, joint), loss)
    np.testing.assert_array_equal(found, outcomes[(chances @ gains).argmax(axis=1)])


def test_the_two_people_in_the_slides():
    codebook = sj.make_codebook(KEY, sj.LabelSpace((2, 2)))
    codes = np.array([[0.02, 0.10, 0.13, 0.75], [0.02, 0.46, 0.44, 0.08]]) @ codebook.matrix.T
    assert sj.decode(codebook, codes, "projection").tolist() == [[1, 1], [0, 1]]
    assert sj.decode(codebook, codes, loss="hamming").tolist() == [[1, 1], [1, 1]]


def test_f1_needs_binary_labels():
    codebook = sj.make_codebook(KEY, sj.LabelSpace((2, 3)))
    with pytest.raises(ValueError, match="target 1 has 3 classes"):
        sj.decode(codebook, np.zeros((1, 5)), loss="f1")
