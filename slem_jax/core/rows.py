"""This module holds `Rows`, the training rows, and the functions that work on rows.

They spread rows over devices, work through them in blocks of bounded size, and pick an even sample
of them. They also check the rows' weights and take out their scale, since only their ratios count.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from slem_jax.core import Array, Float
from slem_jax.core.checks import as_array, is_key
from slem_jax.core.devices import is_eager, platform, repeat_row
from slem_jax.core.hashing import mix
from slem_jax.core.pytree import is_traced, numpy_for

AXIS = "slem_devices"
BLOCK_ELEMENTS = 2**21  # on a CPU, to stay in its cache
_DEVICE_BLOCK_ELEMENTS = 2**26  # an accelerator needs larger products to be kept busy
_EXACT_ROWS = 2**15  # a float32 sum of so many terms in turn keeps about four digits
_FEW_VALUES = 512  # comparing with so many costs less than compiling a search
_MOST_DOUBLINGS = 120  # a power of two past this is no normal float32
_TRIFLE = 1e-12  # changes no float32 sum, and its square does not underflow


class Rows(NamedTuple):
    """This tuple holds n training rows, each with d features and a label for each of q targets.

    Attributes:
        x: The features, (n, d).
        y: The labels, as classes numbered from 0, (n, q).
        weights: The rows' weights, (n,). A row of weight 0 is padding, and must change nothing.
            When a method's `train` gets them, the others have a mean of 1.
        observed: A mask, (n, q), that is False where a label is missing; there y is -1. It is None
            if no label is missing.
        groups: An integer for each row, (n,), or None. Rows that share one must stay together in
            any inner split.
    """

    x: Array
    y: Array
    weights: Array
    observed: Array | None = None
    groups: Array | None = None

    def take(self, index: Any) -> "Rows":
        """Return some of the rows.

        Args:
            index: The rows to keep, as indices (m,), a boolean mask (n,) or a slice.
        """
        return jax.tree.map(lambda part: part[index], self)

    def padded(self, size: int) -> "Rows":
        """Lengthen the rows, on the host, with copies of the first that have no weight.

        Args:
            size: The number of rows in the result, at least n.
        """
        rows = repeat_row(self, size)
        return rows._replace(weights=rows.weights * (np.arange(size) < len(self.x)))

    def complete(self) -> "Rows":
        """Return the rows that have every label. This runs on the host, so it cannot be traced."""
        if self.observed is None:
            return self
        return self._replace(observed=None).take(np.asarray(self.observed).all(axis=1))


def flat_mesh(mesh: Mesh) -> Mesh:
    """Return a mesh that has all the devices of `mesh` along one axis."""
    return Mesh(mesh.devices.reshape(-1), (AXIS,), axis_types=(AxisType.Auto,))


def replicate(tree: Any, mesh: Mesh | None) -> Any:
    """Copy a tree that every process holds to all the devices of `mesh`."""
    if mesh is None:
        return tree
    sharding = NamedSharding(flat_mesh(mesh), PartitionSpec())
    if not is_eager():
        return _constrain(tree, sharding)

    def place(leaf: Any) -> Array:
        """Put a whole copy of one leaf on each device."""
        if isinstance(leaf, jax.Array) and leaf.sharding == sharding:
            return leaf
        if is_key(leaf):
            data = place(jax.random.key_data(leaf))
            return jax.random.wrap_key_data(data, impl=jax.random.key_impl(leaf))
        # `device_put` cannot reach other processes' devices, so each process fills its own.
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(whole.shape, sharding, lambda index: whole[index])

    return jax.tree.map(place, tree)


def shard_rows(rows: Any, mesh: Mesh | None) -> Any:
    """Give each device of `mesh` only its share of the rows, padded with zeros to equal shares."""
    if mesh is None:
        return rows
    sharding = NamedSharding(flat_mesh(mesh), PartitionSpec(AXIS))
    if not is_eager():  # traced rows are padded only where they are used
        return replicate(rows, mesh) if _count(rows) % mesh.size else _constrain(rows, sharding)
    share = -(-_count(rows) // mesh.size)

    def place(leaf: Any) -> Array:
        """Spread one leaf's rows over the devices."""
        spread = isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) == mesh.size
        if spread and len(leaf) % mesh.size == 0:
            return jax.device_put(leaf, sharding)
        whole = np.asarray(leaf)

        def own(index: Any) -> np.ndarray:
            """Return one device's rows, padded with zeros to a full share."""
            part = whole[index]
            return np.pad(part, [(0, share - len(part))] + [(0, 0)] * (part.ndim - 1))

        return jax.make_array_from_callback((share * mesh.size, *whole.shape[1:]), sharding, own)

    return jax.tree.map(place, rows)


def _constrain(tree: Any, sharding: NamedSharding) -> Any:
    """Lay out a tree's arrays inside a transformation.

    `device_put` takes them off any other mesh. The constraint tells jit which devices the program
    is for, which it could not know if none of its arguments were on them.
    """
    return lax.with_sharding_constraint(jax.device_put(tree, sharding), sharding)


def gather(tree: Any) -> Any:
    """Inside `rows_over`, give every device, and so every process, the whole result."""
    return lax.with_sharding_constraint(tree, PartitionSpec()) if _is_sharded() else tree


def rows_over(mesh: Mesh | None) -> contextlib.AbstractContextManager:
    """Return a scope in which `map_rows` and `sum_rows` share the rows among a mesh's devices."""
    if mesh is None:
        return contextlib.nullcontext()
    return jax.sharding.use_abstract_mesh(flat_mesh(mesh).abstract_mesh)


def pad_rows(rows: Any, count: int) -> Any:
    """Append zero rows to every leaf, up to `count`."""
    return jax.tree.map(lambda a: jnp.pad(a, [(0, count - len(a))] + [(0, 0)] * (a.ndim - 1)), rows)


def map_rows(fn: Callable[..., Any], rows: Any, width: int, *shared: Any) -> Any:
    """Apply `fn(block, *shared)` to the rows block by block, and join the results.

    `fn` must treat each row on its own. It holds about `width` numbers for a row, which sets the
    size of the blocks. Under a mesh, JAX cannot index an array that `fn` closes over, so such an
    array must be among the `shared` pytrees.
    """
    count = _count(rows)
    if jax.export.is_symbolic_dim(count):
        return fn(rows, *shared)

    def local(share: Any, shared: tuple) -> Any:
        """Apply `fn` to one device's share of the rows."""
        blocks = _split(share, width)
        if _count(blocks) == 1:
            return fn(share, *shared)
        mapped = lax.map(lambda block: fn(block, *shared), blocks)
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: _count(share)], mapped)

    if not _is_sharded():
        return local(rows, shared)
    return jax.tree.map(lambda a: a[:count], _on_devices(local, rows, shared, PartitionSpec(AXIS)))


def sum_rows(fn: Callable[..., Any], rows: Any, width: int, *shared: Any) -> Any:
    """Add up `fn` over blocks of rows. Rows of zeros, which pad the blocks, must add nothing.

    The arguments are those of `map_rows`.
    """

    def local(share: Any, shared: tuple) -> Any:
        """Add up `fn` over one device's share of the rows."""
        blocks = _split(share, width)
        if _count(blocks) == 1:
            return fn(share, *shared)
        shapes = jax.eval_shape(fn, jax.tree.map(lambda a: a[0], blocks), *shared)
        zero = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)

        def add(total: Any, block: Any) -> tuple[Any, None]:
            """Add one block's result to the total."""
            return jax.tree.map(jnp.add, total, fn(block, *shared)), None

        return lax.scan(add, zero, blocks)[0]

    if not _is_sharded():
        return local(rows, shared)
    return _on_devices(lambda *own: lax.psum(local(*own), AXIS), rows, shared, PartitionSpec())


def add_by_cell(totals: Array, cells: Any, amounts: Array) -> Array:
    """Return `totals.at[cells].add(amounts)`, where `cells` and `amounts` run over the rows.

    One scatter of floats stalls once its sums dwarf the amounts, so many rows go by blocks.
    """
    if len(amounts) <= _EXACT_ROWS:
        return totals.at[cells].add(amounts)
    blocks = -(-len(amounts) // _EXACT_ROWS)
    padded = pad_rows((cells, amounts), blocks * _EXACT_ROWS)
    parts = jax.tree.map(lambda a: a.reshape(blocks, _EXACT_ROWS, *a.shape[1:]), padded)

    def add(totals: Array, block: Any) -> tuple[Array, None]:
        """Scatter one block's amounts into zeros, and add those sums to the totals."""
        # Without the barrier, XLA would fold this back into one scatter.
        own = lax.optimization_barrier(jnp.zeros_like(totals).at[block[0]].add(block[1]))
        return totals + own, None

    return lax.scan(add, totals, parts)[0]


def spread_rows(weights: Array, count: int, key: Array | None = None) -> tuple[Array, Array]:
    """Pick one row at random from each of `count` equal stretches of the rows.

    A plain stride would resonate with rows in a regular order. Rows are picked by their rank among
    those of positive weight, so a zero weight picks exactly what dropping the row would. The `key`
    is a PRNG key or a seed for `mix`. Without one the draw is fixed.

    Returns:
        The indices of min(count, n) rows, and a mask that is False for those that are only padding,
        as some are where too few rows have weight.
    """
    used_so_far = jnp.cumsum(weights > 0, dtype=jnp.int32)
    every = jnp.arange(len(weights), dtype=jnp.int32)
    ranks = every if count >= len(weights) else spread_ranks(used_so_far[-1], count, key)
    valid = ranks < used_so_far[-1]
    return count_below(used_so_far, jnp.where(valid, ranks, 0) + 1), valid


def count_below(ordered: Array, values: Array, side: str = "left") -> Array:
    """Count the `ordered` entries that lie below each value, as `searchsorted` does.

    If there are few entries, each value is compared with them all, which compiles to no loop.
    """
    method = "compare_all" if len(ordered) <= _FEW_VALUES else "scan"
    return jnp.searchsorted(ordered, values, side, method=method)


def spread_ranks(used: Any, count: int, key: Array | None) -> Array:
    """Return the `count` ranks that `spread_rows` picks among `used` rows of positive weight."""
    used = jnp.maximum(used, count).astype(jnp.int32)
    slots = jnp.arange(count + 1, dtype=jnp.int32)
    # slots * rest // count, whose product would overflow: a float comes near, and integers that
    # wrap around give the exact remainder.
    rest = used % count
    near = (slots.astype(jnp.float32) * (rest / count).astype(jnp.float32)).astype(jnp.int32)
    edges = slots * (used // count) + near + (slots * rest - near * count) // count
    if key is None or not is_key(key):
        bits = mix(1 if key is None else key, slots[1:])
        return edges[:-1] + (bits >> 1).astype(jnp.int32) % jnp.diff(edges)
    return jax.random.randint(key, (count,), edges[:-1], edges[1:], jnp.int32)


def _count(rows: Any) -> int:
    """Return the length of the leaves' first axis."""
    return jax.tree.leaves(rows)[0].shape[0]


def _split(rows: Any, width: int) -> Any:
    """Reshape each leaf to (blocks, rows of a block, ...), with zero rows as padding at the end."""
    count = _count(rows)
    elements = BLOCK_ELEMENTS if platform() == "cpu" else _DEVICE_BLOCK_ELEMENTS
    blocks = max(1, -(-count // max(1, elements // width)))
    size = -(-count // blocks)
    padded = pad_rows(rows, blocks * size)
    return jax.tree.map(lambda a: a.reshape(blocks, size, *a.shape[1:]), padded)


def _is_sharded() -> bool:
    """Tell whether this code runs inside `rows_over` a mesh."""
    return AXIS in jax.sharding.get_abstract_mesh().auto_axes


def _on_devices(fn: Callable[..., Any], rows: Any, shared: tuple, out: PartitionSpec) -> Any:
    """Run `fn` on each device's share of the zero-padded rows. `out` lays out the result."""
    devices = jax.sharding.get_abstract_mesh().size
    padded = pad_rows(rows, -(-_count(rows) // devices) * devices)
    given = (PartitionSpec(AXIS), PartitionSpec())
    return jax.shard_map(fn, in_specs=given, out_specs=out, check_vma=False)(padded, shared)


def as_weights(weights: Any, count: int, dtype: Any, relative: bool = False) -> Any:
    """Check the weights of `count` rows, and return them in `dtype`. None gives all ones.

    If `relative`, they may come back on another scale.
    """
    if weights is None:
        return np.ones(count, dtype)
    weights = as_array(weights, "weights")
    if weights.shape != (count,):
        raise ValueError(f"weights must have shape ({count},), one a row, not {weights.shape}")
    if is_traced(weights):
        return (near_one(weights) if relative else weights).astype(dtype)
    given = np.asarray(weights)
    if (bad := ~np.isfinite(given) | (given < 0)).any():
        row = int(bad.argmax())
        raise ValueError(f"weights must be finite and not negative; row {row} has {given[row]}")
    if not given.any():
        raise ValueError("every weight is zero, so there is nothing to learn from")
    given = near_one(given) if relative else given
    limits, largest = np.finfo(dtype), float(given.max())
    if not float(limits.tiny) <= largest <= float(limits.max) / count:
        raise ValueError(
            f"{limits.dtype} cannot carry weights of {largest:.2g}; divide by their mean"
        )
    return given.astype(dtype)


def near_one(weights: Any) -> Any:
    """Scale weights so that the largest is near 1, and their sums neither overflow nor vanish.

    The factor is a power of two, which rounds nothing.
    """
    if is_traced(weights):
        weights = weights.astype(jnp.result_type(weights, np.float32))
        doublings = jnp.frexp(jax.lax.stop_gradient(jnp.max(weights, initial=0)))[1] - 1
        doublings = jnp.clip(doublings, -_MOST_DOUBLINGS, _MOST_DOUBLINGS)
        return weights * jnp.ldexp(jnp.ones((), weights.dtype), -doublings)
    weights = np.asarray(weights, np.result_type(weights.dtype, np.float32))
    return np.ldexp(weights, 1 - np.frexp(weights.max(initial=0))[1])


def effective_share(weights: Float[Array, "n q"]) -> Float[Array, "1 q"]:
    """Return Kish's effective number of rows as a share of the actual one, for each column.

    The effective number is (sum w)^2 / sum w^2, and the actual one counts the positive weights.
    """
    rows = jnp.sum(weights > 0, axis=0, keepdims=True, dtype=weights.dtype)
    total, squares = (jnp.sum(part, axis=0, keepdims=True) for part in (weights, weights**2))
    return total**2 / jnp.where(rows > 0, rows * squares, 1)


def with_mean_one(weights: Any) -> Any:
    """Scale weights so that the positive ones have a mean of 1. Equal ones become exactly 1."""
    xp = numpy_for(weights)
    weights = near_one(weights)
    weights = weights / xp.maximum(xp.max(weights), 1)
    count = xp.sum(weights > 0, dtype=weights.dtype)
    return weights * (count / xp.maximum(xp.sum(weights), 1))


@jax.custom_jvp
def lift_zeros(weights: Float[Array, "n"]) -> Float[Array, "n"]:
    """Return the weights as they are, except that each 0 becomes tiny under differentiation.

    The ridge solvers work with square roots of the weights, and skip the rows that have none.
    Neither has a usable slope at exactly 0. At a weight too small to change the result, the same
    code gives the true one.
    """
    return jnp.asarray(weights)


@lift_zeros.defjvp
def _lifted(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Raise each weight of 0 to `_TRIFLE`, and pass the tangents on as they are."""
    return primals[0] + _TRIFLE * (primals[0] == 0).astype(primals[0].dtype), tangents[0]
