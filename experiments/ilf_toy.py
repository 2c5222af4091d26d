"""The slides' toy study: five binary labels with known factors, and a discrete X.

X has four uniform bits (the slides do not give its size). Within a factor each label has X and
the earlier labels as parents, and every table is uniform on the simplex. Each method predicts a
factor's commonest joint class among the training rows with the same X. Losses are exact.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import slem_jax as sj
from experiments.common import RESULTS, Store, publish, table
from slem_jax.ilf.factors import connected_components

DAGS = np.array([[0, 1, 2, 3, 4], [0, 0, 2, 2, 4], [0, 0, 0, 3, 3], [0, 0, 0, 0, 4], [0] * 5])
SIZES = (50, 100, 200, 500, 1000, 2000, 5000)
DISTRIBUTIONS = 200
BITS, LABELS, ALPHA = 4, 5, 1e-3
POWERS = 2 ** np.arange(LABELS)
OUTCOMES = np.arange(2**LABELS)
METHODS = ("BR", "LP", "ILF-Compo", "ILF-Compo, AND")


def random_distribution(key: jax.Array, components: jax.Array) -> jax.Array:
    """p(y | x), with x and y as bit patterns: (16, 32)."""
    tables = jax.random.uniform(key, (LABELS, 2**BITS, 2**LABELS))
    joint = 1.0
    for label in range(LABELS):
        parents = jnp.sum(
            POWERS * ((components == components[label]) & (np.arange(LABELS) < label))
        )
        positive = tables[label][:, OUTCOMES & parents]
        joint = joint * jnp.where(OUTCOMES & POWERS[label] > 0, positive, 1 - positive)
    return joint


def subset_loss(counts: jax.Array, components: jax.Array, truth: jax.Array) -> jax.Array:
    """Predict each factor's mode in `counts`, and score that under the true distribution."""
    masks = jnp.sum(POWERS * (components[:, None] == components), axis=1)

    def mode(mask: jax.Array) -> jax.Array:
        same = (OUTCOMES[:, None] & mask) == (OUTCOMES & mask)
        return jnp.argmax(counts @ same.astype(counts.dtype), axis=1)

    prediction = jnp.sum(jax.vmap(mode)(masks) & POWERS[:, None], axis=0)
    return 1 - jnp.mean(truth[jnp.arange(2**BITS), prediction])


def trial(rows: int, key: jax.Array, components: jax.Array) -> tuple[jax.Array, jax.Array]:
    table_key, x_key, y_key = jax.random.split(key, 3)
    truth = random_distribution(table_key, components)
    x = jax.random.randint(x_key, (rows,), 0, 2**BITS)
    draws = jax.random.uniform(y_key, (rows, 1))
    y = jnp.sum(draws > jnp.cumsum(truth, axis=1)[x, :-1], axis=1)
    found = sj.ilf.label_factors(
        (x[:, None] >> np.arange(BITS)) & 1,
        (y[:, None] >> np.arange(LABELS)) & 1,
        ALPHA,
        space=sj.LabelSpace([2] * LABELS),
    )
    rejects = found.log_p <= np.log(ALPHA)
    learned = jnp.stack([found.components, connected_components(rejects & rejects.T)])
    counts = jnp.zeros_like(truth).at[x, y].add(1)
    partitions = jnp.concatenate([DAGS[[0, -1]], learned])
    losses = jax.vmap(lambda partition: subset_loss(counts, partition, truth))(partitions)
    return losses, jnp.all(learned == components, axis=1)


def run_size(rows: int) -> dict:
    trials = jax.jit(jax.vmap(functools.partial(trial, rows), in_axes=(0, None)))
    keys = jax.random.split(jax.random.key(0), DISTRIBUTIONS)
    losses, recovered = zip(*(trials(keys, dag) for dag in DAGS))
    return {"loss": np.mean(losses, axis=1), "recovered": np.mean(recovered, axis=1)}


def draw(loss: np.ndarray, recovered: np.ndarray) -> None:
    figure = Figure(figsize=(13, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, len(DAGS), sharex=True, sharey="row")
    for dag, components in enumerate(DAGS):
        for index, (method, style) in enumerate(zip(METHODS, ("-", "-", "-", "--"))):
            line = {"color": f"C{index}", "linestyle": style, "label": method}
            top[dag].semilogx(SIZES, loss[:, dag, index], **line)
            if index >= 2:
                bottom[dag].semilogx(SIZES, recovered[:, dag, index - 2], **line)
        sizes = " + ".join(map(str, np.unique(components, return_counts=True)[1]))
        top[dag].set_title(f"DAG {dag + 1}: factors of {sizes}", fontsize=10)
        bottom[dag].set_xlabel("training rows")
    top[0].set_ylabel("subset 0/1 loss")
    bottom[0].set_ylabel("share with the true factors")
    top[0].legend()
    figure.savefig(RESULTS / "ilf_toy.png", dpi=80)


def main() -> None:
    store = Store("ilf_toy")
    runs = [store.get(str(rows), run_size, rows) for rows in SIZES]
    loss, recovered = (np.array([run[name] for run in runs]) for name in ("loss", "recovered"))
    draw(loss, recovered)
    header = ["rows", *METHODS, "recovered, OR", "recovered, AND"]
    means = np.hstack([loss.mean(axis=1), recovered.mean(axis=1)])
    publish(
        "ilf_toy",
        "ILF-Compo on the toy problem",
        __doc__.split("\n\n")[1].strip()
        + f" {DISTRIBUTIONS} random distributions a point, vmapped.",
        "![Learning curves and recovery rates](ilf_toy.png)",
        "Subset loss and the share of exactly recovered factorisations, over the five DAGs:",
        table(header, [[rows, *(f"{v:.3f}" for v in line)] for rows, line in zip(SIZES, means)]),
    )


if __name__ == "__main__":
    main()
