import logging
import threading

import jax
import numpy as np
import pytest

import slem_jax as sj
from slem_jax.core.programs import Stages, program
from tests.problems import KEY, problem

double, is_large = program()(lambda a: {"twice": 2 * a}), program()(lambda a: a.sum() > 10)


def pipeline(a):
    stages = Stages()
    twice = stages.add(double, a)["twice"]
    return stages.finish([twice, stages.add(double, twice, when=stages.add(is_large, twice))])


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_stages_take_each_others_results_and_may_be_skipped(wrap):
    for value, last in ((1.0, 0), (4.0, 16)):
        twice, more = wrap(pipeline)(np.full(3, value, np.float32))
        assert twice.tolist() == [2 * value] * 3 and more["twice"].tolist() == [last] * 3


def test_stages_keep_the_callers_float_type(x64):
    twice, more = pipeline(np.ones(3))
    assert twice.dtype == more["twice"].dtype == np.float64


def test_a_second_fit_compiles_nothing_and_leaves_no_thread(caplog):
    x, y = problem(64)
    sj.fit(sj.AutoSLEM(steps=5), KEY, x, y)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        sj.fit(sj.AutoSLEM(steps=5), KEY, -x, y)
    assert "XLA compilation" not in caplog.text
    for thread in threading.enumerate():
        if thread.name.startswith("slem_jax"):
            thread.join(10)
            assert not thread.is_alive()
