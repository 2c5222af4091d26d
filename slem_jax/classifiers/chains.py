"""One host classifier a group, each of which may also see earlier groups' classes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows
from slem_jax.classifiers.learners import FittedLearner, fit_learner
from slem_jax.labels.grouping import Grouping, Partition, joint_classes, spell_out
from slem_jax.labels.joint import Joint
from slem_jax.labels.parts import Listing, Products
from slem_jax.labels.segments import floored_log
from slem_jax.learning.protocol import Model

BEAM = 128  # paths kept for each row; more are nearer exact, and each may cost a prediction


@pytree
class GroupedModel(Model):
    """A model with a classifier for each group of a fixed grouping."""

    grouping: Grouping = static()

    @property
    def factors(self) -> Partition:
        """The groups: for `ILFCompo`, the label factors."""
        return self.grouping.groups


@pytree
class ChainModel(GroupedModel):
    """The `links`, in the order they predict: each a group, its parents and its classifier."""

    links: tuple[tuple[int, tuple[int, ...], FittedLearner], ...] = static()

    traces: ClassVar[bool] = False

    def joint(self, x: Array) -> Joint:
        """With parents, each row's likeliest paths are listed: all of them, in a small space.

        The mass of the others goes to the product of the groups' distributions along those paths.
        """
        n, sizes, rows = len(x), self.grouping.sizes, np.arange(len(x))[:, None]
        chained = any(parents for _, parents, _ in self.links)
        paths, mass, parts = np.zeros((n, 1, len(sizes)), np.int32), np.ones((n, 1)), {}
        for group, parents, classifier in self.links:
            # Paths that agree on the parents need only one prediction.
            owners, flat = np.repeat(rows, paths.shape[1]), paths.reshape(-1, len(sizes))
            cases = np.column_stack([owners, flat[:, list(parents)]])
            _, first, back = np.unique(cases, axis=0, return_index=True, return_inverse=True)
            features = np.asarray(x)[owners[first]]
            inputs = _with_parents(features, flat[first], parents, self.grouping)
            p = classifier.probabilities(inputs, sizes[group])[back.reshape(mass.shape)]
            grown = mass[..., None] * p
            parts[group] = grown.sum(axis=1) / grown.sum(axis=(1, 2))[:, None]
            if chained:
                kept = np.argsort(-grown.reshape(n, -1), axis=1)[:, :BEAM]
                paths, mass = paths[rows, kept // sizes[group]], grown.reshape(n, -1)[rows, kept]
                paths[..., group] = kept % sizes[group]
        groups = jnp.asarray(np.hstack([parts[group] for group in sorted(parts)]), x.dtype)
        if not chained:
            return Joint.product(self.grouping, groups)
        listed = spell_out(self.grouping, paths.reshape(-1, len(sizes))).reshape(*mass.shape, -1)
        gates = floored_log(jnp.asarray(mass, x.dtype))
        rest = Products.single(self.grouping, groups, np.maximum(1 - mass.sum(axis=1), 0))
        return Joint((rest, Listing(jnp.asarray(listed), gates, self.grouping.space, shared=False)))

    def decide(self, x: Array) -> Array:
        joint = np.zeros((len(x), len(self.links)), int)
        for group, parents, classifier in self.links:
            joint[:, group] = classifier.predict(_with_parents(x, joint, parents, self.grouping))
        return jnp.asarray(spell_out(self.grouping, joint))


def fit_chain(
    learner: Any,
    random: np.random.Generator,
    rows: Rows,
    grouping: Grouping,
    parents: Mapping[int, Sequence[int]] | None = None,
) -> ChainModel:
    """`parents` lists the groups in an order that puts parents first. By default none has any."""
    joint, links = joint_classes(grouping, np.asarray(rows.y)), []
    for group, seen in (parents or dict.fromkeys(range(len(grouping.groups)), ())).items():
        known = (joint[:, [group, *seen]] >= 0).all(axis=1)
        if not known.any():
            raise ValueError(f"no row has all the labels of group {grouping.groups[group]}")
        x = _with_parents(rows.x, joint, seen, grouping)[known]
        fitted = fit_learner(learner, random, x, joint[known, group], rows.weights[known])
        links.append((group, tuple(seen), fitted))
    return ChainModel(grouping, tuple(links))


def _with_parents(x: Any, joint: np.ndarray, parents: Sequence[int], grouping: Grouping) -> Any:
    columns = [joint[:, [group]] == np.arange(grouping.sizes[group]) for group in parents]
    return np.hstack([np.asarray(x), *columns]) if columns else x
