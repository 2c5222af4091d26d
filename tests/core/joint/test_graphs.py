"""Hierarchies with several parents, against enumeration; and taxonomies as people hold them."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import slem_jax as sj
from tests.problems import KEY, slow

NODES = 16  # with so few edges, they allow too many combinations to list


def random_graph(seed):
    """Each node's parents, the allowed rows, and the space. The nodes are in no special order."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(NODES).tolist()
    parents = {node: [order[0]] for node in order[1:13]}
    for place in range(13, NODES):
        parents[order[place]] = rng.choice(order[1:place], 2, replace=False).tolist()
    rows = np.array(list(itertools.product((0, 1), repeat=NODES)))
    for child, own in parents.items():
        rows = rows[rows[:, child] <= rows[:, own].min(axis=1)]
    space = sj.LabelSpace((2,) * NODES, sj.hierarchy(parents))
    assert space.has_graph
    return parents, rows, space


def chances(parents, coins, rows):
    """(n, rows): a node whose parents are all present tosses its coin, and any other is absent."""
    free = np.ones(rows.shape, bool)
    for child, own in parents.items():
        free[:, child] = rows[:, own].all(axis=1)
    each = np.where(rows[None], coins[:, None], 1 - coins[:, None])
    return np.where(free[None], each, 1).prod(axis=2)


@pytest.mark.parametrize("seed", [0, slow(1)])
def test_a_head_equals_enumeration(seed):
    (parents, rows, space), rng = random_graph(seed), np.random.default_rng(seed)
    head, outputs = sj.Head(KEY, space), rng.normal(1, 1.5, (5, NODES)).astype(np.float32)
    p, joint = chances(parents, jax.nn.sigmoid(outputs), rows), head.joint(outputs)
    np.testing.assert_allclose(np.hstack(joint.marginals())[:, 1::2], p @ rows, atol=1e-5)
    np.testing.assert_array_equal(joint.decide("hamming"), p @ rows > 0.5)
    picks = rng.integers(len(rows), size=5)
    for found in (joint.log_prob(rows[picks]), head.log_prob(outputs, rows[picks])):
        np.testing.assert_allclose(found, np.log(p[np.arange(5), picks]), atol=1e-4)
    draws = np.asarray(joint.sample(KEY, 2000))
    np.testing.assert_allclose(draws.mean(axis=1), p @ rows, atol=0.05)

    labels, found = map(np.asarray, joint.top(3))
    places = (labels[:, :, None] == rows).all(axis=3).argmax(axis=2)
    np.testing.assert_allclose(
        found, np.take_along_axis(p, places, 1) * (labels[..., 0] >= 0), 1e-4
    )
    assert (found[:, 0] > 0.5 * p.max(axis=1)).all()
    for labels in (draws.reshape(-1, NODES), joint.decide(), joint.decide(costs={3: {1: 9}})):
        assert space.allows(labels).all()

    leaf = list(parents)[-1]
    known = np.where(np.arange(NODES) == leaf, [[1]] * 5, -1)
    given = p * rows[:, leaf]
    np.testing.assert_allclose(np.exp(joint.log_prob(known)), given.sum(axis=1), 1e-4)
    np.testing.assert_allclose(np.exp(joint.log_prob(known - (known > 0))), 1 - given.sum(1), 1e-4)
    found = np.hstack(joint.given(known).marginals())[:, 1::2]
    np.testing.assert_allclose(found, given @ rows / given.sum(axis=1)[:, None], atol=1e-5)
    free_to_miss = {node: {1: 0} for node in range(NODES)}
    assert space.allows(joint.given(known).decide(costs=free_to_miss)).all()


def test_allows_agrees_with_enumeration_even_through_missing_labels():
    _, rows, space = random_graph(0)
    y = np.random.default_rng(0).choice([-1, 0, 1], (300, NODES), p=[0.6, 0.1, 0.3])
    fits = [((rows == own) | (own < 0)).all(axis=1).any() for own in y]
    assert space.allows(y).tolist() == fits and 0.1 < np.mean(fits) < 0.9


@pytest.mark.parametrize(
    "method", [sj.baselines.BR(LogisticRegression()), slow(sj.Calibrated(sj.SLEM(gamma1=0)))]
)
def test_a_method_keeps_every_parent_and_refuses_what_it_cannot_do(method):
    (_, rows, space), rng = random_graph(0), np.random.default_rng(0)
    y = rows[rng.integers(len(rows), size=120)]
    x = y + rng.normal(0, 0.4, y.shape)
    model = sj.fit(method, KEY, x, y, space=space)
    new = rng.normal(0.5, 1, y.shape)
    assert space.allows(sj.predict(model, new)).all()
    assert space.allows(sj.predict(model, new, loss="hamming")).all()
    assert sj.hamming_score(y, sj.predict(model, x, loss="hamming")) > 0.85
    with pytest.raises(ValueError, match="'f1'.* several parents"):
        sj.predict(model, x, loss="f1")
    with pytest.raises(ValueError, match="leave_one_out.* several parents"):
        sj.predict_joint(model, x).leave_one_out(y)


@pytest.mark.parametrize(
    "rules",
    [
        sj.hierarchy([-1, None, [0, 1], 2]),
        sj.hierarchy(children={0: 2, 1: [2], 2: [3]}),
        sj.hierarchy(pd.Series([None, 0, 1, 2], index=[0, 2, 2, 3], dtype="Int64")),
        sj.hierarchy(pd.DataFrame({"Parent": [np.nan, 0, 1, 2], "Child": [0, 2, 2, 3]})),
        sj.hierarchy({0: "", 2: {0, 1}, 3: [2, 1, 0]}),
    ],
    ids=["list", "children", "series", "edges", "ancestors"],
)
def test_every_way_to_hold_a_taxonomy_allows_the_same_rows(rules):
    rows = np.array(list(itertools.product((0, 1), repeat=4)))
    expected = (rows[:, 2] <= rows[:, :2].min(axis=1)) & (rows[:, 3] <= rows[:, 2])
    assert sj.LabelSpace((2,) * 4, rules).allows(rows).tolist() == expected.tolist()


def test_a_large_tree_with_every_ancestor_stated_is_still_a_tree():
    ancestors = {node: [(node + 1 >> up) - 1 for up in range(1, 6)] for node in range(31)}
    space = sj.LabelSpace((2,) * 31, sj.hierarchy(ancestors))
    assert not space.has_graph and not space.allows(np.arange(31) != 1)


def test_a_table_of_edges_must_say_which_end_is_which():
    with pytest.raises(ValueError, match="'child' and 'parent'"):
        sj.hierarchy(pd.DataFrame({"from": [0], "to": [1]}))
