"""Nystrom against the exact kernel and scikit-learn, and decoding in large label spaces."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import slem_jax as sj
from experiments.common import METRICS, Store, isolated, publish, race, table, triple
from experiments.slem_scores import saved_scores

KEY, FEATURES, RANK, BANDWIDTH = jax.random.key(0), 20, 512, 4.0
SPACE = sj.LabelSpace((3, 4, 3, 4))
run = functools.partial(isolated, "experiments.benchmarks.scale")


def adult_section() -> str:
    data = sj.load_dataset("adult")
    nystrom = sj.SLEM(regressor=sj.NystromRidge(rank=1024), decoder="lomp")  # as in `saved_scores`
    x, y = data.x[data.folds != 0].astype(np.float32), data.y[data.folds != 0]
    methods = {"exact": sj.SLEM(decoder="lomp"), "Nystrom, rank 1,024": nystrom}
    times = race(
        {n: functools.partial(sj.fit, m, KEY, x, y) for n, m in methods.items()}, repeats=1
    )
    ours = Store("scale").get("adult", lambda: sj.cross_validate(nystrom, KEY, data).scores)
    exact = saved_scores("adult")["1"]
    gaps = " / ".join(f"{np.mean(ours[m]) - np.mean(exact[m]):+.3f}" for m in METRICS)
    rows = [
        [name, triple(scores), f"{first:.1f}", f"{warm:.1f}", f"{times['exact'][1] / warm:.1f}"]
        for (name, (first, warm)), scores in zip(times.items(), (exact, ours))
    ]
    header = ["", "Hamming / exact / sub-exact", "first fit (s)", "warm fit (s)", "speed-up"]
    intro = '## Adult\n\n`SLEM(decoder="lomp")`: scores over ten folds, times on one.'
    return f"{intro}\n\n{table(header, rows)}\n\nNystrom - exact: {gaps}."


def synthetic(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)
    scores = x[:, :4] + 0.5 * x[:, 4:8] ** 2 - 0.5
    return x, np.clip(np.floor(scores + 2), 0, np.array(SPACE.classes) - 1).astype(np.int32)


def ours(rows: int, gamma1: float) -> dict:
    x, y = synthetic(rows)
    regressor = sj.NystromRidge(sj.RBF(BANDWIDTH), RANK)
    method = sj.SLEM(gamma1=gamma1, regressor=regressor, decoder="projection")
    first, warm = race({"": lambda: sj.fit(method, KEY, x, y)}, repeats=1)[""]
    return {"first": first, "warm": warm}


def factor_alone(rows: int) -> float:
    x, regressor = synthetic(rows)[0], sj.NystromRidge(sj.RBF(BANDWIDTH), RANK)
    factor = jax.jit(lambda x, weights: regressor.factor(KEY, x, weights, 0.5).upper)
    return race({"": lambda: factor(x, jnp.ones(rows))}, repeats=1)[""][1]


def peer(rows: int) -> dict:
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge

    x, y = synthetic(rows)
    codes = np.asarray(sj.encode(sj.make_codebook(KEY, SPACE), y))
    features = Nystroem(gamma=1 / (2 * BANDWIDTH**2), n_components=RANK, random_state=0)
    ridge = Ridge(alpha=0.5, copy_X=False, solver="cholesky")
    first, warm = race({"": lambda: ridge.fit(features.fit_transform(x), codes)}, repeats=1)[""]
    return {"first": first, "warm": warm}


def million_section() -> str:
    runs = {
        "ours, 100,000 rows": run("ours", 100_000, 0.0),
        "ours, 1,000,000 rows": run("ours", 1_000_000, 0.0),
        "`Nystroem` and `Ridge`, 1,000,000 rows": run("peer", 1_000_000),
        "ours with the alternation, 100,000 rows": run("ours", 100_000, 1.0),
    }
    small, large = (runs[name]["warm"] for name in list(runs)[:2])
    rows = [
        [
            name,
            f"{r['first']:.1f}",
            f"{r['warm']:.1f}",
            f"{r['warm'] / large:.2f}",
            f"{r['gib']:.1f}",
        ]
        for name, r in runs.items()
    ]
    return (
        f"## A million rows\n\n{FEATURES} features, rank {RANK}, float32. With gamma1 = 0 ours is "
        "one ridge fit, like scikit-learn's. Each line has its own process.\n\n"
        + table(["", "first fit (s)", "warm fit (s)", "this / ours at a million", "peak GiB"], rows)
        + f"\n\nTen times the rows take {large / small:.1f} times as long. Profile "
        f"at 100,000 rows: "
        f"the pass that builds the normal matrix is "
        f"{factor_alone(100_000) / small:.0%} of the fit; "
        "most of the rest is two more passes, which each round of the alternation repeats."
    )


def decoding(classes: tuple[int, ...], decoder: str, rows: int) -> dict:
    codebook = sj.make_codebook(KEY, sj.LabelSpace(classes))
    codes = jax.random.normal(KEY, (rows, codebook.code_size))
    times = race({"": lambda: sj.decode(codebook, codes, decoder)}, repeats=1)[""]
    return {"times": times, "input": codes.nbytes / 2**30}


def decoding_section() -> str:
    rows = []
    for name, classes in (("64 of 4 classes", (4,) * 64), ("2 of 300 classes", (300, 300))):
        for decoder in ("lomp", "projection"):
            r = run("decoding", classes, decoder, 50_000)
            rows.append(
                [
                    name,
                    decoder,
                    *(f"{t:.1f}" for t in r["times"]),
                    f"{r['input']:.2f}",
                    f"{r['gib']:.2f}",
                ]
            )
    header = [
        "targets",
        "decoder",
        "first call (s)",
        "warm (s)",
        "codes (GiB)",
        "process peak (GiB)",
    ]
    return "## Decoding\n\n50,000 rows.\n\n" + table(header, rows)


def main() -> None:
    sections = (million_section(), decoding_section(), adult_section())
    publish("scale", "Scale", *sections, command="python -m experiments.benchmarks scale")
