"""Keeping a sweep's finished cells on disk, so that it can resume."""

import contextlib
import os
import time
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from slem_jax._core.files import check_writable, replacing
from slem_jax._core.notices import notify
from slem_jax.evaluation.fingerprint import fingerprint
from slem_jax.evaluation.results import Results
from slem_jax.evaluation.scoring import Outputs
from slem_jax.evaluation.study import Study

_WORK_PER_WRITE = 20  # so that saving takes no more than a twentieth of the time


class Checkpoint:
    """A file that holds a `Results`, and a fingerprint of the study that it belongs to."""

    def __init__(self, path: str | os.PathLike[str], results: Results) -> None:
        self.path, self.results = check_writable(path), results
        self.fingerprint = fingerprint(_essentials(results.study))
        self.next_write = 0.0
        if self.path.exists():
            self._restore()

    def _restore(self) -> None:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                if saved["fingerprint"] != self.fingerprint:
                    raise KeyError("fingerprint")
                self.results.status = saved["status"]
                self.results.seconds = saved.get("seconds", self.results.seconds)
                self.results.outputs = Outputs(*map(saved.get, Outputs._fields))
        except (KeyError, ValueError, zipfile.BadZipFile):
            raise ValueError(
                f"{self.path} is not a checkpoint of this sweep (its data, method, grid, folds "
                "and key must all match); delete it or name another file"
            ) from None
        done, cells = int((~self.results.pending).sum()), self.results.status.size
        notify(f"resuming from {self.path.name}: {done:,} of {cells:,} cells are done")

    def write(self, force: bool = False) -> None:
        """Save, if forced or if enough work has been done since the last time."""
        start = time.monotonic()
        if jax.process_index() == 0 and (force or start >= self.next_write):
            kept = {k: v for k, v in self.results.outputs._asdict().items() if v is not None}
            kept["seconds"] = self.results.seconds
            with replacing(self.path) as file:
                np.savez(file, fingerprint=self.fingerprint, status=self.results.status, **kept)
            self.next_write = start + _WORK_PER_WRITE * (time.monotonic() - start)


@contextlib.contextmanager
def saving(path: Any, results: Results) -> Iterator[Callable[[], None]]:
    """Resume from a path, if there is one. Give a function that saves, and save again at the end."""
    if path is None:
        yield lambda: None
        return
    checkpoint = Checkpoint(path, results)
    try:
        yield checkpoint.write
    finally:
        checkpoint.write(force=True)


def _essentials(study: Study) -> tuple:
    """All that the results depend on. Chunk sizes and devices are not among it."""
    problem = (
        study.rows,
        study.space,
        study.preparation.default,
        study.preparation.encoder,
        study.splits,
        study.costs,
    )
    return (study.method, study.grid, study.key, study.decision, study.with_probabilities, *problem)
