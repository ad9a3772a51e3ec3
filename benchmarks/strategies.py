"""What a step costs under each strategy, as a multiple of the plain step.

python benchmarks/strategies.py DATA --model=sentence-transformers/all-MiniLM-L6-v2
"""

import argparse
import itertools
import json
import statistics

from flaxcls.config.building import build_config
from flaxcls.stages.checking import checked_job
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.task import FineTuning
from flaxcls.training.devices import Devices
from flaxcls.training.runner import Work

CASES = {
    "plain": {},
    "EMA": {"train.ema": 0.999},
    "SWA": {"train.swa": 1},
    "every loss": {"loss": {"smoothing": 0.1, "focal": 2, "soft_f1": 0.5, "class_weights": 1}},
    "mixup": {"mixup.alpha": 0.2},
    "FGM": {"adversarial.method": "fgm"},
    "PGD, 3 steps": {"adversarial.method": "pgd"},
    "PGD, before its start": {"adversarial.method": "pgd", "adversarial.start": 0.9},
    "AWP": {"awp.gamma": 0.005},
    "R-Drop": {"rdrop.alpha": 1},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", required=True)
    parser.add_argument("--rounds", type=int, default=7, help="in which the cases take turns")
    parser.add_argument("--steps", type=int, default=3, help="of each case in each round")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()

    preparer, devices, runs = Preparer(), Devices(), {}
    for name in dict.fromkeys(["plain", *arguments.cases]):
        config = build_config({"model.name": arguments.model}, CASES[name])
        job = checked_job(preparer, arguments.data, config, devices)
        task = FineTuning([job], preparer.pretrained(job), [], devices).task
        runs[name] = task.start(devices), task.batches(0)

    seconds: dict[str, list[float]] = {name: [] for name in runs}
    with devices.reusing_memory():
        for _, (name, (runner, batches)) in itertools.product(
            range(arguments.rounds + 1), runs.items()
        ):
            runner.work = Work()
            list(runner.run(itertools.islice(batches, arguments.steps)))
            seconds[name].append(runner.work.seconds)
    ratios = {  # the first round compiles, and faults the memory in
        name: statistics.median(a / b for a, b in zip(own[1:], seconds["plain"][1:], strict=True))
        for name, own in seconds.items()
    }
    print(json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}, indent=2))


if __name__ == "__main__":
    main()
