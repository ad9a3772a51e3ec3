"""Gives the winner its thresholds and its refit with dev, and only then scores it on test."""

import contextlib
import math

import numpy as np

from flaxcls.config.building import build_config
from flaxcls.config.studies import Settings
from flaxcls.evaluation.ranking import Contest, Ranker
from flaxcls.progress import log
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.study.publishing import write_recipe, write_run
from flaxcls.study.running import CRASHES
from flaxcls.study.search.budget import OutOfTimeError, deadline
from flaxcls.study.search.knobs import wants_thresholds
from flaxcls.study.search.reserves import Reserves
from flaxcls.study.search.workshop import Workshop

_THRESHOLDS, _REFIT = {"decision.thresholds": True}, {"train.refit": True}
_DEV_WORTH_A_REFIT = 0.03  # of train's rows
_OVERRUN_FOR_A_REFIT = 0.04  # of the budget, since one that is stopped is wasted


def refit_length(workshop: Workshop, settings: Settings) -> float:
    """As a multiple of a plain fit; 0 if there is to be none."""
    share = len(workshop.corpus.splits["dev"]) / len(workshop.corpus.splits["train"])
    is_wanted = share >= _DEV_WORTH_A_REFIT and not workshop.config.train.folds
    return (1 + share) * (is_wanted and workshop.suits(settings | _REFIT))


def finish(workshop: Workshop, settings: Settings, metric: str, reserves: Reserves) -> Settings:
    """Writes the winner's run and recipe, and returns its settings."""
    store, folder = workshop.store, workshop.folder
    if _thresholds_help(workshop, settings, metric):
        settings = settings | _THRESHOLDS
    first = workshop.job(settings)
    if (model := _stored_model(workshop, first)) is None:
        log.info("Training the winner again, since its weights were not kept.")
        model = workshop.fit([first], math.inf)[first]
        model.save(store.weights(first))
    if reserves.refit and (refitted := _refitted(workshop, settings, model, reserves)):
        settings, model = settings | _REFIT, refitted

    job = workshop.whole_job(settings)
    if not folder.winner.holds(job):
        if not store.weights(job).has_final:  # the only copy may be the one about to be replaced
            model.save(store.weights(job))
        store.predict(job, model, workshop.devices)
        write_run(store, job, model, folder.winner)
    write_recipe(build_config(workshop.config, settings), job, folder.recipe, "search")
    # A larger budget may choose it again, and then needs its weights from before the refit.
    store.drop_working_files(but_for=[first] * (store.key(first) != store.key(job)))
    return settings


def _thresholds_help(workshop: Workshop, settings: Settings, metric: str) -> bool:
    if not (wants_thresholds(workshop.job(settings)) and workshop.suits(settings | _THRESHOLDS)):
        return False
    jobs = [workshop.job(own) for own in (settings, settings | _THRESHOLDS)]
    logits = np.stack([workshop.store.trial(job).logits["dev"] for job in jobs])
    return Ranker(metric).standings([Contest(jobs[0].corpus, "dev", logits)])[1].beats_first


def _refitted(
    workshop: Workshop, settings: Settings, first: Model, reserves: Reserves
) -> Model | None:
    """None if time is short, or if it has gone wrong."""
    plain, job = workshop.job(settings), workshop.whole_job(settings | _REFIT)
    model, training = _stored_model(workshop, job), first.facts["training"]
    length = reserves.refit * training["kept_step"] / training["planned_steps"]
    if model is None and length * workshop.prices.of_fit([plain]) <= reserves.until_closing:
        seconds = reserves.until_closing + _OVERRUN_FOR_A_REFIT * reserves.budget.total
        pretrained = workshop.preparer.pretrained(job)
        with contextlib.suppress(OutOfTimeError, *CRASHES), deadline(seconds):
            model = workshop.store.refit(job, first, pretrained, workshop.devices)
    if model is None:
        return None
    # No dev set watched it. If it is no better even on rows that it has seen, it has collapsed.
    ranker, dev = Ranker(job.config.train.metric, with_loss=True), job.tokens["dev"]
    before, after = (
        ranker.judge(job.corpus, "dev", own.answer(job, dev, workshop.devices)).log_error
        for own in (first, model)
    )
    return model if after <= before else None


def _stored_model(workshop: Workshop, job: Job) -> Model | None:
    store, winner = workshop.store, workshop.folder.winner
    if not store.record(job):
        return None
    if store.weights(job).has_final:
        return Model.load(store.weights(job))
    is_there = winner.metrics.exists() and winner.read_manifest()["model_key"] == store.key(job)
    return Model.load(winner.checkpoints) if is_there else None
