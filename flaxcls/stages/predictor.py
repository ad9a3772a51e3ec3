"""A run folder's model: one network, one for each fold, or an ensemble of other runs."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from flaxcls.config.building import build_config
from flaxcls.data.outputs import Logits, Output
from flaxcls.data.tokens import Tokenizer, Tokens, TokenSettings
from flaxcls.evaluation.decisions import Adjustment, combine
from flaxcls.exporting.trained import Trained
from flaxcls.files import content_hash, read_json
from flaxcls.models.classifier import Network
from flaxcls.models.execution import Execution
from flaxcls.models.families import read_architecture
from flaxcls.models.weights import Weights
from flaxcls.stages.model import Model
from flaxcls.stages.networks import build_network
from flaxcls.stages.run_folder import RunFolder
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.inference import compute_logits


class Predictor:
    """An `exact` one computes as an export does: in float32, and on this host alone."""

    def __init__(
        self, folder: RunFolder, exact: bool = False, devices: Devices | None = None
    ) -> None:
        self.folder, self._exact, self._given_devices = folder, exact, devices
        self.manifest = manifest = folder.read_manifest()
        folder.check_is_whole()
        self.config = build_config(read_json(folder.config))
        self.metrics: dict[str, Any] = read_json(folder.metrics)
        self.outputs = tuple(
            Output(**output | {"labels": tuple(output["labels"])}) for output in manifest["outputs"]
        )
        self.tasks = list(manifest["columns"])
        self.takes_pairs = [own["text_pair"] is not None for own in manifest["columns"].values()]
        self._adjustment = Adjustment.read(self.outputs, self.metrics)
        self._shares = np.array(manifest["shares"]) if "shares" in manifest else None
        self.members = [
            Predictor(RunFolder(folder.members / str(number)), exact, devices)
            for number in range(0 if self._shares is None else self._shares.shape[1])
        ]

    def __call__(
        self, texts: Sequence[str], pairs: Sequence[str] | None, task: str
    ) -> tuple[Logits, Bool[np.ndarray, " texts"]]:
        """Every output's logits, and which texts were truncated."""
        if self.members:
            each, cuts = zip(*(member(texts, pairs, task) for member in self.members), strict=True)
            truncated = np.logical_or.reduce(cuts)
        else:
            tokens = self.encode(texts, pairs, task)
            each = tuple(self.compute(weights, tokens) for weights in self._weights)
            truncated = tokens.uncut_by_text > self.tokenizer.settings.budget
        return self._adjustment(combine(self.outputs, each, self._shares)), truncated

    def encode(self, texts: Sequence[str], pairs: Sequence[str] | None, task: str) -> Tokens:
        number = self.tasks.index(task) * self.config.model.flatten_tasks
        return self.tokenizer.encode(texts, pairs, number)

    def compute(self, weights: Weights, tokens: Tokens) -> Logits:
        return compute_logits(self.network, weights, tokens, self._devices)

    def for_export(self) -> Trained:
        members = [member.for_export() for member in self.members]
        if not members:
            about = (self.outputs, self.tokenizer.settings, self.folder.tokenizer, self.manifest)
            neutral = Adjustment.read(self.outputs, {})
            members = [
                Trained(self.network, *about, self.metrics, self._devices.fetch(weights), neutral)
                for weights in self._weights
            ]
        even = np.full((len(self.outputs), len(members)), 1 / len(members))
        return dataclasses.replace(
            members[0],
            outputs=self.outputs,
            manifest=self.manifest,
            metrics=self.metrics,
            adjustment=self._adjustment,
            members=members if len(members) > 1 else (),
            shares=even if self._shares is None else self._shares,
        )

    @functools.cached_property
    def network(self) -> Network:
        spec = read_architecture(self.manifest["model_config"])
        plain = build_network(self.config, spec, self.outputs)
        if self._exact:
            return dataclasses.replace(plain, execution=Execution())
        return with_fused_attention(plain, self.config, self._devices)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        definition = (self.folder.tokenizer / "tokenizer.json").read_text(encoding="utf-8")
        return Tokenizer(definition, TokenSettings(**self.manifest["token_settings"]))

    @functools.cached_property
    def _devices(self) -> Devices:
        if self._exact:
            return Devices.first()
        return self._given_devices or Devices(fully_sharded=self.config.train.sharding == "fsdp")

    @functools.cached_property
    def _weights(self) -> list[Weights]:
        receipt = content_hash(self.folder.checkpoints.final_receipt)
        self._devices.hosts.require_same(receipt, "their run")
        return self._devices.place(Model.load(self.folder.checkpoints).members)
