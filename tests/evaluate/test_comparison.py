import numpy as np
import pytest
import scipy.linalg
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import slem_jax as sj
from slem_jax.baselines.decompositions import super_classes
from slem_jax.baselines.gmml import geometric_mean
from slem_jax.core.metrics.catalogue import MAIN_METRICS
from slem_jax.evaluate.comparison import Comparison
from tests.problems import KEY, problem


def test_compare_uses_the_same_folds_and_scipys_paired_test():
    x, y = problem(90)
    x = np.tanh(x)  # which is scaled already, so that both SVMs see the same
    methods = {
        "BR": sj.baselines.BR(),
        "stiff": sj.SLEM(lam=1e-5),
        "same": sj.baselines.BR(SVC(gamma="auto")),
    }
    result = sj.compare(methods, KEY, x, y, folds=5)
    runs = result.scores["data"]
    assert stats.ttest_rel(runs["BR"]["exact_match"], runs["stiff"]["exact_match"]).pvalue < 0.05
    row = result.to_frame().loc["exact_match", "data"]
    assert row["stiff"].endswith("•") and row["same"] == row["BR"]
    assert result.to_frame("wins").loc["in total"].tolist() == ["3/0/0", "0/3/0"]


def test_wilcoxon_over_sets_and_names_that_stay_text():
    base = np.array([0.5, 0.6, 0.7])
    scores = {
        f"set {i}": {
            "a_b": dict.fromkeys(MAIN_METRICS, base),
            "c|&": dict.fromkeys(MAIN_METRICS, base[:2] + 0.01 * i),
        }
        for i in range(1, 12)
    }
    result = Comparison(scores)
    assert result.to_frame("wilcoxon").iloc[0, 0] == "loss (p = 0.00098)"  # 2 / 2^11
    assert "◦ (2 of 3 folds)" in result.to_markdown() and r"c\|\&" in result.to_markdown()
    assert r"a\_b & c\textbar{}\&" in result.to_latex() and result.to_latex().isascii()


def test_the_geometric_mean_matches_its_formula():
    a, b = (m @ m.T + np.eye(4) for m in np.random.default_rng(0).normal(size=(2, 4, 4)))
    root, factor = scipy.linalg.sqrtm(a), geometric_mean(a, b, 0.3)
    inner = scipy.linalg.fractional_matrix_power(root @ b @ root, 0.3)
    np.testing.assert_allclose(root @ factor @ factor.T @ root, inner, atol=1e-10)


def test_chains_follow_the_dependence():
    x, y = problem(200, (2, 2), noise=5)
    y = np.column_stack([y, y[:, 1]])
    assert sorted(map(sorted, super_classes(y[:, [1, 2]] > 0, 2))) == [[0, 1]]
    assert [link[:2] for link in sj.fit(sj.baselines.BCC(), KEY, x, y).links] == [
        (0, ()),
        (1, (0,)),
        (2, (1,)),
    ]


@pytest.mark.parametrize(
    ("name", "published"),
    [("BR", 0.586), ("CP", 0.570), ("BCC", 0.568), ("ESC", 0.558), ("GMML", 0.606)],
)
def test_baselines_land_near_the_paper_on_jura(data_dir, name, published):
    scores = sj.cross_validate(getattr(sj.baselines, name)(), KEY, sj.load_dataset("jura")).scores
    assert scores["hamming_score"].mean() == pytest.approx(published, abs=0.04)


def test_a_chains_joint_is_the_product_of_its_classifiers():
    x, y = problem()
    model = sj.fit(sj.baselines.BCC(LogisticRegression()), KEY, x, y)
    expected = np.zeros(len(x))
    for dim, parents, link in model.links:
        inputs = np.hstack([x, *(np.eye(model.space.classes[j])[y[:, j]] for j in parents)])
        expected += link.estimator.predict_log_proba(inputs)[np.arange(len(x)), y[:, dim]]
    np.testing.assert_allclose(sj.predict_joint(model, x).log_prob(y), expected, atol=1e-4)


def test_ranks_agree_with_scipy_and_with_demsars_table():
    values = np.random.default_rng(0).integers(5, size=(14, 4)) / 10 + [0.3, 0.1, 0, 0]
    scores = {
        f"set {i}": {name: {"exact_match": [v, v]} for name, v in zip(["$a", *"bcd"], line)}
        for i, line in enumerate(values.round(6))
    }
    ranks = sj.Comparison(scores).ranks()
    assert ranks.p_value == pytest.approx(stats.friedmanchisquare(*values.round(6).T).pvalue)
    assert ranks.critical_difference == pytest.approx(1.25, abs=0.005)  # 4 methods on 14 sets
    assert next(iter(ranks.means)) == "$a" and sum(ranks.means.values()) == pytest.approx(10)
    ranks.draw().figure.canvas.draw()
    assert "Friedman p" in sj.Comparison(scores).to_markdown("ranks")


def test_a_bare_estimator_scores_as_in_scikit_learn():
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import KFold, cross_val_predict
    from sklearn.multioutput import MultiOutputClassifier
    from sklearn.tree import DecisionTreeClassifier

    (x, y), linear = problem(), LogisticRegression()
    methods = {"tree": DecisionTreeClassifier(random_state=0), "linear": linear}
    methods["wrapped"] = MultiOutputClassifier(linear)
    result = sj.compare(methods, KEY, x, y, KFold(3), metrics=["log_loss"])
    for name, peer in (methods | {"linear": methods["wrapped"]}).items():
        expected = np.mean(cross_val_predict(peer, x, y, cv=KFold(3)) == y)
        assert result.scores["data"][name]["hamming_score"].mean() == pytest.approx(expected)
    assert (result.to_frame("seconds").astype(float) > 0).all(axis=None)
