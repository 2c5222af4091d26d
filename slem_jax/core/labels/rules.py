"""This module holds rules between targets as users state them: `never`, `implies`, `hierarchy`."""

import dataclasses
import graphlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from slem_jax.core.checks import is_blank
from slem_jax.core.labels.names import Names

Conditions: TypeAlias = tuple[tuple[Any, tuple[Any, ...] | None], ...]
"""Each pair is a target and some of its classes. None means a binary target's positive class."""


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    """A rule says that where all of `when` holds, so does all of `then`.

    With no `then`, it says that `when` never holds. Error messages quote its `text`.
    """

    when: Conditions
    then: Conditions = ()
    text: str = dataclasses.field(default="", compare=False)

    def __repr__(self) -> str:
        return self.text


def never(classes: Mapping[Any, Any]) -> Rule:
    """Return the rule that some classes never occur together.

    Args:
        classes: A dict from each of some targets to a class or a list of classes. Targets and
            classes go by position or by name.

    >>> space = sj.LabelSpace((2, 3), rules=[never({0: 1, 1: [0, 2]})])
    >>> space.allows([[1, 1], [1, 2]]).tolist()
    [True, False]
    """
    return Rule(_conditions(classes), (), f"never({dict(classes)})")


def implies(when: Mapping[Any, Any], then: Mapping[Any, Any]) -> Rule:
    """Return the rule that a row with all the classes of `when` also has those of `then`.

    Args:
        when: A dict from each of some targets to a class, or to a list of which any one will do.
            Targets and classes go by position or by name.
        then: A dict of the same form, with the classes that such a row must have.

    >>> sj.LabelSpace((2, 3), rules=[implies({1: 2}, {0: 0})]).allows([[0, 2], [1, 2]]).tolist()
    [True, False]
    """
    return Rule(_conditions(when), _conditions(then), f"implies({dict(when)}, {dict(then)})")


def hierarchy(parents: Any = None, *, children: Mapping[Any, Any] | None = None) -> list[Rule]:
    """Return the rules that each binary target implies its parents.

    Targets go by position or by name. A root has a blank, -1 or an empty list for its parent, and
    it does no harm to state further ancestors too.

    Args:
        parents: Each target's parent or list of parents: as a list by position, or as a dict or a
            Series from child to parent. Or a table of edges, with the columns "child" and "parent".
        children: In place of `parents`, a dict from each parent to its child or its children.

    >>> sj.LabelSpace((2, 2, 2), rules=hierarchy({2: [0, 1]})).allows([[0, 1, 1]]).tolist()
    [False]
    """
    if (parents is None) == (children is None):
        raise TypeError(
            "give hierarchy either each child's parents, or children= for each parent's"
        )
    given = parents if children is None else children
    if hasattr(given, "columns"):
        columns = {str(name).strip().lower(): given[name] for name in given.columns}
        if not columns.keys() >= {"child", "parent"}:
            raise ValueError(
                f"a table of edges needs the columns 'child' and 'parent', not {[*columns]}"
            )
        pairs: Any = zip(columns["child"], columns["parent"])
    else:
        pairs = given.items() if hasattr(given, "items") else enumerate(given)
    edges = [(one, other) for own, many in pairs for one in _nodes(own) for other in _nodes(many)]
    edges = list(dict.fromkeys(edges if children is None else (edge[::-1] for edge in edges)))
    order: graphlib.TopologicalSorter = graphlib.TopologicalSorter()
    for edge in edges:
        order.add(*edge)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(repr, reversed(error.args[1])))
        raise ValueError(f"the hierarchy has a cycle of parents: {cycle}") from None
    return [
        Rule(((child, None),), ((parent, None),), f"{child!r} implies its parent {parent!r}")
        for child, parent in edges
    ]


def _nodes(given: Any) -> list:
    """Return the targets that one entry of a hierarchy names. A table may hold 2 as 2.0."""
    given = _plain(given)
    if isinstance(given, list | tuple | set):
        return [node for item in given for node in _nodes(item)]
    if is_blank(given) or given in (-1, ""):
        return []
    return [int(given) if isinstance(given, float) and given.is_integer() else given]


def _plain(value: Any) -> Any:
    """Turn an array or a NumPy scalar into plain Python values, and leave others as they are."""
    return value.tolist() if hasattr(value, "tolist") else value


def _conditions(classes: Mapping[Any, Any]) -> Conditions:
    """Check a dict from targets to classes, and return it as hashable `Conditions`."""
    if not isinstance(classes, Mapping) or not classes:
        raise ValueError(
            f"a rule takes a dict from targets to classes, as {{0: 1}}, not {classes!r}"
        )
    conditions = []
    for label, own in classes.items():
        own = _plain(own)
        listed = tuple(map(_plain, own)) if isinstance(own, list | tuple | set | range) else (own,)
        if not listed:
            raise ValueError(f"the rule on {classes} gives no class of the target {label!r}")
        conditions.append((_plain(label), listed))
    return tuple(conditions)


def flatten_rules(rules: Any) -> list[Rule]:
    """Return a flat list of the rules in None, one rule, or lists of rules at any depth."""
    if isinstance(rules, Rule):
        return [rules]
    if isinstance(rules, str | Mapping) or not isinstance(rules, Iterable | None):
        raise TypeError(f"rules come from never, implies and hierarchy, and {rules!r} is none")
    return [rule for item in (() if rules is None else rules) for rule in flatten_rules(item)]


def number_rules(rules: Any, names: Names, by_value: bool = False) -> tuple[Rule, ...]:
    """Return the rules with positions for all targets and classes, as `Names` finds them."""

    def numbered(label: Any, own: tuple | None) -> tuple[int, tuple[int, ...]]:
        """Return the positions of one condition's target and classes."""
        if own is None:
            return names.target(label), names.positive(label)
        classes = {names.find_class(label, value, by_value) for value in own}
        return names.target(label), tuple(sorted(classes))

    result = []
    for rule in flatten_rules(rules):
        try:
            when = tuple(numbered(*pair) for pair in rule.when)
            then = tuple(numbered(*pair) for pair in rule.then)
        except ValueError as error:
            raise ValueError(f"in the rule {rule}, {error}") from None
        text = rule.text
        for (label, own), (target, found) in zip(rule.when + rule.then, when + then):
            implicit = own is None and found
            if implicit and names.meaning(positive := names.classes[target][found[0]]) != 1:
                text += f" (where {label!r} is present if it is {positive!r})"
        result.append(Rule(when, then, text))
    return tuple(result)
