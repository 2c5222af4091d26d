"""The names and categories of a table's columns."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Column:
    """A column: numeric, or categorical with these `levels` in the user's own values."""

    name: str
    levels: tuple[Any, ...] | None = None

    @property
    def coded_names(self) -> tuple[str, ...]:
        """The columns of x that stand for it. Two categories need only one."""
        if self.levels is None:
            return (self.name,)
        if self.levels == ("0", "1"):
            return (self.name,)
        return tuple(f"{self.name}={level}" for level in self.levels[len(self.levels) == 2 :])


@dataclasses.dataclass(frozen=True)
class Spelling:
    """How the cells of a table were read, so that later tables are read alike.

    Attributes:
        missing: More words that mean "missing".
        keep: Words that do not, although they usually would.
        case: "fold" or "keep", for categories that differ only in case. None refuses them.
    """

    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    case: str | None = None


@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's feature and label columns."""

    features: tuple[Column, ...]
    labels: tuple[Column, ...]
    spelling: Spelling = Spelling()
