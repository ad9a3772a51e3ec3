"""A piece of work that flaxcls and its peers each do, and the process in which they do it.

A contender's script imports this module, so it imports no framework.
"""

import dataclasses
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

WEIGHT_DECAY, WARMUP = 0.01, 0.1
# What flaxcls asks of glibc for itself while it trains.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


@dataclasses.dataclass(frozen=True)
class Work:
    """One fit for each rate, layer decay and seed. Dropout is the checkpoint's."""

    data: str  # a folder of train.csv, and perhaps dev.csv and test.csv
    model: str
    verb: str = "train"  # or pretrain, ablate, predict or answer
    batch_size: int = 32
    max_length: int = 512
    precision: str = "float32"
    epochs: int = 1
    rates: Sequence[float] = (3e-5,)
    layer_decays: Sequence[float] = (1.0,)
    seeds: Sequence[int] = (0,)


def run_alone(contender: str, work: Work, cache: Path) -> dict[str, Any]:
    """In a fresh process, so that no framework's threads or memory get in another's way."""
    script = Path(__file__).with_name(
        f"with_{'flaxcls' if contender == 'flaxcls' else 'trainer'}.py"
    )
    environment = dict.fromkeys(("FLAXCLS_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), str(cache))
    environment["JAX_COMPILATION_CACHE_DIR"] = str(cache / "programs")
    if contender not in ("flaxcls", "default"):
        environment |= _KEEP_FREED_MEMORY
    command = [sys.executable, str(script), contender, json.dumps(dataclasses.asdict(work))]
    printed, cost = measured(command, environment)
    result = json.loads(printed.splitlines()[-1]) | cost
    print(contender, result, file=sys.stderr, flush=True)
    return result


def measured(
    command: Sequence[str], environment: Mapping[str, str]
) -> tuple[str, dict[str, float]]:
    """What a command prints, and its whole time and peak memory.

    A process inherits its parent's peak, so this small script stands between them.
    """
    words, variables = [sys.executable, __file__, *command], os.environ | environment
    output = subprocess.run(words, stdout=subprocess.PIPE, text=True, env=variables, check=True)
    printed, _, cost = output.stdout.rstrip().rpartition("\n")
    return printed, json.loads(cost)


def serve(verbs: Mapping[str, Callable[[str, Work, str], dict[str, Any]]]) -> None:
    """The other end of `run_alone`. A verb takes the contender, the work and an empty folder."""

    contender, work = sys.argv[1], Work(**json.loads(sys.argv[2]))
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(verbs[work.verb](contender, work, folder)))


def time_answers(work: Work, predict: Callable[[list[str]], Any]) -> dict[str, float]:
    """`predict` takes all the texts at once, and `answer` one at a time. Both after a warm-up."""
    import pandas as pd

    texts = pd.read_csv(Path(work.data, "train.csv"), na_filter=False).text.tolist()
    if work.verb == "predict":
        predict(texts[: len(texts) // 10])
        calls = [texts]
    else:
        calls = [[text] for text in texts]
        for call in calls:
            predict(call)
    started = time.perf_counter()
    for call in calls:
        predict(call)
    return {"texts_per_second": len(texts) / (time.perf_counter() - started)}


def _measure(command: Sequence[str]) -> None:
    started = time.perf_counter()
    subprocess.run(command, check=True)
    seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    gigabytes = peak.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(json.dumps({"seconds": seconds, "peak_gigabytes": gigabytes}))


if __name__ == "__main__":
    _measure(sys.argv[1:])
