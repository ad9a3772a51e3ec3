"""Everything before training: read the data, find the model, settle the config, tokenise."""

import copy
import functools
import math
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from ml_collections import ConfigDict

from flaxcls.config.building import flatten, named_test_sets
from flaxcls.data.corpus import Corpus, Split, read_corpus
from flaxcls.data.tables import Source
from flaxcls.data.tokens import Tokenizer, Tokens, TokenSettings
from flaxcls.models.backbone import Backbone
from flaxcls.models.classifier import Network
from flaxcls.models.execution import Execution
from flaxcls.models.weights import Weights, from_torch
from flaxcls.progress import log
from flaxcls.stages import defaults

Value = TypeVar("Value")

TOKEN_KEYS = ("data.max_length", "data.truncation")


@dataclass(frozen=True, eq=False)
class Job:
    """One model to train, ready to start."""

    config: ConfigDict
    corpus: Corpus
    backbone: Backbone
    token_settings: TokenSettings
    tokens: dict[str, Tokens]

    @property
    def network(self) -> Network:
        execution = Execution(self.config.model.precision or "float32", self.config.train.remat)
        return Network(self.backbone.spec, len(self.corpus.labels), execution)

    @property
    def steps(self) -> int:
        return max(1, round(self.config.train.epochs * self._steps_per_epoch))

    @property
    def eval_every(self) -> int:
        return self.config.train.eval_every or self._steps_per_epoch

    @property
    def _steps_per_epoch(self) -> int:
        return math.ceil(len(self.tokens["train"]) / self.config.train.batch_size)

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
                "unknown_share": train.share_of(self.backbone.tokenizer.unk_token_id),
            }
        }


class Preparer:
    """Makes jobs, which share whatever their data and settings let them share."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._pretrained: dict[Backbone, Weights] = {}
        self._reading_weights = threading.Lock()

    def corpus(self, data: Source | None, config: ConfigDict) -> Corpus:
        reading = flatten({"data": config.data, "tests": config.tests}) | dict.fromkeys(TOKEN_KEYS)
        return self._once(
            ("corpus", id(data), tuple(reading.items())),
            lambda: read_corpus(data, config.data, named_test_sets(config)),
        )

    def pretrained(self, job: Job) -> Weights:
        backbone = job.backbone
        with self._reading_weights:
            if backbone not in self._pretrained:
                self._pretrained.clear()  # one model at a time, however many a study compares
                tensors, shapes = backbone.read_tensors(), job.network.weight_shapes()
                self._pretrained[backbone] = from_torch(tensors, backbone.spec, shapes)
            return self._pretrained[backbone]

    def job(self, data: Source | None, config: ConfigDict) -> Job:
        corpus = self.corpus(data, config)
        config, train = copy.deepcopy(config), corpus.splits["train"]
        if data is not None:
            config.data.train = str(data) if isinstance(data, str | os.PathLike) else None
        if config.model.name is None:
            name, reason = self._once(
                ("language", train.text_fingerprint), lambda: defaults.choose_model(train.texts)
            )
            notice = f"Using {name}, since {reason}. --config.model.name picks another model."
            self._once(notice, lambda: log.info(notice))
            config.model.name = name
        name = config.model.name
        backbone = self._once(("backbone", name), lambda: Backbone(name))
        defaults.resolve(config, backbone.spec, len(train), len(corpus.labels))
        settings = TokenSettings(
            config.data.max_length, config.data.truncation, backbone.uses_type_ids
        )
        tokens = {
            part: self._tokens(split, backbone, settings) for part, split in corpus.splits.items()
        }
        return Job(config, corpus, backbone, settings, tokens)

    def _tokens(self, split: Split, backbone: Backbone, settings: TokenSettings) -> Tokens:
        definition = (backbone.tokenizer_json, settings)
        tokenizer = self._once(definition, lambda: Tokenizer(*definition))
        return self._once(
            (definition, split.text_fingerprint), lambda: tokenizer.encode(split.texts, split.pairs)
        )

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]
