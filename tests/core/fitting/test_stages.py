import logging
import threading
from concurrent.futures import CancelledError

import jax
import jax.numpy as jnp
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


count_to = program()(lambda at, end: (jnp.minimum(at + 1, end), at + 1 < end))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_turns_end_when_the_work_is_done_or_they_run_out(wrap):
    def count(end):
        stages = Stages()
        return stages.finish(stages.repeat(count_to, np.int32(0), end, most=5, work="brief"))

    assert [int(wrap(count)(np.int32(end))) for end in (3, 9)] == [3, 5]


def test_closing_stops_the_turns_and_the_stages_that_wait_for_them():
    stages, endless = Stages(), np.int32(2**31 - 1)
    counted = stages.repeat(count_to, np.int32(0), endless, most=endless, work="brief")
    later = stages.add(double, counted)
    threading.Timer(0.5, stages.close).start()
    with pytest.raises(CancelledError):
        stages.finish(later)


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
