"""These baselines cut the problem into multi-class problems for a scikit-learn classifier.

`as_method` lets a bare scikit-learn classifier stand wherever a method can.
"""

import dataclasses
import itertools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import chdtri, xlogy

from slem_jax.baselines.chains import (
    ChainModel,
    check_learner,
    fit_chain,
    fit_copy,
    host_random,
    support_of,
)
from slem_jax.core.checks import check_count
from slem_jax.core.clusters import clusters_on_host, split_on_host
from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import make_grouping
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows
from slem_jax.features import Features, Rescale

MERGING_LEVEL = 0.1  # of the test by which ESC joins targets; a higher one makes larger groups
SLACK = 0.02  # of Hamming score, which a member of ESC may give up to predict targets together


@dataclasses.dataclass(frozen=True)
class _OnLearner(Method):
    """This method is built on a scikit-learn classifier, its `learner`."""

    learner: Any = static(default=None)

    @property
    def base(self) -> Any:
        """Return the learner. The default is the SLEM paper's, an SVM with LIBSVM's settings."""
        from sklearn.svm import SVC

        return SVC(gamma="auto") if self.learner is None else self.learner

    @property
    def supports(self) -> Support:
        return support_of(self.base)

    def check(self) -> bool:
        check_learner(self.base)
        return True

    def features(self, default: Features | None) -> Features | None:
        return default or (Rescale() if self.learner is None else None)


@pytree
class BR(_OnLearner):
    """Binary relevance fits one classifier to each target.

    Attributes:
        learner: A scikit-learn classifier. The default is an SVM with LIBSVM's settings.

    >>> from sklearn.linear_model import LogisticRegression
    >>> len(sj.predict_proba(sj.fit(BR(LogisticRegression()), key, x, y), x))
    3
    """

    @property
    def supports(self) -> Support:
        return dataclasses.replace(support_of(self.base), missing_labels=True)

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        return fit_chain(self.base, host_random(key), rows, make_grouping(space, "singletons"))


@pytree
class CP(_OnLearner):
    """Class powerset fits one classifier over all the combinations of classes seen.

    Attributes:
        learner: A scikit-learn classifier. The default is an SVM with LIBSVM's settings.
    """

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        grouping = make_grouping(space, "powerset", rows.y)
        return fit_chain(self.base, host_random(key), rows, grouping)


@pytree
class BCC(_OnLearner):
    """A Bayesian classifier chain lets each target's classifier see one other target.

    That is its parent in a maximum spanning tree of the targets' mutual information, rooted at the
    first target (Zaragoza et al., 2011).

    Attributes:
        learner: A scikit-learn classifier. The default is an SVM with LIBSVM's settings.
    """

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        gain, q = g_statistics(np.asarray(rows.y)), space.n_dims
        parents: dict[int, tuple[int, ...]] = {0: ()}
        while outside := [target for target in range(q) if target not in parents]:
            inside = list(parents)
            i, j = divmod(int(gain[np.ix_(inside, outside)].argmax()), len(outside))
            parents[outside[j]] = (inside[i],)
        grouping = make_grouping(space, "singletons")
        return fit_chain(self.base, host_random(key), rows, grouping, parents)


@pytree
class ESC(_OnLearner):
    """An ensemble of super-class classifiers lets several groupings of the targets vote.

    It follows Read, Bielza and Larranaga (2014). Each member draws two thirds of the rows, groups
    the targets on which binary relevance errs together on the other third, and fits a chain over
    those groups in a random order.

    Where all the errors go together, that alone would merge every target into one group, whose
    combinations hardly ever repeat. So a member checks its chain on the other third too, and halves
    the size of its groups until its Hamming score is near that of binary relevance.

    Attributes:
        learner: A scikit-learn classifier. The default is an SVM with LIBSVM's settings.
        members: The number of chains that vote.
    """

    members: int = static(default=10)

    def check(self) -> bool:
        check_count("members", self.members)
        return super().check()

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        random, clusters, chains = host_random(key), clusters_on_host(rows), []
        for _ in range(self.members):
            drawn, rest = split_on_host(random, clusters, -(-2 * len(rows.x) // 3))
            chains.append(self._member(random, rows.take(drawn), rows.take(rest), space))
        return VoteModel(tuple(chains))

    def _member(
        self, random: np.random.Generator, sample: Rows, held: Rows, space: LabelSpace
    ) -> ChainModel:
        """Fit one member to a `sample`, with the largest groups that the `held` rows bear out."""
        plain = fit_chain(self.base, random, sample, make_grouping(space, "singletons"))
        if len(held.x) == 0:
            return plain
        errors, largest = np.asarray(plain.decide(held.x)) != held.y, space.n_dims
        while largest > 1:
            grouping = make_grouping(space, super_classes(errors, largest), sample.y)
            order = random.permutation(len(grouping.groups)).tolist()
            parents = {group: order[:place] for place, group in enumerate(order)}
            chain = fit_chain(self.base, random, sample, grouping, parents)
            if np.mean(np.asarray(chain.decide(held.x)) != held.y) <= errors.mean() + SLACK:
                return chain
            largest = max(map(len, grouping.groups)) // 2
        return plain


@pytree
class VoteModel(Model):
    """This model takes its members' majority vote in each target, and their mean probabilities."""

    members: tuple[ChainModel, ...]

    traces: ClassVar[bool] = False

    def joint(self, x: Array) -> Joint:
        each = zip(*(member.joint(x).marginals() for member in self.members))
        return Joint.independent([np.mean(probabilities, axis=0) for probabilities in each])

    def decide(self, x: Array) -> Array:
        votes = np.stack([member.decide(x) for member in self.members], axis=-1)
        support = (votes[..., None] == votes[..., None, :]).sum(axis=-1)
        winner = support.argmax(axis=-1, keepdims=True)
        return jnp.asarray(np.take_along_axis(votes, winner, -1)[..., 0])


def g_statistics(codes: np.ndarray) -> np.ndarray:
    """Return G, twice the rows times the mutual information, for each pair of q columns."""
    codes, gain = codes.astype(int), np.zeros((codes.shape[1],) * 2)
    for i, j in itertools.combinations(range(len(gain)), 2):
        counts = np.zeros(codes[:, [i, j]].max(axis=0) + 1)
        np.add.at(counts, (codes[:, i], codes[:, j]), 1)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(codes)
        gain[i, j] = gain[j, i] = 2 * np.sum(xlogy(counts, counts) - xlogy(counts, expected))
    return gain


def super_classes(errors: np.ndarray, largest: int) -> list[list[int]]:
    """Merge groups greedily, up to `largest` targets, while their pairs' mean G is significant."""
    surplus = g_statistics(errors) - chdtri(1, MERGING_LEVEL)
    groups = [[target] for target in range(errors.shape[1])]
    while pairs := [(a, b) for a, b in itertools.combinations(groups, 2) if len(a + b) <= largest]:
        gain, first, second = max((surplus[np.ix_(a, b)].sum(), a, b) for a, b in pairs)
        if gain <= 0:
            break
        first += second
        groups.remove(second)
    return groups


def as_method(given: Any) -> Any:
    """Wrap a scikit-learn classifier as a method, and return anything else as it is.

    A classifier that takes several targets gets them all at once. Any other is fitted once for
    each.
    """
    if isinstance(given, Method | type) or not hasattr(given, "get_params"):
        return given
    from sklearn.utils import get_tags

    tags = get_tags(given)
    if tags.estimator_type == "regressor":
        raise TypeError(f"{type(given).__name__} is a regressor; give a classifier")
    return Estimator(given) if tags.target_tags.multi_output else BR(learner=given)


@pytree
class Estimator(_OnLearner):
    """This method gives all the targets at once to one scikit-learn classifier, its `learner`."""

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "EstimatorModel":
        from sklearn.utils import get_tags

        seen, y = zip(*(np.unique(column, return_inverse=True) for column in rows.y.T))
        flat = len(y) == 1 and get_tags(self.learner).target_tags.single_output
        targets = y[0] if flat else np.column_stack(y)
        estimator = fit_copy(self.learner, host_random(key), rows.x, targets, rows.weights)
        return EstimatorModel(estimator, seen)


@pytree
class EstimatorModel(Model):
    """This model holds the fitted classifier, and the classes of each target that it has seen."""

    estimator: Any = static()
    seen: tuple[np.ndarray, ...]

    traces: ClassVar[bool] = False

    def decide(self, x: Array) -> Array:
        found = np.reshape(self.estimator.predict(np.asarray(x)), (len(x), -1)).astype(int)
        return jnp.asarray(np.column_stack([own[c] for own, c in zip(self.seen, found.T)]))

    def joint(self, x: Array) -> Joint:
        from sklearn.multioutput import ClassifierChain

        # A chain has probabilities for binary labels only.
        chain = isinstance(self.estimator, ClassifierChain) and max(map(len, self.seen)) > 2
        if chain or not hasattr(self.estimator, "predict_proba"):
            return super().joint(x)
        parts = self.estimator.predict_proba(np.asarray(x))
        if not isinstance(parts, list):  # one target; or a column for each binary one
            binary = parts.shape[1] == len(self.seen)
            parts = [np.c_[1 - p, p] for p in parts.T] if binary else [parts]
        ones = (np.eye(k, dtype=x.dtype)[own] for k, own in zip(self.space.classes, self.seen))
        return Joint.independent([p[:, : len(e)].astype(x.dtype) @ e for p, e in zip(parts, ones)])
