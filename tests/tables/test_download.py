import functools
import hashlib
import http.server
import threading
import zipfile

import numpy as np
import pytest
import scipy.io

import slem_jax as sj
from slem_jax.tables import benchmarks as download


def write_mat(path, tests=((1, 3), (2, 4))):
    folds = np.empty((2, 1), object)
    folds[:, 0] = [{"test": np.uint8(rows)} for rows in tests]
    target = np.uint8([[1, 2], [2, 1], [3, 1], [1, 2]])
    scipy.io.savemat(path, {"data": {"norm": np.eye(4)}, "target": target, "idx_folds": folds})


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
