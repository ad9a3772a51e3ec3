"""Writes the weights, config, tokenizer and card of a stock `transformers` classifier."""

from pathlib import Path
from typing import Any

import safetensors.numpy

from flaxcls.errors import UserError
from flaxcls.exporting.card import model_card
from flaxcls.files import (
    content_hash,
    read_json,
    replacing,
    require_unused,
    write_bytes,
    write_json,
    write_text,
)
from flaxcls.models.families import read_architecture
from flaxcls.models.weights import Weights, to_torch
from flaxcls.paths import children

# An export's files with their hashes. A later export to the folder may replace unedited ones.
_RECEIPT = "flaxcls_export.json"


def write_export(
    folder: Path,
    manifest: dict[str, Any],
    metrics: dict[str, Any],
    weights: Weights,
    tokenizer: Path,
) -> None:
    _clear(folder)
    tokenizer_files = [path.name for path in children(tokenizer) if not path.name.startswith(".")]
    files = ["config.json", "model.safetensors", "README.md", *tokenizer_files]
    write_json(folder / _RECEIPT, dict.fromkeys(files))

    spec, labels = read_architecture(manifest["model_config"]), manifest["labels"]
    with replacing(folder / "model.safetensors") as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode
        safetensors.numpy.save_file(to_torch(weights, spec), partial, metadata={"format": "pt"})
        partial.chmod(usual_mode)  # safetensors makes it private to its owner
    for name in tokenizer_files:
        write_bytes(folder / name, (tokenizer / name).read_bytes())
    write_text(folder / "README.md", model_card(manifest, metrics))
    config = manifest["model_config"] | {
        "architectures": [spec.family.export_class],
        "problem_type": "single_label_classification",
        "id2label": dict(enumerate(labels)),
        "label2id": {label: index for index, label in enumerate(labels)},
        "dtype": "float32",
    }
    write_json(folder / "config.json", config)  # last, so that half an export does not load
    write_json(folder / _RECEIPT, {name: content_hash(folder / name) for name in files})


def _clear(folder: Path) -> None:
    receipt = folder / _RECEIPT
    if not receipt.is_file():
        require_unused(folder, "export")
        return
    written = {folder / Path(name).name: hashed for name, hashed in read_json(receipt).items()}
    for path, hashed in written.items():
        if hashed and path.exists() and content_hash(path) != hashed:
            raise UserError(f"{path} was edited after the export. Name another folder.")
    write_json(receipt, dict.fromkeys(path.name for path in written))
    for path in written:
        path.unlink(missing_ok=True)
