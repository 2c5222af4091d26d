"""The label factors of a method's training rows, as its grouping."""

from typing import Any

import numpy as np

from slem_jax._core.pytree import is_traced
from slem_jax._core.rows import Rows
from slem_jax.ilf.factors import label_factors
from slem_jax.labels.grouping import Grouping, NeedsRowsError, Partition, make_grouping
from slem_jax.labels.space import LabelSpace

ILF = "ilf"


def plan_grouping(space: LabelSpace, groups: Any, rows: Rows | None) -> Grouping:
    """`make_grouping` for a method's `plan`, where "ilf" stands for the factors of these rows."""
    y = None if rows is None else np.asarray(rows.y)
    complete = None if y is None else y[(y >= 0).all(axis=1)]
    return make_grouping(space, find_factors(rows) if groups == ILF else groups, complete)


def find_factors(rows: Rows | None, **settings: Any) -> Partition:
    """`label_factors` of the rows that have every label."""
    if rows is not None and not is_traced((rows, settings)):
        whole = rows.complete()
        if len(whole.y) == 0:
            raise ValueError(
                "finding factors needs rows with every label; give the groups yourself"
            )
        found = label_factors(whole.x, whole.y, **settings)
        if not is_traced(found):
            return found.factors
    raise NeedsRowsError(
        "label factors cannot be found under jit or vmap; find them first, and pass "
        "ilf.label_factors(x, y).factors as factors= or grouping="
    )
