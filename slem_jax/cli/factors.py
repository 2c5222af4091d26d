"""The command `slem factors`."""

import json
from typing import Annotated, Any

import typer

from slem_jax.cli import options
from slem_jax.cli.output import check_outputs, print_table, save_picture
from slem_jax.ilf.factors import RULES, label_factors
from slem_jax.ilf.independence import TESTS

Rule: Any = options.choice(RULES, "Join two targets if either test rejects, or only if both do.")
TestName: Any = options.choice(TESTS, "The test of independence.")


def factors(
    source: options.Labelled,
    alpha: Annotated[float, typer.Option(help="The level of each test.")] = 1e-3,
    rule: Rule = "or",
    test: TestName = "sp-mi",
    composition: Annotated[bool, typer.Option(help="Without it, XOR is found too.")] = True,
    plot: options.Plot = None,
    as_json: options.Json = False,
) -> None:
    """Find which labels depend on each other, given the features."""
    check_outputs([source.data, source.never], plot=plot)
    dataset = source.read()
    result = label_factors(dataset.x, dataset.y, alpha, composition, rule=str(rule), test=str(test))
    named = [[dataset.label_names[label] for label in factor] for factor in result.factors]
    if as_json:
        print(json.dumps({"factors": named, "data": dataset.name, "alpha": alpha, "rule": rule}))
    else:
        rows = [[str(i), str(len(names)), ", ".join(names)] for i, names in enumerate(named, 1)]
        print_table(f"Label factors of {dataset.name}", [["factor", "size", "labels"], *rows])
    if plot is not None:
        save_picture(result.draw(dataset.label_names), plot)
