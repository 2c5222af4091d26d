import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.problems import slow


@pytest.mark.parametrize("processes", [1, slow(2)])
def test_four_devices_equal_one(processes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(4 // processes)}
    command = [sys.executable, "-m", "tests.evaluate.device_worker"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    workers = [
        subprocess.Popen(
            command + [str(port), str(rank)] * (processes > 1),
            cwd=Path(__file__).parents[2],
            env=environment,
            **options,
        )
        for rank in range(processes)
    ]
    try:
        for worker in workers:
            output = worker.communicate(timeout=300)[0]
            assert worker.returncode == 0 and "all equal" in output, output[-3000:]
    finally:
        for worker in workers:
            worker.kill()


NEIGHBOURS = """
import os, signal, threading
import jax, numpy as np, pytest
import slem_jax as sj

key, random = jax.random.key(0), np.random.default_rng(0)
x = random.normal(size=(64, 3)).astype(np.float32)
y, linear = (x[:, :2] > 0).astype(np.int32), sj.SLEM(regressor=sj.LinearRidge())
with jax.numpy_rank_promotion("raise"):
    expected = sj.predict(model := sj.fit(linear, key, x, y), x)

mesh = jax.make_mesh((2,), ("devices",))
shard = lambda a: jax.device_put(a, jax.NamedSharding(mesh, jax.P("devices")))
assert sj.macro_f1(shard(y), shard(np.asarray(expected))) == sj.macro_f1(y, expected)
assert (np.asarray(jax.jit(lambda x: sj.predict(model, x))(shard(x))) == expected).all()
for rows in (x[:63], shard(x)):
    found = jax.jit(lambda x: sj.predict(model, x, mesh=mesh))(rows)
    assert (np.asarray(found) == expected[: len(rows)]).all()
traced = jax.jit(lambda x: sj.fit(linear, key, x, y, mesh=mesh))(x)
assert (np.asarray(sj.predict(traced, x)) == expected).all()
with jax.set_mesh(mesh):
    found = sj.predict(sj.fit(linear, key, shard(x), y, mesh=mesh), x)
assert (np.asarray(found) == expected).all()

if hasattr(os, "fork"):
    if (worker := os.fork()) == 0:
        signal.alarm(20)
        with pytest.raises(RuntimeError, match="forked after JAX"):
            sj.predict(model, x)
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == 7

def late():
    threading.main_thread().join()
    layer = sj.fit(sj.Calibrated(), key, 0.1 + 0.8 * y, y)
    print("late fit:", sj.exact_match(y, sj.predict(layer, 0.1 + 0.8 * y)))

threading.Thread(target=late).start()
"""


@pytest.mark.newest
def test_a_default_mesh_a_fork_and_a_late_thread():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-c", NEIGHBOURS]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert "late fit: 1.0" in done.stdout and done.returncode == 0, done.stderr[-3000:]
