"""A dry run: the stages of a study, which are shared or done, and how long the rest should take."""

import itertools
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from flaxcls.evaluation.results import tabulate
from flaxcls.stages.defaults import default_epochs
from flaxcls.stages.jobs import Job
from flaxcls.stages.networks import frozen_depth
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.starting import starting_weights
from flaxcls.stages.store import Store
from flaxcls.stages.strategies import averaging_rule, objective_at, starts
from flaxcls.stages.task import FineTuning, trains_on_features
from flaxcls.study.plan import Member, Plan
from flaxcls.study.running import Runner
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.hosts import Hosts
from flaxcls.training.inference import compute_logits
from flaxcls.training.runner import Work

_SECONDS_TO_SAMPLE, _TEXTS_TO_SAMPLE = 1.0, 128
_TRAINING_PASSES = 3


def forecast(
    preparer: Preparer, store: Store, runner: Runner, plans: Sequence[Plan]
) -> dict[str, Any]:
    timer = _Timer(preparer)
    stages: list[dict[str, Any]] = [
        {"data": plan.name} | stage
        for plan in plans
        for stage in _stages(plan, store, runner, timer)
    ]
    fits = sum(stage["to_do"] for stage in stages if stage["stage"] == "fit")
    at_once = len(Devices.for_study(plans[0].baseline.config)) * Hosts.everyone().count
    rounds = math.ceil(fits / at_once) / fits if fits else 1
    return {"stages": stages, "seconds": rounds * sum(stage["seconds"] for stage in stages)}


def _stages(plan: Plan, store: Store, runner: Runner, timer: "_Timer") -> Iterator[dict[str, Any]]:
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


def _fits_worth(job: Job) -> float:
    """The work of its audit, teachers and students, as a multiple of a plain fit's."""
    config, rows = job.config, len(job.corpus.splits["train"])
    pool, rounds = len(job.supplies.unlabelled or ()), config.self_train.rounds

    def student(more_rows: float, epochs: float | None) -> float:
        total = rows + round(more_rows)
        epochs = epochs or default_epochs(config, job.network.design, job.corpus.outputs, total)
        return total * epochs / (rows * config.train.epochs)

    own = 1 + sum(len(split) for split, *_ in job.supplies.labelled) / rows
    taken = (pool * config.self_train.share * (n + 1) / rounds for n in range(rounds))
    worth = own * (job.teacher is None) + sum(student(n, config.self_train.epochs) for n in taken)
    worth += student(pool, config.distill.epochs) if config.distill.teacher else 0
    return worth + config.audit.drop * (config.audit.folds - 1)


class _Speed(NamedTuple):
    """Seconds for each real token."""

    training: float
    predicting: float


class _Timer:
    """Times a few real steps of each kind of model. Their programs stay in the cache."""

    def __init__(self, preparer: Preparer) -> None:
        self._preparer = preparer
        self._speeds: dict[Hashable, _Speed] = {}
        self._readers: set[Hashable] = set()
        self._precomputed: dict[Hashable, Job] = {}

    def fit_seconds(self, jobs: list[Job]) -> float:
        """If early stopping does not end it sooner, and no earlier stage is stored."""
        job = jobs[0]
        train, dev = job.tokens["train"], ["dev"] * ("dev" in job.tokens)
        earlier = sum(self.fit_seconds([parent.job]) for parent in job.parents)
        options, earlier = job.config.train, earlier + self._pretraining_seconds(job)
        rounds = max(1, options.folds - 1) + sum(each.config.train.refit for each in jobs)
        rounds *= _fits_worth(job)
        if trains_on_features(job):  # once for all, and the head costs little
            is_first = self._precomputed.setdefault((train, job.network), job) is job
            return earlier + is_first * rounds * self.predict_seconds(job, ["train", *dev])
        tokens = options.epochs * int(job.sampler(train).bounds.sum()) / job.steps
        phases = sorted({0, *starts(job).values(), job.steps})
        steps = sum(
            (stop - start) * tokens * self._speed(job, start).training
            for start, stop in itertools.pairwise(phases)
        )
        reviews = -(-job.steps // job.eval_every) * len(set(map(averaging_rule, jobs)))
        return earlier + rounds * (steps + reviews * self.predict_seconds(job, dev))

    def _pretraining_seconds(self, job: Job) -> float:
        """Once for all who share it. A step costs about a classifier's, and the word table's."""
        if job.reader is None or job.reader in self._readers:
            return 0
        self._readers.add(job.reader)
        options, spec = job.config.pretrain, job.network.spec
        length = min(options.max_length, job.tokens["train"].lengths.mean())
        head = options.mask_rate * spec.vocabulary / (12 * spec.width * spec.layers)
        speed = self._speed(job)
        per_token = (speed.training or _TRAINING_PASSES * speed.predicting) * (1 + head)
        return max(job.reader.wanted_steps) * options.batch_size * length * per_token

    def predict_seconds(self, job: Job, splits: list[str]) -> float:
        return sum(len(job.tokens[split].ids) * self._speed(job).predicting for split in splits)

    def _speed(self, job: Job, step: int = 0) -> _Speed:
        config, lengths = job.config, job.tokens["train"].lengths
        kind = (
            objective_at(job, job.network, step),
            trains_on_features(job),
            frozen_depth(config, job.network.spec),
            config.train.batch_size,
            config.train.accumulation,
            config.train.devices,
            config.train.sharding,
            int(lengths.mean()).bit_length(),
        )
        if kind not in self._speeds:
            self._speeds[kind] = self._measure(job, step)
        return self._speeds[kind]

    def _measure(self, job: Job, step: int) -> _Speed:
        devices, pretrained = Devices.for_study(job.config)[0], self._preparer.pretrained(job)
        network, split = (
            with_fused_attention(job.network, job.config, devices),
            job.corpus.splits["train"],
        )
        pairs = split.pairs and split.pairs[:_TEXTS_TO_SAMPLE]
        tokens = job.tokenizer.encode(split.texts[:_TEXTS_TO_SAMPLE], pairs)
        weights = devices.place(starting_weights(job, pretrained, [], job.supervision()))
        compute_logits(network, weights, tokens, devices)
        started = time.perf_counter()
        compute_logits(network, weights, tokens, devices)
        predicting = (time.perf_counter() - started) / len(tokens.ids)
        if trains_on_features(job):
            return _Speed(0, predicting)

        # At rate 0 the work is the same, and no arm can diverge.
        task = FineTuning([job], pretrained, [], devices).task
        still = task.constants.optimizer_numbers._replace(
            learning_rate=np.float32(0), head_learning_rate=np.float32(0)
        )
        constants, objective = task.constants, task.objective_at(step)
        constants = constants._replace(optimizer_numbers=still)
        task = replace(task, constants=constants, objective_at=lambda _: objective)
        steps, batch = task.start(devices), next(task.batches(step))
        with devices.reusing_memory():
            list(steps.run([batch]))  # compiles, and faults the memory in
            steps.work = Work()
            while steps.work.seconds < _SECONDS_TO_SAMPLE:
                list(steps.run([batch]))
        return _Speed(steps.work.seconds / steps.work.tokens, predicting)
