"""The encoders that a search chooses among, and what can be said of their cost unseen."""

from typing import NamedTuple

from ml_collections import ConfigDict

from flaxcls.config.studies import Settings
from flaxcls.data.corpus import Corpus
from flaxcls.models.backbone import DEFAULT_MODELS, MULTILINGUAL_MODEL
from flaxcls.models.design import Design
from flaxcls.stages.defaults import MAX_LENGTH, default_epochs

_BYTES_PER_TOKEN = 4  # about right for English, and too many for Chinese
_FLOPS_PER_WEIGHT = 6  # a product and a sum, in one pass forward and two back


class Rung(NamedTuple):
    model: str
    millions: float  # of weights in its layers
    layers: int | None = None

    @property
    def name(self) -> str:
        return self.model + (f", {self.layers} layers" if self.layers else "")

    @property
    def settings(self) -> Settings:
        cut = {"model.keep_layers": self.layers} if self.layers else {}
        return {"model.name": self.model, **cut}


_ENGLISH, _CHINESE = DEFAULT_MODELS["en"], DEFAULT_MODELS["zh"]
# For the model that plain training would choose, those of its languages from small to large.
LADDERS = {
    _ENGLISH: (
        Rung("google/bert_uncased_L-2_H-128_A-2", 0.4),
        Rung("sentence-transformers/all-MiniLM-L6-v2", 11),
        Rung("sentence-transformers/all-MiniLM-L12-v2", 21),
        Rung(_ENGLISH, 85),
        Rung("FacebookAI/roberta-large", 302),
    ),
    _CHINESE: (Rung(_CHINESE, 14, 2), Rung(_CHINESE, 42, 6), Rung(_CHINESE, 85)),
    MULTILINGUAL_MODEL: (
        Rung("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 21),
        Rung(MULTILINGUAL_MODEL, 85),
        Rung("FacebookAI/xlm-roberta-large", 302),
    ),
}


def flops_per_million(corpus: Corpus, config: ConfigDict) -> float:
    """Of a plain fit, for each million weights. It needs no download."""
    train, longest = corpus.splits["train"], config.data.max_length or MAX_LENGTH
    texts = map("".join, zip(train.texts, train.pairs, strict=True)) if train.pairs else train.texts
    tokens = sum(min(2 + len(text.encode()) / _BYTES_PER_TOKEN, longest) for text in texts)
    epochs = config.train.epochs or default_epochs(config, Design((1,)), corpus.outputs, len(train))
    return 1e6 * _FLOPS_PER_WEIGHT * tokens * epochs
