"""The fit and prediction stages, as a run and a study both use them."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from flaxcls.config.building import build_config
from flaxcls.data.tables import Source
from flaxcls.errors import DivergedError, UserError
from flaxcls.evaluation.metrics import deciding_rows
from flaxcls.models.weights import Weights
from flaxcls.stages.preparation import Job, Preparer
from flaxcls.stages.task import FineTuning
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits
from flaxcls.training.loop import Fit, Records, fit


class Model(NamedTuple):
    weights: Weights
    facts: dict[str, Any]  # the `speed` and `training` of metrics.json


def checked_job(
    preparer: Preparer, data: Source | None, config: ConfigDict, devices: Devices
) -> Job:
    """Makes every check that can refuse a job, the quickest first, and writes nothing."""
    devices.require(config.train.platform)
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
    precision = config.model.precision or devices.default_precision
    return preparer.job(data, build_config(config, {"model.precision": precision}))


def fit_together(
    jobs: Sequence[Job],
    pretrained: Weights,
    devices: Devices,
    records: Records,
    seconds_worth_saving: float = 0,
) -> list[Model | DivergedError]:
    """One fit for jobs of one `fit_key`. Each gets exactly what it would get alone."""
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

    with devices.explaining_exhaustion(_memory_remedies(jobs[0], devices)):
        results = fit(task, devices, records)
    return [
        model(job, result) if isinstance(result, Fit) else result
        for job, result in zip(jobs, results, strict=True)
    ]


def predict_split(
    job: Job, weights: Weights, split: str, devices: Devices
) -> Float[np.ndarray, "examples classes"]:
    network = with_fused_attention(job.network, job.config, devices)
    logits = compute_logits(network, weights, job.tokens[split], devices)
    if not np.isfinite(logits).all():
        raise DivergedError(f"Training diverged: the model's outputs on {split} are not finite.")
    return logits


def read_losses(step_log: Path) -> list[float]:
    lines = step_log.read_bytes().splitlines()
    return [json.loads(line)["loss"] for line in lines]


def _memory_remedies(job: Job, devices: Devices) -> list[str]:
    """The settings that would save memory here, those that leave the result alone first."""
    train, spec = job.config.train, job.backbone.spec
    longest = int(job.tokens["train"].lengths.max())
    can_split = train.accumulation * devices.count < train.batch_size
    can_shard = train.sharding != "fsdp" and Devices().count > 1
    can_halve = devices.default_precision != job.config.model.precision == "float32"
    remedies = {
        f"train.accumulation={min(2 * train.accumulation, train.batch_size)}": can_split,
        "train.remat=true": not train.remat,
        "train.sharding=fsdp": can_shard,
        "model.precision=bfloat16": can_halve,
        f"data.max_length={max(8, longest // 2)}": longest > 64,
        f"model.freeze={spec.layers // 2}": job.config.model.freeze == "none",
    }
    return [f"--config.{setting}" for setting, helps in remedies.items() if helps]
