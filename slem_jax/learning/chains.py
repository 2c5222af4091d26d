"""One host classifier a group, each of which may also see earlier groups' classes."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax._core.status import Status
from slem_jax.labels.grouping import Grouping, joint_classes, spell_out
from slem_jax.learning.learners import FittedLearner, fit_learner
from slem_jax.learning.protocol import GroupedModel, Rows, model_fields


@pytree
class ChainModel(GroupedModel):
    """The `links`, in the order they predict: each a group, its parents and its classifier."""

    links: tuple[tuple[int, tuple[int, ...], FittedLearner], ...] = static()

    runs_on_host: ClassVar[bool] = True

    def distribution(self, x: Array) -> Array:
        if any(parents for _, parents, _ in self.links):
            return super().distribution(x)
        parts = {
            group: c.probabilities(x, self.grouping.sizes[group]) for group, _, c in self.links
        }
        return jnp.asarray(np.hstack([parts[group] for group in sorted(parts)]))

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
        x = _with_parents(rows.x, joint, seen, grouping)
        links.append(
            (group, tuple(seen), fit_learner(learner, random, x, joint[:, group], rows.weights))
        )
    return ChainModel(grouping, tuple(links), **model_fields(grouping.space, rows.x, Status.OK))


def _with_parents(x: Any, joint: np.ndarray, parents: Sequence[int], grouping: Grouping) -> Any:
    columns = [joint[:, [group]] == np.arange(grouping.sizes[group]) for group in parents]
    return np.hstack([np.asarray(x), *columns]) if columns else x
