"""flaxcls beside default and tuned Hugging Face Trainer, on a CPU or, if there is one, a GPU.

python benchmarks/speed.py DATA

DATA holds a folder for each data set that cases.py names. The contenders take turns, each in a
fresh process and, unless a case says otherwise, with empty caches.
"""

import argparse
import dataclasses
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from cases import ON_A_CPU, ON_A_GPU, Case
from ceiling import flops_per_token
from inputs import local_model, read_splits, write_splits
from work import Work, measured, run_alone

from flaxcls.data.tokens import Tokenizer, TokenSettings
from flaxcls.models.backbone import Backbone

_RATES = ("tokens_per_second", "texts_per_second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=ON_A_CPU | ON_A_GPU, help="default: all")
    parser.add_argument("--contenders", nargs="+", help="default: each case's own")
    parser.add_argument("--rounds", type=int, default=1, help="the median is shown")
    parser.add_argument("--model", help="for every case; a folder without weights gets random ones")
    parser.add_argument("--output", help="also write the table to this CSV file, after each case")
    arguments = parser.parse_args()

    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    platform = _printed("-c", "import jax; print(jax.default_backend())")
    cases, precision = (ON_A_CPU, "float32") if platform == "cpu" else (ON_A_GPU, "bfloat16")
    ceiling = _ceiling(platform, precision)
    results = []
    for name in arguments.cases or cases:
        case = (ON_A_CPU | ON_A_GPU | cases)[name]
        case = dataclasses.replace(
            case,
            model=arguments.model or case.model,
            contenders=arguments.contenders or case.contenders,
            work=case.work | {"precision": precision},
        )
        with tempfile.TemporaryDirectory() as scratch:
            runs = _run(case, arguments.data, arguments.rounds, ceiling, Path(scratch))
            results += [{"case": name, **run} for run in runs]
        if arguments.output:
            _table(results).to_csv(arguments.output)
    print(_table(results).to_string(float_format="{:,.2f}".format, na_rep="-"))


def _ceiling(platform: str, precision: str) -> float:
    script, speeds = str(Path(__file__).with_name("ceiling.py")), []
    for framework in ("jax", "pytorch"):
        found, flops = json.loads(_printed(script, framework, precision))
        if found != platform:
            sys.exit(f"JAX has a {platform} and {framework} a {found}. Install both for one kind.")
        print(f"{framework} multiplies {precision} at {flops / 1e9:,.0f} GFLOP/s on this {found}.")
        speeds.append(flops)
    return max(speeds)


def _run(case: Case, data: Path, rounds: int, ceiling: float, scratch: Path) -> Iterator[dict]:
    model = local_model(case.model, case.layers, scratch / "model")
    splits = _splits(case, data)
    backbone = Backbone(model)
    longest = min(Work.max_length, backbone.spec.max_length)
    work = Work(write_splits(splits, scratch / "data"), model, max_length=longest, **case.work)
    fewer = splits | {"train": splits["train"][: case.default_rows]}
    if work.verb in ("predict", "answer"):
        work = dataclasses.replace(work, model=_trained(work, splits["train"], scratch / "trained"))
    works = {"default": dataclasses.replace(work, data=write_splits(fewer, scratch / "fewer"))}
    flops = flops_per_token(
        model, _lengths(backbone, longest, splits["train"]), work.verb == "pretrain"
    )
    if case.warm:
        run_alone("flaxcls", work, scratch / "warm")
    for number, contender in itertools.product(range(rounds), case.contenders):
        cache = scratch / ("warm" if case.warm else f"{contender}-{number}")
        try:
            result = run_alone(contender, works.get(contender, work), cache)
        except subprocess.CalledProcessError:  # out of memory, say; it has printed why
            yield {"contender": contender, "seconds": math.nan}
            continue
        if case.as_a_whole:
            result = {name: result[name] for name in ("seconds", "peak_gigabytes")}
        elif "tokens_per_second" in result:
            result["share_of_ceiling"] = result["tokens_per_second"] * flops / ceiling
        rows = len((fewer if contender == "default" else splits)["train"])
        yield {"contender": contender, "rows": rows, **result}


def _splits(case: Case, data: Path) -> dict[str, pd.DataFrame]:
    splits = read_splits(str(data / case.data), case.label)
    if case.held_out is None:
        return splits
    rows = splits["train"].sample(frac=1, random_state=0, ignore_index=True)
    dev, test = rows[: case.held_out], rows[case.held_out : 2 * case.held_out]
    train = rows[2 * case.held_out :][: case.rows].copy()
    long = train.sample(frac=case.long_share, random_state=0).index
    train.loc[long, "text"] = (train.text[long] + " ") * Work.max_length
    return {"train": train} | ({"dev": dev, "test": test} if case.held_out else {})


def _lengths(backbone: Backbone, longest: int, rows: pd.DataFrame) -> list[int]:
    settings = TokenSettings(longest, "head", uses_type_ids=False)
    pairs = rows.text_pair.tolist() if "text_pair" in rows else None
    tokenizer = Tokenizer(backbone.tokenizer_json, settings)
    return tokenizer.encode(rows.text.tolist(), pairs).lengths.tolist()


def _trained(work: Work, rows: pd.DataFrame, folder: Path) -> str:
    """A folder with a briefly trained `run`, and its `export` for the peers."""
    data = write_splits({"train": rows[:320]}, folder.with_name("few"))
    settings = {"model.name": work.model, "model.precision": work.precision, "train.epochs": 1}
    flags = (f"--config.{key}={value}" for key, value in settings.items())
    _printed("-m", "flaxcls", "train", data, f"--workdir={folder / 'run'}", *flags)
    _printed("-m", "flaxcls", "export", str(folder / "run"), str(folder / "export"))
    return str(folder)


def _printed(*words: str) -> str:
    """By another Python, since one that has started JAX holds the GPU."""
    return measured([sys.executable, *words], {})[0]


def _table(results: list[dict[str, Any]]) -> pd.DataFrame:
    runs = pd.DataFrame(results).drop(columns="accuracy", errors="ignore")
    table = runs.groupby(["case", "contender"], sort=False).median()
    speed = table.reindex(columns=_RATES).bfill(axis=1).iloc[:, 0].fillna(1 / table.seconds)
    first = speed.groupby(level="case", sort=False).transform("first", skipna=False)
    return table.assign(first_is_faster_by=first / speed)


if __name__ == "__main__":
    main()
