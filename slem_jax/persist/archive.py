"""`save` and `load` keep a model in one .npz file with a JSON header."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from slem_jax.core.devices import format_bytes, require_memory
from slem_jax.core.fitting.answers import precision_of, rehearse
from slem_jax.core.pytree import is_traced
from slem_jax.neural.head import Head
from slem_jax.persist import catalogue  # noqa: F401 (it registers the records)
from slem_jax.persist.migrations import migrate
from slem_jax.persist.records import NeedsCodeError, flatten, rebuild
from slem_jax.prediction import check_model
from slem_jax.slem.codebook import Codebook
from slem_jax.tables.model import as_table_model
from slem_jax.tables.writers import replacing

FORMAT, VERSION = "slem_jax model", 4
MAX_UNPACKED, MAX_HEADER = 4 * 2**30, 64 * 2**20  # a small file may unpack to any size

_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, AttributeError,
    RuntimeError, MemoryError, OSError,
)  # fmt: skip


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model, with its preprocessing and class names, to exactly this path.

    The file is replaced at once or not at all, and is not touched if the model cannot be saved.

    Args:
        model: The result of `fit`; or a `Head` or a `Codebook`.
        path: The file to write. It holds arrays and text, and no code.

    >>> sj.save(model, "model.npz")
    """
    if is_traced(model):
        raise ValueError("a model cannot be saved under jit or vmap")
    if not isinstance(model, Head | Codebook):
        check_model(model)
    arrays: list[np.ndarray] = []
    header = json.dumps({"format": FORMAT, "version": VERSION, "model": flatten(model, arrays)})
    # Each entry gains a header of at most 1 KiB.
    _check_size(len(header) + 1024, sum(array.nbytes + 1024 for array in arrays), "this model")
    entries: dict[str, Any] = {f"array_{index}": array for index, array in enumerate(arrays)}
    with replacing(path) as file:
        np.savez_compressed(file, header=np.frombuffer(header.encode(), np.uint8), **entries)


def load(path: str | os.PathLike[str], *, apply: Callable[..., Any] | None = None) -> Any:
    """Read a model, a head or a codebook that `save` wrote. No code is read from the file.

    Args:
        path: The file to read.
        apply: For a `NeuralSLEM` with your own network, its `apply` function or its Flax class.

    >>> sj.save(model, "model.npz")
    >>> bool((sj.predict(sj.load("model.npz"), x) == sj.predict(model, x)).all())
    True
    """
    path = Path(path).expanduser()
    foreign = f"{path} is not a slem_jax model, or it is damaged or cut short"
    with path.open("rb") as file:
        try:
            archive: Any = np.lib.npyio.NpzFile(file, allow_pickle=False)
            sizes = {entry.filename: entry.file_size for entry in archive.zip.infolist()}
            header_size = sizes.pop("header.npy")
        except _DAMAGE as error:
            raise ValueError(foreign) from error
        _check_size(header_size, sum(sizes.values()), str(path))
        require_memory(sum(sizes.values()), f"loading {path}", "load it on a larger machine")
        try:
            return _read_model(archive, len(sizes), apply)
        except NeedsCodeError as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        except _DAMAGE as error:
            hint = "" if apply is None else f", or `apply` does not fit it ({error})"
            raise ValueError(foreign + hint) from error


def _read_model(archive: Any, count: int, apply: Callable[..., Any] | None) -> Any:
    """Build the model from a file's header and its `count` arrays, and check that it is sound."""
    header = json.loads(archive["header"].tobytes())
    if header["format"] == FORMAT and header["version"] > VERSION:
        raise NeedsCodeError(
            f"it has format version {header['version']}, newer than the {VERSION} that this "
            "release reads; upgrade slem_jax"
        )
    if header["format"] != FORMAT or header["version"] not in range(1, VERSION + 1):
        raise ValueError("unknown format")
    arrays = [archive[f"array_{index}"] for index in range(count)]
    model = rebuild(migrate(header["model"], arrays, header["version"]), apply)
    if isinstance(model, Head | Codebook):
        return model
    check_model(model)
    with precision_of(model):
        model = jax.device_put(model)
        if model.traces:
            rehearse(as_table_model(model).inner)
    return model


def _check_size(header: int, arrays: int, what: str) -> None:
    """Refuse a header or arrays whose unpacked size, in bytes, is past the limit."""
    parts = {"its header": (header, MAX_HEADER), "its arrays": (arrays, MAX_UNPACKED)}
    for part, (size, limit) in parts.items():
        if size > limit:
            raise ValueError(
                f"{what} takes {format_bytes(size)} for {part} when unpacked, "
                f"past the limit of {format_bytes(limit)}"
            )
