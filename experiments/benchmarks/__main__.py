"""Run the named benchmarks, or all of them, on JAX's default device."""

import importlib
import os
import sys

from experiments.common import hardware

NAMES = ("fast_path", "iamb", "sweeps", "scale", "neural_step", "streaming", "reading")
NAMES += ("first_calls", "batches", "components", "serving", "tree_round")
NAMES += ("calibrated", "accelerator")

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # child processes share a GPU
if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"no benchmark named {', '.join(unknown)}; the choices are {', '.join(NAMES)}")
print(f"Hardware: {hardware()}\n", flush=True)
for name in sys.argv[1:] or NAMES:
    importlib.import_module(f"experiments.benchmarks.{name}").main()
