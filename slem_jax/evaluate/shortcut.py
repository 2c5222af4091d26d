"""Sweeping SLEM's exact kernel through shared eigendecompositions."""

import math
from collections.abc import Iterator
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import Status
from slem_jax.core.devices import device_memory
from slem_jax.core.fitting.problem import Preparation, features_of, fit_features
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.programs import program
from slem_jax.core.ridge.dual import KernelRidge
from slem_jax.core.ridge.kernels import Kernel
from slem_jax.core.ridge.spectral import FoldSolver, Spectrum, decompose, training_weights
from slem_jax.core.rows import Rows
from slem_jax.evaluate.results import Outputs, Results
from slem_jax.evaluate.runs import chunks, even_chunk, on_mesh, over_devices
from slem_jax.evaluate.study import Study, apply_settings, names_of, replace_settings, setting_paths
from slem_jax.features import Impute
from slem_jax.slem.alternation import alternate
from slem_jax.slem.decoding import decode_labels
from slem_jax.slem.method import SLEM

_EIGH_FLOPS = 7  # times n^3, at the speed of a matrix product
_TYPICAL_ROUNDS = 7  # of the alternation, at the default settings
_MATRICES = 6  # of n x n, that a decomposition holds at once
_KERNEL_FLOPS = 100  # for an entry's exponential, at the speed of a matrix product


def can_take_shortcut(method: Method | None, study: Study) -> TypeGuard[SLEM]:
    """Tell whether the shortcut can compute this planned method on the study's folds."""
    return (
        type(method) is SLEM
        and type(method.regressor) is KernelRidge
        and not method.calibrate
        and not (study.with_probabilities or study.decision.balance or study.space.rules)
        and study.costs is None
        and np.ptp(study.rows.weights) == 0
        and bool(study.splits.train.sum(axis=1).min() * 3 >= len(study.rows.x))
    )


def shortcut_pays(study: Study, method: SLEM) -> bool:
    """Tell whether the shortcut fits in memory and costs less than a Cholesky factor per cell."""
    (n, d), (folds, m), h = study.rows.x.shape, study.train.shape, study.held.shape[1]
    if _MATRICES * n * n * study.rows.x.itemsize > device_memory() / 2:
        return False
    cells = folds * math.prod(study.shape)
    factorings = folds * len(study.points_by(method.light_settings))
    spectra = len(_points_by_kernel(study, method)) * len(_fold_sets(study, method))
    solves = method.grouping.size * (_TYPICAL_ROUNDS if _alternates(study, method) else 0)
    direct = factorings * m * m * (m / 3 + 2 * d + _KERNEL_FLOPS) + cells * 2 * m * m * solves
    return spectra * _EIGH_FLOPS * n**3 + cells * (2 * h * h * n + 4 * n * n * solves) < direct


def run_shortcut(results: Results, method: SLEM) -> Iterator[None]:
    """Fill the pending cells that pass the residual check, and leave the others pending."""
    study, n = results.study, len(results.study.rows.x)
    omitted = study.splits.omitted()
    points, alternating = _points_by_kernel(study, method), _alternates(study, method)
    numbers = method.workspace(study.space, (n, 1)) - method.shared_workspace((n, 1))
    numbers += 2 * n * omitted.shape[1]
    most = study.memory // (numbers * study.rows.x.itemsize)
    size = even_chunk(points.shape[1], most, study.mesh)
    shared, key, rows = on_mesh((method, study.key, study.rows), study.mesh)

    for line in points:
        own = replace_settings(method, study.settings(line[0]))
        kernel, preparation = _kernel(own), _preparation(study, own)
        for folds in _fold_sets(study, method):
            if not results.pending[np.ix_(line, folds)].any():
                continue
            spectrum = _decompose(kernel, preparation, rows, omitted[folds[0]], study.space)
            for fold in folds:
                for chunk in chunks(line[results.pending[line, fold]], size):
                    cells = (chunk, study.settings(chunk))
                    labels, accurate, recovered = jax.device_get(
                        _predict_fold(
                            shared, key, spectrum, rows, omitted[fold], cells,
                            alternating, study.decision.loss, study.mesh,
                        )
                    )  # fmt: skip
                    outputs = Outputs(labels[accurate, : study.held.shape[1]])
                    results.record(chunk[accurate], fold, outputs, Status.OK, recovered)
                    yield


def _kernel(method: SLEM) -> Kernel:
    """Give the kernel of a method whose regressor is a `KernelRidge`."""
    assert isinstance(method.regressor, KernelRidge)
    return method.regressor.kernel


def _points_by_kernel(study: Study, method: SLEM) -> np.ndarray:
    """Arrange the grid's points in a matrix, in each of whose rows they share one kernel."""
    paths = setting_paths(_kernel(method), "regressor.kernel.")
    return study.points_by(set(study.grid) - {name for path in paths for name in names_of(path)})


def _fold_sets(study: Study, method: SLEM) -> np.ndarray:
    """Group the folds that share a kernel: all, unless it or the features' scale is learned."""
    folds = np.arange(len(study.held))
    method = replace_settings(method, study.settings(0))
    learns = _kernel(method).depends_on_rows or _preparation(study, method) != Preparation()
    return folds[:, None] if learns else folds[None]


def _preparation(study: Study, method: SLEM) -> Preparation:
    """Return the steps that a fit of this method would take, less any that would do nothing."""
    features = features_of(method, study.preparation.default)
    idle = isinstance(features, Impute) and not np.isnan(study.rows.x).any()
    return Preparation(study.preparation.encoder, None if idle else features)


def _alternates(study: Study, method: SLEM) -> bool:
    """Tell whether any cell alternates between ridge and sparse steps."""
    return bool(np.any(study.grid.get("gamma1", method.gamma1) != 0))


@program("space")
def _decompose(
    kernel: Kernel, preparation: Preparation, rows: Rows, held: Array, space: LabelSpace
) -> Spectrum:
    """Decompose the kernel matrix of all rows, with its settings learned from those not `held`."""
    weights = training_weights(held, len(rows.x), rows.x.dtype)
    rows = preparation.encode(rows._replace(weights=weights), space)[1]
    if preparation.default is not None:
        rows = fit_features(preparation.default, rows, space)[1]
    return decompose(kernel, rows.x, weights)


@program("alternating", "loss", "mesh")
def _predict_fold(
    method: SLEM,
    key: Array,
    spectrum: Spectrum,
    rows: Rows,
    held: Array,
    cells: Any,
    alternating: bool,
    loss: str,
    mesh: Mesh | None,
) -> tuple[Array, Array, Any]:
    """Predict one fold's held-out rows from a shared spectrum, at each of some points.

    For each point, return the labels, whether they pass the residual check, and the share of the
    training rows that the codebook gives back.
    """

    def run(shared: Any, cell: Any) -> tuple[Array, Array, Any]:
        """Train and predict at one point."""
        method, key, spectrum, rows, held = shared
        slem, own_key = apply_settings(method, key, cell[1])
        solver = FoldSolver.build(spectrum, held, slem.objective.ridge)
        codebook, codes, covered, recovered = slem.encode(own_key, solver, rows)
        # The identity holds for any held-out targets. With zeros, not even rounding leaks a label.
        targets = codes * solver.weights[:, None]
        if alternating:
            targets = alternate(slem.objective, solver, codebook.matrix, targets).targets
        labels = decode_labels(codebook, solver.predict_held(targets), slem.decoder, loss)
        sound = slem.check() & covered
        return labels, sound & solver.is_accurate(targets) & jnp.all(labels >= 0), recovered

    return over_devices(run, (method, key, spectrum, rows, held), cells, mesh)
