"""This module finds the irreducible label factors (Gasse, Aussem and Elghazel, 2015).

They are the finest groups F of the targets Y for which p(Y | X) = prod_F p(Y_F | X). Under the
Composition property they are the connected components of a graph, which joins Y_i and Y_j if they
are dependent given M_i, the Markov boundary of Y_i among the features X. The module also draws that
graph, and turns the factors into a method's grouping.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Bool, Float, Int, Shaped
from slem_jax.core.checks import as_features, check_choice
from slem_jax.core.devices import is_eager, repeat_row, training_size
from slem_jax.core.labels.grouping import (
    Grouping,
    NeedsRowsError,
    Partition,
    make_grouping,
    partition_of,
)
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.programs import program
from slem_jax.core.pytree import Scalar, is_traced, numpy_for, pytree
from slem_jax.core.rows import Rows
from slem_jax.ilf.counts import (
    Columns,
    bounded_codes,
    check_table,
    make_columns,
    no_strata,
    refine,
    refine_all,
    test_columns,
)
from slem_jax.ilf.iamb import boundaries_of, check_test

RULES = ("or", "and")
THIN = 5  # rows in a stratum, under which it tells a test next to nothing
ILF = "ilf"


@pytree
class LabelFactors:
    """This result of `label_factors` holds the factors, and the tests that led to them.

    Attributes:
        boundaries: (q, d), each target's Markov boundary among the features.
        log_p: (q, q). Entry (i, j) is the log p-value for targets i and j given i's boundary.
            Without Composition the matrix is symmetric. The diagonal is 0.
        graph: (q, q), symmetric: which targets are joined.
        components: (q,), for each target the lowest index in its factor.
    """

    boundaries: Array
    log_p: Array
    graph: Array
    components: Array

    @property
    def p_values(self) -> Array:
        """Return the tests' p-values, exp(log_p), (q, q)."""
        return jnp.exp(self.log_p)

    @property
    def factors(self) -> Partition:
        """Return the factors, as tuples of targets. Under jit and vmap, use `components`."""
        return partition_of(self.components)

    def __repr__(self) -> str:
        single = np.ndim(self.components) == 1 and not is_traced(self.components)
        return f"LabelFactors{self.factors if single else '(traced, or a batch)'}"

    def draw(self, names: Sequence[str] | None = None, ax: Any = None) -> Any:
        """Draw the graph, with a colour for each factor, and return the matplotlib axes.

        Args:
            names: The q targets' names; by default their indices.
            ax: The axes to draw on; by default those of a new figure.
        """
        import matplotlib.pyplot as plt
        from matplotlib.collections import LineCollection

        factors, count = sorted(self.factors, key=len, reverse=True), len(self.graph)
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
        colours = np.empty(count, object)
        for index, factor in enumerate(factors):
            colours[list(factor)] = palette[index % len(palette)] if len(factor) > 1 else "0.6"
        edges = np.argwhere(np.triu(np.asarray(self.graph)))
        lines = LineCollection(list(points[edges]), colors=list(colours[edges[:, 0]]), alpha=0.5)
        ax.add_collection(lines)
        ax.scatter(*points.T, c=list(colours), zorder=3)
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
    """Split the targets into the smallest groups that are independent of each other given x.

    Args:
        x: Features, (n, d). For the tests each is split at its median; a binary one stays.
        y: Integer labels, (n, q), with any number of classes.
        alpha: The level of each test.
        assume_composition: Whether to test pairs of targets only, as ILF-Compo does. False also
            finds dependence that no pair shows, such as XOR, by conditioning on other targets. That
            is a heuristic, and it warns when its strata grow too thin for the tests to have power.
        rule: "or" joins two targets if either of their two tests rejects, and "and" if both do.
        test: "mi", "mi-adf" or "sp-mi": how degrees of freedom are counted. `ci_test` defines them.
        space: The label space. It is needed only when y is traced.

    Returns:
        A `LabelFactors`, whose `factors` are the groups.

    >>> label_factors(x, y[:, [0, 0]]).factors
    ((0, 1),)
    """
    check_test(alpha, test)
    check_choice("rule", rule, RULES)
    x = as_features(x, missing=True)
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
    """Return x > median for each column; or x >= median where nothing lies above the median.

    A binary column thus stays as it is. A missing value counts as its column's median.
    """
    xp = numpy_for(x)
    x = xp.asarray(x)
    gaps = xp.isnan(x)
    # The lower of the two middle values splits the rows as their mean does, without rounding.
    places = (xp.sum(~gaps, axis=0, keepdims=True) - 1) // 2
    middle = xp.take_along_axis(xp.sort(x, axis=0), places, axis=0)
    x = xp.where(gaps, middle, x)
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
    """Find the factors of the first `count` rows. Also return which tests had thin strata."""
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
    """Return the log p-value of each pair (i, j) of targets, given the boundary M_i."""
    q = len(labels.levels)

    def against_all(i: Array) -> Array:
        """Test target i against all the others at once."""
        strata = refine_all(no_strata(features), features, boundaries[i])
        return test_columns(labels.one(i), labels, strata, test).log_p.at[i].set(0)

    return lax.map(against_all, jnp.arange(q))


def _test_in_order(
    features: Columns, labels: Columns, boundaries: Bool[Array, "q d"], log_alpha: Array, test: str
) -> tuple[Float[Array, "q q"], Bool[Array, "q q"]]:
    """Test each target i against each later one, without assuming Composition.

    A test conditions on the targets before i, and on those already found independent of i. The two
    targets' boundaries stand in for x, all of which would leave each row alone in its stratum.

    Returns:
        The log p-values, and which tests found no dependence while most strata were thin.
    """
    n, q = labels.by_row.shape

    def against_later(i: Array) -> tuple[Array, Array]:
        """Test target i against the later ones in turn."""

        def against(j: Array, state: tuple) -> tuple:
            """Test i against j, and condition on j from now on if they are independent."""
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
    """Return, for each node of a symmetric graph, the lowest node that it is connected to."""

    def spread(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Pass the lowest index along each edge, and tell whether anything changed."""
        lowest, _ = state
        new = jnp.min(jnp.where(graph, lowest[None], lowest[:, None]), axis=1)
        return new[new], jnp.any(new != lowest)

    start = (jnp.arange(len(graph), dtype=jnp.int32), jnp.array(True))
    return lax.while_loop(lambda state: state[1], spread, start)[0]


def plan_grouping(space: LabelSpace, groups: Any, rows: Rows | None) -> Grouping:
    """Make the grouping for a method's `plan`. "ilf" stands for the factors of these rows."""
    y = None if rows is None else np.asarray(rows.y)
    complete = None if y is None else y[(y >= 0).all(axis=1)]
    return make_grouping(space, find_factors(rows) if groups == ILF else groups, complete)


def find_factors(rows: Rows | None, **settings: Any) -> Partition:
    """Find the factors of the rows that have every label, with `label_factors`' settings."""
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
