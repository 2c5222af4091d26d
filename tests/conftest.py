import gc
import os
from importlib.metadata import version
from pathlib import Path

import jax
import jaxtyping
import pytest
from jax.experimental.compilation_cache import compilation_cache

# The suite is hundreds of tiny programs, so compiling them quickly matters more than running them.
_FLAGS = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that it does not know
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join([os.environ.get("XLA_FLAGS", ""), *_FLAGS])
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU
os.environ.setdefault("MPLBACKEND", "Agg")

# Every module that annotates shapes has them checked at each call.
_PACKAGE = Path(__file__).parents[1] / "slem_jax"
_WITH_SHAPES = [
    ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
    for path in _PACKAGE.rglob("*.py")
    if "from slem_jax.core import" in path.read_text("utf-8")
]
jaxtyping.install_import_hook(_WITH_SHAPES, "shapes.check")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("SLEM_DATA_DIR")
    if not folder or not (Path(folder) / "mdc").is_dir():
        pytest.skip("needs the benchmark files: set SLEM_DATA_DIR to their folder")
    return Path(folder)


@pytest.fixture(scope="session")
def oracles(data_dir):
    if not (folder := data_dir.parent / "oracles").is_dir():
        pytest.skip("needs bnlearn's answers in a folder `oracles` beside SLEM_DATA_DIR")
    return folder


@pytest.fixture(autouse=True, scope="session")
def compile_once(tmp_path_factory):
    """Modules and workers share programs through a folder, and tracing is spared collections."""
    base = tmp_path_factory.getbasetemp()
    run = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR", str(run / "programs"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
    compilation_cache.reset_cache()  # collecting the tests has compiled some, with no folder
    gc.freeze()
    gc.set_threshold(100_000, 20, 20)


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Thousands of live executables would exhaust the process's memory mappings."""
    yield
    jax.clear_caches()
