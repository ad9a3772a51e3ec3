"""A small study on bundled data: 720 model-written forum posts on eight topics."""

import os
from pathlib import Path
from typing import Any

from flaxcls.study.ablation import ablate

DEMO_DATA = Path(__file__).with_name("demo_questions.csv")
_STUDY = {
    "baseline": {
        "data": {"dev_fraction": 0.15, "test_fraction": 0.25},
        "optim.learning_rate": 1e-4,
        "train.epochs": 10,
    },
    "arms": {
        "rate 3e-5": {"optim.learning_rate": 3e-5},
        "rate 3e-4": {"optim.learning_rate": 3e-4},
        "rate 1e-3": {"optim.learning_rate": 1e-3},
        "layer decay": {"optim.layer_decay": 0.8},
        "EMA": {"train.ema": 0.9},
        "half the data": {"data.train_fraction": 0.5, "train.epochs": 20},
    },
}


def demo(workdir: str | os.PathLike[str] = "flaxcls-demo") -> dict[str, Any]:
    """Asks what helps BERT-tiny to sort the posts."""
    return ablate(DEMO_DATA, workdir=workdir, study=_STUDY, config="quick")
