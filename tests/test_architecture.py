import ast
import collections
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import slem_jax

ROOT = Path(slem_jax.__file__).parent
FLOORS = [
    ["core", "features"],
    ["slem", "ilf", "neural", "auto", "baselines", "calibrated"],
    ["tables", "fitting", "prediction", "evaluate"],
    ["persist", "cli", "estimators", "extend", "__init__", "__main__"],
]
FLOOR = {part: height for height, parts in enumerate(FLOORS) for part in parts}


def imports():
    """Each part of the package, and the others that it imports."""
    found = collections.defaultdict(set)
    for path in ROOT.rglob("*.py"):
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = [(prefix + alias.name).split(".") for alias in node.names]
                found[own] |= {name[1] for name in names if name[0] == "slem_jax"} - {own}
    return found


def test_imports_never_go_up_nor_round_in_a_circle():
    found = imports()
    for own, others in found.items():
        assert [other for other in others if FLOOR[other] > FLOOR[own]] == [], own
    found["core"].remove("features")  # `sj.features` is a part of the core with a path of its own
    graphlib.TopologicalSorter(found).prepare()


def test_the_core_and_the_methods_know_nothing_of_tables():
    for part in FLOORS[0] + FLOORS[1]:
        for path in [*ROOT.glob(f"{part}/**/*.py"), *ROOT.glob(f"{part}.py")]:
            names = {n.id for n in ast.walk(ast.parse(path.read_text("utf-8"))) if hasattr(n, "id")}
            assert not [n for n in names if re.search("(?i)dataset|schema|^pd$|pyarrow", n)], path


def test_the_core_is_light_and_leaves_jax_config_alone():
    code = """
import sys, jax, numpy as np, optax
before = dict(jax.config.values)
import slem_jax as sj
x = np.random.default_rng(0).normal(size=(20, 2))
sj.cross_validate(sj.SLEM(), jax.random.key(0), x, x > 0, folds=2)
assert before.items() <= jax.config.values.items()
heavy = {"pandas", "sklearn", "matplotlib", "typer", "rich", "pooch", "pyarrow", "flax"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
