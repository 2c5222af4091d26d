"""This module solves a space's rules, one *unit* (the targets that rules connect) at a time.

A small unit is solved by listing the combinations that it allows. A large one must be a tree of
rules on two targets each, or a hierarchy, and joins the space's `Forest`.
"""

import collections
import graphlib
import math
from typing import NamedTuple

import numpy as np
import scipy.sparse.csgraph

from slem_jax.core.labels.forest import Forest, make_forest, make_graph
from slem_jax.core.labels.rules import Rule
from slem_jax.core.notices import listing

SMALL = 512  # combinations; a tree with more is cheaper to pass messages over than to list
FEW_RULED = 64  # targets; among more, every tree joins the forest, whose cost is linear
MOST_LISTED = 4096  # allowed combinations of a unit that is no tree; each is a column of a group
MOST_ANCESTORS = 2**20  # pairs in a graph; each takes a number for each row
MOST_PAIRS = 2**24  # a forest holds a table of class by class for each node, all of one size


class Clause(NamedTuple):
    """A clause forbids any row in which each of some targets has a class in that target's mask."""

    masks: dict[int, np.ndarray]
    rule: Rule


class Solved(NamedTuple):
    """This record holds a space's solved rules.

    Attributes:
        clauses: All the clauses.
        units: For the targets of each listed unit, a table with a row for each allowed combination.
        forest: The other units, or None if all are listed.
    """

    clauses: list[Clause]
    units: dict[tuple[int, ...], np.ndarray]
    forest: Forest | None


def solve_rules(classes: tuple[int, ...], rules: tuple[Rule, ...]) -> Solved:
    """List each unit or lay it out as a tree, or else raise an error that names the rules."""
    clauses = [clause for rule in rules for clause in _clauses(classes, rule)]
    ruled = {target for clause in clauses for target in clause.masks}
    trees: list[list[Clause]] = []
    units = {}
    for own in _connected(len(classes), clauses):
        targets = tuple(dict.fromkeys(target for clause in own for target in clause.masks))
        tangles = _tangles(own)
        combinations = math.prod(classes[target] for target in targets)
        small = combinations <= SMALL and len(ruled) <= FEW_RULED
        if len(targets) > 1 and not small and not tangles:
            trees.append(own)
        elif (table := enumerate_allowed(classes, targets, own)) is not None:
            units[tuple(sorted(targets))] = np.unique(table[:, np.argsort(targets)], axis=0)
        elif not _tangles(own := _without_shortcuts(own)) or all(map(_edge, own)):
            trees.append(own)
        else:
            raise ValueError(
                f"the rules that link {len(targets):,} targets cannot be solved exactly: they "
                "allow too many combinations to list, and are neither a hierarchy nor a tree of "
                f"rules on two targets each, because of {_named(_tangles(own))}; "
                "write classes that exclude each other as one target"
            )
    return Solved(clauses, units, _join(classes, trees) if trees else None)


def _join(classes: tuple[int, ...], units: list[list[Clause]]) -> Forest:
    """Lay the large units out as one forest, or as one graph if a node has several parents."""
    if tangles := [clause for own in units for clause in _tangles(own)]:
        if others := [clause for own in units for clause in own if not _edge(clause)]:
            raise ValueError(
                f"a large hierarchy with several parents, as in {_named(tangles[:1])}, cannot "
                f"stand beside another large tree of rules, such as that of {_named(others[:1])}"
            )
        return make_graph(*_ancestry([clause for own in units for clause in own]))
    parents: dict[int, int] = {}
    allowed: dict[int, np.ndarray] = {}
    for own in units:
        parents |= (tree := _root(own))
        allowed |= _allowed_pairs(classes, tree, own)
    if len(parents) * (most := max(classes[target] for target in parents)) ** 2 > MOST_PAIRS:
        raise ValueError(
            f"a tree of rules on {len(parents):,} targets of up to {most:,} classes is past the "
            f"limit of {MOST_PAIRS:,} for the targets times the square of the classes"
        )
    return make_forest(parents, allowed)


def _edge(clause: Clause) -> tuple[int, int] | None:
    """Return (child, parent) if the clause says one binary target implies another, else None."""
    ends = {tuple(mask.tolist()): target for target, mask in clause.masks.items()}
    is_edge = len(clause.masks) == 2 and ends.keys() == {(False, True), (True, False)}
    return (ends[False, True], ends[True, False]) if is_edge else None


def _ancestry(clauses: list[Clause]) -> tuple[dict[int, list[int]], dict[int, set[int]]]:
    """Return each target's parents and its ancestors in a hierarchy, with parents first."""
    parents = collections.defaultdict(list)
    for child, parent in filter(None, map(_edge, clauses)):
        parents[child].append(parent)
    ancestors: dict[int, set[int]] = {}
    pairs = 0
    for target in graphlib.TopologicalSorter(parents).static_order():
        ancestors[target] = set(parents[target]).union(*(ancestors[p] for p in parents[target]))
        if (pairs := pairs + len(ancestors[target])) > MOST_ANCESTORS:
            raise ValueError(
                f"a hierarchy with several parents is past the limit of {MOST_ANCESTORS:,} pairs "
                "of a node and an ancestor"
            )
    return {target: parents[target] for target in ancestors}, ancestors


def _without_shortcuts(clauses: list[Clause]) -> list[Clause]:
    """Drop each edge of a hierarchy that leads to a parent's ancestor, since others imply it."""
    try:
        parents, ancestors = _ancestry(clauses)
    except graphlib.CycleError:  # targets that imply each other are no hierarchy
        return clauses
    implied = {t: set().union(*(ancestors[p] for p in own)) for t, own in parents.items()}
    return [c for c in clauses if not ((edge := _edge(c)) and edge[1] in implied[edge[0]])]


def _clauses(classes: tuple[int, ...], rule: Rule) -> list[Clause]:
    """Turn a rule into the clauses that it forbids.

    An implication forbids `when` together with the opposite of each part of `then`.
    """
    when = [(target, np.isin(np.arange(classes[target]), own or ())) for target, own in rule.when]
    opposites = [
        [(target, ~np.isin(np.arange(classes[target]), own or ()))] for target, own in rule.then
    ]
    clauses = []
    for opposite in opposites or [[]]:
        masks: dict[int, np.ndarray] = {}
        for target, mask in when + opposite:
            masks[target] = masks.get(target, True) & mask
        if all(mask.all() for mask in masks.values()):
            raise ValueError(f"no combination of labels satisfies the rule {rule}")
        if all(mask.any() for mask in masks.values()):
            clauses.append(Clause({d: mask for d, mask in masks.items() if not mask.all()}, rule))
    return clauses


def _connected(count: int, clauses: list[Clause]) -> list[list[Clause]]:
    """Split the clauses on `count` targets into units, which share no target with each other."""
    links = [(min(clause.masks), target) for clause in clauses for target in clause.masks]
    ends = np.array(links, int).reshape(-1, 2).T
    graph = scipy.sparse.coo_array((np.ones(len(links)), tuple(ends)), (count, count))
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    found = collections.defaultdict(list)
    for clause in clauses:
        found[components[min(clause.masks)]].append(clause)
    return list(found.values())


def _tangles(clauses: list[Clause]) -> list[Clause]:
    """Return the clauses that keep a unit from being a tree. A hierarchy's are blamed last."""
    from scipy.cluster.hierarchy import DisjointSet

    linked, pairs, tangles = DisjointSet({d for c in clauses for d in c.masks}), set(), []
    for clause in sorted(clauses, key=lambda clause: not clause.rule.then):
        targets = frozenset(clause.masks)
        if len(targets) == 2 and (targets in pairs or linked.merge(*targets)):
            pairs.add(targets)
        elif len(targets) > 1:
            tangles.append(clause)
    return tangles


def enumerate_allowed(
    classes: tuple[int, ...], targets: tuple[int, ...], clauses: list[Clause]
) -> np.ndarray | None:
    """List the allowed combinations of `targets`, a row each, or return None if too many.

    The table grows by one target at a time, and the limit applies at every step.
    """
    place = {target: index for index, target in enumerate(targets)}
    due = collections.defaultdict(list)
    for clause in clauses:
        due[max(clause.masks, key=place.__getitem__)].append(clause)
    table = np.zeros((1, 0), np.int32)
    for target in targets:
        allowed = np.ones((len(table), classes[target]), bool)
        for masks, _ in due[target]:
            hits = np.ones(len(table), bool)
            for other in masks.keys() - {target}:
                hits &= masks[other][table[:, place[other]]]
            allowed[hits] &= ~masks[target]
        rows, new = np.nonzero(allowed)
        if len(rows) == 0:
            raise _unsatisfiable(due[target], clauses)
        if len(rows) > max(MOST_LISTED, classes[target]):
            return None
        table = np.column_stack([table[rows], new]).astype(np.int32)
    return table


def _root(clauses: list[Clause]) -> dict[int, int]:
    """Root a tree of clauses, and return each target's parent, or -1, with parents first.

    The root is a target that implies no other, if there is one.
    """
    pairs = [tuple(clause.masks) for clause in clauses if len(clause.masks) == 2]
    neighbours = collections.defaultdict(list)
    for first, second in pairs:
        neighbours[first].append(second)
        neighbours[second].append(first)
    order = [min(neighbours.keys() - {first for first, _ in pairs} or neighbours)]
    parents = {order[0]: -1}
    for target in order:  # which grows as it is read
        new = dict.fromkeys((other for other in neighbours[target] if other not in parents), target)
        parents |= new
        order += new
    return parents


def _allowed_pairs(
    classes: tuple[int, ...], parents: dict[int, int], clauses: list[Clause]
) -> dict[int, np.ndarray]:
    """Return for each target a mask of the classes that may follow each class of its parent.

    A class is left out if it is a dead end, which leaves one of the target's children no class.
    """
    allowed = {
        target: np.ones((1 if parent < 0 else classes[parent], classes[target]), bool)
        for target, parent in parents.items()
    }
    owned = collections.defaultdict(list)
    for clause in clauses:
        masks = clause.masks
        child = next((target for target in masks if parents[target] in masks), min(masks))
        above = masks.get(parents[child], np.ones(len(allowed[child]), bool))
        allowed[child] &= ~np.outer(above, masks[child])
        owned[child].append(clause)
    for target, parent in reversed(parents.items()):
        if not allowed[target].any():
            below = [c for child in parents if parents[child] == target for c in owned[child]]
            raise _unsatisfiable(owned[target] + below, clauses)
        if parent >= 0:
            allowed[parent] &= allowed[target].any(axis=1, keepdims=True).T
    return allowed


def _unsatisfiable(suspects: list[Clause], clauses: list[Clause]) -> ValueError:
    """Build the error for rules that no combination satisfies.

    Rules that fix a label are named first, as the likeliest cause.
    """
    ordered = sorted(suspects + clauses, key=lambda clause: len(clause.masks) > 1)
    return ValueError(f"no combination of labels satisfies the rules {_named(ordered)}")


def _named(clauses: list[Clause]) -> str:
    """List the rules behind some clauses, each once, for an error message."""
    return listing(list(dict.fromkeys(str(clause.rule) for clause in clauses)))


def broken_rules(solved: Solved, labels: np.ndarray) -> str:
    """Say in words which rules one row of labels, (q,), breaks. A label of -1 is missing."""

    def holds(clause: Clause) -> list[bool]:
        """Tell for each of the clause's targets that has a label whether it is in the mask."""
        return [
            mask[labels[target]] for target, mask in clause.masks.items() if labels[target] >= 0
        ]

    suspects = [clause for clause in solved.clauses if (own := holds(clause)) and all(own)]
    if broken := [clause for clause in suspects if len(holds(clause)) == len(clause.masks)]:
        return f"the rule {_named(broken[:1])}"
    return f"the rules, whatever the other labels are: see {_named(suspects or solved.clauses)}"
