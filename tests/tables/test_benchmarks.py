"""The named benchmarks, and MATLAB files in their layout."""

import numpy as np
import pytest
import scipy.io

import slem_jax as sj
from tests.problems import slow


def write_mat(path, tests=((1, 3), (2, 4))):
    folds = np.empty((2, 1), object)
    folds[:, 0] = [{"test": np.uint8(rows)} for rows in tests]
    target = np.uint8([[1, 2], [2, 1], [3, 1], [1, 2]])
    scipy.io.savemat(path, {"data": {"norm": np.eye(4)}, "target": target, "idx_folds": folds})


def test_any_mat_file_in_the_layout_loads(tmp_path):
    write_mat(path := tmp_path / "own.mat")
    data = sj.load_dataset(path)
    assert data.y.tolist() == [[0, 1], [1, 0], [2, 0], [0, 1]] and data.y.dtype == np.int32
    assert data.folds.tolist() == [0, 1, 0, 1] and data.space.classes == (3, 2)
    write_mat(path, ((1, 3), (3, 4)))
    with pytest.raises(ValueError, match="exactly one test set"):
        sj.load_dataset(path)
    scipy.io.savemat(path, {"other": 1})
    with pytest.raises(ValueError, match="must hold data.norm and target"):
        sj.load_dataset(path)
    path.write_bytes(b"junk")
    with pytest.raises(ValueError, match="not a readable MATLAB"):
        sj.load_dataset(path)


def test_options_that_cannot_apply_to_a_mat_file_are_named(tmp_path, caplog):
    write_mat(path := tmp_path / "own.mat")
    sj.read_dataset(path, missing="-999", decimal=",")
    assert "missing" in caplog.text and "decimal" in caplog.text


def test_a_mat_file_is_not_read_in_batches(tmp_path):
    write_mat(path := tmp_path / "own.mat")
    with pytest.raises(ValueError, match="holds arrays and no table"):
        sj.read_batches(path, "a")


def test_an_unknown_name_lists_near_matches():
    with pytest.raises(ValueError, match="did you mean 'yeast'"):
        sj.load_dataset("yeest")


@pytest.mark.parametrize(
    ("name", "rows", "features", "classes"),
    [
        ("jura", 359, 9, [4, 5]),
        ("edm", 154, 16, [3, 3]),
        ("enb", 768, 6, [2, 4]),
        ("belae", 1930, 45, [5] * 5),
        ("oes10", 403, 298, [3] * 16),
        ("rf1", 8987, 64, [4, 4, 3, 4, 4, 3, 4, 3]),
        ("adult", 18419, 82, [7, 7, 5, 2]),
        ("solar_flare", 323, 10, [3, 4, 2]),
        ("thyroid", 9172, 29, [5, 5, 3, 2, 4, 4, 2]),
        ("oes10-q3", 403, 298, [3] * 16),
        ("scm20d-q4", 8966, 61, [4] * 16),
    ],
)
def test_multi_dimensional_benchmarks_have_their_sizes(data_dir, name, rows, features, classes):
    data = sj.load_dataset(name)
    columns = data.to_frame().shape[1] - len(classes)
    assert (len(data.x), columns) == (rows, features) and not np.isinf(data.x).any()
    assert [len(set(column)) for column in data.y.T] == classes


@pytest.mark.parametrize(
    ("name", "shape", "labels", "cardinality"),
    [
        ("emotions", (593, 72), 6, 1.868),
        ("image", (2000, 135), 5, 1.236),
        ("scene", (2407, 294), 6, 1.074),
        ("yeast", (2417, 103), 14, 4.237),
        ("slashdot", (3782, 1079), 22, 1.181),
        ("genbase", (662, 1185), 27, 1.252),
        ("medical", (978, 1449), 45, 1.245),
        ("enron", (1702, 1001), 53, 3.378),
        slow("bibtex", (7395, 1836), 159, 2.402),
        ("corel5k", (5000, 499), 374, 3.522),
    ],
)
def test_multi_label_benchmarks_have_their_sizes(data_dir, name, shape, labels, cardinality):
    data = sj.load_dataset(name)
    assert data.x.shape == shape and data.space.classes == (2,) * labels
    assert data.y.sum(axis=1).mean() == pytest.approx(cardinality, abs=1e-3)
