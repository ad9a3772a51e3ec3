"""The fits that make a job's model, as a run and a study both do them."""

import dataclasses
import functools
import json
import statistics
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from flaxcls.config.building import build_config
from flaxcls.config.options import ACT_AFTER_THE_STEPS
from flaxcls.data.outputs import Logits
from flaxcls.errors import DivergedError
from flaxcls.models.classifier import stock_network
from flaxcls.models.weights import Weights
from flaxcls.progress import log
from flaxcls.stages.deciding import average, greedy_soup, judge
from flaxcls.stages.enriching import Enrichment
from flaxcls.stages.jobs import Job
from flaxcls.stages.keys import group_key, model_key, pretraining_key
from flaxcls.stages.language_model import Reader, train_reader
from flaxcls.stages.model import Model
from flaxcls.stages.resplitting import FOLD, before_refit, fold_of_each_row, with_dev, without_fold
from flaxcls.stages.task import FineTuning
from flaxcls.training.checkpoints import Checkpoints, Saved
from flaxcls.training.devices import Devices
from flaxcls.training.journal import FileJournal
from flaxcls.training.loop import Fit, Records, fit

Result: TypeAlias = Model | DivergedError

_locks: dict[str, threading.Lock] = {}


@dataclasses.dataclass(frozen=True)
class Fitter:
    """`records` are the main fit's. Any other fit leaves its own beneath them."""

    pretrained: Weights
    devices: Devices
    records: Records
    seconds_worth_saving: float = 0

    def fit_together(self, jobs: Sequence[Job]) -> list[Result]:
        """For jobs of one `fit_key`. Each gets exactly what it would get alone."""
        if count := jobs[0].config.train.folds:
            folds, by_fold = fold_of_each_row(jobs[0], count), []
            for fold in range(count):
                own = [without_fold(job, folds == fold) for job in jobs]
                results = self._stage(own, f"Fold {fold + 1} of {count}.", is_main=not fold)
                by_fold.append(zip(own, results, strict=True))
            each = zip(jobs, zip(*by_fold, strict=True), strict=True)
            results = [self._joined(job, folds, *zip(*own, strict=True)) for job, own in each]
        elif any(job.config.train.refit for job in jobs):
            results = self._stage(list(map(before_refit, jobs)), is_main=True)
        else:
            return self._fit(jobs, self.records)
        return list(map(self.refitted, jobs, results))

    def refitted(self, job: Job, trial: Result) -> Result:
        if isinstance(trial, DivergedError) or not job.config.train.refit:
            return trial
        share = trial.facts["training"].get("refit_share", _share_kept(trial))
        (result,) = self._stage([with_dev(job, share)], "Training again, on train and dev.")
        if isinstance(result, DivergedError):
            return result
        dev = trial._replace(members=trial.members[:1]).predict(job, "dev", self.devices)
        model = Model(result.members, trial.facts, trial.logits | {"dev": dev})
        return _counting([result], _noting(model, refit_share=share))

    def earlier_model(self, job: Job, notice: str) -> Model:
        (result,) = self._stage([job], notice, is_shared=True)
        if isinstance(result, DivergedError):
            raise result
        return result

    def out_of_fold(self, job: Job) -> Logits:
        def make() -> Saved:
            own = dataclasses.replace(self, records=self._scratch(model_key(job)))
            (result,) = own.fit_together([job])
            if isinstance(result, DivergedError):
                raise result
            return Saved(result.logits, {})

        return self.kept(model_key(job), make).arrays["train"]

    def tuned(self, reader: Reader, steps: int) -> Saved:
        """One fit serves every number of steps that is wanted of `reader`."""

        def stored(count: int) -> Checkpoints:
            return Checkpoints(self.records.stages / pretraining_key(reader.fingerprint, count))

        hosts, wanted = self.devices.hosts, sorted({steps, *reader.wanted_steps})
        with _one_thread(reader.fingerprint):
            missing = hosts.on_leader(lambda: [n for n in wanted if not stored(n).has_final])
            if steps in missing:
                log.info(f"Training a language model on {len(reader.texts):,} texts.")
                records = self._scratch(pretraining_key(reader.fingerprint, missing))
                results = train_reader(reader, missing, self.devices, records)
                for count, result in zip(missing, results, strict=True):
                    hosts.on_leader(functools.partial(stored(count).save_final, *result))
                hosts.on_leader(records.checkpoints.drop_latest)
        return stored(steps).load_final()

    def tuned_weights(self, reader: Reader, steps: int) -> Weights:
        return self.tuned(reader, steps).arrays

    def kept(self, key: str, make: Callable[[], Saved]) -> Saved:
        """What `make` gives, once for all the arms and seeds that want it."""
        stored, hosts = Checkpoints(self.records.stages / key), self.devices.hosts
        with _one_thread(key):
            if not hosts.on_leader(lambda: stored.has_final):
                hosts.on_leader(functools.partial(stored.save_final, *make()))
        return stored.load_final()

    def _fit(self, jobs: Sequence[Job], records: Records) -> list[Result]:
        try:
            pretrained, stages = self._starting_encoder(jobs[0])
            parents = [self._parent(parent) for parent, _ in jobs[0].parents]
            enrichment = Enrichment(jobs[0], self)
            student = enrichment.student()
        except DivergedError as error:
            return [DivergedError(f"{error} That was in an earlier stage.")] * len(jobs)
        about = {"stages": stages | enrichment.facts, "transductive": jobs[0].is_transductive}
        if student is not jobs[0]:
            watching = ({key: job.config[key] for key in ACT_AFTER_THE_STEPS} for job in jobs)
            jobs = [
                dataclasses.replace(student, config=build_config(student.config, own))
                for own in watching
            ]
        starts = [parent.members[0] for parent in parents]
        tuning = FineTuning(jobs, pretrained, starts, self.devices)
        task = dataclasses.replace(tuning.task, seconds_worth_saving=self.seconds_worth_saving)
        with self.devices.explaining_exhaustion(_memory_remedies(jobs[0], self.devices)):
            results = fit(task, self.devices, records)

        def finished(job: Job, result: Fit) -> Model:
            model = _noting(self._model(job, tuning, result), **about)
            return _counting(parents + enrichment.earlier, model)

        return [
            finished(job, own) if isinstance(own, Fit) else own
            for job, own in zip(jobs, results, strict=True)
        ]

    def _starting_encoder(self, job: Job) -> tuple[Weights, dict[str, Any]]:
        if job.reader is None:
            return self.pretrained, {}
        weights, facts = self.tuned(job.reader, job.config.pretrain.steps)
        spec = job.reader.network.spec
        own = job.backbone.reread(weights, spec, stock_network(spec, 1).weight_shapes())
        return self.pretrained | own, {"pretraining": facts}

    def _parent(self, job: Job) -> Model:
        data = ", ".join(job.corpus.tasks) or job.config.data.train or "DATA"
        return self.earlier_model(job, f"First training on {data}.")

    def _scratch(self, key: str) -> Records:
        folder = self.records.checkpoints.folder / "stages" / f"{key}-scratch"
        journal = FileJournal(folder / "steps.jsonl", [], quiet=True)
        return self.records._replace(checkpoints=Checkpoints(folder), journal=journal)

    def _stage(
        self, jobs: Sequence[Job], notice: str = "", is_main: bool = False, is_shared: bool = False
    ) -> list[Result]:
        """A fit that is kept while later ones run. Of a shared one, the first to finish stands."""
        keys, hosts = list(map(model_key, jobs)), self.devices.hosts
        home = self.records.stages if is_shared else self.records.checkpoints.folder / "stages"
        stored, records = [Checkpoints(home / key) for key in keys], self._scratch(group_key(keys))
        records = records._replace(journal=self.records.journal) if is_main else records

        def keep() -> None:
            for result, checkpoints in zip(results, stored, strict=True):
                if isinstance(result, Model):
                    result.save(checkpoints)
            records.checkpoints.drop_latest()

        with _one_thread(str(stored[0].folder)):
            if hosts.on_leader(lambda: all(each.has_final for each in stored)):
                return list(map(Model.load, stored))
            if notice:
                log.info(notice)
            results = self._fit(jobs, records)
            hosts.on_leader(keep)
        return results

    def _model(self, job: Job, tuning: FineTuning, result: Fit) -> Model:
        history, metric = result.history, job.config.train.metric
        training = {
            "metric": metric,
            "steps": history.steps,
            "planned_steps": job.steps,
            "kept_step": history.kept_steps[0],
            "dev_merit": history.best[0][1],
            "dev_curve": history.dev_curve,
        }
        weights, logits = result.kept[0], {}
        if job.config.train.soup:
            chosen, logits["dev"] = greedy_soup(job.corpus, metric, result.kept, tuning.predict_dev)
            weights = average([result.kept[place] for place in chosen])
            training["soup_steps"] = sorted(history.kept_steps[place] for place in chosen)
            training["dev_merit"] = judge(job.corpus, metric, logits["dev"]).merit
        facts = {"speed": history.speed | {"devices": str(self.devices)}, "training": training}
        return Model([tuning.whole_model(weights)], facts, logits)

    def _joined(
        self, job: Job, folds: np.ndarray, fold_jobs: Sequence[Job], results: Sequence[Any]
    ) -> Result:
        """The folds' models as one. Its curves are the first one's."""
        if failure := next((each for each in results if isinstance(each, DivergedError)), None):
            return failure
        both = list(zip(fold_jobs, results, strict=True))
        held = np.concatenate([model.predict(own, FOLD, self.devices) for own, model in both])
        logits = {"train": held[np.argsort(np.argsort(folds, kind="stable"))]}
        model = Model([each.members[0] for each in results], results[0].facts, logits)
        model = _noting(model, folds=len(results))
        if job.config.train.refit:  # one model will be left, so one model's dev scores stand
            shares = map(_share_kept, results)
            model = _noting(model, refit_share=statistics.fmean(shares))
        elif "dev" in job.tokens:
            logits["dev"] = model.predict(job, "dev", self.devices)
            merit = judge(job.corpus, job.config.train.metric, logits["dev"]).merit
            model = _noting(model, dev_merit=merit)
        return _counting(results[1:], model)


def _one_thread(key: str) -> threading.Lock:
    """So that a study's devices wait for a shared stage, and do not each repeat it."""
    return _locks.setdefault(key, threading.Lock())


def _share_kept(model: Model) -> float:
    return model.facts["training"]["kept_step"] / model.facts["training"]["planned_steps"]


def _noting(model: Model, **training: Any) -> Model:
    return model._replace(facts=model.facts | {"training": model.facts["training"] | training})


def _counting(others: Sequence[Model], model: Model) -> Model:
    """With the time of the other fits that it took."""
    seconds = sum(each.facts["speed"]["train_seconds"] for each in (model, *others))
    speed = model.facts["speed"] | {"train_seconds": seconds}
    return model._replace(facts=model.facts | {"speed": speed})


def read_losses(step_log: Path) -> list[float]:
    lines = step_log.read_bytes().splitlines()
    return [json.loads(line)["loss"] for line in lines]


def _memory_remedies(job: Job, devices: Devices) -> list[str]:
    """The settings that would save memory here, those that leave the result alone first."""
    train, spec = job.config.train, job.network.spec
    longest = min(int(job.tokens["train"].lengths.max()), job.config.data.max_length)
    can_split = train.accumulation * devices.count < train.batch_size
    can_shard = train.sharding != "fsdp" and Devices().count > 1
    can_halve = devices.default_precision != job.config.model.precision == "float32"
    remedies = {
        f"train.accumulation={min(2 * train.accumulation, train.batch_size)}": can_split,
        "train.remat=true": not train.remat,
        "train.sharding=fsdp": can_shard,
        "model.precision=bfloat16": can_halve,
        f"data.max_length={max(8, longest // 2)}": longest > 64,
        f"model.freeze={spec.layers // 2}": job.config.model.freeze == "none",
    }
    return [f"--config.{setting}" for setting, helps in remedies.items() if helps]
