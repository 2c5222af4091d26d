"""The picture of label factors."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import LineCollection

from slem_jax.labels.grouping import Partition


def draw_factors(
    graph: np.ndarray, partition: Partition, names: Sequence[str] | None, ax: Any
) -> Any:
    """Labels on a circle, a colour a factor, and a line for each dependence found."""
    factors, count = sorted(partition, key=len, reverse=True), len(graph)
    if ax is None:
        side = min(6 + count / 15, 24)
        _, ax = plt.subplots(figsize=(side, side), layout="constrained")
    order = np.concatenate(factors)
    # A gap between factors sets them apart where the colours repeat.
    steps = np.arange(count) + 0.5 * np.repeat(range(len(factors)), list(map(len, factors)))
    angles = np.empty(count)
    angles[order] = 2 * np.pi * steps / (count + 0.5 * len(factors))
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    palette = [f"C{i}" for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    colours = {
        label: palette[index % len(palette)] if len(factor) > 1 else "0.6"
        for index, factor in enumerate(factors)
        for label in factor
    }
    edges = np.argwhere(np.triu(graph))
    lines = LineCollection(list(points[edges]), colors=[colours[i] for i, _ in edges], alpha=0.5)
    ax.add_collection(lines)
    ax.scatter(*points.T, c=[colours[label] for label in range(count)], zorder=3)
    for label, (point, angle) in enumerate(zip(points, np.degrees(angles))):
        left, name = point[0] < 0, str(label if names is None else names[label])
        ax.text(
            *(1.06 * point),
            "".join(c if c.isprintable() else " " for c in name),
            rotation=angle + 180 * left,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            fontsize=9,
            parse_math=False,
        )
    ax.set(aspect="equal", xlim=(-1.9, 1.9), ylim=(-1.9, 1.9))
    ax.set_title(f"{len(factors)} label factor{'s' * (len(factors) > 1)}")
    ax.set_axis_off()
    return ax
