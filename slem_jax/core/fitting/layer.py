"""From held-out scores to a joint with promises: the one layer that every calibrated model ends in.

It has three steps. A `Calibrator` turns scores into each class's probability, a `Coupling` lays the
dependence and the rules over those, and the `Thresholds` are read off the result.

Each of the first two is fitted three times, without a third of the rows each, and the model takes
the mean. So every row has a joint that was fitted without it, and the thresholds come from those.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from slem_jax.core.fitting.calibrator import Calibrator, Link, calibrate
from slem_jax.core.fitting.coupling import Coupling, fit_coupling
from slem_jax.core.fitting.holdout import FOLDS, Held
from slem_jax.core.fitting.promises import Thresholds, check_rows, fit_thresholds
from slem_jax.core.fitting.protocol import FEW_CLASSES, Model
from slem_jax.core.labels.grouping import Grouping, finest_grouping, partition_of
from slem_jax.core.labels.segments import segment_sums
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul
from slem_jax.core.programs import Stages, program

MOST_COMPARED = 2048  # classes; `dependence` takes their number squared


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class LayerModel(Model):
    """A model that ends in the layer: a fitted `Calibrated` or `AutoSLEM`.

    Attributes:
        calibrator: From the scores to each class's own probability.
        coupling: From those to the joint.
        dependence: (q, q), how strongly each two targets go together once the features are known.
            It is the correlation of their held-out errors, without its sign, and 0 where chance
            alone could give as much. It is None past 2,048 classes.
    """

    calibrator: Calibrator
    coupling: Coupling
    dependence: Array | None = None

    @property
    def grouping(self) -> Grouping:
        """The targets that go together, in `groups`: by `dependence`, unless groups were given."""
        from scipy.sparse.csgraph import connected_components

        if self.dependence is None or self.coupling.listed is None:
            return self.coupling.layout
        groups = partition_of(connected_components(np.asarray(self.dependence) > 0)[1])
        return Grouping(self.space.without_rules, groups, (None,) * len(groups))


def fit_layer(
    stages: Stages, link: Link, scores: list, held: Held, space: LabelSpace, given: Grouping | None
) -> dict[str, Any]:
    """Add the three steps to some stages, and return their results as fields of a `LayerModel`.

    Args:
        stages: Where the steps run.
        link: How the scores are to be read.
        scores: Each learner's (n, classes) scores, for rows that it did not train on.
        held: Those rows' labels, weights and folds.
        space: The label space, with its rules.
        given: Groups that are to stand alone; or None, to learn how all the targets go together.
    """
    # With few classes, optimising these programs would take many times as long as they run.
    work = "once" if sum(space.classes) <= FEW_CLASSES else "intricate"
    calibrator, p = stages.add(_calibrate, link, scores, held, work=work)
    coupling, members = stages.add(_couple, p, held, space, given, work=work)
    thresholds, dependence = stages.add(_judge, members, p, held, work="once")
    fields = {"calibrator": calibrator, "coupling": coupling}
    return fields | {"thresholds": thresholds, "dependence": dependence}


_calibrate = program()(calibrate)


@program()
def _couple(p: Array, held: Held, space: LabelSpace, given: Grouping | None) -> tuple:
    """Fit the coupling. Without given groups, each small unit of rules has one table."""
    return fit_coupling(p, held, given or finest_grouping(space), given is None)


@program()
def _judge(members: Coupling, p: Array, held: Held) -> tuple[Thresholds, Array | None]:
    """Return the thresholds and the `dependence`, by what each row's own fold makes of it."""
    space, own = members.layout.space, p[held.folds, jnp.arange(len(held.y))]
    picked, weights = jax.vmap(held.of_fold)(jnp.arange(FOLDS))

    def check(fold: tuple[Coupling, Array]) -> Any:
        return check_rows(fold[0](own[fold[1]]), held.y[fold[1]])

    checked = jax.tree.map(jnp.concatenate, jax.lax.map(check, (members, picked)))
    thresholds = fit_thresholds(space, checked, weights.ravel())
    return thresholds, _dependence(space, own, held) if own.shape[1] <= MOST_COMPARED else None


def _dependence(space: LabelSpace, p: Array, held: Held) -> Array:
    """Return each two targets' correlation of errors, where a chi-square test finds one.

    For targets of more than two classes it is the root of the RV coefficient of the errors.
    """
    errors = one_hot_classes(space, held.y, p.dtype) - p
    errors *= (held.y >= 0)[:, class_layout(space)[0]] * jnp.sqrt(held.weights)[:, None]
    by_target = segment_sums(matmul(errors.T, errors) ** 2, space.classes)
    squares = segment_sums(by_target.T, space.classes)
    # Under independence each sum of products has about this variance, however rare the classes.
    sizes = segment_sums(errors**2, space.classes)
    freedom = np.outer(*[np.maximum(np.array(space.classes) - 1, 1)] * 2).astype(p.dtype)
    found = squares > matmul(sizes.T, sizes) * (1 + (6 + 4 * np.sqrt(2 * freedom)) / freedom)
    scale = jnp.diag(squares) ** 0.25 + jnp.finfo(p.dtype).eps
    strengths = jnp.where(found, jnp.sqrt(squares) / jnp.outer(scale, scale), 0)
    return jnp.fill_diagonal(strengths, 1, inplace=False)
