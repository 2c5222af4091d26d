"""The picture of a sweep."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Rectangle

from slem_jax.metrics.catalogue import direction, with_arrow

_MOST_WRITTEN = 150  # with more cells, the numbers would overlap


def draw_heat_map(
    means: np.ndarray, axes: dict[str, list], metric: str, better: dict[str, str], ax: Any
) -> Any:
    """The first setting runs across and the second up. The best cell is outlined."""
    names, sign = list(axes), direction(metric, better)
    across, up = (*means.shape, 1, 1)[:2]
    shown = sign * np.fmax.reduce(sign * means.reshape(across, up, -1), axis=-1).T
    if ax is None:
        size = (min(3 + 0.6 * shown.shape[1], 14), min(1.8 + 0.5 * shown.shape[0], 10))
        _, ax = plt.subplots(figsize=size, layout="constrained")
    colours = plt.get_cmap("viridis").with_extremes(bad="0.85")
    image = ax.imshow(shown, origin="lower", aspect="auto", cmap=colours)
    ax.figure.colorbar(image, ax=ax)
    ax.set(xticks=[], yticks=[])
    for axis, name in zip((ax.xaxis, ax.yaxis), names):
        labels = [f"{v:.3g}" if isinstance(v, float) else str(v) for v in axes[name]]
        axis.set_ticks(range(len(axes[name])), labels, parse_math=False)
        axis.set_label_text(name)
    others = f", at the best {' and '.join(names[2:])}" if names[2:] else ""
    ax.set_title(with_arrow(metric, better) + others, parse_math=False)
    for (row, column), value in np.ndenumerate(shown if shown.size <= _MOST_WRITTEN else []):
        text = "failed" if np.isnan(value) else f"{value:.3f}"
        colour = "white" if not np.isnan(value) and image.norm(value) < 0.5 else "black"
        ax.text(column, row, text, color=colour, ha="center", va="center", fontsize=8)
    if not np.isnan(shown).all():
        row, column = divmod(int(np.nanargmax(sign * shown)), shown.shape[1])
        outline = {"fill": False, "edgecolor": "red", "linewidth": 2, "clip_on": False, "zorder": 3}
        ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **outline))  # type: ignore[arg-type]
    return ax
