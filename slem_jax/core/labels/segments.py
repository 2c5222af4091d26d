"""This module computes on segments of columns, such as each group's or each target's classes.

`sizes` gives the lengths of k consecutive segments, which together fill the s columns.
"""

import itertools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Float, Int, Shaped
from slem_jax.core.linalg import matmul, unfused

IMPOSSIBLE = -1e30  # the logit of a forbidden class; -inf would put NaN in gradients
ZERO = -1e15  # stands for ln 0 where a class is allowed, so that knowing it outranks IMPOSSIBLE
_LEAST = 1e-35  # float32 holds the slope of ln p, and a little more, down to this probability
_FEW_CLASSES = 4  # written out, so few terms fuse into one pass, which beats a batch of products
_FEW_PAIRS = 256  # of a segment and a column; one product for so few compiles far quicker
_FEW_RUNS = 8  # each is traced apart, so with more a gather compiles quicker


def is_possible(logs: Array) -> Array:
    """Tell for each of these logarithms whether no `IMPOSSIBLE` has gone into it."""
    return logs > IMPOSSIBLE / 2


def floored_log(p: Array) -> Array:
    """Return ln p, or `ZERO` where p is too small for the logarithm to have a finite slope."""
    return jnp.where(p < _LEAST, ZERO, jnp.log(jnp.where(p < _LEAST, 1, p)))


def _runs(sizes: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    """Return the first segment, first column, count and size of each run of equal segments."""
    runs, segment, column = [], 0, 0
    for size, members in itertools.groupby(sizes):
        runs.append((segment, column, count := len(list(members)), size))
        segment, column = segment + count, column + count * size
    return runs


def _buckets(sizes: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each size, the numbers of its m segments and their columns, (m, size).

    Segments of one size are handled together, so hundreds of them trace like a few.
    """
    lengths = np.array(sizes)
    starts = np.cumsum(lengths) - lengths
    for size in np.unique(lengths):
        members = np.flatnonzero(lengths == size)
        yield members, starts[members, None] + np.arange(size)


def reduce_segments(fn: Callable[[Array], Array], values: Array, sizes: tuple[int, ...]) -> Array:
    """Reduce (n, s) values to (n, k) by calling `fn`, which reduces a last axis, on segments."""
    # Slices compile and run far quicker than gathers, whose gradients are scatters.
    if len(runs := _runs(sizes)) <= _FEW_RUNS:
        rows = values.shape[0]
        parts = [values[:, at : at + k * size].reshape(rows, k, size) for _, at, k, size in runs]
        return jnp.concatenate([fn(part) for part in parts], axis=1)
    members, columns = zip(*_buckets(sizes))
    parts = [fn(values[:, part]) for part in columns]
    return jnp.concatenate(parts, axis=1)[:, np.argsort(np.concatenate(members))]


def repeat_segments(values: Shaped[Array, "n k"], sizes: tuple[int, ...]) -> Shaped[Array, "n s"]:
    """Give every column its segment's value."""
    if len(runs := _runs(sizes)) <= _FEW_RUNS:
        parts = [jnp.repeat(values[:, at : at + k], size, axis=1) for at, _, k, size in runs]
        return jnp.concatenate(parts, axis=1)
    return values[:, np.repeat(np.arange(len(sizes)), sizes)]


def segment_sums(values: Shaped[Array, "n s"], sizes: tuple[int, ...]) -> Shaped[Array, "n k"]:
    """Return each segment's sum."""
    return reduce_segments(lambda part: unfused(jnp.sum(part, axis=-1)), values, sizes)


def segment_totals(values: Array, sizes: tuple[int, ...]) -> Array:
    """Return, for each column of (n, s) values, the sum of its segment."""
    return repeat_segments(segment_sums(values, sizes), sizes)


def segment_argmax(values: Float[Array, "n s"], sizes: tuple[int, ...]) -> Int[Array, "n k"]:
    """Return the place of each segment's largest value within that segment."""
    return reduce_segments(lambda part: jnp.argmax(part, axis=-1).astype(jnp.int32), values, sizes)


def segment_logsumexp(values: Float[Array, "n s"], sizes: tuple[int, ...]) -> Float[Array, "n k"]:
    """Return each segment's log-sum-exp."""
    return reduce_segments(lambda part: jax.nn.logsumexp(part, axis=-1), values, sizes)


def segment_log_softmax(values: Float[Array, "n s"], sizes: tuple[int, ...]) -> Float[Array, "n s"]:
    """Normalise logits within each segment."""
    if len(runs := _runs(sizes)) <= _FEW_RUNS:
        rows = values.shape[0]
        parts = (values[:, at : at + k * size].reshape(rows, k, size) for _, at, k, size in runs)
        logs = [jax.nn.log_softmax(p).reshape(rows, p.shape[1] * p.shape[2]) for p in parts]
        return jnp.hstack(logs)
    return values - repeat_segments(segment_logsumexp(values, sizes), sizes)


def log_normalisers(
    logits: Float[Array, "n s"], offsets: Float[Array, "c s"], sizes: tuple[int, ...]
) -> Float[Array, "n c"]:
    """Sum the segments' log-sum-exps of logits + offsets, for each row and each of c offsets.

    The sums of exponentials are products of two matrices, so no (n, c, s) array is held. The
    offsets must be moderate.
    """
    if len(sizes) * sum(sizes) <= _FEW_PAIRS:
        top = reduce_segments(lambda part: jnp.max(part, axis=-1), lax.stop_gradient(logits), sizes)
        owners = np.repeat(np.eye(len(sizes), dtype=logits.dtype), sizes, axis=0)
        tilts = (jnp.exp(offsets).T[:, :, None] * owners[:, None]).reshape(len(owners), -1)
        logs = jnp.log(matmul(jnp.exp(logits - repeat_segments(top, sizes)), tilts))
        logs = logs.reshape(logits.shape[0], len(offsets), len(sizes))
        return jnp.sum(logs + top[:, None], axis=2)
    total = jnp.zeros((), logits.dtype)
    for _, columns in _buckets(sizes):
        (count, size), start = columns.shape, columns[0, 0]
        in_a_row = columns[-1, -1] - start + 1 == columns.size
        own = slice(start, start + columns.size) if in_a_row else columns.ravel()
        part = logits[:, own].reshape(logits.shape[0], count, size)
        top = lax.stop_gradient(jnp.max(part, axis=2, keepdims=True))
        odds, tilts = jnp.exp(part - top), jnp.exp(offsets[:, own].reshape(-1, count, size))
        if size <= _FEW_CLASSES:
            sums = sum(odds[:, None, :, k] * tilts[None, :, :, k] for k in range(size))
        else:
            sums = jnp.einsum("ngk,cgk->ncg", odds, tilts, precision=lax.Precision.HIGHEST)
        total += jnp.sum(jnp.log(sums), axis=2) + jnp.sum(top, axis=1)
    return total


def project_on_simplices(values: Array, sizes: tuple[int, ...], allowed: Array) -> Array:
    """Return the nearest point whose segments are distributions over the `allowed` columns.

    `values` is (n, s), and `allowed` is an (s,) mask.
    """

    def threshold(part: Array) -> Array:
        """Return the amount to take off each segment so that its positive entries sum to 1."""

        # Michelot's algorithm: drop what lies under the threshold until nothing does. It needs
        # no sort, and the support it finds is all that the gradient needs from the loop.
        def level(entries: Array, support: Array) -> Array:
            """Return the threshold at which the entries in `support` sum to 1."""
            total = jnp.sum(jnp.where(support, entries, 0), axis=-1)
            return (total - 1) / jnp.sum(support, axis=-1, dtype=entries.dtype)

        def shrink(state: tuple[Array, Array]) -> tuple[Array, Array]:
            """Drop the entries under the threshold, and tell whether there were any."""
            support, _ = state
            kept = support & (fixed >= level(fixed, support)[..., None])
            return kept, jnp.any(kept != support)

        fixed = lax.stop_gradient(part)
        support, _ = lax.while_loop(lambda state: state[1], shrink, (fixed > -jnp.inf, True))  # type: ignore[arg-type]
        return level(part, support)

    masked = jnp.where(allowed[None], values, -jnp.inf)
    # With each segment's largest value at 0, a huge input cannot round the total of 1 away.
    top = reduce_segments(lambda part: jnp.max(part, axis=-1), lax.stop_gradient(masked), sizes)
    masked = masked - repeat_segments(top, sizes)
    thresholds = reduce_segments(threshold, masked, sizes)
    return jnp.maximum(masked - repeat_segments(thresholds, sizes), 0)
