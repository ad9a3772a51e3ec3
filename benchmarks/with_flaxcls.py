"""Does a `Work` with flaxcls."""

import logging
from pathlib import Path
from typing import Any

from work import WARMUP, WEIGHT_DECAY, Work, serve, time_answers

import flaxcls


def train(_: str, work: Work, folder: str) -> dict[str, Any]:
    metrics = flaxcls.train(work.data, workdir=folder, config=config_of(work)).metrics
    return _speed(metrics) | {"accuracy": metrics.get("test", {}).get("accuracy")}


def pretrain(_: str, work: Work, folder: str) -> dict[str, Any]:
    import pandas as pd

    texts = pd.read_csv(Path(work.data, "train.csv"), na_filter=False)[["text"]]
    steps = work.epochs * len(texts) // work.batch_size
    sizes = {"steps": steps, "batch_size": work.batch_size, "max_length": work.max_length}
    config = config_of(work) | {"pretrain": sizes}
    return _speed(flaxcls.pretrain(texts, workdir=folder, config=config))


def ablate(_: str, work: Work, folder: str) -> dict[str, Any]:
    vary = {"optim.learning_rate": work.rates, "optim.layer_decay": work.layer_decays}
    config = {key: value for key, value in config_of(work).items() if key not in vary}
    flaxcls.ablate(work.data, workdir=folder, config=config, vary=vary, seeds=len(work.seeds))
    return {}


def predict(_: str, work: Work, folder: str) -> dict[str, Any]:
    return time_answers(work, flaxcls.load(Path(work.model, "run")).predict)


def config_of(work: Work) -> dict[str, Any]:
    return {
        "seed": work.seeds[0],
        "data": {"max_length": work.max_length, "dev_fraction": 0, "test_fraction": 0},
        "model": {"name": work.model, "precision": work.precision},
        "optim.learning_rate": work.rates[0],
        "optim.layer_decay": work.layer_decays[0],
        "optim.weight_decay": WEIGHT_DECAY,
        "optim.warmup": WARMUP,
        "train.batch_size": work.batch_size,
        "train.epochs": work.epochs,
    }


def _speed(metrics: dict[str, Any]) -> dict[str, Any]:
    speed = metrics["speed"]
    names = ("token_fill", "compile_seconds", "compilations")
    return {"tokens_per_second": speed["train_tokens_per_second"]} | {n: speed[n] for n in names}


if __name__ == "__main__":
    logging.getLogger("flaxcls").setLevel(logging.ERROR)
    serve(
        {verb.__name__: verb for verb in (train, pretrain, ablate, predict)} | {"answer": predict}
    )
