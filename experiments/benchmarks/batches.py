"""Nystrom on a Parquet file of 20 million rows, and on a short one beside the fit in memory."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import slem_jax as sj
from experiments.benchmarks.scale import BANDWIDTH, KEY, synthetic
from experiments.common import clock, isolated, publish, table

LABELS, RANK, PIECE = ["a", "b", "c", "d"], 256, 200_000
METHOD = sj.SLEM(gamma1=0, regressor=sj.NystromRidge(sj.RBF(BANDWIDTH), RANK), decoder="projection")


def piece(seed: int) -> pa.Table:
    x, y = synthetic(PIECE, seed)
    return pa.table([*x.T, *y.T], [f"x{j}" for j in range(x.shape[1])] + LABELS)


def streamed(path: str) -> dict:
    model, seconds = clock(lambda: sj.fit(METHOD, KEY, sj.read_batches(path, LABELS)))
    x, y = synthetic(10_000, 999)
    first = np.hstack(sj.predict_proba(model, x[:500])).tolist()
    return {
        "seconds": seconds,
        "score": float(sj.hamming_score(y, sj.predict(model, x))),
        "p": first,
    }


def main() -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for count in (100, 1):
            path = Path(folder, "rows.parquet")
            with pq.ParquetWriter(path, piece(0).schema, use_dictionary=LABELS) as writer:
                for seed in range(count):
                    writer.write_table(piece(seed))
            run = isolated(__name__, "streamed", str(path))
            rows.append(
                [
                    f"{count * PIECE:,}",
                    f"{run['seconds']:.0f}",
                    f"{run['gib']:.2f}",
                    f"{run['score']:.3f}",
                ]
            )
        whole = sj.fit(METHOD, KEY, sj.read_dataset(path, LABELS))
    gap = np.abs(
        np.hstack(sj.predict_proba(whole, synthetic(10_000, 999)[0][:500])) - run["p"]
    ).max()
    publish(
        "batches",
        "More rows than fit in memory",
        f"`read_batches` and `SLEM(gamma1=0)` with {RANK} Nystrom centres, on 20 made-up features. "
        "Each line has its own process, and its time includes reading and compiling.",
        table(["rows", "seconds", "peak GiB", "Hamming score on new rows"], rows),
        f"On the short file, no probability of 500 new rows differs from the fit in memory by more "
        f"than {gap:.1g}.",
        command="python -m experiments.benchmarks batches",
    )
