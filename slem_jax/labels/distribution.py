"""The arrays behind a `Joint`, and the sums over them that every query needs."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from slem_jax._core.linalg import matmul
from slem_jax._core.rows import map_rows
from slem_jax._core.shapes import Array, Float
from slem_jax.labels.grouping import Layout, is_plain, marginals, one_hot_groups
from slem_jax.labels.mixture import Components
from slem_jax.labels.segments import segment_sums
from slem_jax.labels.space import LabelSpace, class_layout


@dataclasses.dataclass(frozen=True)
class Distribution:
    """The fields of a `Joint`, which describes them."""

    layout: Layout
    groups: Array
    listed: Array | None = None
    shares: Array | None = None
    mixture: Components | None = None
    known: Array | None = None

    @property
    def space(self) -> LabelSpace:
        """The label space."""
        return self.layout.space

    @property
    def _has_product(self) -> bool:
        """Whether `groups` is a part of the distribution, and not just the mixture's marginals."""
        return self.mixture is None or self.mixture.product is not None


D = TypeVar("D", bound=Distribution)


def row_parts(joint: Distribution) -> dict[str, Any]:
    """The fields that have a line for each row, by name."""
    parts = {"groups": joint.groups, "shares": joint.shares, "mixture": joint.mixture}
    parts["known"] = joint.known
    if joint.listed is not None and joint.listed.ndim == 3:
        parts["listed"] = joint.listed
    return {name: part for name, part in parts.items() if part is not None}


def with_parts(joint: D, parts: dict[str, Any]) -> D:
    """The same kind of distribution for other rows."""
    return dataclasses.replace(joint, **parts)


def in_blocks(fn: Any, joint: Distribution, width: int) -> Any:
    """`fn(joint)`, which holds about `width` numbers a row, block by block."""
    if joint.groups.shape[0] == 0:
        return fn(joint)
    width *= 1 if joint.mixture is None else joint.mixture.gates.shape[1]
    return map_rows(lambda parts: fn(with_parts(joint, parts)), row_parts(joint), width)


def listed_sum(mass: Array, values: Array) -> Array:
    """The sum of `mass` (n, m) times `values`, which has a vector for each listed combination."""
    return matmul(mass, values) if values.ndim == 2 else matmul(mass[:, None], values)[:, 0]


@jax.jit
def side_by_side(joint: Distribution) -> Float[Array, "n classes"]:
    """The marginals as one array."""
    result, mixture = marginals(joint.layout, joint.groups), joint.mixture
    if mixture is not None and mixture.product is not None:
        mixed = marginals(mixture.layout, jnp.exp(mixture.log_marginals()))
        result = jnp.exp(mixture.product)[:, None] * result + mixed
    if joint.listed is not None and joint.shares is not None:
        dims, classes = class_layout(joint.space)
        one_hot = (joint.listed[..., dims] == classes).astype(result.dtype)
        result = joint.shares[:, :1] * result + listed_sum(joint.shares[:, 1:], one_hot)
    return result - jax.lax.stop_gradient(jnp.maximum(result - 1, 0))


def log_add(a: Array, b: Array) -> Array:
    """`logaddexp`, with no NaN in its gradient where both are -inf."""
    neither = jnp.isneginf(a) & jnp.isneginf(b)
    return jnp.where(neither, -jnp.inf, jnp.logaddexp(jnp.where(neither, 0, a), b))


def log_unlisted(joint: Distribution, y: Array) -> Array:
    """ln p without the list, at combinations (m, q) or (n, m, q), as (n, m)."""
    if (mixture := joint.mixture) is None:
        return _log_product(joint, y)
    if mixture.product is None:
        return mixture.log_mass(y)
    return log_add(mixture.product[:, None] + _log_product(joint, y), mixture.log_mass(y))


def _log_product(joint: Distribution, y: Array) -> Array:
    layout, dtype = joint.layout, joint.groups.dtype
    picks = one_hot_groups(layout, y.reshape(-1, y.shape[-1]), dtype)
    listed = np.ones(picks.shape[1], bool) if is_plain(layout) else (layout.table >= 0).any(axis=1)
    filled = segment_sums(jnp.asarray(listed)[None], layout.sizes) > 0
    whole = (jnp.sum(picks, axis=1) == jnp.sum(filled)).reshape(y.shape[:-1])
    picks = picks.reshape(*y.shape[:-1], picks.shape[1]).swapaxes(-1, -2)
    # A product with -inf would give NaN, so the zeros are counted apart.
    zero = joint.groups == 0
    logs = listed_sum(jnp.log(jnp.where(zero, 1, joint.groups)), picks)
    return jnp.where(whole & (listed_sum(zero.astype(dtype), picks) == 0), logs, -jnp.inf)


def listed_at(joint: Distribution, places: Array) -> Array:
    """The combinations at (n, k) places of each row's list."""
    assert joint.listed is not None
    if joint.listed.ndim == 2:
        return jnp.asarray(joint.listed)[places]
    return joint.listed[jnp.arange(places.shape[0])[:, None], places]
