"""A codebook turns labels into the regression's targets, by the random projection z = A v.

The vector v, of length s, holds a one-hot vector for each of the k groups of targets. A is (s', s).
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import block_diag

from slem_jax.core.checks import check_choice, check_count, check_key
from slem_jax.core.labels.grouping import Grouping, make_grouping, one_hot_groups
from slem_jax.core.labels.segments import segment_sums
from slem_jax.core.labels.space import LabelSpace, as_labels, check_rules
from slem_jax.core.linalg import matmul, orthonormalise
from slem_jax.core.pytree import is_traced, pytree, static

KINDS = ("gaussian", "bernoulli", "orthogonal")


@pytree
class Codebook:
    """A codebook encodes labels as real vectors. `make_codebook` builds one.

    Attributes:
        matrix: The paper's A, (s', s), with columns of unit length.
        seen: (s,), the joint classes that a decoder may return.
        grouping: The groups, and the joint class behind each column.
    """

    matrix: Array
    seen: Array
    grouping: Grouping = static()

    @property
    def code_size(self) -> int:
        """Return the length s' of a code, which is the number of outputs that a regressor needs."""
        return self.matrix.shape[-2]

    def __repr__(self) -> str:
        return f"Codebook(matrix {np.shape(self.matrix)}, groups {self.grouping.groups})"


def make_codebook(
    key: Array,
    space: LabelSpace,
    *,
    grouping: str | Iterable[Iterable[int]] | Grouping = "pairs",
    kind: str = "gaussian",
    code_size: int | None = None,
    blocks: bool = False,
    dtype: Any = None,
) -> Codebook:
    """Draw a codebook: the random (s', s) matrix A, where s counts the groups' joint classes.

    Args:
        key: A PRNG key. It gives the same matrix in float32 and float64, to rounding.
        space: The label space.
        grouping: Which targets are encoded together: "pairs" (the paper's), "singletons",
            "powerset" (one group), any partition of the targets' indices, or a `Grouping`.
        kind: "gaussian", "bernoulli" (random signs) or "orthogonal".
        code_size: The length s' of a code. The default is the paper's s - 1, or s for an orthogonal
            matrix.
        blocks: Whether to encode each group alone, with a block-diagonal matrix (the paper's DeV2).
        dtype: The float type; by default JAX's.

    >>> make_codebook(jax.random.key(0), LabelSpace((4, 5, 3))).matrix.shape
    (16, 17)
    """
    check_layout(kind, code_size, blocks)
    groups = make_grouping(space, grouping)
    key, dtype = check_key(key), jnp.result_type(dtype or float)
    if blocks:
        keys = jax.random.split(key, len(groups.sizes))
        matrix = block_diag(*(_draw(k, kind, None, s, dtype) for k, s in zip(keys, groups.sizes)))
    else:
        matrix = _draw(key, kind, code_size, groups.size, dtype)
    return Codebook(matrix, jnp.ones(groups.size, bool), groups)


def check_layout(kind: str, code_size: int | None, blocks: bool) -> None:
    """Check the settings that fix a codebook's form."""
    check_choice("the codebook's kind", kind, KINDS)
    if code_size is not None:
        check_count("code_size", code_size)
        if blocks:
            raise ValueError("code_size cannot be set with blocks=True: each block has its own")


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _draw(key: Array, kind: str, rows: int | None, columns: int, dtype: Any) -> Array:
    """Draw a matrix of this kind, with columns of unit length. None asks for the default rows."""
    if rows is None:
        # With one row, two unit columns would tie in every correlation.
        rows = columns if kind == "orthogonal" or columns <= 2 else columns - 1
    matrix = jax.random.normal(key, (rows, columns), jnp.float32).astype(dtype)
    if kind == "bernoulli":
        matrix = jnp.where(matrix < 0, -1, 1).astype(dtype)
    elif kind == "orthogonal":
        matrix = orthonormalise(matrix) if rows >= columns else orthonormalise(matrix.T).T
    return matrix / jnp.linalg.norm(matrix, axis=0, keepdims=True)


def restrict(codebook: Codebook, seen: Array) -> Codebook:
    """Forbid the joint classes that training has not seen."""
    return dataclasses.replace(codebook, seen=seen)


def encode(codebook: Codebook, y: Any) -> Array:
    """Return the codes z = A v of some labels, (n, s').

    A row that the codebook cannot express is an error, or NaN under jit and vmap.

    Args:
        codebook: The codebook, which holds A.
        y: Integer labels, (n, q).

    >>> encode(make_codebook(key, LabelSpace((3, 2, 4))), y).shape
    (60, 9)
    """
    y, _ = as_labels(y, codebook.grouping.space)
    check_rules(codebook.grouping.space, y)
    codes, valid = _encode(codebook, y)
    if not is_traced(valid) and not valid.all():
        raise ValueError(
            f"row {int(valid.argmin())} of y has a combination of classes that is not in the "
            "grouping's table; build the grouping from labels that include it"
        )
    return codes


@jax.jit
def _encode(codebook: Codebook, y: Array) -> tuple[Array, Array]:
    """Return the codes, and whether each row's labels are among the grouping's joint classes."""
    one_hot = one_hot_groups(codebook.grouping, y, codebook.matrix.dtype)
    valid = jnp.all(segment_sums(one_hot, codebook.grouping.sizes) == 1, axis=1)
    return jnp.where(valid[:, None], matmul(one_hot, codebook.matrix.T), jnp.nan), valid
