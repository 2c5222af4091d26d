"""`slem demo`."""

import functools

import jax

from slem_jax._core.progress import show_progress
from slem_jax.auto.method import AutoSLEM
from slem_jax.cli.output import mean_and_std, print_table
from slem_jax.evaluation.cross_validation import cross_validate
from slem_jax.metrics.catalogue import KNOWN_METRICS
from slem_jax.metrics.labels import dimension_scores
from slem_jax.tables.benchmarks import load_dataset

CREDIT = (
    "Data: Palmer penguins (CC0), collected by Kristen Gorman and the Palmer Station LTER,\n"
    "published by Horst, Hill and Gorman."
)


def demo() -> None:
    """Predict the species, island and sex of penguins. Needs no network."""
    data = load_dataset("penguins")
    report = functools.partial(show_progress, "folds")
    result = cross_validate(AutoSLEM(), jax.random.key(0), data, folds=10, progress=report)
    rows = [
        [KNOWN_METRICS[name].title, mean_and_std(values), mean_and_std(result.majority[name])]
        for name, values in result.scores.items()
    ]
    each = (dimension_scores(data.y, labels) for labels in (result.predictions, result.guesses))
    for name, *scores in zip(data.label_names, *each):
        rows.append([f"accuracy on {name}", *(f"{score:.3f}" for score in scores)])
    title = f"Species, island and sex of {len(data.y)} penguins, by 10-fold cross-validation"
    print_table(title, ["", "AutoSLEM", "majority class"], rows)
    print(f"{CREDIT}\n\nFor a table of your own: slem cv table.csv --labels a,b")
