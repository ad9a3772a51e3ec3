"""Turns jobs that share a fit into the task that the training loop runs."""

import functools
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from ml_collections import ConfigDict

from flaxcls.data.batches import Batch, training_batch
from flaxcls.data.outputs import Logits
from flaxcls.data.planning import Planner
from flaxcls.data.supervision import Supervision
from flaxcls.errors import DivergedError
from flaxcls.evaluation.metrics import deciding_rows, merit, score
from flaxcls.models.classifier import Network
from flaxcls.models.weights import Weights, depth_of, head_of
from flaxcls.objectives.classification import LOG_VARIANCES, Classification
from flaxcls.stages.jobs import Job
from flaxcls.stages.networks import dropout_rates, frozen_depth
from flaxcls.stages.starting import in_own_units, starting_weights
from flaxcls.training.devices import Devices
from flaxcls.training.features import can_precompute, precomputed
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits
from flaxcls.training.loop import Task
from flaxcls.training.optimizer import Hyperparameters, Optimizer
from flaxcls.training.step import Constants
from flaxcls.training.views import Evaluation, View
from flaxcls.training.vocabulary import UsedVocabulary


class FineTuning:
    """Fine-tuning for classification, with a view for each job. The loop sees trained weights."""

    def __init__(
        self,
        jobs: Sequence[Job],
        pretrained: Weights,
        of_parents: Sequence[Weights],
        devices: Devices,
    ) -> None:
        job = self._job = jobs[0]
        config, spec = job.config, job.network.spec
        self._devices, self._supervision = devices, job.supervision()
        self._network = network = with_fused_attention(job.network, config, devices)
        self._weights = weights = starting_weights(job, pretrained, of_parents, self._supervision)
        self._tokens = {name: job.tokens[name] for name in ("train", "dev") if name in job.tokens}
        self._vocabulary: UsedVocabulary | None = None
        if can_precompute(network, job.tokens["train"]):
            self._tokens = {
                name: precomputed(network, weights, job.backbone.fingerprint, tokens, devices)
                for name, tokens in self._tokens.items()
            }
            weights = head_of(weights)
        else:
            self._vocabulary = UsedVocabulary(job.tokens["train"], weights)
            self._tokens["train"], weights = self._vocabulary.tokens, self._vocabulary.weights

        self._frozen: Weights = {}
        trained: Weights = {}
        for name, weight in weights.items():
            depth = depth_of(name, spec.layers)
            is_frozen = depth is not None and depth <= frozen_depth(config, spec)
            (self._frozen if is_frozen else trained)[name] = weight
        objective = _objective(job, network, self._supervision)
        if objective.weighed_tasks:
            trained[LOG_VARIANCES] = np.zeros(len(job.corpus.tasks), np.float32)
        self.task = Task(
            objective=objective,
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
        known = self._weights | self._usable(trained)
        return {name: known[name] for name in self._weights}

    def _usable(self, trained: Weights) -> Weights:
        """Enough to predict with; over precomputed features, only the head."""
        weights = in_own_units(self._frozen | trained, self._supervision)
        return self._vocabulary.restore(weights) if self._vocabulary else weights

    def _batches(self, start: int) -> Iterator[Batch]:
        job, devices, tokens = self._job, self._devices, self._tokens["train"]
        train, hardware = job.config.train, devices.hardware
        price = hardware.compilation_price * devices.count / job.network.spec.width**2
        planner = Planner(
            tokens.lengths,
            train.batch_size,
            train.accumulation,
            devices.count,
            price / train.epochs,
            hardware.width_multiple,
            tokens.segment_length,
            job.sampler(tokens),
        )
        for placement in planner.steps(job.config.seed, start, job.steps):
            yield training_batch(tokens, self._supervision, placement, devices.own_shards)

    def _predict_dev(self, trained: Weights) -> Logits:
        weights, dev = self._usable(trained), self._tokens["dev"]
        logits = compute_logits(self._network, weights, dev, self._devices, interruptible=True)
        if not np.isfinite(logits).all():
            raise DivergedError("Training diverged: the model's outputs on dev are not finite.")
        return logits

    def _judge(self, metric: str, logits: Logits) -> Evaluation:
        outputs, dev = self._job.corpus.outputs, self._job.corpus.splits["dev"]
        rows = deciding_rows(dev.seen_in_train)
        scores = {
            name: score(name, outputs, dev.targets, logits, rows) or 0.0
            for name in (metric, "loss")
        }
        return Evaluation(scores, [merit(name, value) for name, value in scores.items()])


def _objective(job: Job, network: Network, supervision: Supervision) -> Classification:
    outputs, tasks = supervision.outputs, list(job.corpus.tasks)
    is_learnt = tasks and job.config.train.task_weights == "learned"
    return Classification(
        network,
        kinds=tuple(output.kind for output in outputs),
        flattened=job.config.model.flatten_tasks,
        weighed_tasks=tuple(tasks.index(output.task) for output in outputs) if is_learnt else (),
    )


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
