"""Runs a study from its plan to its report."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from flaxcls.config.building import ConfigSource
from flaxcls.config.studies import build_study
from flaxcls.data.tables import Source
from flaxcls.errors import UserError
from flaxcls.evaluation.results import tabulate
from flaxcls.files import write_json
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.report.documents import study_document
from flaxcls.report.pages import write_pages
from flaxcls.stages.preparation import Preparer
from flaxcls.study.folder import StudyFolder, folder_name
from flaxcls.study.forecast import forecast
from flaxcls.study.plan import Member, Plan, make_plans
from flaxcls.study.publishing import write_predictions, write_recipe, write_run
from flaxcls.study.running import Runner
from flaxcls.training.sharding import Devices


def ablate(
    data: Source | Sequence[Source] | None = None,
    *,
    workdir: str | os.PathLike[str],
    study: ConfigSource = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | None = None,
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
    keep_weights: bool = False,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Trains whatever `workdir` lacks of a study, and returns what its results.json holds.

    `study` is a name, a path, a config or a mapping; `vary` is a grid, baseline values first.
    `data` may be a list of data sets. With `dry_run`, returns the stages and their expected time.
    """
    design, folder, preparer = build_study(study, vary, seeds), StudyFolder(workdir), Preparer()
    folder.check_is_ours()
    plans = make_plans(preparer, data, design, config, overrides)
    for plan in plans:
        _introduce(plan)
    pending = [job for plan in plans for arm in plan.arms for job in arm.jobs]
    for job in {
        job.backbone: job for job in pending[::-1] if not folder.store.is_done(job)
    }.values():
        preparer.pretrained(job)  # unreadable weights must stop the study now, not in an hour
    if dry_run:
        return forecast(preparer, folder, plans)

    folder.claim()
    folder.results.unlink(missing_ok=True)  # no stale winner is used while this is unfinished
    log.info(f"{len(design.arms)} arms x {design.seeds} seeds on {Devices()}.")
    runner = Runner(preparer, folder, plans, keep_weights)
    for plan in plans:
        runner.run(plan)
    while True:  # a refit on other hardware can shift the scores, so they are taken again
        outcomes = list(map(runner.outcome, plans))
        results = tabulate(outcomes)
        kept = [_runs_to_keep(plan, results["data"][plan.name], keep_weights) for plan in plans]
        missing = [
            (plan, member)
            for plan, runs in zip(plans, kept, strict=True)
            for member in runs.values()
            if not folder.has_weights(member.job)
        ]
        if not missing:
            break
        for plan, member in missing:
            runner.refit(plan, member)

    for plan, outcome, runs in zip(plans, outcomes, kept, strict=True):
        home = folder.home(plan.name, len(plans))
        write_predictions(outcome, home / "predictions")
        for name, member in runs.items():
            write_run(folder, member.job, home / name)
            folder.store.drop_weights(member.job)
        if winner := results["data"][plan.name]["winner"]:
            write_recipe(runs["winner"], home / "recipe.py")
            for field, name in (("run", "winner"), ("recipe", "recipe.py")):
                winner[field] = (home / name).relative_to(folder.path).as_posix()
    folder.store.keep_only_weights_of([])
    folder.store.drop_unfinished()
    write_pages(folder.path, study_document(outcomes, results))
    write_json(folder.results, results)
    if not any(arm.trials for outcome in outcomes for arm in outcome.arms):
        raise UserError(f"Every arm failed. The baseline: {outcomes[0].arms[0].failure}")
    return results


def _introduce(plan: Plan) -> None:
    log.info(describe_data(plan.baseline.summary))
    for name, twin in plan.repeats().items():
        log.warning(f"The arm {name!r} changes nothing on this data: it equals {twin!r}.")


def _runs_to_keep(plan: Plan, results: dict[str, Any], everything: bool) -> dict[str, Member]:
    """By the name of their folders."""
    runs, winner = {}, results["winner"]
    for arm, facts in zip(plan.arms, results["arms"], strict=True):
        for job in () if facts["failure"] else arm.jobs:
            if winner and (winner["name"], winner["seed"]) == (arm.name, job.config.seed):
                runs["winner"] = Member(arm, job)
            if everything:
                runs[f"runs/{folder_name(arm.name)}/seed-{job.config.seed}"] = Member(arm, job)
    return runs
