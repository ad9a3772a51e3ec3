"""Finds a pretrained checkpoint, on the Hub or on disk, and reads its files."""

import functools
import logging
import pickle
import re
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that some checkpoints hold)
import numpy as np
import safetensors.numpy

from flaxcls.data.tokens import Tokenizer
from flaxcls.errors import ModelUnavailableError, UserError
from flaxcls.files import content_hash, read_array, read_json, write_json, write_text
from flaxcls.models.description import Description, describe, remembered
from flaxcls.models.families import Architecture, find_family, read_architecture
from flaxcls.models.weights import Weights, from_torch, to_torch
from flaxcls.paths import in_bucket, user_path

DEFAULT_MODELS = {"en": "FacebookAI/roberta-base", "zh": "google-bert/bert-base-chinese"}
MULTILINGUAL_MODEL = "FacebookAI/xlm-roberta-base"
TEXTS_READ = "flaxcls_texts.npy"

_SMALL_FILES = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model"]
_WEIGHT_FILES = ["model*.safetensors", "pytorch_model*.bin"]  # in order of preference
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")

# On import it warns that "models won't be available", which is untrue here.
logging.getLogger("transformers").addFilter(lambda note: "PyTorch was not" not in str(note.msg))


class Backbone:
    """A checkpoint's config and tokenizer. Its weights are fetched only when they are read."""

    is_spaced = False  # whether its tokenizer wants Chinese segmented into words

    def __init__(self, name: str) -> None:
        if in_bucket(name):
            raise UserError(f"model.name is {name}. Copy that folder here, and name the copy.")
        self.name = name
        self._folder = self._fetch(_SMALL_FILES)
        files = {path for pattern in _SMALL_FILES for path in self._folder.glob(pattern)}
        try:
            find_family(read_json(self._folder / "config.json").get("model_type"))
            self.description = remembered(sorted(filter(Path.is_file, files)), self._describe)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load the model {name}: {error}") from error
        self.spec, count = read_architecture(self.config), self.description.token_count
        if not len(self.description.special_ids) < count <= self.spec.vocabulary:
            raise UserError(
                f"The tokenizer of {name} has {count:,} tokens and the model has "
                f"{self.spec.vocabulary:,}. Its tokenizer files are missing or another model's."
            )

    @property
    def config(self) -> dict[str, Any]:
        return self.description.config

    @property
    def public_name(self) -> str:
        """The name without any of this machine's folders."""
        folder = user_path(self.name)
        return folder.resolve().name if folder.is_dir() else self.name

    @property
    def uses_type_ids(self) -> bool:
        return self.description.takes_type_ids and self.spec.type_count > 1

    @property
    def tokenizer_json(self) -> str:
        return self.description.definition

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the content, since a name or a folder may come to hold another model."""
        return content_hash(*self._weight_files, prefix=f"{self.spec}{self.tokenizer_json}")

    @functools.cached_property
    def texts_read(self) -> np.ndarray:
        """Hashes of what `flaxcls pretrain` trained it on, if it did."""
        path = self._folder / TEXTS_READ
        return read_array(path) if path.exists() else np.zeros(0, np.uint64)

    def save_tokenizer(self, folder: Path, used: Tokenizer) -> None:
        """Saves it so that a stock tokenizer, asked to truncate, does what training did."""
        files = self.description.tokenizer_files | {"tokenizer.json": used.definition}
        for name, text in files.items():
            write_text(folder / name, text)
        path, settings = folder / "tokenizer_config.json", used.settings
        inputs = ["input_ids", *["token_type_ids"] * settings.uses_type_ids, "attention_mask"]
        chosen = {
            "model_max_length": settings.max_length,
            "truncation_side": "left" if settings.truncation == "tail" else "right",
            "padding_side": "right",
            "model_input_names": inputs,
        }
        if used.definition != self.tokenizer_json:
            chosen["tokenizer_class"] = "TokenizersBackend"  # a family's own would undo the edits
        write_json(path, read_json(path) | chosen)

    def weights(self, spec: Architecture, shapes: dict[str, tuple[int, ...]]) -> Weights:
        """Those of `shapes` that it has."""
        return from_torch(self.read_tensors(), spec, shapes)

    def reread(
        self, trained: Weights, spec: Architecture, shapes: dict[str, tuple[int, ...]]
    ) -> Weights:
        """The same, of a language model that was trained from it, as if that had been saved."""
        return from_torch(to_torch(trained, spec), spec, shapes)

    def read_tensors(self) -> dict[str, np.ndarray]:
        tensors = {}
        for path in self._weight_files:
            read = _read_pickled if path.suffix == ".bin" else _read_safetensors
            try:
                tensors.update(read(path))
            except (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError) as error:
                raise UserError(f"The weights in {path} are damaged: {error}") from error
        return tensors

    @functools.cached_property
    def _weight_files(self) -> list[Path]:
        for pattern in _WEIGHT_FILES:
            if paths := sorted(self._fetch([pattern]).glob(pattern)):
                return paths
        raise UserError(f"{self.name} has neither model.safetensors nor pytorch_model.bin.")

    def _fetch(self, patterns: list[str]) -> Path:
        folder = user_path(self.name)
        if folder.is_dir():
            return folder
        if not _HUB_NAME.fullmatch(self.name):
            raise UserError(f"model.name is {self.name}, and there is no such folder.")
        try:
            return Path(huggingface_hub.snapshot_download(self.name, allow_patterns=patterns))
        except (OSError, ValueError) as error:
            reason = str(error).strip().splitlines()[0]
            raise ModelUnavailableError(
                f"The model {self.name} is not a folder, and cannot be fetched from the Hugging "
                f"Face Hub: {reason}"
            ) from error

    def _describe(self) -> Description:
        import transformers

        config = transformers.AutoConfig.from_pretrained(self._folder).to_dict()
        del config["_name_or_path"]
        return describe(config, self.stock_tokenizer())

    def stock_tokenizer(self) -> Any:
        """As `transformers` has it, which takes seconds."""
        import transformers

        read = functools.partial(
            transformers.AutoTokenizer.from_pretrained, self._folder, split_special_tokens=True
        )
        tokenizer = read()
        # bert-base-chinese has no capitals in its vocabulary, yet does not ask for lower case.
        unknown = tokenizer.unk_token
        if unknown in tokenizer.tokenize("Qz") and unknown not in tokenizer.tokenize("qz"):
            tokenizer = read(do_lower_case=True)
        # Some tokenizer files pad and truncate on their own.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
        return tokenizer


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    return safetensors.numpy.load_file(path, backend="pread")  # a mapping would double the memory


def _read_pickled(path: Path) -> dict[str, np.ndarray]:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{path.name} is in PyTorch's own format. Install PyTorch to read it "
            "(flaxcls's `torch` extra), or choose a model that has model.safetensors."
        ) from None
    tensors = torch.load(path, map_location="cpu", weights_only=True)
    return {name: tensor.float().numpy() for name, tensor in tensors.items()}
