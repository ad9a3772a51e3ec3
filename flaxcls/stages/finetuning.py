"""Trains one run into its folder."""

import os
from collections.abc import Mapping
from typing import Any

from flaxcls.config.building import ConfigSource, build_config
from flaxcls.data.tables import Source
from flaxcls.errors import DivergedError
from flaxcls.evaluation.outcomes import Trial
from flaxcls.evaluation.reference import describe_defeat, predict_reference
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.stages.classifier import Classifier
from flaxcls.stages.fitting import Model, checked_job, fit_together, predict_split, read_losses
from flaxcls.stages.preparation import Job, Preparer
from flaxcls.stages.run_folder import RunFolder
from flaxcls.stages.scoring import write_scores
from flaxcls.training.journal import Journal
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
    settings, preparer, folder = build_config(config, overrides), Preparer(), RunFolder(workdir)
    folder.check_is_ours()
    job = checked_job(preparer, data, settings)
    folder.check_free_for(job)
    log.info(describe_data(job.summary))
    if folder.metrics.exists():
        log.info(f"{folder.path} is already trained.")
    else:
        weights, facts = _final_model(preparer, job, folder)
        logits = {name: predict_split(job, weights, name) for name in job.corpus.held_out}
        losses = read_losses(folder.step_log)
        trial = Trial(job.config.seed, facts, logits, losses)
        write_scores(folder, job, trial, predict_reference(job.corpus))
    classifier = Classifier(workdir)
    if defeat := describe_defeat(classifier.metrics):
        log.warning(defeat)
    return classifier


def _final_model(preparer: Preparer, job: Job, folder: RunFolder) -> Model:
    checkpoints = folder.checkpoints
    if facts := checkpoints.final_facts():
        model = Model(checkpoints.load_final(), facts)
    else:
        model = _fit(preparer, job, folder)
        checkpoints.save_final(*model)
    checkpoints.drop_latest()
    return model


def _fit(preparer: Preparer, job: Job, folder: RunFolder) -> Model:
    config, pretrained = job.config, preparer.pretrained(job)
    folder.start(job)
    log.info(
        f"Training {config.model.name} on {Devices()} in {config.model.precision}: "
        f"{config.train.epochs:g} epochs, batch {config.train.batch_size}, "
        f"rate {config.optim.learning_rate:g}."
    )
    journal = Journal(folder.step_log, [folder.tensorboard])
    (model,) = fit_together([job], pretrained, folder.checkpoints, journal)
    if isinstance(model, DivergedError):
        kept = f" The checkpoint of step {model.saved_step} is intact." if model.saved_step else ""
        raise DivergedError(
            f"{model}{kept} Try a lower --config.optim.learning_rate, in a new work folder."
        )
    return model
