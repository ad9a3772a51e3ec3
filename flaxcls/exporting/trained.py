"""A trained model, as an export needs to know it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flaxcls.data.outputs import Output
from flaxcls.data.tokens import TokenSettings
from flaxcls.models.classifier import Network
from flaxcls.models.families import cut_config


@dataclass(frozen=True)
class Trained:
    network: Network
    outputs: tuple[Output, ...]
    token_settings: TokenSettings
    tokenizer: Path
    manifest: dict[str, Any]
    metrics: dict[str, Any]

    @property
    def is_stock(self) -> bool:
        """Whether a `transformers` classifier gives the right answers, with no more code."""
        is_direct = len(self.outputs) == 1 and not self.token_settings.candidates
        return is_direct and self.network.design.is_stock(self.network.spec)

    @property
    def paired(self) -> dict[str, bool]:
        """For each task."""
        return {
            task: own["text_pair"] is not None for task, own in self.manifest["columns"].items()
        }

    @property
    def encoder_config(self) -> dict[str, Any]:
        layers, pooling = self.network.spec.layers, self.network.design.pooling[0]
        return cut_config(self.manifest["model_config"], layers, pooling) | {"dtype": "float32"}
