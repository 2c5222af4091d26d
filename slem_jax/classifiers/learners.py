"""Checking, seeding and fitting one scikit-learn classifier."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from jax import Array

from slem_jax.learning.protocol import Support


@dataclasses.dataclass(frozen=True, eq=False)
class FittedLearner:
    """A classifier of class numbers. With a single class seen, there is no estimator."""

    estimator: Any
    classes: np.ndarray

    def predict(self, x: Any) -> np.ndarray:
        """Class numbers, (n,)."""
        if self.estimator is None:
            return np.full(len(x), self.classes[0])
        return self.classes[self.estimator.predict(np.asarray(x))]

    def probabilities(self, x: Any, count: int) -> np.ndarray:
        """(n, count), with 0 for the classes that were not seen."""
        full = np.zeros((len(x), count), x.dtype)
        if self.estimator is None:
            full[:, self.classes] = 1
        elif hasattr(self.estimator, "predict_proba"):
            full[:, self.classes] = self.estimator.predict_proba(np.asarray(x))
        else:
            raise NotImplementedError(
                f"{type(self.estimator).__name__} gives no probabilities, so this model predicts "
                "only with the default loss"
            )
        return full


def check_learner(learner: Any) -> None:
    """Require a scikit-learn classifier."""
    if isinstance(learner, type) or not all(hasattr(learner, m) for m in ("fit", "get_params")):
        raise TypeError(
            f"learner must be a scikit-learn classifier, such as SVC(), not {learner!r}"
        )


def support_of(learner: Any) -> Support:
    """What a method built on this learner can do."""
    from sklearn.utils.validation import has_fit_parameter

    weights = has_fit_parameter(learner, "sample_weight")
    probabilities = hasattr(learner, "predict_proba")
    return Support(tracing=False, weights=weights, probabilities=probabilities, saving=False)


def host_random(key: Array) -> np.random.Generator:
    """A NumPy generator that depends on the key alone."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def seeded_copy(learner: Any, random: np.random.Generator) -> Any:
    """An unfitted copy, seeded from `random` unless it has a seed of its own."""
    from sklearn.base import clone

    estimator = clone(learner)
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: int(random.integers(2**31))})
    return estimator


def fit_learner(
    learner: Any, random: np.random.Generator, x: Any, target: Any, weights: Any
) -> FittedLearner:
    """Fit a seeded copy of `learner`."""
    classes, target = np.unique(target, return_inverse=True)
    if len(classes) == 1:
        return FittedLearner(None, classes)
    estimator = seeded_copy(learner, random)
    extra = {} if np.all(weights == 1) else {"sample_weight": weights}
    with warnings.catch_warnings():
        # Joint classes are many by nature; scikit-learn suspects a regression target.
        warnings.filterwarnings("ignore", "The number of unique classes")
        return FittedLearner(estimator.fit(x, target, **extra), classes)
