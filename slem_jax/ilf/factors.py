"""Irreducible label factors (Gasse, Aussem and Elghazel, 2015).

The label factors of a method's training rows, as its grouping.

The picture of label factors.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core.checks import as_features, check_choice
from slem_jax.core.devices import repeat_row, training_size
from slem_jax.core.labels.grouping import (
    Grouping,
    NeedsRowsError,
    Partition,
    make_grouping,
    partition_of,
)
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.programs import is_eager, program
from slem_jax.core.pytree import Scalar, is_traced, pytree
from slem_jax.core.rows import Rows
from slem_jax.core.shapes import Array, Bool, Float, Int, Shaped
from slem_jax.ilf.counts import Columns, make_columns, no_strata, refine, refine_all, test_columns
from slem_jax.ilf.iamb import boundaries_of, bounded_codes, check_table, check_test

RULES = ("or", "and")
THIN = 5  # rows in a stratum, under which it tells a test next to nothing
ILF = "ilf"


@pytree
class LabelFactors:
    """The result of `label_factors`.

    Attributes:
        boundaries: (q, d), each label's Markov boundary among the features.
        log_p: (q, q). Entry (i, j) tests labels i and j given i's boundary; without Composition
            the matrix is symmetric. The diagonal is 0.
        graph: (q, q), symmetric: which labels are joined.
        components: (q,), for each label the lowest label of its factor.
    """

    boundaries: Array
    log_p: Array
    graph: Array
    components: Array

    @property
    def p_values(self) -> Array:
        """exp(log_p)."""
        return jnp.exp(self.log_p)

    @property
    def factors(self) -> Partition:
        """The factors, as tuples of labels. Under jit and vmap use `components`."""
        return partition_of(self.components)

    def __repr__(self) -> str:
        single = np.ndim(self.components) == 1 and not is_traced(self.components)
        return f"LabelFactors{self.factors if single else '(traced, or a batch)'}"

    def draw(self, names: Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draw the graph, with a colour for each factor. Returns the matplotlib axes."""
        return draw_factors(np.asarray(self.graph), self.factors, names, ax)


def label_factors(
    x: Any,
    y: Any,
    alpha: Scalar = 1e-3,
    assume_composition: bool = True,
    *,
    rule: str = "or",
    test: str = "sp-mi",
    space: LabelSpace | None = None,
) -> LabelFactors:
    """Split the labels into the smallest groups that are independent of each other given x.

    Args:
        x: Features, (n, d). For the tests each is split at its median; a binary one stays.
        y: Integer labels, (n, q), with any number of classes.
        alpha: The level of each test.
        assume_composition: Test pairs of labels only, as ILF-Compo does. False also finds
            dependence that no pair shows, such as XOR, by conditioning on other labels. That is
            a heuristic, and it warns when its strata grow too thin for the tests to have power.
        rule: Join two labels if either of their two tests rejects ("or") or if both do ("and").
        test: As for `ci_test`.
        space: Needed only when y is traced.

    >>> label_factors(x, y[:, [0, 0]]).factors
    ((0, 1),)
    """
    check_test(alpha, test)
    check_choice("rule", rule, RULES)
    x = _without_gaps(as_features(x, missing=True))
    if is_traced(y) and space is None:
        raise ValueError("under jit or vmap y cannot be read: pass space=LabelSpace(...)")
    y, bound = bounded_codes(y, "y", None if space is None else max(space.classes))
    check_table(x, y, 2, bound)
    codes = (split_at_median(x), y)
    if is_eager() and not is_traced((codes, alpha)):
        codes, alpha = repeat_row(codes, training_size(len(y))), float(alpha)
    settings = (alpha, bound, assume_composition, rule, test)
    result, thin = _label_factors(*codes, len(y), *settings, work="light")
    if not is_traced(thin) and (count := int(np.sum(thin))):
        warnings.warn(
            f"in {count} of the tests that found no dependence, most rows lay in strata of under "
            f"{THIN} rows; they had little power, so the factors may be too fine",
            stacklevel=2,
        )
    return result


def split_at_median(x: Shaped[Array, "n d"]) -> Bool[Array, "n d"]:
    """x > median; or x >= median where nothing lies above, so that a binary column stays."""
    xp: Any = jnp if is_traced(x) else np
    x = xp.asarray(x)
    # The lower of the two middle values splits the rows as their mean does, without rounding.
    middle = xp.sort(x, axis=0)[(len(x) - 1) // 2][None]
    return xp.where(middle == x.max(axis=0, keepdims=True), x >= middle, x > middle)


@program("bound", "composition", "rule", "test")
def _label_factors(
    x: Bool[Array, "n d"],
    y: Shaped[Array, "n q"],
    count: Array,
    alpha: Scalar,
    bound: int,
    composition: bool,
    rule: str,
    test: str,
) -> tuple[LabelFactors, Array]:
    features, labels = make_columns(x, 2, count), make_columns(y, bound, count)
    boundaries = boundaries_of(features, labels, alpha, test)
    if composition:
        log_p, thin = _test_pairs(features, labels, boundaries, test), jnp.array(False)
    else:
        log_p, thin = _test_in_order(features, labels, boundaries, jnp.log(alpha), test)
    rejects = log_p <= jnp.log(alpha)
    graph = rejects | rejects.T if rule == "or" else rejects & rejects.T
    return LabelFactors(boundaries, log_p, graph, connected_components(graph)), thin


def _test_pairs(
    features: Columns, labels: Columns, boundaries: Array, test: str
) -> Float[Array, "q q"]:
    q = len(labels.levels)

    def against_all(i: Array) -> Array:
        strata = refine_all(no_strata(features), features, boundaries[i])
        return test_columns(labels.one(i), labels, strata, test).log_p.at[i].set(0)

    return lax.map(against_all, jnp.arange(q))


def _test_in_order(
    features: Columns, labels: Columns, boundaries: Bool[Array, "q d"], log_alpha: Array, test: str
) -> tuple[Float[Array, "q q"], Bool[Array, "q q"]]:
    """Test i against each later j, given the labels before i and those found independent of i.

    The two labels' boundaries stand in for x, all of which would leave each row alone in its
    stratum.
    """
    n, q = labels.by_row.shape

    def against_later(i: Array) -> tuple[Array, Array]:
        def against(j: Array, state: tuple) -> tuple:
            given, log_p, thin = state
            strata = refine_all(given, features, boundaries[j] & ~boundaries[i])
            value = test_columns(labels.one(i), labels.one(j), strata, test).log_p[0]
            apart = value > log_alpha
            sizes = jnp.zeros(n, jnp.int32).at[strata.numbers].add(jnp.arange(n) < labels.count)
            weak = 2 * jnp.sum(jnp.where(sizes < THIN, sizes, 0)) > labels.count
            given = lax.cond(apart, lambda: refine(given, labels, j), lambda: given)
            return given, log_p.at[j].set(value), thin.at[j].set(apart & weak)

        given = refine_all(no_strata(features), features, boundaries[i])
        given = refine_all(given, labels, jnp.arange(q) < i)
        return lax.fori_loop(i + 1, q, against, (given, jnp.zeros(q), jnp.zeros(q, bool)))[1:]

    log_p, thin = lax.map(against_later, jnp.arange(q))
    return log_p + log_p.T, thin


def connected_components(graph: Bool[Array, "q q"]) -> Int[Array, "q"]:
    """Each node's lowest connected node."""

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        lowest, _ = state
        new = jnp.min(jnp.where(graph, lowest[None], lowest[:, None]), axis=1)
        return new[new], jnp.any(new != lowest)

    start = (jnp.arange(len(graph), dtype=jnp.int32), jnp.array(True))
    return lax.while_loop(lambda state: state[1], spread, start)[0]


def _without_gaps(x: Any) -> Any:
    """For the tests, a gap takes its column's lower median, which gives a flag no new value."""
    if is_traced(x) or not (gaps := np.isnan(x)).any():
        return x
    middle = np.sort(x, axis=0)[(np.sum(~gaps, axis=0) - 1) // 2, np.arange(x.shape[1])]
    return np.where(gaps, np.nan_to_num(middle), x)


def plan_grouping(space: LabelSpace, groups: Any, rows: Rows | None) -> Grouping:
    """`make_grouping` for a method's `plan`, where "ilf" stands for the factors of these rows."""
    y = None if rows is None else np.asarray(rows.y)
    complete = None if y is None else y[(y >= 0).all(axis=1)]
    return make_grouping(space, find_factors(rows) if groups == ILF else groups, complete)


def find_factors(rows: Rows | None, **settings: Any) -> Partition:
    """`label_factors` of the rows that have every label."""
    if rows is not None and not is_traced((rows, settings)):
        whole = rows.complete()
        if len(whole.y) == 0:
            raise ValueError(
                "finding factors needs rows with every label; give the groups yourself"
            )
        found = label_factors(whole.x, whole.y, **settings)
        if not is_traced(found):
            return found.factors
    raise NeedsRowsError(
        "label factors cannot be found under jit or vmap; find them first, and pass "
        "ilf.label_factors(x, y).factors as factors= or grouping="
    )


def draw_factors(
    graph: np.ndarray, partition: Partition, names: Sequence[str] | None, ax: Any
) -> Any:
    """Labels on a circle, a colour a factor, and a line for each dependence found."""
    import matplotlib.pyplot as plt
    from matplotlib.collections import LineCollection

    factors, count = sorted(partition, key=len, reverse=True), len(graph)
    if ax is None:
        side = min(6 + count / 15, 24)
        _, ax = plt.subplots(figsize=(side, side), layout="constrained")
    order = np.concatenate(factors)
    # A gap between factors sets them apart where the colours repeat.
    steps = np.arange(count) + 0.5 * np.repeat(range(len(factors)), list(map(len, factors)))
    angles = np.empty(count)
    angles[order] = 2 * np.pi * steps / (count + 0.5 * len(factors))
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    palette = [f"C{i}" for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    colours = {
        label: palette[index % len(palette)] if len(factor) > 1 else "0.6"
        for index, factor in enumerate(factors)
        for label in factor
    }
    edges = np.argwhere(np.triu(graph))
    lines = LineCollection(list(points[edges]), colors=[colours[i] for i, _ in edges], alpha=0.5)
    ax.add_collection(lines)
    ax.scatter(*points.T, c=[colours[label] for label in range(count)], zorder=3)
    for label, (point, angle) in enumerate(zip(points, np.degrees(angles))):
        left, name = point[0] < 0, str(label if names is None else names[label])
        ax.text(
            *(1.06 * point),
            "".join(c if c.isprintable() else " " for c in name),
            rotation=angle + 180 * left,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            fontsize=9,
            parse_math=False,
        )
    ax.set(aspect="equal", xlim=(-1.9, 1.9), ylim=(-1.9, 1.9))
    ax.set_title(f"{len(factors)} label factor{'s' * (len(factors) > 1)}")
    ax.set_axis_off()
    return ax
