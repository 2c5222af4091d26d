"""A bare scikit-learn classifier, as a method."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax._core.pytree import pytree, static
from slem_jax._core.rows import Rows
from slem_jax.baselines.decompositions import BR
from slem_jax.classifiers.learners import host_random, seeded_copy, support_of
from slem_jax.labels.joint import Joint
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.protocol import Method, Model, Support


def as_method(given: Any) -> Any:
    """A classifier of several targets as it is; any other, once for each. A method stays."""
    if isinstance(given, Method | type) or not hasattr(given, "get_params"):
        return given
    from sklearn.utils import get_tags

    tags = get_tags(given)
    if tags.estimator_type == "regressor":
        raise TypeError(f"{type(given).__name__} is a regressor; give a classifier")
    return Estimator(given) if tags.target_tags.multi_output else BR(learner=given)


@pytree
class Estimator(Method["EstimatorModel"]):
    """A classifier that is given all the targets at once."""

    learner: Any = static()

    @property
    def supports(self) -> Support:
        return support_of(self.learner)

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "EstimatorModel":
        from sklearn.utils import get_tags

        seen, y = zip(*(np.unique(column, return_inverse=True) for column in rows.y.T))
        extra = {} if np.all(rows.weights == 1) else {"sample_weight": rows.weights}
        estimator = seeded_copy(self.learner, host_random(key))
        flat = len(y) == 1 and get_tags(estimator).target_tags.single_output
        targets = y[0] if flat else np.column_stack(y)
        return EstimatorModel(estimator.fit(rows.x, targets, **extra), seen)


@pytree
class EstimatorModel(Model):
    """The fitted classifier, and the classes that it has seen."""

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
