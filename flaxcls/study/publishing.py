"""Writes what a user takes from a study: run folders, the winning recipe, predictions, reports."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from flaxcls.config.building import build_config, input_paths, recipe_source
from flaxcls.config.combinations import uses_unlabelled
from flaxcls.data.outputs import by_output
from flaxcls.data.rows import listing
from flaxcls.evaluation.decisions import as_cells, decide
from flaxcls.evaluation.outcomes import Arm, Outcome
from flaxcls.evaluation.results import find_panels
from flaxcls.files import write_bytes, write_json, write_text
from flaxcls.progress import log
from flaxcls.report.documents import study_document
from flaxcls.report.pages import write_pages
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.stages.prediction import Predicted
from flaxcls.stages.run_folder import WINNER, RunFolder
from flaxcls.stages.scoring import describe_rows, write_held_out, write_scores
from flaxcls.stages.store import Store
from flaxcls.study.folder import StudyFolder, folder_name
from flaxcls.study.plan import Plan


def publish(
    study: StudyFolder,
    plans: Sequence[Plan],
    outcomes: Sequence[Outcome],
    results: dict[str, Any],
    keep_weights: bool,
) -> None:
    """Also notes in `results` where each winner is. results.json comes last, and ends the study."""
    runs: dict[Path, Job] = {}
    files: list[Path] = []
    for plan, outcome in zip(plans, outcomes, strict=True):
        home = study.home(plan.name, len(plans))
        files += _write_predictions(outcome, home / "predictions")
        if winner := plan.winner(results):
            places = {"run": home / WINNER, "recipe": home / "recipe.py"}
            runs[places["run"]] = winner.job
            files.append(places["recipe"])
            write_recipe(winner.arm.config, winner.job, places["recipe"], "study")
            chosen = results["data"][plan.name]["winner"]
            for field, path in places.items():
                chosen[field] = study.place_of(path)
        trained = {arm.name for arm in outcome.arms if arm.trials}
        for arm in plan.arms:
            for job in arm.jobs if keep_weights and arm.name in trained else ():
                runs[home / "runs" / folder_name(arm.name) / f"seed-{job.config.seed}"] = job
    study.replace_files(files)
    _write_runs(study, runs)

    current = {study.store.key(job) for plan in plans for arm in plan.arms for job in arm.jobs}
    if earlier := [
        str(run.path)
        for run, key in study.runs()
        if run.path not in runs and (key not in current or run.path.name == WINNER)
    ]:
        log.warning(f"Left from earlier commands, and no part of this one: {listing(earlier, 5)}.")
    study.store.drop_working_files()
    write_pages(study.path, study_document(outcomes, results))
    write_json(study.results, results)


def _write_runs(study: StudyFolder, runs: dict[Path, Job]) -> None:
    """The folders that `flaxcls train` would have written for these jobs."""
    store = study.store
    outdated = {path: job for path, job in runs.items() if not RunFolder(path).holds(job)}
    for job in outdated.values():  # the only copy may be in a folder that is about to be replaced
        if not store.weights(job).has_final:
            study.load_model(job).save(store.weights(job))
    for path, job in outdated.items():
        write_run(store, job, study.load_model(job), RunFolder(path))
    for job in outdated.values():  # only now, since arms may share their weights
        store.weights(job).drop_all()


def write_run(store: Store, job: Job, model: Model, run: RunFolder) -> None:
    trial = store.trial(job)
    run.clear()
    run.start(job)
    write_bytes(run.step_log, store.step_log(job).read_bytes())
    model.save(run.checkpoints)
    write_scores(run, job.config, job.corpus, trial, store.reference(job.corpus))


def write_recipe(given: ConfigDict, job: Job, path: Path, kind: str) -> None:
    """What was left unset stays unset, so that the recipe adapts to other data."""
    used = job.config
    chosen = {"seed": used.seed, "data.train": used.data.train, "model.name": used.model.name}
    config = build_config(given, chosen, input_paths(used))
    if not uses_unlabelled(config):  # it was there for other arms
        config.data.unlabeled = None
    write_text(path, recipe_source(config, f"A {kind}'s winner, for `flaxcls train --config`."))


def _write_predictions(outcome: Outcome, folder: Path) -> list[Path]:
    """For each held-out set, its rows with a column of predictions for each arm and seed."""
    paths = []
    for name in outcome.sets:
        for number, panel in enumerate(find_panels(outcome, name), 1):
            corpus, predict = panel.arms[0].corpus, functools.partial(_answers, panel.arms, name)
            header = list(describe_rows(corpus.outputs, corpus.splits[name]))
            header += [column.name for column in predict(slice(0))]
            paths.append(folder / (f"{name}.csv" if number == 1 else f"{name}.{number}.csv"))
            write_held_out(paths[-1], corpus, name, header, predict)
    return paths


def _answers(arms: Sequence[Arm], split: str, rows: slice) -> Iterator[Predicted]:
    outputs = arms[0].corpus.outputs
    for arm in arms:
        for trial in arm.trials:
            for output, logits in by_output(outputs, trial.logits[split][rows]):
                title = f"{arm.name}, seed {trial.seed}" + f", {output.name}" * (len(outputs) > 1)
                yield Predicted(title, output, as_cells(output, decide(output, logits)))
