"""These functions find the clusters of rows that must stay together in any inner split.

A cluster is one of the user's groups of rows or, if there are none, a row and its copies.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Int
from slem_jax.core.hashing import mix
from slem_jax.core.programs import program
from slem_jax.core.rows import Rows, spread_rows

_PAIRS = 1024  # of rows, which give each column's chance of a tie to within a few percent
_FEW_DISTINCT = 32  # so few are a small domain, which pairs of rows cannot measure
_MOST_CONFLICTS = 0.05  # of the repeated features; where more have new labels, they are new draws


def first_copies(values: Array, used: Array) -> Array:
    """Return, for each row of the (n, d) values, the index of the first `used` row that equals it.

    A row that is not `used` gets its own index.
    """
    if jnp.issubdtype(values.dtype, jnp.floating):
        values = jnp.where(jnp.isnan(values), jnp.inf, values)
        bits = lax.bitcast_convert_type(values, jnp.uint32).reshape(len(values), -1)
    else:
        bits = values.astype(jnp.uint32)
    # Rows are compared by 64 bits of hash.
    salts = (mix(seed, jnp.arange(bits.shape[1]))[None] for seed in (1, 2))
    hashes = [jnp.sum(mix(salt, bits), axis=1, dtype=jnp.uint32) for salt in salts]
    index = jnp.arange(len(values), dtype=jnp.int32)
    unused, low, high, order = lax.sort((~used, *hashes, index), num_keys=4, is_stable=False)
    new = (low != jnp.roll(low, 1)) | (high != jnp.roll(high, 1)) | unused
    return index.at[order].set(order[lax.cummax(jnp.where(new, index, 0))])


def find_originals(rows: Rows) -> Int[Array, "n"]:
    """Return the index of each row's original: the first row with the same features and labels.

    Where chance alone would repeat rows, each row is its own original. Among a few binary features
    every row has twins, and so will new rows: those are no copies. Nor are twins that often differ
    in their labels. If only the agreeing ones were held out together, a row would be predicted from
    just those that contradict it.
    """
    x, used = rows.x, rows.weights > 0
    picked, valid = spread_rows(rows.weights, _PAIRS)
    partners = (mix(3, jnp.arange(len(picked))) >> 1).astype(jnp.int32) % jnp.sum(valid)
    own, other = x[picked], x[picked[partners]]
    equal = (own == other) | (jnp.isnan(own) & jnp.isnan(other))
    pairs = (valid & ~jnp.all(equal, axis=1))[:, None]
    chances = jnp.sum(equal & pairs, axis=0) / jnp.maximum(jnp.sum(pairs), 1)
    by_chance = (jnp.sum(used) * jnp.prod(chances) > 1) | ~jnp.any(pairs)
    # One column of whole numbers is a category, and a category is meant to repeat.
    varies = jnp.any(~equal & pairs, axis=0)
    by_chance |= (jnp.sum(varies) == 1) & ~jnp.any(varies[None] & (own % 1 > 0))

    index, twins = jnp.arange(len(x), dtype=jnp.int32), first_copies(x, used)
    first = first_copies(jnp.hstack([twins[:, None], rows.y]), used)
    by_chance |= jnp.sum(used & (first == index)) < _FEW_DISTINCT
    conflicts = (twins != index) & (first == index)
    by_chance |= jnp.sum(conflicts) > _MOST_CONFLICTS * jnp.sum(twins != index)
    return jnp.where(by_chance, index, first)


def number_clusters(rows: Rows, originals: Array | None = None) -> Int[Array, "n"]:
    """Return each row's cluster, numbered from 0 among the rows that have weight.

    Clusters of copies are numbered in the order of the rows. The user's groups are numbered by what
    they hold, the largest first, so that neither their names nor their places in the table matter.
    `originals` is the result of `find_originals`, if the caller has it already.
    """
    used, index = rows.weights > 0, jnp.arange(len(rows.x), dtype=jnp.int32)
    if rows.groups is None:
        originals = find_originals(rows) if originals is None else originals
        return (jnp.cumsum(used & (originals == index), dtype=jnp.int32) - 1)[originals]
    leaders = first_copies(rows.groups[:, None], used)
    hashes = jnp.sum(mix(mix(1, jnp.arange(rows.y.shape[1]))[None], rows.y), 1, dtype=jnp.uint32)
    sums = jnp.sum(jnp.nan_to_num(lax.stop_gradient(rows.x)), axis=1)
    sizes = jax.ops.segment_sum(used.astype(jnp.int32), leaders, len(index))
    by_features = jax.ops.segment_max(sums, leaders, len(index))
    by_labels = jax.ops.segment_sum(hashes, leaders, len(index))
    return jnp.argsort(jnp.lexsort((by_features, by_labels, -sizes))).astype(jnp.int32)[leaders]


_number_clusters, _find_originals = program()(number_clusters), program()(find_originals)


def originals_on_host(rows: Rows) -> np.ndarray:
    """Run `find_originals` as one program, and return a NumPy array."""
    return np.asarray(_find_originals(rows, work="light"))


def clusters_on_host(rows: Rows) -> np.ndarray:
    """Run `number_clusters` as one program, and return a NumPy array."""
    return np.asarray(_number_clusters(rows, work="light"))


def split_on_host(
    random: np.random.Generator, clusters: np.ndarray, count: int
) -> list[np.ndarray]:
    """Split the rows at random, and return the indices of those drawn and of the rest.

    `clusters` holds each row's cluster. Whole clusters are drawn until they have `count` rows, but
    the last is never drawn unless it is the only one, or each cluster is a single row.
    """
    order = random.permutation(clusters.max() + 1)
    places = np.argsort(order)[clusters]
    shuffled = np.argsort(places, kind="stable")
    ends = np.cumsum(np.bincount(places))
    end = ends[min(int(np.searchsorted(ends, count)), max(len(ends) - 2, 0))] if count else 0
    return np.split(shuffled, [count if len(ends) == len(clusters) else end])
