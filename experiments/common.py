"""What the experiments share: saving each result as it arrives, timing, and Markdown tables."""

import compileall
import io
import json
import os
import platform
import resource
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

RESULTS = Path(os.environ.get("SLEM_RESULTS_DIR", Path(__file__).with_name("results")))
RELEASE = "145e407"  # the last one, which speed is measured against
METRICS = ("hamming_score", "exact_match", "sub_exact_match")


class Store:
    """Named results in a JSON-lines file, so that an interrupted run goes on where it stopped.

    One that is `kept` lies beside the reports, under version control.
    """

    def __init__(self, name: str, kept: bool = False) -> None:
        self.path = (RESULTS if kept else RESULTS / "raw") / f"{name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.known: dict[str, Any] = dict(json.loads(line) for line in lines)

    def get(self, name: str, compute: Callable[..., Any], *args: Any) -> Any:
        """The saved result, or `compute(*args)`, saved."""
        if name not in self.known:
            start = time.perf_counter()
            line = json.dumps([name, compute(*args)], default=lambda a: np.asarray(a).tolist())
            with self.path.open("a") as file:
                file.write(json.dumps(json.loads(line, parse_float=_short)) + "\n")
            self.known[name] = json.loads(line, parse_float=_short)[1]
            print(f"{name}: {time.perf_counter() - start:.1f} s", file=sys.stderr, flush=True)
        return self.known[name]


def _short(number: str) -> float:
    return float(f"{float(number):.6g}")


def cached_arrays(name: str, compute: Callable[[], dict]) -> dict[str, np.ndarray]:
    """Return the arrays that `compute` gives, which are kept on disk from one run to the next."""
    if not (path := RESULTS / "raw" / f"{name}.npz").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **compute())
    return dict(np.load(path))


def clock(fn: Callable[..., Any], *args: Any) -> tuple[Any, float]:
    """The result of `fn(*args)`, and the seconds until the device has finished it."""
    start = time.perf_counter()
    result = jax.block_until_ready(fn(*args))
    return result, time.perf_counter() - start


def race(runners: dict[str, Callable[[], Any]], repeats: int = 3) -> dict[str, tuple[float, float]]:
    """Each runner's first time, which includes compiling, and its best of `repeats` more."""
    rounds = [{name: clock(run)[1] for name, run in runners.items()} for _ in range(repeats + 1)]
    return {name: (rounds[0][name], min(r[name] for r in rounds[1:])) for name in runners}


def isolated(module: str, function: str, *args: Any, release: str = "") -> dict[str, Any]:
    """Call a function in a new process. Its result gains that process's peak memory, `gib`.

    With a `release`, which is a commit of this repository, the process imports its `slem_jax`.
    """
    first = f"import sys; sys.path.insert(0, {str(unpack(release))!r}); " if release else ""
    code = (
        f"{first}import json, {module} as m; from experiments.common import peak_gib; "
        f"print(json.dumps(m.{function}(*{args!r}) | {{'gib': peak_gib()}}))"
    )
    output = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE)
    return json.loads(output.stdout.splitlines()[-1])


def unpack(release: str) -> Path:
    """A folder that holds the package as it was at a commit."""
    folder = RESULTS / "raw" / release
    if not folder.exists():
        command = ["git", "archive", "--format=zip", release, "slem_jax"]
        packed = subprocess.check_output(command, cwd=Path(__file__).parents[1])
        zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)
        compileall.compile_dir(folder, quiet=1)
    return folder


def peak_gib() -> float:
    """This process's peak resident memory on the host."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage would count the parent's peak too
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def hardware() -> str:
    """The device, the host and JAX's version."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    host = f"{os.cpu_count()} cores of {names[0] if names else platform.processor()}"
    device = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    return f"{device}; {host}; JAX {jax.__version__}"


def triple(scores: dict[str, Any]) -> str:
    """Mean Hamming score / exact match / sub-exact match."""
    return " / ".join(f"{np.mean(scores[name]):.3f}" for name in METRICS)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def publish(name: str, title: str, *sections: str, command: str | None = None) -> None:
    """Print a report and write it to the results folder."""
    command = command or f"python -m experiments.{name}"
    text = "\n\n".join([f"# {title}", f"Written by `{command}` on {hardware()}.", *sections]) + "\n"
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
    print(text, flush=True)
