"""This module defines `Joint`, the public joint distribution of each row's labels.

Its methods check their arguments and flatten the leading axes. They leave the arithmetic to
`distribution.py`, `likeliest.py` and `decisions.py`.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.core.checks import as_codes, as_probabilities, check_count, check_key
from slem_jax.core.joint import decisions, distribution, likeliest
from slem_jax.core.joint.distribution import Distribution
from slem_jax.core.labels.grouping import make_grouping
from slem_jax.core.labels.names import Named, Names
from slem_jax.core.labels.space import LabelSpace, check_rules, in_space, split_targets
from slem_jax.core.pytree import is_traced, pytree, static


@pytree
class Joint(Distribution, Named):
    """A joint gives each of n rows a distribution over all combinations of its q labels.

    It is a weighted sum of parts. A part is a mixture of products of independent groups of targets,
    or a list of whole combinations. With a mixture of several products in a space of over 4,096
    combinations, `decide` and `top` can miss the best. `loss="f1"` is approximate with many
    targets, and so are some answers under a large hierarchy with several parents, which the
    manual's page on rules lists. Every other answer is exact.

    The rows may have any leading axes in place of n, and then so has every answer. `len(joint)`
    counts them, and `joint[rows]` takes some.

    The joint of a table's model, or of a space with names, knows its targets by name. Wherever it
    takes labels, it then also takes a dict or a DataFrame of some targets' classes, with blanks.

    >>> joint = Joint.independent([np.array([[0.2, 0.8]]), np.array([[0.5, 0.3, 0.2]])])
    >>> joint.decide().tolist(), round(float(np.exp(joint.log_prob([[1, 0]])[0])), 2)
    ([[1, 0]], 0.4)
    """

    named: Names | None = static(default=None)

    @property
    def names(self) -> Names:
        """Return the names of the targets and classes, which are numbered if none were given."""
        return self.named or Names.numbered(self.space.classes)

    @classmethod
    def independent(cls, probabilities: Any) -> "Joint":
        """Build the joint of independent targets.

        Args:
            probabilities: One (n, K_j) array for each target, as `predict_proba` gives, or one (n,
                q) array with each binary target's chance of a 1.
        """
        probabilities = as_probabilities(probabilities, "probabilities")
        space = LabelSpace([np.shape(p)[1] for p in probabilities])
        return cls.product(make_grouping(space, "singletons"), jnp.hstack(probabilities))

    def marginals(self) -> list[Array]:
        """Return each target's class probabilities, as one (n, K_j) array for each target."""
        with self._precision():
            return split_targets(self.space, self._ask(Distribution.side_by_side))

    def log_prob(self, y: Any) -> Array:
        """Return ln p of each row's labels, which is -inf for what is impossible.

        Args:
            y: The labels, of shape (n, q). A label of -1 is missing, and is summed out.

        Returns:
            The log probabilities in nats, of shape (n,).
        """
        return self._ask(distribution.log_prob, self._labels(y, "y"))

    def decide(self, loss: str = "subset", *, costs: Any = None) -> Array:
        """Return the labels (n, q) of least expected loss or cost, or -1 for a row of NaN.

        Args:
            loss: What to be best at: "subset" (exact match), "hamming", or "f1" for binary targets.
            costs: What each error costs, in the forms that `predict` takes, such as a dict from
                some targets to (K_j, K_j) matrices of true class by predicted class.
        """
        decisions.check_loss(loss, self.space)
        costs = decisions.stack_costs(decisions.as_costs(costs, self.names, loss), self.space)
        return self._ask(decisions.decide, loss, costs)

    def given(self, known: Any) -> "Joint":
        """Return the joint conditioned on some known labels, by Bayes' rule.

        The new joint's decisions keep those labels, whatever the costs.

        Args:
            known: The labels, of shape (n, q), with -1 where one is not known. Or a dict or a
                DataFrame of some targets' classes. They must obey the space's rules.
        """
        known = self._labels(known, "known")
        check_rules(self.space, known, "known")
        return self.with_rows(self._ask(lambda rows: distribution.condition(rows, known).per_row()))

    def leave_one_out(self, y: Any) -> Array:
        """Return each label's probability, given the row's other labels. A low one looks wrong.

        Use the joint of a model that did not train on these rows.

        Args:
            y: The labels, of shape (n, q). A label of -1 is missing: it is summed out, and gets
                NaN.

        Returns:
            The probabilities, of shape (n, q).
        """
        decisions.refuse_graph(self.space, "leave_one_out")
        return self._ask(distribution.leave_one_out, self._labels(y, "y"))

    def top(self, k: int) -> tuple[Array, Array]:
        """Return each row's k likeliest combinations, likeliest first.

        Args:
            k: The number of combinations. If fewer are possible, the rest are -1, with probability
                0.

        Returns:
            The combinations, (n, k, q), and their probabilities, (n, k).
        """
        check_count("k", k)
        if k > (size := math.prod(self.space.classes)):
            raise ValueError(f"k is {k:,}, but the targets have only {size:,} combinations")
        return self._ask(likeliest.top, k)

    def sample(self, key: Array, m: int) -> Array:
        """Draw each row's labels m times independently, and return them as (n, m, q).

        Args:
            key: A single PRNG key.
            m: The number of draws for each row.
        """
        check_count("m", m)
        return self._ask(distribution.draw, jax.random.split(check_key(key), m))

    def __len__(self) -> int:
        """Return the number of rows, which is the length of the first leading axis."""
        if not self._leading:
            raise TypeError("the joint of a single row has no length")
        return self._leading[0]

    def __getitem__(self, rows: Any) -> "Joint":
        """Return the joint of some rows, or of one row.

        Args:
            rows: A slice, an array of row numbers, an (n,) mask, or one row's number.
        """
        if isinstance(rows, tuple):
            raise IndexError("a joint takes one index, for its rows")
        if not is_traced(rows):  # JAX would take the last row for any past it
            rows = np.arange(len(self))[rows]
        with self._precision():
            return self.with_rows(jax.tree.map(lambda a: jnp.asarray(a)[rows], self.per_row()))

    @property
    def _leading(self) -> tuple[int, ...]:
        """Return the shape of the axes that stand for the rows."""
        return self.parts[0].gates.shape[:-1]

    def _ask(self, query: Callable[..., Any], *args: Any) -> Any:
        """Return `query(rows, *args)`, where `rows` is this distribution with one leading axis.

        The answer gets this joint's leading axes back.
        """
        plain, leading = Distribution(self.parts, self.known), self._leading
        count, axes = math.prod(leading), len(leading)
        with self._precision():
            if axes == 1:
                return query(plain, *args)
            flat = jax.tree.map(lambda a: a.reshape(count, *a.shape[axes:]), self.per_row())
            answer = query(plain.with_rows(flat), *args)
            return jax.tree.map(lambda a: a.reshape((*leading, *a.shape[1:])), answer)

    def _labels(self, labels: Any, name: str) -> Any:
        """Check labels that are given by number or by name, and return them as (n, q) numbers."""
        labels = self.names.number(labels, self._leading) if hasattr(labels, "items") else labels
        return as_known(labels, self.space, self._leading, name).reshape(-1, self.space.n_dims)

    def _precision(self) -> Any:
        """Return a scope in which a float64 joint stays one, even where float64 is off."""
        return jax.enable_x64(self.parts[0].gates.dtype == np.float64 or jax.enable_x64.value)

    def __repr__(self) -> str:
        return f"Joint(rows {self._leading}, classes {self.space.classes})"


def as_known(labels: Any, space: LabelSpace, rows: tuple[int, ...], name: str = "known") -> Any:
    """Check labels of shape (*rows, q), where -1 means not known, and return them as int32."""
    labels, shape = as_codes(labels, name), (*rows, space.n_dims)
    if labels.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {labels.shape}")
    if not is_traced(labels):
        labels = np.asarray(labels).astype(np.int64)
        flat = labels.reshape(-1, space.n_dims)
        for row, target in np.argwhere((flat != -1) & ~in_space(space, flat))[:1]:
            raise ValueError(
                f"{name} holds {flat[row, target]} at row {row}, target {target}; it must be a "
                f"class from 0 to {space.classes[target] - 1}, or -1 for a label that is not known"
            )
    return labels.astype(np.int32)
