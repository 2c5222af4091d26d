import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import slem_jax as sj
from slem_jax import extend
from slem_jax.persist import records
from tests.problems import KEY, problem, slow

X, Y = problem(64)


@extend.register("tests.shares")
@extend.pytree
class Shares(extend.Model):
    shares: list

    def joint(self, x):
        return sj.Joint.independent([jnp.tile(p, (len(x), 1)) for p in self.shares])


@extend.pytree
class Frequencies(extend.Method):
    fault: str = extend.static(default="")

    def train(self, key, rows, space):
        weights = rows.weights + (self.fault == "padding")
        if self.fault == "chance":
            weights = weights * np.random.default_rng().random(len(weights), np.float32)
        if self.fault == "weights":
            weights = jnp.sign(weights)
        if self.fault == "total":
            return Shares([jnp.bincount(c, weights, length=4) / 99 for c in rows.y.T[2:]] * 3)
        counts = [jnp.bincount(c, weights, length=k) for c, k in zip(rows.y.T, space.classes)]
        return Shares([count / count.sum() for count in counts])


def test_a_sound_method_keeps_every_promise():
    assert len(extend.check_method(Frequencies())) == 10


@pytest.mark.parametrize(
    ("fault", "promise"),
    [("padding", "weight 0"), ("chance", "same key"), ("weights", "weights count")],
)
def test_a_broken_promise_is_named(fault, promise):
    with pytest.raises(AssertionError, match=promise):
        extend.check_method(Frequencies(fault))


def test_probabilities_of_the_wrong_shape_are_caught():
    with pytest.raises(AssertionError, match="Frequencies breaks"):
        extend.check_method(Frequencies("total"))


@pytest.mark.parametrize("baseline", ["BCC", slow("ESC")])
def test_the_baselines_give_probabilities_if_their_learner_does(baseline):
    method = getattr(sj.baselines, baseline)(LogisticRegression())
    assert "the joint sums to 1 and gives the marginals" in extend.check_method(method)


def test_a_kernel_that_is_no_pytree_says_so():
    class Plain(extend.Kernel):
        def __call__(self, a, b):
            return a @ b.T

    with pytest.raises(TypeError, match="Plain .* extend.pytree"):
        sj.fit(sj.SLEM(regressor=sj.KernelRidge(Plain())), KEY, X, Y)


def test_a_record_needs_its_code_and_an_older_one_is_upgraded(tmp_path, monkeypatch):
    model, path = sj.fit(Frequencies(), KEY, X, Y), tmp_path / "m.npz"
    sj.save(model, path)
    monkeypatch.delitem(records.RECORDS, "tests.shares")
    with pytest.raises(ValueError, match="'tests.shares'; first run the code"):
        sj.load(path)

    @extend.pytree
    class Logs(extend.Model):
        logs: list

        def joint(self, x):
            return Shares(jax.tree.map(jnp.exp, self.logs)).joint(x)

    def upgrade(fields, version):
        return {"logs": jax.tree.map(np.log, fields.pop("shares")), **fields}

    extend.register("tests.shares", version=2)(Logs)
    with pytest.raises(ValueError, match="version 1 of 'tests.shares'"):
        sj.load(path)
    extend.register("tests.shares", version=2, upgrade=upgrade)(Logs)
    np.testing.assert_allclose(*(sj.predict_proba(m, X)[2] for m in (sj.load(path), model)), 1e-6)
    extend.register("slem")(Logs)
    assert records.RECORDS["user.slem"].cls is Logs and records.RECORDS["slem"].cls is not Logs


def test_our_records_leave_no_field_out():
    for record in (own for own in records.RECORDS.values() if dataclasses.is_dataclass(own.cls)):
        every = {field.name for field in dataclasses.fields(record.cls)}
        assert set(record.fields) == every - {"recovery"}  # which is worked out from the codebook
