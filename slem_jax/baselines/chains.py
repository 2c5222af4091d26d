"""This module fits scikit-learn classifiers on the host, one for each group of targets.

They form a chain, in which a classifier may also see the classes of earlier groups, its parents.
"""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.core.fitting.protocol import Model, Support
from slem_jax.core.joint.joint import Joint
from slem_jax.core.joint.parts import Listing, Products
from slem_jax.core.labels.grouping import Grouping, Partition, joint_classes, labels_of
from slem_jax.core.labels.segments import floored_log
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows

BEAM = 128  # paths kept for each row; more are nearer exact, and each may cost a prediction


@dataclasses.dataclass(frozen=True, eq=False)
class FittedLearner:
    """A fitted learner predicts class numbers with one scikit-learn classifier.

    Attributes:
        estimator: The classifier, which is a dummy if training saw a single class.
        classes: The class number that each of the classifier's own classes stands for.
    """

    estimator: Any
    classes: np.ndarray

    def predict(self, x: Any) -> np.ndarray:
        """Predict each row's class number, (n,)."""
        return self.classes[self.estimator.predict(np.asarray(x))]

    def probabilities(self, x: Any, count: int) -> np.ndarray:
        """Return the probabilities of all `count` classes, (n, count), with 0 for unseen ones."""
        if not hasattr(self.estimator, "predict_proba"):
            raise NotImplementedError(
                f"{type(self.estimator).__name__} gives no probabilities, so this model predicts "
                "only with the default loss"
            )
        full = np.zeros((len(x), count), x.dtype)
        full[:, self.classes] = self.estimator.predict_proba(np.asarray(x))
        return full


def check_learner(learner: Any) -> None:
    """Require a scikit-learn classifier."""
    if isinstance(learner, type) or not all(hasattr(learner, m) for m in ("fit", "get_params")):
        raise TypeError(
            f"learner must be a scikit-learn classifier, such as SVC(), not {learner!r}"
        )


def support_of(learner: Any) -> Support:
    """Return what a method that is built on this learner can do."""
    from sklearn.utils.validation import has_fit_parameter

    weights = has_fit_parameter(learner, "sample_weight")
    probabilities = hasattr(learner, "predict_proba")
    return Support(tracing=False, weights=weights, probabilities=probabilities, saving=False)


def host_random(key: Array) -> np.random.Generator:
    """Make a NumPy generator that depends on the key alone."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def fit_copy(learner: Any, random: np.random.Generator, x: Any, y: Any, weights: Any) -> Any:
    """Fit a copy of the learner, which is seeded from `random` unless it has a seed."""
    from sklearn.base import clone

    estimator = clone(learner)
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: int(random.integers(2**31))})
    extra = {} if np.all(weights == 1) else {"sample_weight": weights}
    return estimator.fit(x, y, **extra)


def fit_learner(
    learner: Any, random: np.random.Generator, x: Any, target: Any, weights: Any
) -> FittedLearner:
    """Fit a seeded copy of the learner to one column of class numbers."""
    from sklearn.dummy import DummyClassifier

    classes, target = np.unique(target, return_inverse=True)
    if len(classes) == 1:  # which many classifiers refuse
        return FittedLearner(DummyClassifier().fit(x, target), classes)
    with warnings.catch_warnings():
        # Joint classes are many by nature; scikit-learn suspects a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        return FittedLearner(fit_copy(learner, random, x, target, weights), classes)


@pytree
class GroupedModel(Model):
    """This model has a classifier for each group of a fixed grouping."""

    grouping: Grouping = static()

    @property
    def factors(self) -> Partition:
        """Return the groups, as tuples of targets. For `ILFCompo` they are the label factors."""
        return self.grouping.groups


@pytree
class ChainModel(GroupedModel):
    """This model predicts the groups in turn, each from the features and its parents' classes.

    Attributes:
        links: For each group, in the order they predict: its index, its parents and its classifier.
    """

    links: tuple[tuple[int, tuple[int, ...], FittedLearner], ...] = static()

    traces: ClassVar[bool] = False

    def joint(self, x: Array) -> Joint:
        """Return the chain's distribution.

        With parents, each row's likeliest paths are listed: all of them, in a small space. The mass
        of the others goes to the product of the groups' distributions along those paths.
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
        listed = labels_of(self.grouping, jnp.asarray(paths).reshape(-1, len(sizes)))
        listed, gates = listed.reshape(*mass.shape, -1), floored_log(jnp.asarray(mass, x.dtype))
        rest = Products.single(self.grouping, groups, np.maximum(1 - mass.sum(axis=1), 0))
        return Joint((rest, Listing(listed, gates, self.grouping.space, shared=False)))

    def decide(self, x: Array) -> Array:
        joint = np.zeros((len(x), len(self.links)), int)
        for group, parents, classifier in self.links:
            joint[:, group] = classifier.predict(_with_parents(x, joint, parents, self.grouping))
        return labels_of(self.grouping, jnp.asarray(joint))


def fit_chain(
    learner: Any,
    random: np.random.Generator,
    rows: Rows,
    grouping: Grouping,
    parents: Mapping[int, Sequence[int]] | None = None,
) -> ChainModel:
    """Fit a copy of the learner to each group, on the rows that have the labels it needs.

    `parents` maps each group to its parents, and lists every group after them. By default no group
    has any.
    """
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
    """Append the parents' joint classes to the features, as one-hot columns."""
    columns = [joint[:, [group]] == np.arange(grouping.sizes[group]) for group in parents]
    return np.hstack([np.asarray(x), *columns]) if columns else x
