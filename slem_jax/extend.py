"""This module exports what you need to add a kernel, a method or a saved record.

docs/extending.md shows how. `check_method` tests what every method promises, as far as its
`supports` says.
"""

import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from slem_jax.core.fitting.protocol import Method, Model, Support
from slem_jax.core.labels.grouping import NeedsRowsError
from slem_jax.core.labels.space import LabelSpace, in_space
from slem_jax.core.linalg import matmul
from slem_jax.core.pytree import pytree, static
from slem_jax.core.ridge.kernels import Kernel
from slem_jax.core.rows import Rows
from slem_jax.features import Features
from slem_jax.fitting import fit
from slem_jax.persist.archive import load, save
from slem_jax.persist.records import register
from slem_jax.prediction import predict, predict_joint, predict_proba

_SPACE, _ROWS = LabelSpace((3, 2, 4)), 64  # small enough to enumerate, and of unequal classes


def check_method(method: Method, *, tolerance: float = 5e-3) -> list[str]:
    """Test a method's promises on a small made-up problem. It does not judge accuracy.

    Args:
        method: The method to test: yours, or one of ours with your kernel in it.
        tolerance: How far probabilities may differ where only rounding should part them.

    Returns:
        The promises that were tested.

    Raises:
        AssertionError: For the first that is broken, with the cause.

    >>> check_method(sj.baselines.BR())[0]
    'labels are int32 classes of the space'
    """
    trial, can = _Trial(method, tolerance), method.supports
    checks = [
        ("labels are int32 classes of the space", trial.labels, True),
        ("the same key gives the same model", trial.repeats, True),
        ("a row's prediction does not depend on the other rows", trial.rows_apart, True),
        ("rows of weight 0 change nothing", trial.zero_weights, True),
        ("weights count", trial.weights, can.weights),
        ("the joint sums to 1 and gives the marginals", trial.joint, can.probabilities),
        ("fit under jit and vmap equals an eager fit", trial.traces, can.tracing),
        ("float32 and float64 each stay so, and agree", trial.precision, can.tracing),
        ("it lowers for cuda and tpu", trial.exports, can.tracing),
        ("a saved model predicts the same", trial.saves, can.saving),
    ]
    for promise, check, _ in filter(lambda line: line[2], checks):
        try:
            check()
        except Exception as error:
            name = type(method).__name__
            raise AssertionError(f"{name} breaks the promise that {promise}: {error}") from error
    return [promise for promise, _, applies in checks if applies]


def _require(condition: Any, message: str) -> None:
    """Raise an `AssertionError` with the message unless the condition holds, even under -O."""
    if not condition:
        raise AssertionError(message)


@dataclasses.dataclass
class _Trial:
    """A trial holds a small made-up problem, and has a test for each promise of a method."""

    method: Method
    tolerance: float

    def __post_init__(self) -> None:
        """Make up the rows, whose labels follow noisy linear scores of their features."""
        random, self.key = np.random.default_rng(0), jax.random.key(0)
        self.x = random.normal(size=(_ROWS, 4)).astype(np.float32)
        scores = self.x @ random.normal(size=(4, 3)) + 0.3 * random.normal(size=(_ROWS, 3))
        self.y = scores.argsort(axis=0).argsort(axis=0) * np.array(_SPACE.classes) // _ROWS

    def fit(self, **changes: Any) -> Model:
        """Fit the method to the problem, with `changes` in place of those arguments of `fit`."""
        given = {"key": self.key, "x": self.x, "y": self.y, "space": _SPACE} | changes
        return fit(self.method, **given)

    @functools.cached_property
    def model(self) -> Model:
        """This model is fitted once to the unchanged problem, and the tests share it."""
        return self.fit()

    def outputs(self, model: Model, x: Any = None) -> Any:
        """Return probabilities if the method has any, since they show more, or else labels."""
        x = self.x if x is None else x
        if self.method.supports.probabilities:
            return jax.numpy.hstack(predict_proba(model, x))
        return predict(model, x)

    def same(self, found: Any, expected: Any, slack: float = 1) -> None:
        """Require that two outputs differ by at most `slack` times the tolerance."""
        gap = np.abs(np.asarray(found) - np.asarray(expected)).max()
        _require(gap <= slack * self.tolerance, f"the outputs differ by {gap:.3g}")

    def labels(self) -> None:
        """Require that the predicted labels have y's shape and lie in the space."""
        labels = predict(self.model, self.x)
        _require(labels.shape == self.y.shape, f"they have shape {labels.shape}")
        _require(in_space(_SPACE, labels).all(), "some lie outside it")

    def repeats(self) -> None:
        """Require that a second fit with the same key gives exactly the same outputs."""
        jax.clear_caches()  # or a random number drawn while tracing would stay in the program
        self.same(self.outputs(self.fit()), self.outputs(self.model), 0)

    def rows_apart(self) -> None:
        """Require that some rows' outputs stay the same when the other rows change."""
        others = np.vstack([self.x[:8], 3 + self.x[:7:-1]])
        self.same(self.outputs(self.model, others)[:8], self.outputs(self.model)[:8])

    def zero_weights(self) -> None:
        """Require that the outputs do not depend on what the rows of weight 0 hold."""
        kept = np.arange(_ROWS) % 4 != 0
        x, y = np.where(kept[:, None], self.x, 9), np.where(kept[:, None], self.y, 0)

        def run(x: Any, y: Any, weights: Any) -> Any:
            """Fit to these rows, and return the outputs for the problem's own."""
            return self.outputs(self.fit(x=x, y=y, weights=weights))

        # An eager fit drops those rows, so only traced weights show what `train` makes of them.
        run = jax.jit(run) if self.method.supports.tracing else run
        self.same(run(x, y, kept), run(self.x, self.y, kept))

    def weights(self) -> None:
        """Require that very unequal weights change the outputs."""
        weighted = self.fit(weights=np.where(self.y[:, 0] == 0, 20, 0.05))
        changed = (self.outputs(weighted) != self.outputs(self.model)).any()
        _require(changed, "they changed nothing; use them, or declare Support(weights=False)")

    def joint(self) -> None:
        """Require that the joint sums to 1, and that its marginals match `predict_proba`."""
        joint, marginals = predict_joint(self.model, self.x), predict_proba(self.model, self.x)
        outcomes = np.array(list(np.ndindex(_SPACE.classes)))
        chances = np.exp([joint.log_prob(np.tile(y, (_ROWS, 1))) for y in outcomes]).T
        _require(abs(chances.sum(axis=1) - 1).max() < 1e-4, "its total is not 1")
        for p, column, count in zip(marginals, outcomes.T, _SPACE.classes):
            self.same(p, chances @ np.eye(count)[column])

    def traces(self) -> None:
        """Require that fits under jit and vmap give the outputs of eager ones."""

        def run(key: Any, x: Any, y: Any) -> Any:
            """Fit with this key, and return the outputs for the training rows."""
            return self.outputs(self.fit(key=key, x=x, y=y), x)

        keys = jax.random.split(self.key)
        batched = jax.jit(jax.vmap(run, (0, None, None)))(keys, self.x, self.y)
        self.same(batched, [run(key, self.x, self.y) for key in keys])

    def precision(self) -> None:
        """Require that float32 and float64 rows give probabilities of their type that agree."""
        single = self.outputs(self.model)
        with jax.enable_x64(True):
            double = self.outputs(self.fit(x=self.x.astype(np.float64)))
            narrow = jax.eval_shape(lambda x: self.outputs(self.fit(x=x), x), self.x)
        if self.method.supports.probabilities:
            _require(double.dtype == np.float64, f"float64 gave {double.dtype}")
            _require(narrow.dtype == np.float32, f"float32 gave {narrow.dtype}; use rows.x.dtype")
            self.same(single, double, 4)

    def exports(self) -> None:
        """Require that fitting and predicting lower for CUDA and TPU. No device is needed."""
        run = jax.jit(lambda x, y: self.outputs(self.fit(x=x, y=y), x))
        jax.export.export(run, platforms=("cuda", "tpu"))(self.x, self.y.astype(np.int32))

    def saves(self) -> None:
        """Require that a model gives exactly the same outputs after `save` and `load`."""
        with tempfile.TemporaryDirectory() as folder:
            save(self.model, path := Path(folder, "model.npz"))
            loaded = load(path, apply=getattr(self.model, "apply", None))
        self.same(self.outputs(loaded), self.outputs(self.model), 0)


__all__ = [
    "Features", "Kernel", "Method", "Model", "NeedsRowsError", "Rows", "Support", "check_method",
    "matmul", "pytree", "register", "static",
]  # fmt: skip
