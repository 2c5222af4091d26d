"""The decoders turn a predicted code, which estimates z = A v, into labels and probabilities.

`lomp` is local orthogonal matching pursuit, Algorithm 2 of Jia and Zhang (2021). The projection
decoder instead recovers each group's distribution, with the linear algebra in `projection.py`.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh

from slem_jax.core import Array, Float, Int
from slem_jax.core.checks import as_features, check_choice, in_range
from slem_jax.core.fitting.ridge import nearest_distributions
from slem_jax.core.joint.decisions import check_loss
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import forest_of, group_modes, labels_of
from slem_jax.core.labels.segments import IMPOSSIBLE, segment_log_softmax
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import program
from slem_jax.core.pytree import Scalar, cast
from slem_jax.core.rows import gather, map_rows, replicate, rows_over
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.projection import Recovery, prepare_recovery, recover, recovery_of

DECODERS = ("lomp", "projection")
_ROUNDING = 64  # units in the last place, under which a column's remaining length is 0
_PANEL = 8  # with many groups, a step reads only those panels of directions that hold any yet


def decode(
    codebook: Codebook,
    z: Any,
    decoder: str = "projection",
    *,
    loss: str = "subset",
    mesh: Mesh | None = None,
) -> Array:
    """Return the labels, (n, q), behind the codes that any regressor predicts.

    Args:
        codebook: The codebook that encoded the regressor's targets.
        z: The codes, (n, s'). A row that is not finite is an error, or all -1 under jit and vmap.
        decoder: "projection" takes the mode of each group's recovered distribution, and undoes
            `encode` exactly. "lomp" is the paper's pursuit, which loses some rows even then.
        loss: What the labels should minimise. "subset" uses the decoder; "hamming" and "f1" decide
            from the recovered distribution, whatever the decoder.
        mesh: Devices to spread the rows over.

    >>> codebook = sj.make_codebook(key, sj.LabelSpace((4, 5, 3)))
    >>> decode(codebook, sj.encode(codebook, [[3, 0, 2]])).tolist()
    [[3, 0, 2]]
    """
    check_choice("decoder", decoder, DECODERS)
    check_loss(loss, codebook.grouping.space)
    codebook, z = as_codes_of(codebook, z)
    by_lomp_alone = (decoder, loss) == ("lomp", "subset") and not codebook.grouping.space.rules
    recovery = None if by_lomp_alone else recovery_of(codebook)
    return _decode(*replicate((codebook, recovery, z), mesh), decoder, loss, mesh)


@program("decoder", "loss", "mesh")
def _decode(
    codebook: Codebook, recovery: Any, codes: Array, decoder: str, loss: str, mesh: Mesh | None
) -> Array:
    """Run `decode_labels` as one program, with the rows spread over the mesh."""
    # XLA would take minutes to fold products of a large constant codebook.
    codebook, recovery = jax.lax.optimization_barrier((codebook, recovery))
    with rows_over(mesh):
        return gather(decode_labels(codebook, codes, decoder, loss, recovery))


def decode_proba(codebook: Codebook, z: Any, *, temperature: Scalar | None = None) -> list[Array]:
    """Return the class probabilities behind some codes, as one (n, K_j) array for each target.

    They can be differentiated in z.

    Args:
        codebook: The codebook that encoded the regressor's targets.
        z: The codes, (n, s').
        temperature: By default the recovered scores are projected on the simplex, which suits a
            regressor trained by squared error and leaves next to nothing for some classes. Given a
            positive number, they pass through a softmax at that temperature, which suits one
            trained by cross entropy at the same temperature.

    >>> codebook = sj.make_codebook(key, sj.LabelSpace((2, 3)))
    >>> np.round(decode_proba(codebook, sj.encode(codebook, [[1, 2]]))[1], 3).tolist()
    [[0.0, 0.0, 1.0]]
    """
    if temperature is not None:
        in_range("temperature", temperature)
    codebook, z = as_codes_of(codebook, z)
    return _decode_proba(recovery_of(codebook), z, temperature)


def as_codes_of(codebook: Codebook, z: Any, name: str = "z") -> tuple[Codebook, Array]:
    """Check codes against their codebook, and bring both to the codes' float type."""
    z = as_features(z, name)
    if z.shape[1] != codebook.code_size:
        raise ValueError(
            f"{name} has width {z.shape[1]}, but the codebook's codes have width "
            f"{codebook.code_size} (codebook.code_size)"
        )
    if codebook.matrix.dtype != z.dtype:
        codebook = Codebook(cast(codebook.matrix, z.dtype), codebook.seen, codebook.grouping)
    return codebook, z


def link(
    codebook: Codebook, scores: Float[Array, "n s"], temperature: Scalar | None = None
) -> Float[Array, "n s"]:
    """Turn recovered scores into each group's distribution, by projection or by a softmax."""
    if temperature is None:
        return nearest_distributions(scores, codebook.grouping.sizes, codebook.seen)
    return jnp.exp(log_link(codebook, scores, temperature))


def log_link(codebook: Codebook, scores: Array, temperature: Scalar) -> Array:
    """Return the log of a softmax over each group's allowed joint classes, (n, s)."""
    logits = jnp.where(codebook.seen[None], scores / temperature, IMPOSSIBLE)
    return segment_log_softmax(logits, codebook.grouping.sizes)


def decode_labels(
    codebook: Codebook,
    codes: Float[Array, "n code"],
    decoder: str,
    loss: str,
    recovery: Recovery | None = None,
) -> Int[Array, "n q"]:
    """Decode checked codes to labels, as `decode` does. `recovery` is computed if it is None."""
    grouping, space = codebook.grouping, codebook.grouping.space
    if decoder == "lomp" and loss == "subset":
        labels = labels_of(grouping, lomp(codebook, codes))
    else:
        recovery = recovery or prepare_recovery(codebook)

        def project(block: Array) -> Array:
            """Decode one block of codes from their recovered distributions."""
            scores = recover(recovery, block)
            if loss == "subset":
                return group_modes(grouping, jnp.where(codebook.seen[None], scores, -jnp.inf))
            return Joint.product(grouping, link(codebook, scores)).decide(loss)

        labels = map_rows(project, codes, grouping.size)
    if loss == "subset" and forest_of(space, grouping) is not None:
        # Both decoders take the groups apart, so a tree of rules between them must be imposed.
        groups = link(codebook, recover(recovery or prepare_recovery(codebook), codes))
        nearest = Joint.product(grouping, groups).decide()
        labels = jnp.where(space.allows(labels)[:, None], labels, nearest)
    return jnp.where(jnp.all(jnp.isfinite(codes), axis=1, keepdims=True), labels, -1)


@jax.jit
def _decode_proba(recovery: Recovery, codes: Array, temperature: Scalar | None) -> list[Array]:
    """Recover the groups' distributions, and sum them to each target's marginal."""
    recovery = jax.lax.optimization_barrier(recovery)
    joint = link(recovery.codebook, recover(recovery, codes), temperature)
    return Joint.product(recovery.codebook.grouping, joint).marginals()


def lomp(codebook: Codebook, codes: Float[Array, "n code"]) -> Int[Array, "n k"]:
    """Pick one joint class in each of the k groups for each code, by LOMP (Algorithm 2).

    Each step takes the column of A that is most correlated with the residual, the part of the code
    that the earlier columns do not explain, and closes that column's group.

    The residual itself is never formed. Each step orthogonalises the chosen column against the
    earlier ones and updates the residual's correlation with every column, at a cost of k s.
    """
    sizes = codebook.grouping.sizes
    matrix, n_groups = codebook.matrix, len(sizes)
    gram = matmul(matrix.T, matrix)
    group_of = jnp.asarray(np.repeat(np.arange(n_groups, dtype=np.int32), sizes))
    starts = (np.cumsum(sizes) - sizes).astype(np.int32)
    dependent = _ROUNDING * jnp.finfo(matrix.dtype).eps
    few = n_groups <= 2 * _PANEL
    depth = n_groups if few else -(-n_groups // _PANEL) * _PANEL

    def orthogonal(rest: Array, overlap: Array, directions: Array, filled: Array) -> Array:
        """Take the `filled` earlier directions out of a column's correlations with A."""
        if few:
            return rest - jnp.sum(overlap[:, None] * directions, axis=0)

        def subtract(panel: Array, rest: Array) -> Array:
            """Take one panel of directions out."""
            for i in range(_PANEL):
                rest -= overlap[panel * _PANEL + i] * directions[panel * _PANEL + i]
            return rest

        return lax.fori_loop(0, -(-filled // _PANEL), subtract, rest)

    def step(state: Any, index: Array) -> tuple[Any, Array]:
        """Choose the best open column, update the correlations, and close its group."""
        correlation, directions, is_open = state
        column = jnp.argmax(jnp.where(is_open, jnp.abs(correlation), -1))
        overlap = directions[:, column]
        direction = orthogonal(gram[column], overlap, directions, index)
        length = gram[column, column] - jnp.sum(overlap**2)
        # A column in the span of the earlier ones leaves the residual as it is.
        scale = jnp.where(length > dependent, lax.rsqrt(jnp.maximum(length, dependent)), 0)
        direction = direction * scale
        correlation = correlation - correlation[column] * scale * direction
        is_open = is_open & (group_of != group_of[column])
        return (correlation, directions.at[index].set(direction), is_open), column

    def pursue(correlation: Array) -> Array:
        """Decode one code z, from its correlations A' z."""
        # Inside shard_map a loop's carry must derive from the mapped input.
        is_open = jnp.ones_like(correlation, bool) & codebook.seen
        start = (correlation, jnp.zeros((depth, len(gram)), gram.dtype), is_open)
        _, columns = lax.scan(step, start, jnp.arange(n_groups), unroll=4 if few else 1)
        by_group = jnp.zeros(n_groups, jnp.int32).at[group_of[columns]]
        return by_group.set(columns.astype(jnp.int32)) - starts

    width = n_groups * len(gram)
    return map_rows(lambda block: jax.vmap(pursue)(matmul(block, matrix)), codes, width)
