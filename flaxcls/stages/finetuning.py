"""Trains one run into its folder."""

import os
from collections.abc import Mapping
from typing import Any

from flaxcls import interruption
from flaxcls.claims import Claim
from flaxcls.config.building import ConfigSource, build_config, flatten
from flaxcls.config.combinations import UNLABELLED_USERS, require, uses_unlabelled
from flaxcls.data.tables import Source
from flaxcls.data.tokens import backend_of
from flaxcls.errors import DivergedError
from flaxcls.evaluation.outcomes import Trial
from flaxcls.evaluation.reference import describe_defeat, predict_reference
from flaxcls.models.weights import Weights
from flaxcls.paths import remove
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.stages.checking import checked_job
from flaxcls.stages.classifier import Classifier
from flaxcls.stages.deciding import decided
from flaxcls.stages.fitting import Fitter, read_losses
from flaxcls.stages.jobs import Job
from flaxcls.stages.keys import model_key
from flaxcls.stages.model import Model
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.run_folder import RunFolder
from flaxcls.stages.scoring import write_scores
from flaxcls.training.devices import Devices
from flaxcls.training.hosts import together
from flaxcls.training.journal import FileJournal
from flaxcls.training.loop import Records


@together()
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
    devices = Devices.for_run(settings)
    devices.hosts.on_leader(folder.check_is_ours)
    # A study may give it to arms that do not use it.
    require(settings, {"data.unlabeled": (uses_unlabelled(settings), UNLABELLED_USERS)})
    return train_job(preparer, checked_job(preparer, data, settings, devices), folder, devices)


def train_job(preparer: Preparer, job: Job, folder: RunFolder, devices: Devices) -> Classifier:
    hosts = devices.hosts
    hosts.on_leader(folder.check_is_ours)
    hosts.require_same(job.corpus.fingerprint, "their data")
    hosts.require_same([model_key(job), flatten(job.config.train)], "their model or settings")
    hosts.on_leader(lambda: folder.check_free_for(job))
    log.info(describe_data(job.summary))
    if hosts.on_leader(folder.metrics.exists):
        log.info(f"{folder.path} is already trained.")
    else:
        with hosts.claiming(folder.path) as claim:
            hosts.on_leader(lambda: folder.check_free_for(job))  # it may have changed meanwhile
            _finish(preparer, job, folder, devices, claim)
    classifier = Classifier(folder.path)
    if hosts.leads and (defeat := describe_defeat(classifier.metrics)):
        log.warning(defeat)
    return classifier


def _finish(
    preparer: Preparer, job: Job, folder: RunFolder, devices: Devices, claim: Claim
) -> None:
    checkpoints, hosts = folder.checkpoints, devices.hosts
    if hosts.on_leader(lambda: checkpoints.has_final):
        model = Model.load(checkpoints)
    else:
        backend_of.cache_clear()  # the texts are encoded, and XLM-R's tokenizer holds 0.5 GB
        model = _fit(job, preparer.pretrained(job), folder, devices, claim)
    hosts.on_leader(checkpoints.drop_latest)
    hosts.on_leader(lambda: remove(folder.stages))
    logits = {name: model.predict(job, name, devices) for name in job.scored_splits}

    def write() -> None:
        trial = Trial(job.config.seed, model.facts, logits, read_losses(folder.step_log))
        reference = predict_reference(job.corpus)
        claim.check()
        write_scores(
            folder, job.config, job.corpus, decided(trial, job.corpus, job.config), reference
        )

    hosts.on_leader(write)


def _fit(job: Job, pretrained: Weights, folder: RunFolder, devices: Devices, claim: Claim) -> Model:
    config = job.config
    devices.hosts.on_leader(lambda: folder.start(job))
    log.info(
        f"Training {config.model.name} on {devices} in {config.model.precision}: "
        f"{config.train.epochs:g} epochs, batch {config.train.batch_size}, "
        f"rate {config.optim.learning_rate:g}."
    )
    journal = FileJournal(folder.step_log, [folder.tensorboard])
    records = Records(folder.checkpoints, journal, claim, folder.stages)
    with interruption.deferred():
        (model,) = Fitter(pretrained, devices, records).fit_together([job])
        if isinstance(model, Model):
            devices.hosts.on_leader(lambda: model.save(folder.checkpoints))
            return model
    kept = f" The checkpoint of step {model.saved_step} is intact." if model.saved_step else ""
    raise DivergedError(
        f"{model}{kept} Try a lower --config.optim.learning_rate, in a new work folder."
    )
