"""The command's cache of compiled programs, in processes that have a home of their own."""

import os
import subprocess
import sys

import jax
import pytest

from slem_jax.cli.app import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the folder's place is Linux's")

# The command is given one more subcommand, which compiles a single program.
SCRIPT = """
import jax
from slem_jax.cli.app import app, main
app.command("one")(lambda: print(jax.jit(lambda a: a + 1)(1)))
main()
"""


@pytest.fixture
def run(tmp_path):
    def in_a_new_process(**settings):
        env = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        env |= {"XDG_CACHE_HOME": str(tmp_path), **settings}
        command = [sys.executable, "-c", SCRIPT, "one"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stdout, done.stderr) == (0, "2\n", "")
        return list(tmp_path.glob("slem_jax/programs/*-cache"))

    return in_a_new_process


def test_programs_are_kept_privately_and_a_damaged_one_is_replaced(run):
    (entry,) = run()
    assert entry.parent.stat().st_mode & 0o777 == 0o700
    assert list(entry.parent.glob("*-atime"))  # which JAX writes only if the size is bounded
    entry.write_bytes(entry.read_bytes()[:20])
    assert run() == [entry] and entry.stat().st_size > 20


def test_the_users_own_setting_is_left_alone(run, tmp_path):
    assert not run(JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"))
    assert not run(JAX_ENABLE_COMPILATION_CACHE="false")


def test_a_folder_that_cannot_be_made_or_is_open_to_others_is_not_used(run, tmp_path):
    (tmp_path / "file").touch()
    assert not run(XDG_CACHE_HOME=str(tmp_path / "file"))
    (folder := tmp_path / "slem_jax" / "programs").mkdir(parents=True)
    folder.chmod(0o777)
    assert not run()


def test_a_call_from_python_changes_no_setting(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = dict(jax.config.values)
    with pytest.raises(SystemExit):
        main(["--help"])
    assert jax.config.values == before and not list(tmp_path.iterdir())
