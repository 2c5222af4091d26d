"""This module chooses among random codebooks, where the paper takes the first that it draws.

LOMP is no exact inverse, so a codebook can lose a common combination of labels even without noise.
Decoding the training labels' own codes shows that before any training.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from slem_jax.core.labels.grouping import Grouping, compatible, group_modes, one_hot_groups
from slem_jax.core.linalg import matmul
from slem_jax.core.notices import notify
from slem_jax.core.pytree import is_traced, select
from slem_jax.core.rows import Rows, spread_rows
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.decoding import decode_labels

T = TypeVar("T")

GOOD = 0.8  # the first draw stays if it recovers this share of what the best does
ENOUGH = 0.95  # once past the first, the search ends at a draw that recovers this share of the rows
LOSSY = 0.75  # a model that recovers less says so
MOST_DRAWS, MOST_ROWS, FEWEST_ROWS = 32, 256, 32
_WORK = 2**28  # operations for one draw's rows, and for each of the most draws: about 0.1 s


def best_draw(
    key: Array, draw: Callable[[Array], T], score: Callable[[T], Array], draws: int
) -> tuple[T, Array]:
    """Return `draw(key)` and its score, unless another of up to `draws` is clearly better."""

    def goes_on(state: Any) -> Array:
        """Tell whether draws remain and none so far is good enough."""
        count, _, (_, best) = state
        return (count < draws) & (best < jnp.where(count == 1, GOOD, ENOUGH))

    def try_one(state: Any) -> Any:
        """Score the next draw, and keep both the first and the best."""
        count, first, best = state
        # Keys that are folded with small numbers serve the rest of a fit.
        own = lax.select(count == 0, key, jax.random.fold_in(key, 2**16 + count))
        new = (candidate := draw(own), score(candidate).astype(jnp.float32))
        return count + 1, select(count == 0, new, first), select(new[1] > best[1], new, best)

    blank = (jax.tree.map(jnp.zeros_like, jax.eval_shape(draw, key)), jnp.float32(-1))
    _, first, best = lax.while_loop(goes_on, try_one, (jnp.int32(0), blank, blank))
    return select(first[1] >= GOOD * best[1], first, best)


def trial_rows(grouping: Grouping) -> int:
    """Return how many rows a draw is tried on. LOMP takes k^2 s operations for each."""
    each = len(grouping.groups) ** 2 * grouping.size
    return int(np.clip(_WORK // each, FEWEST_ROWS, MOST_ROWS))


def trial_labels(grouping: Grouping, rows: Rows) -> tuple[Array, Array]:
    """Pick the labels on which draws are tried, and return them with their weights.

    A missing label takes the commonest class that fits the row's other labels.
    """
    picked, valid = spread_rows(rows.weights, trial_rows(grouping))
    y, weights = rows.y[picked], lax.stop_gradient(rows.weights[picked] * valid)
    if rows.observed is not None:
        possible = compatible(grouping, y, y >= 0, weights.dtype)
        counts = matmul(weights / jnp.max(weights), possible)
        y = group_modes(grouping, possible * (1 + counts[None]))
    return y, weights


def choose_codebook(
    key: Array, draw: Callable[[Array], Codebook], decoder: str, y: Array, weights: Array
) -> tuple[Codebook, Array]:
    """Draw a codebook that decodes the labels y well. Return it, and the share it recovers."""
    form = jax.eval_shape(draw, key)

    def recovered(codebook: Codebook) -> Array:
        """Return the weighted share of the rows whose noiseless code decodes to their labels."""
        codes = matmul(one_hot_groups(form.grouping, y, form.matrix.dtype), codebook.matrix.T)
        right = jnp.all(decode_labels(codebook, codes, decoder, "subset") == y, axis=1)
        return jnp.sum(weights * right) / jnp.sum(weights)

    s, k = form.grouping.size, len(form.grouping.groups)
    work = len(y) * k**2 * s + form.code_size * s**2
    return best_draw(key, draw, recovered, int(np.clip(MOST_DRAWS * _WORK // work, 2, MOST_DRAWS)))


def always_decodes(grouping: Grouping, kind: str, code_size: int | None, decoder: str) -> bool:
    """Tell whether every draw gives every combination back, which leaves nothing to choose."""
    if decoder == "lomp":
        return kind == "orthogonal" and (code_size or grouping.size) >= grouping.size
    freedom = grouping.size - len(grouping.groups)
    return kind != "bernoulli" and (code_size or freedom) >= freedom  # signs can repeat a column


def report_losses(recovered: Any) -> None:
    """Give a notice if any codebook that was kept recovers too few of the training rows."""
    if recovered is not None and not is_traced(recovered) and (share := np.min(recovered)) < LOSSY:
        notify(
            f"even without noise, the codebook gives back the labels of only {max(share, 0):.0%} "
            "of the training rows; decoder='projection' decodes exactly, unless code_size is short"
        )
