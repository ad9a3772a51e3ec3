"""How many of some labels, flipped at random, `flaxcls audit` finds.

python benchmarks/audit.py DATA FOLDER --model=sentence-transformers/all-MiniLM-L6-v2

FOLDER gets the data with those flips, to train on with and without audit.drop.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import read_splits

import flaxcls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--share", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    splits, rng = read_splits(arguments.data), np.random.default_rng(arguments.seed)
    train, classes = splits["train"], splits["train"].label.nunique()
    flips = rng.choice(len(train), round(arguments.share * len(train)), replace=False)
    labels = train.label.to_numpy(copy=True)
    labels[flips] = (labels[flips] + rng.integers(1, classes, len(flips))) % classes
    train["label"] = labels
    arguments.folder.mkdir(exist_ok=True)
    for name, rows in splits.items():
        rows.to_json(arguments.folder / f"{name}.jsonl", orient="records", lines=True)

    output, config = arguments.folder / "suspects.csv", {"model.name": arguments.model}
    flaxcls.audit(arguments.folder / "train.jsonl", output=output, config=config)
    found = pd.read_csv(output).line - 1
    right = found.isin(flips).sum()
    print(json.dumps({"precision": right / len(found), "recall": right / len(flips)}))


if __name__ == "__main__":
    main()
