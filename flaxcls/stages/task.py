"""Turns jobs that share a fit into the task that the training loop runs."""

import functools
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from flaxcls.data.batches import Batch, training_batch
from flaxcls.data.planning import Planner
from flaxcls.errors import DivergedError
from flaxcls.evaluation.metrics import deciding_rows, merit, score
from flaxcls.models.weights import Weights, complete, depth_of
from flaxcls.objectives.classification import Classification
from flaxcls.stages.defaults import dropout_rates, frozen_depth
from flaxcls.stages.preparation import Job
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits
from flaxcls.training.loop import Task
from flaxcls.training.optimizer import Hyperparameters, Optimizer
from flaxcls.training.step import Constants
from flaxcls.training.views import Evaluation, View
from flaxcls.training.vocabulary import UsedVocabulary


class FineTuning:
    """Fine-tuning for classification, with a view for each job. The loop sees trained weights."""

    def __init__(self, jobs: Sequence[Job], pretrained: Weights, devices: Devices) -> None:
        job = self._job = jobs[0]
        config, spec = job.config, job.backbone.spec
        self._devices, hardware = devices, devices.hardware
        self._network = with_fused_attention(job.network, config, devices)
        self._vocabulary = UsedVocabulary(
            job.tokens["train"],
            complete(pretrained, spec, job.network.weight_shapes(), config.seed),
        )
        self._planner = Planner(
            job.tokens["train"].lengths,
            config.train.batch_size,
            config.train.accumulation,
            devices.count,
            hardware.compilation_price * devices.count / spec.width**2 / config.train.epochs,
            hardware.width_multiple,
        )

        self._frozen: Weights = {}
        trained: Weights = {}
        for name, weight in self._vocabulary.weights.items():
            depth = depth_of(name)
            is_frozen = depth is not None and depth <= frozen_depth(config, spec)
            (self._frozen if is_frozen else trained)[name] = weight
        self.task = Task(
            objective=Classification(self._network),
            optimizer=Optimizer(spec.layers, config.optim.schedule),
            constants=Constants(
                seed=np.int32(config.seed),
                frozen=self._frozen,
                optimizer_numbers=_hyperparameters(config, job.steps),
                objective_numbers=jax.tree.map(np.float32, dropout_rates(config, spec)),
            ),
            weights=trained,
            batches=self._batches,
            predict_dev=self._predict_dev if "dev" in job.tokens else None,
            views=[
                View(train.ema, functools.partial(self._judge, train.metric), train.patience)
                for train in (each.config.train for each in jobs)
            ],
            eval_every=job.eval_every,
            checkpoint_every=config.train.checkpoint_every,
        )

    def whole_model(self, trained: Weights) -> Weights:
        return self._vocabulary.restore(self._frozen | trained)

    def _batches(self, start: int) -> Iterator[Batch]:
        job = self._job
        targets = job.corpus.splits["train"].targets
        for placement in self._planner.steps(job.config.seed, start, job.steps):
            yield training_batch(
                self._vocabulary.tokens, targets, placement, self._devices.own_shards
            )

    def _predict_dev(self, trained: Weights) -> Float[np.ndarray, "examples classes"]:
        weights, dev = self.whole_model(trained), self._job.tokens["dev"]
        logits = compute_logits(self._network, weights, dev, self._devices, interruptible=True)
        if not np.isfinite(logits).all():
            raise DivergedError("Training diverged: the model's outputs on dev are not finite.")
        return logits

    def _judge(self, metric: str, logits: Float[np.ndarray, "examples classes"]) -> Evaluation:
        dev = self._job.corpus.splits["dev"]
        rows = deciding_rows(dev.seen_in_train)
        scores = {
            name: score(name, dev.targets[rows], logits[rows]) or 0.0 for name in (metric, "loss")
        }
        return Evaluation(scores, [merit(name, value) for name, value in scores.items()])


def _hyperparameters(config: ConfigDict, steps: int) -> Hyperparameters:
    optim = config.optim
    return Hyperparameters(
        learning_rate=np.float32(optim.learning_rate),
        head_learning_rate=np.float32(optim.head_learning_rate or optim.learning_rate),
        layer_decay=np.float32(optim.layer_decay),
        weight_decay=np.float32(optim.weight_decay),
        clip_norm=np.float32(optim.clip_norm or math.inf),
        # The warm-up ends before the last step, or a very short run would never leave rate 0.
        warmup_steps=np.int32(min(math.ceil(optim.warmup * steps), steps - 1)),
        total_steps=np.int32(steps),
    )
