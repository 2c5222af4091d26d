"""Rows that are rounded up, streamed or sparse give the model of the plain array."""

import logging

import jax
import numpy as np
import pandas as pd
import pyarrow
import pytest
import scipy.sparse

import slem_jax as sj
from slem_jax.core.devices import round_rows, training_size
from slem_jax.estimators import SLEMClassifier
from tests.problems import KEY, problem

NYSTROM = sj.SLEM(regressor=sj.NystromRidge(rank=16), gamma2=0.5)
LINEAR = sj.SLEM(gamma1=0, regressor=sj.LinearRidge())


def probabilities(model, x):
    return np.hstack(sj.predict_proba(model, x))


def test_sizes_are_few_and_waste_little():
    counts = np.arange(1, 4097)
    sizes = np.array([training_size(int(n)) for n in counts])
    assert len(set(sizes)) < 35 and (sizes >= counts).all() and (sizes / counts)[128:].max() < 1.25
    assert all(n <= round_rows(n, 1) < max(2 * n, 33) for n in range(1, 9999))


def test_nearby_row_counts_compile_nothing_new(caplog):
    x, y = problem(64)
    for count in range(60, 65):
        with jax.log_compiles(count > 60), caplog.at_level(logging.WARNING):
            model = sj.fit(LINEAR, KEY, x[:count], y[:count])
            assert (
                len(sj.predict(model, x[:count])) == len(probabilities(model, x[:count])) == count
            )
    assert "Compiling" not in caplog.text
    with jax.log_compiles():
        sj.fit(LINEAR, KEY, x[:9], y[:9], space=model.space)
    assert "Compiling" in caplog.text


def test_batches_equal_the_fit_in_memory(monkeypatch):
    monkeypatch.setattr("slem_jax.core.fitting.batches.BLOCK_ROWS", 512)
    x, y = problem(2500)
    weights = np.random.default_rng(0).integers(8, size=len(x)) / 4
    spans = np.split(np.arange(len(x)), [1, 700, 700, 1300])
    streamed = sj.fit(NYSTROM, KEY, lambda: ((x[s], y[s], weights[s]) for s in spans))
    whole = sj.fit(NYSTROM, KEY, x, y, weights=weights)
    np.testing.assert_allclose(probabilities(streamed, x), probabilities(whole, x), atol=5e-3)
    np.testing.assert_allclose(streamed.objective, whole.objective, rtol=1e-3)
    np.testing.assert_allclose(streamed.class_shares, whole.class_shares, rtol=1e-4)


def test_a_source_that_cannot_be_read_again_is_refused():
    x, y = problem()
    once = iter([(x, y)])
    with pytest.raises(TypeError, match="only once"):
        sj.fit(LINEAR, KEY, once)
    with pytest.raises(ValueError, match="60 rows, and then 0"):
        sj.fit(LINEAR, KEY, lambda: once)
    with pytest.raises(ValueError, match="batch 1: x holds .*infinity"):
        sj.fit(LINEAR, KEY, [(x, y), (x * np.inf, y)])


@pytest.mark.parametrize("method", [LINEAR, sj.SLEM(gamma1=0)], ids=["streamed", "gathered"])
def test_a_parquet_file_gives_the_model_of_its_table(method, tmp_path, monkeypatch):
    monkeypatch.setattr("slem_jax.tables.limits.CHUNK_ROWS", 16)
    x, y = problem()
    table = pd.DataFrame(x * [1, 10, 100, 1]).assign(a=y[:, 0], b=np.array(["p", "q"])[y[:, 1]])
    table["town"] = ["x", "y"] * 29 + ["late", None]
    table.loc[::7, 1], table.loc[59, "a"] = np.nan, 7
    table.rename(columns=str).to_parquet(path := tmp_path / "t.parquet")
    sj.save(sj.fit(method, KEY, sj.read_batches(path, ["a", "b"])), tmp_path / "m")
    streamed, whole = (
        sj.load(tmp_path / "m"),
        sj.fit(method, KEY, sj.read_dataset(path, ["a", "b"])),
    )
    assert streamed.class_names == whole.class_names
    np.testing.assert_allclose(
        probabilities(streamed, table), probabilities(whole, table), atol=2e-3
    )


@pytest.mark.parametrize("group", [10_000, 400_000])
def test_a_pass_over_a_parquet_file_holds_little_of_it(tmp_path, group):
    values = np.random.default_rng(0).normal(size=(400_000, 8))
    table = pd.DataFrame(values, columns=list("abcdefgh")).assign(y=values[:, 0] > 0)
    table.to_parquet(path := tmp_path / "t.parquet", row_group_size=group, use_dictionary=False)
    batches, before = sj.read_batches(path, ["y"]), pyarrow.total_allocated_bytes()
    held = [pyarrow.total_allocated_bytes() - before for _ in batches.source()]
    assert len(held) > 10
    assert max(held) < values.nbytes / 2


def test_sparse_rows_are_made_dense_only_in_blocks(monkeypatch):
    x, y = problem()
    expected = probabilities(sj.fit(LINEAR, KEY, x, y), x)
    estimator = SLEMClassifier(gamma1=0, regressor=sj.LinearRidge())
    labels = estimator.fit(x, y).predict(x)
    for module in ("core.fitting.batches", "prediction", "estimators"):
        monkeypatch.setattr(f"slem_jax.{module}.BLOCK_CELLS", 100)
    sizes, densify = [], scipy.sparse.csr_matrix.toarray
    monkeypatch.setattr(
        scipy.sparse.csr_matrix, "toarray", lambda m: sizes.append(m.shape[0]) or densify(m)
    )
    sparse = scipy.sparse.csr_matrix(x)
    np.testing.assert_allclose(
        probabilities(sj.fit(LINEAR, KEY, sparse, y), sparse), expected, atol=1e-4
    )
    np.testing.assert_array_equal(estimator.fit(sparse, y).predict(sparse), labels)
    assert 0 < max(sizes) < 30
