"""Every verb on a small and a large file, through the command line and through Python.

python benchmarks/verbs.py DATA

A first call fills the caches. Then the call is timed again in the same process, where it should
compile nothing, and last as a whole command.
"""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.monitoring
import pandas as pd
from inputs import TINY, read_splits
from work import measured

import flaxcls

# A verb's positional arguments and its options. `None` stands for a new path.
Call = tuple[str, list[Any], dict[str, Any]]


def calls(data: Path, runs: list[Path], model: str, rows: int) -> Iterator[Call]:
    config = {"model.name": model, "train.epochs": 1}
    new = {"workdir": None}
    yield "inspect", [data], {"overrides": config}
    yield "train", [data], new | {"overrides": config}
    yield "evaluate", [runs[0], data], {}
    yield "predict", [runs[0], data], {"output": None}
    yield "ablate", [data], new | {"study": "ema", "seeds": 2, "overrides": config}
    steps = {"model.name": model, "pretrain.steps": rows // 32}
    yield "pretrain", [data], new | {"overrides": steps}
    for method in ("eda", "mlm"):
        copying = {"model.name": model, "augment.method": method}
        yield f"augment {method}", [data], {"output": None, "overrides": copying}
    yield "audit", [data], {"output": None, "overrides": config}
    yield "ensemble", [runs], new
    yield "export", [runs[0], None], {}


def as_words(positional: list[Any], options: dict[str, Any]) -> Iterator[str]:
    for each in positional:
        yield from map(str, each if isinstance(each, list) else [each])
    for name, value in options.items():
        if name == "overrides":
            yield from (f"--config.{key}={setting}" for key, setting in value.items())
        else:
            yield f"--{name}={value}"


def time_call(call: Call, scratch: Path, compilations: list[float]) -> dict[str, float]:
    verb = call[0].split()[0]

    def arguments() -> tuple[list[Any], dict[str, Any]]:
        new = Path(tempfile.mkdtemp(dir=scratch), "new.csv" if "output" in call[2] else "new")
        return [each or new for each in call[1]], {k: v or new for k, v in call[2].items()}

    for positional, options in (arguments(), arguments()):
        compilations.clear()
        started = time.perf_counter()
        getattr(flaxcls, verb)(*positional, **options)
    result = {"python_seconds": time.perf_counter() - started, "compilations": len(compilations)}
    _, cost = measured([sys.executable, "-m", "flaxcls", verb, *as_words(*arguments())], {})
    return result | cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="single-label data")
    parser.add_argument("--model", default=TINY)
    parser.add_argument("--rows", type=int, nargs="+", default=[300, 8000])
    parser.add_argument("--verbs", nargs="+", help="default: all")
    arguments = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the commands share this one's GPU
    logging.getLogger("flaxcls").setLevel(logging.ERROR)

    compilations: list[float] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, seconds, **_: "backend_compile" in event and compilations.append(seconds)
    )
    train, results = read_splits(arguments.data)["train"], {}
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            data, runs = Path(scratch, "data.csv"), [Path(scratch, name) for name in "ab"]
            train.sample(rows, random_state=0).to_csv(data, index=False)
            for seed, run in enumerate(runs):
                config = {"model.name": arguments.model, "train.epochs": 1, "seed": seed}
                flaxcls.train(data, workdir=run, config=config)
            for call in calls(data, runs, arguments.model, rows):
                if call[0].split()[0] in (arguments.verbs or call[0].split()):
                    results[rows, call[0]] = time_call(call, Path(scratch), compilations)
    table = pd.DataFrame.from_dict(results, orient="index")
    print(table.to_string(float_format="{:,.2f}".format))


if __name__ == "__main__":
    main()
