"""The stages that change what a job is trained on: auditing, augmenting, and teachers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flaxcls.config.building import build_config, defaults_of
from flaxcls.config.combinations import data_stages_on
from flaxcls.config.options import SELF, UNWATCHED
from flaxcls.config.strategy_options import DATA_STAGES
from flaxcls.data.corpus import Split, join_splits
from flaxcls.data.outputs import Logits
from flaxcls.data.supervision import Guidance
from flaxcls.data.tokens import Tokens, concatenate
from flaxcls.evaluation import pseudo_labels
from flaxcls.evaluation.decisions import probabilities
from flaxcls.evaluation.label_errors import find_suspects
from flaxcls.evaluation.metrics import default_metric
from flaxcls.progress import log
from flaxcls.stages import keys
from flaxcls.stages.defaults import default_epochs
from flaxcls.stages.jobs import Job
from flaxcls.stages.model import Model
from flaxcls.stages.supplies import Supplies
from flaxcls.training.checkpoints import Saved
from flaxcls.training.inference import NOISE_SEED, compute_logits, read_noisy_logits

if TYPE_CHECKING:
    from flaxcls.stages.fitting import Fitter

_NOISY_PASSES = 8


class _Rows(NamedTuple):
    split: Split
    tokens: Tokens
    weight: float = 1
    trust: float = 0
    answers: np.ndarray | None = None


class Enrichment:
    """Makes a plain job of one that has such stages. `facts` then says what each did."""

    def __init__(self, job: Job, fitter: "Fitter") -> None:
        self._job, self._fitter, self._outputs = job, fitter, job.corpus.outputs
        self.facts: dict[str, Any] = {}
        self.earlier: list[Model] = []

    def student(self) -> Job:
        job, config = self._job, self._job.config
        if not (job.supplies.labelled or data_stages_on(config)):
            return job
        parts = [_Rows(job.corpus.splits["train"], job.tokens["train"])]
        parts = [self._audited(parts[0])] if config.audit.drop else parts
        copies = self._augmented(parts[0].split) if config.augment.method else []
        parts += [self._rows(split, weight) for split, weight, _ in job.supplies.labelled]
        # Copies lengthen an epoch but not the run, or more steps would pass for their effect.
        student = self._on(parts)
        changes = {"train.eval_every": student.eval_every if "dev" in job.tokens else None}
        student = self._on(parts + copies, changes, student.whole_steps) if copies else student
        if config.distill.teacher:
            return self._distilled(parts + copies, student)
        for number in range(1, config.self_train.rounds + 1):
            student = self._self_trained(parts + copies, student, number)
        return student

    def _audited(self, train: _Rows) -> _Rows:
        folds = {"train.folds": self._job.config.audit.folds}
        judges = _as_a_teacher(self._on([train], folds))
        logits = self._fitter.out_of_fold(judges)
        wrong = {own.row for own in find_suspects(self._outputs, train.split.targets, logits)}
        self.facts["audit"] = {"rows": len(train.split), "dropped": len(wrong)}
        kept = np.delete(np.arange(len(train.split)), sorted(wrong))
        return _Rows(train.split.take(kept), train.tokens.take(kept))

    def _augmented(self, train: Split) -> list[_Rows]:
        augmenter, fitter = self._job.augmenter, self._fitter
        assert augmenter

        def make() -> Saved:
            log.info("Augmenting the training texts.")
            rows, texts = augmenter.copies(
                train, self._outputs, fitter.devices, fitter.tuned_weights
            )
            return Saved({"count": np.array([len(rows)])}, {"rows": rows, "texts": texts})

        made = fitter.kept(keys.augmentation_key(augmenter.fingerprint, train), make).facts
        self.facts["augmentation"] = {"rows": len(train), "copies": len(made["rows"])}
        if not made["rows"]:
            return []
        return [
            self._rows(dataclasses.replace(train.take(np.array(made["rows"])), texts=made["texts"]))
        ]

    def _self_trained(self, parts: list[_Rows], teacher: Job, number: int) -> Job:
        options, outputs, pool = self._job.config.self_train, self._outputs, self._pool
        assert pool
        model, devices = self._teacher(teacher), self._fitter.devices
        logits = model.answer(teacher, pool.tokens, devices)
        if options.select == "confidence":
            certainty = pseudo_labels.mean_confidence(outputs, logits)
        else:
            seeded = (model.members[0] | {NOISE_SEED: np.int32(n)} for n in range(_NOISY_PASSES))
            passes = [
                compute_logits(
                    teacher.network, weights, pool.tokens, devices, reading=read_noisy_logits
                )
                for weights in seeded
            ]
            certainty = pseudo_labels.steadiness(outputs, np.stack(passes))
        targets = pseudo_labels.as_targets(outputs, logits)
        classes, shares = np.zeros(len(logits), int), np.ones(1)
        if options.balanced and [output.kind for output in outputs] == ["single_label"]:
            counts = np.bincount(parts[0].split.targets[0], minlength=outputs[0].width)
            classes, shares = targets[0], counts / counts.sum()
        rows = pseudo_labels.surest(
            certainty, options.share * number / options.rounds, classes, shares
        )
        taken = _Rows(
            dataclasses.replace(pool.split, targets=targets).take(rows),
            pool.tokens.take(rows),
            options.weight,
        )
        if options.soft:
            taken = taken._replace(trust=1, answers=probabilities(outputs, logits[rows]))
        about = self.facts.setdefault("self_training", {"texts": len(logits), "taken": []})
        about["taken"].append(len(rows))
        return self._enlarged([*parts, taken], options.epochs, temperature=1)

    def _distilled(self, parts: list[_Rows], plain: Job) -> Job:
        job, options, devices = self._job, self._job.config.distill, self._fitter.devices
        pool = self._pool
        asked = parts + ([pool] if pool else [])
        if options.teacher == SELF:
            own = dataclasses.replace(job, config=build_config(job.config, defaults_of("distill")))
            model = self._teacher(own if job.config.self_train.rounds else plain)
            logits = [model.answer(job, rows.tokens, devices) for rows in asked]
        else:
            logits = [self._of_another_run(rows.split) for rows in asked]
        if pool:
            targets = pseudo_labels.as_targets(self._outputs, logits[-1])
            asked[-1] = pool._replace(split=dataclasses.replace(pool.split, targets=targets))
        heat = np.concatenate(
            [[options.temperature if out.labels else 1] * out.width for out in self._outputs]
        )
        taught = [
            rows._replace(
                trust=options.weight if place < len(parts) else 1,
                answers=probabilities(self._outputs, own / heat),
            )
            for place, (rows, own) in enumerate(zip(asked, logits, strict=True))
        ]
        self.facts["distillation"] = {"unlabelled": len(pool.split) if pool else 0}
        if pool or options.epochs:
            return self._enlarged(taught, options.epochs, options.temperature)
        changes = {
            "train.eval_every": plain.config.train.eval_every,
            "distill.temperature": options.temperature,
        }
        return self._on(taught, changes, plain.whole_steps)

    def _of_another_run(self, split: Split) -> Logits:
        teacher = self._job.teacher
        assert teacher
        key = keys.teaching_key(teacher.fingerprint, split)
        made = self._fitter.kept(
            key, lambda: Saved({"logits": teacher.logits(split, self._fitter.devices)}, {})
        )
        return made.arrays["logits"]

    def _teacher(self, job: Job) -> Model:
        self.earlier.append(self._fitter.earlier_model(_as_a_teacher(job), "Training a teacher."))
        return self.earlier[-1]

    @functools.cached_property
    def _pool(self) -> _Rows | None:
        unlabelled = self._job.supplies.unlabelled
        return self._rows(unlabelled) if unlabelled else None

    def _rows(self, split: Split, weight: float = 1) -> _Rows:
        return _Rows(split, self._job.tokenizer.encode(split.texts, split.pairs), weight)

    def _enlarged(self, parts: Sequence[_Rows], epochs: float | None, temperature: float) -> Job:
        job, rows = self._job, sum(len(own.split) for own in parts)
        epochs = epochs or default_epochs(job.config, job.network.design, self._outputs, rows)
        return self._on(parts, {"train.epochs": epochs, "distill.temperature": temperature})

    def _on(
        self,
        parts: Sequence[_Rows],
        changes: dict[str, Any] | None = None,
        steps: int | None = None,
    ) -> Job:
        """The job on these rows, with none of the stages."""
        job = self._job
        split, tokens = parts[0].split, parts[0].tokens
        if parts[1:]:
            split = join_splits([own.split for own in parts])
            tokens = concatenate([own.tokens for own in parts])
        return dataclasses.replace(
            job,
            config=build_config(job.config, defaults_of(*DATA_STAGES), changes),
            corpus=dataclasses.replace(job.corpus, splits=job.corpus.splits | {"train": split}),
            tokens=job.tokens | {"train": tokens},
            supplies=Supplies(),
            augmenter=None,
            teacher=None,
            guidance=_guidance(parts),
            fixed_steps=steps,
        )


def _as_a_teacher(job: Job) -> Job:
    """How a fit is watched is the final stage's affair."""
    metric = {
        "train.metric": default_metric(job.corpus.outputs),
        "train.eval_every": job.config.train.eval_every,
    }
    return dataclasses.replace(job, config=build_config(job.config, UNWATCHED, metric), length=1)


def _guidance(parts: Sequence[_Rows]) -> Guidance | None:
    if all(own.weight == 1 and own.answers is None for own in parts):
        return None
    sizes, answers = [len(own.split) for own in parts], None
    weights, trust = np.repeat(np.array([own[2:4] for own in parts], np.float32), sizes, 0).T
    if (last := parts[-1].answers) is not None:
        blanks = (np.zeros((size, last.shape[1])) for size in sizes)
        filled = [
            blank if own.answers is None else own.answers
            for own, blank in zip(parts, blanks, strict=True)
        ]
        answers = np.concatenate(filled, dtype=np.float32)
    return Guidance(weights / weights.mean(), trust.copy(), answers)
