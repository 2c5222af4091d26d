"""What `effort` buys: log loss against seconds, beside both LightGBMs."""

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from experiments.common import RESULTS, Store, isolated, publish, table
from experiments.tables import comparison

NAMES, EFFORTS = ("crashes", "diamonds"), (0.1, 0.3, 1, 2)
RIVALS = {"default LightGBM": "s", "tuned LightGBM": "D"}


def measure(store: Store, name: str) -> dict[str, dict]:
    """The runs that the comparison also makes are shared with it."""
    module, runs = comparison.__name__, {}
    for effort in EFFORTS:
        key = name if effort == 1 else f"{name} effort {effort}"
        found = store.get(key, isolated, module, "run_ours", name, effort)
        runs[f"effort={effort}"] = found["folds"][0]
    for rival in RIVALS:
        runs[rival] = store.get(f"{name} {rival}", isolated, module, "time_theirs", name, rival)
    return runs


def draw(results: dict[str, dict]) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (name, runs) in zip(figure.subplots(1, len(results)), results.items()):
        points = {title: (run["seconds"], run["log loss"]) for title, run in runs.items()}
        ours = [points[f"effort={effort}"] for effort in EFFORTS]
        axes.plot(*zip(*ours), marker="o", label="AutoSLEM, by effort")
        for effort, point in zip(EFFORTS, ours):
            axes.annotate(str(effort), point, (0, 7), textcoords="offset points", ha="center")
        for rival, marker in RIVALS.items():
            axes.plot(*points[rival], marker=marker, linestyle="", label=rival)
        axes.set(title=name, xscale="log", xlabel="seconds, with compiling", ylabel="log loss")
        axes.margins(y=0.1)  # room for the highest point's number
        axes.set_xticks(ticks := [1, 3, 10, 30, 100], map(str, ticks))
        axes.xaxis.set_minor_formatter(NullFormatter())
    figure.axes[0].legend()
    figure.savefig(RESULTS / "tables_effort.png", dpi=90)


def main() -> None:
    store = Store("tables")
    results = {name: measure(store, name) for name in NAMES}
    draw(results)
    cell = "{seconds:.1f} / {log loss:.4f}".format_map
    lines = [[t, *(cell(own[t]) for own in results.values())] for t in results[NAMES[0]]]
    publish(
        "tables_effort",
        "What effort buys",
        "Seconds / log loss on the first fold, measured as in [the comparison](tables.md).",
        "![Log loss against seconds](tables_effort.png)",
        table(["", *NAMES], lines),
        command="python -m experiments.tables.effort",
    )


if __name__ == "__main__":
    main()
