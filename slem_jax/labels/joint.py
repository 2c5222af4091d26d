"""The joint distribution of each row's labels."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_codes, as_probabilities, check_count, check_key
from slem_jax._core.pytree import is_traced, pytree
from slem_jax.labels import decisions, queries, ranking
from slem_jax.labels.distribution import Distribution, row_parts, side_by_side, with_parts
from slem_jax.labels.grouping import make_grouping
from slem_jax.labels.imposing import impose
from slem_jax.labels.space import LabelSpace, as_labels, check_rules, in_space, split_dims


@pytree
class Joint(Distribution):
    """For each of n rows, a distribution over all combinations of its q labels.

    It is a product of independent groups of dimensions, plus extra mass on a list of whole
    combinations, which carries dependence between the groups.

        p(y) = rest * prod_g groups[g, y_g] + sum_m extra[m] [y = listed[m]]

    A mixture of several products may stand beside the one, or in its place. Then `decide` and
    `top` can miss the best in a large space; every other answer is exact.
    Attributes:
        layout: The groups, as from `make_grouping`.
        groups: (n, s), each group's distribution over its joint classes, side by side. Without a
            list it may have any leading axes in place of n, and then so has every answer.
        listed: (m, q) combinations, or (n, m, q) if each row has its own; or None. They differ
            from each other, but for padding of -1.
        shares: (n, 1 + m), `rest` and then `extra`, which sum to 1; or None.
        mixture: Its components, or None. Where they replace the product, `groups` has their
            marginals. Trees of rules, such as a hierarchy, always lie in components.
        known: (n, q), the labels that it was conditioned on, with -1 for the others; or None.

    >>> joint = Joint.independent([np.array([[0.2, 0.8]]), np.array([[0.5, 0.3, 0.2]])])
    >>> joint.decide().tolist(), round(float(np.exp(joint.log_prob([[1, 0]])[0])), 2)
    ([[1, 0]], 0.4)
    """

    @classmethod
    def independent(cls, probabilities: Any) -> "Joint":
        """Build the joint of independent targets.

        Args:
            probabilities: One (n, K_j) array for each target, as `predict_proba` gives. Or one
                (n, q) array with each binary target's chance of a 1.
        """
        probabilities = as_probabilities(probabilities, "probabilities")
        space = LabelSpace([np.shape(p)[1] for p in probabilities])
        return cls(make_grouping(space, "singletons"), jnp.hstack(probabilities))

    def marginals(self) -> list[Array]:
        """Each dimension's class probabilities: one (n, K_j) array a dimension."""
        with self._precision():
            return split_dims(self.space, self._shaped(side_by_side(self._rows)))

    def log_prob(self, y: Any) -> Array:
        """Return ln p of each row's labels y, (n, q) to (n,).

        It is -inf for what is impossible. A label of -1 is missing, and is summed out.
        """
        y, rows = as_codes(self._flat(y, "y"), "y"), self._rows
        as_labels(y if is_traced(y) else np.where(np.asarray(y) == -1, 0, y), self.space)
        if y.shape[0] != rows.groups.shape[0]:
            raise ValueError(f"y has {y.shape[0]} rows, but the joint has {rows.groups.shape[0]}")
        with self._precision():
            return self._shaped(queries.log_prob(rows, y.astype(np.int32)))

    def decide(self, loss: str = "subset", *, costs: Any = None) -> Array:
        """The labels (n, q) of least expected loss or cost, as for `predict`; -1 for a NaN row."""
        decisions.check_loss(loss, self.space)
        names = [f"y{dim}" for dim in range(self.space.n_dims)]
        costs = decisions.as_costs(costs, names, [*map(range, self.space.classes)], loss)
        with self._precision():
            return self._shaped(decisions.decide(self._rows, loss, costs))

    def given(self, known: Any) -> "Joint":
        """Return the joint once some labels are known: (n, q) integers, with -1 where unknown.

        Its decisions keep those labels, whatever the costs.
        """
        known = as_known(self._flat(known, "known"), self.space, self._rows.groups.shape[0])
        with self._precision():
            joint = queries.condition(self._rows, known)
            return with_parts(joint, self._shaped(row_parts(joint)))

    def top(self, k: int) -> tuple[Array, Array]:
        """Each row's k likeliest combinations, (n, k, q), and their probabilities, likeliest first.

        If the groups' tables hold fewer than k, the rest are -1, with probability 0.
        """
        check_count("k", k)
        if k > (size := math.prod(self.space.classes)):
            raise ValueError(f"k is {k:,}, but the labels have only {size:,} combinations")
        with self._precision():
            return self._shaped(ranking.top(self._rows, k))

    def sample(self, key: Array, m: int) -> Array:
        """m independent draws of each row's labels, (n, m, q)."""
        check_count("m", m)
        with self._precision():
            return self._shaped(queries.draw(self._rows, check_key(key), m))

    @property
    def _rows(self) -> "Joint":
        """The same with one leading axis, and with any tree of rules imposed."""
        if self.groups.ndim != 2 and self.listed is not None:
            raise ValueError("this is a batch of joints; use jax.vmap over it")
        joint, leading = self, self.groups.shape[:-1]
        if len(leading) != 1:
            parts = jax.tree.map(
                lambda a: a.reshape(math.prod(leading), *a.shape[len(leading) :]), row_parts(self)
            )
            joint = with_parts(self, parts)
        return impose(joint, self.space)

    def _flat(self, labels: Any, name: str) -> Any:
        if self.groups.ndim == 2:
            return labels
        labels, shape = as_codes(labels, name), (*self.groups.shape[:-1], self.space.n_dims)
        if labels.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, not {labels.shape}")
        return labels.reshape(-1, shape[-1])

    def _shaped(self, answer: Any) -> Any:
        if self.groups.ndim == 2:
            return answer
        return jax.tree.map(lambda a: a.reshape((*self.groups.shape[:-1], *a.shape[1:])), answer)

    def _precision(self) -> Any:
        return jax.enable_x64(self.groups.dtype == np.float64 or jax.enable_x64.value)

    def __repr__(self) -> str:
        return f"Joint(rows {np.shape(self.groups)[:-1]}, classes {self.space.classes})"


def as_known(known: Any, space: LabelSpace, count: int) -> Any:
    """Check labels of which -1 marks those that are not known."""
    known = as_codes(known, "known")
    if known.shape != (count, space.n_dims):
        raise ValueError(f"known must have shape {(count, space.n_dims)}, not {known.shape}")
    if not is_traced(known):
        known = np.asarray(known).astype(np.int64)
        if (bad := (known != -1) & ~in_space(space, known)).any():
            row, dim = np.argwhere(bad)[0]
            raise ValueError(
                f"known holds {known[row, dim]} at row {row}, dimension {dim}; it must be a class "
                f"from 0 to {space.classes[dim] - 1}, or -1 for a label that is not known"
            )
    check_rules(space, known, "known")
    return known.astype(np.int32)
