"""The fit and prediction stages, as a run and a study both use them."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from flaxcls.data.tables import Source
from flaxcls.errors import DivergedError, UserError
from flaxcls.evaluation.metrics import deciding_rows
from flaxcls.models.weights import Weights
from flaxcls.stages.preparation import Job, Preparer
from flaxcls.stages.task import FineTuning
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.inference import compute_logits
from flaxcls.training.journal import Journal
from flaxcls.training.loop import Fit, fit
from flaxcls.training.sharding import Devices


class Model(NamedTuple):
    weights: Weights
    facts: dict[str, Any]  # the `speed` and `training` of metrics.json


def checked_job(preparer: Preparer, data: Source | None, config: ConfigDict) -> Job:
    """Makes every check that can refuse a job, the quickest first, and writes nothing."""
    Devices().require(config.train.platform)
    corpus = preparer.corpus(data, config)
    if corpus.multi_label_rows:
        raise UserError(
            f"{corpus.multi_label_rows:,} rows have several labels, and training takes one label "
            "for each row. Pick one label to detect with --config.data.positive or, if those are "
            "whole class names, set --config.data.label_separator=none."
        )
    dev = corpus.splits.get("dev")
    for key in ("train.patience", "train.eval_every"):
        if dev is None and config[key]:
            raise UserError(f"{key} needs a dev set: supply one, or raise data.dev_fraction.")
    if dev is not None:
        classes = set(dev.targets[deciding_rows(dev.seen_in_train)].tolist())
        if config.train.metric == "auc" and len(classes) < 2:
            raise UserError("train.metric is auc, which is undefined: the dev set holds one class.")
        if corpus.has_positive and 1 not in classes:
            raise UserError("The dev set has no positive row. Supply one, or raise its fraction.")
    return preparer.job(data, config)


def fit_together(
    jobs: Sequence[Job],
    pretrained: Weights,
    checkpoints: Checkpoints,
    journal: Journal,
    seconds_worth_saving: float = 0,
) -> list[Model | DivergedError]:
    """One fit for jobs of one `fit_key`. Each gets exactly what it would get alone."""
    devices = Devices()
    tuning = FineTuning(jobs, pretrained, devices)
    task = dataclasses.replace(tuning.task, seconds_worth_saving=seconds_worth_saving)

    def model(job: Job, result: Fit) -> Model:
        history = result.history
        training = {
            "metric": job.config.train.metric,
            "steps": history.steps,
            "kept_step": history.best_step,
            "dev_merit": history.best_merit,
            "dev_curve": history.dev_curve,
        }
        facts = {"speed": history.speed | {"devices": str(devices)}, "training": training}
        return Model(tuning.whole_model(result.weights), facts)

    return [
        model(job, result) if isinstance(result, Fit) else result
        for job, result in zip(jobs, fit(task, devices, checkpoints, journal), strict=True)
    ]


def predict_split(job: Job, weights: Weights, split: str) -> Float[np.ndarray, "examples classes"]:
    logits = compute_logits(job.network, weights, job.tokens[split], Devices())
    if not np.isfinite(logits).all():
        raise DivergedError(f"Training diverged: the model's outputs on {split} are not finite.")
    return logits


def read_losses(step_log: Path) -> list[float]:
    with step_log.open() as lines:
        return [json.loads(line)["loss"] for line in lines]
