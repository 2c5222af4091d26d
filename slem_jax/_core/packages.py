"""Packages that only some file formats need."""

import importlib
from typing import Any


class MissingPackageError(ImportError):
    """An optional package is not installed. The message gives the command."""


def optional(module: str, purpose: str) -> Any:
    """The module, imported."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingPackageError(
            f"{purpose} needs the package {package}: pip install {package}"
        ) from error
