"""How `flaxcls train` grows with the rows: time to the first step, peak memory and input speed.

python benchmarks/scale.py --model=google/bert_uncased_L-2_H-128_A-2
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from flaxcls.config.building import build_config
from flaxcls.data.batches import training_batch
from flaxcls.data.corpus import read_corpus
from flaxcls.data.planning import Planner

_WORDS = (
    "the a of and to in is it that with for as this but not very film story room staff food price "
    "good bad slow quick warm cold funny dull charming unwatchable overpriced heartfelt , . ?"
)
_STEPS = 20
# The batch size, its shards, and how many of them this host packs.
_INPUTS = ((32, 1, 1), (256, 8, 8), (1024, 32, 4))

Sources = list[tuple[list[str], str]]  # each text's words, and its label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", help="texts to splice into rows (default: generated ones)")
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--format", choices=("csv", "jsonl"), default="csv")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    sources = _read_sources(arguments.data) if arguments.data else _generate_sources()
    with tempfile.TemporaryDirectory() as scratch:
        paths = {rows: Path(scratch, f"{rows}.{arguments.format}") for rows in arguments.rows}
        results = {}
        for rows, path in paths.items():
            _write(path, itertools.islice(_splice(sources), rows))
            results[rows] = _measure_command(path, rows, arguments.model)
        # Last, since a child's peak memory is at least that of its parent.
        for rows, path in paths.items():
            results[rows] |= _measure_input(path, arguments.model)

    if arguments.json:
        print(json.dumps(results))
        return
    import pandas as pd

    table = pd.DataFrame(results)
    table["growth"] = table.iloc[:, -1] / table.iloc[:, 0]
    print(table.to_string(float_format="{:,.2f}".format))


def _generate_sources() -> Sources:
    """Random words, about 20 to a text."""
    rng = np.random.default_rng(0)
    lengths = 2 + rng.gamma(4, 4.5, 5000).astype(int)
    return [(rng.choice(_WORDS.split(), n).tolist(), "ab"[n % 2]) for n in lengths]


def _read_sources(data: str) -> Sources:
    corpus = read_corpus(data, build_config(None).data)
    train = corpus.splits["train"]
    labels = [corpus.outputs[0].labels[target] for target in train.targets[0]]
    return list(zip(map(str.split, train.texts), labels, strict=True))


def _splice(sources: Sources) -> Iterator[dict[str, str]]:
    """Rows that join the first half of one text to the second half of another, so few are equal."""
    rng = np.random.default_rng(0)
    for number in itertools.count():
        (first, label), (second, _) = (sources[i] for i in rng.integers(len(sources), size=2))
        words = first[: len(first) // 2] + second[len(second) // 2 :]
        yield {"id": str(number), "text": " ".join(words), "label": label}


def _write(path: Path, rows: Iterator[dict[str, str]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, ["id", "text", "label"])
            writer.writeheader()
            writer.writerows(rows)


def _measure_command(path: Path, rows: int, model: str) -> dict[str, float]:
    """A whole run of a few steps, with its scoring and report. No compiled program is cached."""
    run = path.with_suffix(".run")
    command = [sys.executable, "-m", "flaxcls", "train", path, f"--workdir={run}"]
    command += [f"--config.model.name={model}", "--config.train.batch_size=32"]
    command += [f"--config.train.epochs={_STEPS * 32 / (0.8 * rows)}"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(path.with_suffix(".cache"))}

    started = time.perf_counter()
    refusal = subprocess.run([*command, "--config.data.label=id"], capture_output=True, text=True)
    refusal_seconds = time.perf_counter() - started
    if "ids or free text" not in refusal.stderr:
        sys.exit(f"The id column was not refused as such:\n{refusal.stderr}")

    started, steps = time.perf_counter(), run / "steps.jsonl"
    process = subprocess.Popen(command, stdout=sys.stderr, env=environment)
    while not (steps.exists() and steps.stat().st_size):
        if process.poll() is not None:
            sys.exit("The run ended before its first step.")
        time.sleep(0.02)
    first_step_seconds = time.perf_counter() - started
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The run failed.")
    return {
        "seconds_to_first_step": first_step_seconds,
        "seconds_in_all": time.perf_counter() - started,
        "peak_gigabytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "seconds_to_refuse_ids": refusal_seconds,
    }


def _measure_input(path: Path, model: str) -> dict[str, float]:
    """Real tokens planned and packed in a second of one thread, over a whole epoch."""
    from flaxcls.stages.preparation import Preparer

    job = Preparer().job(path, build_config({"model.name": model}))
    tokens, supervision = job.tokens["train"], job.supervision()
    results = {"tokens_per_row": float(tokens.lengths.mean())}
    for batch_size, shards, own in _INPUTS:
        planner = Planner(tokens.lengths, batch_size, shards=shards)
        started, count = time.perf_counter(), 0
        for placement in planner.steps(0, 0, planner.steps_per_epoch):
            batch = training_batch(tokens, supervision, placement, range(own))
            count += np.count_nonzero(batch.inputs.segment_ids >= 0)
        name = f"million_tokens_per_second (batch {batch_size}, {own} of {shards} shards)"
        results[name] = count / (time.perf_counter() - started) / 1e6
    return results


if __name__ == "__main__":
    main()
