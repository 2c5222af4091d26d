"""Cross-validating a whole grid of settings."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jax import Array
from jax.sharding import Mesh

from slem_jax._core.notices import notify
from slem_jax._core.status import Status
from slem_jax.baselines.estimator import as_method
from slem_jax.evaluation.cells import plan_folds, run_cells
from slem_jax.evaluation.checkpoint import Checkpoint
from slem_jax.evaluation.results import Results
from slem_jax.evaluation.scoring import check_scorable
from slem_jax.evaluation.settings import check_grid
from slem_jax.evaluation.shortcut import can_take_shortcut, run_shortcut, shortcut_pays
from slem_jax.evaluation.study import Study, make_study
from slem_jax.evaluation.sweep_result import DATA, METHOD, Sweep, stack_sweeps
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.problem import require_method
from slem_jax.learning.protocol import Method
from slem_jax.slem.drawing import report_losses


def sweep(
    method: Any,
    grid: Mapping[str, Any],
    key: Array,
    x: Any,
    y: Any = None,
    folds: Any = None,
    *,
    loss: str = "subset",
    balance: Any = (),
    costs: Any = None,
    metrics: Any = None,
    repeats: int = 1,
    space: LabelSpace | None = None,
    weights: Any = None,
    observed: Any = None,
    groups: Any = None,
    memory: int | None = None,
    mesh: Mesh | None = None,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    spectral: bool | None = None,
) -> Sweep:
    """`cross_validate` at every combination of the grid's values, compiled once.

    Args:
        method: A method; or a list or dict of whole methods, so that structure can vary. They
            form the axis "method", and the grid, which may be `{}`, applies to each.
        x: As for `cross_validate`; or a dict of `Dataset`s, which form the axis "data".
        grid: Values for any numeric settings, by path ("regressor.kernel.bandwidth") or by bare
            name ("lam"), and PRNG keys under "key". A bare name sets every setting so named. The
            folds still come from the `key` argument.
        checkpoint: A file for the finished cells. The same call resumes from it. With several
            methods or data sets, each has a file of that name and a number.
        spectral: Whether to share eigendecompositions among the ridges and folds of `SLEM` with
            `KernelRidge`. By default, when that takes fewer operations. Either way a cell that
            fails the shortcut's residual check is solved directly.

    The other arguments are as for `cross_validate`. A cell that fails scores NaN, without raising.

    >>> sj.sweep(sj.SLEM(), {"lam": [1e-4, 1]}, key, x, y, folds=3).best_settings()
    {'lam': 1.0}
    """
    if not isinstance(grid, Mapping):
        raise TypeError("the grid must be a dict such as {'lam': [0.1, 1, 10]}, before the key")
    options = {"loss": loss, "balance": balance, "metrics": metrics, "repeats": repeats}
    options |= {"space": space, "weights": weights, "observed": observed, "groups": groups}
    options |= {"costs": costs, "memory": memory, "mesh": mesh}
    methods, sets = named_methods(method), x if isinstance(x, Mapping) else None
    if methods is None and sets is None:
        study = make_study(method, dict(grid), key, x, y, folds, **options)
        return _sweep(study, method, dict(grid), progress, checkpoint, spectral)
    if sets is not None and not sets:
        raise ValueError("the dict of data sets is empty")
    for own in (methods or {}).values():
        require_method(own)
        check_grid(own, grid, float)
    check_scorable(methods or {}, metrics, (sets or {}).values())
    folds = list(folds) if isinstance(folds, Iterator) else folds  # all must see the same pairs
    count, numbers = len(methods or [0]) * len(sets or [0]), itertools.count()

    def one(own: Any, data: Any) -> Sweep:
        index = next(numbers)
        report = progress and (lambda done, total: progress(index * total + done, count * total))
        path = checkpoint and f"{os.fspath(checkpoint)}.{index}"
        study = make_study(own, dict(grid), key, data, y, folds, **options)
        return _sweep(study, own, dict(grid), report, path, spectral)

    def on(data: Any) -> Sweep:
        if methods is None:
            return one(method, data)
        return stack_sweeps(
            METHOD, {name: one(own, data) for name, own in methods.items()}, methods
        )

    if sets is None:
        return on(x)
    return stack_sweeps(DATA, {name: on(data) for name, data in sets.items()}, methods or method)


def named_methods(given: Any) -> dict[Any, Method] | None:
    """A list or a dict of methods, by place or by name. None for a single one."""
    if not isinstance(given, Mapping | list | tuple):
        return None
    if not given:
        raise ValueError("the list of methods is empty")
    items = given.items() if isinstance(given, Mapping) else enumerate(given)
    return {name: as_method(method) for name, method in items}


def _sweep(
    study: Study,
    method: Method,
    grid: dict[str, Any],
    progress: Any,
    checkpoint: Any,
    spectral: bool | None,
) -> Sweep:
    results, plans = Results(study), plan_folds(study)
    saved = None if checkpoint is None else Checkpoint(checkpoint, results)
    work = [iter([None]), run_cells(results, plans)]
    planned = plans[0].method if plans else None
    if can_take_shortcut(planned, study):
        if shortcut_pays(study, planned) if spectral is None else spectral:
            work.insert(1, run_shortcut(results, planned))
    elif spectral:
        raise ValueError(
            "spectral=True needs SLEM with KernelRidge, and folds that train on a third of the "
            "rows or more; and no calibration, weights, rules, balancing, costs or scores of "
            "probabilities"
        )
    try:
        for _ in itertools.chain(*work):
            if saved is not None:
                saved.write()
            if progress is not None:
                progress(int((~results.pending).sum()), results.status.size)
    finally:
        if saved is not None:
            saved.write(force=True)
    if (failed := results.status[results.status != Status.OK]).size:
        notify(
            f"{failed.size:,} of {results.status.size:,} cells failed: {Status(failed[0]).message}"
        )
    report_losses(results.recovered)
    status = results.status.reshape(*study.shape, -1)
    return Sweep(
        method,
        grid,
        results.scores(),
        status,
        results.predictions(),
        study.folds,
        results.majority()[0],
        results.seconds.reshape(status.shape),
        study.better,
    )
