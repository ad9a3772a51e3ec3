"""Writes what a user takes from a study: run folders, the winning recipe and predictions."""

import shutil
from pathlib import Path

import numpy as np

from flaxcls.config.building import build_config, recipe_source
from flaxcls.evaluation.outcomes import Outcome
from flaxcls.evaluation.results import find_panels
from flaxcls.files import write_text
from flaxcls.report.writers import open_writer
from flaxcls.stages.preparation import Job
from flaxcls.stages.run_folder import RunFolder
from flaxcls.stages.scoring import describe_rows, write_scores
from flaxcls.study.folder import StudyFolder
from flaxcls.study.plan import Member


def write_run(study: StudyFolder, job: Job, path: Path) -> None:
    """The folder that `flaxcls train` would have written for this job."""
    run, store = RunFolder(path), study.store
    if run.holds(job):
        return
    weights, trial = study.load_weights(job), store.trial(job)
    run.clear()
    run.start(job)
    shutil.copyfile(store.step_log(job), run.step_log)
    run.checkpoints.save_final(weights, trial.facts)
    write_scores(run, job, trial, store.reference(job.corpus))


def write_recipe(winner: Member, path: Path) -> None:
    """What the study left unset stays unset, so that the recipe adapts to other data."""
    used = winner.job.config
    chosen = {"seed": used.seed, "data.train": used.data.train, "model.name": used.model.name}
    config = build_config(winner.arm.config, chosen)
    write_text(path, recipe_source(config, "A study's winner, for `flaxcls train --config`."))


def write_predictions(outcome: Outcome, folder: Path) -> None:
    """For each held-out set, its rows with a column of predictions for each arm and seed."""
    for name in outcome.sets:
        for number, panel in enumerate(find_panels(outcome, name), 1):
            corpus = panel.arms[0].corpus
            labels = np.array(corpus.labels, object)
            columns = describe_rows(corpus.splits[name], corpus.labels) | {
                f"{arm.name}, seed {trial.seed}": labels[trial.logits[name].argmax(axis=1)].tolist()
                for arm in panel.arms
                for trial in arm.trials
            }
            path = folder / (f"{name}.csv" if number == 1 else f"{name}.{number}.csv")
            with open_writer(path, list(columns)) as write:
                write(list(map(list, zip(*columns.values(), strict=True))))
