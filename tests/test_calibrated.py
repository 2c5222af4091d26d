"""`Calibrated`, and the promises of every model that holds rows out."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import slem_jax as sj
from tests.problems import KEY, slow

ROWS, TARGETS = 600, 4


def draw(seed, count=ROWS, together=True):
    """Each binary target's true chance, and labels. With `together`, the first two share a coin."""
    rng = np.random.default_rng(seed)
    p = jax.nn.sigmoid(rng.normal(-0.5, 2, (count, TARGETS))[:, [0, 0, 2, 3]])
    coins = rng.random((count, TARGETS))[:, [0, 1 - together, 2, 3]]
    return np.asarray(p), (coins < np.asarray(p)).astype(np.int32)


def too_sure(p):
    return np.asarray(jax.nn.sigmoid(3 * jax.scipy.special.logit(p) + 1))


(P, Y), (NEW, TRUTH) = draw(0), draw(1, 4000)


@pytest.fixture(scope="module")
def model():
    return sj.fit(sj.Calibrated(), KEY, too_sure(P), Y)


def test_it_calibrates_and_learns_which_targets_go_together(model):
    joint, new = sj.predict_joint(model, too_sure(NEW)), sj.Joint.independent(NEW)
    assert sj.log_loss(TRUTH, joint.marginals()) < 1.02 * sj.log_loss(TRUTH, NEW)
    best = -np.mean(new.log_prob(np.where([1, 0, 1, 1], TRUTH, -1)))  # the copy costs nothing
    assert sj.joint_log_loss(TRUTH, joint) < best + 0.06
    assert model.grouping.groups == ((0, 1), (2,), (3,)) and model.dependence[0, 1] > 0.95
    told = sj.predict(model, too_sure(NEW), known=np.where([1, 0, 0, 0], TRUTH, -1))
    assert np.mean(told[:, 1] == TRUTH[:, 1]) > 0.97


def test_with_few_rows_and_nothing_to_mend_it_keeps_the_models_own():
    new, truth = draw(1, 4000, together=False)
    ratios = []
    for seed in range(5):
        layer = sj.fit(sj.Calibrated(), KEY, *draw(10 + seed, 100, together=False))
        ratios.append(sj.log_loss(truth, sj.predict_proba(layer, new)) / sj.log_loss(truth, new))
    assert np.mean(ratios) < 1.015


def test_singletons_mean_no_dependence_and_a_group_is_one_table():
    def ratio(grouping):
        joint = sj.predict_joint(sj.fit(sj.Calibrated(grouping=grouping), KEY, P, Y), NEW)
        return np.mean(
            joint.log_prob(TRUTH) - sj.Joint.independent(joint.marginals()).log_prob(TRUTH)
        )

    assert ratio("singletons") == pytest.approx(0, abs=1e-4)
    assert ratio([(0, 1), (2,), (3,)]) > 0.3


def test_a_new_combination_that_the_probabilities_are_sure_of_is_not_overruled():
    model = sj.fit(sj.Calibrated(), KEY, P, Y)
    assert sj.predict(model, np.array([[0.999, 0.001, 0, 1]])).tolist() == [[1, 0, 0, 1]]


def test_every_form_of_the_probabilities_gives_one_answer(model):
    p = too_sure(NEW[:16])
    expected, each = sj.predict_proba(model, p), [np.c_[1 - own, own] for own in p.T]
    for form in (each, sj.Joint.independent(each)):
        np.testing.assert_allclose(sj.predict_proba(model, form), expected, atol=1e-4)
    traced = jax.jit(lambda p: sj.predict_proba(model, p))
    np.testing.assert_allclose(traced(p), expected, atol=1e-5)
    assert np.isnan(traced(p - 2)).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.log(P / (1 - P)), "logits"),
        ([np.c_[own, own] for own in P.T], "sum to 1"),
        (P[:, :3], "label space"),
        (np.where(np.arange(ROWS)[:, None] == 7, np.nan, P), "row 7 has NaN"),
    ],
)
def test_what_is_no_probability_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        sj.fit(sj.Calibrated(), KEY, given, Y, space=sj.LabelSpace((2,) * TARGETS))


def test_hard_zeros_and_ones_become_the_rates_at_which_they_err():
    layer, sure = sj.fit(sj.Calibrated(), KEY, P.round(), Y), NEW.round()
    found = np.asarray(sj.predict_proba(layer, sure)[2])[sure[:, 2] == 1, 1]
    assert found.mean() == pytest.approx(Y[P[:, 2] > 0.5, 2].mean(), abs=0.05)


def test_missing_labels_are_summed_out():
    observed = np.random.default_rng(0).random(Y.shape) < 0.6
    layer = sj.fit(sj.Calibrated(), KEY, P, np.where(observed, Y, 1), observed=observed)
    alone = sj.joint_log_loss(TRUTH, sj.Joint.independent(NEW))
    assert sj.joint_log_loss(TRUTH, sj.predict_joint(layer, NEW)) < alone - 0.25


def test_a_table_of_probabilities_keeps_its_names_through_a_file(tmp_path):
    def table(p):
        each = [pd.DataFrame({"no": 1 - own, "yes": own}) for own in p.T]
        return pd.concat(each, axis=1, keys=list("abcd"))

    labels = pd.DataFrame(np.array(["no", "yes"])[Y], columns=list("abcd"))
    sj.save(sj.fit(sj.Calibrated(), KEY, table(P), labels[list("dcba")]), tmp_path / "m")
    layer, new = sj.load(tmp_path / "m"), table(NEW[:50])
    expected = sj.predict(sj.fit(sj.Calibrated(), KEY, P, Y), NEW[:50])
    np.testing.assert_array_equal(sj.predict(layer, new.iloc[:, ::-1]) == "yes", expected)
    sure = sj.predict(layer, new, at_least={"exact_match": 0.55})
    assert 0 < sure["a"].isna().sum() < 50

    joint = sj.predict_joint(layer, new)
    assert len(joint) == 50 and joint.label_names == tuple("abcd")
    assert (joint[:9].given({"a": "yes"}).decide()[:, 0] == 1).all()
    assert joint[3].decide(costs={"c": {"yes": 1e6}})[2] == 1
    np.testing.assert_array_equal(joint.leave_one_out(labels[:50]), joint.leave_one_out(Y[:50]))


def test_it_holds_rows_out_from_a_learner_that_memorises():
    from sklearn.neighbors import KNeighborsClassifier

    noise = np.random.default_rng(0).normal(size=(2 * ROWS, 3))
    layer = sj.fit(sj.Calibrated(KNeighborsClassifier(1)), KEY, noise[:ROWS], Y)
    found = np.hstack(sj.predict_proba(layer, noise[ROWS:]))[:, 1::2]
    np.testing.assert_allclose(found, np.tile(Y.mean(axis=0), (ROWS, 1)), atol=0.12)


def test_rules_are_imposed_on_a_learner_that_knows_none():
    space = sj.LabelSpace((2,) * TARGETS, [sj.implies({0: 1}, {1: 1})])
    layer = sj.fit(sj.Calibrated(sj.baselines.BR(LogisticRegression())), KEY, P, Y, space=space)
    assert space.allows(sj.predict(layer, np.random.default_rng(0).random((64, TARGETS)))).all()


@pytest.mark.parametrize("count", [100, slow(ROWS)])
def test_the_promises_hold_on_average_over_draws_for_a_model_that_is_too_sure(count):
    kept, new = [], too_sure(NEW)
    for seed in range(20):
        p, y = draw(100 + seed, count)
        layer = sj.fit(sj.Calibrated(), KEY, too_sure(p), y)
        inside = np.asarray(sj.predict_sets(layer, new, per="class")[2])
        rows, whole = sj.predict_combinations(layer, new, most=16)
        tags = np.asarray(sj.predict(layer, new, at_least={"recall": 0.9}))
        sure = np.asarray(sj.predict(layer, new, at_least={"exact_match": 0.55}))
        some, answered = TRUTH.any(axis=1), sure[:, 0] >= 0
        assert whole.all()
        kept.append([
            *(inside[TRUTH[:, 2] == c, c].mean() for c in (0, 1)),
            (np.asarray(rows) == TRUTH[:, None]).all(axis=2).any(axis=1).mean(),
            np.mean((tags * TRUTH)[some].sum(axis=1) / TRUTH[some].sum(axis=1)),
            (sure == TRUTH).all(axis=1).sum() >= 0.55 * answered.sum(),
            answered.mean(),
        ])  # fmt: skip
    *coverages, reached, answered = np.mean(kept, axis=0)
    assert all(0.88 < coverage < 0.96 for coverage in coverages), coverages
    assert reached >= 0.9 and answered > (0.3 if count == ROWS else 0)


def test_with_too_few_rows_the_answers_are_the_safe_ones():
    layer = sj.fit(sj.Calibrated(), KEY, P[:7], Y[:7])
    assert np.all(sj.predict_sets(layer, NEW[:16], per="class"))
    assert (sj.predict(layer, NEW[:16], at_least={"exact_match": 0.9}) == -1).all()
    assert (sj.predict(layer, NEW[:16], at_least={"recall": 0.9}) == 1).all()
    rows, whole = sj.predict_combinations(layer, NEW[:16], most=10)
    assert (rows >= 0).all() and not whole.any()


def test_a_promise_that_cannot_be_kept_is_refused(model):
    with pytest.raises(ValueError, match="no loss, known"):
        sj.predict(model, NEW, at_least={"recall": 0.9}, loss="hamming")
    with pytest.raises(ValueError, match="between 0 and 1"):
        sj.predict(model, NEW, at_least={"exact_match": 90})
    with pytest.raises(ValueError, match="Calibrated\\(method\\)"):
        sj.predict_combinations(sj.fit(sj.SLEM(), KEY, P, Y), NEW)


def test_a_tables_model_names_a_column_in_other_units(caplog):
    table = pd.DataFrame({"price": 50 + 100 * P[:, 0], "size": P[:, 2], "a": Y[:, 0]})
    model = sj.fit(sj.SLEM(gamma1=0), KEY, sj.read_dataset(table[:300], "a"))
    sj.predict(model, table[300:])
    assert "training range" not in caplog.text
    for changed in (table.assign(price=table.price / 100), table[:1].assign(price=9900)):
        caplog.clear()
        sj.predict(model, changed)
        assert "training range" in caplog.text and "'price'" in caplog.text
        assert "'size'" not in caplog.text
