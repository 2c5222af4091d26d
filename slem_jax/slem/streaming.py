"""This module trains SLEM on batches, with one pass for each round of the alternation.

Nothing is held for each row, so each pass finds v^ afresh from the last pass's h. The device adds
up a block's moments. The host adds up the blocks, and solves for h in float64.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import FitError, Status
from slem_jax.core.fitting.batches import Batches
from slem_jax.core.labels.grouping import Grouping, compatible, is_covered, seen_classes
from slem_jax.core.labels.segments import segment_totals
from slem_jax.core.labels.space import one_hot_classes
from slem_jax.core.linalg import join_strips, matmul
from slem_jax.core.notices import show_progress
from slem_jax.core.programs import program
from slem_jax.core.ridge.base import Basis, Predictor
from slem_jax.core.ridge.kernels import BANDWIDTH_ROWS
from slem_jax.core.ridge.primal import Frame, NystromRidge
from slem_jax.core.rows import (
    Rows,
    gather,
    replicate,
    rows_over,
    shard_rows,
    spread_ranks,
    sum_rows,
)
from slem_jax.slem.alternation import Objective, lipschitz
from slem_jax.slem.codebook import Codebook, restrict
from slem_jax.slem.drawing import trial_rows
from slem_jax.slem.projection import fill_in, prepare_recovery

_LONG = 1_000_000  # rows, past which each pass shows its progress
_FILLING = 3  # times the usual number of passes, where some labels are missing


def solve_batches(
    objective: Objective,
    frame: Frame,
    codebook: Codebook,
    batches: Batches,
    prepare: Callable[[Array], Array],
    mesh: Mesh | None,
) -> dict[str, Any]:
    """Minimise SLEM's objective over the batches, and return the fields of a `SLEMModel`.

    Args:
        objective: The objective's weights, and when to stop.
        frame: The regressor's basis, from `draw_frame`.
        codebook: The encoding A.
        batches: The training rows.
        prepare: A pytree that scales each block's features.
        mesh: Devices to spread each block over, or None.
    """
    survey, ridge = batches.survey, float(objective.ridge)
    predictor, size = None, frame.basis.size
    whiten = np.eye(size) if frame.whiten is None else np.asarray(frame.whiten, np.float64)
    one_pass_suffices = objective.gamma1 == 0 and not survey.partly_labelled
    history, steps = np.zeros(objective.max_rounds), np.zeros(objective.max_rounds, np.int32)
    # A missing label is filled in from the last pass's own prediction, which takes more passes.
    for passes in range(objective.max_rounds * (_FILLING if survey.partly_labelled else 1)):
        done = min(passes, objective.max_rounds - 1)
        shared = replicate(jax.device_put((objective, frame, codebook, predictor, prepare)), mesh)
        sums, steps[done] = _one_pass(shared, batches, mesh, f"round {passes + 1}")
        if predictor is None:
            total, counts, covered = sums["total"], sums["classes"][None], sums["uncovered"] == 0
            offset = sums["first"] / total
            normal = sums["scatter"] - total * np.outer(offset @ whiten, offset @ whiten)
            factor = _factor(normal, ridge)
        centre = sums["targets"] / total
        moments = whiten.T @ (sums["moments"] - total * np.outer(offset, centre))
        white = scipy.linalg.cho_solve(factor, moments, check_finite=False)
        coefficients = whiten @ white
        intercept = centre - (np.asarray(frame.shift) + offset) @ coefficients
        misfit = sums["squares"] - total * centre @ centre - np.sum(white * moments)
        history[done:] = objective.lam * ((1 + objective.gamma1) * misfit + sums["shifts"])
        moved = np.inf if predictor is None else np.abs(coefficients - predictor.coefficients).max()
        terms = coefficients.astype(survey.dtype), intercept.astype(survey.dtype)
        predictor = Predictor(frame.basis, *terms)
        if one_pass_suffices or not moved >= objective.tolerance:
            break
    status = Status.OK if np.isfinite(coefficients).all() else Status.SOLVE_FAILED
    shares = counts / segment_totals(counts, codebook.grouping.space.classes)
    fields = {
        "codebook": restrict(codebook, codebook.seen & (sums["seen"] > 0)),
        "class_shares": shares[0].astype(survey.dtype),
        "regression": predictor,
        "objective": history.astype(survey.dtype),
        "rounds": np.int32(done + 1),
        "apg_steps": steps,
        "status": np.int32(status if covered else Status.BAD_LABELS),
    }
    return jax.device_put(fields)


def _factor(normal: np.ndarray, ridge: float) -> Any:
    """Return the Cholesky factor of `normal` plus the ridge.

    The blocks were added up in the rows' float type. Where columns are collinear, as one-hot ones
    are, that rounding can leave an eigenvalue below -ridge. The ridge then grows by twice as much.
    """
    if not np.isfinite(normal).all():
        raise FitError(Status.SOLVE_FAILED.message)
    try:
        return scipy.linalg.cho_factor(normal + ridge * np.eye(len(normal)))
    except np.linalg.LinAlgError:
        lowest = scipy.linalg.eigvalsh(normal, subset_by_index=[0, 0])[0]
        return scipy.linalg.cho_factor(normal + (ridge - 2 * lowest) * np.eye(len(normal)))


def survey_labels(grouping: Grouping, batches: Batches, needed: bool) -> tuple[np.ndarray, ...]:
    """Return the joint classes seen, (s,), and the labels and weights on which draws are tried.

    That takes a pass, which is skipped unless it is `needed` or some labels are missing. All the
    joint classes then count as seen, and there are no trial labels.
    """
    count, dtype = batches.survey.count, batches.survey.dtype
    needed = needed or batches.survey.partly_labelled
    seen, parts, start = np.full(grouping.size, not needed), [], 0
    if not needed:
        return seen, np.zeros((0, grouping.space.n_dims), np.int32), np.zeros(0, dtype)
    ranks = np.asarray(spread_ranks(count, trial_rows(grouping), None))[:count]
    for block in batches.blocks():
        seen |= np.asarray(_seen_classes(grouping, block.y, block.observed, block.weights))
        own = ranks[(ranks >= start) & (ranks < start + len(block.y))] - start
        y, weights = block.y[own], block.weights[own]
        parts.append((np.maximum(y, 0), weights * (y >= 0).all(axis=1)))
        start += len(block.y)
    return seen, *map(np.concatenate, zip(*parts))


_seen_classes = program()(seen_classes)


def draw_frame(regressor: Any, key: Array, batches: Batches, prepare: Any) -> Frame:
    """Build the basis that the regressor would take, from the same rows, in a fit in memory."""
    survey = batches.survey
    origin = prepare(jnp.asarray(survey.columns.mean, survey.dtype)[None])[0]
    if batches.coded:  # then the flags of its gaps are centred too
        origin = jnp.zeros_like(origin)
    if not isinstance(regressor, NystromRidge):
        return Frame(Basis(origin), jnp.zeros_like(origin), None)
    ranks = [
        np.asarray(spread_ranks(survey.count, count, own))[: survey.count]
        for count, own in ((BANDWIDTH_ROWS, None), (regressor.rank, key))
    ]
    picked = prepare(batches.pick(np.concatenate(ranks))) - origin[None]
    return _nystrom(regressor, origin, picked[: len(ranks[0])], picked[len(ranks[0]) :])


@program()
def _nystrom(regressor: NystromRidge, origin: Array, sample: Array, centres: Array) -> Frame:
    """Adapt the kernel to a `sample` of the centred rows, and build its frame at the centres."""
    kernel = regressor.kernel.adapt(sample, jnp.ones_like(sample[:, 0]))
    return Frame.at_centres(Basis(origin, kernel, centres), jnp.ones(len(centres), bool))


def _one_pass(shared: Any, batches: Batches, mesh: Mesh | None, stage: str) -> tuple[Any, int]:
    """Total `_add_up` over all the blocks, in float64. Return that, and the most APG steps."""
    sums: dict[str, Any] = {}
    count, steps = batches.survey.count, 0
    started = (_add_up(*shared, shard_rows(block, mesh), mesh) for block in batches.blocks())
    # Each block is fetched only once the next is under way, so reading and computing overlap.
    for found, _ in itertools.pairwise(itertools.chain[Any](started, [None])):
        for name, value in found.items():
            sums[name] = sums.get(name, 0) + np.asarray(value, np.float64)
        steps = max(steps, int(found["steps"] / found["parts"]))
        if count > _LONG:
            show_progress(stage, sums["rows"], count)
    return sums, steps


@program("mesh")
def _add_up(
    objective: Objective,
    frame: Frame,
    codebook: Codebook,
    predictor: Predictor | None,
    prepare: Any,
    rows: Rows,
    mesh: Mesh | None,
) -> dict[str, Array]:
    """Find v^ for some rows, given the last pass's h, and add up what the next h needs.

    The first pass has no `predictor`, and takes v^ = v. With the targets t = (z + gamma1 A v^) / (1
    + gamma1), the weighted sums are "targets" (of t), "squares" (of |t|^2), "moments" (of the
    shifted basis values times t), "shifts" (of the objective's terms in v^ - v alone) and "seen"
    (of the possible joint classes). The first pass adds the sums that never change.
    """
    matrix, grouping = codebook.matrix, codebook.grouping
    gamma1, gamma2, bound = objective.gamma1, objective.gamma2, lipschitz(matrix)
    recovery = prepare_recovery(codebook)

    def of_block(block: Rows) -> dict[str, Any]:
        """Return those sums for one block of the rows."""
        weights, values = block.weights, frame.basis(prepare(block.x))
        if predictor is None:
            fitted = jnp.tile(matmul(recovery.uniform, matrix.T), (len(weights), 1))
        else:
            fitted = matmul(values, predictor.coefficients) + predictor.intercept[None]
        possible = compatible(grouping, block.y, block.observed, weights.dtype)
        one_hot = possible = possible * codebook.seen[None]
        if block.observed is not None:
            one_hot = jnp.nan_to_num(fill_in(recovery, fitted, possible))
        targets = matmul(one_hot, matrix.T)
        sums: dict[str, Any] = {"rows": jnp.sum(weights > 0), "parts": 1, "steps": 0, "shifts": 0}
        sums["seen"] = matmul(weights, possible)
        if predictor is None:
            sums["first"], sums["scatter"] = frame.moments(values, jnp.sqrt(weights))
            classes = one_hot_classes(grouping.space, block.y, weights.dtype)
            sums["total"], sums["classes"] = jnp.sum(weights), matmul(weights, classes)
            sums["uncovered"] = ~is_covered(grouping, block.y, weights) * 1
        else:
            residual = jnp.where(weights[:, None] > 0, fitted - targets, 0)
            shift, steps = objective.recover(matrix, bound, residual, jnp.zeros_like(one_hot))
            sums["steps"] = jnp.max(steps)
            moved = matmul(shift, matrix.T)
            costs = jnp.sum(moved**2, 1) / (1 + gamma1) + gamma2 * jnp.sum(jnp.abs(shift), 1)
            sums["shifts"] = gamma1 * matmul(weights, costs)
            targets = objective.targets(matrix, targets, shift)
        weighted = weights[:, None] * targets
        sums["targets"], sums["squares"] = jnp.sum(weighted, axis=0), jnp.sum(weighted * targets)
        sums["moments"] = matmul(weighted.T, values - frame.shift[None]).T
        return jax.tree.map(jnp.asarray, sums)

    with rows_over(mesh):
        sums = gather(sum_rows(of_block, rows, frame.basis.size))
    return sums | ({"scatter": join_strips(sums["scatter"])} if predictor is None else {})
