import doctest
import importlib
import inspect
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import slem_jax as sj
from slem_jax import estimators
from tests.examples import run_page
from tests.problems import KEY, problem, slow
from tests.test_contract import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [
    page for page in PAGES if re.search("^```(python|console)", page.read_text("utf-8"), re.M)
]


# CI runs the README's examples from the built wheel.
@pytest.mark.parametrize(
    "page", [slow(WITH_EXAMPLES[0]), *WITH_EXAMPLES[1:]], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("slem_jax.cli.sweep.cache_dir", lambda: tmp_path)
    assert run_page(page) > 0


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = problem()
    given = {"sj": sj, "jax": jax, "np": np, "key": KEY, "x": x, "y": y}
    given["model"] = sj.fit(sj.SLEM(), KEY, x, y)
    for path in (ROOT / "slem_jax").rglob("*.py"):
        if ">>>" in path.read_text("utf-8"):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            assert doctest.testmod(module, extraglobs=given).failed == 0


def test_every_function_and_method_has_an_example():
    exported = [getattr(module, name) for module in (sj, sj.ilf) for name in module.__all__]
    exported += [sj.extend.check_method, sj.extend.register]
    entries = [
        item
        for item in exported
        if inspect.isfunction(item)
        or (inspect.isclass(item) and issubclass(item, sj.extend.Method))
    ]
    assert len(entries) > 25 and [e.__name__ for e in entries if ">>>" not in e.__doc__] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: (\S+)", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.M)
    public = [
        f"{module.__name__}.{name}"
        for module in (sj, sj.ilf, sj.baselines, sj.features, sj.extend, estimators)
        for name in module.__all__
        if not inspect.ismodule(getattr(module, name))
    ]
    assert [name for name in public if listed.count(name) != 1] == []


def test_the_manual_says_what_each_method_supports():
    text = (ROOT / "docs" / "interface.md").read_text("utf-8")
    titles = {
        "kernel": "`SLEM`",
        "auto": "`AutoSLEM`",
        "neural": "`NeuralSLEM`",
        "ilf": "`ILFCompo`",
    }
    titles |= {
        "ilf given": "`ILFCompo(factors=...)`",
        "br": "`BR`",
        "cp": "`CP`, `BCC`, `ESC`",
        "gmml": "`GMML`",
    }
    methods = {title: METHODS[name][0] for name, title in titles.items()}
    for title, method in (methods | {"`Calibrated()`": sj.Calibrated()}).items():
        flags = list(vars(method.supports).values())[:5]  # the others concern only `train`
        assert " | ".join([title, *("yes" if flag else "no" for flag in flags)]) in text
