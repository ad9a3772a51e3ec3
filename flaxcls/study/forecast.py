"""A dry run: the stages of a study, which are shared or done, and how long the rest should take."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from flaxcls.evaluation.results import tabulate
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.store import Store
from flaxcls.study.costs import Estimator, Meter
from flaxcls.study.plan import Member, Plan
from flaxcls.study.running import Runner
from flaxcls.training.devices import Devices
from flaxcls.training.hosts import Hosts


def forecast(
    preparer: Preparer, store: Store, runner: Runner, plans: Sequence[Plan]
) -> dict[str, Any]:
    timer = Estimator(Meter(preparer, lambda config: Devices.for_study(config)[0]))
    stages: list[dict[str, Any]] = [
        {"data": plan.name} | stage
        for plan in plans
        for stage in _stages(plan, store, runner, timer)
    ]
    fits = sum(stage["to_do"] for stage in stages if stage["stage"] == "fit")
    at_once = len(Devices.for_study(plans[0].baseline.config)) * Hosts.everyone().count
    rounds = math.ceil(fits / at_once) / fits if fits else 1
    return {"stages": stages, "seconds": rounds * sum(stage["seconds"] for stage in stages)}


def _stages(plan: Plan, store: Store, runner: Runner, timer: Estimator) -> Iterator[dict[str, Any]]:
    def stage(name: str, arms: list[str], count: int, to_do: int, seconds: float = 0) -> Any:
        return {"stage": name, "arms": arms, "count": count, "to_do": to_do, "seconds": seconds}

    for name, product in (
        ("read", lambda job: job.corpus.fingerprint),
        ("tokenise", lambda job: tuple(tokens.fingerprint for tokens in job.tokens.values())),
    ):
        sharing: dict[Hashable, list[str]] = {}
        for arm in plan.arms:
            sharing.setdefault(product(arm.jobs[0]), []).append(arm.name)
        yield from (stage(name, arms, 1, 0) for arms in sharing.values())
    everyone = [arm.name for arm in plan.arms]
    yield stage("TF-IDF", everyone, 1, int(not store.has_reference(plan.baseline.corpus)))

    def sharers(members: list[Member]) -> list[str]:
        return [arm.name for arm, _ in members]

    for names, group in itertools.groupby(plan.fits(), sharers):
        fits = list(group)
        pending = [[job for _, job in runner.pending(members)] for members in fits]
        to_fit = list(filter(None, (list(filter(runner.must_fit, jobs)) for jobs in pending)))
        yield stage("fit", names, len(fits), len(to_fit), sum(map(timer.fit_seconds, to_fit)))
        jobs = list(itertools.chain(*pending))
        seconds = sum(timer.predict_seconds(job, store.unpredicted(job)) for job in jobs)
        yield stage("predict", names, sum(map(len, fits)), len(jobs), seconds)

    # Which run wins, and so whether its weights are at hand, is known only once all are scored.
    if store.has_reference(plan.baseline.corpus) and not any(map(runner.pending, plan.fits())):
        winner = plan.winner(tabulate([runner.outcome(plan)]))
        if winner and runner.must_fit(winner.job):
            yield stage("fit", [winner.arm.name], 1, 1, timer.fit_seconds([winner.job]))
