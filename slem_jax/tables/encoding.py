"""This module adds to a table's columns the flags for gaps, and codes for words and categories."""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from slem_jax.core.clusters import number_clusters
from slem_jax.core.devices import is_eager, training_size
from slem_jax.core.hashing import mix
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import program
from slem_jax.core.pytree import is_traced, pytree, static
from slem_jax.core.rows import Rows, add_by_cell, with_mean_one
from slem_jax.features import Moments

FOLDS = 5  # each is a pass over the rows; with fewer, a row's effects would be noisier
MOST_EFFECTS = 32  # with more classes, an item's effects on them are projected to so many
SMOOTHING = 5.0  # rows' worth of no effect, added to each item's


@dataclasses.dataclass(frozen=True)
class Items:
    """A column of text, tags or a large category is stored as the numbers of its items.

    Each row has `slots` numbers in `range(size)`, padded with NaN. The `flags` most frequent items
    also get an indicator column.
    """

    slots: int
    size: int
    flags: int


@dataclasses.dataclass(frozen=True)
class Encoder:
    """An encoder says which columns of a coded table a fit must flag or encode.

    Attributes:
        width: The number of columns.
        gappy: The columns that get a flag for their gaps.
        items: The first column of each run of item numbers, with its `Items`.
    """

    width: int
    gappy: tuple[int, ...]
    items: tuple[tuple[int, Items], ...]

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """These columns pass through as they are."""
        taken = [start + slot for start, items in self.items for slot in range(items.slots)]
        return np.setdiff1d(np.arange(self.width), np.array(taken, int))

    def sources(self, space: LabelSpace) -> np.ndarray:
        """Return, for each column of the result, the column of x that it comes from."""
        effects = min(sum(space.classes), MOST_EFFECTS) + 1
        runs = [[start] * (min(i.flags, i.size) + effects) for start, i in self.items]
        return np.concatenate([self.kept, self.gappy, *runs]).astype(int)

    def fit(self, rows: Rows, space: LabelSpace) -> tuple["Encoding", Rows]:
        """Learn the encoding, and encode these rows.

        A training row gets the effects that the other folds give, or it would see its own labels.
        Its copies, or its group, lie in its fold.
        """
        count, eager = len(rows.x), is_eager() and not is_traced(rows)
        padded = rows.padded(training_size(count)) if eager else rows
        encoding, x = _fit(self, padded, space, work="medium" if self.items else "once")
        return encoding, rows._replace(x=np.asarray(x)[:count] if eager else x)  # type: ignore[arg-type]

    def fit_stream(self, columns: Moments) -> tuple["Encoding", Moments]:
        """Return an encoding that only flags gaps, since a stream has no text; and its moments."""
        return Encoding((), (), self), columns.flagged(np.array(self.gappy))


@pytree
class Encoding:
    """An encoding is what an `Encoder` has learned from the training rows.

    Attributes:
        common: For each run of items, the numbers of those that get a flag.
        effects: For each run of items, a table with a row for each item. The row holds the item's
            shift of the class shares, and then ln(1 + its number of rows).
        encoder: The columns that it applies to.
    """

    common: tuple[Array, ...]
    effects: tuple[Array, ...]
    encoder: Encoder = static()

    def __call__(self, x: Array) -> Array:
        """Encode new rows, with the effects that all the training rows gave."""
        numbers = _numbers(self.encoder, x)
        return self.beside(x, [_add_up(table, own) for table, own in zip(self.effects, numbers)])

    def beside(self, x: Array, effects: list[Array]) -> Array:
        """Set the kept columns, the flags and these effects of each row side by side."""
        encoder = self.encoder
        parts = [x[:, encoder.kept] if encoder.items else x]
        parts.append(jnp.isnan(x[:, np.array(encoder.gappy, int)]))
        runs = zip(_numbers(encoder, x), self.common, self.effects, effects)
        for own, common, table, effect in runs:
            count = len(common)
            places = jnp.full(len(table) + 1, count).at[common].set(jnp.arange(count))[own]
            rows = jnp.arange(x.shape[0])[:, None]
            flags = jnp.zeros((x.shape[0], count + 1), bool).at[rows, places].set(True)
            parts += [flags[:, :count], effect]
        return jnp.hstack([part.astype(x.dtype) for part in parts])


def _numbers(encoder: Encoder, x: Array) -> list[Array]:
    """Return the (n, slots) numbers of each run of items, with its `size` for an empty slot."""
    runs = [(x[:, start : start + items.slots], items.size) for start, items in encoder.items]
    return [jnp.nan_to_num(run, nan=size).astype(jnp.int32) for run, size in runs]


def _add_up(effects: Array, numbers: Array) -> Array:
    """Sum the effects of each row's items, on a scale that does not grow with their number."""
    table = jnp.pad(effects, ((0, 1), (0, 0)))
    start = jnp.zeros((numbers.shape[0], table.shape[1]), table.dtype)
    total = lax.scan(lambda total, slot: (total + table[slot], None), start, numbers.T)[0]
    count = jnp.sum(table[:, -1][numbers] > 0, axis=1, keepdims=True, dtype=table.dtype)
    return total * lax.rsqrt(jnp.maximum(count, 1))


@program("encoder", "space")
def _fit(encoder: Encoder, rows: Rows, space: LabelSpace) -> tuple[Encoding, Array]:
    """Learn the items' effects, and encode each row with those of the other folds."""
    used, dtype = rows.weights > 0, rows.x.dtype
    weights = with_mean_one(rows.weights)
    one_hot, known = one_hot_classes(space, rows.y, dtype), (rows.y >= 0)[:, class_layout(space)[0]]
    shares = matmul(weights, one_hot) / jnp.maximum(matmul(weights, known.astype(dtype)), 1e-9)
    shifts = (one_hot - shares[None]) * known
    if (classes := shifts.shape[1]) > MOST_EFFECTS:
        bits = mix(5, jnp.arange(classes * MOST_EFFECTS)).reshape(classes, -1) & 1
        shifts = matmul(shifts, 2 * bits.astype(dtype) - 1)
    shifts = jnp.hstack([shifts, jnp.ones_like(shifts[:, :1])])
    units = 1 + number_clusters(rows)
    folds = jnp.where(used, (mix(7, units) % FOLDS).astype(jnp.int32), FOLDS)

    def learn(numbers: Array, items: Items) -> tuple[Array, Array, Array]:
        """Return one run's commonest items, its table of effects, and each row's own effects."""

        def without(state: tuple[Array, Array], fold: Array) -> tuple[tuple[Array, Array], None]:
            """Learn the effects without one fold, and give them to that fold's rows."""
            counted = shifts * (weights * (folds != fold))[:, None]

            def add(sums: Array, slot: Array) -> tuple[Array, None]:
                """Add each row's shifts to the sums of its item in one slot."""
                return add_by_cell(sums, slot, counted), None

            sums = lax.scan(add, jnp.zeros((items.size + 1, shifts.shape[1]), dtype), numbers.T)[0]
            counts = sums[:-1, -1:]
            table = jnp.hstack([sums[:-1, :-1] / (counts + SMOOTHING), jnp.log1p(counts)])
            own = jnp.where((folds == fold)[:, None], _add_up(table, numbers), state[1])
            return (table, own), None

        blank = (jnp.zeros((items.size, shifts.shape[1]), dtype), jnp.zeros_like(shifts))
        table, own = lax.scan(without, blank, jnp.arange(FOLDS + 1))[0]
        return lax.top_k(table[:, -1], min(items.flags, items.size))[1], table, own

    fits = [learn(own, items) for own, (_, items) in zip(_numbers(encoder, rows.x), encoder.items)]
    encoding = Encoding(tuple(fit[0] for fit in fits), tuple(fit[1] for fit in fits), encoder)
    return encoding, encoding.beside(rows.x, [fit[2] for fit in fits])
