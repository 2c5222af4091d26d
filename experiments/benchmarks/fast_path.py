"""SLEM's fit against its floor and scikit-learn, LOMP against OMP, and Adult's memory."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import orthogonal_mp_gram

import slem_jax as sj
from experiments.common import publish, race, table
from experiments.slem_scores import saved_scores
from slem_jax.core.linalg import add_diagonal, cholesky

KEY = jax.random.key(0)


@jax.jit
def gram_and_factor(x: jax.Array) -> jax.Array:
    """The least that an exact kernel fit with the paper's kernel must do."""
    kernel = sj.Mixture().adapt(x, jnp.ones(len(x)))
    return cholesky(add_diagonal(kernel(x, x), 0.25))[-1, -1]


def fit_section(x: np.ndarray, y: np.ndarray) -> tuple[str, object]:
    on_device = jnp.asarray(x, jnp.float32)
    model = sj.fit(sj.SLEM(), KEY, on_device, y)
    codes = np.asarray(sj.encode(model.codebook, y))
    jax.clear_caches()

    def peer(dtype: type) -> object:
        return KernelRidge(alpha=0.25, kernel="rbf").fit(x.astype(dtype), codes.astype(dtype))

    times = race(
        {
            "`fit(SLEM())`": lambda: sj.fit(sj.SLEM(), KEY, on_device, y),
            "`fit(SLEM(gamma1=0))`": lambda: sj.fit(sj.SLEM(gamma1=0), KEY, on_device, y),
            "Gram matrix and one Cholesky": lambda: gram_and_factor(on_device),
            "scikit-learn `KernelRidge.fit`, float64": lambda: peer(np.float64),
            "scikit-learn `KernelRidge.fit`, float32": lambda: peer(np.float32),
        },
        repeats=4,
    )
    ours = times["`fit(SLEM())`"][1]
    rows = [[n, f"{a:.2f}", f"{b:.2f}", f"{ours / b:.2f}"] for n, (a, b) in times.items()]
    intro = (
        f"## Fit\n\nOne Rf1 fold ({len(x):,} rows), float32: {int(model.rounds)} rounds and "
        f"{int(model.apg_steps.sum())} APG steps. A first call includes compiling.\n\n"
    )
    return intro + table(["", "first call (s)", "warm (s)", "`SLEM()` / this"], rows), model


def decode_section(codebook: sj.Codebook, codes: jax.Array) -> str:
    matrix, host = np.asarray(codebook.matrix), np.asarray(codes)
    gram, groups = matrix.T @ matrix, len(codebook.grouping.groups)
    times = race(
        {
            "LOMP": lambda: sj.decode(codebook, codes, decoder="lomp"),
            "`orthogonal_mp_gram`": lambda: orthogonal_mp_gram(
                gram, matrix.T @ host.T, n_nonzero_coefs=groups, copy_Xy=False
            ),
        }
    )
    rows = [
        [name, f"{first:.2f}", f"{len(codes) / warm:,.0f}", f"{warm / times['LOMP'][1]:.0f}"]
        for name, (first, warm) in times.items()
    ]
    header = ["", "first call (s)", "rows a second", "LOMP is this many times as fast"]
    return f"## Decoding\n\nThe predicted codes of {len(codes):,} Rf1 rows.\n\n" + table(
        header, rows
    )


def main() -> None:
    data = sj.load_dataset("rf1")
    fitting, model = fit_section(data.x[data.folds != 0], data.y[data.folds != 0])
    decoding = decode_section(model.codebook, model.predictor(jnp.asarray(data.x, jnp.float32)))
    adult = saved_scores("adult")
    memory = (
        f"## Memory\n\nAdult's ten folds, at two values of gamma2, took {adult['seconds']:.0f} s, "
        f"and the process peaked at {adult['gib']:.1f} GiB of host memory."
    )
    command = "python -m experiments.benchmarks fast_path"
    publish("fast_path", "SLEM's speed", fitting, decoding, memory, command=command)
