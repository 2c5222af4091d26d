"""Keeping a sweep's finished cells on disk, under a hash of all that they depend on."""

import contextlib
import dataclasses
import functools
import hashlib
import re
import sys
import sysconfig
import time
import types
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from slem_jax.core.checks import is_key
from slem_jax.core.notices import notify
from slem_jax.evaluate.results import Results
from slem_jax.tables.writers import check_writable, replacing

_WORK_PER_WRITE = 20  # so that saving takes no more than a twentieth of the time


@contextlib.contextmanager
def saving(path: Any, results: Results) -> Iterator[Callable[[], None]]:
    """Resume `results` from a checkpoint, and keep that file up to date. `path` may be None.

    The context gives a function that saves if enough work has been done since the last time. It
    saves once more when it ends, for whatever reason.
    """
    if path is None:
        yield lambda: None
        return
    path, study, due = check_writable(path), results.study, 0.0
    # This is all that the results depend on. Chunk sizes and devices are not among it.
    asked = (study.method, study.grid, study.key, study.decision, study.with_probabilities)
    data = (study.rows, study.space, study.preparation.default, study.preparation.encoder)
    mark = fingerprint((*asked, *data, study.splits, study.costs))
    arrays: dict[str, Any] = {"status": results.status, "seconds": results.seconds}
    arrays |= {name: own for name, own in results.outputs._asdict().items() if own is not None}
    if path.exists():
        _restore(path, mark, arrays)
        done, cells = int((~results.pending).sum()), results.status.size
        notify(f"resuming from {path.name}: {done:,} of {cells:,} cells are done")

    def save(force: bool = False) -> None:
        """Write the file, unless it was written too recently."""
        nonlocal due
        start = time.monotonic()
        if jax.process_index() == 0 and (force or start >= due):
            with replacing(path) as file:
                np.savez(file, fingerprint=mark, **arrays)
            due = start + _WORK_PER_WRITE * (time.monotonic() - start)

    try:
        yield save
    finally:
        save(force=True)


def _restore(path: Any, mark: str, arrays: dict[str, np.ndarray]) -> None:
    """Fill the named arrays from a checkpoint, which must have the fingerprint `mark`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
            if saved["fingerprint"] != mark:
                raise KeyError("fingerprint")
            for name, array in arrays.items():
                array[...] = saved[name]
    except (KeyError, ValueError, zipfile.BadZipFile):
        raise ValueError(
            f"{path} is not a checkpoint of this sweep (its data, method, grid, folds "
            "and key must all match); delete it or name another file"
        ) from None


_INSTALLED = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))


def fingerprint(value: Any) -> str:
    """Hash a value alike in every process. A function counts by its code and the values it uses."""
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # it keeps each object alive, so no id is used twice
    stack = [value]
    while stack:
        node = stack.pop()
        if isinstance(node, np.ndarray | jax.Array) and node.dtype != object:
            array = np.ascontiguousarray(jax.random.key_data(node) if is_key(node) else node)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.reshape(-1).view(np.uint8).data)
        elif id(node) in seen:
            digest.update(f"again {seen[id(node)][0]}".encode())
        elif parts := list(_parts(node)):
            if not isinstance(node, tuple):  # which may be shared or not, and cannot hold itself
                seen[id(node)] = len(seen), node
            digest.update(f"{type(node).__qualname__}({len(parts)}".encode())
            stack += parts
        else:
            digest.update(re.sub(r" at 0x[0-9a-f]+", "", f"{node!r},").encode())
    return digest.hexdigest()


def _parts(node: Any) -> Iterator[Any]:
    """Yield what a value is made of, or nothing if its `repr` says it all."""
    if isinstance(node, list | tuple):
        yield from node
    elif isinstance(node, set | frozenset):
        yield from sorted(node, key=repr)
    elif isinstance(node, Mapping):
        yield from node.items()
    elif isinstance(node, np.ndarray):
        yield node.tolist()
    elif isinstance(node, functools.partial):
        yield from (node.func, node.args, node.keywords)
    elif isinstance(node, types.MethodType):
        yield from (node.__func__, node.__self__)
    elif isinstance(node, types.CodeType):
        yield from (node.co_code, node.co_consts, node.co_names)
    elif isinstance(node, types.FunctionType):
        yield from _function_parts(node)
    elif isinstance(node, type):
        if not _is_library(node.__module__):
            members = (getattr(m, "fget", m) for base in node.__mro__ for m in vars(base).values())
            yield from (m for m in members if isinstance(m, types.FunctionType))
    elif hasattr(node, "__wrapped__"):
        yield node.__wrapped__
    elif dataclasses.is_dataclass(node):
        yield from (type(node), *(getattr(node, field.name) for field in dataclasses.fields(node)))
    elif hasattr(node, "get_params"):  # scikit-learn cuts a long repr short
        yield from (type(node), node.get_params(deep=False))
    elif not isinstance(node, types.ModuleType) and not _is_library(type(node).__module__):
        yield from (type(node), getattr(node, "__dict__", None))
    elif not jax.tree_util.all_leaves([node]):
        yield from jax.tree.flatten(node)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    """Yield a function's name, defaults and closure; for a user's own, its code and globals too."""
    yield from (function.__module__, function.__qualname__, function.__defaults__)
    yield from (function.__kwdefaults__, [c.cell_contents for c in function.__closure__ or ()])
    if not _is_library(function.__module__):
        codes = [function.__code__]
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
            used = [function.__globals__.get(name) for name in code.co_names]
            modules = [item for item in used if isinstance(item, types.ModuleType)]
            own = [module for module in modules if not _is_library(module.__name__)]
            yield used + [vars(module).get(name) for module in own for name in code.co_names]
        yield function.__code__


def _is_library(module: str | None) -> bool:
    """Tell whether a module is ours or installed, so that its code is known by its name."""
    name = module or "__main__"
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    ours = name.partition(".")[0] in ("slem_jax", *sys.stdlib_module_names)
    return name != "__main__" and (ours or path.startswith(_INSTALLED))
