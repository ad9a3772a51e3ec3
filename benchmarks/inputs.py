"""Data and models for the benchmarks, in the plain form that every contender reads."""

from pathlib import Path

import pandas as pd

from flaxcls.config.building import build_config
from flaxcls.data.corpus import read_corpus

TINY, MINI = "google/bert_uncased_L-2_H-128_A-2", "sentence-transformers/all-MiniLM-L6-v2"
BASE, CHINESE = "google-bert/bert-base-uncased", "google-bert/bert-base-chinese"
XLM_R = "FacebookAI/xlm-roberta-base"


def read_splits(data: str, label: str | None = None) -> dict[str, pd.DataFrame]:
    """The supplied splits: text, any text_pair, and the number of a text's first label."""
    reading = {"dev_fraction": 0, "test_fraction": 0, "label": label}
    return {
        name: pd.DataFrame(
            {"text": split.texts, "label": labels.argmax(1) if labels.ndim > 1 else labels}
            | ({"text_pair": split.pairs} if split.pairs else {})
        )
        for name, split in read_corpus(data, build_config({"data": reading}).data).splits.items()
        for labels in split.targets[:1]
    }


def write_splits(splits: dict[str, pd.DataFrame], folder: Path) -> str:
    folder.mkdir()
    for name, rows in splits.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    return str(folder)


def local_model(name: str, layers: int | None, folder: Path) -> str:
    """Downloaded, so that no timing waits for the Hub, and cut to its first `layers`.

    A folder without weights gets random ones, on which speed does not depend.
    """
    import huggingface_hub

    wanted = ["*.json", "*.txt", "*.model", "model.safetensors"]
    if not Path(name).is_dir():
        name = huggingface_hub.snapshot_download(name, allow_patterns=wanted, ignore_patterns="*/*")
    has_weights = any(Path(name).glob("*.safetensors"))
    if has_weights and not layers:
        return name
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    config = AutoConfig.from_pretrained(name, **({"num_hidden_layers": layers} if layers else {}))
    model = AutoModel.from_pretrained(name, config=config) if has_weights else None
    (model or AutoModel.from_config(config)).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return str(folder)
