"""A small ablation on bundled data: 720 model-written forum posts on eight topics."""

import os
from pathlib import Path
from typing import Any

from flaxcls.study.ablation import ablate

DEMO_DATA = Path(__file__).with_name("demo_questions.csv")


def demo(workdir: str | os.PathLike[str] = "flaxcls-demo") -> dict[str, Any]:
    """Asks whether the learning rate and layer-wise decay matter for BERT-tiny on the posts."""
    return ablate(
        DEMO_DATA,
        workdir=workdir,
        vary={"optim.learning_rate": [3e-4, 3e-5], "optim.layer_decay": [1.0, 0.5]},
        seeds=3,
        config="quick",
        overrides={"train.epochs": 10, "data.dev_fraction": 0.15, "data.test_fraction": 0.25},
    )
