"""Turns a job into the task that the training loop runs."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from ml_collections import ConfigDict

from flaxcls.data.batches import Batch, training_batch
from flaxcls.data.planning import Planner
from flaxcls.errors import DivergedError
from flaxcls.evaluation.metrics import deciding_rows, merit, score
from flaxcls.models.families import DropoutRates
from flaxcls.models.weights import Weights, complete, depth_of
from flaxcls.objectives.classification import Classification
from flaxcls.stages.defaults import frozen_depth
from flaxcls.stages.preparation import Job
from flaxcls.training.inference import compute_logits
from flaxcls.training.loop import Evaluation, Task
from flaxcls.training.optimizer import Hyperparameters, Optimizer
from flaxcls.training.sharding import Devices
from flaxcls.training.step import Constants
from flaxcls.training.vocabulary import UsedVocabulary


class FineTuning:
    """Fine-tuning for classification. The loop sees only the weights that are trained."""

    def __init__(self, job: Job, pretrained: Weights, devices: Devices) -> None:
        config, spec = job.config, job.backbone.spec
        self._job, self._devices = job, devices
        self._vocabulary = UsedVocabulary(
            job.tokens["train"],
            complete(pretrained, spec, job.network.weight_shapes(), config.seed),
        )
        self._planner = Planner(
            job.tokens["train"].lengths,
            config.train.batch_size,
            config.train.accumulation,
            devices.count,
            shape_price=_compilation_in_tokens(spec.width, devices) / config.train.epochs,
        )
        self._steps = max(1, round(config.train.epochs * self._planner.steps_per_epoch))

        self._frozen: Weights = {}
        trained: Weights = {}
        for name, weight in self._vocabulary.weights.items():
            depth = depth_of(name)
            is_frozen = depth is not None and depth <= frozen_depth(config, spec)
            (self._frozen if is_frozen else trained)[name] = weight
        self.task = Task(
            objective=Classification(job.network),
            optimizer=Optimizer(spec.layers, config.optim.schedule),
            constants=Constants(
                seed=np.int32(config.seed),
                frozen=self._frozen,
                optimizer_numbers=_hyperparameters(config, self._steps),
                objective_numbers=_dropout_rates(config, spec.dropout),
            ),
            weights=trained,
            batches=self._batches,
            evaluate=self._evaluate if "dev" in job.tokens else None,
            eval_every=config.train.eval_every or self._planner.steps_per_epoch,
            patience=config.train.patience,
            checkpoint_every=config.train.checkpoint_every,
        )

    def whole_model(self, trained: Weights) -> Weights:
        return self._vocabulary.restore(self._frozen | trained)

    def _batches(self, start: int) -> Iterator[Batch]:
        targets = self._job.corpus.splits["train"].targets
        for placement in self._planner.steps(self._job.config.seed, start, self._steps):
            yield training_batch(self._vocabulary.tokens, targets, placement)

    def _evaluate(self, trained: Weights) -> Evaluation:
        job, dev = self._job, self._job.corpus.splits["dev"]
        logits = compute_logits(
            job.network, self.whole_model(trained), job.tokens["dev"], self._devices
        )
        if not np.isfinite(logits).all():
            raise DivergedError("Training diverged: the model's outputs on dev are not finite.")
        rows = deciding_rows(dev.seen_in_train)
        scores = {
            metric: score(metric, dev.targets[rows], logits[rows]) or 0.0
            for metric in (job.config.train.metric, "loss")
        }
        return Evaluation(scores, [merit(metric, value) for metric, value in scores.items()])


def _compilation_in_tokens(width: int, devices: Devices) -> float:
    """Roughly the tokens trained while the step compiles once. Both times grow with depth."""
    return (4e9 if devices.platform == "cpu" else 2e12) * devices.count / width**2


def _hyperparameters(config: ConfigDict, steps: int) -> Hyperparameters:
    optim = config.optim
    rates = Hyperparameters(
        learning_rate=optim.learning_rate,
        head_learning_rate=optim.head_learning_rate or optim.learning_rate,
        layer_decay=optim.layer_decay,
        weight_decay=optim.weight_decay,
        clip_norm=optim.clip_norm or math.inf,
        warmup_steps=None,
        total_steps=None,
        ema_decay=config.train.ema or None,
    )
    # The warm-up ends before the last step, or a very short run would never leave rate 0.
    warmup = min(math.ceil(optim.warmup * steps), steps - 1)
    return jax.tree.map(np.float32, rates)._replace(
        warmup_steps=np.int32(warmup), total_steps=np.int32(steps)
    )


def _dropout_rates(config: ConfigDict, checkpoint: DropoutRates) -> DropoutRates:
    chosen = DropoutRates(
        config.model.dropout, config.model.attention_dropout, config.model.dropout
    )
    rates = (own if rate is None else rate for rate, own in zip(chosen, checkpoint, strict=True))
    return DropoutRates(*(np.float32(rate) if rate else None for rate in rates))
