"""NeuralSLEM: SLEM's encoding and decoding around any network."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from slem_jax._core.checks import check_choice, check_count, in_range
from slem_jax._core.pytree import Scalar, cast, pytree, static
from slem_jax._core.rows import Rows, first_copies, map_rows, spread_rows
from slem_jax._core.status import Status, first_failure
from slem_jax.ilf.grouping import ILF, plan_grouping
from slem_jax.labels.codebook import Codebook, check_layout, make_codebook, restrict
from slem_jax.labels.decoding import DECODERS, decode_labels, link
from slem_jax.labels.grouping import (
    Grouping,
    compatible,
    freeze_partition,
    is_covered,
    seen_classes,
)
from slem_jax.labels.joint import Joint
from slem_jax.labels.projection import prepare_recovery, recover
from slem_jax.labels.segments import repeat_segments, segment_sums
from slem_jax.labels.space import LabelSpace
from slem_jax.learning.conformal import fit_thresholds
from slem_jax.learning.holdout import with_mean_one
from slem_jax.learning.protocol import Method, Model, Support
from slem_jax.learning.training import Trainer
from slem_jax.slem import mlp
from slem_jax.slem.apg import lipschitz
from slem_jax.slem.losses import cross_entropies, fill_in, squared_losses

LOSSES = ("cross_entropy", "slem")
BLOW_UP = 10  # a loss this many times the untrained network's has diverged, though it is finite


@pytree
class NeuralSLEM(Method["NeuralModel"]):
    """Train a network to output codes, by minibatches. The default is a 256-256 ReLU network.

    Attributes:
        init: `init(key, n_features, n_outputs)` gives the parameters, any pytree of float arrays.
        apply: `apply(params, x)` gives (n, n_outputs).
        optimizer: Maps the learning rate to any optax transformation.
        learning_rate: A numeric setting, so it can be swept.
        epochs: Passes over the rows.
        batch_size: The most rows in a step.
        loss: "cross_entropy" (`cross_entropy_loss`) or "slem" (`slem_loss`).
        gamma1, gamma2: For the "slem" loss.
        decoder: "projection", or "lomp" with the "slem" loss.
        grouping, codebook, code_size: As for `SLEM`.
        validation: The share of rows to hold out. With any, training stops after `patience` epochs
            without a new best validation loss, and keeps the best epoch's parameters.
        progress: Show a bar during an eager `fit`.

    >>> sj.fit(sj.NeuralSLEM(epochs=5), key, x, y).losses.shape
    (5,)
    """

    init: Callable[..., Any] = static(default=mlp.init)
    apply: Callable[..., Array] = static(default=mlp.apply)
    optimizer: Callable[..., optax.GradientTransformation] = static(default=optax.adam)
    learning_rate: Scalar = 3e-3
    epochs: int = static(default=100)
    _: dataclasses.KW_ONLY
    batch_size: int = static(default=256)
    loss: str = static(default="cross_entropy")
    gamma1: Scalar = 1.0
    gamma2: Scalar = 1.0
    decoder: str = static(default="projection")
    grouping: Any = static(default="pairs")
    codebook: str = static(default="orthogonal")
    code_size: int | None = static(default=None)
    validation: float = static(default=0.0)
    patience: int = static(default=10)
    progress: bool = static(default=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))

    @property
    def supports(self) -> Support:
        return Support(tracing=self.grouping != ILF, missing_labels=True)

    def check(self) -> Array | bool:
        check_choice("loss", self.loss, LOSSES)
        check_choice("decoder", self.decoder, DECODERS)
        check_layout(self.codebook, self.code_size, False)
        for name in ("epochs", "batch_size", "patience"):
            check_count(name, getattr(self, name))
        if not 0 <= self.validation < 1:
            raise ValueError(f"validation must be a share from 0 to under 1, not {self.validation}")
        if self.decoder == "lomp" and self.loss != "slem":
            raise ValueError("LOMP needs outputs that are near codes: use it with loss='slem'")
        if (self.init is mlp.init) != (self.apply is mlp.apply):
            raise ValueError("give both init and apply, or neither")
        if not callable(self.optimizer):
            raise TypeError(
                "optimizer must take the learning rate: optax.adam, not optax.adam(1e-3)"
            )
        return (
            in_range("learning_rate", self.learning_rate)
            & in_range("gamma1", self.gamma1, zero=True)
            & in_range("gamma2", self.gamma2, zero=True)
        )

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        if self.validation and shape[0] < 2:
            raise ValueError("a validation split needs at least two rows")
        grouping = plan_grouping(space, self.grouping, rows)
        return dataclasses.replace(self, grouping=grouping)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        size = max(self.grouping.size, self.code_size or 0)
        params = jax.eval_shape(lambda k: self.init(k, shape[1], size), jax.random.key(0))
        weights = sum(leaf.size for leaf in jax.tree.leaves(params))
        return 8 * (weights + size**2) + 2 * shape[0] * (shape[1] + size) + 4096 * self.batch_size

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "NeuralModel":
        grouping, dtype = self.grouping, rows.x.dtype
        codebook = make_codebook(
            key, space, grouping=grouping, kind=self.codebook, code_size=self.code_size, dtype=dtype
        )
        codebook = restrict(codebook, seen_classes(grouping, rows.y, rows.observed, rows.weights))
        params = self.init(jax.random.fold_in(key, 1), rows.x.shape[1], codebook.code_size)
        if self.init is mlp.init:
            params = cast(params, dtype)
        trainer = _trainer(self, key, rows, codebook)
        picked, valid = spread_rows(rows.weights, self.batch_size)
        untrained = trainer.mean_loss(
            params, rows.take(picked)._replace(weights=valid.astype(dtype))
        )
        progress = trainer.run(params, self.epochs, "epochs" if self.progress else None)

        covered = is_covered(grouping, rows.y, rows.weights)
        finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(progress.kept)])
        calm = progress.losses[progress.kept_epoch] <= BLOW_UP * untrained + 1
        calm &= jnp.isfinite(progress.losses[progress.epochs - 1])
        status = first_failure((covered, Status.BAD_LABELS), (finite.all() & calm, Status.DIVERGED))
        model = NeuralModel(
            params=progress.kept,
            apply=self.apply,
            codebook=codebook,
            decoder=self.decoder,
            temperature=1.0 if self.loss == "cross_entropy" else None,
            losses=progress.losses,
            validation_losses=progress.validation_losses,
            epochs=progress.epochs,
            status=status,
        )
        if (held := trainer.validation) is None:
            return model
        thresholds = fit_thresholds(model.joint(held.x), held.y, with_mean_one(held.weights))
        return dataclasses.replace(model, thresholds=thresholds)


def _trainer(method: NeuralSLEM, key: Array, rows: Rows, codebook: Codebook) -> Trainer:
    recovery, bound = prepare_recovery(codebook), lipschitz(codebook.matrix)
    partial = rows.observed is not None

    def total_loss(params: Any, batch: Rows, seed: Array | None) -> Array:
        outputs = run_network(method.apply, params, batch.x, codebook)
        # Padding rows may have a forbidden class; an empty target keeps their loss finite.
        one_hot = compatible(codebook.grouping, batch.y, batch.observed, outputs.dtype)
        one_hot *= codebook.seen[None]
        if partial:  # a group that cannot express a row's labels counts as missing
            sizes = codebook.grouping.sizes
            lost = repeat_segments(segment_sums(one_hot, sizes), sizes) == 0
            one_hot = jnp.where(lost, codebook.seen[None], one_hot)
        if method.loss == "slem":
            one_hot = fill_in(recovery, outputs, one_hot) if partial else one_hot
            gammas = (method.gamma1, method.gamma2)
            losses = squared_losses(codebook.matrix, bound, outputs, one_hot, *gammas)
        else:
            losses = cross_entropies(recovery, outputs, one_hot, 1.0, partial)
        return jnp.sum(batch.weights * losses)

    validation = None
    if method.validation:
        count = min(max(round(method.validation * len(rows.x)), 1), len(rows.x) - 1)
        order = jax.random.permutation(jax.random.fold_in(key, 3), len(rows.x))
        if rows.groups is None:
            validation, rows = (rows.take(picked) for picked in jnp.split(order, [count]))
        else:
            # Whole groups are held out, until they hold about as many rows.
            places = order[first_copies(rows.groups[:, None], rows.weights > 0)]
            places = jnp.where(rows.weights > 0, places, len(order))
            last = jnp.max(jnp.where(rows.weights > 0, places, 0))
            held = places <= jnp.minimum(jnp.sort(places)[count - 1], last - 1)
            picked, valid = spread_rows(rows.weights * held, count)
            validation = rows.take(picked)._replace(weights=rows.weights[picked] * valid)
            rows = rows._replace(weights=rows.weights * ~held)
    optimizer = method.optimizer(method.learning_rate)
    shuffle_key = jax.random.fold_in(key, 4)
    return Trainer(
        total_loss, optimizer, shuffle_key, rows, validation, method.batch_size, method.patience
    )


def run_network(apply: Callable[..., Array], params: Any, x: Array, codebook: Codebook) -> Array:
    """The network's codes, in the features' float type."""
    outputs, wanted = apply(params, x), (len(x), codebook.code_size)
    if getattr(outputs, "shape", None) != wanted:
        raise ValueError(
            f"the network's output has shape {getattr(outputs, 'shape', None)}, but it must be "
            f"{wanted}: its width must be the n_outputs = {wanted[1]} that init is given"
        )
    return outputs.astype(x.dtype)


@pytree
class NeuralModel(Model):
    """A fitted `NeuralSLEM`.

    Attributes:
        params: The network's parameters.
        losses: The mean training loss in each epoch; NaN after an early stop.
        validation_losses: Likewise on the validation rows, if there were any.
        epochs: The number of epochs run.
    """

    params: Any
    apply: Callable[..., Array] = static()
    codebook: Codebook
    decoder: str = static()
    temperature: float | None = static()
    losses: Array
    validation_losses: Array
    epochs: Array

    @property
    def grouping(self) -> Grouping:
        """The groups of dimensions that were encoded together."""
        return self.codebook.grouping

    def codes(self, x: Array) -> Array:
        """The network's output."""
        return map_rows(
            lambda block: run_network(self.apply, self.params, block, self.codebook), x, 1024
        )

    def joint(self, x: Array) -> Joint:
        scores = recover(prepare_recovery(self.codebook), self.codes(x))
        return Joint(self.grouping, link(self.codebook, scores, self.temperature))

    def decide(self, x: Array) -> Array:
        return decode_labels(self.codebook, self.codes(x), self.decoder, "subset")
