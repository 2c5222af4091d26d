"""The command `slem predict`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer

from slem_jax import prediction
from slem_jax.cli import options
from slem_jax.cli.options import Several, option, split_list
from slem_jax.cli.output import check_header, check_outputs, with_blanks
from slem_jax.persist.archive import load
from slem_jax.tables.cells import Reading
from slem_jax.tables.model import TableModel, as_table_model
from slem_jax.tables.table import Table
from slem_jax.tables.writers import for_copying, write_table


@dataclasses.dataclass
class Request:
    """The options that say what `slem predict` writes, and where."""

    output: Path | None = option("CSV, .xlsx or .parquet. Default: stdout.", None, "--output", "-o")
    proba: bool = typer.Option(False, "--proba", help="Add the classes' and rows' probabilities.")
    known: Several = option("Labels that DATA has already; blanks are unknown.", "A,B")
    coverage: float | None = option("Add sets of classes that hold the truth this often, as 0.9.")
    at_least: str | None = option(
        "Promise exact_match=0.9 by leaving rows blank, or recall=0.9.", "SCORE=SHARE"
    )
    carry: Several = option("Columns of DATA to copy, such as an identifier or a target.", "A,B")

    def header(self, model: TableModel) -> list[str]:
        """Name the columns to write."""
        columns, labels = model.schema.label_columns, model.schema.labels
        names = [f"true {name}" if name in columns else name for name in split_list(self.carry)]
        names += columns
        if self.proba:
            names += [f"{label.name}={level}" for label in labels for level in label.levels]
            names.append("joint probability")
        return names + [f"{label.name} set" for label in labels if self.coverage is not None]

    def columns(self, model: TableModel, table: Table, reading: Reading, how: Any) -> Iterator[Any]:
        """Yield the columns to write for a piece of the data, decided with the arguments `how`."""
        given, carried, schema = split_list(self.known), split_list(self.carry), model.schema
        table.require(given, "given as known")
        table.require(carried, "given to carry")
        yield from (for_copying(table[name]) for name in carried)
        x, known = model.code(table, reading), None
        if given:
            known = schema.read_known(dataclasses.replace(table, frame=table.frame[given]), reading)
        labels = np.asarray(prediction.predict(model.inner, x, known=known, **how))
        declined = labels[:, 0] < 0
        reading.tally("leaving blank", {"the rows too unsure to promise": int(declined.sum())})
        yield from (own.tolist() for own in schema.name_labels(labels).values())
        if self.proba:
            joint = prediction.predict_joint(model.inner, x, known=known)
            yield from np.hstack(joint.marginals()).T.astype(np.float32)
            yield with_blanks(np.where(declined, np.nan, np.exp(joint.log_prob(labels))))
        if self.coverage is not None:
            sets = prediction.predict_sets(model.inner, x, self.coverage)
            for target, (label, inside) in enumerate(zip(schema.labels, map(np.array, sets))):
                if known is not None:
                    told = known[:, target] >= 0
                    inside[told] = known[told, target, None] == np.arange(len(label.levels))
                names = np.array([*map(_set_item, label.levels)], object)
                yield ["|".join(names[row]) for row in inside]


def predict(
    model_file: options.ModelFile,
    source: options.Source,
    request: Request,
    deciding: options.Deciding,
) -> None:
    """Write a row of predictions for each row of DATA, in order. Columns match by name."""
    check_outputs([model_file, source.data], table=request.output)
    model = as_table_model(load(model_file))
    model.names.targets(sorted({*split_list(request.known)} - {*model.schema.label_columns}))
    how, header = deciding.arguments(model), request.header(model)
    check_header(header)
    if request.at_least is not None:
        score, _, share = request.at_least.partition("=")
        how["at_least"] = {score: options.number("--at-least SCORE=SHARE", share)}
    pieces = (request.columns(model, *piece, how) for piece in source.rows_for(model))
    write_table(request.output, header, pieces)


def _set_item(name: Any) -> str:
    """Write a class for a set, quoted as in CSV if it holds the separator."""
    text = str(name)
    return '"' + text.replace('"', '""') + '"' if "|" in text or '"' in text else text
