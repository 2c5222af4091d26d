import ast
import subprocess
import sys
from pathlib import Path

import slem_jax

FLOORS = [
    ["_core"],
    ["labels", "kernels", "metrics"],
    ["regression", "features"],
    ["calibration"],
    ["learning"],
    ["classifiers"],
    ["ilf", "baselines"],
    ["slem"],
    ["neural"],
    ["auto"],
    ["evaluation"],
    ["tables"],
    ["persist", "estimators"],
    ["cli", "extend"],
    ["__init__", "__main__"],
]
FLOOR = {part: height for height, parts in enumerate(FLOORS) for part in parts}


def test_imports_only_go_down():
    root = Path(slem_jax.__file__).parent
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    if name.startswith("slem_jax."):
                        other = name.split(".")[1]
                        assert other == own or FLOOR[other] < FLOOR[own], f"{path} imports {name}"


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
