"""What the held-out scores come to, in plain words."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from slem_jax._core.notices import listing
from slem_jax.labels.decisions import best_labels
from slem_jax.labels.space import LabelSpace
from slem_jax.metrics.labels import ClassCounts

# A label is worth predicting if we put right this share of the majority guess's mistakes, or gain
# this much in balanced accuracy.
LEAST_CORRECTED, LEAST_BALANCED_GAIN = 0.02, 0.05
MOST_NAMED = 16  # labels in one sentence
BY_LABEL = ["label", "accuracy", "majority guess", "balanced accuracy", "majority guess", "verdict"]
BETTER, HARDLY, WORSE = "better", "hardly better", "worse"
_PICKS = {
    "subset": "picks the likeliest whole row, even at a cost in single labels",
    "hamming": "picks each label's likeliest class",
    "f1": "picks the labels of highest expected F1, and so accepts more false alarms",
}


class Verdict(NamedTuple):
    """Predictions beside the majority guess.

    Attributes:
        names, ours, guessed: For each label, its name and the two confusion matrices.
        loss: What made the decisions.
        traded: The labels whose accuracy was given up on request, for balance or for costs.
        by_hamming: The Hamming score that `--loss hamming` would have had, if that is known.
    """

    names: Sequence[str]
    ours: Any
    guessed: Any
    loss: str
    traded: Collection[int] = ()
    by_hamming: float | None = None

    def lines(self) -> list[list[str]]:
        """A line under `BY_LABEL` for each label."""
        lines = []
        for dim, name in enumerate(self.names):
            own, guess = ClassCounts.of(self.ours[dim]), ClassCounts.of(self.guessed[dim])
            scores = (own.accuracy, guess.accuracy, own.balanced_accuracy, guess.balanced_accuracy)
            standing = _standing(own, guess, dim in self.traded)
            lines.append([name, *(f"{value:.3f}" for value in scores), standing])
        return lines

    def paragraphs(self) -> list[str]:
        """How the labels stand, what decided them, and what to do about any that fall short."""
        lines = self.lines()
        ours, guess = (
            np.mean([ClassCounts.of(counts).accuracy for counts in side])
            for side in (self.ours, self.guessed)
        )
        text = [
            f"The predictions get {ours:.1%} of all labels right. The majority guess, which "
            f"always answers with the commonest class, gets {guess:.1%}."
        ]
        for standing in (WORSE, HARDLY, BETTER):
            if named := [repr(line[0]) for line in lines if line[-1] == standing]:
                share = f"{len(named)} of {len(lines)} label{'s' * (len(lines) > 1)}"
                names = listing(named, MOST_NAMED)
                text.append(f"{standing.capitalize()} than that guess on {share}: {names}.")
        text.append(f"The decisions were made under --loss {self.loss}, which {_PICKS[self.loss]}.")
        if any(line[-1] != BETTER for line in lines):
            text.append(self._remedy(ours, guess))
        return text

    def _remedy(self, ours: float, guess: float) -> str:
        if self.loss != "hamming" and round(self.by_hamming or 0, 3) > round(ours, 3):
            return (
                f"If single labels matter more to you, use --loss hamming: it lifts the Hamming "
                f"score from {ours:.3f} to {self.by_hamming:.3f}, against the guess's {guess:.3f}."
            )
        return (
            "Where the features say little about a label, more rows or other columns may help. "
            "To find its rare classes at some cost in accuracy, use --balance."
        )


def _standing(own: ClassCounts, guess: ClassCounts, traded: bool) -> str:
    if not traded and round(own.accuracy, 3) < round(guess.accuracy, 3):
        return WORSE
    corrects = own.accuracy - guess.accuracy > LEAST_CORRECTED * (1 - guess.accuracy)
    finds_rare = own.balanced_accuracy >= guess.balanced_accuracy + LEAST_BALANCED_GAIN
    return BETTER if corrects or finds_rare else HARDLY


def score_by_hamming(space: LabelSpace, y: np.ndarray, p: np.ndarray, weights: np.ndarray) -> float:
    """The Hamming score of each label's likeliest class, from side-by-side probabilities."""
    labels = np.asarray(best_labels(space, jnp.asarray(p), None))
    counted = weights[:, None] * (y >= 0)
    return float(np.mean(np.sum(counted * (labels == y), axis=0) / np.sum(counted, axis=0)))
