"""The one driver under `cross_validate`, `sweep` and `compare`."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jax import Array

from slem_jax.baselines.decompositions import as_method
from slem_jax.core.checks import Status, raise_if_failed
from slem_jax.core.devices import following
from slem_jax.core.notices import notify
from slem_jax.core.programs import running_seconds
from slem_jax.evaluate.checkpoint import saving
from slem_jax.evaluate.results import Results
from slem_jax.evaluate.runs import plan_folds, run_cells
from slem_jax.evaluate.shortcut import can_take_shortcut, run_shortcut, shortcut_pays
from slem_jax.evaluate.study import Study
from slem_jax.slem.drawing import report_losses


def evaluate(
    methods: Mapping[Any, Any],
    sets: Mapping[Any, Any],
    grid: dict[str, Any] | None,
    key: Array,
    y: Any,
    folds: Any,
    progress: Callable[[int, int], None] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    spectral: bool | None = False,
    **options: Any,
) -> list[Results]:
    """Run a study of each method on each data set, and return their results, set by set.

    Every study is checked before the first one runs. If `grid` is None, a fold that fails raises
    and the probabilities are kept. `sweep` describes the other arguments.
    """
    if not sets:
        raise ValueError("the dict of data sets is empty")
    folds = list(folds) if isinstance(folds, Iterator) else folds  # all must see the same pairs
    every = [
        Results(Study(label, as_method(method), grid, key, x, y, folds, **options))
        for x in sets.values()
        for label, method in methods.items()
    ]
    for index, results in enumerate(every):
        path = checkpoint if len(every) == 1 else checkpoint and f"{os.fspath(checkpoint)}.{index}"
        with following(None), saving(path, results) as save:
            for _ in _work(results, spectral):
                save()
                done, cells = ~results.pending, results.status.size
                for fold in done[0].nonzero()[0] if grid is None else ():
                    raise_if_failed(results.status[0, fold], f"fold {fold}: ")
                if progress is not None:
                    progress(index * cells + int(done.sum()), len(every) * cells)
        if (failed := results.status[results.status != Status.OK]).size:
            notify(f"{failed.size:,} of {cells:,} cells failed: {Status(failed[0]).message}")
        report_losses(results.recovered)
    return every


def _work(results: Results, spectral: bool | None) -> Iterator[None]:
    """Fill the pending cells, by the spectral shortcut where it serves. Yield after each piece."""
    results.clock = running_seconds()
    yield
    study, plans = results.study, plan_folds(results.study)
    planned = plans[0].method if plans else None
    if can_take_shortcut(planned, study):
        if shortcut_pays(study, planned) if spectral is None else spectral:
            yield from run_shortcut(results, planned)
    elif spectral:
        raise ValueError(
            "spectral=True needs SLEM with KernelRidge, and folds that train on a third of the "
            "rows or more; and no calibration, weights, rules, balancing, costs or scores of "
            "probabilities"
        )
    yield from run_cells(results, plans)
