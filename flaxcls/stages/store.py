"""Results of stages, kept under their keys. Each is a whole file or folder, or absent."""

import functools
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flaxcls.data.corpus import Corpus
from flaxcls.errors import DivergedError
from flaxcls.evaluation.outcomes import Trial
from flaxcls.evaluation.reference import predict_reference
from flaxcls.files import read_json, replacing, write_json
from flaxcls.models.weights import Weights
from flaxcls.stages import keys
from flaxcls.stages.fitting import Model, fit_together, predict_split, read_losses
from flaxcls.stages.preparation import Job
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.journal import Journal

# A fit that is cut short within this many seconds starts again: saving would cost more.
_SECONDS_WORTH_SAVING = 60


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.key = functools.cache(keys.model_key)

    def record(self, job: Job) -> dict[str, Any] | None:
        """The facts of the job's fit, or its `failure`; None if it has not been fitted."""
        path = self._record(job)
        return read_json(path) if path.exists() else None

    def is_done(self, job: Job) -> bool:
        record = self.record(job)
        return record is not None and ("failure" in record or not self.unpredicted(job))

    def unpredicted(self, job: Job) -> list[str]:
        return [split for split in job.corpus.held_out if not self._logits(job, split).exists()]

    def trial(self, job: Job) -> Trial:
        logits = {split: np.load(self._logits(job, split)) for split in job.corpus.held_out}
        losses = read_losses(self.step_log(job))
        return Trial(job.config.seed, read_json(self._record(job)), logits, losses)

    def step_log(self, job: Job) -> Path:
        return self._folder / "steps" / f"{self.key(job)}.jsonl"

    def fit(
        self, jobs: Sequence[Job], pretrained: Weights, boards: Sequence[Path]
    ) -> dict[Job, Model]:
        """Fits jobs of one `fit_key` together, and stores all but their weights."""
        scratch = self._folder / "unfinished" / keys.group_key(list(map(self.key, jobs)))
        journal = Journal(scratch / "steps.jsonl", boards, quiet=True)
        checkpoints, models = Checkpoints(scratch), {}
        results = fit_together(jobs, pretrained, checkpoints, journal, _SECONDS_WORTH_SAVING)
        for path in {self._logits(job, split) for job in jobs for split in job.corpus.held_out}:
            path.unlink(missing_ok=True)  # an earlier fit on other hardware rounded differently
        for job, result in zip(jobs, results, strict=True):
            try:
                if isinstance(result, DivergedError):
                    raise result
                self.predict(job, result.weights)
            except DivergedError as error:  # the same settings would diverge again
                write_json(self._record(job), {"failure": str(error)})
                continue
            lines = journal.step_log.read_bytes().splitlines(keepends=True)
            with replacing(self.step_log(job)) as partial:
                partial.write_bytes(b"".join(lines[: result.facts["training"]["steps"]]))
            write_json(self._record(job), result.facts)
            models[job] = result
        shutil.rmtree(scratch)
        return models

    def predict(self, job: Job, weights: Weights) -> None:
        for split in self.unpredicted(job):
            with replacing(self._logits(job, split)) as partial:
                np.save(partial, predict_split(job, weights, split))

    def has_reference(self, corpus: Corpus) -> bool:
        return self._reference(corpus).exists()

    def reference(self, corpus: Corpus) -> dict[str, Any]:
        if not self.has_reference(corpus):
            write_json(self._reference(corpus), predict_reference(corpus))
        return read_json(self._reference(corpus))

    def weights(self, job: Job) -> Checkpoints:
        return Checkpoints(self._folder / "weights" / self.key(job))

    def keep_only_weights_of(self, jobs: Collection[Job]) -> None:
        kept = set(map(self.key, jobs))
        for folder in sorted(self._folder.glob("weights/*")):
            if folder.name not in kept:
                _delete(folder)

    def drop_weights(self, job: Job) -> None:
        _delete(self.weights(job).folder)

    def drop_unfinished(self) -> None:
        shutil.rmtree(self._folder / "unfinished", ignore_errors=True)

    def _record(self, job: Job) -> Path:
        return self._folder / "fits" / f"{self.key(job)}.json"

    def _logits(self, job: Job, split: str) -> Path:
        return self._folder / "logits" / f"{keys.prediction_key(self.key(job), job, split)}.npy"

    def _reference(self, corpus: Corpus) -> Path:
        return self._folder / "tfidf" / f"{keys.reference_key(corpus)}.json"


def _delete(folder: Path) -> None:
    """Renames it first, so that a half-deleted checkpoint is never taken for a whole one."""
    if folder.exists():
        shutil.rmtree(folder.rename(folder.with_suffix(f".deleted-{os.getpid()}")))
