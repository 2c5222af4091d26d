"""SLEM as published: encode the labels, regress on the codes, decode."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
from jax import Array

from slem_jax.core.checks import check_choice, check_count, in_range
from slem_jax.core.fitting.batches import Batches
from slem_jax.core.fitting.calibrator import Calibrator
from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.fitting.ridge import RidgeFit, group_targets
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import (
    Grouping,
    freeze_partition,
)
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


class Encoded(NamedTuple):
    """A and z = A v; whether v can express every row's labels; and as for `SLEMModel`."""

    codebook: Codebook
    codes: Array
    covered: Array
    recovered: Array | None


@pytree
class SLEM(Method["SLEMModel"]):
    """Sparse label encoding (Jia and Zhang, ICML 2021).

    The defaults are the paper's but for two: `SLEM(decoder="lomp", redraw=False)` is the method as
    published.

    Attributes:
        lam: The weight of the data against the regressor's norm.
        gamma1: The weight of the sparse recovery term; 0 leaves plain ridge regression.
        gamma2: The weight of |v^ - v|_1 within that term.
        regressor: `KernelRidge`, `LinearRidge` or `NystromRidge`.
        decoder: "projection", which loses nothing, or "lomp", the paper's pursuit.
        grouping: As for `make_grouping`; "singletons" is the paper's DeV1. Or "ilf", for the
            label factors of the training rows.
        codebook: The kind of matrix: "gaussian", "bernoulli" or "orthogonal".
        code_size: The length s' of a code, as for `make_codebook`.
        blocks: Encode each group alone: the paper's DeV2.
        calibrate: Fit the probabilities to leave-one-out predictions of the training rows.
        max_rounds: The most ridge solves.
        max_steps: The most APG steps in a round.
        tolerance: Both loops stop once no number moves by this much.
        redraw: Draw another codebook if the first loses many of the training labels even without
            noise, as it can under LOMP or with a short code. False is the paper's plain draw.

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
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))

    @property
    def supports(self) -> Support:
        tracing, primal = (
            self.grouping != ILF,
            isinstance(self.regressor, LinearRidge | NystromRidge),
        )
        streams = tracing and primal and not self.calibrate
        return Support(tracing, missing_labels=True, rules=True, padding=True, streaming=streams)

    @property
    def objective(self) -> Objective:
        """The settings of the training loop."""
        return Objective(
            self.lam, self.gamma1, self.gamma2, self.max_rounds, self.max_steps, self.tolerance
        )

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
        fields = jax.device_put(fields)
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
        """Whether the planned method's codebook depends on the labels, and not on the key alone."""
        form = (self.grouping, self.codebook, self.code_size, self.decoder)
        return self.redraw and not always_decodes(*form)

    def draw_codebook(
        self, key: Array, seen: Array, y: Array, weights: Array
    ) -> tuple[Codebook, Array | None]:
        """The planned method's codebook, and the share of these trial labels that it recovers."""

        def draw(key: Array) -> Codebook:
            form: Any = {"kind": self.codebook, "code_size": self.code_size, "blocks": self.blocks}
            space, dtype = self.grouping.space, weights.dtype
            codebook = make_codebook(key, space, grouping=self.grouping, dtype=dtype, **form)
            return restrict(codebook, seen)

        if not self.tries_codebooks:
            return draw(key), None
        return choose_codebook(key, draw, self.decoder, y, weights)

    def encode(self, key: Array, solver: Solver, rows: Rows) -> Encoded:
        """The first step: from the rows' labels to codes."""
        one_hot, seen, covered = group_targets(solver, self.grouping, rows)
        trial = trial_labels(self.grouping, rows._replace(weights=solver.weights))
        codebook, recovered = self.draw_codebook(key, seen, *trial)
        return Encoded(codebook, matmul(one_hot, codebook.matrix.T), covered, recovered)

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
    """A fitted `SLEM`.

    Attributes:
        codebook: The encoding, restricted to the joint classes seen in training.
        regression: The fitted regressor h, from prepared features to codes.
        calibrator: The link from recovered scores to probabilities, if one was fitted.
        decoder: How `predict` turns codes into labels.
        objective: (max_rounds,), its value after each round; the last value fills the rest.
        rounds: The number of rounds played.
        apg_steps: (max_rounds,), the APG steps in each round. The first has none.
        recovered: The share of a sample of the training rows whose own code decodes to their
            labels. None if no codebook was tried, and after `load`.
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
        """The groups of targets that were encoded together."""
        return self.codebook.grouping

    def predictor(self, x: Array) -> Array:
        """Return the codes h(x), (n, s'), for an array of features as `fit` was given them."""
        return self.regression(self.prepare(x))

    def joint(self, x: Array) -> Joint:
        scores = recover(prepare_recovery(self.codebook), self.regression(x))
        groups = (
            link(self.codebook, scores) if self.calibrator is None else self.calibrator([scores])
        )
        return Joint.product(self.grouping, groups)

    def decide(self, x: Array) -> Array:
        if self.calibrator is not None and self.decoder == "projection":
            return super().decide(x)
        return decode_labels(self.codebook, self.regression(x), self.decoder, "subset")
