"""The slides' two benchmark tables: subset loss under 5x2 cross-validation.

python -m experiments.ilf_tables [SET ...]     A name that ends in 2 is the duplicated set.
"""

import functools
import sys

import jax
import numpy as np
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

import slem_jax as sj
from experiments.common import Store, publish, table

# ILF-Compo, LP and BR on the original set, then on the duplicated one.
SLIDES = {
    "emotions": ((64.5, 64.3, 70.0), (89.3, 95.2, 94.0)),
    "image": ((52.3, 52.6, 69.5), (79.0, 88.0, 94.6)),
    "scene": ((36.7, 36.2, 45.9), (49.7, 64.8, 78.9)),
    "yeast": ((73.9, 73.6, 84.5), (94.2, 97.7, 98.5)),
    "slashdot": ((57.6, 54.7, 64.5), (81.8, 91.1, 89.8)),
    "genbase": ((3.4, 3.8, 3.4), (6.9, 30.9, 6.7)),
    "medical": ((34.5, 31.1, 37.5), (72.2, 79.4, 79.4)),
    "enron": ((84.0, 84.5, 89.5), (97.5, 99.4, 99.2)),
    "bibtex": ((86.2, 78.0, 88.4), (99.5, 99.2, 99.4)),
    "corel5k": ((97.1, 97.0, 99.8), (99.9, 99.9, 99.9)),
}
# How many of the ten splits to run with the default learner, and with the forest. A forest over
# the thousands of joint classes of bibtex or corel5k takes over 10 GiB.
SPLITS = {"slashdot": (4, 1), "genbase": (10, 1), "medical": (10, 1), "enron": (4, 1)}
SPLITS |= {"bibtex": (1, 0), "corel5k": (1, 0), "yeast2": (10, 3), "slashdot2": (4, 0)}
KEY = jax.random.key(0)


@functools.lru_cache(1)
def problem(name: str) -> tuple[np.ndarray, np.ndarray]:
    data = sj.load_dataset(name.removesuffix("2"))
    x, y = data.x.astype(np.float32), data.y
    if not name.endswith("2"):
        return x, y
    order = np.random.default_rng(0).permutation(len(y))
    return np.hstack([x, x[order]]), np.hstack([y, y[order]])


def halves(name: str, split: int) -> tuple[np.ndarray, ...]:
    x, y = problem(name)
    order = np.random.default_rng(1 + split // 2).permutation(len(y))
    train, test = order[: len(y) // 2 * 2].reshape(2, -1)[:: 1 - 2 * (split % 2)]
    return x[train], y[train], x[test], y[test]


def find_factors(name: str, split: int) -> tuple:
    return sj.ilf.label_factors(*halves(name, split)[:2]).factors


def loss(name: str, split: int, factors: object, forest: bool) -> float:
    x, y, x_new, truth = halves(name, split)
    learner = RandomForestClassifier(n_jobs=-1) if forest else None
    method = sj.ILFCompo(factors=factors, learner=learner)
    model = sj.fit(method, KEY, x, y, space=sj.LabelSpace([2] * y.shape[1]))
    return 100 * (1 - float(sj.exact_match(truth, sj.predict(model, x_new))))


def p_value(differences: np.ndarray) -> str:
    """Alpaydin's combined 5x2 F test, which needs all ten splits."""
    if len(differences) < 10:
        return "-"
    variances = np.sum(np.var(differences.reshape(5, 2), axis=1, ddof=1))
    if variances == 0:
        return "1" if not differences.any() else "0"
    return f"{stats.f.sf(np.sum(differences**2) / (2 * variances), 10, 5):.2g}"


def run(store: Store, name: str, forest: bool) -> list[str] | None:
    base = name.removesuffix("2")
    count, slides = SPLITS.get(name, SPLITS.get(base, (10, 10)))[forest], SLIDES[base][name != base]
    if count == 0:
        return None
    losses, sizes = [], []
    for split in range(count):
        factors = store.get(f"{name} {split} factors", find_factors, name, split)
        partitions = {"ilf": factors, "lp": "powerset", "br": "singletons"}
        if len(factors) == 1:
            partitions["ilf"] = "powerset"  # the very same model, so fit it once
        losses.append(
            [
                store.get(
                    f"{name} {split} {p if isinstance(p, str) else 'ilf'} {forest}",
                    loss,
                    name,
                    split,
                    p,
                    forest,
                )
                for p in list(partitions.values())[: 2 if forest else 3]
            ]
        )
        sizes.append(len(factors))
    jax.clear_caches()
    ours, gaps = np.mean(losses, axis=0), np.array(losses)[:, 0] - np.array(losses)[:, 1]
    cells = [f"{value:.1f} ({published})" for value, published in zip(ours, slides)]
    return [
        name,
        str(count),
        f"{np.mean(sizes):.1f}",
        *cells,
        f"{ours[0] - slides[0]:+.1f}",
        p_value(gaps),
    ]


def main(names: list[str]) -> None:
    store = Store("ilf_tables")
    sections = [
        "Subset 0/1 loss in percent, with the slides' figure (a forest's) in "
        "brackets. A duplicated "
        "set (2) appends a row-permuted copy of the features and the labels. Factors are found on "
        "each training half with the defaults. Where the splits are fewer than 10, only the first "
        "of the 5x2 were run, for time, and there is no test. p is the combined 5x2 F test of "
        "ILF-Compo against LP. The forest was not run on bibtex, corel5k and slashdot2."
    ]
    for forest, title in enumerate(("The default learner", "A random forest of 100 trees")):
        methods = ["ILF-Compo", "LP", "BR"][: 3 - forest]
        header = ["set", "splits", "factors", *methods, "ILF-Compo - slides", "p"]
        rows = [run(store, name, bool(forest)) for name in names]
        sections += [f"## {title}", table(header, filter(None, rows))]
    publish("ilf_tables", "ILF-Compo on the slides' benchmarks", *sections)


if __name__ == "__main__":
    main(sys.argv[1:] or [*SLIDES, *(f"{name}2" for name in SLIDES)])
