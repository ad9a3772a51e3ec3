"""What a search's fits will cost, from one measurement of each model and the fits since."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace

from flaxcls.stages.jobs import Job
from flaxcls.stages.preparation import Preparer
from flaxcls.stages.store import Store
from flaxcls.stages.strategies import passes_at
from flaxcls.stages.task import trains_on_features
from flaxcls.study.costs import Estimator, Meter, Speed, matrix_speed
from flaxcls.training.devices import Devices

_BEST_SHARE_OF_PEAK = 0.75
_TOP_LAYER_FOR_ONE_TOKEN = 0.25  # of a whole layer's work: its keys and values
_SECONDS_TO_REPORT = 5


class Prices:
    """In seconds."""

    def __init__(self, preparer: Preparer, store: Store, devices: Devices) -> None:
        self._meter, self._store = Meter(preparer, lambda _: devices), store
        self._matrix_speed = functools.cache(functools.partial(matrix_speed, devices))
        self._measured: dict[Hashable, Job] = {}
        self._expected = self._taken = 0.0

    def of_fit(self, jobs: Sequence[Job]) -> float:
        """Of jobs that share it."""
        return self._estimate(jobs) * (self._taken / self._expected if self._expected else 1)

    def of_closing(self, job: Job) -> float:
        """Scoring the job's model on every held-out set, and writing the reports."""
        predicting = Estimator(self._speed).predict_seconds(job, list(job.corpus.held_out))
        return predicting * max(1, job.config.train.folds) + _SECONDS_TO_REPORT

    def at_least(self, flops: float, precision: str) -> float:
        return flops / (_BEST_SHARE_OF_PEAK * self._matrix_speed(precision))

    def learn(self, jobs: Sequence[Job], seconds: float) -> None:
        """From a whole fit. One that pre-trained is no guide to the others."""
        if jobs[0].reader is None:
            self._expected += self._estimate(jobs)
            self._taken += seconds

    def _estimate(self, jobs: Sequence[Job]) -> float:
        if jobs[0].reader and self._store.has_pretrained(jobs[0]):
            jobs = [replace(job, reader=None) for job in jobs]
        # Only the features' time is measured, and a head's steps may be the larger part.
        longer = jobs[0].steps / self._known(jobs[0]).steps if trains_on_features(jobs[0]) else 1
        return max(1, longer) * Estimator(self._speed).fit_seconds(list(jobs))

    def _known(self, job: Job) -> Job:
        """Measuring a variant would compile it, which is wasted if it proves too dear."""
        kind = job.backbone, job.network.spec.layers, trains_on_features(job)
        return self._measured.setdefault(kind, job)

    def _speed(self, job: Job, step: int) -> Speed:
        known = self._known(job)
        training, predicting = self._meter(known, 0)
        depth = _depth(job) / _depth(known)
        passes = passes_at(job, step) / passes_at(known, 0)
        return Speed(training * depth * passes, predicting * depth)


def _depth(job: Job) -> float:
    reads_one_token = job.network.design.pooling == ("cls",)
    return job.network.spec.layers - (1 - _TOP_LAYER_FOR_ONE_TOKEN) * reads_one_token
