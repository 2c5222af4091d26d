"""`Head` gives the loss, the starting bias and the decoder for the end of any network."""

import dataclasses
import functools
import math
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import GetAttrKey

from slem_jax.core.checks import as_array, as_codes, check_choice, check_count, check_key
from slem_jax.core.devices import is_eager
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.space import LabelSpace, as_labels, check_rules, in_space, split_targets
from slem_jax.core.notices import notify
from slem_jax.core.programs import program
from slem_jax.core.pytree import is_traced, numpy_for
from slem_jax.neural.dependent import DependentHead, check_components, make_dependent
from slem_jax.neural.independent import IndependentHead, logit_order
from slem_jax.neural.sparse_codes import CODEBOOKS, make_independent, warn_if_short
from slem_jax.neural.weights import (
    is_level,
    label_amounts,
    mean_loss,
    per_label,
    require_whole_rows,
)

_ARRAYS = ("_gates", "_matrix", "_offsets", "_prior")  # sorted, as Flax has them
_ROUNDING = 1e-5  # by which a probability that was computed in float32 may pass 1


@jax.tree_util.register_pytree_with_keys_class
class Head:
    """A head follows a network's last layer. Its loss and its decoder always belong together.

    It is a pytree with nothing to train: it has no gradient, and weight decay does not change what
    it computes. As a field of an Equinox or Flax NNX module it is saved with that module.

    Args:
        key: A PRNG key, for the codebook and the components.
        space: Each target's number of classes, (q,), or a `LabelSpace`, whose rules the head obeys.
        y: Training labels, (..., q), for `bias` and the codebook. Without them every class is taken
            as equally common, and class 0 as the usual one.
        code_size: Compress the outputs to so many. With `y`, a code too short for them warns.
        codebook: "learned" from y's correlations, the default if there is y; or random, "sparse".
        components: Let the targets depend on each other, as a mixture of so many products. They are
            fitted to y and then fixed, and each adds one output: its weight for that row.
        mask: Booleans for each row, (...), or each label, (..., q), False for what y is missing.

    >>> head = Head(key, (3, 2, 4), y=y)
    >>> head.width, head.joint(head.encode([2, 0, 1])).decide().tolist()
    (8, [2, 0, 1])
    """

    space: LabelSpace
    width: int
    """The network must have this number of outputs."""
    _offsets: Array | None = None
    _gates: Array | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> "Head":
        """Make a head, which is also a Flax node if Flax NNX has been imported."""
        in_flax = cls is Head and hasattr(sys.modules.get("flax.nnx"), "Pytree")
        return _nnx_head()() if in_flax else super().__new__(cls)

    def __init__(
        self,
        key: Array,
        space: Any,
        y: Any = None,
        code_size: int | None = None,
        *,
        codebook: str | None = None,
        components: int | None = None,
        mask: Any = None,
    ) -> None:
        """Check the arguments, which the class describes, and fit the head's arrays to y."""
        self.space = space if isinstance(space, LabelSpace) else LabelSpace(space)
        if codebook is not None and code_size is None:
            notify("Head ignores its codebook, since without a code_size it has no code")
        codebook = codebook or CODEBOOKS[y is None]
        check_choice("codebook", codebook, CODEBOOKS)
        if code_size is not None:
            check_count("code_size", code_size)
        if y is None and codebook == "learned" and is_eager():
            raise ValueError("a learned codebook needs the training labels: give y=")
        check_components(components)
        # Under `eval_shape` only the shapes count, which a checkpoint then fills.
        if components is not None and (y is None or np.size(y) == 0) and is_eager():
            raise ValueError("components are fitted to the training labels: give y=")
        y = np.zeros((0, self.space.n_dims), np.int32) if y is None else as_array(y, "y")
        y = self._labels(y, per_label(True if mask is None else mask, "mask", y.shape) != 0)
        ones, learned = np.ones(len(y), np.float32), codebook == "learned"
        key, plain = check_key(key), self.space.without_rules
        readout, recovered = make_independent(key, y, ones, plain, code_size, learned)
        warn_if_short(recovered, readout.width, "raise code_size")
        self.width, arrays = readout.width, (readout.prior, readout.matrix)
        self._prior, self._matrix = jax.tree.map(_with_unit, arrays)
        if components or self.space.rules:
            dependent = make_dependent(key, readout, y, ones, self.space, components)
            self.width, arrays = dependent.width, (dependent.offsets, dependent.gates)
            self._offsets, self._gates = jax.tree.map(_with_unit, arrays)

    @property
    def _readout(self) -> Any:
        """This is the `IndependentHead` or `DependentHead` that the stored arrays describe."""
        gates, matrix, offsets, prior = jax.tree.map(_without_unit, self._leaves)
        width = self.width - (0 if gates is None else len(gates))
        readout = IndependentHead(prior, matrix, self.space.without_rules, width)
        return readout if offsets is None else DependentHead(readout, offsets, gates, self.space)

    @property
    def bias(self) -> Array:
        """Start the last layer's bias at this, (width,), and it predicts the classes' shares."""
        return self._readout.bias

    def loss(
        self,
        outputs: Any,
        y: Any,
        *,
        weights: Any = None,
        label_weights: Any = None,
        mask: Any = None,
    ) -> Array:
        """Return the cross-entropy, -ln p of a row's labels, averaged over the rows.

        With components or rules it does not split into a term for each label. So soft labels and
        unequal weights within a row are then refused, and a masked label is summed out.

        Args:
            outputs: The network's outputs, (..., width), in any float type.
            y: Classes, (..., q). Or soft labels: a list with a (..., K_j) array of probabilities
                for each target, those side by side, or for binary targets (..., q) chances of a 1.
            weights: One for each row, (...), or for each label, (..., q). A row counts in the
                average by its largest weight, so only their ratios matter.
            label_weights: One for each target, (q,). They multiply `weights`.
            mask: Booleans, (...) or (..., q), False for what is missing or padding. There, and
                under a weight of 0, y may hold anything, and so may outputs that do not count at
                all.
        """
        outputs = self._outputs(outputs)
        shape = (*outputs.shape[:-1], self.space.n_dims)
        amounts = label_amounts(shape, weights, label_weights, mask)
        y = self._side_by_side(y, shape)
        if self._offsets is None:
            return _loss(self, outputs, *self._truth(y, shape, amounts > 0), amounts)
        require_whole_rows(self.space, y, shape, amounts, label_weights)
        partial = np.shape(amounts)[-1:] not in ((), (1,))
        return _row_loss(self, outputs, self._hard(y, shape, amounts > 0), amounts, partial)

    def log_probabilities(self, outputs: Any) -> list[Array]:
        """Return ln p of the classes, as one (..., K_j) array for each target.

        The logs stay accurate where probabilities underflow.

        Args:
            outputs: The network's outputs, (..., width).
        """
        return split_targets(self.space, _read(self, self._outputs(outputs), "log_probabilities"))

    def log_prob(self, outputs: Any, y: Any) -> Array:
        """Return ln p of each row's labels, with shape (...).

        Args:
            outputs: The network's outputs, (..., width).
            y: The labels, (..., q).
        """
        outputs = self._outputs(outputs)
        shape = (*outputs.shape[:-1], self.space.n_dims)
        labels = self._labels(as_array(y, "y"), True, shape, obeying=False)
        return _log_prob(self, outputs, labels)

    def joint(self, outputs: Any) -> Joint:
        """Return the distribution of each row's labels, with the leading axes of the outputs.

        Args:
            outputs: The network's outputs, (..., width).
        """
        joint = _read(self, self._outputs(outputs), "joint")
        return dataclasses.replace(joint, named=self.space.names)

    def encode(self, y: Any) -> Array:
        """Return the outputs, (..., width), that stand for some labels with certainty.

        Args:
            y: The labels, (..., q).
        """
        y = as_array(y, "y")
        return _encode(self, self._labels(y, True)).reshape(*y.shape[:-1], self.width)

    def _outputs(self, outputs: Any) -> Any:
        """Return the outputs as an array, and require that its last axis has the head's width."""
        outputs = as_array(outputs, "the network's output")
        if outputs.shape[-1:] != (self.width,):
            raise ValueError(
                f"the network's output has shape {outputs.shape}, but its last axis must have "
                f"head.width = {self.width}"
            )
        return outputs

    def _labels(self, y: Any, counts: Any, shape: tuple | None = None, obeying: bool = True) -> Any:
        """Return y as checked classes, (n, q), with -1 wherever `counts` is False.

        y must have `shape`, if that is given. With `obeying`, it must also obey the rules.
        """
        if y.shape != (shape := shape or (*y.shape[:-1], self.space.n_dims)):
            raise ValueError(
                f"y must have shape {shape}, with a class for each target, not {y.shape}"
            )
        xp = numpy_for(y, counts)
        counts = xp.broadcast_to(counts, shape).reshape(-1, shape[-1])
        if not is_traced((y, counts)) and np.any(counts & (np.reshape(y, counts.shape) == -1)):
            raise ValueError("y holds class -1; to leave missing labels out, give mask=y >= 0")
        y = as_codes(xp.where(counts, xp.asarray(y).reshape(counts.shape), 0), "y")
        y = xp.where(counts, as_labels(y, self.space)[0], -1)
        if obeying:
            check_rules(self.space, y)
        return y

    def _side_by_side(self, y: Any, shape: tuple) -> Any:
        """Return y as one array. Soft labels that come as a list for each target are joined."""
        parts = [getattr(part, "shape", None) for part in y] if isinstance(y, list | tuple) else []
        if parts == [(*shape[:-1], count) for count in self.space.classes]:
            y = numpy_for(y).concatenate(y, axis=-1)
        return as_array(y, "y")

    def _hard(self, y: Any, shape: tuple, counts: Any) -> Any:
        """Return `_labels` of y, where a traced float that is no whole number is no class."""
        if is_traced((y, counts)) and jnp.issubdtype(y.dtype, jnp.floating):
            y = jnp.where(y == jnp.round(y), y, -2).astype(int)
        return self._labels(y, counts, shape)

    def _truth(self, y: Any, shape: tuple, counts: Any) -> tuple[Any, Any]:
        """Return (classes, None) for hard labels, or (None, a probability for each logit)."""
        classes = self.space.classes
        if y.shape == (*shape[:-1], sum(classes)) and y.shape != shape:
            soft = y.reshape(-1, y.shape[-1])[:, logit_order(self.space).columns]
        elif y.shape == shape and set(classes) == {2} and jnp.issubdtype(y.dtype, jnp.floating):
            soft = y.reshape(-1, y.shape[-1])
        else:
            return self._hard(y, shape, counts), None
        if not is_traced((soft, counts)):
            counted = np.broadcast_to(counts, shape).reshape(-1, shape[-1])
            used = counted[:, logit_order(self.space).owners]
            if (used & ~_are_chances(np.asarray(soft))).any():
                raise ValueError("soft labels must be probabilities, from 0 to 1")
        return None, soft

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        """Return the head's arrays with their keys, and its static parts, for JAX."""
        leaves = [(GetAttrKey(name), getattr(self, name)) for name in _ARRAYS]
        # Spaces that differ only in their names are equal, so the names stand apart.
        return leaves, (self.space, self.width, self.space.names)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, leaves: Any) -> "Head":
        """Rebuild a head from what `tree_flatten_with_keys` gave, for JAX.

        Args:
            fixed: The static parts: the space, the width and the space's names.
            leaves: The gates, matrix, offsets and prior, of which a head may lack the first three.
        """
        head = object.__new__(cls)
        head._fill(fixed, leaves)
        return head

    def _fill(self, fixed: tuple, leaves: Any) -> None:
        """Set the head's static parts and arrays, without checking them."""
        self.space, self.width = fixed[:2]
        self._gates, self._matrix, self._offsets, self._prior = leaves

    @property
    def _leaves(self) -> list:
        """These are the head's arrays, in the order that `restore_head` takes them."""
        return [getattr(self, name) for name in _ARRAYS]

    def __reduce__(self) -> tuple:
        """Tell pickle and copy to rebuild the head by `restore_head`."""
        return restore_head, (self.space, self.width, self._leaves)

    def __repr__(self) -> str:
        return f"Head({self.space.n_dims:,} targets, width {self.width:,})"


def _with_unit(array: Array) -> Array:
    """Append a last column of ones, which weight decay shrinks just as it does the rest."""
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 1)], constant_values=1)


def _without_unit(array: Array) -> Array:
    """Undo `_with_unit` and any weight decay, by dividing by the last column. Stop the gradient."""
    array = lax.stop_gradient(jnp.asarray(array, jnp.float32))
    return array[..., :-1] / array[..., -1:]


@functools.cache
def _nnx_head() -> type:
    """Return a subclass of `Head` that Flax sees as a node, so `nnx.update` can restore it."""
    from flax import nnx

    class NNXHead(Head, nnx.Pytree):
        """This head is also a Flax NNX pytree."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            if args or kwargs:  # Flax's metaclass first makes an empty one
                Head.__init__(self, *args, **kwargs)

        def __setattr__(self, name: str, value: Any) -> None:
            """Mark the arrays as data. Flax would take a traced one for a static value."""
            is_data = name in _ARRAYS and value is not None
            super().__setattr__(name, nnx.data(value) if is_data else value)

    return NNXHead


def restore_head(space: LabelSpace, width: int, _leaves: list) -> Head:
    """Build a head from its parts, for `load`, pickle and copy."""
    head = Head.__new__(Head)
    head._fill((space, width), _leaves)
    return head


def _are_chances(values: Any) -> Any:
    """Tell whether each value lies from 0 to 1, with room for rounding above 1."""
    return (values >= 0) & (values <= 1 + _ROUNDING)


def _rows(outputs: Array) -> Array:
    """Flatten the leading axes into rows, (n, width), in at least float32."""
    flat = outputs.reshape(math.prod(outputs.shape[:-1]), outputs.shape[-1])
    return flat.astype(jnp.promote_types(outputs.dtype, jnp.float32))


def _by_entry(head: Head, outputs: Array, amounts: Array) -> Array:
    """Spread the result of `label_amounts` over every label of every row, (n, q)."""
    amounts = jax.lax.optimization_barrier(amounts)  # XLA would fold a constant, entry by entry
    return _rows(jnp.broadcast_to(amounts, (*outputs.shape[:-1], head.space.n_dims)))


@program()
def _loss(head: Head, outputs: Array, y: Array | None, soft: Any, amounts: Array) -> Array:
    """Return the loss of a head of independent targets, against classes y or `soft` labels."""
    readout, weights, outputs = head._readout, _by_entry(head, outputs, amounts), _rows(outputs)
    weights, counts = weights.astype(outputs.dtype), weights != 0
    if y is None:
        targets = jnp.where(counts[:, logit_order(head.space).owners], soft, 0).astype(
            outputs.dtype
        )
        valid = _are_chances(targets)
    else:
        targets, valid = readout.targets(y, outputs.dtype), in_space(head.space, y) | ~counts
    losses = readout.losses(jnp.where(counts.any(axis=1, keepdims=True), outputs, 0), targets)
    total = jnp.sum(jnp.max(weights, axis=1))
    loss = jnp.sum(weights * losses) / jnp.where(total > 0, total, 1)
    return _unless_refused(jnp.all(valid) & jnp.all(weights >= 0), loss, outputs)


def _unless_refused(valid: Array, loss: Array, outputs: Array) -> Array:
    """Return the loss, or NaN if the input is not `valid`, where an eager call would raise.

    The gradient becomes NaN too, since it is all that some training loops see.
    """
    finite = jnp.where(jnp.isfinite(outputs), outputs, 0)
    return loss + jnp.sum(jnp.where(valid, 0, jnp.nan).astype(loss.dtype) * finite)


@program("partial")
def _row_loss(head: Head, outputs: Array, y: Array, amounts: Array, partial: bool) -> Array:
    """Return the loss of a head with components or rules, which scores whole rows."""
    weights, outputs = _by_entry(head, outputs, amounts), _rows(outputs)
    by_row = jnp.max(weights, axis=1).astype(outputs.dtype)
    logs = head._readout.log_prob(jnp.where(by_row[:, None] > 0, outputs, 0), y, partial)
    valid = (weights >= 0) & is_level(weights) & (in_space(head.space, y) | (weights == 0))
    possible = jnp.all((logs > -jnp.inf) | (by_row == 0))
    return _unless_refused(jnp.all(valid) & possible, mean_loss(-logs, by_row), outputs)


@program()
def _log_prob(head: Head, outputs: Array, y: Array) -> Array:
    """Return ln p of each row's labels, or NaN for a row with a label outside the space."""
    logs = head._readout.log_prob(_rows(outputs), y, False)
    return jnp.where(in_space(head.space, y).all(axis=1), logs, jnp.nan).reshape(outputs.shape[:-1])


@program("method")
def _read(head: Head, outputs: Array, method: str) -> Any:
    """Call the readout's method of this name on the rows, and give back their leading axes."""
    found = getattr(head._readout, method)(_rows(outputs))
    return jax.tree.map(lambda part: part.reshape(*outputs.shape[:-1], *part.shape[1:]), found)


@program()
def _encode(head: Head, y: Array) -> Array:
    """Return the outputs that stand for y, (n, q), or NaN for a row with a label out of range."""
    valid = in_space(head.space, y).all(axis=1, keepdims=True)
    return jnp.where(valid, head._readout.encode(y), jnp.nan)
