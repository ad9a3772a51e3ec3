"""Does the stages of a plan that the store lacks."""

import contextlib
import itertools
import statistics
from collections.abc import Iterator, Sequence

import jax

from flaxcls import interruption
from flaxcls.errors import (
    DivergedError,
    ModelUnavailableError,
    OutOfMemoryError,
    UnsuitedError,
    UserError,
)
from flaxcls.evaluation.outcomes import Arm, Outcome
from flaxcls.progress import log
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.stages.preparation import Preparer
from flaxcls.study.folder import StudyFolder
from flaxcls.study.plan import Member, Plan, PlannedArm
from flaxcls.study.workers import Shard, side_by_side
from flaxcls.training.devices import Devices
from flaxcls.training.hosts import Hosts

# What ends one fit, and need not end the others.
CRASHES = (
    jax.errors.JaxRuntimeError,
    MemoryError,
    OutOfMemoryError,
    DivergedError,
    UnsuitedError,
    ModelUnavailableError,
)


def describe_crash(error: BaseException) -> str:
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return f"Training failed: {reason}"


class Runner:
    """Keeps the weights of only those runs that may yet win, unless `keep_weights`."""

    def __init__(
        self, preparer: Preparer, folder: StudyFolder, plans: Sequence[Plan], keep_weights: bool
    ) -> None:
        self._preparer, self._folder, self._store = preparer, folder, folder.store
        self._plans, self._keep_weights = plans, keep_weights
        self._crashes: dict[PlannedArm, str] = {}

    def run(self, shard: Shard) -> None:
        """Does the shard's fits. Those that span equal numbers of devices run side by side."""
        fits = self.fits()[shard.number :: shard.total]
        to_do = [(plan, members) for plan, members in fits if self.pending(members)]
        numbers = itertools.count(1)

        def work(fit: tuple[Plan, list[Member]], devices: Devices) -> None:
            plan, members = fit
            number = next(numbers)
            if pending := self.pending(members):
                where = f"{plan.name}: " * (len(self._plans) > 1)
                names = " | ".join(member.arm.name for member in pending)
                seed = members[0].job.config.seed
                log.info(f"[{number}/{len(to_do)}] {where}{names}, seed {seed}")
                self._complete(plan, pending, devices)

        def span(fit: tuple[Plan, list[Member]]) -> tuple[int | None, str]:
            train = fit[1][0].job.config.train
            return train.devices, train.sharding

        for _, alike in itertools.groupby(to_do, span):
            batch = list(alike)
            side_by_side(work, batch, Devices.for_study(batch[0][1][0].job.config))

    def fits(self) -> list[tuple[Plan, list[Member]]]:
        return [(plan, members) for plan in self._plans for members in plan.fits()]

    def refit(self, plan: Plan, member: Member) -> None:
        """Brings back weights that were not kept."""
        log.info(f"Training {member.arm.name} again, since its weights were not kept.")
        with interruption.deferred():
            devices = Devices.for_study(member.job.config)[0]
            for job, model in self._fit(plan, [member], devices).items():
                model.save(self._store.weights(job))

    def hear_from(self, hosts: Hosts) -> None:
        """Waits for the other hosts, and learns what they have stored and what has failed."""
        arms = [arm for plan in self._plans for arm in plan.arms]
        for crashes in hosts.exchange([self._crashes.get(arm) for arm in arms]):
            self._crashes |= {arm: crash for arm, crash in zip(arms, crashes, strict=True) if crash}
        self._store.refresh()

    def progress(self) -> dict[str, int]:
        """For a shard, which has no report to show failures in."""
        for arm, crash in self._crashes.items():
            raise UserError(f"The arm {arm.name!r} is unfinished. {crash}")
        fits = [members for _, members in self.fits()]
        return {"fits": len(fits), "done": sum(not self.pending(members) for members in fits)}

    def outcome(self, plan: Plan) -> Outcome:
        arms = []
        for arm in plan.arms:
            failure, job = self._failure(arm), arm.jobs[0]
            trials = [] if failure else list(map(self._store.trial, arm.jobs))
            arms.append(Arm(arm.name, arm.settings, job.config, job.corpus, trials, failure))
        for place, skipped in plan.skipped.items():
            arms.insert(place, skipped)
        baseline = plan.baseline
        return Outcome(plan.name, baseline.summary, self._store.reference(baseline.corpus), arms)

    def pending(self, members: list[Member]) -> list[Member]:
        return [
            Member(arm, job)
            for arm, job in members
            if not self._failure(arm)
            and (not self._store.is_done(job) or (self._keep_weights and self.must_fit(job)))
        ]

    def must_fit(self, job: Job) -> bool:
        """Whether having the job's weights takes training."""
        return not (self._store.record(job) and self._folder.has_weights(job))

    def _complete(self, plan: Plan, members: list[Member], devices: Devices) -> None:
        store, to_fit = self._store, [member for member in members if self.must_fit(member.job)]
        for member in members:
            if member not in to_fit:
                with self._surviving([member]):
                    store.predict(member.job, self._folder.load_model(member.job), devices)
        if any(store.record(job) for _, job in to_fit):
            log.info("  Training it again, since its weights were not kept.")
        models = self._fit(plan, to_fit, devices) if to_fit else {}
        wanted = self._worth_keeping()
        for job, model in models.items():
            if store.key(job) in map(store.key, wanted) and not store.weights(job).has_final:
                model.save(store.weights(job))
        store.keep_only_weights_of(self._worth_keeping)

    def _fit(self, plan: Plan, members: list[Member], devices: Devices) -> dict[Job, Model]:
        jobs = [job for _, job in members]
        boards = [self._folder.board(plan.name, arm.name, job) for arm, job in members]
        with self._surviving(members):
            return self._store.fit(jobs, self._preparer.pretrained(jobs[0]), devices, boards)
        return {}

    @contextlib.contextmanager
    def _surviving(self, members: list[Member]) -> Iterator[None]:
        """Keeps the failure of these arms from stopping the others."""
        try:
            yield
        except CRASHES as error:
            # Not stored, since another machine may have the memory.
            self._crashes |= {arm: describe_crash(error) for arm, _ in members}
        for arm, _ in members:
            if failure := self._failure(arm):
                log.warning(f"  {arm.name}: {failure}")

    def _failure(self, arm: PlannedArm) -> str | None:
        for job in arm.jobs:
            if failure := (self._store.record(job) or {}).get("failure"):
                return f"{failure} (seed {job.config.seed})"
        return self._crashes.get(arm)

    def _worth_keeping(self) -> list[Job]:
        if self._keep_weights:
            return [job for plan in self._plans for arm in plan.arms for job in arm.jobs]
        return [job for plan in self._plans for job in self._contenders(plan)]

    def _contenders(self, plan: Plan) -> list[Job]:
        """The best seed so far of the baseline, of the leader on dev and of each unfinished arm."""
        best, means, unfinished = {}, {}, []
        for arm in plan.arms:
            fitted = list(filter(self._store.record, arm.jobs))
            if fitted and not self._failure(arm):
                merits = {job: self._store.dev_merit(job) for job in fitted}
                best[arm] = max(merits, key=merits.__getitem__)
                if len(fitted) < len(arm.jobs):
                    unfinished.append(arm)
                elif merits[best[arm]]:
                    means[arm] = statistics.fmean(merit[0] for merit in merits.values())
        leader = max(means, key=means.__getitem__, default=None)
        return [job for arm, job in best.items() if arm in (plan.arms[0], leader, *unfinished)]
