"""What keeps flaxcls fast, checked without a clock."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from miniatures import toy_frame

import flaxcls
from flaxcls.training import cpu
from flaxcls.training.devices import Devices


@pytest.fixture
def compilations():
    events = []

    def listen(event, seconds, **about):
        if "backend_compile" in event:
            events.append(about)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


def test_another_file_seed_or_rate_compiles_nothing(run, train, compilations):
    for count in (1, 2, 20, 500):  # one for each shape that short texts take
        run.predict(["tea"] * count)
    compilations.clear()
    train({"seed": 5, "optim.learning_rate": 1e-3, "train.epochs": 12})
    for count in (1, 3, 7, 50, 333):
        flaxcls.predict(run.path, toy_frame(400)[-count:])
    assert compilations == []
    jax.jit(lambda: 1)()
    assert len(compilations) == 1


def test_commands_leave_slow_imports_alone(run, recipe, toy_file, tmp_path):
    script = f"""
import sys, flaxcls
def loaded():
    print(*(name for name in ("sklearn", "torch", "transformers") if name in sys.modules))
flaxcls.predict({str(run.path)!r}, {str(toy_file)!r}, {str(tmp_path / "out.csv")!r})
loaded()
flaxcls.train({str(toy_file)!r}, workdir={str(tmp_path / "run")!r}, config={recipe!r})
loaded()
import gc, importlib.util
print(importlib.util.find_spec("torch").name, gc.isenabled())
"""
    output = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    assert output.stdout.decode().splitlines() == ["", "sklearn", "torch True"]


def test_a_shareable_array_reaches_the_device_uncopied():
    array = cpu.shareable((1000, 3))
    assert np.shares_memory(np.asarray(Devices().place(array)), array)


@pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="later ones may drop some")
def test_xla_knows_every_compiler_option():
    assert cpu.compiler_options() == cpu._COMPILER_OPTIONS


def test_freed_memory_is_kept_until_the_outermost_user_is_done(monkeypatch):
    settings = []
    monkeypatch.setattr(cpu, "_set_malloc", settings.append)
    with cpu.keeping_freed_memory():
        with cpu.keeping_freed_memory():
            pass
        assert cpu._USUAL_MALLOC not in settings
    assert settings[-1] == cpu._USUAL_MALLOC
