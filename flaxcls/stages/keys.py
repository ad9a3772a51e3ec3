"""The key that each stage's result is stored under: a hash of exactly what decides it."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import xxhash

from flaxcls.config.building import flatten
from flaxcls.config.options import ACT_AFTER_THE_STEPS
from flaxcls.data.corpus import Corpus, Split
from flaxcls.stages.networks import dropout_rates, frozen_depth

if TYPE_CHECKING:  # predicting does without all that a job imports
    from flaxcls.stages.jobs import Job

# Raise one when a change to the code alters that stage's results by more than rounding.
VERSIONS = {"fit": 4, "predict": 1, "reference": 2, "pretrain": 1, "augment": 1}
LASTING = "lasting-"  # starts the keys of stages that follow no seed, which a finished study keeps

# Any setting not listed here decides the fit, so a new one can never be served a stale result.
# These change at most rounding and the draw of dropout's masks, as another machine would.
_DECIDE_NOTHING = (
    *("train.checkpoint_every", "train.platform", "train.devices", "train.sharding"),
    *("train.accumulation", "train.remat", "train.fused_attention"),
)
_SEEN_IN_THE_INPUTS = (
    *("data.", "tests.", "tasks.", "extras.", "model.name"),
    *("pretrain.corpus", "augment.thesaurus", "augment.model", "recurrent.vectors"),
)
_SEEN_IN_THE_DESIGN = tuple(
    f"model.{name}"
    for name in (
        "keep_layers",
        "layers",
        "layer_combine",
        "pooling",
        "separate_pooling",
        "separate_heads",
    )
)


def deciding_settings(job: Job) -> dict[str, Any]:
    """The settings that matter beyond their effect on the tokens, targets and weights."""
    ignored = (*_DECIDE_NOTHING, *_SEEN_IN_THE_INPUTS)
    settings = flatten(job.config) | {
        "loss.custom": job.custom_loss and job.custom_loss.fingerprint
    }
    settings |= {"distill.teacher": job.teacher.fingerprint} if job.teacher else {}
    return {key: value for key, value in settings.items() if not key.startswith(ignored)}


def fit_key(job: Job) -> str:
    """Equal for jobs that take the same steps and look at the same dev set. Test plays no part."""
    config, spec, splits = job.config, job.network.spec, job.corpus.splits
    settings = deciding_settings(job) | dict.fromkeys(ACT_AFTER_THE_STEPS + _SEEN_IN_THE_DESIGN)
    settings |= {  # different spellings of one choice
        "model.freeze": frozen_depth(config, spec),
        "model.dropout": dropout_rates(config, spec),
        **{f"model.{site}_dropout": None for site in ("attention", "embedding", "head")},
        "optim.head_learning_rate": config.optim.head_learning_rate or config.optim.learning_rate,
        "train.eval_every": "dev" in splits and min(job.eval_every, job.steps),
    }
    inputs: dict[str, Any] = {
        name: [job.tokens[name].fingerprint, splits[name].targets, splits[name].seen_in_train]
        for name in ("train", "dev")
        if name in splits
    }
    outputs = [
        (output.kind, output.width, output.task, output.has_positive)
        for output in job.corpus.outputs
    ]
    parents = [model_key(parent.job) for parent in job.parents]
    network = [job.encoder_fingerprint, repr(job.network.design), outputs, parents]
    if config.train.folds:
        inputs["folds"] = [splits["train"].clusters, config.data.split_seed]
    inputs["versions"] = [
        job.reader and VERSIONS["pretrain"],
        job.augmenter and VERSIONS["augment"],
    ]
    return _key("fit", network, inputs, _supplied(job), job.task_weights, job.steps, settings)


def _supplied(job: Job) -> list[Any]:
    config, supplies = job.config, job.supplies
    pool = supplies.unlabelled if config.self_train.rounds or config.distill.teacher else None
    labelled = [
        (split.text_fingerprint, split.targets, weight) for split, weight, _ in supplies.labelled
    ]
    if not (pool or labelled or job.augmenter or config.audit.drop):
        return [job.guidance]
    train = job.corpus.splits["train"]  # whose texts, and not just their tokens, then matter
    return [
        [train.text_fingerprint, train.clusters, config.data.split_seed],
        [job.tokenizer.definition, repr(job.tokenizer.settings)],
        [pool and pool.text_fingerprint, labelled, job.augmenter and job.augmenter.fingerprint],
    ]


def pretraining_key(reader: str, steps: Any) -> str:
    return LASTING + _key("pretrain", reader, steps)


def augmentation_key(augmenter: str, train: Split) -> str:
    return LASTING + _key("augment", augmenter, train.text_fingerprint, train.targets)


def teaching_key(teacher: str, split: Split) -> str:
    return LASTING + _key("predict", teacher, split.text_fingerprint)


def model_key(job: Job) -> str:
    """Equal for jobs that end with the same weights."""
    train = job.config.train
    choice = [train.metric, train.patience] if "dev" in job.corpus.splits else None
    return _key("fit", fit_key(job), train.ema, train.swa, train.soup, train.refit, choice)


def group_key(models: list[str]) -> str:
    """Of one fit in progress, which holds a view for each of these models."""
    return _key("fit", models)


def prediction_key(model: str, job: Job, split: str) -> str:
    return _key("predict", model, job.tokens[split].fingerprint)


def reference_key(corpus: Corpus) -> str:
    return _key("reference", corpus.fingerprint)


def _key(stage: str, *parts: Any) -> str:
    text = json.dumps(
        [stage, VERSIONS[stage], *parts],
        sort_keys=True,
        default=lambda array: xxhash.xxh3_128_hexdigest(array.tobytes()),
    )
    return xxhash.xxh3_128_hexdigest(text.encode())
