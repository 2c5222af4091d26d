"""Running a study's cells: vmapped in chunks where the method traces, else one by one."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from slem_jax._core.programs import program
from slem_jax._core.pytree import cast
from slem_jax._core.rows import AXIS, Rows, flat_mesh, replicate
from slem_jax._core.status import Status
from slem_jax.evaluation.results import Results
from slem_jax.evaluation.scoring import Outputs
from slem_jax.evaluation.settings import apply_settings
from slem_jax.evaluation.study import Study
from slem_jax.features.base import Features
from slem_jax.features.encoding import Encoder, encode_rows
from slem_jax.labels.grouping import NeedsRowsError
from slem_jax.labels.joint import side_by_side
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.answers import JOINT, Decision, answer_checked
from slem_jax.learning.fitting import fit_checked, require_room, train_traced, with_encoding
from slem_jax.learning.problem import Problem, usable_rows
from slem_jax.learning.protocol import Method, Model

_LONG_FOLD = 1000


def plan_for_all_folds(study: Study) -> Method | None:
    """The planned method, if one plan serves every fold; None if each fold needs its own."""
    if not study.method.supports.tracing:
        return None
    shape = study.fold_shape
    try:
        return cast(study.method.plan(study.key, study.space, shape, None), study.rows.x.dtype)
    except NeedsRowsError:
        return None


def run_cells(results: Results, planned: Method | None) -> Iterator[None]:
    """Fill the pending cells, yielding after each piece of work."""
    return _run_in_turn(results) if planned is None else _run_in_chunks(results, planned)


def _run_in_turn(results: Results) -> Iterator[None]:
    study = results.study
    for point, fold in np.argwhere(results.pending):
        method, key = apply_settings(study.method, study.key, study.settings(point))
        try:
            method.check()
        except ValueError:
            results.status[point, fold] = Status.BAD_SETTINGS
        else:
            train = study.train[fold][study.train[fold] >= 0]
            parts = (study.space, study.usual, None, np.zeros(0, int), study.encoder)
            model = fit_checked(method, key, Problem(study.rows.take(train), *parts))
            held = study.rows.take(np.maximum(study.held[fold], study.held[fold, 0]))
            outputs = _outputs(model, held, study.decision, study.with_probabilities)
            results.record(point, fold, outputs, model.status)
        yield


def _outputs(model: Model, held: Rows, decision: Decision, with_probabilities: bool) -> Outputs:
    labels = answer_checked(model, held.x, decision)
    if not with_probabilities:
        return Outputs(labels)
    joint = answer_checked(model, held.x, JOINT)
    return Outputs(labels, side_by_side(joint), joint.log_prob(jnp.maximum(held.y, 0)))


def _run_in_chunks(results: Results, method: Method) -> Iterator[None]:
    """Vmap over (heavy settings, fold) and, inside that, over the light settings.

    JAX batches only what depends on the mapped values, so the inner vmap shares the rest.
    """
    study, dtype = results.study, results.study.rows.x.dtype
    shape = study.fold_shape
    light = [name for name in study.grid if name in method.light_settings]
    heavy = [name for name in study.grid if name not in light]
    points = study.points_by(light)

    each = require_room(method, study.space, shape, dtype)
    extra = method.light_workspace(study.space, shape) * dtype.itemsize
    inner = even_chunk(points.shape[1], max(study.memory, each) // 2 // extra)
    outer = study.memory // (each + (inner - 1) * extra)
    if jax.default_backend() == "cpu" and shape[0] > _LONG_FOLD:
        outer = 1  # there one such fit keeps the cores busy, and a batch only adds copies
    outer = even_chunk(len(points) * len(study.held), outer, study.mesh)

    shared = on_mesh((method, study.key, study.rows), study.mesh)
    for columns in chunks(np.arange(points.shape[1]), inner):
        todo = np.argwhere(results.pending[points[:, columns]].any(axis=1))
        for chunk in chunks(todo, outer):
            lines, folds = chunk.T
            cells = (study.settings(points[lines, 0], heavy), study.train[folds], study.held[folds])
            light_values = study.settings(points[0, columns], light)
            found = _fit_and_predict(
                *shared,
                cells,
                light_values,
                study.space,
                study.usual,
                study.encoder,
                study.decision,
                study.with_probabilities,
                study.mesh,
            )
            results.record(points[lines][:, columns], folds[:, None], *found)
            yield


@program("space", "encoder", "decision", "with_probabilities", "mesh")
def _fit_and_predict(
    method: Method,
    key: Array,
    rows: Rows,
    cells: Any,
    light: dict[str, Array],
    space: LabelSpace,
    usual: Features | None,
    encoder: Encoder | None,
    decision: Decision,
    with_probabilities: bool,
    mesh: Mesh | None,
) -> tuple[Outputs, Any]:
    def run_cell(shared: Any, cell: Any) -> Any:
        (method, key, rows, light), (heavy, train, held) = shared, cell
        # A fold sees only its own rows; the padding repeats one of them, with no weight.
        fold = rows.take(jnp.maximum(train, train[0]))
        fold = usable_rows(method, fold._replace(weights=fold.weights * (train >= 0)))
        encoding, fold = encode_rows(encoder, fold, space)

        def run(values: dict[str, Array]) -> tuple[Outputs, Any]:
            model = train_traced(*apply_settings(method, key, heavy | values), fold, space, usual)
            model, scored = with_encoding(model, encoding), rows.take(jnp.maximum(held, held[0]))
            return _outputs(model, scored, decision, with_probabilities), model.status

        return batched(run, light)

    return over_devices(run_cell, (method, key, rows, light), cells, mesh)


def batched(fn: Callable[[Any], Any], items: Any) -> Any:
    """`vmap(fn)(items)`, but a batch of one keeps the faster unbatched program."""
    if all(len(leaf) == 1 for leaf in jax.tree.leaves(items)):
        return jax.tree.map(lambda a: a[None], fn(jax.tree.map(lambda a: a[0], items)))
    return jax.vmap(fn)(items)


def over_devices(fn: Callable[[Any, Any], Any], shared: Any, items: Any, mesh: Mesh | None) -> Any:
    """`fn(shared, item)`, batched, with an equal share a device. Every process gets it all."""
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
    """The chunk size that covers `count` items with least padding, at most `most` a device."""
    devices = 1 if mesh is None else mesh.size
    share = -(-count // devices)
    return devices * -(-share // -(-share // max(most, 1)))


def chunks(items: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Pieces of exactly `size`, so that one compilation serves; the last repeats its last item."""
    for start in range(0, len(items), size):
        yield items[np.minimum(np.arange(start, start + size), len(items) - 1)]
