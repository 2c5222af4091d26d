"""Rules and distributions by brute force, in float64."""

import itertools

import jax
import numpy as np

import slem_jax as sj


def random_rules(rng, classes, count):
    """Rules on one to three targets, and for each a test of one row."""
    rules, tests = [], []
    for _ in range(count):
        dims = rng.choice(len(classes), rng.choice([1, 2, 2, 2, 3]), replace=False).tolist()
        own = {d: rng.choice(classes[d], rng.integers(1, classes[d]), False).tolist() for d in dims}
        then = {dims[0]: own.pop(dims[0])} if len(dims) > 1 and rng.random() < 0.5 else {}
        rules.append(sj.implies(own, then) if then else sj.never(own))
        tests.append((own, then))
    return rules, tests


def allowed(classes, tests):
    """Every combination that passes."""

    def holds(row, conditions):
        return all(row[dim] in own for dim, own in conditions.items())

    return np.array(
        [
            row
            for row in itertools.product(*map(range, classes))
            if all(not holds(row, when) or (then and holds(row, then)) for when, then in tests)
        ]
    )


def tree_mixture(parents, logits, offsets, gates, rows):
    """p of binary `rows` when each node whose parent is present has a sigmoid of its own."""
    p = 1 / (1 + np.exp(-(logits[:, None] + offsets[None])))
    present = np.where(np.array(parents) < 0, 1, rows[:, parents])
    terms = np.where(rows[None, None] == 1, p[:, :, None], 1 - p[:, :, None])
    each = np.where(present[None, None] == 1, terms, rows[None, None] == 0).prod(axis=3)
    return np.einsum("nc,ncm->nm", np.exp(gates) / np.exp(gates).sum(1, keepdims=True), each)


def check_queries(joint, rows, p, rng, exact_modes=True):
    """Every query of a joint, against the probabilities p (n, m) of all the allowed `rows`."""
    classes, n = joint.space.classes, len(p)
    np.testing.assert_allclose(p.sum(axis=1), 1, atol=1e-4)
    marginals = [p @ np.eye(k)[own] for k, own in zip(classes, rows.T)]
    np.testing.assert_allclose(np.hstack(joint.marginals()), np.hstack(marginals), atol=1e-4)

    def places(labels):
        equal = (np.asarray(labels)[..., None, :] == rows).all(axis=-1)
        assert equal.any(axis=-1).all(), "a forbidden combination"
        return equal.argmax(axis=-1)

    def is_best(labels, gains):
        np.testing.assert_allclose(
            gains[np.arange(n), places(labels)], gains.max(axis=1), atol=1e-4
        )

    agree = rows[:, None] == rows[None]
    is_best(joint.decide("hamming"), p @ agree.sum(axis=2))
    matrix = rng.uniform(0, 5, (classes[1], classes[1]))
    costs = (~np.delete(agree, 1, axis=2)).sum(axis=2) + matrix[rows[:, 1, None], rows[None, :, 1]]
    is_best(joint.decide(costs={1: matrix}), -p @ costs)
    labels, chances = joint.top(k := min(4, len(rows)))
    np.testing.assert_allclose(chances, np.take_along_axis(p, places(labels), 1), atol=1e-4)
    assert all(len(set(own)) == k for own in places(labels))
    if exact_modes:
        is_best(joint.decide(), p)
        np.testing.assert_allclose(chances, -np.sort(-p, axis=1)[:, :k], atol=1e-4)
    if max(classes) == 2:
        sizes = rows.sum(axis=1)[:, None] + rows.sum(axis=1)[None]
        is_best(
            joint.decide("f1"), p @ np.where(sizes, 2 * rows @ rows.T / np.maximum(sizes, 1), 1)
        )
    draws = places(joint.sample(jax.random.key(0), 2000))
    shares = np.stack([np.bincount(own, minlength=len(rows)) for own in draws]) / 2000
    np.testing.assert_allclose(shares, p, atol=0.05)

    known = np.where(rng.random((n, len(classes))) < 0.4, rows[draws[:, 0]], -1)
    fits = ((rows[None] == known[:, None]) | (known[:, None] < 0)).all(axis=2)
    given, p = joint.given(known), p * fits / (p * fits).sum(axis=1, keepdims=True)
    expected = np.hstack([p @ np.eye(k)[own] for k, own in zip(classes, rows.T)])
    np.testing.assert_allclose(np.hstack(given.marginals()), expected, atol=2e-4)
    np.testing.assert_allclose(enumerated(given, rows), p, atol=2e-4)


def enumerated(joint, rows):
    """(n, m), the joint's own probability of each of the rows."""
    n = len(joint)
    return np.exp([joint.log_prob(np.tile(row, (n, 1))) for row in rows]).T
