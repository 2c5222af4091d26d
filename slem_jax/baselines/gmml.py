"""gMML (Ma and Chen, 2018) regresses on one-hot labels, and decodes under a learned metric."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from slem_jax.baselines.chains import host_random
from slem_jax.core.clusters import clusters_on_host, split_on_host
from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.labels.space import LabelSpace, class_layout
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree
from slem_jax.core.rows import Rows, map_rows
from slem_jax.features import Features, Rescale

# The values tried. Every combination is fitted, so each list is short.
RIDGES, NEIGHBOURS = (0.1, 1.0, 10.0), (5, 20)
WEIGHTS, REGULARISERS = (0.3, 0.5, 0.7), (0.01, 0.1, 1.0)
MOST_HELD = 1000  # rows to tune on; each is decoded under every combination


@pytree
class GMML(Method):
    """Predict the training label vector that is nearest to a linear regression's output.

    The metric is a weighted geometric mean of the inverse scatter of the residuals to each row's
    own labels, and their scatter to its neighbours' labels. The ridge, the weight, a regulariser
    and the number of neighbours are tuned for Hamming score on a fifth of the training rows.
    """

    @property
    def supports(self) -> Support:
        return Support(tracing=False, weights=False, probabilities=False, saving=False)

    def features(self, default: Features | None) -> Features:
        return default or Rescale()

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        return 4 * super().workspace(space, shape) + 16 * (shape[1] + sum(space.classes)) ** 2

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> Model:
        x, y, best = np.asarray(rows.x, float), np.asarray(rows.y), 0
        count = min(len(x) // 5, MOST_HELD)
        held, rest = split_on_host(host_random(key), clusters_on_host(rows), count)
        if len(held) and len(rest):
            options = _candidates(x[rest], y[rest], space)
            best = int(np.argmax([np.mean(_nearest(np, x[held], *o) == y[held]) for o in options]))
        *arrays, labels = next(itertools.islice(_candidates(x, y, space), best, None))
        origin, coefficients, points = (jnp.asarray(a, rows.x.dtype) for a in arrays)
        return GMMLModel(origin, coefficients, points, jnp.asarray(labels))


def geometric_mean(a: np.ndarray, b: np.ndarray, weight: float) -> np.ndarray:
    """Return F, where F F' is the point at `weight` along the geodesic from a^-1 to b."""
    # With V' a^-1 V = I and V' b V = diag(values), the mean is V^-T diag(values^weight) V^-1.
    values, vectors = scipy.linalg.eigh(b, np.linalg.inv(a))
    return np.linalg.inv(vectors).T * values ** (weight / 2)


def _candidates(
    x: np.ndarray, y: np.ndarray, space: LabelSpace
) -> Iterator[tuple[np.ndarray, ...]]:
    """Fit at each combination of the settings in turn, and yield the arrays of `GMMLModel`."""
    from sklearn.neighbors import NearestNeighbors

    owners, classes = class_layout(space)
    origin, (labels, first) = x.mean(axis=0), np.unique(y, axis=0, return_index=True)
    x, targets = x - origin, (y[:, owners] == classes).astype(float)
    targets -= targets.mean(axis=0)
    search = NearestNeighbors(n_neighbors=min(max(NEIGHBOURS) + 1, len(x))).fit(x)
    near = search.kneighbors(x, return_distance=False)[:, int(len(x) > 1) :]
    for ridge in RIDGES:
        coefficients = np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ targets)
        fitted = x @ coefficients
        own, *others = (
            np.dot((fitted - t).T, fitted - t) / len(x)
            for t in itertools.chain([targets], (targets[column] for column in near.T))
        )
        for count, weight, regulariser in itertools.product(NEIGHBOURS, WEIGHTS, REGULARISERS):
            jitter = regulariser * np.eye(len(own))
            factor = geometric_mean(own + jitter, np.mean(others[:count], axis=0) + jitter, weight)
            yield origin, coefficients @ factor, targets[first] @ factor, labels


def _nearest(xp: Any, x: Any, origin: Any, coefficients: Any, points: Any, labels: Any) -> Any:
    """Return the labels of the point nearest to each row's output. `xp` is NumPy or JAX's."""
    product: Any = np.matmul if xp is np else matmul
    closeness = 2 * product(product(x - origin[None], coefficients), points.T)
    return labels[xp.argmax(closeness - xp.sum(points**2, axis=1)[None], axis=1)]


@pytree
class GMMLModel(Model):
    """This model is what `fit` returns for `GMML`. Its coordinates make the metric Euclidean.

    Attributes:
        origin: (d,), the mean of the training rows.
        coefficients: (d, classes), the regression from centred rows to those coordinates.
        points: (m, classes), the m combinations seen in training, in those coordinates.
        labels: (m, q), their labels.
    """

    origin: Array
    coefficients: Array
    points: Array
    labels: Array

    def decide(self, x: Array) -> Array:
        arrays = (self.origin, self.coefficients, self.points, self.labels)
        return map_rows(lambda block: _nearest(jnp, block, *arrays), x, len(self.points))
