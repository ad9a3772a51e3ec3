"""Trains one run into its folder, and scores it."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from flaxcls.config.building import ConfigSource, build_config
from flaxcls.data.corpus import Split
from flaxcls.data.tables import Source
from flaxcls.errors import UserError
from flaxcls.evaluation.metrics import deciding_rows, score_split
from flaxcls.evaluation.reference import describe_defeat
from flaxcls.files import write_json
from flaxcls.models.weights import Weights
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.report.writers import open_writer
from flaxcls.stages.classifier import Classifier
from flaxcls.stages.prediction import prediction_cells, prediction_columns
from flaxcls.stages.preparation import Job, Preparer
from flaxcls.stages.run_folder import RunFolder
from flaxcls.stages.task import FineTuning
from flaxcls.training.inference import compute_logits
from flaxcls.training.loop import fit
from flaxcls.training.sharding import Devices


def train(
    data: Source | None = None,
    *,
    workdir: str | os.PathLike[str],
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
) -> Classifier:
    """Fine-tunes a classifier on `data`. Repeating the call resumes the run, or just loads it.

    `config` is a recipe's name or path, a config, or a mapping such as `{"train.epochs": 5}`;
    `overrides` is laid over it.
    """
    settings, preparer, folder = build_config(config, overrides), Preparer(data), RunFolder(workdir)
    job = prepare_run(preparer, settings, folder)
    log.info(describe_data(job.summary))
    finish_run(preparer, job, folder)
    classifier = Classifier(workdir)
    if defeat := describe_defeat(classifier.metrics):
        log.warning(defeat)
    return classifier


def prepare_run(preparer: Preparer, config: ConfigDict, folder: RunFolder) -> Job:
    """Makes every check that can refuse a run, the quickest first, and writes nothing."""
    Devices().require(config.train.platform)
    folder.check_is_ours()
    corpus = preparer.corpus(config)
    if corpus.multi_label_rows:
        raise UserError(
            f"{corpus.multi_label_rows:,} rows have several labels, and training takes one label "
            "for each row. If those are whole class names, set --config.data.label_separator=none."
        )
    dev = corpus.splits.get("dev")
    if dev is None and config.train.patience:
        raise UserError("train.patience needs a dev set: supply one, or raise data.dev_fraction.")
    if dev and config.train.metric == "auc" and _has_one_class(dev):
        raise UserError("train.metric is auc, which is undefined: the dev set holds one class.")
    job = preparer.job(config)
    folder.check_free_for(job)
    return job


def finish_run(preparer: Preparer, job: Job, folder: RunFolder) -> None:
    """Does whatever is left to do in the run's folder."""
    if folder.metrics.exists():
        log.info(f"{folder.path} is already trained.")
        return
    devices = Devices()
    if facts := folder.checkpoints.final_facts():
        weights = folder.checkpoints.load_final()
    else:
        weights, facts = _fit(job, preparer.pretrained(job), folder, devices)
        folder.checkpoints.save_final(weights, facts)
    folder.checkpoints.drop_latest()

    metrics, corpus = {}, job.corpus
    for name, split in corpus.splits.items():
        if name != "train":
            logits = compute_logits(job.network, weights, job.tokens[name], devices)
            metrics[name] = score_split(split.targets, logits, corpus.labels, split.seen_in_train)
            _write_predictions(folder, name, split, logits, corpus.labels)
    metrics["tfidf"] = preparer.reference(corpus)
    write_json(folder.metrics, metrics | facts)


def _has_one_class(split: Split) -> bool:
    return len(np.unique(split.targets[deciding_rows(split.seen_in_train)])) < 2


def _fit(
    job: Job, pretrained: Weights, folder: RunFolder, devices: Devices
) -> tuple[Weights, dict[str, Any]]:
    config, tuning = job.config, FineTuning(job, pretrained, devices)
    folder.start(job)
    log.info(
        f"Training {config.model.name} on {devices} in {config.model.precision}: "
        f"{config.train.epochs:g} epochs, batch {config.train.batch_size}, "
        f"rate {config.optim.learning_rate:g}."
    )
    result = fit(tuning.task, devices, folder.checkpoints, folder.step_log)
    history = result.history
    return tuning.whole_model(result.weights), {
        "speed": result.work.speed() | {"devices": str(devices)},
        "training": {
            "metric": config.train.metric,
            "steps": history.steps,
            "kept_step": history.best_step or history.steps,
            "dev_curve": history.dev_curve,
        },
    }


def _write_predictions(
    folder: RunFolder, name: str, split: Split, logits: np.ndarray, labels: tuple[str, ...]
) -> None:
    known = {
        "line": split.lines.tolist(),
        "text": split.texts,
        **({"text_pair": split.pairs} if split.pairs else {}),
        "label": [labels[target] for target in split.targets],
        "seen_in_train": split.seen_in_train.tolist(),
    }
    columns = prediction_columns(list(known), labels, probabilities=True)
    predicted = prediction_cells(logits, labels, probabilities=True)
    with open_writer(folder.predictions / f"{name}.csv", columns) as write:
        write([[*row, *cells] for *row, cells in zip(*known.values(), predicted, strict=True)])
