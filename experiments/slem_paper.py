"""The SLEM paper's Tables 1 to 4 and Figure 2, on every benchmark in SLEM_DATA_DIR.

python -m experiments.slem_paper [SET ...]     It resumes fold by fold.

A single set gets a report of its own.
"""

import dataclasses
import sys

import jax
import numpy as np
from matplotlib.figure import Figure
from sklearn.dummy import DummyClassifier

import slem_jax as sj
from experiments.common import METRICS, RESULTS, Store, publish, table, triple
from experiments.tables.catalogue import as_dataset, read_table
from slem_jax.evaluate.comparison import Comparison
from slem_jax.tables.benchmarks import FILES, UNHOSTED, find_local

KEY = jax.random.key(0)
# To add a method of your own, add it here.
PAPER = sj.SLEM(decoder="lomp", redraw=False)  # as published
METHODS = {
    "SLEM": PAPER,
    "BR": sj.baselines.BR(),
    "CP": sj.baselines.CP(),
    "BCC": sj.baselines.BCC(),
    "ESC": sj.baselines.ESC(),
    "gMML": sj.baselines.GMML(),
}
VARIANTS = {
    "SLEM": PAPER,
    "DeV1": dataclasses.replace(PAPER, grouping="singletons"),
    "DeV2": dataclasses.replace(PAPER, blocks=True),
}
SVMS, MANY_ROWS = ("BR", "CP", "BCC", "ESC"), 5000

# Table 2 in thousandths: Hamming score, exact match, sub-exact match, each for the six methods in
# the order above. 0 marks a run for which the authors had too little memory.
PUBLISHED = {
    "jura": "717 586 570 568 558 606 552 329 326 304 298 368 883 844 813 833 819 844",
    "oes10": "763 664 179 674 633 775 54 64 77 79 67 79 144 119 107 142 117 176",
    "voice": "944 940 916 938 931 842 907 884 841 881 867 699 981 996 991 996 995 985",
    "scm20d": "873 632 0 605 0 600 247 54 0 80 0 52 486 105 0 135 0 100",
    "rf1": "927 852 813 855 794 730 581 322 319 336 275 138 877 655 580 669 542 375",
    "scm1d": "884 725 0 691 0 697 278 115 0 123 0 102 523 223 0 206 0 198",
    "coil2000": "899 874 738 875 851 894 608 515 273 520 468 576 902 873 576 875 820 903",
    "flickr": "737 715 658 715 651 779 248 187 125 187 114 287 611 543 426 544 414 689",
    "disfa": "935 885 0 883 878 884 539 378 0 377 374 379 791 596 0 588 575 590",
    "fera": "765 599 0 593 0 589 400 199 0 196 0 196 654 387 0 380 0 378",
    "adult": "696 701 682 680 675 705 288 228 282 272 269 230 624 657 599 597 586 669",
}
OTHERS = ("edm", "enb", "belae", "solar_flare", "thyroid", "oes10-q3", "scm20d-q4")


def published(name: str, method: str) -> np.ndarray | None:
    if name not in PUBLISHED or method not in list(METHODS)[:6]:
        return None
    return (
        np.array(PUBLISHED[name].split(), int).reshape(3, 6)[:, list(METHODS).index(method)] / 1000
    )


def one_fold(method: object, data: sj.Dataset, fold: int) -> list:
    shuffled = np.random.default_rng(0).permutation(len(data.y)) % 10
    held = (shuffled if data.folds is None else data.folds) == fold
    x = data.x
    if not data.scaled:  # as the authors scale theirs, but by the training rows
        x = np.where(np.isnan(data.x), np.nanmean(data.x[~held], axis=0), data.x)
        span = np.ptp(x[~held], axis=0)
        x = (x - x[~held].min(axis=0)) / np.where(span > 0, span, 1)
    labels = sj.predict(sj.fit(method, KEY, x[~held], data.y[~held], space=data.space), x[held])
    return [getattr(sj, metric)(data.y[held], labels) for metric in METRICS]


def fold_count(method: str, data: sj.Dataset) -> int:
    """An SVM on many rows gets one fold; one over thousands of joint classes, none."""
    if method not in SVMS or len(data.y) < MANY_ROWS:
        return 10
    return 0 if method in ("CP", "ESC") and len(np.unique(data.y, axis=0)) > 1000 else 1


def study(store: Store, methods: dict, sets: dict[str, sj.Dataset]) -> Comparison:
    scores = {name: {} for name in sets}
    for name, data in sets.items():
        for title, method in methods.items():
            folds = range(fold_count(title, data))
            if runs := [store.get(f"{name} {title} {f}", one_fold, method, data, f) for f in folds]:
                scores[name][title] = dict(zip(METRICS, np.transpose(runs)))
    return Comparison(scores)


def distances(result: Comparison) -> str:
    rows = []
    for name, runs in result.scores.items():
        for method, ours in runs.items():
            if (paper := published(name, method)) is not None and paper.all():
                gaps = " / ".join(f"{ours[m].mean() - p:+.3f}" for m, p in zip(METRICS, paper))
                rows.append([name, method, triple(dict(zip(METRICS, paper))), gaps])
    return table(
        ["set", "method", "published Hamming / exact / sub-exact", "ours - published"], rows
    )


def draw_variants(result: Comparison, picture: str) -> None:
    figure = Figure(figsize=(max(6, len(result.scores)), 7), layout="constrained")
    places = np.arange(len(result.scores))
    for axes, metric in zip(figure.subplots(3, sharex=True), METRICS):
        for shift, title in enumerate(VARIANTS, -1):
            means = [runs[title][metric].mean() for runs in result.scores.values()]
            axes.bar(places + 0.27 * shift, means, 0.27, label=title)
        axes.set(ylabel=metric.replace("_", " "), xticks=places, xticklabels=list(result.scores))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(RESULTS / picture, dpi=80)


def reconstruction(store: Store) -> None:
    """We have no copy of the paper's coil2000, so a table of the same shape stands in."""
    data = as_dataset("coil2000", read_table("coil2000"))
    methods = {title: METHODS[title] for title in ("SLEM", "BR")}
    result = study(store, methods, {"coil2000": data})
    guess = sj.cross_validate(sj.baselines.BR(DummyClassifier()), KEY, data).majority
    publish(
        "slem_paper_coil2000",
        "The SLEM paper's study on a reconstruction of coil2000",
        "**This is not the authors' file.** It is the CoIL Challenge 2000 data, with five target "
        "columns inferred from the paper's Table 1, and ten shuffled folds. For time, BR ran on "
        f"one fold and the other baselines on none. The majority guess scores {triple(guess)}.",
        result.to_markdown(),
        distances(result),
        command="python -m experiments.slem_paper reconstruction",
    )


def main(names: list[str], report: str = "slem_paper") -> None:
    store, sets = Store("slem_paper"), {name: sj.load_dataset(name) for name in names}
    shapes = [
        [name, len(d.y), d.space.n_dims, ", ".join(map(str, d.space.classes)), d.x.shape[1]]
        for name, d in sets.items()
    ]
    sections = [
        "• marks where SLEM is better by a paired t-test at 0.05, and ◦ where it is "
        "worse. With one "
        "fold there is no test, and it counts as a tie.",
        "## Table 1",
        table(["set", "rows", "targets", "classes", "columns of x"], shapes),
    ]
    for title, group in (("the paper's sets", PUBLISHED), ("our other sets", OTHERS)):
        if chosen := {name: data for name, data in sets.items() if name in group}:
            result = study(store, METHODS, chosen)
            sections += [
                f"## Tables 2 and 3, on {title}",
                result.to_markdown(),
                result.to_markdown("wins"),
            ]
            if group is PUBLISHED:
                sections += ["### Distances from the paper", distances(result)]
    variants = study(store, VARIANTS, sets)
    picture = report.replace("paper", "variants") + ".png"
    draw_variants(variants, picture)
    sections += [
        "## Figure 2 and Table 4, on all these sets",
        f"![SLEM and its two variants]({picture})",
        variants.to_markdown(),
        variants.to_markdown("wilcoxon"),
    ]
    command = f"python -m experiments.slem_paper {' '.join(names)}"
    publish(report, "The SLEM paper's study", *sections, command=command)


if __name__ == "__main__":
    files = {name: paths[0] for name, paths in FILES.items()} | UNHOSTED
    found = [name for name in (*PUBLISHED, *OTHERS) if find_local(files[name])]
    if len(given := sys.argv[1:]) == 1 and given != ["reconstruction"]:
        main(given, f"slem_paper_{given[0]}")
    elif given != ["reconstruction"]:
        main(sys.argv[1:] or found or ["jura", "rf1", "adult"])
    if sys.argv[1:] == ["reconstruction"] or (
        not sys.argv[1:] and find_local("tables/coil2000.csv.gz")
    ):
        reconstruction(Store("slem_paper_coil2000"))
