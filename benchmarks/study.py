"""A whole study of 8 fits x 3 seeds: `flaxcls ablate` beside the same runs of Trainer in a loop.

python benchmarks/study.py FOLDER

Start-up and compilation count, from an empty compilation cache. Each run scores dev after every
epoch and test at the end. Trainer tokenises once, and saves nothing.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from contenders import Work, read_splits, run_alone

RATES, DECAYS, EPOCHS = (3e-4, 5e-5, 1e-4, 5e-4), (1.0, 0.8), 3
CONTENDERS = ("flaxcls", "flaxcls-ema", "default", "tuned")


def time_flaxcls(arguments: argparse.Namespace, ema_twins: bool) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [
            *(sys.executable, "-m", "flaxcls", "ablate", arguments.data),
            f"--workdir={Path(scratch, 'study')}",
            f"--seeds={arguments.seeds}",
            f"--config.model.name={arguments.model}",
            f"--config.train.epochs={EPOCHS}",
            f"--vary=optim.learning_rate={','.join(map(str, RATES))}",
            f"--vary=optim.layer_decay={','.join(map(str, DECAYS))}",
            *["--vary=train.ema=0,0.99"] * ema_twins,
        ]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(scratch, "cache"))}

        def seconds() -> float:
            started = time.perf_counter()
            subprocess.run(command, env=environment, stdout=sys.stderr, check=True)
            return time.perf_counter() - started

        return {"seconds": seconds(), "seconds_when_repeated": seconds()}


def time_trainer(arguments: argparse.Namespace, contender: str) -> dict[str, float]:
    splits = read_splits(arguments.data)
    works = [
        Work(
            splits,
            arguments.model,
            32,
            learning_rate=rate,
            layer_decay=decay,
            epochs=EPOCHS,
            seed=seed,
        )
        for rate, decay, seed in itertools.product(RATES, DECAYS, range(arguments.seeds))
    ]
    return {"seconds": run_alone(contender, *works)["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with a train, a dev and a test file")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    arguments = parser.parse_args()
    if len(read_splits(arguments.data)) < 3:
        parser.error(f"{arguments.data} needs a train, a dev and a test file")

    results = {
        name: time_flaxcls(arguments, name.endswith("ema"))
        if name.startswith("flaxcls")
        else time_trainer(arguments, name)
        for name in arguments.contenders
    }
    table = pd.DataFrame.from_dict(results, orient="index")
    table["times_the_first"] = table.seconds / table.seconds.iloc[0]
    print(table.to_string(float_format="{:,.2f}".format, na_rep="-"))


if __name__ == "__main__":
    main()
