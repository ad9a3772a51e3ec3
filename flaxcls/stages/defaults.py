"""Fills in the settings whose best value depends on the data and the model."""

import math
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from flaxcls.data.language import main_language
from flaxcls.errors import UserError
from flaxcls.models.backbone import DEFAULT_MODELS, MULTILINGUAL_MODEL
from flaxcls.models.families import Architecture, DropoutRates

_MAX_LENGTH = 512
_RATE_BY_WIDTH = {128: 3e-4, 384: 1e-4, 768: 3e-5, 1024: 1.5e-5}
_FROZEN_ENCODER_RATE = 2e-3
# Few steps, not few examples, is what makes fine-tuning fail (Mosbach et al. 2021).
_LEAST_EPOCHS, _MOST_EPOCHS = 3, 40
_LEAST_STEPS, _LEAST_STEPS_PER_CLASS = 300, 40


def choose_model(texts: Sequence[str]) -> tuple[str, str]:
    """A base-size model for the texts' language, and the reason."""
    language = main_language(texts)
    if language in DEFAULT_MODELS:
        spoken = "English" if language == "en" else "Chinese"
        return DEFAULT_MODELS[language], f"the text is {spoken}"
    return MULTILINGUAL_MODEL, "the text is not all English or all Chinese"


def frozen_depth(config: ConfigDict, spec: Architecture) -> int:
    """The highest depth that is not trained: -1 for none, 0 for the embeddings."""
    named = {"none": -1, "embeddings": 0, "encoder": spec.layers}
    freeze = config.model.freeze
    return named[freeze] if freeze in named else int(freeze)


def dropout_rates(config: ConfigDict, spec: Architecture) -> DropoutRates:
    model = config.model
    chosen = DropoutRates(model.dropout, model.attention_dropout, model.dropout)
    rates = (own if rate is None else rate for rate, own in zip(chosen, spec.dropout, strict=True))
    return DropoutRates(*(rate or None for rate in rates))


def resolve(config: ConfigDict, spec: Architecture, rows: int, classes: int) -> None:
    """Sets what is unset in `config`, and refuses what this model cannot do."""
    data, optim, train = config.data, config.optim, config.train
    if frozen_depth(config, spec) > spec.layers:
        raise UserError(
            f"model.freeze is {config.model.freeze}, but {config.model.name} has only "
            f"{spec.layers} layers."
        )
    data.max_length = data.max_length or min(_MAX_LENGTH, spec.max_length)
    if data.max_length > spec.max_length:
        raise UserError(
            f"data.max_length is {data.max_length}, but {config.model.name} reads at most "
            f"{spec.max_length} tokens."
        )
    if frozen_depth(config, spec) == spec.layers:
        if optim.layer_decay != 1:
            raise UserError("optim.layer_decay has nothing to act on when every layer is frozen.")
        optim.learning_rate = optim.learning_rate or _FROZEN_ENCODER_RATE
    optim.learning_rate = optim.learning_rate or _rate_for(spec.width)
    train.metric = train.metric or ("positive_f1" if data.positive else "macro_f1")
    train.epochs = train.epochs or _epochs_for(math.ceil(rows / train.batch_size), classes)


def _rate_for(width: int) -> float:
    widths, rates = np.log(list(_RATE_BY_WIDTH.items())).T
    return float(f"{np.exp(np.interp(np.log(width), widths, rates)):.2g}")


def _epochs_for(steps_per_epoch: int, classes: int) -> float:
    steps = max(_LEAST_STEPS, _LEAST_STEPS_PER_CLASS * classes)
    return float(np.clip(math.ceil(steps / steps_per_epoch), _LEAST_EPOCHS, _MOST_EPOCHS))
