"""Everything before training: read the data, find the model, settle the config, tokenise."""

import copy
import functools
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from ml_collections import ConfigDict

from flaxcls.data.corpus import Corpus, read_corpus
from flaxcls.data.tables import Source
from flaxcls.data.tokens import Tokenizer, Tokens, TokenSettings
from flaxcls.models.backbone import Backbone
from flaxcls.models.classifier import Network
from flaxcls.models.weights import Weights, from_torch
from flaxcls.progress import log
from flaxcls.stages import defaults

Value = TypeVar("Value")

_TOKEN_OPTIONS = ("max_length", "truncation")


@dataclass(frozen=True)
class Job:
    """One fit, ready to start."""

    config: ConfigDict
    corpus: Corpus
    backbone: Backbone
    token_settings: TokenSettings
    tokens: dict[str, Tokens]

    @property
    def network(self) -> Network:
        return Network(self.backbone.spec, len(self.corpus.labels), self.config.model.precision)

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """What was read, and what the model's tokenizer makes of it."""
        uncut = np.concatenate([tokens.uncut_lengths for tokens in self.tokens.values()])
        train, max_length = self.tokens["train"], self.token_settings.max_length
        return self.corpus.summary | {
            "tokens": {
                "model": self.config.model.name,
                "median": int(np.median(uncut)),
                "p95": int(np.percentile(uncut, 95)),
                "max": int(uncut.max()),
                "max_length": max_length,
                "truncated": int((uncut > max_length).sum()),
                "unknown_share": float((train.ids == self.backbone.tokenizer.unk_token_id).mean()),
            }
        }


class Preparer:
    """Makes jobs on one data source. Jobs share whatever their settings let them share."""

    def __init__(self, data: Source | None) -> None:
        self._data = data
        self._made: dict[Hashable, Any] = {}

    def corpus(self, config: ConfigDict) -> Corpus:
        reading = tuple(item for item in config.data.items() if item[0] not in _TOKEN_OPTIONS)
        return self._once(("corpus", reading), lambda: read_corpus(self._data, config.data))

    def reference(self, corpus: Corpus) -> dict[str, dict[str, Any]]:
        from flaxcls.evaluation.reference import score_reference  # scikit-learn loads slowly

        return self._once(("reference", corpus.fingerprint), lambda: score_reference(corpus))

    def pretrained(self, job: Job) -> Weights:
        backbone, shapes = job.backbone, job.network.weight_shapes()
        return self._once(
            ("weights", backbone.name),
            lambda: from_torch(backbone.read_tensors(), backbone.spec, shapes),
        )

    def job(self, config: ConfigDict) -> Job:
        corpus = self.corpus(config)
        config = copy.deepcopy(config)
        if self._data is not None:
            is_named = isinstance(self._data, str | os.PathLike)
            config.data.train = str(self._data) if is_named else None
        name = config.model.name = config.model.name or self._once(
            ("model", corpus.fingerprint), lambda: _announced_model(corpus)
        )
        backbone = self._once(("backbone", name), lambda: Backbone(name))
        defaults.resolve(config, backbone.spec, len(corpus.splits["train"]), len(corpus.labels))
        settings = TokenSettings(
            config.data.max_length, config.data.truncation, backbone.uses_type_ids
        )
        tokens = self._once(
            ("tokens", corpus.fingerprint, name, settings),
            lambda: _tokenize(corpus, Tokenizer(backbone.tokenizer_json, settings)),
        )
        return Job(config, corpus, backbone, settings, tokens)

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


def _announced_model(corpus: Corpus) -> str:
    name, reason = defaults.choose_model(corpus.splits["train"].texts)
    log.info(f"Using {name}, since {reason}. --config.model.name picks another model.")
    return name


def _tokenize(corpus: Corpus, tokenizer: Tokenizer) -> dict[str, Tokens]:
    return {
        name: tokenizer.encode(split.texts, split.pairs) for name, split in corpus.splits.items()
    }
