"""What components and rules cost: a training step, and hierarchies of thousands of nodes."""

import functools

import jax
import numpy as np
import optax

import slem_jax as sj
from experiments.common import clock, isolated, publish, race, table
from experiments.dependence.network import Recipe, standardised

KEY, STEPS, COMPONENTS, ROWS = jax.random.key(0), 100, 32, 64
NODES = (1000, 2000, 4000)


def stepper(head: sj.Head, x: np.ndarray, y: np.ndarray) -> tuple[float, object]:
    """The seconds to compile one training step, and a function that takes some."""
    recipe = Recipe()
    optimizer, params = recipe.optimizer, recipe.init(KEY, x.shape[1], head)

    def step(state: tuple, x: jax.Array, y: jax.Array, seed: jax.Array) -> tuple:
        gradient = jax.grad(lambda p: head.loss(recipe.apply(p, x, seed), y))(state[0])
        updates, moments = optimizer.update(gradient, state[1], state[0])
        return optax.apply_updates(state[0], updates), moments

    start = (params, optimizer.init(params))
    batch = jax.device_put((x[: recipe.batch], y[: recipe.batch], np.uint32(0)))
    compiled, seconds = clock(lambda: jax.jit(step).lower(start, *batch).compile())
    return seconds, lambda: functools.reduce(lambda s, _: compiled(s, *batch), range(STEPS), start)


def step_times(name: str) -> list[str]:
    data = sj.load_dataset(name)
    rows = standardised(data, np.arange(len(data.y)))
    heads = [sj.Head(KEY, data.space, data.y, components=count) for count in (None, COMPONENTS)]
    compiling, runners = zip(*(stepper(head, rows.x, rows.y) for head in heads))
    plain, mixed = (1000 * warm / STEPS for _, warm in race(dict(enumerate(runners)), 7).values())
    return [
        name,
        f"{plain:.2f}",
        f"{mixed:.2f}",
        f"{mixed / plain:.2f}",
        " / ".join(f"{s:.1f}" for s in compiling),
    ]


def hierarchy_times(nodes: int, components: int | None) -> dict:
    """On a random tree, in which each node's parent is any earlier one."""
    rng = np.random.default_rng(0)
    parents, y = (
        np.r_[-1, (rng.random(nodes - 1) * np.arange(1, nodes)).astype(int)],
        np.ones((512, nodes), np.int32),
    )
    for node in range(1, nodes):
        y[:, node] = y[:, parents[node]] * (rng.random(len(y)) < 0.5)
    head, building = clock(
        lambda: sj.Head(
            KEY, sj.LabelSpace((2,) * nodes, sj.hierarchy(parents)), y, components=components
        )
    )
    outputs = rng.normal(size=(ROWS, head.width)).astype(np.float32)
    gradient = jax.jit(jax.grad(head.loss))
    decide = jax.jit(lambda outputs: head.joint(outputs).decide())
    times = race(
        {"gradient": lambda: gradient(outputs, y[:ROWS]), "decide": lambda: decide(outputs)}
    )
    return {"building": building} | times


def main() -> None:
    lines = []
    for components in (None, COMPONENTS):
        for nodes in NODES:
            own = isolated(__name__, "hierarchy_times", nodes, components)
            cells = [
                f"{own[name][0]:.1f} s / {1000 * own[name][1]:.0f} ms"
                for name in ("gradient", "decide")
            ]
            lines.append(
                [
                    f"{nodes:,}",
                    components or "none",
                    f"{own['building']:.1f} s",
                    *cells,
                    f"{own['gib']:.2f}",
                ]
            )
    publish(
        "components",
        "The cost of components and rules",
        "One warm training step on 64 rows, in milliseconds, for the network of "
        "[the study of components](dependence_heads.md).",
        table(
            [
                "set",
                "no components",
                f"{COMPONENTS} components",
                "ratio",
                "seconds to compile each",
            ],
            map(step_times, ("yeast", "bibtex")),
        ),
        f"A random hierarchy, each in a new process: the first call, which compiles, and a warm "
        f"one on {ROWS} rows.",
        table(
            ["nodes", "components", "building the head", "gradient", "`decide`", "peak GiB"], lines
        ),
        command="python -m experiments.benchmarks components",
    )
