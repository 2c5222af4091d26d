"""Small seeded problems."""

import jax
import numpy as np
import pytest

import slem_jax as sj

KEY = jax.random.key(0)
SPACE = sj.LabelSpace((3, 2, 4))


def slow(*values):
    """A case of a parametrised test that runs only with `-m slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def problem(rows=60, classes=SPACE.classes, features=4, seed=0, noise=0.3, dtype=np.float32):
    """Each label cuts a noisy linear score of the features into equally likely classes."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, features))
    scores = x @ rng.normal(size=(features, len(classes)))
    scores += noise * rng.normal(size=scores.shape)
    y = scores.argsort(axis=0).argsort(axis=0) * np.array(classes) // rows
    return x.astype(dtype), y.astype(np.int32)
