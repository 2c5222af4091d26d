"""What a date and free-text remarks add to bird_strikes."""

import jax
import numpy as np

import slem_jax as sj
from experiments.common import Store, publish, table
from experiments.tables.catalogue import TABLES
from slem_jax.tables.benchmarks import find_local

FOLDS, SHOWN = 3, ("hamming_score", "exact_match", "macro_f1", "log_loss")


def scores(name: str) -> list:
    data = sj.read_dataset(find_local(f"tables/{name}.csv.gz"), TABLES.labels["bird_strikes"])
    result = sj.cross_validate(
        sj.AutoSLEM(), jax.random.key(0), data, folds=FOLDS, metrics=SHOWN[2:]
    )
    return [
        [np.mean(each[metric]) for metric in SHOWN] for each in (result.scores, result.majority)
    ]


def main() -> None:
    store, names = Store("tables_text"), ("bird_strikes", "bird_strikes_text")
    runs = {name: store.get(name, scores, name) for name in names}
    lines = {"majority guess": runs[names[0]][1]} | {name: run[0] for name, run in runs.items()}
    publish(
        "tables_text",
        "Text and dates",
        f"`AutoSLEM()` over {FOLDS} folds, with no option but the labels. The second table has the "
        "same rows, with a date and the reporter's remarks, which often state a target.",
        table(["", *SHOWN], [[name, *(f"{v:.3f}" for v in line)] for name, line in lines.items()]),
        command="python -m experiments.tables.text",
    )


if __name__ == "__main__":
    main()
