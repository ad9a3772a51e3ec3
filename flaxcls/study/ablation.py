"""Runs a study from its plan to its report."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from flaxcls.config.building import ConfigSource
from flaxcls.config.studies import build_study
from flaxcls.config.values import parse_place
from flaxcls.data.rows import listing
from flaxcls.data.tables import Source
from flaxcls.errors import UserError
from flaxcls.evaluation.outcomes import Outcome
from flaxcls.evaluation.results import tabulate
from flaxcls.files import read_json
from flaxcls.progress import log
from flaxcls.report.data import describe_data
from flaxcls.stages.preparation import Preparer
from flaxcls.study.folder import StudyFolder
from flaxcls.study.forecast import forecast
from flaxcls.study.plan import Plan, make_plans
from flaxcls.study.publishing import publish
from flaxcls.study.running import Runner
from flaxcls.study.workers import Shard
from flaxcls.training.devices import Devices
from flaxcls.training.hosts import Hosts, together


@together()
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
    shard: str | None = None,
) -> dict[str, Any]:
    """Trains whatever `workdir` lacks of a study, and returns what its results.json holds.

    `study` is a name, a path, a config or a mapping; `vary` is a grid, baseline values first.
    `data` may be a list of data sets. With `dry_run`, returns the stages and their expected time.
    With `shard`, such as "0/4", trains only that share and returns how many fits all shards have
    `done`, of how many `fits`.
    """
    design, folder, preparer = build_study(study, vary, seeds), StudyFolder(workdir), Preparer()
    share, hosts = Shard(*parse_place(shard, "--shard")) if shard else Shard(), Hosts.everyone()
    if shard and dry_run:
        raise UserError("A dry run covers the whole study. Leave out --shard.")
    hosts.on_leader(folder.check_is_ours)
    plans = make_plans(preparer, data, design, config, overrides)
    jobs = [job for plan in plans for arm in plan.arms for job in arm.jobs]
    folder.check_spares([config, study], jobs)
    for plan in plans:
        _introduce(plan)
    folder.store.refresh()
    unfinished = {job.backbone: job for job in reversed(jobs) if not folder.store.is_done(job)}
    for job in unfinished.values():
        preparer.pretrained(job)  # unreadable weights must stop the study now, not in an hour
    runner = Runner(preparer, folder, plans, keep_weights)
    if dry_run:
        return forecast(preparer, folder.store, runner, plans)

    def conclude() -> None:
        outcomes, results = _conclude(runner, plans)
        claim.check()
        publish(folder, plans, outcomes, results, keep_weights)
        if not any(arm.trials for outcome in outcomes for arm in outcome.arms):
            raise UserError(f"Every arm failed. The baseline: {outcomes[0].arms[0].failure}")

    hosts.require_same(list(map(folder.store.key, jobs)), "their data, models or settings")
    with hosts.claiming(folder.path, f"-{share.number}-of-{share.total}" if shard else "") as claim:
        hosts.on_leader(folder.begin)
        folder.store.refresh()  # a command that has just ended may have added to it
        log.info(f"{len(design.arms)} arms x {design.seeds} seeds on {Devices()}.")
        with hosts.apart():
            runner.run(share.among(hosts))
        runner.hear_from(hosts)
        if shard:
            return runner.progress()
        hosts.on_leader(conclude)
        return hosts.on_leader(lambda: read_json(folder.results))


def _introduce(plan: Plan) -> None:
    log.info(describe_data(plan.baseline.summary))
    for arm in plan.skipped.values():
        log.warning(f"{arm.name}: {arm.failure}")
    for name, twin in plan.repeats().items():
        log.warning(f"The arm {name!r} changes nothing on this data: it equals {twin!r}.")
    devs = {arm.name: arm.jobs[0].corpus.splits.get("dev") for arm in plan.arms}
    lines = {name: dev and dev.lines.tolist() for name, dev in devs.items()}
    if others := [name for name in lines if lines[name] != lines[plan.arms[0].name]]:
        log.warning(
            f"With other dev rows than the baseline's, these cannot win: {listing(others)}."
        )


def _conclude(runner: Runner, plans: Sequence[Plan]) -> tuple[list[Outcome], dict[str, Any]]:
    """The results, with every winner's weights at hand."""
    outcomes = list(map(runner.outcome, plans))
    results = tabulate(outcomes)
    for plan in plans:
        if (winner := plan.winner(results)) and runner.must_fit(winner.job):
            runner.refit(plan, winner)
            return _conclude(runner, plans)  # on other hardware, a refit can shift the scores
    return outcomes, results
