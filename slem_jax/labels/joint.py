"""The joint distribution of each row's labels."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.checks import as_codes, check_count, check_key
from slem_jax._core.linalg import matmul, safe_log
from slem_jax._core.pytree import is_traced, pytree
from slem_jax._core.rows import map_rows
from slem_jax.labels import decisions, queries
from slem_jax.labels.grouping import Layout, is_plain, make_grouping, marginals, one_hot_groups
from slem_jax.labels.segments import segment_argmax, segment_sums
from slem_jax.labels.space import LabelSpace, as_labels, class_layout, in_space, split_dims


@pytree
class Joint:
    """For each of n rows, a distribution over all combinations of its q labels.

    It is a product of independent groups of dimensions, plus extra mass on a list of whole
    combinations, which carries the dependence between groups. No method enumerates the space.

        p(y) = rest * prod_g groups[g, y_g] + sum_m extra[m] [y = listed[m]]

    Attributes:
        layout: The groups, as from `make_grouping`.
        groups: (n, s), each group's distribution over its joint classes, side by side. Without a
            list it may have any leading axes in place of n, and then so has every answer.
        listed: (m, q) combinations, or (n, m, q) if each row has its own; or None. They differ
            from each other, but for padding of -1.
        shares: (n, 1 + m), `rest` and then `extra`, which sum to 1; or None.

    >>> joint = Joint.independent([np.array([[0.2, 0.8]]), np.array([[0.5, 0.3, 0.2]])])
    >>> joint.decide().tolist(), round(float(np.exp(joint.log_prob([[1, 0]])[0])), 2)
    ([[1, 0]], 0.4)
    """

    layout: Layout
    groups: Array
    listed: Array | None = None
    shares: Array | None = None

    @classmethod
    def independent(cls, probabilities: Sequence[Any]) -> "Joint":
        """Independent dimensions, from one (n, K_j) array each."""
        space = LabelSpace([np.shape(p)[1] for p in probabilities])
        return cls(make_grouping(space, "singletons"), jnp.hstack(list(probabilities)))

    @property
    def space(self) -> LabelSpace:
        """The label space."""
        return self.layout.space

    def marginals(self) -> list[Array]:
        """Each dimension's class probabilities: one (n, K_j) array a dimension."""
        with self._precision():
            return split_dims(self.space, self._shaped(side_by_side(self._rows)))

    def log_prob(self, y: Any) -> Array:
        """ln p of each row's labels y, (n, q) to (n,). It is -inf for what is impossible."""
        y, rows = as_labels(self._flat(y, "y"), self.space)[0], self._rows
        if y.shape[0] != rows.groups.shape[0]:
            raise ValueError(f"y has {y.shape[0]} rows, but the joint has {rows.groups.shape[0]}")
        with self._precision():
            return self._shaped(_log_prob(rows, y))

    def decide(self, loss: str = "subset") -> Array:
        """The labels (n, q) of least expected loss, as for `predict`; -1 for a row of NaN."""
        decisions.check_loss(loss, self.space)
        with self._precision():
            return self._shaped(_decide(self._rows, loss))

    def given(self, known: Any) -> "Joint":
        """The joint once some labels are known: (n, q) integers, with -1 where unknown."""
        known = as_known(self._flat(known, "known"), self.space, self._rows.groups.shape[0])
        with self._precision():
            joint = queries.condition(self._rows, known)
            return dataclasses.replace(joint, groups=self._shaped(joint.groups))

    def top(self, k: int) -> tuple[Array, Array]:
        """Each row's k likeliest combinations, (n, k, q), and their probabilities, likeliest first.

        If the groups' tables hold fewer than k, the rest are -1, with probability 0.
        """
        check_count("k", k)
        if k > (size := math.prod(self.space.classes)):
            raise ValueError(f"k is {k:,}, but the labels have only {size:,} combinations")
        with self._precision():
            return self._shaped(_top(self._rows, k))

    def sample(self, key: Array, m: int) -> Array:
        """m independent draws of each row's labels, (n, m, q)."""
        check_count("m", m)
        with self._precision():
            return self._shaped(queries.draw(self._rows, check_key(key), m))

    @property
    def _rows(self) -> "Joint":
        """The same with one leading axis."""
        if self.groups.ndim == 2:
            return self
        if self.listed is not None:
            raise ValueError("this is a batch of joints; use jax.vmap over it")
        return dataclasses.replace(self, groups=self.groups.reshape(-1, self.groups.shape[-1]))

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
    return known.astype(np.int32)


def row_parts(joint: Joint) -> dict[str, Array]:
    """The fields that have a line for each row, by name."""
    parts = {"groups": joint.groups, "shares": joint.shares}
    if joint.listed is not None and joint.listed.ndim == 3:
        parts["listed"] = joint.listed
    return {name: part for name, part in parts.items() if part is not None}


def with_parts(joint: Joint, parts: dict[str, Any]) -> Joint:
    """The same kind of distribution for other rows."""
    return dataclasses.replace(joint, **parts)


def in_blocks(fn: Any, joint: Joint, width: int) -> Any:
    """`fn(joint)`, which holds about `width` numbers a row, block by block."""
    if joint.groups.shape[0] == 0:
        return fn(joint)
    return map_rows(lambda parts: fn(with_parts(joint, parts)), row_parts(joint), width)


def listed_sum(mass: Array, values: Array) -> Array:
    """The sum of `mass` (n, m) times `values`, which has a vector for each listed combination."""
    return matmul(mass, values) if values.ndim == 2 else matmul(mass[:, None], values)[:, 0]


@jax.jit
def side_by_side(joint: Joint) -> Array:
    """The marginals as one array, (n, sum of K_j)."""
    chex.assert_shape(joint.groups, (None, sum(joint.layout.sizes)))
    result = marginals(joint.layout, joint.groups)
    if joint.listed is not None and joint.shares is not None:
        dims, classes = class_layout(joint.space)
        one_hot = (joint.listed[..., dims] == classes).astype(result.dtype)
        result = joint.shares[:, :1] * result + listed_sum(joint.shares[:, 1:], one_hot)
    return result - jax.lax.stop_gradient(jnp.maximum(result - 1, 0))


def log_add(a: Array, b: Array) -> Array:
    """`logaddexp`, with no NaN in its gradient where both are -inf."""
    neither = jnp.isneginf(a) & jnp.isneginf(b)
    return jnp.where(neither, -jnp.inf, jnp.logaddexp(jnp.where(neither, 0, a), b))


def log_product(joint: Joint, y: Array) -> Array:
    """ln of the groups' product at combinations (m, q) or (n, m, q), as (n, m)."""
    layout, dtype = joint.layout, joint.groups.dtype
    picks = one_hot_groups(layout, y.reshape(-1, y.shape[-1]), dtype)
    listed = np.ones(picks.shape[1], bool) if is_plain(layout) else (layout.table >= 0).any(axis=1)
    filled = segment_sums(jnp.asarray(listed)[None], layout.sizes) > 0
    whole = (jnp.sum(picks, axis=1) == jnp.sum(filled)).reshape(y.shape[:-1])
    picks = picks.reshape(*y.shape[:-1], picks.shape[1]).swapaxes(-1, -2)
    # A product with -inf would give NaN, so the zeros are counted apart.
    zero = joint.groups == 0
    logs = listed_sum(jnp.log(jnp.where(zero, 1, joint.groups)), picks)
    return jnp.where(whole & (listed_sum(zero.astype(dtype), picks) == 0), logs, -jnp.inf)


@jax.jit
def _log_prob(joint: Joint, y: Array) -> Array:
    result = log_product(joint, y[:, None])[:, 0]
    if joint.listed is not None and joint.shares is not None:
        extra = jnp.sum(joint.shares[:, 1:] * jnp.all(joint.listed == y[:, None], axis=2), axis=1)
        result = log_add(safe_log(joint.shares[:, 0]) + result, safe_log(extra))
    valid = jnp.all(in_space(joint.space, y), axis=1) & ~jnp.isnan(joint.groups).any(axis=1)
    return jnp.where(valid, result, jnp.nan)


@jax.jit(static_argnames="loss")
def _decide(joint: Joint, loss: str) -> Array:
    if loss == "hamming":
        labels = segment_argmax(side_by_side(joint), joint.space.classes)
    elif loss == "f1":
        labels = in_blocks(_best_f1, joint, joint.space.n_dims * joint.groups.shape[1])
    else:
        labels = _mode(joint)
    return jnp.where(jnp.any(jnp.isnan(joint.groups), axis=1, keepdims=True), -1, labels)


def _mode(joint: Joint) -> Array:
    """The likeliest combination is the product's, or a listed one."""
    labels = decisions.group_modes(joint.layout, joint.groups)
    if joint.listed is None or joint.shares is None:
        return labels
    rest, extra = safe_log(joint.shares[:, :1]), safe_log(joint.shares[:, 1:])
    logs = log_add(rest + log_product(joint, joint.listed), extra)
    best = jnp.argmax(logs, axis=1)
    other = queries.listed_at(joint, best[:, None])[:, 0]
    better = jnp.max(logs, axis=1, keepdims=True) >= rest + log_product(joint, labels[:, None])
    return jnp.where(better, other, labels)


@jax.jit(static_argnames="k")
def _top(joint: Joint, k: int) -> tuple[Array, Array]:
    """What is not listed has only the product's mass, so the best are its best or listed."""

    def best(joint: Joint) -> tuple[Array, Array]:
        labels, scores = queries.best_of_product(joint, k)
        real, p = scores > -jnp.inf, jnp.exp(log_product(joint, labels))
        if joint.listed is not None and joint.shares is not None:
            rest, extra = joint.shares[:, :1], joint.shares[:, 1:]
            listed = jnp.broadcast_to(joint.listed, (*extra.shape, joint.space.n_dims))
            real &= ~jnp.any(jnp.all(labels[:, :, None] == listed[:, None], axis=3), axis=2)
            p = jnp.hstack([rest * p, rest * jnp.exp(log_product(joint, joint.listed)) + extra])
            labels, real = jnp.hstack([labels, listed]), jnp.hstack([real, listed[..., 0] >= 0])
        p, places = jax.lax.top_k(jnp.where(real, p, -1), k)
        labels = jnp.take_along_axis(labels, places[..., None], axis=1)
        broken = jnp.any(jnp.isnan(joint.groups), axis=1, keepdims=True)
        labels = jnp.where(((p < 0) | broken)[..., None], -1, labels)
        return labels, jnp.where(broken, jnp.nan, jnp.where(p < 0, 0, p))

    listed = 0 if joint.shares is None else joint.shares.shape[1]
    return in_blocks(best, joint, k * (joint.groups.shape[1] + k + listed))


def _best_f1(joint: Joint) -> Array:
    worth, empty = decisions.f1_worth(joint.layout, joint.groups)
    if joint.listed is not None and joint.shares is not None:
        rest, extra = joint.shares[:, 0], joint.shares[:, 1:]
        positive = (joint.listed == 1).astype(worth.dtype)
        count = jnp.sum(positive, axis=-1)
        by_size = 2 / (
            count[..., None, :] + np.arange(1, worth.shape[1] + 1, dtype=worth.dtype)[:, None]
        )
        worth = rest[:, None, None] * worth + matmul(extra[:, None] * by_size, positive)
        empty = rest * empty + jnp.sum(extra * (count == 0), axis=1)
    return decisions.best_f1(worth, empty)
