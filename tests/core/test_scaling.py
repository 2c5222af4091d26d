import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import MultinomialNB

import slem_jax as sj
from slem_jax.features import fit_ranks, fit_scaler, weigh_flags
from slem_jax.tables.schema import Schema
from tests.problems import KEY, SPACE, problem


def scaled(x, one_hot, weights):
    return weigh_flags(fit_scaler(x, weights), x, one_hot, weights)


def test_flags_share_their_variance_by_correlation_and_other_columns_are_left_alone(x64):
    rng = np.random.default_rng(0)
    flags = rng.random((200, 4)) < [0.5, 0.1, 0.3, 0.05]
    one_hot = np.eye(3)[flags[:, 1] + (rng.random(200) < 0.3).astype(int)]
    x = np.column_stack([5.0 * flags + 2, rng.normal(size=200), np.ones(200)])
    result = np.asarray(scaled(x, one_hot, np.ones(200))(x))

    strength = (np.corrcoef(flags.T, one_hot.T)[:4, 4:] ** 2).max(axis=1) + 1 / 200
    shares = strength * flags.var(axis=0)
    expected = [*(shares / shares.sum() * flags.var(axis=0).sum()), 1, 0]
    np.testing.assert_allclose(result.var(axis=0), expected, rtol=1e-6)

    # Rows of weight zero, with a third value in every column, change nothing.
    padded = np.vstack([x, x[:9] + 0.5]), np.vstack([one_hot, one_hot[9:18]])
    np.testing.assert_allclose(scaled(*padded, 1.0 * (np.arange(209) < 200))(x), result, atol=1e-12)


def test_the_default_learner_finds_rare_words_among_many():
    x = np.random.default_rng(0).random((700, 600)) < 0.04
    model = sj.fit(sj.ILFCompo(factors="singletons"), KEY, x[:300], x[:300, :5])
    assert sj.exact_match(x[300:, :5], sj.predict(model, x[300:])) > 0.97


def test_flags_that_act_only_jointly_still_count():
    x = (np.arange(512)[:, None] >> np.arange(4) & 1).astype(bool)
    y = np.column_stack([x[:, 0], x[:, 1] ^ x[:, 2]])
    model = sj.fit(sj.ILFCompo(factors="singletons"), KEY, x, y)
    assert sj.exact_match(y, sj.predict(model, x)) == 1


def test_a_gap_does_not_change_a_flags_weight():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"flag": 1.0 * (rng.random(400) < 0.03), "size": rng.normal(size=400)})
    table["label"] = table["size"] > 0
    gap = table.index == table["flag"].idxmin()
    gappy, table = table.assign(flag=table["flag"].mask(gap)), table.assign(its_gap=gap)
    whole, holed = (
        sj.fit(sj.ILFCompo(), KEY, sj.read_dataset(t, "label")).transform for t in (table, gappy)
    )
    np.testing.assert_allclose(holed.second.scale, whole.scale, rtol=0.01)


def test_ranks_leave_gaps_out():
    x = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    x[:20, 0], x[:, 2] = np.nan, np.nan
    found = fit_ranks(x, np.ones(60))(x)
    np.testing.assert_allclose(found[20:, :1], fit_ranks(x[20:], np.ones(40))(x[20:])[:, :1])
    assert not found[:20, 0].any() and not found[:, 2].any()


@pytest.mark.parametrize("gap", [False, True])
def test_scaled_features_are_used_as_they_are_in_a_fit_and_in_its_folds(gap):
    x, y = problem()
    x, folds = np.abs(x), np.arange(60) % 2
    x[1, 0] = np.nan if gap else 1
    schema = Schema.unnamed(4, [tuple(range(k)) for k in SPACE.classes])
    method = sj.baselines.BR(MultinomialNB())  # which refuses centred features
    result = sj.cross_validate(method, KEY, sj.Dataset("all", list(x.T), y, schema, folds, True))
    model = sj.fit(method, KEY, sj.Dataset("half", list(x[1::2].T), y[1::2], schema, None, True))
    np.testing.assert_array_equal(sj.predict(model, x[::2]), result.predictions[::2])


def test_many_columns_are_ranked_as_each_would_be_alone():
    random = np.random.default_rng(0)
    x = (random.random((200, 70)) < 0.2).astype(np.float32)
    x[:, 0], x[:, 1], x[::7, :3] = random.normal(size=200), 5, np.nan
    ranks = fit_ranks(jnp.asarray(x), jnp.ones(200))
    new = x + random.normal(size=x.shape).astype(np.float32) * (np.arange(200) % 2)[:, None]
    alone = [np.interp(*column) for column in zip(new.T, ranks.knots, ranks.values)]
    np.testing.assert_allclose(ranks(new), np.where(np.isnan(new), 0, np.array(alone).T), atol=1e-4)
