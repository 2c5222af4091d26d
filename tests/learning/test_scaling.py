import numpy as np

import slem_jax as sj
from slem_jax.learning.scaling import fit_scaler, weigh_flags
from tests.problems import KEY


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
