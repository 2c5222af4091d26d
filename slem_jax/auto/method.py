"""`AutoSLEM` assembles a portfolio of the public learners, to suit the size of the data."""

import dataclasses
import math
from typing import Any, Self

from jax import Array

from slem_jax.auto.kernel import LearnedKernel
from slem_jax.auto.learner import Learner, OwnFeatures
from slem_jax.auto.networks import Networks
from slem_jax.auto.portfolio import Portfolio, PortfolioModel
from slem_jax.auto.random_forest import RandomForest
from slem_jax.auto.trees import BoostedTrees
from slem_jax.core.checks import in_range
from slem_jax.core.fitting.problem import report_ignored
from slem_jax.core.labels.grouping import freeze_partition
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.pytree import pytree, static
from slem_jax.core.rows import Rows

BAG_ROWS = 5000  # with fewer, the kernel alone is about as good, and far quicker
KERNEL_ROWS = 20_000  # with more, it is too smooth to add anything
FULL_EFFORT = 0.25  # with less, compiling every part would take most of the time
FOREST_ROWS = 512  # with more, the kernel no longer overfits its weights
BAG_CLASSES = 128  # a tree's time and size grow with the number of classes


@pytree
class AutoSLEM(OwnFeatures):
    """This is the most accurate method here. It needs no settings and no scaling.

    It is a `Portfolio` whose learners follow the size of the data: `LearnedKernel` up to 20,000
    rows, `Networks` and `BoostedTrees` from 5,000, and a random forest up to 512.

    Attributes:
        effort: A positive number that trades time for accuracy. Above 1, the networks and trees get
            more members and also run on smaller tables. Below 1, all train for less long, and the
            kernel gives way to the networks sooner. Below 0.25 there are no trees.
        grouping: Groups of targets that are taken to be independent of each other: a partition of
            their indices, "pairs", "singletons", "powerset" or "ilf". By default the method learns
            how all the targets go together.
        steps: The gradient steps that learn the kernel.
        rank: The number of Nystrom centres for the kernel, or 0 for the exact kernel. If it is
            given, the kernel runs on any number of rows.
        blocks: The portfolio that `plan` has chosen. Leave it as None.

    >>> sj.fit(sj.AutoSLEM(steps=5), key, x, y).relevances.shape
    (4,)
    """

    _: dataclasses.KW_ONLY
    effort: float = static(default=1.0)
    grouping: Any = static(default=None)
    steps: int = static(default=40)
    rank: int | None = static(default=None)
    blocks: Portfolio | None = static(default=None, repr=False)

    def __post_init__(self) -> None:
        """Freeze a grouping that was given as lists, so that the method can be hashed."""
        object.__setattr__(self, "grouping", freeze_partition(self.grouping))

    def portfolio(self, space: LabelSpace, shape: tuple[int, int]) -> Portfolio:
        """Return the portfolio that this method runs. Once planned, it no longer follows the shape.

        Args:
            space: The label space.
            shape: The shape (n, d) of the training features.
        """
        if self.blocks is not None:
            return self.blocks
        n, few_classes = shape[0], sum(space.classes) <= BAG_CLASSES
        haste, with_trees = min(self.effort, 1), few_classes and self.effort >= FULL_EFFORT
        learners: list[Learner] = []
        if n <= max(KERNEL_ROWS * haste, BAG_ROWS) or self.rank is not None:
            steps = math.ceil(self.steps * math.sqrt(haste))
            learners.append(LearnedKernel(steps=steps, rank=self.rank))
        if n <= FOREST_ROWS and with_trees:
            learners.append(RandomForest())
        if not learners or n > KERNEL_ROWS or (few_classes and n * self.effort >= BAG_ROWS):
            learners.append(Networks().sized(n, self.effort))
            if with_trees:
                learners.append(BoostedTrees().sized(n, self.effort))
        return Portfolio(tuple(learners), grouping=self.grouping)

    def check(self) -> Array | bool:
        in_range("effort", self.effort)
        return LearnedKernel(steps=self.steps, rank=self.rank).check()

    def plan(
        self, key: Array, space: LabelSpace, shape: tuple[int, int], rows: Rows | None
    ) -> Self:
        planned = self.portfolio(space, shape).plan(key, space, shape, rows)
        if self.blocks is None and not isinstance(planned.learners[0], LearnedKernel):
            report_ignored(self, {"steps": f"no kernel runs on {shape[0]:,} rows without a rank"})
        return dataclasses.replace(self, grouping=planned.grouping, blocks=planned)

    @property
    def takes_padding(self) -> bool:
        return self.blocks is not None and self.blocks.takes_padding

    def workspace(self, space: LabelSpace, shape: tuple[int, int]) -> int:
        return self.portfolio(space, shape).workspace(space, shape)

    def train(self, key: Array, rows: Rows, space: LabelSpace) -> PortfolioModel:
        return self.portfolio(space, rows.x.shape).train(key, rows, space)  # type: ignore[arg-type]
