"""Methods, tables and the command line obey rules, and decide by cost."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB

import slem_jax as sj
from slem_jax.cli.app import app
from slem_jax.estimators import SLEMClassifier
from slem_jax.tables.benchmarks import PENGUINS
from tests.problems import KEY, problem, slow
from tests.reference.rules import allowed, check_queries, enumerated

PARENTS = [-1, 0, 0, 1, 1, 2, 2, 3, 3, 3]
# A tree too large to list, a small unit beside it, and a free label.
TESTS = [({j: [1]}, {p: [1]}) for j, p in enumerate(PARENTS) if p >= 0] + [({10: [1], 11: [1]}, {})]
SPACES = {
    "large": (sj.LabelSpace((2,) * 13, [sj.hierarchy(PARENTS), sj.never({10: 1, 11: 1})]), TESTS),
    "small": (
        sj.LabelSpace((3, 2, 4), [sj.implies({2: [0, 1]}, {0: 2})]),
        [({2: [0, 1]}, {0: [2]})],
    ),
}
METHODS = {
    "slem": sj.SLEM(calibrate=True),
    "auto": sj.AutoSLEM(steps=5),
    "neural": sj.NeuralSLEM(epochs=3, components=3, code_size=12),
    "bcc": sj.baselines.BCC(GaussianNB()),
    "cp": sj.baselines.CP(GaussianNB()),
}


def rows_of(size):
    """Random features, so that a method which did not obey would break rules often."""
    space, tests = SPACES[size]
    rows = allowed(space.classes, tests)
    return space, rows, problem(64)[0], rows[np.random.default_rng(0).integers(len(rows), size=64)]


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("slem", "large"),
        ("cp", "large"),
        ("auto", "small"),
        *(slow(name, "large") for name in ("auto", "neural", "bcc")),
        *(slow(name, "small") for name in ("slem", "cp")),
    ],
)
def test_no_answer_breaks_a_rule(name, size, tmp_path):
    (space, rows, x, y), rng = rows_of(size), np.random.default_rng(0)
    model = sj.fit(METHODS[name], KEY, x, y, space=space)
    if METHODS[name].supports.saving:
        sj.save(model, tmp_path / "model")
        model = sj.load(tmp_path / "model")
    assert model.space == space
    joint = sj.predict_joint(model, 3 * x[:3])
    check_queries(joint, rows, enumerated(joint, rows), rng)
    known = np.where(rng.random(y.shape) < 0.2, y, -1)
    for how in ({}, {"balance": [2], "loss": "hamming", "known": known}):
        labels = np.asarray(sj.predict(model, 3 * x, **how))
        assert (labels[:, None] == rows).all(axis=2).any(axis=1).all()
    assert (labels == known)[known >= 0].all()


def test_a_codebook_decodes_to_allowed_labels():
    for space, rows, *_ in map(rows_of, SPACES):
        codebook = sj.make_codebook(KEY, space)
        z = np.random.default_rng(0).normal(size=(64, codebook.code_size)).astype(np.float32)
        assert (np.asarray(sj.decode(codebook, z))[:, None] == rows).all(axis=2).any(axis=1).all()
    assert codebook.grouping.sizes == (2, 8)  # of the unit's 12 combinations


def test_rows_that_break_a_rule_are_named_or_get_a_status():
    space, _, x, y = rows_of("small")
    y[5] = [0, 0, 0]
    for given in ((x, y), ([(x[:4], y[:4]), (x[4:], y[4:])],)):
        with pytest.raises(ValueError, match=r"row 5 of .* breaks the rule implies\(\{2: \[0, 1\]"):
            sj.fit(sj.SLEM(), KEY, *given, space=space)
    fit = jax.jit(lambda y, w: sj.fit(sj.SLEM(), KEY, x, y, space=space, weights=w).status)
    assert fit(y, np.ones(64, bool)) == sj.Status.BROKEN_RULE and fit(y, np.arange(64) != 5) == 0
    with pytest.raises(ValueError, match="BR gives no probabilities here, so it cannot obey"):
        sj.fit(sj.baselines.BR(), KEY, x[:5], y[:5], space=space)


def test_tables_estimators_and_commands_take_rules_and_costs_by_name(tmp_path, capsys):
    table, labels = pd.read_csv(PENGUINS), ["species", "island"]
    rules = [sj.never({"species": "Gentoo", "island": ["Dream", "Torgersen"]})]
    data = sj.read_dataset(table, labels, rules=rules)
    assert data.space.allows([[2, 0], [2, 1]]).tolist() == [True, False]
    assert sj.read_batches(PENGUINS, labels, rules=rules).space == data.space
    for read in (sj.read_dataset, sj.read_batches):
        with pytest.raises(ValueError, match="line 2 of penguins breaks the rule never"):
            sj.fit(sj.SLEM(), KEY, read(PENGUINS, labels, rules=sj.never({"island": "Torgersen"})))
    with pytest.raises(ValueError, match="no class 'Gento'; did you mean 'Gentoo'"):
        sj.read_dataset(table, labels, rules=sj.never({"species": "Gento"}))
    x = table[["bill_depth_mm"]]
    estimator = clone(SLEMClassifier(rules=[sj.never({0: "Gentoo", "island": "Dream"})]))
    assert estimator.fit(x, table[labels]).model_.space.allows([[2, 1]]).tolist() == [False]

    (tmp_path / "never.csv").write_text("species,island\nGentoo,Dream\n,\nGentoo, Torgersen\n")
    path, given = str(tmp_path / "model.npz"), ["--labels", "species,island", "--method", "slem"]
    app(
        ["fit", str(PENGUINS), *given, "--never", str(tmp_path / "never.csv"), "-o", path],
        standalone_mode=False,
    )
    model = sj.load(path)
    with pytest.raises(ValueError, match=r"known breaks the rule .*never.csv, line 2"):
        sj.predict(model, table[:1], known=pd.DataFrame({"species": ["Gentoo"], "island": "Dream"}))
    capsys.readouterr()
    app(["predict", path, str(PENGUINS), "--cost", "island=Torgersen:5"], standalone_mode=False)
    costly = sj.predict(model, table, costs={"island": {"Torgersen": 5}})
    assert capsys.readouterr().out == costly.to_csv(index=False, lineterminator="\n")
    assert costly.equals(sj.predict(model, table, costs={1: [[0, 1, 1], [1, 0, 1], [5, 5, 0]]}))
    found = [(own["island"] == "Torgersen").sum() for own in (sj.predict(model, table), costly)]
    assert (
        found[1] > found[0]
        and not ((costly["species"] == "Gentoo") & (costly["island"] != "Biscoe")).any()
    )
    for bad, message in (
        ({"balance": "island"}, "not both"),
        ({"costs": {"island": [1]}}, "shape"),
    ):
        with pytest.raises(ValueError, match=message):
            sj.predict(model, table, **{"costs": {}} | bad)


def test_a_hierarchical_arff_file_brings_its_hierarchy(tmp_path):
    head = "@relation r\n@attribute x numeric\n@attribute class hierarchical a/b,a,c/d/e\n@data\n"
    (path := tmp_path / "h.arff").write_text(head + "1.5,a/b@c\n2.5,c/d/e\n3.5,?\n")
    data = sj.read_dataset(path)
    assert data.label_names == ("a/b", "a", "c/d/e", "c", "c/d")
    assert data.y.tolist() == [[1, 1, 0, 1, 0], [0, 0, 1, 1, 1]]
    assert data.space == sj.LabelSpace((2,) * 5, sj.hierarchy([1, -1, 4, -1, 3]))
    some = sj.read_dataset(path, ["c/d/e", "c"])
    assert some.feature_names == ("x",) and some.space == sj.LabelSpace(
        (2, 2), sj.hierarchy([1, -1])
    )
    assert sj.read_batches(path, ["c/d/e", "c"]).space == some.space
    path.write_text(head + "1.5,a/z\n")
    with pytest.raises(ValueError, match="'a/z' is no value of 'class', at line 5"):
        sj.read_dataset(path)


@pytest.mark.parametrize(
    ("name", "rows", "tested", "nodes"),
    [
        ("imclef07a", 11_006, 1006, 96),
        ("diatoms", 3119, 1054, 398),
        ("cellcycle_fun", 3757, 1281, 499),
    ],
)
def test_the_hierarchies_are_benchmarks(name, rows, tested, nodes, data_dir):
    data = sj.load_dataset(name)
    assert data.y.shape == (rows, nodes) and data.folds.sum() == tested
    assert len(data.space.rules) == sum("/" in label for label in data.label_names)


@pytest.mark.slow
def test_the_gene_ontology_is_read_with_all_its_parents(data_dir):
    data = sj.load_dataset("cellcycle_go")
    assert data.y.shape == (3751, 4125) and data.folds.sum() == 1278
    header = (data_dir / "hierarchy" / "cellcycle_GO.test.arff").read_text()
    line = next(line for line in header.splitlines() if "hierarchical" in line)
    edges = [edge.strip().split("/") for edge in line.split("hierarchical")[1].split(",")]
    edges = [(parent, child) for parent, child in edges if parent != "root"]
    assert len(data.space.rules) == len(edges) > len(data.label_names)
    present = dict(zip(data.label_names, data.y.T))
    assert all((present[child] <= present[parent]).all() for parent, child in edges)


@pytest.mark.slow
def test_auto_finds_a_factor_behind_ordered_targets():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 2)).astype(np.float32)
    y = np.digitize(
        x[:, :1] + rng.normal(size=(1000, 1)) + 0.6 * rng.normal(size=(1000, 5)), np.arange(-2, 3)
    )
    model = sj.fit(sj.AutoSLEM(steps=5), KEY, x[:500], y[:500])
    joint = sj.predict_joint(model, x[500:])
    joints = joint, sj.Joint.independent(joint.marginals())
    mixed, plain = (float(sj.joint_log_loss(y[500:], joint)) for joint in joints)
    assert mixed < plain - 0.3 and (np.asarray(model.dependence) > 0.1).all()


def test_a_hierarchy_by_name_finds_each_labels_positive_class():
    table = pd.DataFrame(
        {"x": [0.5, 1.5, 2.5], "pug": ["Yes", "no", "no"], "dog": [True, True, False]}
    )
    rules = sj.hierarchy(pd.Series({"dog": np.nan, "pug": "dog"}))
    data = sj.read_dataset(table, ["pug", "dog"], rules=rules)
    assert data.class_names[0] == ("no", "Yes")
    assert data.space.allows([[1, 1], [1, 0], [0, 0]]).tolist() == [True, False, True]
    with pytest.raises(ValueError, match="where 'pug' is present if it is 'inactive'"):
        sj.read_dataset(
            table.assign(pug=["active", "inactive", "inactive"]), ["pug", "dog"], rules=rules
        )
