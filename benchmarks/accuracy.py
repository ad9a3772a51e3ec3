"""Test accuracy of flaxcls and of Hugging Face Trainer with the same recipe and no dev set.

python benchmarks/accuracy.py FOLDER --model=google/bert_uncased_L-2_H-128_A-2 --rate=3e-4
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import pandas as pd
from inputs import read_splits, write_splits
from work import Work, run_alone


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with a train and a test file")
    parser.add_argument("--model", required=True)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--seeds", type=int, default=3)
    everyone = ["flaxcls", "default"]
    parser.add_argument("--contenders", nargs="+", choices=everyone, default=everyone)
    arguments = parser.parse_args()

    splits = read_splits(arguments.data)
    splits.pop("dev", None)
    if "test" not in splits:
        parser.error(f"{arguments.data} has no test split")
    recipe = {"batch_size": arguments.batch_size, "epochs": arguments.epochs}
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        data = write_splits(splits, Path(scratch, "data"))
        for seed, name in itertools.product(range(arguments.seeds), arguments.contenders):
            work = Work(data, arguments.model, rates=[arguments.rate], seeds=[seed], **recipe)
            runs.append({"contender": name, **run_alone(name, work, Path(scratch, "cache"))})
    table = pd.DataFrame(runs).groupby("contender", sort=False)
    summary = table.agg({"accuracy": ["mean", "std"]})
    print(summary.to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
