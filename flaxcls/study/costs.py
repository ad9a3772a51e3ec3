"""How long fits and predictions should take."""

import itertools
import time
import timeit
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from flaxcls.models.execution import product
from flaxcls.stages.defaults import default_epochs
from flaxcls.stages.jobs import Job
from flaxcls.stages.networks import frozen_depth
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.starting import starting_weights
from flaxcls.stages.strategies import averaging_rule, objective_at, starts
from flaxcls.stages.task import FineTuning, trains_on_features
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits
from flaxcls.training.runner import Work

_SECONDS_TO_SAMPLE, _TEXTS_TO_SAMPLE = 1.0, 128
_TRAINING_PASSES = 3
_CPU_MATRIX, _ACCELERATOR_MATRIX = 1024, 8192


class Speed(NamedTuple):
    """Seconds for each real token."""

    training: float
    predicting: float


class Estimator:
    """`speed` is given a job and a step. Work that jobs share counts for the first of them."""

    def __init__(self, speed: Callable[[Job, int], Speed]) -> None:
        self._speed = speed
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
        speed = self._speed(job, 0)
        per_token = (speed.training or _TRAINING_PASSES * speed.predicting) * (1 + head)
        steps = max({options.steps, *job.reader.wanted_steps})
        return steps * options.batch_size * length * per_token

    def predict_seconds(self, job: Job, splits: list[str]) -> float:
        return sum(len(job.tokens[split].ids) * self._speed(job, 0).predicting for split in splits)


class Meter:
    """Times a few real steps of each kind of model. Their programs stay in the cache."""

    def __init__(self, preparer: Preparer, devices_for: Callable[[ConfigDict], Devices]) -> None:
        self._preparer, self._devices_for = preparer, devices_for
        self._speeds: dict[Hashable, Speed] = {}

    def __call__(self, job: Job, step: int) -> Speed:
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

    def _measure(self, job: Job, step: int) -> Speed:
        devices, pretrained = self._devices_for(job.config), self._preparer.pretrained(job)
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
            return Speed(0, predicting)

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
        return Speed(steps.work.seconds / steps.work.tokens, predicting)


def matrix_speed(devices: Devices, precision: str) -> float:
    """The operations a second of a large product, which no fit reaches."""
    side = _CPU_MATRIX if devices.platform == "cpu" else _ACCELERATOR_MATRIX
    multiply, matrix = devices.jit(product, static_argnums=0), jnp.ones((side, side), precision)
    seconds = timeit.repeat(
        lambda: multiply("ij,jk->ik", matrix, matrix).block_until_ready(), number=1, repeat=10
    )
    return devices.count * 2 * side**3 / min(seconds)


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
