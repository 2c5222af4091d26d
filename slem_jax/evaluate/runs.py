"""Running a study's cells: vmapped in chunks where the method traces, else one by one."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from slem_jax.core.checks import Status
from slem_jax.core.devices import platform
from slem_jax.core.fitting.answers import JOINT, Decision, answer_checked
from slem_jax.core.fitting.problem import Preparation, Problem
from slem_jax.core.fitting.protocol import Method, Model
from slem_jax.core.fitting.training import fit_rows, plan
from slem_jax.core.labels.grouping import NeedsRowsError
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.programs import program
from slem_jax.core.rows import AXIS, Rows, flat_mesh, replicate
from slem_jax.evaluate.results import Outputs, Results
from slem_jax.evaluate.study import Study, apply_settings

_LONG_FOLD = 1000  # rows; on a CPU one such fit keeps the cores busy, and a batch only adds copies
_ALIKE = 0.97  # padding a fold by more would change a network's steps, and not just its draws


class Plan(NamedTuple):
    """A planned method, and the folds that run through one program, the longest first."""

    method: Method
    folds: list[int]


def plan_folds(study: Study) -> list[Plan] | None:
    """Plan each fold as `fit` would, and gather those alike. Give None if they must run in turn."""
    if not study.method.supports.tracing:
        return None
    counts, dtype = np.sum(study.train >= 0, axis=1), study.rows.x.dtype
    width = study.preparation.width(study.rows.x.shape[1], study.space)
    plans: list[Plan] = []
    for count in np.unique(counts)[::-1].tolist():
        try:
            method = plan(study.method, study.key, study.space, (count, width), dtype)
        except NeedsRowsError:
            return None
        pads = method.supports.padding
        joins = bool(plans) and _same(method, plans[-1].method)
        if not joins or not (pads or count >= _ALIKE * counts[plans[-1].folds[0]]):
            plans.append(Plan(method, []))
        plans[-1].folds.extend(np.flatnonzero(counts == count).tolist())
    return plans


def _same(a: Any, b: Any) -> bool:
    """Tell whether two pytrees have the same structure and values."""
    alike = jax.tree.structure(a) == jax.tree.structure(b)  # type: ignore[operator]
    return alike and jax.tree.all(jax.tree.map(np.array_equal, a, b))


def run_cells(results: Results, plans: list[Plan] | None) -> Iterator[None]:
    """Fill the pending cells, yielding after each piece of work."""
    if plans is None:
        yield from _run_in_turn(results)
    for method, folds in plans or ():
        yield from _run_in_chunks(results, method, np.sort(folds))


def _run_in_turn(results: Results) -> Iterator[None]:
    """Fit and predict each pending cell by itself, for a method that cannot be traced."""
    study = results.study
    for point, fold in np.argwhere(results.pending):
        method, key = apply_settings(study.method, study.key, study.settings(point))
        try:
            method.check()
        except ValueError:
            results.status[point, fold] = Status.BAD_SETTINGS
        else:
            train = study.train[fold][study.train[fold] >= 0]
            problem = Problem(study.rows.take(train), study.space, study.preparation)
            model = fit_rows(method, key, problem)
            held = study.rows.take(np.maximum(study.held[fold], study.held[fold, 0]))
            found = _outputs(model, held, study.decision, study.costs, study.with_probabilities)
            results.record(point, fold, *found)
        yield


def _outputs(
    model: Model, held: Rows, decision: Decision, costs: Any, with_probabilities: bool
) -> tuple:
    """Predict a cell's held-out rows, and return what `Results.record` keeps of the cell."""
    outputs = Outputs(answer_checked(model, held.x, decision, costs=costs))
    if with_probabilities:
        joint = answer_checked(model, held.x, JOINT)
        of_truth = joint.log_prob(held.y), joint.leave_one_out(held.y)
        outputs = Outputs(outputs.labels, joint.side_by_side(), *of_truth)
    return outputs, model.status, getattr(model, "recovered", None)


def _run_in_chunks(results: Results, method: Method, folds: np.ndarray) -> Iterator[None]:
    """Vmap over (heavy settings, fold) and, inside that, over the light settings.

    JAX batches only what depends on the mapped values, so the inner vmap shares the rest.
    """
    study, space, itemsize = results.study, results.study.space, results.study.rows.x.itemsize
    n = int(np.sum(study.train[folds] >= 0, axis=1).max())
    shape = (n, study.preparation.width(study.rows.x.shape[1], space))
    each = (method.workspace(space, shape) + math.prod(shape)) * itemsize
    extra = (method.workspace(space, shape) - method.shared_workspace(shape)) * itemsize
    light = [name for name in study.grid if name in method.light_settings]
    heavy, points = [name for name in study.grid if name not in light], study.points_by(light)
    inner = even_chunk(points.shape[1], max(study.memory, each) // 2 // max(extra, 1))
    outer = study.memory // (each + (inner - 1) * extra)
    if platform() == "cpu" and n > _LONG_FOLD:
        outer = 1
    outer = even_chunk(len(points) * len(folds), outer, study.mesh)

    shared = on_mesh((method, study.key, study.rows, study.preparation, study.costs), study.mesh)
    for columns in chunks(np.arange(points.shape[1]), inner):
        todo = np.argwhere(results.pending[points[:, columns]].any(axis=1)[:, folds])
        for chunk in chunks(todo, outer):
            lines, own = chunk[:, 0], folds[chunk[:, 1]]
            cells = (study.settings(points[lines, 0], heavy), study.train[own, :n], study.held[own])
            found = _fit_and_predict(
                (*shared, study.settings(points[0, columns], light)),
                cells, space, study.decision, study.with_probabilities, study.mesh,
            )  # fmt: skip
            results.record(points[lines][:, columns], own[:, None], *found)
            yield


@program("space", "decision", "with_probabilities", "mesh")
def _fit_and_predict(
    shared: tuple[Method, Array, Rows, Preparation, Any, dict[str, Array]],
    cells: tuple[dict[str, Array], Array, Array],
    space: LabelSpace,
    decision: Decision,
    with_probabilities: bool,
    mesh: Mesh | None,
) -> tuple:
    """Fit and predict a chunk of cells, each at all the light settings, in one program.

    `shared` has the method, key, rows, preparation, costs and light settings. `cells` has each
    cell's heavy settings, training rows and held-out rows.
    """

    def run_cell(shared: Any, cell: Any) -> Any:
        """Run one fold at one point of the heavy settings."""
        (method, key, rows, preparation, costs, light), (heavy, train, held) = shared, cell
        # A fold sees only its own rows; the padding repeats one of them, with no weight.
        fold = rows.take(jnp.maximum(train, train[0]))
        problem = Problem(fold._replace(weights=fold.weights * (train >= 0)), space, preparation)
        scored = rows.take(jnp.maximum(held, held[0]))

        def run(values: dict[str, Array]) -> tuple:
            """Fit and predict at one point of the light settings."""
            model = fit_rows(*apply_settings(method, key, heavy | values), problem, planned=True)
            return _outputs(model, scored, decision, costs, with_probabilities)

        return batched(run, light)

    return over_devices(run_cell, shared, cells, mesh)


def batched(fn: Callable[[Any], Any], items: Any) -> Any:
    """Compute `vmap(fn)(items)`. A batch of one keeps the faster unbatched program."""
    if all(len(leaf) == 1 for leaf in jax.tree.leaves(items)):
        return jax.tree.map(lambda a: a[None], fn(jax.tree.map(lambda a: a[0], items)))
    return jax.vmap(fn)(items)


def over_devices(fn: Callable[[Any, Any], Any], shared: Any, items: Any, mesh: Mesh | None) -> Any:
    """Map `fn(shared, item)` over items that the devices share. Every process gets all results."""
    if mesh is None:
        return batched(functools.partial(fn, shared), items)
    return jax.shard_map(
        lambda whole, share: jax.lax.all_gather(
            over_devices(fn, whole, share, None), AXIS, tiled=True
        ),
        mesh=flat_mesh(mesh),
        in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        out_specs=PartitionSpec(),
        check_vma=False,
    )(shared, items)


def on_mesh(tree: Any, mesh: Mesh | None) -> Any:
    """Move what all chunks share to the devices, once."""
    return jax.device_put(tree) if mesh is None else replicate(tree, mesh)


def even_chunk(count: int, most: int, mesh: Mesh | None = None) -> int:
    """Choose the chunk size that covers `count` items with least padding, `most` to a device."""
    devices = 1 if mesh is None else mesh.size
    share = -(-count // devices)
    return devices * -(-share // -(-share // max(most, 1)))


def chunks(items: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yield pieces of exactly `size`, so that one program serves. The last repeats an item."""
    for start in range(0, len(items), size):
        yield items[np.minimum(np.arange(start, start + size), len(items) - 1)]
