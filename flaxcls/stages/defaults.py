"""Fills in the settings whose best value depends on the data and the model."""

import math
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from flaxcls.config.combinations import require
from flaxcls.config.options import OPTIONS, RECURRENT
from flaxcls.data.language import main_language
from flaxcls.data.outputs import Output
from flaxcls.errors import UnsuitedError, UserError
from flaxcls.evaluation.metrics import check_metric, default_metric
from flaxcls.models.backbone import DEFAULT_MODELS, MULTILINGUAL_MODEL
from flaxcls.models.design import Design
from flaxcls.models.families import Architecture
from flaxcls.stages.networks import build_network, frozen_depth

MAX_LENGTH = 512
_RATE_BY_WIDTH = {128: 3e-4, 384: 1e-4, 768: 3e-5, 1024: 1.5e-5}
_FROZEN_ENCODER_RATE = _RECURRENT_RATE = 2e-3
_LEAST_RECURRENT_STEPS, _LEAST_RECURRENT_EPOCHS = 600, 6
_PRETRAINING_RATE = 5 / 3  # times fine-tuning's, which for BERT-base is Sun et al.'s 5e-5
# Few steps, not few examples, is what makes fine-tuning fail (Mosbach et al. 2021).
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 40
_LEAST_STEPS, _LEAST_STEPS_PER_CLASS = 300, 40
_LEAST_FROZEN_STEPS = 3000  # a head alone learns slowly, and its steps cost almost nothing


def choose_model(texts: Sequence[str]) -> tuple[str, str]:
    """A base-size model for the texts' language, and the reason."""
    language = main_language(texts)
    if language in DEFAULT_MODELS:
        spoken = "English" if language == "en" else "Chinese"
        return DEFAULT_MODELS[language], f"the text is {spoken}"
    return MULTILINGUAL_MODEL, "the text is not all English or all Chinese"


def resolve(
    config: ConfigDict, spec: Architecture, rows: int, outputs: Sequence[Output], follows_up: bool
) -> None:
    """Sets what is unset in `config`, and refuses what this model cannot do."""
    data, optim, train = config.data, config.optim, config.train
    network = build_network(config, spec, outputs)
    spec, design = network.spec, network.design
    if frozen_depth(config, spec) > spec.layers:
        raise UnsuitedError(
            f"model.freeze is {config.model.freeze}, but {config.model.name} has only "
            f"{spec.layers} layers in use."
        )
    tuned_layers = spec.layers - max(0, frozen_depth(config, spec))
    if config.model.reinit_layers > tuned_layers:
        raise UnsuitedError(
            f"model.reinit_layers is {config.model.reinit_layers}, but only {tuned_layers} layers "
            "are trained."
        )
    has_one_label = [output.kind for output in outputs] == ["single_label"]
    if not has_one_label and train.negatives != OPTIONS["train.negatives"].default:
        raise UnsuitedError(
            "train.negatives has nothing to act on: a text with several labels meets every one."
        )
    if config.model.flatten_tasks and (
        frozen_depth(config, spec) >= 0 or any(output.kind != "single_label" for output in outputs)
    ):
        raise UserError("model.flatten_tasks needs single labels, and embeddings that are trained.")
    if spec.recurrence:
        _resolve_recurrent(config, spec)
    data.max_length = data.max_length or min(MAX_LENGTH, spec.max_length)
    if data.max_length > spec.max_length:
        raise UserError(
            f"data.max_length is {data.max_length}, but {config.model.name} reads at most "
            f"{spec.max_length} tokens."
        )
    if frozen_depth(config, spec) == spec.layers:
        if optim.layer_decay != 1:
            raise UnsuitedError(
                "optim.layer_decay has nothing to act on when every layer is frozen."
            )
        optim.learning_rate = optim.learning_rate or _FROZEN_ENCODER_RATE / (1 + follows_up)
    optim.learning_rate = optim.learning_rate or _rate_for(spec.width) / (1 + follows_up)
    train.metric = train.metric or default_metric(outputs)
    check_metric(train.metric, outputs)
    train.epochs = train.epochs or default_epochs(config, design, outputs, rows)
    if config.pretrain.steps:
        resolve_pretraining(config, spec)
    if (
        config.self_train.rounds
        and config.self_train.select == "confidence"
        and not any(o.labels for o in outputs)
    ):
        raise UnsuitedError("A regression has no confidence. Set self_train.select=uncertainty.")


def _resolve_recurrent(config: ConfigDict, spec: Architecture) -> None:
    if frozen_depth(config, spec) > bool(config.pretrain.steps):
        raise UnsuitedError("model.freeze would leave recurrent layers at their random start.")
    unused = ("pretrain.masking", "pretrain.mask_rate", "model.reinit_layers")
    require(config, dict.fromkeys(unused, (False, "a BERT-style model")))
    config.data.max_length = config.data.max_length or spec.max_length
    config.optim.learning_rate = config.optim.learning_rate or _RECURRENT_RATE


def resolve_pretraining(config: ConfigDict, spec: Architecture) -> None:
    options = config.pretrain
    options.learning_rate = options.learning_rate or pretraining_rate(spec)
    if options.next_sentence and "next" not in spec.family.head_names:
        raise UnsuitedError(f"pretrain.next_sentence is for BERT, and this is {spec.model_type}.")


def pretraining_rate(spec: Architecture) -> float:
    if spec.recurrence:
        return _RECURRENT_RATE
    return float(f"{_PRETRAINING_RATE * _rate_for(spec.width):.2g}")


def default_epochs(
    config: ConfigDict, design: Design, outputs: Sequence[Output], rows: int
) -> float:
    classes = max(output.width for output in outputs)
    is_cheap = design.pools_early and not design.drops_in_encoder
    steps = max(_LEAST_STEPS, _LEAST_STEPS_PER_CLASS * classes, _LEAST_FROZEN_STEPS * is_cheap)
    least = _LEAST_EPOCHS
    if config.model.name == RECURRENT:
        steps, least = _LEAST_RECURRENT_STEPS, _LEAST_RECURRENT_EPOCHS
    epochs = math.ceil(steps / math.ceil(rows / config.train.batch_size))
    return float(np.clip(epochs, least, _MOST_EPOCHS))


def _rate_for(width: int) -> float:
    widths, rates = np.log(list(_RATE_BY_WIDTH.items())).T
    return float(f"{np.exp(np.interp(np.log(width), widths, rates)):.2g}")
