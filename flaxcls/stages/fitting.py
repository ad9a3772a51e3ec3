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
from flaxcls.data.corpus import Split
from flaxcls.data.outputs import Output
from flaxcls.data.tables import Source
from flaxcls.errors import DivergedError, UserError
from flaxcls.evaluation.metrics import deciding_rows, score
from flaxcls.models.weights import Weights, head_of
from flaxcls.progress import log
from flaxcls.stages.jobs import Job
from flaxcls.stages.keys import model_key
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.task import FineTuning
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.devices import Devices
from flaxcls.training.features import can_precompute, precomputed
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits
from flaxcls.training.journal import FileJournal
from flaxcls.training.loop import Fit, Records, fit

_NEED_VARIETY = ("auc", "pearson", "spearman", "r2")


class Model(NamedTuple):
    weights: Weights
    facts: dict[str, Any]  # the `speed` and `training` of metrics.json


def checked_job(
    preparer: Preparer, data: Source | None, config: ConfigDict, devices: Devices
) -> Job:
    """Makes every check that can refuse a job, the quickest first, and writes nothing."""
    devices.require(config.train.platform)
    corpus = preparer.corpus(data, config)
    dev = corpus.splits.get("dev")
    for key in ("train.patience", "train.eval_every"):
        if dev is None and config[key]:
            raise UserError(f"{key} needs a dev set: supply one, or raise data.dev_fraction.")
    precision = config.model.precision or devices.default_precision
    job = preparer.job(data, build_config(config, {"model.precision": precision}))
    if dev is not None:
        _check_can_choose(job.config.train.metric, corpus.outputs, dev)
    return job


def _check_can_choose(metric: str, outputs: Sequence[Output], dev: Split) -> None:
    rows = deciding_rows(dev.seen_in_train)
    for output, targets in zip(outputs, dev.targets, strict=True):
        if output.has_positive and 1 not in targets[rows]:
            raise UserError("The dev set has no positive row. Supply one, or raise its fraction.")
    undecided = np.zeros((len(dev), sum(output.width for output in outputs)), np.float32)
    if metric in _NEED_VARIETY and score(metric, outputs, dev.targets, undecided, rows) is None:
        raise UserError(
            f"train.metric is {metric}, which is undefined: the dev set holds one class or value."
        )


def fit_together(
    jobs: Sequence[Job],
    pretrained: Weights,
    devices: Devices,
    records: Records,
    seconds_worth_saving: float = 0,
) -> list[Model | DivergedError]:
    """One fit for jobs of one `fit_key`. Each gets exactly what it would get alone."""
    try:
        of_parents = [
            _fitted(parent.job, pretrained, devices, records) for parent in jobs[0].parents
        ]
    except DivergedError as error:
        return [error] * len(jobs)
    tuning = FineTuning(jobs, pretrained, of_parents, devices)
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


def _fitted(job: Job, pretrained: Weights, devices: Devices, child: Records) -> Weights:
    """An earlier stage's weights. Arms share them, and the first to finish stores them."""
    key, hosts = model_key(job), devices.hosts
    stored = Checkpoints(child.stages / key)
    if hosts.on_leader(lambda: stored.has_final):
        return stored.load_final().arrays
    log.info(f"First training on {', '.join(job.corpus.tasks) or job.config.data.train or 'DATA'}.")
    scratch = child.checkpoints.folder / "stages" / key
    journal = FileJournal(scratch / "steps.jsonl", [], quiet=True)
    own = child._replace(checkpoints=Checkpoints(scratch), journal=journal)
    (model,) = fit_together([job], pretrained, devices, own)
    if isinstance(model, DivergedError):
        raise DivergedError(f"{model} That was in an earlier stage.")
    hosts.on_leader(lambda: stored.save_final(*model))
    hosts.on_leader(own.checkpoints.drop_latest)
    return model.weights


def predict_split(
    job: Job, weights: Weights, split: str, devices: Devices
) -> Float[np.ndarray, "examples classes"]:
    network = with_fused_attention(job.network, job.config, devices)
    tokens = job.tokens[split]
    if can_precompute(network, tokens):  # the other seeds will want them too
        tokens = precomputed(network, weights, job.backbone.fingerprint, tokens, devices)
        weights = head_of(weights)
    logits = compute_logits(network, weights, tokens, devices)
    if not np.isfinite(logits).all():
        raise DivergedError(f"Training diverged: the model's outputs on {split} are not finite.")
    return logits


def read_losses(step_log: Path) -> list[float]:
    lines = step_log.read_bytes().splitlines()
    return [json.loads(line)["loss"] for line in lines]


def _memory_remedies(job: Job, devices: Devices) -> list[str]:
    """The settings that would save memory here, those that leave the result alone first."""
    train, spec = job.config.train, job.network.spec
    longest = min(int(job.tokens["train"].lengths.max()), job.config.data.max_length)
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
