"""From a config to the objective that each step minimises. This alone names the strategies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from flaxcls.config.combinations import require, strategies_on
from flaxcls.data.corpus import Corpus
from flaxcls.data.supervision import Supervision
from flaxcls.models.classifier import Network
from flaxcls.models.weights import WORD_TABLE, Weights
from flaxcls.objectives import losses
from flaxcls.objectives.adversarial import AgainstWordVectors, against_weights
from flaxcls.objectives.classification import Classification, r_drop
from flaxcls.objectives.objective import Objective, Partial, Strengths
from flaxcls.stages.jobs import Job
from flaxcls.stages.networks import dropout_rates
from flaxcls.training import averaging

_OF_CLASSES = ("loss.smoothing", "loss.focal", "loss.soft_f1", "loss.class_weights")
_LABELS, _DEV = "labels, not a regression", "a dev set; supply one, or raise data.dev_fraction"


def starts(job: Job) -> dict[str, int]:
    """For each costly strategy that is on, the steps that are taken without it."""
    return {name: int(job.config[name].start * job.steps) for name in strategies_on(job.config)}


def passes_at(job: Job, step: int) -> int:
    """About what that step costs, in plain steps."""
    passes = {"adversarial": max(2, _ascents(job.config)), "awp": 2, "rdrop": 2}
    return math.prod(passes.get(name, 1) for name in _active(job, step))


def objective_at(job: Job, network: Network, step: int) -> Objective:
    config, tasks, active = job.config, list(job.corpus.tasks), _active(job, step)
    criterion: Any = job.custom_loss or (losses.focal if config.loss.focal else losses.log_loss)
    if config.loss.smoothing:
        criterion = Partial(losses.smoothed, criterion)
    if config.loss.class_weights:
        criterion = Partial(losses.class_weighted, criterion)
    if config.loss.soft_f1:
        criterion = Partial(losses.with_soft_f1, criterion)
    owners = [output.task for output in job.corpus.outputs if config.train.task_weights != "fixed"]
    plain = Classification(
        network, job.columns, criterion, tuple(map(tasks.index, owners)) if tasks else ()
    )
    objective = Objective(Partial(r_drop, plain) if "rdrop" in active else plain)
    if "adversarial" in active:
        against = AgainstWordVectors(_ascents(config), network.spec.embedding_width)
        objective = replace(objective, differentiate=against)
    return replace(objective, over_step=against_weights) if "awp" in active else objective


def strengths(job: Job, supervision: Supervision, pretrained: Weights) -> Strengths:
    config = job.config
    numbers = Strengths(
        dropout=dropout_rates(config, job.network.spec),
        smoothing=config.loss.smoothing,
        focal=config.loss.focal,
        soft_f1=config.loss.soft_f1,
        class_weights=supervision.class_weights(config.loss.class_weights),
        awp=config.awp.gamma,
        rdrop=config.rdrop.alpha,
        temperature=config.distill.temperature,
    )
    if "adversarial" in starts(job):  # in lengths of a word vector, which differ tenfold by model
        typical = np.median(np.linalg.norm(pretrained[WORD_TABLE], axis=1))
        numbers = numbers._replace(radius=config.adversarial.epsilon * typical)
    return jax.tree.map(np.float32, numbers)


def averaging_rule(job: Job) -> averaging.Averaging | None:
    train = job.config.train
    if train.swa:
        return averaging.uniform(job.steps - math.ceil(train.swa * job.steps))
    return averaging.exponential(train.ema) if train.ema else None


def check_strategies(job: Job) -> None:
    """Refuses those that this data or this model leaves nothing to act on."""
    config, rates = job.config, dropout_rates(job.config, job.network.spec)
    check_decisions(config, job.corpus)
    drops = any(rates) if job.network.design.drops_in_encoder else bool(rates.head)
    _require(config, ["rdrop.alpha"], drops, "dropout, such as model.dropout=0.1")
    _require(config, _OF_CLASSES, any(o.labels for o in job.corpus.outputs), _LABELS)
    _require(config, ["train.soup", "train.refit"], "dev" in job.corpus.splits, _DEV)
    rule = averaging_rule(job)
    reviews = math.ceil(job.steps / job.eval_every) - (rule.delay if rule else 0) // job.eval_every
    _require(config, ["train.soup"], reviews > 1, "several evaluations; lower train.eval_every")


def check_decisions(config: ConfigDict, corpus: Corpus) -> None:
    keys, outputs = [f"decision.{name}" for name in config.decision], corpus.outputs
    _require(config, keys, "dev" in corpus.splits, _DEV)
    _require(config, keys, any(output.labels for output in outputs), _LABELS)
    is_binary = any(output.has_positive or output.kind == "multi_label" for output in outputs)
    _require(config, ["decision.precision"], is_binary, "data.positive, or multi-label data")


def _active(job: Job, step: int) -> set[str]:
    return {name for name, start in starts(job).items() if start <= step}


def _ascents(config: ConfigDict) -> int:
    return config.adversarial.steps if config.adversarial.method == "pgd" else 1


def _require(config: ConfigDict, keys: Sequence[str], is_met: bool, needed: str) -> None:
    require(config, dict.fromkeys(keys, (is_met, needed)))
