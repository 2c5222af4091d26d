"""One network and one training recipe, which end in any head."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import slem_jax as sj
from slem_jax.core.fitting.descent import Trainer
from slem_jax.core.hashing import mix, uniform
from slem_jax.extend import Rows

VALIDATION = 0.15


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A ReLU network with dropout, trained by AdamW, and averaged over `memory` steps."""

    hidden: tuple[int, ...] = (512,)
    input_dropout: float = 0.1
    dropout: float = 0.5
    rate: float = 1e-3
    decay: float = 0.05
    batch: int = 64
    epochs: int = 200
    patience: int = 15
    memory: float = 1

    def init(self, key: jax.Array, n_features: int, head: sj.Head) -> list[dict]:
        shapes = list(itertools.pairwise((n_features, *self.hidden, head.width)))
        gains = [2.0] * len(self.hidden) + [0.01]
        layers = [
            {"w": jax.random.normal(k, shape) * (gain / shape[0]) ** 0.5, "b": jnp.zeros(shape[1])}
            for k, shape, gain in zip(jax.random.split(key, len(shapes)), shapes, gains)
        ]
        return [*layers[:-1], layers[-1] | {"b": head.bias}]

    def apply(self, params: list[dict], x: jax.Array, seed: jax.Array | None = None) -> jax.Array:
        for depth, layer in enumerate(params):
            x, share = (jax.nn.relu(x), self.dropout) if depth else (x, self.input_dropout)
            if seed is not None and share:
                x = x * (uniform(mix(seed, depth), x.shape) > share) / (1 - share)
            x = x @ layer["w"] + layer["b"]
        return x

    @property
    def optimizer(self) -> optax.GradientTransformation:
        def weights_alone(params: list[dict]) -> list[dict]:
            return [{"w": True, "b": False} for _ in params]

        return optax.adamw(self.rate, weight_decay=self.decay, mask=weights_alone)


@functools.partial(jax.jit, static_argnums=0)
def train(recipe: Recipe, key: jax.Array, head: sj.Head, rows: Rows, held: Rows | None) -> tuple:
    """The weights of the best epoch on the `held` rows, or of the last; and that epoch's number."""

    def total_loss(params: list[dict], batch: Rows, seed: jax.Array | None) -> tuple:
        mean = head.loss(
            recipe.apply(params, batch.x, seed), batch.y, weights=batch.weights[:, None]
        )
        return mean * jnp.sum(batch.weights), None

    trainer = Trainer(
        total_loss, recipe.optimizer, key, rows, held, recipe.batch, recipe.patience, recipe.memory
    )
    progress = trainer.run(recipe.init(key, rows.x.shape[1], head), recipe.epochs)
    return progress.kept, progress.kept_epoch + 1


def standardised(data: sj.Dataset, training: np.ndarray, ranks: bool = False) -> Rows:
    """All the rows, imputed and scaled, or ranked, as the training rows say."""
    rows = Rows(data.x.astype(np.float32), data.y, np.ones(len(data.y), np.float32))
    features = sj.features.Rank() if ranks else sj.features.Standardise()
    return rows._replace(x=np.asarray(features.fit(rows.take(training), data.space)(rows.x)))


def hold_out(seed: int, rows: Rows) -> tuple[Rows, Rows]:
    """The rows to train on, and those to validate on."""
    held = np.random.default_rng(seed).permutation(len(rows.x)) < VALIDATION * len(rows.x)
    return rows.take(~held), rows.take(held)


def scores(joint: sj.Joint, y: np.ndarray) -> dict[str, float]:
    """Each score under the loss that suits it."""
    return {
        "log loss": float(sj.joint_log_loss(y, joint)),
        "exact": float(sj.exact_match(y, joint.decide())),
        "hamming": float(sj.hamming_score(y, joint.decide("hamming"))),
    }


def majority(training: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Those of each label's shares of the training rows, whatever the features."""
    counts = [
        np.bincount(own, minlength=top + 1) + 0.5
        for own, top in zip(training.T, np.vstack([training, y]).max(0))
    ]
    return scores(
        sj.Joint.independent([np.tile(c / c.sum(), (len(y), 1)).astype("f4") for c in counts]), y
    )
