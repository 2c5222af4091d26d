"""`NeuralSLEM` trains any network between SLEM's encoding and its decoding."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from slem_jax.core.checks import (
    Status,
    as_array,
    check_choice,
    check_count,
    first_failure,
    in_range,
)
from slem_jax.core.fitting.descent import ASSUMED_WIDTH, Trainer
from slem_jax.core.fitting.holdout import split_validation
from slem_jax.core.fitting.promises import check_rows, fit_thresholds
from slem_jax.core.fitting.protocol import Method, Support
from slem_jax.core.labels.grouping import (
    freeze_partition,
    is_covered,
    seen_classes,
)
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import Scalar, cast, pytree, static
from slem_jax.core.rows import Rows, spread_rows
from slem_jax.features import Features, Rescale
from slem_jax.ilf.factors import ILF, plan_grouping
from slem_jax.neural.codes import CodeHead, squared_losses
from slem_jax.neural.dependent import check_components, make_dependent
from slem_jax.neural.model import (
    AnyHead,
    NeuralModel,
    from_module,
    is_stateful,
    mlp_apply,
    mlp_init,
    run_network,
)
from slem_jax.neural.sparse_codes import BLOCK, CODEBOOKS, make_independent
from slem_jax.slem.alternation import lipschitz
from slem_jax.slem.codebook import Codebook, check_layout, make_codebook, restrict
from slem_jax.slem.decoding import DECODERS
from slem_jax.slem.drawing import always_decodes, choose_codebook, trial_labels
from slem_jax.slem.projection import fill_in

LOSSES = ("cross_entropy", "slem")
EPOCHS = 100  # by default; the best is kept, so too many only cost time
VALIDATION, FEWEST_VALIDATED = 0.15, 100  # of fewer rows, that share could not tell the best
PATIENCE = 10  # epochs; a validation loss is noisy, so one without a gain says little
BLOW_UP = 10  # a loss this many times the untrained network's has diverged, though it is finite


@pytree
class NeuralSLEM(Method[NeuralModel]):
    """Train a network to output codes, by minibatches. The default is a 256-256 ReLU network.

    Attributes:
        init: `init(key, n_features, n_outputs)` gives the parameters, any pytree of float arrays.
            If the rows are not vectors, `n_features` is the shape of one. Or, with no `apply`, a
            Flax NNX module's class, which is built as `Module(n_features, n_outputs, rngs=rngs)`.
        apply: `apply(params, x)` gives (n, n_outputs). If it has more parameters by these names, it
            is given `train`; `key`, for dropout, which is None outside training; and `state`, such
            as batch statistics. With a state, both functions return it as a second result.
        optimizer: Maps the learning rate to any optax transformation.
        learning_rate: The optimiser's step size. It is a numeric setting, so it can be swept.
        epochs: Passes over the rows. Left to itself, with the cross-entropy, it holds out 15% of
            the rows, makes 100 passes and keeps the best.
        batch_size: The most rows in a step.
        loss: "cross_entropy" (`cross_entropy_loss`) or "slem" (`slem_loss`).
        gamma1, gamma2: The weights of the terms of the "slem" loss, as `slem_loss` shows.
        decoder: "projection", or "lomp" with the "slem" loss.
        grouping, codebook, code_size: The groups of targets, the kind of matrix that encodes them
            and the length of a code, as for `SLEM`. The codebooks "learned" and "sparse" are those
            of `Head`, which suit many targets, and take each target alone.
        components: End in a `Head` with so many, and so learn how the targets go together.
        validation: The share of rows to hold out. With any, the best epoch's parameters are kept.
        patience: Stop after so many epochs without a new best validation loss: 10 if you give
            `validation`. Given alone, it holds out 15% of the rows.
        progress: Show a bar during an eager `fit` on one device.
        row_shape: The shape of one row, if it is not a vector. `fit` reads it from x.

    >>> sj.fit(sj.NeuralSLEM(epochs=5), key, x, y).losses.shape
    (5,)
    """

    init: Callable[..., Any] = static(default=mlp_init)
    apply: Callable[..., Array] = static(default=mlp_apply)
    optimizer: Callable[..., optax.GradientTransformation] = static(default=optax.adam)
    learning_rate: Scalar = 3e-3
    epochs: int | None = static(default=None)
    _: dataclasses.KW_ONLY
    batch_size: int = static(default=256)
    loss: str = static(default="cross_entropy")
    gamma1: Scalar = 1.0
    gamma2: Scalar = 1.0
    decoder: str = static(default="projection")
    grouping: Any = static(default="pairs")
    codebook: str = static(default="orthogonal")
    code_size: int | None = static(default=None)
    components: int | None = static(default=None)
    validation: float | None = static(default=None)
    patience: int | None = static(default=None)
    progress: bool = static(default=False)
    row_shape: tuple[int, ...] | None = static(default=None, repr=False)

    def __post_init__(self) -> None:
        """Make the grouping hashable, and turn a Flax module's class into `init` and `apply`."""
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))
        for name, function in zip(("init", "apply"), from_module(self.init) or ()):
            object.__setattr__(self, name, function)

    @property
    def supports(self) -> Support:
        return Support(self.grouping != ILF, missing_labels=True, rules=True, stages=self.progress)

    def check(self) -> Array | bool:
        check_choice("loss", self.loss, LOSSES)
        check_choice("decoder", self.decoder, DECODERS)
        kind = "orthogonal" if self.codebook in CODEBOOKS else self.codebook
        check_layout(kind, self.code_size, False)
        check_components(self.components)
        if self._ends_in_head and self.loss != "cross_entropy":
            raise ValueError(
                "components, and a head's codebooks, are trained by the cross-entropy alone"
            )
        check_count("epochs", EPOCHS if self.epochs is None else self.epochs)
        check_count("patience", PATIENCE if self.patience is None else self.patience)
        check_count("batch_size", self.batch_size)
        if not 0 <= (self.validation or 0) < 1:
            raise ValueError(f"validation must be a share from 0 to under 1, not {self.validation}")
        if self.decoder == "lomp" and self.loss != "slem":
            raise ValueError("LOMP needs outputs that are near codes: use it with loss='slem'")
        if (self.init is mlp_init) != (self.apply is mlp_apply):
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

    def features(self, default: Features | None) -> Features | None:
        return default or (Rescale() if self.apply is mlp_apply else None)

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        validation, patience = self.validation, self.patience
        if validation is None and patience is not None:
            validation = VALIDATION
        elif validation is None and self.epochs is None and self.loss == "cross_entropy":
            enough = shape[0] >= FEWEST_VALIDATED
            validation, patience = (VALIDATION, EPOCHS) if enough else (0, None)
        if validation and shape[0] < 2:
            raise ValueError("a validation split needs at least two rows")
        spec = "singletons" if self._ends_in_head else self.grouping
        grouping, epochs = plan_grouping(space, spec, rows), self.epochs or EPOCHS
        return dataclasses.replace(
            self, grouping=grouping, epochs=epochs, validation=validation, patience=patience
        )

    @property
    def _ends_in_head(self) -> bool:
        """This is True if the network ends as a `Head` does, rather than in SLEM's codes."""
        return self.codebook in CODEBOOKS or self.components is not None

    @property
    def ignored(self) -> dict[str, str]:
        reasons: dict[str, str] = {}
        if self.loss != "slem":
            reasons |= dict.fromkeys(("gamma1", "gamma2"), "it belongs to loss='slem'")
        if self.validation == 0:
            reasons["patience"] = "no rows are held out"
        if self._ends_in_head and self.grouping != "singletons":
            reasons["grouping"] = "a head has no groups of its own"
        if self._ends_in_head and self.codebook not in CODEBOOKS:
            reasons["codebook"] = "components take a head's code"
        return reasons

    def accept(self, x: Any, space: Any) -> tuple[Self, Any, Any]:
        """Flatten rows that are not vectors, such as images, and keep their shape for `apply`.

        It returns the method, the rows as (n, d), and the space.

        Args:
            x: The features that `fit` was given, (n, ...).
            space: The label space that `fit` was given, or None. It is returned as it is.
        """
        if (x := as_array(x, "x")).ndim <= 2:
            return self, x, space
        flat = x.reshape(len(x), math.prod(x.shape[1:]))
        return dataclasses.replace(self, row_shape=x.shape[1:]), flat, space

    def _start(self, key: Array, n_features: int, width: int, dtype: Any) -> Any:
        """Return the checked starting parameters of a network with `width` outputs.

        Those of the default network have the float type `dtype`.
        """
        if self.init is mlp_init:
            return cast(mlp_init(key, n_features, width), dtype)
        params = self.init(key, self.row_shape or n_features, width)
        if is_stateful(self.apply) and not (isinstance(params, tuple) and len(params) == 2):
            raise ValueError("apply takes a state, so init must return (params, state)")
        kinds = (jnp.result_type(leaf) for leaf in jax.tree.leaves(params))
        if any(jnp.issubdtype(kind, jax.dtypes.prng_key) for kind in kinds):
            raise ValueError("init returns a PRNG key; leave it out, and let apply take `key`")
        return params

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        size = max(self.grouping.size, self.code_size or 0)
        params = jax.eval_shape(lambda k: self._start(k, shape[1], size, float), jax.random.key(0))
        weights = sum(leaf.size for leaf in jax.tree.leaves(params))
        weights += size * (BLOCK + (self.components or 0) if self._ends_in_head else size)
        # The optimiser, the average and the best epoch each keep copies of the weights.
        return 8 * weights + 2 * shape[0] * (shape[1] + size) + 4 * ASSUMED_WIDTH * self.batch_size

    def _head(self, key: Array, rows: Rows) -> tuple[AnyHead, Array | None]:
        """Return the head, and the share of the rows that its code gives back, if it was tried."""
        grouping, space = self.grouping, self.grouping.space
        if self._ends_in_head:
            code = (space.without_rules, self.code_size, self.codebook != "sparse")
            readout, recovered = make_independent(key, rows.y, rows.weights, *code)
            if space.rules or self.components:
                readout = make_dependent(key, readout, rows.y, rows.weights, space, self.components)
            return readout, recovered
        seen = seen_classes(grouping, rows.y, rows.observed, rows.weights)

        def draw(key: Array) -> Codebook:
            """Draw a codebook, restricted to the joint classes that the rows have."""
            form: Any = {"grouping": grouping, "kind": self.codebook, "code_size": self.code_size}
            return restrict(make_codebook(key, space, dtype=rows.x.dtype, **form), seen)

        temperature = 1.0 if self.loss == "cross_entropy" else None
        if always_decodes(grouping, self.codebook, self.code_size, self.decoder):
            return CodeHead(draw(key), self.decoder, temperature), None
        trial = trial_labels(grouping, rows)
        codebook, recovered = choose_codebook(key, draw, self.decoder, *trial)
        return CodeHead(codebook, self.decoder, temperature), recovered

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> NeuralModel:
        assert self.epochs is not None, "plan first"
        grouping, dtype = self.grouping, rows.x.dtype
        head, recovered = self._head(key, rows)
        params = self._start(jax.random.fold_in(key, 1), rows.x.shape[1], head.width, dtype)
        trainer = _trainer(self, key, rows, head)
        picked, valid = spread_rows(rows.weights, self.batch_size)
        sample = rows.take(picked)._replace(weights=valid.astype(dtype))
        untrained = trainer.mean_loss(params, sample)
        progress = trainer.run(params, self.epochs)

        covered = is_covered(grouping, rows.y, rows.weights)
        finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(progress.kept)])
        calm = progress.losses[progress.kept_epoch] <= BLOW_UP * untrained + 1
        calm &= jnp.isfinite(progress.losses[progress.epochs - 1])
        status = first_failure((covered, Status.BAD_LABELS), (finite.all() & calm, Status.DIVERGED))
        model = NeuralModel(
            params=progress.kept,
            apply=self.apply,
            head=head,
            row_shape=self.row_shape,
            losses=progress.losses,
            validation_losses=progress.validation_losses,
            epochs=progress.epochs,
            recovered=recovered,
            status=status,
        )
        if (held := trainer.validation) is None:
            return model
        thresholds = fit_thresholds(space, check_rows(model.joint(held.x), held.y), held.weights)
        return dataclasses.replace(model, thresholds=thresholds)


def _trainer(method: NeuralSLEM, key: Array, rows: Rows, head: Any) -> Trainer:
    """Set up the training of the method's network under this head, and hold out any validation."""
    head = head.inverted() if isinstance(head, CodeHead) else head
    bound = lipschitz(head.codebook.matrix) if method.loss == "slem" else None
    stateful, partial = is_stateful(method.apply), rows.observed is not None

    def losses(outputs: Array, batch: Rows) -> Array:
        """Return each row's loss: the cross-entropy, or the paper's if there is a `bound`."""
        if bound is None:
            logs = head.log_prob(outputs + head.bias[None], batch.y, partial)
            return -jnp.where(batch.weights > 0, logs, 0)  # padding may break a rule
        v = head.possible(batch.y, partial)
        v = fill_in(head.recovery, outputs, v) if partial else v
        return squared_losses(head.codebook.matrix, bound, outputs, v, method.gamma1, method.gamma2)

    def total_loss(params: Any, batch: Rows, seed: Array | None) -> tuple[Array, Any]:
        """Return the weighted sum of a batch's losses, and the network's new state."""
        x, used = batch.x, batch.weights > 0
        if stateful:  # a row of no weight must not reach the batch's statistics
            others = jnp.argsort(~used)[jnp.arange(len(x)) % jnp.maximum(jnp.sum(used), 1)]
            x = jnp.where(used[:, None], x, x[others])
        outputs, state = run_network(method.apply, params, x, method.row_shape, head.width, seed)
        return jnp.sum(batch.weights * losses(outputs, batch)), state

    validation = None
    if method.validation:
        rows, validation = split_validation(jax.random.fold_in(key, 3), rows, method.validation)
    return Trainer(
        total_loss, method.optimizer(method.learning_rate), jax.random.fold_in(key, 4), rows,
        validation, method.batch_size, method.patience or PATIENCE, stateful=stateful,
    )  # fmt: skip
