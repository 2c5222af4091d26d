"""`Joint` against the full table of a small space."""

import chex
import jax
import numpy as np
import pytest

import slem_jax as sj
from slem_jax.core.joint.likeliest import _is_first
from slem_jax.core.joint.parts import Listing, Products
from tests.core.joint.test_decisions import GAINS
from tests.reference.slem import one_hot

ROWS = 40


def make_joint(kind, classes=(3, 2, 4), groups=((2, 0), (1,))):
    """A random joint, its outcomes, and each row's chance of each."""
    rng, grouping = np.random.default_rng(0), sj.make_grouping(sj.LabelSpace(classes), groups)
    parts = np.hstack([rng.dirichlet([0.6] * size, ROWS) for size in grouping.sizes])
    outcomes = np.array(list(np.ndindex(classes)))
    table = np.exp(np.log(parts) @ one_hot(outcomes, classes, groups).T)
    if kind == "groups":
        return sj.Joint.product(grouping, parts), outcomes, table
    picks = np.array([rng.permutation(len(outcomes))[:5] for _ in range(ROWS)])
    picks = picks[0] if kind == "one list" else picks
    shares = rng.dirichlet([6, 1, 1, 1, 1, 1], ROWS)
    table *= shares[:, :1]
    table[np.arange(ROWS)[:, None], picks] += shares[:, 1:]
    listed, gates = outcomes[picks].astype(np.int32), np.log(shares[:, 1:])
    listing = Listing(listed, gates, grouping.space, shared=kind == "one list")
    return sj.Joint((Products.single(grouping, parts, shares[:, 0]), listing)), outcomes, table


KINDS = ["groups", "one list", "a list a row"]
kinds = pytest.mark.parametrize("kind", KINDS)


class TestUnderEveryTransformation(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_marginals_and_log_prob(self):
        for joint, outcomes, table in map(make_joint, KINDS):
            joint = jax.device_put(joint)
            for p, column in zip(self.variant(sj.Joint.marginals)(joint), outcomes.T):
                np.testing.assert_allclose(p, table @ np.eye(p.shape[1])[column], atol=1e-6)
            picks = np.arange(ROWS) % len(outcomes)
            found = self.variant(sj.Joint.log_prob)(joint, outcomes[picks])
            np.testing.assert_allclose(found, np.log(table[np.arange(ROWS), picks]), atol=1e-5)


@kinds
@pytest.mark.parametrize("loss", GAINS)
def test_decisions(x64, kind, loss):
    joint, outcomes, table = make_joint(kind, (2,) * 5, ((3, 0, 1), (2,), (4,)))
    gains = np.array([[GAINS[loss](y, guess) for guess in outcomes] for y in outcomes])
    np.testing.assert_array_equal(joint.decide(loss), outcomes[(table @ gains).argmax(axis=1)])


def test_what_is_impossible_has_log_prob_minus_infinity_and_spoils_no_gradient():
    def log_prob(p):
        return sj.Joint.independent([p, p]).log_prob(np.array([[0, 1], [0, 0]]))

    p = np.array([[1.0, 0.0], [1.0, 0.0]])
    assert log_prob(p).tolist() == [-np.inf, 0]
    assert jax.grad(lambda p: log_prob(p)[1])(p).tolist() == [[0, 0], [2, 0]]


@kinds
def test_given_is_bayes_rule(x64, kind):
    joint, outcomes, table = make_joint(kind)
    rng = np.random.default_rng(1)
    known = np.where(rng.random((ROWS, 3)) < 0.4, rng.integers((3, 2, 4), size=(ROWS, 3)), -1)
    table *= ((outcomes == known[:, None]) | (known[:, None] < 0)).all(axis=2)
    given = jax.jit(sj.Joint.given)(joint, known)
    found = np.exp([given.log_prob(np.tile(y, (ROWS, 1))) for y in outcomes]).T
    np.testing.assert_allclose(found, table / table.sum(axis=1, keepdims=True), atol=1e-12)


@kinds
@pytest.mark.parametrize("k", [3, 24])
def test_top_is_the_sorted_table(x64, kind, k):
    joint, outcomes, table = make_joint(kind)
    labels, p = joint.top(k)
    np.testing.assert_array_equal(labels, outcomes[np.argsort(-table, axis=1)[:, :k]])
    np.testing.assert_allclose(p, -np.sort(-table, axis=1)[:, :k])


def test_no_candidate_is_mistaken_for_another_among_very_many():
    rows = np.indices((2,) * 19).reshape(19, -1).T  # 32 bits of hash would merge about 32 pairs
    candidates = np.vstack([rows, rows[:100]])[None]
    first = jax.jit(_is_first)(candidates, np.ones(candidates.shape[:2], bool))[0]
    assert first[: len(rows)].all() and not first[len(rows) :].any()


@kinds
def test_samples_follow_the_table(kind):
    joint, outcomes, table = make_joint(kind)
    draws = np.asarray(joint.sample(jax.random.key(0), 4000))
    shares = (draws[:, :, None] == outcomes).all(axis=3).mean(axis=1)
    np.testing.assert_allclose(shares, table, atol=0.03)


def test_a_hundred_dimensions_need_no_enumeration():
    p = np.random.default_rng(0).dirichlet([1, 1, 1], (100, 2))
    joint = sj.Joint.independent(list(p)).given(np.where(np.arange(100) < 60, [[0], [-1]], -1))
    labels, chances = joint.top(5)
    assert (labels[0, :, :60] == 0).all() and (labels[1, 0] == p[:, 1].argmax(axis=1)).all()
    assert ((labels[:, 1] != labels[:, 0]).sum(axis=1) == 1).all()
    np.testing.assert_allclose(np.log(chances[:, 4]), joint.log_prob(labels[:, 4]), rtol=1e-4)


def test_evidence_that_was_thought_impossible_still_gives_a_distribution():
    grouping = sj.make_grouping(sj.LabelSpace((2, 2)))
    given = sj.Joint.product(grouping, np.float32([[0.25, 0.75, 0, 0]])).given([[1, -1]])
    np.testing.assert_allclose(np.hstack(given.marginals()), [[0, 1, 0.25, 0.75]], atol=1e-6)
    with pytest.raises(ValueError, match="known holds 2 at row 0"):
        given.given([[2, -1]])


@kinds
def test_leave_one_out_is_each_label_given_the_others(kind):
    (joint, outcomes, table), rng = make_joint(kind), np.random.default_rng(0)
    y = np.where(rng.random((ROWS, 3)) < 0.8, outcomes[rng.integers(24, size=ROWS)], -1)
    fits = (outcomes == y[:, None]) | (y[:, None] < 0)
    others = np.stack([np.delete(fits, j, axis=2).all(axis=2) for j in range(3)], axis=2)
    expected = (table * fits.all(axis=2)).sum(axis=1)[:, None] / (table[..., None] * others).sum(1)
    found = jax.device_put(joint).leave_one_out(y)
    np.testing.assert_allclose(found, np.where(y < 0, np.nan, expected), rtol=1e-3, atol=1e-7)


@kinds
def test_a_joint_takes_some_of_its_rows(kind):
    joint, outcomes, table = make_joint(kind)
    best = outcomes[table.argmax(axis=1)]
    for rows in (slice(3, 9), np.arange(ROWS) % 3 == 0, [5, 2], -1):
        np.testing.assert_array_equal(joint[rows].decide(), best[rows])
    assert len(joint) == ROWS == sum(1 for _ in joint)
