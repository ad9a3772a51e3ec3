"""Results of stages, kept under their keys. Each is a whole file or folder, or absent."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from flaxcls.claims import claiming
from flaxcls.data.corpus import Corpus
from flaxcls.errors import BusyError, DivergedError
from flaxcls.evaluation.outcomes import Trial
from flaxcls.evaluation.reference import predict_reference
from flaxcls.files import read_array, read_json, write_array, write_bytes, write_json
from flaxcls.models.weights import Weights
from flaxcls.paths import children, remove
from flaxcls.stages import keys
from flaxcls.stages.deciding import decided, has_decisions
from flaxcls.stages.fitting import Fitter, Result, read_losses
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.stages.resplitting import before_refit
from flaxcls.training.checkpoints import Checkpoints
from flaxcls.training.devices import Devices
from flaxcls.training.journal import FileJournal, Watcher
from flaxcls.training.loop import Records

# A fit that is killed within this many seconds starts again: saving would cost more.
_SECONDS_WORTH_SAVING = 60


class Store:
    """Several threads and machines may use one store at once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._records: dict[str, dict[str, Any]] = {}  # since each read of a bucket is a request
        self._trials: dict[Job, Trial] = {}
        self.key = functools.cache(keys.model_key)

    def refresh(self) -> None:
        """Learns of the fits that other commands have stored."""
        for path in children(self._folder / "fits"):
            if path.stem not in self._records and not path.name.startswith("."):
                self._records.setdefault(path.stem, read_json(path))

    def record(self, job: Job) -> dict[str, Any] | None:
        """The facts of the job's fit, or its `failure`; None if it has not been fitted."""
        return self._records.get(self.key(job))

    def is_done(self, job: Job) -> bool:
        record = self.record(job)
        return record is not None and ("failure" in record or not self.unpredicted(job))

    def unpredicted(self, job: Job) -> list[str]:
        return [split for split in job.scored_splits if not self._logits(job, split).exists()]

    def trial(self, job: Job) -> Trial:
        if job not in self._trials:  # since decisions take seconds where classes are many
            self._trials[job] = self._read_trial(job)
        return self._trials[job]

    def _read_trial(self, job: Job) -> Trial:
        logits = {split: read_array(self._logits(job, split)) for split in job.scored_splits}
        losses = read_losses(self.step_log(job))
        trial = Trial(job.config.seed, self._records[self.key(job)], logits, losses)
        return decided(trial, job.corpus, job.config)

    def dev_merit(self, job: Job) -> list[float]:
        """Of a fitted job."""
        if has_decisions(job.config) and (job in self._trials or self.is_done(job)):
            return self.trial(job).dev_merit
        return self._records[self.key(job)]["training"]["dev_merit"]

    def step_log(self, job: Job) -> Path:
        return self._folder / "steps" / f"{self.key(job)}.jsonl"

    def fit(
        self,
        jobs: Sequence[Job],
        pretrained: Weights,
        devices: Devices,
        boards: Sequence[Path],
        watcher: Watcher | None = None,
    ) -> dict[Job, Model]:
        """Fits jobs of one `fit_key` together, and stores all but their weights."""
        models = {}
        with self._fitter(jobs, pretrained, devices, boards, watcher) as (fitter, step_log):
            results = fitter.fit_together(jobs)
            for path in {self._logits(job, split) for job in jobs for split in job.scored_splits}:
                remove(path)  # an earlier fit on other hardware rounded differently
            for job, result in zip(jobs, results, strict=True):
                if model := self._keep(job, result, step_log, devices):
                    models[job] = model
        return models

    def refit(self, job: Job, first: Model, pretrained: Weights, devices: Devices) -> Model | None:
        """As `fit`, for a job with `train.refit` whose first fit is at hand and on record."""
        with self._fitter([job], pretrained, devices, [], None) as (fitter, _):
            result = fitter.refitted(job, first)
            return self._keep(job, result, self.step_log(before_refit(job)), devices)

    @contextlib.contextmanager
    def _fitter(
        self,
        jobs: Sequence[Job],
        pretrained: Weights,
        devices: Devices,
        boards: Sequence[Path],
        watcher: Watcher | None,
    ) -> Iterator[tuple[Fitter, Path]]:
        """With its step log. What it saves is left only if it is interrupted."""
        scratch = self._folder / "unfinished" / keys.group_key(list(map(self.key, jobs)))
        journal = FileJournal(scratch / "steps.jsonl", boards, quiet=True, watcher=watcher)
        with claiming(scratch) as claim:
            records = Records(Checkpoints(scratch), journal, claim, self._folder / "stages")
            yield Fitter(pretrained, devices, records, _SECONDS_WORTH_SAVING), journal.step_log
            records.checkpoints.drop_latest()
        remove(scratch)

    def _keep(self, job: Job, result: Result, step_log: Path, devices: Devices) -> Model | None:
        try:
            if isinstance(result, DivergedError):
                raise result
            self.predict(job, result, devices)
        except DivergedError as error:  # the same settings would diverge again
            self._write_record(job, {"failure": str(error)})
            return None
        lines = step_log.read_bytes().splitlines(keepends=True)
        write_bytes(self.step_log(job), b"".join(lines[: result.facts["training"]["steps"]]))
        self._write_record(job, result.facts)
        return result

    def predict(self, job: Job, model: Model, devices: Devices) -> None:
        for split in self.unpredicted(job):
            write_array(self._logits(job, split), model.predict(job, split, devices))

    def has_pretrained(self, job: Job) -> bool:
        """Whether the encoder that the job starts from is at hand."""
        if job.reader is None:
            return True
        key = keys.pretraining_key(job.reader.fingerprint, job.config.pretrain.steps)
        return Checkpoints(self._folder / "stages" / key).has_final

    def has_reference(self, corpus: Corpus) -> bool:
        return self._reference(corpus).exists()

    def reference(self, corpus: Corpus) -> dict[str, Any]:
        if not self.has_reference(corpus):
            write_json(self._reference(corpus), predict_reference(corpus))
        return read_json(self._reference(corpus))

    def weights(self, job: Job) -> Checkpoints:
        return Checkpoints(self._folder / "weights" / self.key(job))

    def keep_only_weights_of(self, wanted: Callable[[], Collection[Job]]) -> None:
        # Weights are stored after their record, so `wanted` knows of all that are listed first.
        folders = children(self._folder / "weights")
        self.refresh()
        kept = set(map(self.key, wanted()))
        for checkpoints in (Checkpoints(folder) for folder in folders if folder.name not in kept):
            if checkpoints.has_final:  # or else a worker may be writing it
                checkpoints.drop_all()

    def drop_working_files(self, but_for: Sequence[Job] = ()) -> None:
        """For work that is complete."""
        spared = (keys.LASTING, *map(self.key, but_for))  # new arms and seeds will want the first
        for path in (*children(self._folder / "weights"), *children(self._folder / "stages")):
            if not path.name.startswith(spared):
                Checkpoints(path).drop_all()
        for path in children(self._folder / "unfinished"):
            with contextlib.suppress(BusyError), claiming(path):
                Checkpoints(path).drop_latest()
                remove(path)

    def _write_record(self, job: Job, record: dict[str, Any]) -> None:
        path = self._folder / "fits" / f"{self.key(job)}.json"
        write_json(path, record)
        self._trials = {
            own: trial for own, trial in list(self._trials.items()) if self.key(own) != path.stem
        }
        self._records[path.stem] = read_json(path)  # as a later command would see it

    def _logits(self, job: Job, split: str) -> Path:
        return self._folder / "logits" / f"{keys.prediction_key(self.key(job), job, split)}.npy"

    def _reference(self, corpus: Corpus) -> Path:
        return self._folder / "tfidf" / f"{keys.reference_key(corpus)}.json"
