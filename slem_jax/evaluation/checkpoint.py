"""Keeping a sweep's finished cells on disk, so that it can resume."""

import hashlib
import os
import re
import time
import zipfile

import jax
import numpy as np

from slem_jax._core.files import check_writable, replacing
from slem_jax._core.notices import notify
from slem_jax.evaluation.study import Study, Table


class Checkpoint:
    """A file that holds a `Table`, and a fingerprint of the study that it belongs to."""

    def __init__(self, path: str | os.PathLike[str], table: Table) -> None:
        self.path, self.table = check_writable(path), table
        self.fingerprint = fingerprint(table.study)
        self.next_write = 0.0
        if self.path.exists():
            self._restore()

    def _restore(self) -> None:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
                if saved["fingerprint"] != self.fingerprint:
                    raise KeyError("fingerprint")
                self.table.status, self.table.labels = saved["status"], saved["labels"]
        except (KeyError, ValueError, zipfile.BadZipFile):
            raise ValueError(
                f"{self.path} is not a checkpoint of this sweep (its data, method, grid, folds "
                "and key must all match); delete it or name another file"
            ) from None
        done = int((~self.table.pending).sum())
        notify(
            f"resuming from {self.path.name}: {done:,} of {self.table.status.size:,} cells are done"
        )

    def write(self, force: bool = False) -> None:
        """Save, but unless forced, spend no more than a twentieth of the time on it."""
        start = time.monotonic()
        if jax.process_index() == 0 and (force or start >= self.next_write):
            table = self.table
            with replacing(self.path) as file:
                np.savez(
                    file, fingerprint=self.fingerprint, status=table.status, labels=table.labels
                )
            self.next_write = start + 20 * (time.monotonic() - start)


def fingerprint(study: Study) -> str:
    """A hash of all that the results depend on. Chunk sizes and devices are not among it."""
    described = re.sub(r" at 0x[0-9a-f]+", "", repr((study.method, list(study.grid), study.loss)))
    digest = hashlib.sha256(f"{described} {study.space} {study.shape}".encode())
    parts = (jax.random.key_data(study.key), study.folds.numbers, *study.grid.values(), *study.rows)
    for part in (*jax.tree.leaves(study.method), *parts):
        digest.update(np.ascontiguousarray(part).data)
    return digest.hexdigest()
