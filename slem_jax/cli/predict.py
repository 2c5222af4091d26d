"""`slem predict`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from slem_jax import prediction
from slem_jax.cli import options
from slem_jax.cli.options import start_reading, table_pieces
from slem_jax.cli.output import check_output
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.joint.decisions import check_loss
from slem_jax.persist.archive import load
from slem_jax.tables.model import as_table_model
from slem_jax.tables.readers import ENCODING
from slem_jax.tables.schema import Schema
from slem_jax.tables.writers import check_format, for_copying, table_writer

Proba = Annotated[
    bool, typer.Option("--proba", help="Add each class's probability, and the whole row's.")
]
Known: Any = options.list_of("Labels that DATA has already; blanks are unknown.")
Carry: Any = options.list_of("Columns of DATA to copy, such as an identifier or a true label.")
Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="CSV, .xlsx or .parquet. Default: stdout.")
]
Coverage = Annotated[
    float | None, typer.Option(help="Add sets of classes that hold the truth this often, as 0.9.")
]
AtLeast = Annotated[
    str | None,
    typer.Option(
        metavar="SCORE=SHARE", help="Promise exact_match=0.9 by leaving rows blank, or recall=0.9."
    ),
]


def predict(
    model_file: options.ModelFile,
    data: options.Data,
    output: Output = None,
    loss: options.Loss = "subset",
    proba: Proba = False,
    known: Known = None,
    coverage: Coverage = None,
    at_least: AtLeast = None,
    carry: Carry = None,
    balance: options.Balance = None,
    cost: options.Costs = None,
    missing: options.Missing = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    encoding: options.Encoding = ENCODING,
    sheet: options.Sheet = None,
) -> None:
    """Write a row of predictions for each row of DATA, in order. Columns match by name."""
    check_output(output, model_file, data)
    check_format(output)
    model = as_table_model(load(model_file))
    given, carried = options.split_list(known or []), options.split_list(carry or [])
    schema = model.schema
    reading = start_reading(schema, missing, decimal, dates)
    check_loss(loss, model.space)
    model.names.targets([name for name in given if name not in schema.label_columns])
    balanced = model.names.targets(options.split_list(balance or []))
    if coverage is not None:
        prediction.check_promise(model, "coverage", coverage, "targets")
    how: dict[str, Any] = {
        "loss": str(loss),
        "balance": balanced,
        "costs": options.numbered_costs(cost, model, str(loss)),
    }
    if at_least is not None:
        score, _, share = at_least.partition("=")
        how["at_least"] = {score: options.numbers("--at-least SCORE=", [share], most=1)[0]}
        prediction.as_promise(model, how["at_least"])
    request = _Request(model.inner, schema, how, proba, coverage)
    header = [f"true {name}" if name in schema.label_columns else name for name in carried]
    header += request.header()
    if twice := [name for name in header[: len(carried)] if header.count(name) > 1]:
        raise ValueError(f"cannot carry {twice[0]!r}: the output has a column of that name")

    with table_writer(output, header) as write:
        for table in table_pieces(data, schema, encoding, sheet):
            table.require(given, "given as known")
            table.require(carried, "given to carry")
            parts = [model.code(table, reading)]
            if given:
                labels = dataclasses.replace(table, frame=table.frame[given])
                parts.append(schema.read_known(labels, reading))
            write([*(for_copying(table[name]) for name in carried), *request.columns(*parts)])
    reading.tally.report()


@dataclasses.dataclass
class _Request:
    """The columns to write."""

    model: Model
    schema: Schema
    how: dict[str, Any]  # to decide
    proba: bool
    coverage: float | None

    def header(self) -> list[str]:
        names, labels = list(self.schema.label_columns), self.schema.labels
        if self.proba:
            names += [f"{label.name}={level}" for label in labels for level in label.levels]
            names.append("joint probability")
        return names + [f"{label.name} set" for label in labels if self.coverage is not None]

    def columns(self, x: np.ndarray, known: np.ndarray | None = None) -> Iterator[Any]:
        model = self.model
        labels = prediction.predict(model, x, known=known, **self.how)
        yield from (own.tolist() for own in self.schema.name_labels(np.asarray(labels)).values())
        if self.proba:
            joint = prediction.predict_joint(model, x, known=known)
            whole = np.where(np.asarray(labels)[:, 0] < 0, np.nan, np.exp(joint.log_prob(labels)))
            yield from np.column_stack([*joint.marginals(), whole]).T.astype(np.float32)
        if self.coverage is not None:
            sets = prediction.predict_sets(model, x, self.coverage)
            for target, (label, inside) in enumerate(zip(self.schema.labels, map(np.array, sets))):
                if known is not None:
                    given = known[:, target] >= 0
                    inside[given] = known[given, target, None] == np.arange(len(label.levels))
                names = np.array([*map(_set_item, label.levels)], object)
                yield ["|".join(names[row]) for row in inside]


def _set_item(name: Any) -> str:
    """A class within a set, quoted as in CSV if it holds the separator."""
    text = str(name)
    return '"' + text.replace('"', '""') + '"' if "|" in text or '"' in text else text
