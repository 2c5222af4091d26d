"""What every method promises, as far as its `supports` says.

What you need to add a kernel, a method or a saved record. docs/extending.md shows how.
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
        method: Yours, or one of ours with your kernel in it.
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
    if not condition:
        raise AssertionError(message)


@dataclasses.dataclass
class _Trial:
    method: Method
    tolerance: float

    def __post_init__(self) -> None:
        random, self.key = np.random.default_rng(0), jax.random.key(0)
        self.x = random.normal(size=(_ROWS, 4)).astype(np.float32)
        scores = self.x @ random.normal(size=(4, 3)) + 0.3 * random.normal(size=(_ROWS, 3))
        self.y = scores.argsort(axis=0).argsort(axis=0) * np.array(_SPACE.classes) // _ROWS

    def fit(self, **changes: Any) -> Model:
        given = {"key": self.key, "x": self.x, "y": self.y, "space": _SPACE} | changes
        return fit(self.method, **given)

    @functools.cached_property
    def model(self) -> Model:
        return self.fit()

    def outputs(self, model: Model, x: Any = None) -> Any:
        """Probabilities where there are any, since they show more than labels."""
        x = self.x if x is None else x
        if self.method.supports.probabilities:
            return jax.numpy.hstack(predict_proba(model, x))
        return predict(model, x)

    def same(self, found: Any, expected: Any, slack: float = 1) -> None:
        gap = np.abs(np.asarray(found) - np.asarray(expected)).max()
        _require(gap <= slack * self.tolerance, f"the outputs differ by {gap:.3g}")

    def labels(self) -> None:
        labels = predict(self.model, self.x)
        _require(labels.shape == self.y.shape, f"they have shape {labels.shape}")
        _require(in_space(_SPACE, labels).all(), "some lie outside it")

    def repeats(self) -> None:
        jax.clear_caches()  # or a random number drawn while tracing would stay in the program
        self.same(self.outputs(self.fit()), self.outputs(self.model), 0)

    def rows_apart(self) -> None:
        others = np.vstack([self.x[:8], 3 + self.x[:7:-1]])
        self.same(self.outputs(self.model, others)[:8], self.outputs(self.model)[:8])

    def zero_weights(self) -> None:
        kept = np.arange(_ROWS) % 4 != 0
        x, y = np.where(kept[:, None], self.x, 9), np.where(kept[:, None], self.y, 0)

        def run(x: Any, y: Any, weights: Any) -> Any:
            return self.outputs(self.fit(x=x, y=y, weights=weights))

        # An eager fit drops those rows, so only traced weights show what `train` makes of them.
        run = jax.jit(run) if self.method.supports.tracing else run
        self.same(run(x, y, kept), run(self.x, self.y, kept))

    def weights(self) -> None:
        weighted = self.fit(weights=np.where(self.y[:, 0] == 0, 20, 0.05))
        changed = (self.outputs(weighted) != self.outputs(self.model)).any()
        _require(changed, "they changed nothing; use them, or declare Support(weights=False)")

    def joint(self) -> None:
        joint, marginals = predict_joint(self.model, self.x), predict_proba(self.model, self.x)
        outcomes = np.array(list(np.ndindex(_SPACE.classes)))
        chances = np.exp([joint.log_prob(np.tile(y, (_ROWS, 1))) for y in outcomes]).T
        _require(abs(chances.sum(axis=1) - 1).max() < 1e-4, "its total is not 1")
        for p, column, count in zip(marginals, outcomes.T, _SPACE.classes):
            self.same(p, chances @ np.eye(count)[column])

    def traces(self) -> None:
        def run(key: Any, x: Any, y: Any) -> Any:
            return self.outputs(self.fit(key=key, x=x, y=y), x)

        keys = jax.random.split(self.key)
        batched = jax.jit(jax.vmap(run, (0, None, None)))(keys, self.x, self.y)
        self.same(batched, [run(key, self.x, self.y) for key in keys])

    def precision(self) -> None:
        single = self.outputs(self.model)
        with jax.enable_x64(True):
            double = self.outputs(self.fit(x=self.x.astype(np.float64)))
            narrow = jax.eval_shape(lambda x: self.outputs(self.fit(x=x), x), self.x)
        if self.method.supports.probabilities:
            _require(double.dtype == np.float64, f"float64 gave {double.dtype}")
            _require(narrow.dtype == np.float32, f"float32 gave {narrow.dtype}; use rows.x.dtype")
            self.same(single, double, 4)

    def exports(self) -> None:
        run = jax.jit(lambda x, y: self.outputs(self.fit(x=x, y=y), x))
        jax.export.export(run, platforms=("cuda", "tpu"))(self.x, self.y.astype(np.int32))

    def saves(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            save(self.model, path := Path(folder, "model.npz"))
            loaded = load(path, apply=getattr(self.model, "apply", None))
        self.same(self.outputs(loaded), self.outputs(self.model), 0)


__all__ = [
    "Features", "Kernel", "Method", "Model", "NeedsRowsError", "Rows", "Support", "check_method",
    "matmul", "pytree", "register", "static",
]  # fmt: skip
