"""What many heads cost against one, and ten frozen epochs against one pass of predictions.

python benchmarks/heads.py ASPECT_DATA --model=google-bert/bert-base-chinese --layers=3
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flaxcls
from flaxcls.config.building import build_config
from flaxcls.data.corpus import read_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="with a column for each aspect")
    parser.add_argument("--model", required=True)
    parser.add_argument("--layers", type=int, help="keep only so many")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--max-length", type=int, default=128)
    parser.add_argument("--part", choices=("heads", "frozen"), help="default: both")
    arguments = parser.parse_args()
    if arguments.part is None:  # in processes of their own, so that none inherits a program
        for part in ("heads", "frozen"):
            subprocess.run([sys.executable, *sys.argv, f"--part={part}"], check=True)
        return

    corpus = read_corpus(arguments.data, build_config({"data.aspects": "all"}).data)
    one = {"data.label": corpus.outputs[0].name}
    base = {"model.name": arguments.model, "model.keep_layers": arguments.layers}
    base |= {"data.max_length": arguments.max_length, "data.dev_fraction": 0}
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.part == "heads":
            print(json.dumps(_heads(arguments, base, one, Path(scratch)), indent=2))
        else:
            print(json.dumps(_frozen(arguments.data, base | one, Path(scratch)), indent=2))


def _heads(arguments: argparse.Namespace, base: dict, one: dict, scratch: Path) -> dict[str, float]:
    """Seconds for each example, as a multiple of one head's."""
    every, attention = {"data.aspects": "all"}, {"model.pooling": "attention"}
    cases = {
        "one head": one,
        "every aspect": every,
        "one head, attention": one | attention,
        "every aspect, a query each": every | attention | {"model.separate_pooling": True},
    }
    rows = flaxcls.inspect(arguments.data, base | one)["splits"]["train"]["rows"]
    base = base | {"train.epochs": arguments.steps * 32 / rows}
    speeds = {
        name: flaxcls.train(arguments.data, workdir=scratch / name, config=base | changes).metrics
        for name, changes in cases.items()
    }
    speeds = {name: metrics["speed"]["train_tokens_per_second"] for name, metrics in speeds.items()}
    return {name: speeds["one head"] / speed for name, speed in speeds.items()}


def _frozen(data: str, base: dict, scratch: Path) -> dict[str, float]:
    """Whole calls, with reading, tokenising, compiling, saving and the report."""
    config = base | {"model.freeze": "encoder", "model.head": "linear", "train.epochs": 10}
    train = next(Path(data).glob("train.*"))
    config["data.test_fraction"] = 0
    flaxcls.inspect(train, config)  # imports
    started = time.perf_counter()
    run = flaxcls.train(train, workdir=scratch, config=config)
    trained = time.perf_counter()
    flaxcls.predict(run.path, train)
    seconds = {"ten epochs": trained - started, "predicting": time.perf_counter() - trained}
    return seconds | {"ratio": seconds["ten epochs"] / seconds["predicting"]}


if __name__ == "__main__":
    main()
