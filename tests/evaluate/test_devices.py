import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("processes", [pytest.param(1, marks=pytest.mark.newest), 2])
def test_four_devices_equal_one(processes):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(4 // processes)}
    command = [sys.executable, "-m", "tests.evaluate.device_worker"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    workers = [
        subprocess.Popen(
            command + [str(port), str(rank)] * (processes > 1),
            cwd=Path(__file__).parents[2],
            env=environment,
            **options,
        )
        for rank in range(processes)
    ]
    try:
        for worker in workers:
            output = worker.communicate(timeout=300)[0]
            assert worker.returncode == 0 and "all equal" in output, output[-3000:]
    finally:
        for worker in workers:
            worker.kill()
