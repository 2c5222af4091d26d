"""Running a Markdown page's examples in the current folder: python tests/examples.py PAGE.

A `python` block runs as it is, after the page's earlier ones. In a `console` block, each line that
starts with `$ slem` runs. Blocks marked `sh` or `py` need the network or other hardware.
"""

import re
import shlex
import shutil
import sys
from pathlib import Path

from slem_jax.cli.app import app
from slem_jax.tables.benchmarks import PENGUINS


def run_page(page):
    shutil.copy(PENGUINS, "penguins.csv")
    names = {"__name__": "__main__"}
    blocks = re.findall(
        r"^```(python|console)\n(.*?)^```", Path(page).read_text("utf-8"), re.S | re.M
    )
    for language, code in blocks:
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        else:
            for command in re.findall(r"^\$ slem (.*)", code, re.M):
                assert not app(shlex.split(command, comments=True), standalone_mode=False)
    return len(blocks)


if __name__ == "__main__":
    print(run_page(sys.argv[1]), "examples ran")
