import functools
import hashlib
import http.server
import threading
import zipfile

import numpy as np
import pytest
import scipy.io

import slem_jax as sj
from slem_jax.data import download

ARFF = """@relation 'toy: -C {}' % a comment
@attribute a {{ 'a,b' , "c d" , e }}
@attribute b {{1,0}}
@attribute c\tinteger
@attribute d {{no,yes}}
@attribute e {{0,1}}
@data
"""


def arff(tmp_path, count, rows):
    (tmp_path / "toy.arff").write_text(ARFF.format(count) + rows)
    return sj.load_dataset(tmp_path / "toy.arff")


def test_meka_labels_come_first_or_last(tmp_path):
    rows = "'a,b',1,2.5,no,0\n\"c d\",0,?,yes,1 % why\n"
    first, last = arff(tmp_path, 2, rows), arff(tmp_path, -2, rows)
    assert first.class_names == (("a,b", "c d", "e"), ("0", "1")) and first.y.tolist() == [
        [0, 1],
        [1, 0],
    ]
    np.testing.assert_array_equal(first.coded, [[2.5, 0, 0], [np.nan, 1, 1]])
    assert last.label_names == ("d", "e")


def test_a_sparse_row_omits_the_first_declared_value(tmp_path):
    data = arff(tmp_path, -2, "{2 3, 3 yes}\n{0 e, 1 0, 2 ?}\n")
    np.testing.assert_array_equal(data.coded, [[1, 0, 0, 1, 3], [0, 0, 1, 0, np.nan]])
    assert data.y.tolist() == [[1, 0], [0, 0]]


def test_the_xml_wins_over_the_relation(tmp_path):
    (tmp_path / "toy.xml").write_text(
        '<labels xmlns="urn:m"><label name="e"><label name="b"/></label></labels>'
    )
    assert arff(tmp_path, 1, "e,1,2,no,0\n").label_names == ("b", "e")


def test_an_undeclared_value_gives_its_line(tmp_path):
    with pytest.raises(ValueError, match=r"maybe.*line 9"):
        arff(tmp_path, 2, "e,1,2,no,0\ne,1,2,maybe,0\n")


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


def test_downloads_are_checked_and_cached(tmp_path, monkeypatch):
    write_mat(served := tmp_path / "served.mat")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    good = {
        "path": served.name,
        "sha256": hashlib.sha256(served.read_bytes()).hexdigest(),
        "credit": "",
    }
    sources = {
        "mdc/Jura.mat": good,
        "mdc/Edm.mat": good | {"sha256": "0" * 64},
        "mdc/Enb.mat": good | {"path": "absent"},
        "mdc/Oes10.mat": good | {"path": "code.zip#release code/Oes10.mat"},
    }
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as packed:
        packed.write(served, "release code/Oes10.mat")
    monkeypatch.delenv("SLEM_DATA_DIR", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "ADDRESS", f"http://127.0.0.1:{server.server_port}/{{path}}")
    monkeypatch.setattr(download, "sources", lambda: sources)
    monkeypatch.setattr(download, "cache_dir", lambda: tmp_path / "cache")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        assert sj.load_dataset("Jura").x.shape == sj.load_dataset("oes10").x.shape == (4, 4)
        with pytest.raises(FileNotFoundError, match="checksum is wrong"):
            sj.load_dataset("edm")
        with pytest.raises(FileNotFoundError, match="HTTP status 404"):
            sj.load_dataset("enb")
    finally:
        server.shutdown()
        server.server_close()
    assert sj.load_dataset("jura").x.shape == (4, 4)
    with pytest.raises(FileNotFoundError, match=r"save it as .*Enb\.mat.*SLEM_DATA_DIR"):
        sj.load_dataset("enb")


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
def test_multi_dimensional_benchmarks(data_dir, name, rows, features, classes):
    data = sj.load_dataset(name)
    assert (len(data.x), len(data.schema.features)) == (rows, features) and np.isfinite(
        data.x
    ).all()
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
        ("bibtex", (7395, 1836), 159, 2.402),
        ("corel5k", (5000, 499), 374, 3.522),
    ],
)
def test_multi_label_benchmarks(data_dir, name, shape, labels, cardinality):
    data = sj.load_dataset(name)
    assert data.x.shape == shape and data.space.classes == (2,) * labels
    assert data.y.sum(axis=1).mean() == pytest.approx(cardinality, abs=1e-3)
