"""This module partitions the targets into groups, each with a table of its joint classes.

It also converts between labels and joint classes. An argument named `layout` is a `Grouping`.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax.core import Array, Bool, Float, Int
from slem_jax.core.checks import check_choice
from slem_jax.core.labels.forest import Forest
from slem_jax.core.labels.segments import segment_argmax, segment_totals
from slem_jax.core.labels.space import LabelSpace, as_labels, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import is_traced

MAX_PRODUCT = 512  # the most joint classes for which a group lists every combination


Partition: TypeAlias = tuple[tuple[int, ...], ...]


class NeedsRowsError(ValueError):
    """A shape depends on the training rows, which cannot be read under jit or vmap."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Grouping:
    """A grouping is a partition of the targets. Build one with `make_grouping`.

    The joint classes of all k groups, side by side, are the s columns of the paper's v.
    """

    space: LabelSpace
    groups: Partition
    # A group's joint classes as packed int32 rows (hashable, so static), or None for all of them.
    # The hash leaves them out, because bytes hash differently in each process.
    combinations: tuple[bytes | None, ...] = dataclasses.field(repr=False, hash=False)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Tell whether each target is a group, in order, so that joint classes are classes."""
        return self.groups == tuple(zip(range(self.space.n_dims))) and not any(self.combinations)

    @functools.cached_property
    def tables(self) -> tuple[np.ndarray, ...]:
        """Return each group's table, with a row for each joint class and a column a target."""
        return tuple(
            np.indices([self.space.classes[target] for target in group]).reshape(len(group), -1).T
            if packed is None
            else np.frombuffer(packed, "<i4").reshape(-1, len(group))
            for group, packed in zip(self.groups, self.combinations)
        )

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """Return each group's number of joint classes."""
        return tuple(
            math.prod(self.space.classes[target] for target in group)
            if packed is None
            else np.frombuffer(packed, "<i4").size // len(group)
            for group, packed in zip(self.groups, self.combinations)
        )

    @property
    def size(self) -> int:
        """Return s, the number of joint classes in all the groups."""
        return sum(self.sizes)

    @property
    def table(self) -> np.ndarray:
        """Return the class that each column gives each target, (s, q); -1 outside its group."""
        table = np.full((self.size, self.space.n_dims), -1, np.int32)
        for group, classes, stop in zip(self.groups, self.tables, np.cumsum(self.sizes)):
            table[stop - len(classes) : stop, group] = classes
        return table

    @property
    def owners(self) -> np.ndarray:
        """Return the number of the group that holds each target, as (q,)."""
        owners = np.empty(self.space.n_dims, np.int32)
        for index, group in enumerate(self.groups):
            owners[list(group)] = index
        return owners


def pair_targets(space: LabelSpace) -> Partition:
    """Pair the targets as the paper does: fewest classes with most, and so on inwards.

    Of an odd number, the largest stands alone. So does a target that a rule names, and so do both
    targets of a pair that would have more than `MAX_PRODUCT` joint classes.
    """
    ruled = {target for clause in space.solved.clauses for target in clause.masks}
    by_size = np.argsort(space.classes, kind="stable").tolist()
    order = [target for target in by_size if target not in ruled]
    alone = [(order.pop(),)] if len(order) % 2 else []
    groups: list[tuple[int, ...]] = []
    for small, large in zip(order[: len(order) // 2], reversed(order)):
        fits = space.classes[small] * space.classes[large] <= MAX_PRODUCT
        groups += [(small, large)] if fits else [(small,), (large,)]
    return (*groups, *alone, *zip(sorted(ruled)))


def freeze_partition(spec: Any) -> Any:
    """Turn a grouping as users write it into the hashable form that a static field needs."""
    if spec is None or isinstance(spec, str | Grouping):
        return spec
    spec = getattr(spec, "factors", spec)  # the result of label_factors, or an ILFCompo model
    try:
        return tuple(tuple(operator.index(target) for target in group) for group in spec)
    except TypeError:
        raise ValueError(
            f"a grouping is a list of groups of targets, such as [(0, 2), (1,)], not {spec!r}"
        ) from None


def make_grouping(
    space: LabelSpace,
    groups: str | Iterable[Iterable[int]] | Grouping = "pairs",
    y: Any = None,
) -> Grouping:
    """Group the targets of `space`.

    With rules, groups that a small unit links are merged, and lose their forbidden joint classes.
    The targets of a large unit stand alone, unless one group holds every target. A unit is a set of
    targets that rules connect.

    Args:
        space: The label space, of q targets.
        groups: "pairs" (the paper's), "singletons", "powerset" (one group), or any partition of the
            targets' positions, such as [(0, 2), (1,)]. A `Grouping` of this space is returned as it
            is.
        y: The training labels, of shape (n, q). A group with more than 512 possible joint classes
            keeps those that occur in `y`, so only such a group needs them.

    >>> make_grouping(LabelSpace((4, 5, 3))).groups
    ((2, 0), (1,))
    """
    if isinstance(groups, Grouping):
        if groups.space != space:
            raise ValueError(f"the grouping is for {groups.space}, but the labels are in {space}")
        return groups
    space, targets = space.unnamed, tuple(range(space.n_dims))
    partition = freeze_partition(groups)
    if isinstance(partition, str):
        named = {
            "pairs": pair_targets(space),
            "singletons": tuple(zip(targets)),
            "powerset": (targets,),
        }
        check_choice("a named grouping", partition, named)
        partition = named[partition]
    if not all(partition) or tuple(sorted(itertools.chain(*partition))) != targets:
        raise ValueError(
            f"a grouping must hold each target from 0 to {targets[-1]} exactly once, "
            f"in groups that are not empty; got {partition}"
        )
    if space.rules:
        partition = _around_rules(space, partition)
    tables = dict(space.solved.units)
    unlisted = [group for group in partition if len(group) > 1 and group not in tables]
    large = [g for g in unlisted if math.prod(space.classes[target] for target in g) > MAX_PRODUCT]
    if large:
        if y is None or is_traced(y):
            raise NeedsRowsError(
                f"group {large[0]} has too many joint classes to list them all; "
                "outside jit, build make_grouping(space, groups, y) and pass that"
            )
        if len(y) == 0:
            raise ValueError("a group with so many joint classes needs rows that have every label")
        y, _ = as_labels(y, space)
        tables |= {group: np.unique(y[:, group], axis=0) for group in large}
    combinations = tuple(_packed(tables[group]) if group in tables else None for group in partition)
    grouping = Grouping(space, partition, combinations)
    return without_forbidden(grouping, space)[0] if space.rules else grouping


def _packed(table: np.ndarray) -> bytes:
    """Pack a table of joint classes into bytes, which are hashable."""
    return table.astype("<i4").tobytes()


def _around_rules(space: LabelSpace, partition: Partition) -> Partition:
    """Set the forest's targets apart, unless there is one group; merge groups that a unit links."""
    if space.solved.forest is not None and len(partition) > 1:
        nodes = set(space.solved.forest.targets.tolist())
        others = (tuple(target for target in group if target not in nodes) for group in partition)
        partition = tuple(sorted([*filter(None, others), *zip(nodes)]))
    for targets in space.solved.units:
        linked = [group for group in partition if not set(group).isdisjoint(targets)]
        merged = tuple(sorted(itertools.chain(*linked)))
        partition = tuple(merged if g == linked[0] else g for g in partition if g not in linked[1:])
    return partition


def holds_units(grouping: Grouping, space: LabelSpace) -> bool:
    """Tell whether each unit of the space's rules lies within one group."""
    if space.solved.forest is not None:
        return len(grouping.groups) == 1
    return all(len(set(grouping.owners[list(targets)])) == 1 for targets in space.solved.units)


def without_forbidden(grouping: Grouping, space: LabelSpace) -> tuple[Grouping, np.ndarray]:
    """Return the grouping in `space`, less the joint classes that break a rule.

    Also return an (s,) mask of the old columns that stay.
    """
    owners, kept = grouping.owners, [np.ones(size, bool) for size in grouping.sizes]
    forest = forest_of(space, grouping)
    in_forest = () if forest is None else set(forest.targets.tolist())
    for masks, _ in space.solved.clauses:
        if (target := min(masks)) not in in_forest:
            group, table = grouping.groups[owners[target]], grouping.tables[owners[target]]
            hits = [mask[table[:, group.index(own)]] for own, mask in masks.items()]
            kept[owners[target]] &= ~np.all(hits, axis=0)
    if not all(own.any() for own in kept):
        raise ValueError("every combination of a group's classes in y breaks a rule")
    combinations = tuple(
        packed if own.all() else _packed(table[own])
        for packed, table, own in zip(grouping.combinations, grouping.tables, kept)
    )
    return Grouping(space, grouping.groups, combinations), np.concatenate(kept)


def forest_of(space: LabelSpace, layout: Grouping) -> Forest | None:
    """Return the trees of rules that run between the layout's groups, or None if none do."""
    return space.solved.forest if space.rules and len(layout.sizes) > 1 else None


@functools.lru_cache(64)
def finest_grouping(space: LabelSpace) -> Grouping:
    """Return the grouping with a group for each small unit of rules and for each other target."""
    return make_grouping(space, "singletons")


def membership(layout: Grouping, dtype: Any) -> Any:
    """Return an (s, sum of K_j) matrix that is 1 where a joint class includes a target's class."""
    targets, classes = class_layout(layout.space)
    return (layout.table[:, targets] == classes[None]).astype(dtype)


def one_hot_groups(layout: Grouping, y: Int[Array, "n q"], dtype: Any) -> Float[Array, "n s"]:
    """Return the paper's v: the one-hot codes of each group's joint class, side by side."""
    return compatible(layout, y, None, dtype)


def compatible(
    layout: Grouping, y: Int[Array, "n q"], observed: Bool[Array, "n q"] | None, dtype: Any
) -> Float[Array, "n s"]:
    """Return 1 for each joint class that agrees with a row's observed labels, and else 0."""
    fits = one_hot_classes(layout.space, y, bool)
    if observed is not None:
        fits |= ~observed[:, class_layout(layout.space)[0]]
    if layout.is_plain:
        return fits.astype(dtype)
    return (matmul((~fits).astype(dtype), membership(layout, dtype).T) == 0).astype(dtype)


def seen_classes(grouping: Grouping, y: Array, observed: Array | None, weights: Array) -> Array:
    """Return an (s,) mask of the joint classes that occur in rows of positive weight.

    If a partly labelled row agrees with none of those in a group, all that it agrees with are
    added.
    """
    used, sizes = weights[:, None] > 0, grouping.sizes
    seen = jnp.any(used & (one_hot_groups(grouping, y, weights.dtype) > 0), axis=0)
    if observed is None:
        return seen
    possible = compatible(grouping, y, observed, weights.dtype)
    unexplained = segment_totals(possible * seen[None], sizes) == 0
    return seen | jnp.any(used & unexplained & (possible > 0), axis=0)


def labels_of(layout: Grouping, joint_classes: Int[Array, "n k"]) -> Int[Array, "n q"]:
    """Return the labels that each group's joint class stands for."""
    if layout.is_plain:
        return joint_classes
    starts = np.cumsum(layout.sizes) - layout.sizes
    columns = (joint_classes + starts[None].astype(np.int32))[:, layout.owners]
    return jnp.asarray(layout.table)[columns, np.arange(layout.space.n_dims)[None]]


def group_modes(layout: Grouping, scores: Float[Array, "n s"]) -> Int[Array, "n q"]:
    """Return the labels of each group's joint class with the highest score."""
    return labels_of(layout, segment_argmax(scores, layout.sizes))


def marginals(layout: Grouping, joint: Float[Array, "n s"]) -> Float[Array, "n classes"]:
    """Sum the groups' probabilities of joint classes to the targets' probabilities of classes."""
    return joint if layout.is_plain else matmul(joint, membership(layout, joint.dtype))


def is_covered(grouping: Grouping, y: Array, weights: Array) -> Array:
    """Tell whether the groups' tables hold every fully labelled row of positive weight."""
    found = jnp.sum(one_hot_groups(grouping, y, weights.dtype), axis=1) == len(grouping.groups)
    return jnp.all(found | (weights == 0) | jnp.any(y < 0, axis=1))


def partition_of(components: Any) -> Partition:
    """Return the groups of targets that share a number in `components`, which is (q,)."""
    if is_traced(components) or np.ndim(components) != 1:
        raise ValueError(
            "groups as tuples exist only outside jit and vmap, for one result at a time"
        )
    numbers = np.asarray(components)
    return tuple(sorted(tuple(np.flatnonzero(numbers == n).tolist()) for n in np.unique(numbers)))


def joint_classes(grouping: Grouping, y: np.ndarray) -> np.ndarray:
    """Turn labels (n, q) into each row's joint class in each group, (n, k), on the host.

    It is -1 where one of the group's labels is missing, or where a row that lacks other labels has
    a combination outside the table.
    """
    columns = []
    for group, table in zip(grouping.groups, grouping.tables):
        both = np.vstack([table, y[:, group]])
        _, first, back = np.unique(both, axis=0, return_index=True, return_inverse=True)
        places = first[back.ravel()[len(table) :]]
        if ((places >= len(table)) & (y >= 0).all(axis=1)).any():
            raise ValueError(f"y has a combination of classes that group {group}'s table lacks")
        columns.append(np.where(places < len(table), places, -1))
    return np.stack(columns, axis=1)
