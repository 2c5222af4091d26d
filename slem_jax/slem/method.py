"""SLEM encodes the labels, learns to predict their codes, and decodes its predictions."""

import dataclasses
import functools
from typing import Any, Self

import jax
from jax import Array

from slem_jax.core.checks import check_choice, check_count, in_range
from slem_jax.core.fitting.batches import Batches
from slem_jax.core.fitting.calibrator import Calibrator
from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.fitting.ridge import RidgeFit, group_targets
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import Grouping, freeze_partition
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import program
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.ridge.base import Predictor, Regressor, Solver, check_regressor
from slem_jax.core.ridge.dual import KernelRidge
from slem_jax.core.ridge.kernels import Mixture
from slem_jax.core.ridge.primal import LinearRidge, NystromRidge
from slem_jax.core.rows import Rows
from slem_jax.features import Features, Rescale
from slem_jax.ilf.factors import ILF, plan_grouping
from slem_jax.slem.alternation import MAX_STEPS, TOLERANCE, Objective, alternate
from slem_jax.slem.codebook import Codebook, check_layout, make_codebook, restrict
from slem_jax.slem.decoding import DECODERS, decode_labels, link
from slem_jax.slem.drawing import always_decodes, choose_codebook, report_losses, trial_labels
from slem_jax.slem.projection import prepare_recovery, recover
from slem_jax.slem.streaming import draw_frame, solve_batches, survey_labels

_COPIES = 8  # of the codes and of A'A, that the alternation and APG hold between them


@pytree
class SLEM(Method["SLEMModel"]):
    """This method is sparse label encoding (Jia and Zhang, ICML 2021).

    A row's labels form a one-hot vector for each group of targets. Side by side these make v, of
    length s, and a random (s', s) matrix A gives the code z = A v. Training finds a regressor h,
    with weights W, and an estimate v^ of each row's v, to minimise

        1/2 |W|^2 + lam sum_i (|h(x_i) - z_i|^2 + gamma1 r_i), where

        r_i = |h(x_i) - A v^_i|^2 + gamma2 |v^_i - v_i|_1.

    All but two of the defaults are the paper's: `SLEM(decoder="lomp", redraw=False)` is the method
    as published.

    Attributes:
        lam: The weight of the data against the regressor's norm.
        gamma1: The weight of the sparse recovery term r; 0 leaves plain ridge regression.
        gamma2: The weight of |v^ - v|_1 within that term.
        regressor: The form of h: `KernelRidge`, `LinearRidge` or `NystromRidge`.
        decoder: "projection", which loses nothing, or "lomp", the paper's pursuit.
        grouping: Which targets are encoded together: "pairs" (the paper's), "singletons" (its
            variant DeV1), "powerset" (one group), "ilf" (the label factors of the training rows),
            or any partition of the targets' indices.
        codebook: The kind of matrix A: "gaussian", "bernoulli" or "orthogonal".
        code_size: The length s' of a code. The default is s - 1, or s for an orthogonal matrix.
        blocks: Whether to encode each group alone, as the paper's variant DeV2 does.
        calibrate: Whether to fit the probabilities to leave-one-out predictions of training rows.
        max_rounds: The most rounds of the alternation, each of which has one ridge solve.
        max_steps: The most steps of accelerated proximal gradient in a round.
        tolerance: Both loops stop once no number moves by this much.
        redraw: Whether to draw another A if the first loses many of the training labels even
            without noise, as it can under LOMP or with a short code. False is the paper's plain
            draw.

    >>> model = sj.fit(sj.SLEM(lam=3.0), key, x, y)
    >>> bool(sj.hamming_score(y, sj.predict(model, x)) > 0.8)
    True
    """

    lam: Scalar = 1.0
    gamma1: Scalar = 1.0
    gamma2: Scalar = 1.0
    regressor: Regressor = dataclasses.field(default_factory=KernelRidge)
    decoder: str = static(default="projection")
    _: dataclasses.KW_ONLY
    grouping: Any = static(default="pairs")
    codebook: str = static(default="gaussian")
    code_size: int | None = static(default=None)
    blocks: bool = static(default=False)
    calibrate: bool = static(default=False)
    max_rounds: int = static(default=10)
    max_steps: int = static(default=MAX_STEPS)
    tolerance: float = static(default=TOLERANCE)
    redraw: bool = static(default=True)

    def __post_init__(self) -> None:
        """Freeze a grouping that was given as lists, so that the method can be hashed."""
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))

    @property
    def supports(self) -> Support:
        tracing = self.grouping != ILF
        primal = isinstance(self.regressor, LinearRidge | NystromRidge)
        streams = tracing and primal and not self.calibrate
        return Support(tracing, missing_labels=True, rules=True, padding=True, streaming=streams)

    @property
    def objective(self) -> Objective:
        """Return the settings of the training loop."""
        stopping = self.max_rounds, self.max_steps, self.tolerance
        return Objective(self.lam, self.gamma1, self.gamma2, *stopping)

    def check(self) -> Array | bool:
        check_choice("decoder", self.decoder, DECODERS)
        check_layout(self.codebook, self.code_size, self.blocks)
        check_count("max_rounds", self.max_rounds)
        check_count("max_steps", self.max_steps)
        in_range("tolerance", self.tolerance, zero=True)
        return (
            in_range("lam", self.lam)
            & in_range("gamma1", self.gamma1, zero=True)
            & in_range("gamma2", self.gamma2, zero=True)
            & check_regressor(self.regressor)
        )

    def features(self, default: Features | None) -> Features | None:
        # A kernel or a bandwidth that the user chose is meant for the array as it stands.
        kernel = getattr(self.regressor, "kernel", Mixture())
        chosen = type(kernel) is not Mixture or kernel.bandwidth is not None
        return default if chosen else default or Rescale()

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        return dataclasses.replace(self, grouping=plan_grouping(space, self.grouping, rows))

    def train_batches(self, key: Array, batches: Batches, prepare: Any, mesh: Any) -> "SLEMModel":
        frame = draw_frame(self.regressor, jax.random.fold_in(key, 1), batches, prepare)
        labels = survey_labels(self.grouping, batches, self.tries_codebooks)
        codebook, recovered = _draw_codebook(self, key, *labels)
        fields = solve_batches(self.objective, frame, codebook, batches, prepare, mesh)
        return SLEMModel(calibrator=None, decoder=self.decoder, recovered=recovered, **fields)

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        size = max(sum(self.grouping.sizes), self.code_size or 0)
        return self.regressor.workspace(*shape) + _COPIES * size * (shape[0] + size)

    @property
    def light_settings(self) -> tuple[str, ...]:
        return ("gamma2",) if self.regressor.uses_key else ("gamma2", "key")

    def shared_workspace(self, shape: tuple[int, int]) -> int:
        return self.regressor.workspace(*shape)

    @property
    def tries_codebooks(self) -> bool:
        """Tell whether the planned method's codebook depends on the labels, or on the key alone."""
        form = (self.grouping, self.codebook, self.code_size, self.decoder)
        return self.redraw and not always_decodes(*form)

    def draw_codebook(
        self, key: Array, seen: Array, y: Array, weights: Array
    ) -> tuple[Codebook, Array | None]:
        """Draw the planned method's codebook.

        Args:
            key: A PRNG key.
            seen: (s,), the joint classes that the training rows have.
            y: (m, q), the labels on which each draw is tried.
            weights: (m,), their weights.

        Returns:
            The codebook, and the share of those labels that it recovers, or None if none was tried.
        """

        def draw(key: Array) -> Codebook:
            """Draw one codebook, which decodes only to the joint classes seen."""
            form: Any = {"kind": self.codebook, "code_size": self.code_size, "blocks": self.blocks}
            space, dtype = self.grouping.space, weights.dtype
            codebook = make_codebook(key, space, grouping=self.grouping, dtype=dtype, **form)
            return restrict(codebook, seen)

        if not self.tries_codebooks:
            return draw(key), None
        return choose_codebook(key, draw, self.decoder, y, weights)

    def encode(self, key: Array, solver: Solver, rows: Rows) -> tuple[Codebook, Array, Array, Any]:
        """Turn the training rows' labels into codes, which is the paper's first step.

        Args:
            key: A PRNG key, for the codebook.
            solver: The factored rows, which help to fill in any missing labels.
            rows: The n training rows.

        Returns:
            The codebook; the codes z = A v, (n, s'); whether v can express every row's labels; and
            the share of the trial labels that the codebook recovers, or None if none was tried.
        """
        one_hot, seen, covered = group_targets(solver, self.grouping, rows)
        trial = trial_labels(self.grouping, rows._replace(weights=solver.weights))
        codebook, recovered = self.draw_codebook(key, seen, *trial)
        return codebook, matmul(one_hot, codebook.matrix.T), covered, recovered

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> "SLEMModel":
        centres_key = jax.random.fold_in(key, 1)
        factor = self.regressor.factor(centres_key, rows.x, rows.weights, self.objective.ridge)
        codebook, codes, covered, recovered = self.encode(key, factor, rows)
        result = alternate(self.objective, factor, codebook.matrix, codes)
        ridge = RidgeFit(factor, result.targets, result.solution)
        calibrator = thresholds = None
        if self.calibrate:
            read = functools.partial(recover, prepare_recovery(codebook))
            calibrator, thresholds = ridge.calibrate(rows, self.grouping, codebook.seen, read)
        return SLEMModel(
            calibrator=calibrator,
            codebook=codebook,
            regression=ridge.predictor,
            decoder=self.decoder,
            objective=result.history,
            rounds=result.rounds,
            apg_steps=result.steps,
            recovered=recovered,
            thresholds=thresholds,
            status=ridge.status(covered),
        )


_draw_codebook = program()(SLEM.draw_codebook)


@pytree
class SLEMModel(Model):
    """This model is what `fit` returns for `SLEM`.

    Attributes:
        codebook: The encoding A, restricted to the joint classes seen in training.
        regression: The fitted regressor h, from prepared features to codes.
        calibrator: The link from recovered scores to probabilities, if one was fitted.
        decoder: How `predict` turns codes into labels: "projection" or "lomp".
        objective: (max_rounds,), the objective after each round. The last value fills the rest.
        rounds: The number of rounds played.
        apg_steps: (max_rounds,), the APG steps in each round. The first has none.
        recovered: The share of a sample of the training rows whose own code decodes to their
            labels. It is None if no codebook was tried.
    """

    codebook: Codebook
    regression: Predictor
    calibrator: Calibrator | None
    decoder: str = static()
    objective: Array
    rounds: Array
    apg_steps: Array
    recovered: Array | None = None

    def report(self) -> None:
        report_losses(self.recovered)

    @property
    def grouping(self) -> Grouping:
        """Return the groups of targets that were encoded together."""
        return self.codebook.grouping

    def predictor(self, x: Array) -> Array:
        """Return the predicted codes h(x), (n, s').

        Args:
            x: Features, (n, d), unscaled, like the array that `fit` was given.
        """
        return self.regression(self.prepare(x))

    def joint(self, x: Array) -> Joint:
        scores = recover(prepare_recovery(self.codebook), self.regression(x))
        groups = self.calibrator([scores]) if self.calibrator else link(self.codebook, scores)
        return Joint.product(self.grouping, groups)

    def decide(self, x: Array) -> Array:
        if self.calibrator is not None and self.decoder == "projection":
            return super().decide(x)
        return decode_labels(self.codebook, self.regression(x), self.decoder, "subset")
