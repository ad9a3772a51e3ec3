"""A trained run, ready to use. It needs neither the training files nor the Hub."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from flaxcls.config.building import build_config, reading_options
from flaxcls.data.columns import Columns
from flaxcls.data.corpus import read_evaluation_split
from flaxcls.data.rows import as_cell
from flaxcls.data.tables import Source
from flaxcls.data.texts import text_hashes
from flaxcls.data.tokens import Tokenizer, Tokens, TokenSettings
from flaxcls.errors import UserError
from flaxcls.exporting.pytorch import write_export
from flaxcls.files import content_hash, read_array, read_json
from flaxcls.models.classifier import Network
from flaxcls.models.execution import Execution
from flaxcls.models.families import read_architecture
from flaxcls.models.weights import Weights
from flaxcls.paths import user_path
from flaxcls.progress import log
from flaxcls.report.data import describe_evaluation_data
from flaxcls.stages.run_folder import find_run
from flaxcls.training.devices import Devices
from flaxcls.training.fusing import with_fused_attention
from flaxcls.training.hosts import Hosts, together
from flaxcls.training.inference import compute_logits


class Classifier:
    """The model in a run folder, with the run's `labels`, `config` and `metrics`."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        self.folder = find_run(run)
        self._manifest = self.folder.read_manifest()
        self.folder.check_is_whole()
        self.path = self.folder.path
        self.labels: tuple[str, ...] = tuple(self._manifest["labels"])
        self.columns = Columns(**self._manifest["columns"])
        self.config = build_config(read_json(self.folder.config))
        self.metrics: dict[str, Any] = read_json(self.folder.metrics)

    def __repr__(self) -> str:
        return f"Classifier({str(self.path)!r})"

    def predict(self, texts: Iterable[str], pairs: Iterable[str] | None = None) -> list[str]:
        """The label of each text. A pair model takes the second texts as `pairs`."""
        return [self.labels[index] for index in self.logits(texts, pairs).argmax(axis=1)]

    def predict_proba(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> Float[np.ndarray, "texts classes"]:
        """Each text's probabilities, in the order of `labels`."""
        return softmax(self.logits(texts, pairs), axis=1)

    def logits(
        self, texts: Iterable[str], pairs: Iterable[str] | None = None
    ) -> Float[np.ndarray, "texts classes"]:
        self.check_input(paired=pairs is not None)
        texts, pairs = _strings(texts), None if pairs is None else _strings(pairs)
        if pairs is not None and len(pairs) != len(texts):
            raise UserError(f"There are {len(texts)} texts but {len(pairs)} second texts.")
        return self._logits(self._tokenizer.encode(texts, pairs))

    def check_input(self, paired: bool) -> None:
        if not paired and self.columns.text_pair is not None:
            raise UserError("This model was trained on pairs, so each text needs its second text.")
        if paired and self.columns.text_pair is None:
            raise UserError("This model was trained on single texts, and cannot take pairs.")

    def evaluate(
        self, data: Source, split: str | None = None, overrides: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Scores on labelled data: a file, a frame, or a folder's `split` (test, or else dev)."""
        from flaxcls.evaluation.metrics import score_split  # predicting needs no scikit-learn

        options = reading_options(overrides, self.config)
        rows, source = read_evaluation_split(
            data, options, self.labels, self.columns, split, self.config.data
        )
        tokens = self._tokenizer.encode(rows.texts, rows.pairs)
        seen = np.isin(text_hashes(rows.texts, rows.pairs), read_array(self.folder.train_hashes))
        truncated = int((tokens.uncut_lengths > tokens.lengths).sum())
        log.info(describe_evaluation_data(source, truncated, int(seen.sum())))
        logits, has_positive = self._logits(tokens), bool(self.config.data.positive)
        return score_split(rows.targets, logits, self.labels, seen, has_positive)

    @together()
    def export(self, folder: str | os.PathLike[str]) -> Path:
        """Writes a folder that `transformers.AutoModelForSequenceClassification` loads."""
        destination = user_path(folder)

        def write() -> None:
            weights = self.folder.checkpoints.load_final().arrays
            write_export(destination, self._manifest, self.metrics, weights, self.folder.tokenizer)

        Hosts.everyone().on_leader(write)
        return destination

    def _logits(self, tokens: Tokens) -> Float[np.ndarray, "texts classes"]:
        return compute_logits(self._network, self._weights, tokens, self._devices)

    @functools.cached_property
    def _devices(self) -> Devices:
        return Devices(fully_sharded=self.config.train.sharding == "fsdp")

    @functools.cached_property
    def _network(self) -> Network:
        spec = read_architecture(self._manifest["model_config"])
        network = Network(spec, len(self.labels), Execution(self.config.model.precision))
        return with_fused_attention(network, self.config, self._devices)

    @functools.cached_property
    def _weights(self) -> Weights:
        receipt = content_hash(self.folder.checkpoints.final_receipt)
        self._devices.hosts.require_same(receipt, "their run")
        return self._devices.place(self.folder.checkpoints.load_final().arrays)

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        definition = (self.folder.tokenizer / "tokenizer.json").read_text(encoding="utf-8")
        return Tokenizer(definition, TokenSettings(**self._manifest["token_settings"]))


def load(run: str | os.PathLike[str]) -> Classifier:
    """The classifier in a run folder, or the winner in a study's."""
    return Classifier(run)


@together()
def evaluate(
    run: str | os.PathLike[str],
    data: Source,
    split: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Scores a run on labelled data; see `Classifier.evaluate`."""
    return Classifier(run).evaluate(data, split, overrides)


@together()
def export(run: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Path:
    """Exports a run to PyTorch; see `Classifier.export`."""
    return Classifier(run).export(folder)


def _strings(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str) or (hasattr(texts, "keys") and not hasattr(texts, "dtype")):
        raise UserError(
            f"Pass a list of texts, not a {type(texts).__name__}. "
            "flaxcls.predict takes files and frames."
        )
    texts = list(texts)
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise UserError(f"Text {index} is {text!r}, which is not a string.")
    return list(map(as_cell, texts))
