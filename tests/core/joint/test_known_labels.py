"""Known labels are kept, and inform the other targets, however unlikely they were."""

import jax
import numpy as np
import pytest

import slem_jax as sj
from tests.problems import KEY, problem

X, Y = problem(64)
JOINT = sj.Joint.independent([np.array([[0.9, 0.1]]), np.array([[0.2, 0.3, 0.5]])])


def test_known_labels_outlast_any_costs_and_further_conditioning():
    perverse = {0: np.eye(2), 1: np.eye(3)}
    once = JOINT.given([[1, -1]])
    assert once.decide(costs=perverse).tolist() == [[1, 0]]
    twice = jax.jit(lambda joint: joint.given([[-1, 2]]).decide(costs=perverse))(once)
    assert twice.tolist() == [[1, 2]]


@pytest.mark.parametrize("method", [sj.SLEM(), sj.ILFCompo(factors="powerset")])
def test_a_label_that_the_model_ruled_out_still_settles_its_twin(method):
    model, wrong = sj.fit(method, KEY, X, Y[:, [0, 0]]), (Y[:, 0] + 1) % 3
    known = np.c_[wrong, np.full(64, -1)]
    np.testing.assert_array_equal(sj.predict(model, X, known=known)[:, 1], wrong)


@pytest.mark.parametrize("components", [None, 2])
def test_the_gradient_is_finite_however_unlikely_the_known_label(components):
    head = sj.Head(KEY, (2, 2), y=Y[:, :2] % 2, components=components)

    def chance(logit):
        outputs = jax.numpy.zeros((1, head.width)).at[0, 0].set(logit)
        return head.joint(outputs).given(np.array([[1, -1]])).marginals()[1][0, 1]

    assert np.isfinite(jax.vmap(jax.grad(chance))(-np.arange(0.0, 300, 3))).all()


def test_a_missing_label_is_summed_out_of_the_log_probability():
    assert np.exp(JOINT.log_prob([[-1, 1]])) == pytest.approx(0.3)


def test_the_short_form_refuses_a_cost_that_rewards_an_error():
    with pytest.raises(ValueError, match="negative cost"):
        JOINT.decide(costs={1: {2: -1}})


def test_cross_validation_decides_by_costs_as_predict_does():
    costs, held = {1: {1: 30}}, np.arange(64) % 2 == 1
    result = sj.cross_validate(sj.SLEM(), KEY, X, Y, held * 1, costs=costs)
    model = sj.fit(sj.SLEM(), KEY, X[~held], Y[~held])
    np.testing.assert_array_equal(result.predictions[held], sj.predict(model, X[held], costs=costs))
    assert (result.predictions[held] != sj.predict(model, X[held])).any()


def test_an_independent_joint_takes_chances_of_a_one_and_nothing_but_probabilities():
    assert sj.Joint.independent(np.array([[0.0, 0.7, 1.0]])).decide().tolist() == [[0, 1, 1]]
    for bad in (np.array([[-2.0, 3.0]]), [np.array([[0.2, 0.2]])], [np.ones((2, 2, 2))]):
        with pytest.raises(ValueError, match="probabilit"):
            sj.Joint.independent(bad)
