"""`flaxcls pretrain`: further pre-training alone, into a folder in the Hub's format."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from flaxcls import interruption
from flaxcls.config.building import ConfigSource, build_config, reading_options, several_paths
from flaxcls.config.options import READING_KEYS, RECURRENT, REST
from flaxcls.data.corpus import Split, read_corpus
from flaxcls.data.tables import Source
from flaxcls.data.tokens import Tokenizer, TokenSettings
from flaxcls.data.unlabelled import Guard, likenesses, read_further, read_unlabelled
from flaxcls.errors import UserError
from flaxcls.exporting.pytorch import write_tensors
from flaxcls.files import read_json, require_unused, write_array, write_json
from flaxcls.models.backbone import TEXTS_READ, Backbone
from flaxcls.models.classifier import stock_network
from flaxcls.models.families import cut_config
from flaxcls.models.weights import Weights, to_torch
from flaxcls.paths import user_path
from flaxcls.progress import log
from flaxcls.stages import defaults
from flaxcls.stages.keys import pretraining_key
from flaxcls.stages.language_model import Reader, train_reader
from flaxcls.stages.supplies import distinct_texts
from flaxcls.stages.tokenizing import edited_definition
from flaxcls.training.checkpoints import Checkpoints, require_storable
from flaxcls.training.devices import Devices
from flaxcls.training.hosts import together
from flaxcls.training.journal import FileJournal
from flaxcls.training.loop import Records

_MARKER, _KEY = "pretraining.json", "flaxcls_pretraining_key"
_USUAL_EPOCHS, _LEAST_STEPS = 5, 500


@together()
def pretrain(
    data: Source | Sequence[Source],
    *,
    workdir: str | os.PathLike[str],
    config: ConfigSource = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Trains a masked LM on any labelled and plain files, and returns its held-out loss.

    `workdir` then serves as a `model.name`. Repeating the call resumes it.
    """
    settings, folder = build_config(config, overrides), user_path(workdir)
    devices, marker = Devices.for_run(settings), folder / _MARKER
    devices.require(settings.train.platform)
    hosts = devices.hosts
    require_storable(folder)
    if not hosts.on_leader(marker.exists):
        hosts.on_leader(lambda: require_unused(folder, "pre-training"))
    sources: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    reader = _reader(sources, settings, devices)
    steps = reader.config.pretrain.steps
    key = pretraining_key(reader.fingerprint, steps)
    hosts.require_same(key, "their texts, model or settings")

    with hosts.claiming(folder) as claim:
        checkpoints = Checkpoints(folder / "checkpoints")
        record: dict[str, Any] = hosts.on_leader(
            lambda: read_json(marker) if marker.exists() else {}
        )
        if "loss" in record or hosts.on_leader(checkpoints.steps):
            if record.get(_KEY) != key:
                raise UserError(
                    f"{folder} holds a pre-training on other texts or settings. Name a new folder."
                )
            if "loss" in record:
                log.info(f"{folder} is already trained.")
                return record
        hosts.on_leader(lambda: write_json(marker, {_KEY: key}))
        log.info(
            f"Pre-training {settings.model.name} on {len(reader.texts):,} texts for "
            f"{steps:,} steps, on {devices}."
        )
        records = Records(checkpoints, FileJournal(folder / "steps.jsonl", []), claim, folder)
        with interruption.deferred():
            ((weights, facts),) = train_reader(reader, [steps], devices, records)
        record = {
            _KEY: key,
            **facts,
            "settings": reader.config.pretrain.to_dict() | {"corpus": None},
        }
        hosts.on_leader(lambda: _write_model(folder, reader, weights))
        hosts.on_leader(lambda: write_json(marker, record))
        hosts.on_leader(checkpoints.drop_all)
    return record


def _reader(sources: list[Any], config: ConfigDict, devices: Devices) -> Reader:
    trained, guarded = list[Split](), list[Split]()
    for source in sources:
        splits = _read(source, config)
        for name, split in splits.items():
            is_used = name == "train" or (config.data.transductive and name != "dev")
            (trained if is_used else guarded).append(split)
    others = several_paths(config.data.unlabeled) + several_paths(config.pretrain.corpus)
    trained += [read_further(path) for path in others if path != REST]
    if not (texts := distinct_texts(trained, Guard(guarded))):
        raise UserError("Name one or more files of texts to pre-train on.")
    if config.model.name == RECURRENT:
        raise UserError("The recurrent model is pre-trained within `train`, by pretrain.steps.")
    if not config.model.name:
        config.model.name, reason = defaults.choose_model(texts)
        log.info(f"Using {config.model.name}, since {reason}.")
    backbone, options = Backbone(config.model.name), config.pretrain
    config.model.precision = config.model.precision or devices.default_precision
    options.steps = options.steps or max(
        _LEAST_STEPS, _USUAL_EPOCHS * math.ceil(len(texts) / options.batch_size)
    )
    defaults.resolve_pretraining(config, backbone.spec)
    return Reader(config, backbone, edited_definition(backbone, config.data, texts), texts)


def _read(source: Source, config: ConfigDict) -> dict[str, Split]:
    """Labelled data is split as `train` would split it."""
    name = source if isinstance(source, str | os.PathLike) else "the data"
    try:
        splits = read_corpus(source, build_config(config, {"data.train_fraction": 1}).data).splits
    except UserError as error:
        split = read_unlabelled(source, reading_options({key: config[key] for key in READING_KEYS}))
        log.info(f"Read all {len(split):,} rows of {name} as plain text. As labelled data: {error}")
        return {"train": split}
    log.info(f"Read {name}: {', '.join(f'{own} {len(splits[own]):,}' for own in splits)} rows.")
    return splits


def _write_model(folder: Path, reader: Reader, weights: Weights) -> None:
    backbone, spec = reader.backbone, reader.network.spec
    # With the checkpoint's pooler, which a classifier starts from.
    stock = backbone.weights(spec, stock_network(spec, 1).weight_shapes())
    write_tensors(folder / "model.safetensors", to_torch(stock, spec) | to_torch(weights, spec))
    settings = TokenSettings(spec.max_length, "head", backbone.uses_type_ids)
    backbone.save_tokenizer(folder, Tokenizer(reader.definition, settings))
    write_array(
        folder / TEXTS_READ, np.union1d(likenesses(reader.texts, None), backbone.texts_read)
    )
    config = cut_config(backbone.config, spec.layers, spec.pooling)
    architecture = spec.family.export_class.replace("SequenceClassification", "MaskedLM")
    changes = {"architectures": [architecture], "tie_word_embeddings": True, "dtype": "float32"}
    write_json(folder / "config.json", config | changes)
