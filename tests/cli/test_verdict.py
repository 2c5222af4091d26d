import numpy as np

from slem_jax.cli.output import Verdict
from slem_jax.core.metrics.labels import ClassCounts

GUESS = ClassCounts.of(np.array([[70, 0], [30, 0]]))
OURS = [
    ClassCounts.of(np.array([[45, 25], [10, 20]])),
    GUESS,
    ClassCounts.of(np.array([[65, 5], [5, 25]])),
]


def test_a_label_below_the_guess_is_called_worse_even_if_it_finds_rare_classes():
    verdict = Verdict(["a", "b", "c"], OURS, [GUESS] * 3, "subset", by_hamming=0.8)
    assert [line[-1] for line in verdict.table()[1:]] == ["worse", "hardly better", "better"]
    text = " ".join(verdict.paragraphs())
    assert "Worse than that guess on 1 of 3 targets: 'a'." in text and "--loss subset" in text
    assert "use --loss hamming: it lifts the Hamming score from 0.750 to 0.800" in text


def test_no_remedy_is_named_that_would_not_help():
    verdict = Verdict(["a", "b", "c"], OURS, [GUESS] * 3, "subset", traded=[0], by_hamming=0.7)
    assert verdict.table()[1][-1] == "better"
    assert "--loss hamming" not in " ".join(verdict.paragraphs())
