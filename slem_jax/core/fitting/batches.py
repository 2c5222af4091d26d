"""`Batches` gives training rows that are read again for each pass, and not held all at once."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import jax
import numpy as np
import scipy.sparse

from slem_jax.core.checks import as_codes, as_features, refuse_blank
from slem_jax.core.devices import require_memory, round_rows
from slem_jax.core.fitting.problem import Preparation
from slem_jax.core.labels.space import LabelSpace, as_labels, check_rules
from slem_jax.core.rows import Rows, as_weights
from slem_jax.features import Moments

BLOCK_CELLS, BLOCK_ROWS = 2**23, 2**16  # 32 MiB of features, which dwarf the cost of a call


@dataclasses.dataclass(frozen=True)
class Survey:
    """A survey holds what the first pass finds out about the rows of positive weight.

    Attributes:
        count: The number of those rows.
        columns: The weighted moments of their features.
        space: The label space, as it was given or as the labels show it.
        dtype: The float type of the fit, which is that of the first batch.
        partly_labelled: Whether any label is missing.
    """

    count: int
    columns: Moments
    space: LabelSpace
    dtype: np.dtype
    partly_labelled: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Batches:
    """This class gives `fit` rows that can be read more than once, in the same order.

    `SLEM` with `NystromRidge` or `LinearRidge` holds one block of them at a time. Any other method
    gathers them first, if they fit. `read_batches` gives the batches of a file.

    Attributes:
        source: A list of `(x, y)` or `(x, y, weights)`, or a function that starts an iterator of
            them. In a batch of m rows, x is (m, d), y is (m, q) and the weights are (m,). Batches
            may differ in size, and x may be sparse.
        space: The label space. By default it is read from the batches.

    >>> batches = Batches(lambda: ((x[i : i + 20], y[i : i + 20]) for i in (0, 20, 40)))
    >>> sj.fit(sj.SLEM(regressor=sj.LinearRidge()), key, batches).n_features
    4
    """

    source: Callable[[], Iterable[tuple]] | Iterable[tuple]
    space: LabelSpace | None = None
    coded: ClassVar[bool] = False
    """This is True if we coded the rows: a column may be empty, and -1 in y is a missing label."""

    @property
    def preparation(self) -> Preparation:
        """Return the steps that prepare the features before a method sees them."""
        return Preparation()

    def __post_init__(self) -> None:
        """Refuse a source that can be read only once."""
        if isinstance(self.source, Iterator):
            raise TypeError(
                "an iterator can be read only once, and a fit makes several passes; give a list, "
                "or a function that starts the iterator"
            )

    def _read(self) -> Iterator[Rows]:
        """Read the source once, and yield the pieces of each batch. An error names its batch."""
        for index, batch in enumerate(self.source() if callable(self.source) else self.source):
            try:
                if not _is_batch(batch):
                    raise ValueError("each batch must be (x, y) or (x, y, weights)")
                yield from self._pieces(*batch)
            except ValueError as error:
                raise ValueError(f"batch {index}: {error}") from error

    def _pieces(self, x: Any, y: Any, weights: Any = None) -> Iterator[Rows]:
        """Check a batch, and yield dense pieces of bounded size, without rows of zero weight."""
        x = x.tocsr() if scipy.sparse.issparse(x) else np.asarray(x)
        y = np.asarray(as_codes(y, "y"))
        weights = np.ones(len(y)) if weights is None else np.asarray(weights)
        if x.ndim != 2:
            raise ValueError(f"x must be (rows, features), not {x.shape}; flatten each row")
        if not x.shape[0] == len(y) == len(weights):
            raise ValueError(f"x {x.shape}, y {y.shape} and any weights must have the same rows")
        for start in range(0, len(y), size := block_rows(x.shape[1])):
            span = slice(start, start + size)
            if weights[span].any():
                dense = as_features(x[span], missing=True)
                rows = Rows(dense, y[span], as_weights(weights[span], len(dense), np.float64))
                yield rows if rows.weights.all() else rows.take(rows.weights > 0)

    @functools.cached_property
    def survey(self) -> Survey:
        """Make the first pass, which checks the rows, and return its `Survey`, which is cached."""
        count, columns = 0, None
        ends: Any = None
        for rows in self._read():
            if columns is None:
                shapes, dtype, ends = (rows.x.shape[1:], rows.y.shape[1:]), rows.x.dtype, rows.y[:1]
            if (rows.x.shape[1:], rows.y.shape[1:]) != shapes:
                raise ValueError("every batch must have the same features and targets as the first")
            if isinstance(self.space, LabelSpace) and self.space.rules:
                as_labels(np.maximum(rows.y, 0), self.space)
                check_rules(self.space, rows.y, "the batches", count)
            count, columns = count + len(rows.x), Moments.of(rows.x, rows.weights).merged(columns)
            both = np.concatenate([ends, rows.y])
            ends = np.stack([both.min(axis=0), both.max(axis=0)])
        if columns is None:
            raise ValueError("the batches hold no row of positive weight")
        if not self.coded:
            refuse_blank(np.where(columns.weight > 0, 0, np.nan)[None])
        lacking = self.coded and ends.min() == -1
        _, space = as_labels(np.maximum(ends, 0) if lacking else ends, self.space)
        return Survey(count, columns, space, dtype, lacking)

    def pieces(self) -> Iterator[Rows]:
        """Make a later pass, and yield its rows in pieces, with weights whose overall mean is 1.

        The pass must find the same rows as the first.
        """
        count, survey = 0, self.survey
        mean_weight = (survey.columns.weight + survey.columns.gaps)[0] / survey.count
        for rows in self._read():
            count += len(rows.x)
            x, weights = rows.x.astype(survey.dtype, copy=False), rows.weights / mean_weight
            y, observed = rows.y.astype(np.int32), rows.y >= 0 if survey.partly_labelled else None
            yield Rows(x, y, weights.astype(survey.dtype), observed)
        if count != survey.count:
            raise ValueError(
                f"the batches gave {survey.count:,} rows, and then {count:,}; each pass must "
                "start again from the first row"
            )

    def blocks(self) -> Iterator[Rows]:
        """Make a pass in blocks of one size, so that one program serves. The last is padded."""
        size = min(block_rows(len(self.survey.columns.mean)), round_rows(self.survey.count, 1))
        held: list[Rows] = []
        count = 0
        for rows in self.pieces():
            held, count = [*held, rows], count + len(rows.x)
            if count >= size:
                joined, count = _join(held), count - size
                held = [joined.take(slice(size, None))]
                yield joined.take(slice(size))
        if count:
            yield _join(held).padded(size)

    def pick(self, ranks: np.ndarray) -> np.ndarray:
        """Return the features of some rows, (m, d), which takes one pass.

        Args:
            ranks: The rows' places among those of positive weight, (m,), counted from 0.
        """
        picked, start = np.empty((len(ranks), len(self.survey.columns.mean)), self.survey.dtype), 0
        for rows in self.pieces():
            here = (ranks >= start) & (ranks < start + len(rows.x))
            picked[here], start = rows.x[ranks[here] - start], start + len(rows.x)
        return picked

    def combinations(self) -> Rows:
        """Return a row without features for each combination of labels, which takes one pass."""
        y = np.zeros((0, self.survey.space.n_dims), np.int32)
        for rows in self.pieces():
            y = np.unique(np.vstack([y, rows.y]), axis=0)
        return Rows(np.zeros((len(y), 0)), y, np.ones(len(y)))  # type: ignore[arg-type]

    def gather(self) -> Rows:
        """Return all the rows at once, or raise `MemoryError` if there is no room for them."""
        survey = self.survey
        require_memory(
            2 * survey.count * len(survey.columns.mean) * survey.dtype.itemsize,
            f"gathering {survey.count:,} rows for a method that cannot stream them",
            "use SLEM(regressor=NystromRidge())",
        )
        return _join(list(self.pieces()))


def as_batches(x: Any, y: Any, space: LabelSpace | None, weights: Any) -> Batches | None:
    """Return the batches that were given in place of x and y, or that a large sparse x makes.

    Any other input gives None.
    """
    if y is not None:
        large = scipy.sparse.issparse(x) and math.prod(x.shape) > BLOCK_CELLS
        return Batches([(x, y, weights)], space) if large else None
    if isinstance(x, Batches):
        return x if space is None else dataclasses.replace(x, space=space)
    if isinstance(x, list | tuple):
        found = bool(x) and _is_batch(x[0]) and np.ndim(x[0][1]) > 0
    else:
        is_array = isinstance(x, str) or hasattr(x, "shape")
        found = callable(x) or (isinstance(x, Iterable) and not is_array)
    return Batches(x, space) if found else None


def _is_batch(batch: Any) -> bool:
    """Tell whether this has the form of `(x, y)` or `(x, y, weights)`."""
    return isinstance(batch, tuple | list) and len(batch) in (2, 3)


def block_rows(width: int) -> int:
    """Return the number of rows in a block, for rows of `width` features."""
    return max(min(BLOCK_ROWS, BLOCK_CELLS // max(width, 1)), 1)


def _join(parts: list[Rows]) -> Rows:
    """Concatenate pieces of rows on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
