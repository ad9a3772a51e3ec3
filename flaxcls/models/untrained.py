"""The recurrent encoder as a backbone. It has no checkpoint: its words come from the data."""

import copy
import functools
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from flaxcls.config.options import RECURRENT
from flaxcls.data.lexicon import MARKS, Lexicon
from flaxcls.data.unlabelled import likenesses
from flaxcls.models.backbone import Backbone
from flaxcls.models.binding import WeightShapes
from flaxcls.models.description import describe
from flaxcls.models.families import Architecture, Recurrence, read_architecture
from flaxcls.models.weights import FIXED_VECTORS, SPELLINGS, WORD_TABLE, Weights


class RecurrentBackbone(Backbone):
    def __init__(self, lexicon: Lexicon, options: ConfigDict) -> None:
        self.name, self._lexicon, self.is_spaced = RECURRENT, lexicon, lexicon.is_spaced
        recurrence = Recurrence(
            cell=options.cell,
            plain_layers=options.layers,
            fusion=options.fusion,
            vector_width=lexicon.width,
            tuned_words=min(len(MARKS) + options.tuned_words, len(lexicon.words)),
            characters=(int(lexicon.spellings.max()) + 1) * options.characters,
            spelling_length=lexicon.spellings.shape[1],
        )
        config = {"model_type": RECURRENT, "vocabulary": len(lexicon.words), "width": options.width}
        self.description = describe(config | recurrence._asdict(), self.stock_tokenizer())
        self.spec = read_architecture(self.config)
        self.fingerprint = lexicon.fingerprint

    @functools.cached_property
    def texts_read(self) -> np.ndarray:
        return likenesses(self._lexicon.texts, None)

    @property
    def public_name(self) -> str:
        return self.name

    def stock_tokenizer(self) -> Any:
        import transformers

        return transformers.TokenizersBackend(
            tokenizer_object=copy.deepcopy(self._lexicon.tokenizer),
            **dict(zip(("pad_token", "unk_token", "cls_token", "sep_token"), MARKS, strict=True)),
        )

    def weights(self, spec: Architecture, shapes: WeightShapes) -> Weights:
        vectors, spellings = self._lexicon.vectors, self._lexicon.spellings.astype(np.float32)
        tuned = vectors[: spec.recurrent.tuned_words]
        known = {WORD_TABLE: tuned, FIXED_VECTORS: vectors, SPELLINGS: spellings}
        return {name: known[name] for name in known if name in shapes}

    def reread(self, trained: Weights, spec: Architecture, shapes: WeightShapes) -> Weights:
        return {name: trained[name] for name in trained if name.startswith("encoder.")}
