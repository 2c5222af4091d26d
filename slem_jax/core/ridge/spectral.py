"""One eigendecomposition of all the rows serves every ridge penalty and every fold.

With the intercept eliminated, the dual coefficients on all rows are G T, where
G = V' diag(1 / (eigenvalue + ridge)) V. By the block-inverse identity, the fit without the rows H
predicts T_H - (G_HH)^-1 (G T)_H for them, whatever T_H is.
"""

import jax
import jax.numpy as jnp

from slem_jax.core import Array, Bool, Float, Int
from slem_jax.core.devices import platform
from slem_jax.core.linalg import (
    add_diagonal,
    cholesky,
    cholesky_solve,
    column_means,
    eigh,
    matmul,
    scaled_gram,
)
from slem_jax.core.pytree import Scalar, pytree
from slem_jax.core.ridge.base import Solution, Solver
from slem_jax.core.ridge.kernels import Kernel

TOLERANCE = 2e-3  # stricter than a direct solve's, because a direct solve is there to fall back on


@pytree
class Spectrum:
    """A spectrum holds the centred Gram matrix and its eigendecomposition.

    Attributes:
        gram: (n, n), the kernel matrix with the means of its rows and columns taken out.
        values: (n,), its eigenvalues.
        vectors: (n, n), V, whose rows are the eigenvectors, each with its mean taken out.
        by_row: (n, n), V', from which a fold's rows are quicker to gather.
    """

    gram: Array
    values: Array
    vectors: Array
    by_row: Array


def decompose(kernel: Kernel, x: Float[Array, "n d"], weights: Float[Array, "n"]) -> Spectrum:
    """Decompose the kernel on all rows of x; `weights` marks those that set its defaults."""
    centred = x - column_means(x, weights)[None]
    gram = kernel.adapt(centred, weights)(centred, centred)
    means = jnp.mean(gram, axis=0)
    gram = gram - (means[:, None] + means[None]) + jnp.mean(means)
    if gram.dtype == jnp.float32 and platform() == "gpu":
        with jax.enable_x64(True):  # there float32's is less accurate still, and hardly quicker
            values, vectors = (part.astype(jnp.float32) for part in eigh(gram.astype(jnp.float64)))
    else:
        # `eigh` errs in proportion to the largest eigenvalue, and a small ridge magnifies the error
        # in the smallest. This inverse has the same eigenvectors, with those on top.
        shift, identity = jnp.mean(jnp.diag(gram)), jnp.eye(len(x), dtype=x.dtype)
        inverted, vectors = eigh(cholesky_solve(cholesky(add_diagonal(gram, shift)), identity))
        values = 1 / inverted - shift
    vectors -= jnp.mean(vectors, axis=1, keepdims=True)
    return Spectrum(gram, values, vectors, vectors.T)


def training_weights(held: Int[Array, "held"], count: int, dtype: jnp.dtype) -> Float[Array, "n"]:
    """Give a weight of 1 to each of `count` rows but those in `held`, which -1 pads."""
    return jnp.ones(count, dtype).at[jnp.where(held < 0, count, held)].set(0, mode="drop")


@pytree
class FoldSolver(Solver):
    """This solver fits kernel ridge regression to all the rows but those in `held`.

    The fitted values of those rows are their held-out predictions. `held_vectors` holds their rows
    of V', and `upper` is the Cholesky factor of G_HH.
    """

    spectrum: Spectrum
    held: Array
    weights: Array
    ridge: Array
    held_vectors: Array
    upper: Array

    @classmethod
    def build(cls, spectrum: Spectrum, held: Array, ridge: Scalar) -> "FoldSolver":
        """Factor G_HH for the rows `held`, which are padded with -1."""
        dtype = spectrum.values.dtype
        vectors = spectrum.by_row[held] * (held >= 0)[:, None]
        block = scaled_gram(vectors, 1 / (spectrum.values + ridge))
        upper = cholesky(add_diagonal(block, (held < 0).astype(dtype)[None]))
        weights = training_weights(held, len(spectrum.values), dtype)
        return cls(spectrum, held, weights, jnp.asarray(ridge), vectors, upper)

    def _correct(self, targets: Array) -> tuple[Array, Array]:
        """Return the held rows' errors, (G_HH)^-1 (G T)_H, and the coefficients in V's basis."""
        damping = (self.spectrum.values + self.ridge)[:, None]
        projected = matmul(self.spectrum.vectors, targets)
        misses = cholesky_solve(self.upper, matmul(self.held_vectors, projected / damping))
        return misses, (projected - matmul(self.held_vectors.T, misses)) / damping

    def predict_held(self, targets: Float[Array, "n outputs"]) -> Float[Array, "held outputs"]:
        """Predict the held rows, without the n^2 product that the coefficients cost."""
        return targets[self.held] - self._correct(targets)[0]

    def solve(self, targets: Float[Array, "n outputs"]) -> Solution:
        misses, spectral = self._correct(targets)
        coefficients = matmul(spectral.T, self.spectrum.vectors).T * self.weights[:, None]
        fitted = (targets - self.ridge * coefficients).at[self.held].add(-misses)
        intercept, penalty = jnp.mean(fitted, axis=0), jnp.sum(coefficients * fitted)
        return Solution(coefficients, intercept, fitted, penalty)

    def is_accurate(self, targets: Float[Array, "n outputs"]) -> Bool[Array, ""]:
        """Check two mixtures of the targets against the Gram matrix: `eigh` fails without NaN."""
        angles = jnp.outer(jnp.arange(targets.shape[1]), jnp.array([1, 2])).astype(targets.dtype)
        probes = matmul(targets, jnp.cos(angles))
        solution = self.solve(probes)
        direct = matmul(self.spectrum.gram, solution.coefficients) + solution.intercept[None]
        misses = jnp.sum((direct - solution.fitted) ** 2, axis=1)
        worst = jnp.maximum(jnp.mean(misses), jnp.mean(misses[self.held]))
        return worst <= TOLERANCE**2 * jnp.mean(jnp.sum(probes**2, axis=1))
