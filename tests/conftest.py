import functools
import gc
import itertools
import os
import signal
import sys
import tempfile
from importlib.metadata import version

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # tiny tensors, and other workers on the other cores
sys.modules["gcsfs"] = None  # so that no test can reach a real bucket
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
# Processes that the tests start share compiled programs, and the user's cache stays out of it.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["FLAXCLS_CACHE_DIR"] = _CACHE.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# Tiny models take far longer to compile than to run. `XLA_FLAGS= pytest` compiles as users do.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    # XLA aborts on a flag that it has dropped, as later versions have the last of these.
    + "--xla_cpu_opt_preset=FAST_COMPILE --xla_cpu_parallel_codegen_split_count=1 "
    "--xla_cpu_use_fusion_emitters=false" * version("jaxlib").startswith("0.10."),
)
gc.set_threshold(100_000)  # imports and tracing make many objects and little garbage

import pytest
from hypothesis import settings as hypothesis_settings
from miniatures import OPTIMIZED, save_model, toy_frame

import flaxcls
from flaxcls.training import compilation, cpu

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture
def optimized(monkeypatch):
    """Slow compilation and fast steps, for a test that computes a lot."""
    monkeypatch.setattr(cpu, "_COMPILER_OPTIONS", cpu._COMPILER_OPTIONS | OPTIMIZED)
    monkeypatch.setattr(cpu, "compiler_options", functools.cache(cpu.compiler_options.__wrapped__))
    monkeypatch.setattr(compilation, "jit", functools.cache(compilation.jit.__wrapped__))


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The folder of a family's tiny model."""
    return functools.cache(lambda family: save_model(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def toy_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy") / "toy.csv"
    toy_frame(200).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def recipe(checkpoint):
    return {
        "model.name": str(checkpoint("bert")),
        "optim.learning_rate": 3e-3,
        "train.epochs": 3,
        "train.batch_size": 16,
    }


@pytest.fixture(scope="session")
def train(recipe, toy_file, tmp_path_factory):
    """Trains the recipe, with some changes, in a new folder."""
    root, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def train(changes=None, data=toy_file, workdir=None):
        workdir = workdir or root / str(next(numbers))
        return flaxcls.train(data, workdir=workdir, config=recipe, overrides=changes)

    return train


@pytest.fixture(scope="session")
def run(train):
    """A run that has learnt the toy data. Tests leave it as it is."""
    return train({"train.epochs": 12})
