"""This module defines `LabelSpace`, checks labels against it, and lays out its classes."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core import Array, Int, Shaped
from slem_jax.core.checks import as_codes, check_count
from slem_jax.core.devices import repeat_row, round_rows
from slem_jax.core.labels.forest import Graph
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.rules import Rule, number_rules
from slem_jax.core.labels.segments import IMPOSSIBLE, is_possible, repeat_segments
from slem_jax.core.labels.units import Solved, broken_rules, solve_rules
from slem_jax.core.notices import listing
from slem_jax.core.programs import program
from slem_jax.core.pytree import is_traced
from slem_jax.core.rows import map_rows

MAX_CLASSES = 20_000  # over all targets: a codebook is a dense matrix about this size squared


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False)
class LabelSpace:
    """A label space holds the number of classes K_j of each of q targets, and any rules.

    Classes are numbered from 0. Whatever is given a space obeys its rules.

    Args:
        classes: The number of classes of each target, as q whole numbers.
        rules: A rule or lists of rules, from `never`, `implies` and `hierarchy`.
        names: The names of the targets and classes, or None. The space of a `Dataset` has them, and
            a joint then knows its targets by them.

    >>> LabelSpace((4, 5, 3)).n_dims
    3
    """

    classes: tuple[int, ...]
    rules: tuple[Rule, ...] = ()
    names: Names | None = dataclasses.field(default=None, compare=False)

    def __init__(self, classes: Iterable[int], rules: Any = (), names: Names | None = None) -> None:
        """Check the numbers of classes, and solve the rules so that bad ones are refused."""
        object.__setattr__(self, "names", names)
        counts = tuple(classes if isinstance(classes, list | tuple) else np.ravel(classes))  # type: ignore[call-overload]
        if not counts:
            raise ValueError("a label space needs at least one target")
        for count in counts:
            check_count("a target's number of classes", count)
        object.__setattr__(self, "classes", tuple(map(int, counts)))
        if sum(self.classes) > MAX_CLASSES:
            raise ValueError(
                f"{sum(self.classes):,} classes in all is past the limit of {MAX_CLASSES:,}; "
                "are the classes numbered 0, 1, 2, ... in each target?"
            )
        if rules:
            object.__setattr__(self, "rules", number_rules(rules, Names.numbered(self.classes)))
            _ = self.solved  # so that bad rules are refused here

    @property
    def n_dims(self) -> int:
        """Return the number of targets, q."""
        return len(self.classes)

    @functools.cached_property
    def without_rules(self) -> "LabelSpace":
        """Return the space of the same classes, in which any combination is allowed."""
        return LabelSpace(self.classes) if self.rules else self

    @functools.cached_property
    def unnamed(self) -> "LabelSpace":
        """Return the same space without its names.

        Spaces are equal whatever their names, so no cache may see any.
        """
        return self if self.names is None else LabelSpace(self.classes, self.rules)

    @functools.cached_property
    def solved(self) -> Solved:
        """Return the rules as tables of allowed combinations and a forest. This is not public."""
        return _solve(self.classes, self.rules, tuple(map(str, self.rules)))

    @property
    def width(self) -> int:
        """Return about how many numbers of work one row's distribution takes. It is not public."""
        forest = self.solved.forest
        messages = 0 if forest is None else forest.allowed.size
        return sum(self.classes) + (forest.closure.size if isinstance(forest, Graph) else messages)

    @property
    def has_graph(self) -> bool:
        """Tell whether the rules hold a large hierarchy with several parents. It is not public."""
        return isinstance(self.solved.forest, Graph)

    def allows(self, y: Any) -> Array:
        """Tell whether each row of labels obeys the rules. This works under jit and vmap too.

        Args:
            y: The labels, of shape (n, q) or with any leading axes in place of n. A label of -1 is
                missing, and its row is allowed if some class in that place would do.

        Returns:
            One boolean for each row, of shape (n,).
        """
        y = as_codes(y, "y")
        if y.shape[-1:] != (self.n_dims,):
            raise ValueError(f"y must have shape (rows, {self.n_dims}), not {y.shape}")
        rows = y.reshape(math.prod(y.shape[:-1]), self.n_dims).astype(np.int32)
        return _allows(self, rows).reshape(y.shape[:-1])

    def __reduce__(self) -> tuple:
        """Pickle what the user stated, and nothing that was worked out from it."""
        return LabelSpace, (self.classes, self.rules, self.names)

    def __hash__(self) -> int:
        return hash((self.classes, len(self.rules)))  # each jitted call asks, so not every rule

    def __repr__(self) -> str:
        rules = f", rules=[{listing([*map(str, self.rules)], 3)}]" if self.rules else ""
        return f"LabelSpace(classes={self.classes}{rules})"


@functools.lru_cache(8)
def _solve(classes: tuple[int, ...], rules: tuple[Rule, ...], texts: tuple[str, ...]) -> Solved:
    """Solve the rules, and cache the result.

    The `texts` are in the cache's key because errors quote them, and equal rules may differ in
    text.
    """
    return solve_rules(classes, rules)


@program("space")
def _allows(space: LabelSpace, y: Array) -> Array:
    """Tell whether each row of y, (n, q), is in the space and obeys its rules. -1 is missing."""
    units, forest = space.solved.units, space.solved.forest

    def of_block(y: Array) -> Array:
        """Check a block of rows against each listed unit, and against the forest."""
        allowed = jnp.all(in_space(space, y) | (y == -1), axis=1)
        for targets, table in units.items():
            own = y[:, None, np.array(targets)]
            allowed &= jnp.any(jnp.all((own == table[None]) | (own < 0), axis=2), axis=1)
        if forest is not None:
            own = y.T[forest.targets][:, None]
            fits = (own == np.arange(forest.allowed.shape[2])[None, :, None]) | (own < 0)
            evidence = jnp.where(fits, 0.0, IMPOSSIBLE)
            allowed &= is_possible(forest.reweigh(jnp.full_like(evidence, -1), evidence)[1])
        return allowed

    return map_rows(of_block, y, space.width + sum(table.size for table in units.values()))


def check_rules(space: LabelSpace, y: Any, name: str = "y", places: Any = 0) -> None:
    """Raise an error if a row of y breaks a rule. -1 is missing, and a traced y is not checked.

    `places` is the first row's number, or a function that says where a row is.
    """
    if not space.rules or is_traced(y) or len(y) == 0:
        return
    y = np.asarray(y, np.int32)
    with jax.core.eval_context():  # they may be constants inside a user's jit
        allowed = np.asarray(space.allows(repeat_row(y, round_rows(len(y), 1))))[: len(y)]
    if not allowed.all():
        row, others = int(allowed.argmin()), int(np.sum(~allowed)) - 1
        where = places(row) if callable(places) else f"row {places + row}"
        more = f"; {others:,} more rows break one too" if others else ""
        raise ValueError(f"{where} of {name} breaks {broken_rules(space.solved, y[row])}{more}")


def as_labels(y: Any, space: LabelSpace | None) -> tuple[Any, LabelSpace]:
    """Check an (n, q) array of classes against its space, or infer the space from it."""
    y = as_codes(y, "y")
    if y.ndim != 2 or y.shape[1] == 0:
        raise ValueError(
            f"y must have shape (rows, targets), not {y.shape}; for one target use y[:, None]"
        )
    if isinstance(y, jax.core.Tracer) and space is None:
        raise ValueError("under jit or vmap y cannot be read: pass space=LabelSpace(...)")
    y = y if is_traced(y) else np.asarray(y)  # rows that other processes hold stay where they are
    if space is None:
        if len(y) == 0:
            raise ValueError("y has no rows")
        if y.min() > 0:
            raise ValueError(
                "no target of y has a class 0, so its classes seem to be numbered from 1; "
                "number them from 0, or pass space=LabelSpace(...) if class 0 is merely absent"
            )
        space = LabelSpace([max(int(top), 0) + 1 for top in np.asarray(y.max(axis=0))])
    elif not isinstance(space, LabelSpace):
        space = LabelSpace(space)
    if y.shape[1] != len(space.classes):
        raise ValueError(f"y has {y.shape[1]} targets, but the label space has {space.n_dims}")
    if not is_traced(y) and (bad := (y < 0) | (y >= np.array(space.classes))).any():
        row, target = np.argwhere(bad)[0]
        raise ValueError(
            f"y holds class {y[row, target]} at row {row}, target {target}, but that target's "
            f"classes are numbered from 0 to {space.classes[target] - 1}"
        )
    return y.astype(np.int32), space


def in_space(space: LabelSpace, y: Array) -> Array:
    """Tell for each entry of y, (n, q), whether it is a class of its target."""
    return (y >= 0) & (y < np.array([space.classes], np.int32))


def class_layout(space: LabelSpace) -> tuple[np.ndarray, np.ndarray]:
    """Return the target and the class of each column, when all classes stand side by side."""
    targets = np.repeat(np.arange(space.n_dims), space.classes)
    return targets, np.concatenate([np.arange(count, dtype=np.int32) for count in space.classes])


def one_hot_classes(
    space: LabelSpace, y: Int[Array, "n q"], dtype: Any
) -> Shaped[Array, "n classes"]:
    """Return the one-hot codes of all targets side by side. A label of -1 gets all zeros."""
    spread = repeat_segments(jnp.asarray(y), space.classes)
    return (spread == class_layout(space)[1][None]).astype(dtype)


def split_targets(space: LabelSpace, values: Array) -> list[Array]:
    """Cut side-by-side class columns into one (..., K_j) array for each target."""
    edges = np.cumsum(space.classes)[:-1].tolist()
    if is_traced(values):
        return jnp.split(values, edges, axis=-1)
    return jax.device_put(np.split(np.asarray(values), edges, axis=-1))  # which compiles nothing
