"""Compare a mesh with one device. Run by test_devices.py, as one process or as one of two."""

import sys

import jax

if len(sys.argv) > 1:
    address = f"127.0.0.1:{sys.argv[1]}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(sys.argv[2]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=60,
    )
    # By default the collectives would listen on the address of the host's name.
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax

    collectives = _jax.make_gloo_tcp_collectives(
        distributed.global_state.client, hostname="127.0.0.1"
    )
    xla_bridge.register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(collectives))

import numpy as np

import slem_jax as sj
from slem_jax.core.rows import shard_rows
from tests.problems import KEY, problem

jax.config.update("jax_enable_x64", True)
assert jax.device_count() == 4
mesh = jax.make_mesh((2, 2), ("a", "b"))
x, y = problem(103, dtype=np.float64)

methods = [sj.SLEM(regressor=sj.NystromRidge(rank=16)), sj.NeuralSLEM(epochs=3, batch_size=30)]
for method in methods:
    alone, spread = (sj.fit(method, KEY, x, y, mesh=m) for m in (None, mesh))
    assert len(spread.codebook.matrix.sharding.device_set) == 4
    np.testing.assert_allclose(
        np.hstack(sj.predict_proba(spread, x, mesh=mesh)),
        np.hstack(sj.predict_proba(alone, x)),
        atol=2e-3,
    )
    np.testing.assert_array_equal(sj.predict(spread, x, mesh=mesh), sj.predict(alone, x))

# The trees add whole numbers, so no order of adding can change them.
bags = sj.Portfolio(
    [sj.BoostedTrees(members=2, rounds=4, depth=2), sj.Networks(members=2, epochs=2)],
    grouping="singletons",
)
one, many = (sj.fit(bags, KEY, x, y, mesh=m) for m in (None, mesh))
jax.tree.map(
    lambda a, b: np.testing.assert_allclose(a, b, atol=1e-12), one.scorers[0], many.scorers[0]
)
np.testing.assert_allclose(
    np.hstack(sj.predict_proba(many, x, mesh=mesh)), np.hstack(sj.predict_proba(one, x)), atol=1e-6
)

# Each process holds only its own rows, and so does each device.
sharding = jax.NamedSharding(mesh, jax.P(("a", "b")))
x, y, method = x[:100], y[:100], sj.SLEM(gamma1=0, regressor=sj.LinearRidge())
own = np.array_split(np.arange(100), jax.process_count())[jax.process_index()]
parts = [jax.make_array_from_process_local_data(sharding, whole[own]) for whole in (x, y)]
expected = sj.fit(method, KEY, x, y).regression.coefficients
for given in (parts, [sj.Batches([(x, y)])]):
    found = sj.fit(method, KEY, *given, mesh=mesh).regression.coefficients
    np.testing.assert_allclose(found, expected, atol=1e-8)
assert {shard.data.shape for shard in shard_rows(x[:99], mesh).addressable_shards} == {(25, 4)}

codes = np.random.default_rng(0).normal(size=(103, alone.codebook.code_size))
np.testing.assert_array_equal(
    sj.decode(alone.codebook, codes, mesh=mesh), sj.decode(alone.codebook, codes)
)

method, grid = sj.SLEM(gamma1=0, regressor=sj.KernelRidge(sj.RBF(2.0))), {"lam": [0.1, 1, 10]}
expected = sj.sweep(method, grid, KEY, x, y, 3, spectral=False).predictions
for spectral in (False, True):
    found = sj.sweep(method, grid, KEY, x, y, 3, spectral=spectral, mesh=mesh).predictions
    np.testing.assert_array_equal(found, expected)
print("all equal")
