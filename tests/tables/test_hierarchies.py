"""Hierarchies in ARFF files and in columns of tags, and tables that hold labels alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from tests.problems import KEY
from tests.tables.helpers import METHOD, NOISE, noticed, refused

GRAPH = """@relation go
@attribute n numeric
@attribute class hierarchical root/A,root/B,A/C,B/C,C/D,A/E
@data
0.5,D
1.5,E@B
2.5,A
"""
PARENTS = {"dog": "mammal", "cat": "mammal", "mammal": "animal", "trout": "fish"}
PETS = pd.DataFrame({"n": np.arange(60) % 3 + NOISE / 9, "pets": ["dog", "animal", ""] * 20})
TAGS = {"pets": ";"}


def present(data):
    """Return the names of the targets that each row has."""
    return [{name for name, on in zip(data.label_names, row) if on} for row in data.y]


def test_edges_give_targets_ancestors_and_rules():
    Path("go.arff").write_text(GRAPH)
    data = sj.read_dataset("go.arff")
    assert data.label_names == tuple("ABCDE") and data.feature_names == ("n",)
    assert present(data) == [set("ABCD"), set("ABE"), set("A")]
    assert len(data.space.rules) == 4
    rows = [[1, 1, 1, 0, 0], [1, 0, 1, 0, 0], [0, 1, 1, 0, 0]]
    assert data.space.allows(rows).tolist() == [True, False, False]
    some = sj.read_dataset("go.arff", ["A", "B", "D"])
    assert some.space.allows([[1, 1, 1], [1, 0, 1], [0, 1, 1]]).tolist() == [True, False, False]
    Path("go.arff").write_text(GRAPH + "3.5,F\n")
    with refused("'F'", "line 8"):
        sj.read_dataset("go.arff")


@pytest.mark.parametrize("prefix", ["", "pets="])
def test_tags_get_their_ancestors_and_every_node_is_a_target(prefix, caplog):
    rules = sj.hierarchy({prefix + child: parent for child, parent in PARENTS.items()})
    data = sj.read_dataset(PETS, "pets", tags=TAGS, rules=rules)
    nodes = ["animal", "cat", "dog", "fish", "mammal", "trout"]
    assert data.label_names == tuple(f"pets={node}" for node in nodes)
    assert data.y[:3].tolist() == [[1, 0, 1, 0, 1, 0], [1, 0, 0, 0, 0, 0], [0] * 6]
    assert noticed(caplog, "no row", "trout")


def test_a_saved_model_adds_the_ancestors_of_new_labels():
    data = sj.read_dataset(PETS, "pets", tags=TAGS, rules=sj.hierarchy(PARENTS))
    sj.save(sj.fit(METHOD, KEY, data), "m.npz")
    found = sj.predict(sj.load("m.npz"), PETS[:1], known=PETS[["pets"]][:1])
    assert found["pets"].tolist() == ["animal;dog;mammal"]


def test_a_bare_node_goes_to_the_column_that_has_its_relatives():
    frame, tags = PETS.assign(food=["Oats", "hay"] * 30), TAGS | {"food": ";"}
    rules = sj.hierarchy({"dog": "animal", "cat": "animal", "Oats": "grain"})
    data = sj.read_dataset(frame, list(tags), tags=tags, rules=rules)
    assert present(data)[0] == {"pets=dog", "pets=animal", "food=Oats", "food=grain"}
    assert "pets=cat" in data.label_names
    with refused("'trout'", "column=tag"):
        sj.read_dataset(frame, list(tags), tags=tags, rules=sj.hierarchy(PARENTS))


def test_a_column_of_flags_without_its_parent_is_refused():
    frame = PETS.assign(dog=1, mammal=[0, 1] * 30)
    with refused("row 0", "parent"):
        sj.read_dataset(frame, ["dog", "mammal"], rules=sj.hierarchy({"dog": "mammal"}))


def test_labels_alone_are_read_but_not_fitted():
    frame = pd.DataFrame({"a": ["p", "q", "p"], "b": ["u", "v", None]})
    frame.to_csv("t.csv", index=False)
    for source in (frame, "t.csv"):
        data = sj.read_dataset(source, ["a", "b"])
        assert data.x.shape == (2, 0) and data.y.tolist() == [[0, 0], [1, 1]]
        assert data.space.classes == (2, 2) and data.class_names == (("p", "q"), ("u", "v"))
        assert data.feature_names == () and data.take([1]).to_frame().shape == (1, 2)
        with refused("no feature"):
            sj.fit(METHOD, KEY, data)
    with refused("no feature"):
        sj.read_batches("t.csv", ["a", "b"])
