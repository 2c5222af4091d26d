"""Rules and mixtures against enumeration."""

import itertools

import jax
import numpy as np
import pytest

import slem_jax as sj
from slem_jax.core.joint import likeliest
from slem_jax.core.joint.imposing import impose
from slem_jax.core.labels import space, units
from tests.problems import KEY, slow
from tests.reference.rules import allowed, check_queries, enumerated, random_rules, tree_mixture

PARENTS = [3, -1, 1, 1, 3, 2, 1, 2, 6, 8, -1]


@pytest.fixture
def only_forests(monkeypatch):
    """Even the smallest tree of rules passes messages."""
    monkeypatch.setattr(units, "SMALL", 0)
    yield
    for cache in (
        space._solve,
        sj.core.labels.grouping.finest_grouping,
        likeliest.every_combination,
    ):
        cache.cache_clear()
    jax.clear_caches()


def test_random_rules_allow_what_they_say_or_are_called_unsatisfiable():
    classes, refused = (2, 3, 2, 4, 3), 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        rules, tests = random_rules(rng, classes, rng.integers(1, 9))
        if len(rows := allowed(classes, tests)) == 0:
            refused += 1
            with pytest.raises(
                ValueError, match="no combination of labels satisfies the rules? (never|implies)"
            ):
                sj.LabelSpace(classes, rules)
        else:
            found = likeliest.every_combination(sj.LabelSpace(classes, rules))
            np.testing.assert_array_equal(np.unique(found, axis=0), rows)
    assert 0 < refused < 100


def check_head(classes, rules, rows, components, rng):
    own = sj.LabelSpace(classes, rules)
    every = np.array(list(itertools.product(*map(range, classes))))
    np.testing.assert_array_equal(every[np.asarray(own.allows(every))], rows)
    head = sj.Head(KEY, own, rows[rng.integers(len(rows), size=40)], components=components)
    outputs = rng.normal(size=(3, head.width)).astype(np.float32)
    p = np.exp(head.log_prob(np.repeat(outputs[:, None], len(rows), 1), np.tile(rows, (3, 1, 1))))
    check_queries(head.joint(outputs), rows, np.asarray(p, float), rng)
    np.testing.assert_allclose(
        np.exp(np.hstack(head.log_probabilities(outputs))),
        np.hstack(head.joint(outputs).marginals()),
        atol=1e-5,
    )

    y, mask = rows[rng.integers(len(rows), size=3)], rng.random((3, len(classes))) < 0.6
    mask[:, 0] = True
    fits = ((rows[None] == y[:, None]) | ~mask[:, None]).all(axis=2)
    expected = -np.log((p * fits).sum(axis=1)).mean()
    assert float(head.loss(outputs, np.where(mask, y, 9), mask=mask)) == pytest.approx(
        expected, abs=1e-4
    )
    np.testing.assert_array_equal(head.joint(head.encode(y)).decide(), y)


@pytest.mark.parametrize(
    ("seed", "classes", "count", "components"),
    [
        (0, (3, 2, 4, 5), 0, 3),
        (1, (2,) * 6, 0, 4),
        (2, (2, 3, 2, 4, 3), 3, None),
        pytest.param(5, (2,) * 6, 3, 4, marks=pytest.mark.newest),
    ],
)
def test_every_query_of_a_head_equals_enumeration(seed, classes, count, components):
    rng = np.random.default_rng(seed)
    rules, tests = random_rules(rng, classes, count)
    check_head(classes, rules, allowed(classes, tests), components, rng)


@pytest.mark.parametrize("components", [slow(None), 3])
def test_so_does_that_of_a_tree_with_many_classes_and_a_dead_end(components, only_forests):
    classes = (3, 4, 2, 3, 2)
    tests = [
        ({1: [0, 1]}, {0: [2]}),
        ({1: [3], 2: [0]}, {}),
        ({2: [1], 1: [3]}, {}),
        ({3: [1], 0: [0, 2]}, {}),
        ({3: [2]}, {}),
    ]
    rules = [sj.implies(when, then) if then else sj.never(when) for when, then in tests]
    assert sj.LabelSpace(classes, rules).solved.forest is not None
    check_head(classes, rules, allowed(classes, tests), components, np.random.default_rng(0))


@pytest.mark.parametrize("components", [None, 3])
def test_a_hierarchy_predicts_each_node_given_its_parent(components):
    rng, q = np.random.default_rng(0), len(PARENTS)
    rows = allowed((2,) * q, [({j: [1]}, {p: [1]}) for j, p in enumerate(PARENTS) if p >= 0])
    own = sj.LabelSpace((2,) * q, sj.hierarchy(PARENTS))
    assert own.solved.forest is not None
    head = sj.Head(KEY, own, rows[rng.integers(len(rows), size=60)], components=components)
    outputs = rng.normal(size=(3, head.width)).astype(np.float32)
    offsets = np.diff(np.reshape(head._readout.offsets, (-1, q, 2)))[..., 0]
    gates = outputs[:, q:] if components else np.zeros((3, 1))
    p = tree_mixture(PARENTS, outputs[:, :q].astype(float), offsets, gates, rows)
    check_queries(head.joint(outputs), rows, p, rng)
    forbidden = np.eye(q, dtype=int)[[0, 4, 9]]
    assert np.isneginf(
        [head.joint(outputs).log_prob(forbidden), head.log_prob(outputs, forbidden)]
    ).all()
    with pytest.raises(ValueError, match="row 0 of known breaks the rules, whatever the other"):
        head.joint(outputs).given(np.tile([1, 0] + [-1] * (q - 2), (3, 1)))


@pytest.mark.parametrize(
    ("q", "tolerance"), [(len(PARENTS), 1e-5), (8, 2e-3)], ids=["tree", "listed"]
)
def test_imposing_a_hierarchy_keeps_marginals_that_obey_it(q, tolerance):
    rng, parents = np.random.default_rng(0), PARENTS[:q]
    rows = allowed((2,) * q, [({j: [1]}, {p: [1]}) for j, p in enumerate(parents) if p >= 0])
    p = rng.dirichlet(np.ones(len(rows)), 3) @ rows
    p[2] = np.arange(q) % 2  # certain, and against the rules
    joint = sj.Joint.independent([np.c_[1 - own, own].astype(np.float32) for own in p.T])
    imposed = impose(joint, sj.LabelSpace((2,) * q, sj.hierarchy(parents)))
    np.testing.assert_allclose(np.hstack(imposed.marginals())[:2, 1::2], p[:2], atol=tolerance)
    np.testing.assert_allclose(enumerated(imposed, rows).sum(axis=1), 1, atol=1e-4)


@pytest.mark.parametrize("shape", ["random", "chain", "broom"])
def test_a_deep_or_wide_hierarchy_takes_few_scans_and_little_padding(shape):
    rng, q = np.random.default_rng(0), 4000
    parents = {
        "random": (rng.random(q) * np.arange(q)).astype(int),
        "chain": np.arange(q) - 1,
        "broom": np.minimum(np.arange(q) - 1, 2000),
    }[shape]
    own = sj.LabelSpace((2,) * q, sj.hierarchy([-1, *parents[1:]]))
    runs = own.solved.forest.runs
    assert len(runs) <= 6 and sum(run.nodes.size for run in runs) < 3 * q
    y = np.zeros((2, q), int)
    y[1, -1] = 1
    assert own.allows(y).tolist() == [True, False]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (lambda: [sj.never({40: 1})], r"never\(\{40: 1\}\), there is no target 40"),
        (lambda: [sj.implies({0: 1}, {1: 2})], "target 1 has no class 2"),
        (lambda: [sj.never({"a": 1})], "there is no target 'a'"),
        (lambda: sj.hierarchy([1, 2, 0]), "cycle of parents: 0 -> 1 -> 2 -> 0"),
        (lambda: [sj.never({0: [0, 1]})], "no combination"),
        (
            lambda: [sj.hierarchy([-1] + [0] * 29), sj.never({0: 1}), sj.never({7: 0})],
            "no combination.*7: 0",
        ),
        (
            lambda: [sj.hierarchy([-1] + [0] * 29), sj.never({8: 1, 9: 1})],
            r"because of never\(\{8: 1, 9: 1\}\);",
        ),
    ],
)
def test_bad_rules_are_named(rules, message):
    with pytest.raises(ValueError, match=message):
        sj.LabelSpace((2,) * 30, rules())


def test_a_joint_that_is_built_by_hand_obeys_its_space():
    own = sj.LabelSpace((2,) * len(PARENTS), sj.hierarchy(PARENTS))
    groups = np.full((3, 2 * len(PARENTS)), 0.5, np.float32)
    draws = sj.Joint.product(sj.make_grouping(own, "singletons"), groups).sample(KEY, 50)
    assert own.allows(draws).all() and draws.any()
